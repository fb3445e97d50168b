"""What every system tells the rest of the engine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vmc.errors import InputError
from vmc.spaces.base import Space
from vmc.spaces.spins import SpinSpace
from vmc.systems.lattices import Graph


@dataclass(frozen=True, kw_only=True)
class System:
    """A Hamiltonian on a space, with what is known about its ground state."""

    description: str
    space: Space
    hamiltonian: Any
    """An `Operator`; on a discrete space, a `DiscreteOperator`."""
    energy_scale: float
    """The energy of a local excitation, roughly. Learning rates are in inverse energy."""
    n_connected: int
    """About how many amplitudes a local energy takes."""
    exchange_bonds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """Pairs of sites whose contents the Hamiltonian exchanges, [n, 2]."""
    paired_bonds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """Pairs of equal spins that it flips together."""
    is_positive: bool = False
    """Whether the ground state has no signs beyond those of `sign_rule`."""
    sign_rule: np.ndarray | None = None
    graph: Graph | None = None
    has_spin_flip: bool = False
    """Whether a flip of all spins is known to be a symmetry within the space."""
    notes: list[str] = field(default_factory=list)
    """What was derived rather than given, for the log."""
    n_levels: int = 1
    """How many of the lowest states are wanted."""
    labels: list[dict[str, Any]] = field(default_factory=list)
    """If the space is a family: what tells its systems apart, for the result."""
    digest: str = ""
    """Of a Hamiltonian from a user's code, which the ranks compare."""

    @property
    def n_systems(self) -> int:
        """The number of geometries, or of Hamiltonians."""
        return len(self.labels) or 1

    @property
    def physical_space(self) -> Space:
        """Where observables act."""
        return self.space

    @property
    def operator(self) -> Any:
        """What the loss is made of."""
        return self.hamiltonian

    @property
    def must_move(self) -> bool:
        """False if a walker that stays put may be an eigenstate."""
        return bool(self.n_connected) and self.space.n_states > 1


def spin_space(
    n_sites: int, total_sz: float | None, is_isotropic: bool, notes: list[str]
) -> SpinSpace:
    """Return the given sector, or else one that serves all multiplets of an isotropic system."""
    if total_sz is None and is_isotropic:
        total_sz = n_sites % 2 / 2
        notes.append(f"Sector: total_sz = {total_sz:g}, which holds a state of every multiplet.")
    try:
        return SpinSpace(n_sites, total_sz)
    except InputError as error:
        raise InputError(f"system.{error}") from None
