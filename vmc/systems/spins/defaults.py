"""Ground and excited states of spins, and of any discrete NetKet operator."""

import collections
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from flax import linen as nn

from vmc.algorithms.descent import Loop, TrainState
from vmc.config import schema
from vmc.errors import InputError
from vmc.measure.final import Findings
from vmc.models.projection import Projected
from vmc.models.rbm import RBM
from vmc.operators.pauli import PauliSum
from vmc.samplers.metropolis import default_sweep_size, flattened_power
from vmc.samplers.rules import ExchangeRule, FlipRule, SiteRule
from vmc.spaces.foreign import NetKetSpace, netket_hilbert
from vmc.spaces.groups import MAX_ORDER
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.capacity import capacity
from vmc.systems.lattices import EdgeGraph, Lattice
from vmc.systems.recipe import BuiltModel, Recipe, is_worth_a_search
from vmc.systems.sectors import Sector, holds_positive_state
from vmc.systems.space_group import graph_group, lattice_group, n_translations
from vmc.systems.spins import convolutions, models
from vmc.systems.symmetry import SectorChoices, sector_choices
from vmc.wavefunction.inspection import Outline
from vmc.wavefunction.psi import Wavefunction

_FLAT = 0.8
_SPREAD_OF_PHASES = 0.3
# The squared terms that flip spins, over those that do not. It is 1 in a critical Ising chain.
_NEARLY_CLASSICAL = 0.3

# Hidden units over all images of a projected RBM, on one core: the cost of one ratio of amplitudes.
_USUAL_UNITS, _MOST_UNITS = 2048, 12_000


def _affordable_symmetry(system: System) -> str:
    """Return the largest group under which an RBM with one unit for each site stays cheap."""
    graph, most = system.graph, capacity().units * _MOST_UNITS // system.space.size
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


def _scale_with_phases(alpha: float, n_sites: int) -> float:
    """Return weights at which a new RBM's log psi has the variance alpha N^3 scale^4 / 2 = 0.2.

    In a state that is nearly real, an amplitude with the wrong sign can only go through 0, where
    no sample finds it again. With phases from the start, it goes around 0.
    """
    return round(min((0.4 / (alpha * n_sites**3)) ** 0.25, 0.1), 3)


def _with_random_phases(psi: Wavefunction, seed: int) -> Wavefunction:
    """Turn each spin about z, for the same reason. A few steps turn them all back."""
    bias = psi.params["visible_bias"]
    # The whole phase of a large system must stay within reach of those steps.
    spread = min(_SPREAD_OF_PHASES, bias.size**-0.5)
    angles = spread * np.random.default_rng(seed).normal(size=bias.shape)
    return psi.replace(params=psi.params | {"visible_bias": bias + 1j * angles})


def starts_on_a_ferromagnet(system: System) -> bool:
    """Return whether equal amplitudes are a low eigenstate, which need not be the lowest."""
    is_open = system.sign_rule is None and not system.is_positive
    if not (is_open and isinstance(system.hamiltonian, PauliSum)):
        return False
    bonds = collections.defaultdict[str, dict[Any, complex]](dict)
    for weight, letters, sites in system.hamiltonian.terms:
        bonds[letters][tuple(sites)] = weight
    is_isotropic = bonds.keys() == {"xx", "yy", "zz"} and bonds["xx"] == bonds["yy"] == bonds["zz"]
    return is_isotropic and _ferromagnets_energy(system.hamiltonian) < 0


def _ferromagnets_energy(isotropic: PauliSum) -> float:
    return sum(weight for weight, letters, _ in isotropic.terms if letters == "zz").real


def projected_init_scale(system: System) -> float:
    """Small parameters give nearly equal amplitudes, and would never leave a ferromagnet."""
    return 0.2 if starts_on_a_ferromagnet(system) else 0.05


def _is_nearly_classical(system: System) -> bool:
    """Return whether a few configurations hold nearly all the weight, and freeze the chains."""
    if not (isinstance(system.hamiltonian, PauliSum) and system.n_connected):
        return False
    squares = {True: 0.0, False: 0.0}
    for weight, letters, _ in system.hamiltonian.terms:
        squares[set(letters) <= {"z"}] += abs(weight) ** 2 * bool(letters)
    return squares[False] < _NEARLY_CLASSICAL * squares[True]


def _parity_of_even_model(system: System) -> int:
    """Return what a flip of all spins does to the sign rule."""
    return 1 if system.sign_rule is None else int(system.sign_rule.prod())


class Spins(Recipe):
    """By default an RBM, projected on a group that stays cheap; on a large lattice, a CNN."""

    models: ClassVar[tuple[str, ...]] = ("rbm", "jastrow", "cnn", "vit")
    has_symmetries = True

    def model_choice(self, given: schema.Model, run: Any) -> schema.Model:
        """Any key but `dtype` is taken to be meant for the RBM."""
        keys = given.model_dump(exclude={"dtype"}, exclude_none=True)
        if not keys and convolutions.suits(self.system, run):
            given = given.filled(kind="cnn")
        if given.kind == "cnn":
            models.lattice_of(self.system, "cnn")
            given = convolutions.sized(given, self.system, run)
        return super().model_choice(given, run)

    def _with_symmetry(self, model: Any, given: schema.Model, run: Any) -> Any:
        """A model that the user chose stays plain."""
        system = self.system
        if given.irrep is not None or given.group is not None:
            model = model.filled(symmetry="full")
        elif given.momentum is not None:
            model = model.filled(symmetry="translation")
        elif system.n_levels > 1:
            pass  # The lowest states lie in several sectors.
        elif given.kind is None and given.factory is None and given.alpha is None:
            if system.is_positive or is_worth_a_search(run):
                model = model.filled(symmetry=_affordable_symmetry(system))
        elif (
            model.kind == "cnn"
            and given.symmetry is None
            and system.is_positive
            and 1 < n_translations(system.graph) <= MAX_ORDER
        ):
            # It can have translations for free, but a spin flip would double its cost.
            model = model.filled(symmetry="translation", spin_flip=0)
        is_even = model.kind == "jastrow" or model.bias is False
        if model.symmetry not in (None, "none") and system.has_spin_flip and is_even:
            model = model.filled(spin_flip=_parity_of_even_model(system))
        return model

    def sector_choices(self, model: schema.Model) -> SectorChoices | None:
        """See `Recipe`."""
        return sector_choices(model, self.system, self.inputs)

    def _is_positive(self, sector: Sector | None) -> bool:
        """Return whether all wanted states are known to have no signs to learn."""
        holds = sector is None or holds_positive_state(sector, self.system)
        return self.system.is_positive and holds and self.system.n_levels == 1

    def model_table(self, model: Any, sector: Sector | None) -> Any:
        """See `Recipe`."""
        system, is_positive = self.system, self._is_positive(sector)
        model = model.filled(dtype="real" if is_positive else "complex")
        if model.kind == "cnn":
            return model
        if model.kind == "vit":
            size = getattr(system.graph, "size", ())
            patch = [2 if length % 2 == 0 else 1 for length in size] or None
            model = model.filled(width=32 * capacity().width, depth=2, patch=patch)
            return model.filled(heads=math.gcd(model.width, 4))
        init_scale = 0.01 if sector is None else projected_init_scale(self.system)
        if model.kind == "jastrow":
            return model.filled(init_scale=init_scale)
        n_sites = system.space.size
        is_even = sector is not None and sector.spin_flip == _parity_of_even_model(system)
        model = model.filled(bias=not is_even)
        n_images = (
            1 if sector is None else len(sector.group) // (2 if is_even and not model.bias else 1)
        )
        limits = (36 if n_images == 1 else 0), 144, 400
        widest = 2 ** sum(n_sites <= limit for limit in limits)
        n_units = capacity().units * _USUAL_UNITS * (1 if is_positive else 2)
        usual = round(n_units / (n_images * n_sites))
        model = model.filled(alpha=float(min(max(usual, 1), widest)))
        if sector is None and model.dtype == "complex" and not is_positive:
            init_scale = max(init_scale, _scale_with_phases(model.alpha, n_sites))
        return model.filled(init_scale=init_scale)

    def model(self, table: Any, sector: Sector | None) -> BuiltModel:
        """Return the model, projected on the sector."""
        system, invariances = self.system, None
        if table.kind in ("cnn", "vit"):
            module, invariances = models.deep_model(table, system, sector)
        else:
            module = super().model(table, sector).module
        if table.kind in ("rbm", "jastrow"):
            invariances = models.shallow_invariances(table, system, sector)
        return models.projected(module, system, sector, invariances)

    def _module(self, table: Any) -> nn.Module:
        return models.shallow_model(table)

    def model_notes(self, shapes: Outline, sector: Sector | None) -> list[str]:
        """See `Recipe`."""
        notes, is_positive = [], self._is_positive(sector)
        if sector is not None:
            reason = " It holds the ground state, which is positive." if is_positive else ""
            notes.append(f"Symmetry: {len(sector.group)} elements; {sector}.{reason}")
        if not (shapes.has_complex_output or is_positive):
            notes.append(
                "The model is real, so it cannot learn the signs that this ground state may have."
            )
        return notes

    def _chains(self, table: Any, model: Any, sector: Sector | None) -> Any:
        space, is_precise = self.system.space, sector is not None or self.system.n_levels > 1
        has_signs = is_precise and not self._is_positive(sector)
        if model.kind == "rbm" and (has_signs or _is_nearly_classical(self.system)):
            table = table.filled(power=flattened_power(space.size))
        if model.kind == "cnn":
            sweep_size = default_sweep_size(space.size // 2)
            table = table.filled(
                n_samples=convolutions.n_samples(model.width), sweep_size=sweep_size
            )
        if isinstance(space, SpinSpace):
            table = table.filled(rule="flip" if space.total_sz is None else "exchange")
        return table.filled(rule="site")

    def _rules(self) -> dict[str, Callable[[], Any]]:
        space, bonds = self.system.space, self.system.exchange_bonds
        return {
            "flip": lambda: FlipRule(space, bonds, self.system.paired_bonds),
            "exchange": lambda: ExchangeRule(space, bonds),
            "site": lambda: SiteRule(NetKetSpace(netket_hilbert(space))),
        }

    def first_state(self, loop: Loop, psi: Wavefunction, config: Any) -> TrainState:
        """A new model is nearly flat, and the first steps would undo a long burn-in anyway."""
        table = config.model
        is_plain_rbm = (table.kind, table.dtype, table.symmetry) == ("rbm", "complex", "none")
        if is_plain_rbm and table.bias and not (config.fit or self._is_positive(None)):
            psi = _with_random_phases(psi, config.seed)
        if config.fit or config.sampler.rule == "site" or (config.sampler.n_replicas or 1) > 1:
            return loop.init(psi)
        return loop.init(psi, loop.chains.burn_in(psi, loop.chains.scatter(), flat_from=_FLAT))

    def _ratio_seconds(self, config: Any, model: nn.Module, shapes: Outline) -> float:
        space, table = self.system.space, config.model
        n_images = len(model.projector.group) if isinstance(model, Projected) else 1
        if table.kind == "cnn":
            lattice = models.lattice_of(self.system, "cnn")
            return n_images * convolutions.ratio_seconds(lattice, table.width, table.depth)
        if config.model.kind != "rbm" or not isinstance(space, SpinSpace):
            return super()._ratio_seconds(config, model, shapes)
        units = n_images * (config.model.alpha * space.size + 24)
        return 4e-10 * units * (2.5 if shapes.has_complex_output else 1)

    def _gram_width(self, config: Any, model: nn.Module, shapes: Outline) -> int:
        if isinstance(model, RBM):
            return round((1 + model.alpha) * self.system.space.size)
        return super()._gram_width(config, model, shapes)

    def caveats(self, config: Any, findings: Findings) -> list[str]:
        """A projected model that has fallen into the ferromagnet looks converged."""
        if config.model.symmetry in (None, "none") or not starts_on_a_ferromagnet(self.system):
            return []
        energy = min(each.energy.mean.real for each in findings.members)
        aligned = _ferromagnets_energy(self.system.hamiltonian)
        if abs(energy - aligned) > self.yardstick.tolerance(energy):
            return []
        return [
            "This may not be the ground state: it is the ferromagnet, and under frustration "
            "another state can be lower. Compare other seeds, and keep the lowest energy."
        ]

    def _rows_in_a_sample(self, shapes: Outline) -> int:
        return 1 + shapes.has_complex_output
