"""Values for what a config leaves out. Each follows from properties of the system."""

import math

from vmc.config import schema
from vmc.inspection import Outline
from vmc.samplers.metropolis import default_burn_in, default_sweep_size
from vmc.spaces import SpinSpace
from vmc.systems.base import System


def model_defaults(given: schema.Model, system: System) -> schema.Model:
    """Return a complete `[model]`."""
    model = given.filled(kind="python" if given.factory else "rbm", symmetry="none")
    if model.kind == "python":
        return model
    model = model.filled(dtype="real" if system.is_positive else "complex", init_scale=0.01)
    if model.kind == "jastrow":
        return model
    n_sites = system.space.size
    alpha = 8 if n_sites <= 36 else 4 if n_sites <= 144 else 2 if n_sites <= 400 else 1
    return model.filled(alpha=float(alpha), bias=not system.is_even)


def sampler_defaults(given: schema.Sampler, system: System) -> schema.Sampler:
    """Return a complete `[sampler]`, with `n_samples` rounded up to whole chains."""
    if given.kind == "exact":
        return given
    space, rule = system.space, "site"
    if isinstance(space, SpinSpace):
        rule = "flip" if space.total_sz is None else "exchange"
    sampler = given.filled(
        rule=rule, n_samples=1024, sweep_size=default_sweep_size(space.size), n_discard=0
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
    if given.kind == "adam":
        return given.filled(learning_rate=_ramp("cosine", 3e-3, 1e-4))
    rate = 0.032 / system.energy_scale
    if given.kind == "sgd":
        return given.filled(learning_rate=_ramp("cosine", rate * 2, rate / 5), momentum=0.0)
    if given.learning_rate is not None:
        # A learning rate means what it means in NetKet.
        given = given.filled(momentum=0.0, max_step=0.0)
    return given.filled(
        learning_rate=_ramp("cosine", rate, rate / 10),
        diag_shift=_ramp("exponential", 1e-2, 1e-3),
        momentum=0.9,
        max_step=0.2,
    )


def default_steps(system: System, model: Outline) -> int:
    """Return the steps of a run that sets neither steps nor minutes."""
    return 1000


def default_measurement(n_samples: int, steps: int | None) -> int:
    """Return the samples of the final measurement: about a tenth of the run's."""
    return n_samples * (32 if steps is None else min(max(math.ceil(steps / 10), 16), 128))
