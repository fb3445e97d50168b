"""Values for what a config leaves out. Each follows from properties of the system."""

import contextlib
import math
from typing import Any

from flax import linen as nn

from vmc.config import schema
from vmc.errors import InputError
from vmc.inspection import Outline
from vmc.models.projection import Projected
from vmc.samplers.metropolis import default_burn_in, default_sweep_size
from vmc.spaces import SpinSpace
from vmc.systems.base import System
from vmc.systems.dissipation import density_group
from vmc.systems.lattices import EdgeGraph, Lattice
from vmc.systems.sectors import Sector
from vmc.systems.space_group import graph_group, lattice_group, n_translations

PROJECTED_INIT_SCALE = 0.05

# Hidden units over all images of a projected RBM: the cost of one ratio of amplitudes.
_USUAL_UNITS, _MOST_UNITS = 2048, 12_000
_MOST_IMAGES = 24
_USUAL_SECONDS = 50
_STEPS = {"adam": (1500, 4000), "sgd": (1500, 4000), "gauss_newton": (200, 200)}
# Below this many steps, a search for the sector would outlast the run.
_STEPS_WORTH_A_SEARCH = 200


def _affordable_symmetry(system: System) -> str:
    """Return the largest group under which an RBM with one unit for each site stays cheap."""
    graph, most = system.graph, _MOST_UNITS // system.space.size
    if isinstance(graph, Lattice) and n_translations(graph) <= most and system.space.size <= 144:
        if len(lattice_group(graph).group) <= most:
            return "full"
        return "translation" if n_translations(graph) > 1 else "none"
    if isinstance(graph, EdgeGraph) and system.space.size <= 144:
        try:
            return "full" if len(graph_group(graph).group) <= most else "none"
        except InputError:
            return "none"
    return "none"


def _affordable_mixture(system: System) -> str:
    """Return the largest group whose images of a density matrix stay cheap to mix."""
    for level in ("full", "translation") if system.space.size <= 4 * _MOST_IMAGES else ():
        with contextlib.suppress(InputError):
            if 1 < len(density_group(system, level)) <= _MOST_IMAGES:
                return level
    return "none"


def symmetry_defaults(given: schema.Model, system: System, run: Any) -> schema.Model:
    """Return a `[model]` with its kind and symmetry. A model that the user chose stays plain."""
    is_open = system.lindbladian is not None
    model = given.filled(kind="python" if given.factory else "density_rbm" if is_open else "rbm")
    if model.kind != "python" and is_open != (model.kind == "density_rbm"):
        raise InputError(
            "model.kind: density_rbm is for a system with [system.dissipation], and such a system "
            "needs density_rbm or a python model."
        )
    if is_open and any((given.momentum, given.irrep, given.spin_flip, given.group)):
        raise InputError("model: a steady state has no sectors. Remove the keys of one.")
    if given.irrep is not None or given.group is not None:
        model = model.filled(symmetry="full")
    elif given.momentum is not None:
        model = model.filled(symmetry="translation")
    elif model.kind == "density_rbm":
        model = model.filled(symmetry=_affordable_mixture(system))
    elif system.n_levels > 1 or is_open:
        pass  # The lowest states lie in several sectors.
    elif given.kind is None and given.factory is None and given.alpha is None:
        is_short = (run.steps or math.inf) < _STEPS_WORTH_A_SEARCH or (run.max_minutes or 1) < 1
        if system.is_positive or not is_short:
            model = model.filled(symmetry=_affordable_symmetry(system))
    elif (
        model.kind == "cnn"
        and given.symmetry is None
        and system.is_positive
        and any(getattr(system.graph, "periodic", ()))
    ):
        # It can have translations for free, but a spin flip would double its cost.
        model = model.filled(symmetry="translation", spin_flip=0)
    model = model.filled(symmetry="none")
    if (
        model.symmetry != "none"
        and system.has_spin_flip
        and (model.kind == "jastrow" or model.bias is False)
    ):
        model = model.filled(spin_flip=parity_of_even_model(system))
    return model


def parity_of_even_model(system: System) -> int:
    """Return what a flip of all spins does to the sign rule."""
    return 1 if system.sign_rule is None else int(system.sign_rule.prod())


def search_alpha(system: System) -> float:
    """Return the size of the RBM that tries the sectors."""
    return 8 * math.ceil(system.space.size / 8) / system.space.size + 1e-9


def model_defaults(
    model: Any, system: System, sector: Sector | None, is_positive: bool
) -> schema.Model:
    """Return a complete `[model]`, for a sector whose lowest state may be known to be positive."""
    if model.kind == "python":
        return model
    if model.kind == "density_rbm":
        return model.filled(alpha=1.0, ancillas=2.0, init_scale=0.2)
    model = model.filled(dtype="real" if is_positive else "complex")
    if model.kind == "cnn":
        return model.filled(width=8, depth=2)
    if model.kind == "vit":
        size = getattr(system.graph, "size", ())
        patch = [2 if length % 2 == 0 else 1 for length in size] or None
        return model.filled(width=32, depth=2, heads=math.gcd(model.width or 32, 4), patch=patch)
    model = model.filled(init_scale=0.01 if sector is None else PROJECTED_INIT_SCALE)
    if model.kind == "jastrow":
        return model
    n_sites = system.space.size
    is_even = sector is not None and sector.spin_flip == parity_of_even_model(system)
    model = model.filled(bias=not is_even)
    n_images = (
        1 if sector is None else len(sector.group) // (2 if is_even and not model.bias else 1)
    )
    limits = (36 if n_images == 1 else 0), 144, 400
    widest = 2 ** sum(n_sites <= limit for limit in limits)
    usual = round(_USUAL_UNITS * (1 if is_positive else 2) / (n_images * n_sites))
    return model.filled(alpha=float(min(max(usual, 1), widest)))


def sampler_defaults(given: schema.Sampler, system: System, learns_signs: bool) -> schema.Sampler:
    """Return a complete `[sampler]`, with `n_samples` rounded up to whole chains."""
    if given.kind == "exact":
        return given
    space, rule = system.space, "site"
    if isinstance(space, SpinSpace):
        rule = "flip" if space.total_sz is None else "exchange"
    sampler = given.filled(
        rule=rule,
        n_samples=512 if system.lindbladian is None else 256,
        sweep_size=default_sweep_size(space.size),
        n_discard=0,
    )
    # The spread of the weights grows with the number of sites, so the power must approach 2.
    # A density matrix's cost lies in its small elements too, which asks for a flatter one still.
    flattest = 1.0 if system.lindbladian is None else 0.3
    sampler = sampler.filled(
        power=round(max(flattest, 2 - 18 / space.size), 2) if learns_signs else 2.0
    )
    # The largest count that divides the samples, unless that is far too few.
    most = max(min(256, sampler.n_samples), sampler.n_samples // 16)
    n_chains = next((n for n in range(most, most // 4, -1) if sampler.n_samples % n == 0), most)
    sampler = sampler.filled(
        n_chains=n_chains, n_burn_in=default_burn_in(space.size, sampler.sweep_size)
    )
    n_samples = -(-sampler.n_samples // sampler.n_chains) * sampler.n_chains
    return sampler.model_copy(update={"n_samples": n_samples})


def _ramp(kind: str, start: float, end: float) -> schema.Ramp:
    return schema.Ramp(kind=kind, start=float(f"{start:.3g}"), end=float(f"{end:.3g}"))


def optimizer_defaults(given: schema.Optimizer, system: System) -> schema.Optimizer:
    """Return an `[optimizer]` that lacks only the method of its solve."""
    # A learning rate that is given without a kind is one for SR, as in NetKet.
    inverts = system.lindbladian is not None and given.learning_rate is None
    table = given.filled(kind="gauss_newton" if inverts else "sr", clip=0.0)
    unit = 1 / system.energy_scale
    if table.kind == "gauss_newton":
        shift = _ramp("exponential", 2e-3 / unit, 1e-7 / unit)
        return table.filled(
            learning_rate=_ramp("cosine", 0.5, 0.1), diag_shift=shift, decay=0.8, max_step=0.2
        )
    if table.kind == "adam":
        return table.filled(learning_rate=_ramp("cosine", 1e-2, 1e-4))
    if table.kind == "sgd":
        return table.filled(learning_rate=_ramp("cosine", 0.05 * unit, 0.005 * unit), momentum=0.0)
    if table.kind == "kfac":
        return table.filled(
            learning_rate=_ramp("cosine", 0.12 * unit, 0.02 * unit),
            diag_shift=1e-3,
            momentum=0.0,
            max_step=0.3,
            decay=0.5,
            refinements=6,
            inversion_interval=1,
        )
    if table.learning_rate is not None:
        # A learning rate means what it means in NetKet.
        table = table.filled(momentum=0.0, max_step=0.0)
    table = table.filled(momentum=0.8, max_step=0.2)
    # Steps in imaginary time turn unstable from about twice this.
    rate = 0.1 * unit
    return table.filled(
        learning_rate=_ramp("cosine", rate, rate / 6), diag_shift=_ramp("exponential", 1e-2, 1e-4)
    )


def step_seconds(config: Any, system: System, model: nn.Module, shapes: Outline) -> float:
    """Estimate one core's time for a step. It reads no clock, so defaults are repeatable."""
    sampler, space = config.sampler, system.space
    n_samples = sampler.n_samples or space.n_states
    ratio = 1.5e-10 * shapes.footprint.flops
    if config.model.kind == "rbm" and isinstance(space, SpinSpace):
        n_images = len(model.projector.group) if isinstance(model, Projected) else 1
        units = n_images * (config.model.alpha * space.size + 24)
        ratio = 4e-10 * units * (2.5 if shapes.has_complex_output else 1)
    seconds = n_samples * ((sampler.sweep_size or 0) + system.n_connected + 12) * (ratio + 1.5e-7)
    if system.lindbladian is not None:
        # The gradient goes through each connected configuration, and Gauss-Newton thrice.
        passes = 3 if config.optimizer.kind == "gauss_newton" else 1
        seconds += passes * n_samples * system.n_connected * 4e-10 * shapes.footprint.flops
    if config.optimizer.kind in ("sr", "gauss_newton"):
        rows = n_samples * (2 if shapes.has_complex_output else 1)
        seconds += 5e-11 * rows * shapes.n_parameters * min(rows, shapes.n_parameters)
    return seconds * system.n_levels


def default_steps(optimizer: schema.Optimizer, system: System, seconds: float) -> int:
    """Return the steps of a run that sets neither steps nor minutes: about a minute of one core."""
    fewest, most = _STEPS.get(str(optimizer.kind), (400, 1500))
    # Excited and steady states converge at the pace of smaller gaps.
    patience = 5 if system.lindbladian is not None else 3 if system.n_levels > 1 else 1
    return min(max(50 * round(patience * _USUAL_SECONDS / seconds / 50), fewest), patience * most)
