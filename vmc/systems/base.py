"""What every system tells the rest of the engine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vmc.operators.base import DiscreteOperator
from vmc.spaces import NetKetSpace, Space, SpinSpace
from vmc.systems.lattices import Graph


@dataclass(frozen=True)
class System:
    """A Hamiltonian on a space, with what is known about its ground state."""

    description: str
    space: Space
    hamiltonian: DiscreteOperator
    exchange_bonds: np.ndarray
    """Pairs of spins that the Hamiltonian exchanges, [n, 2]."""
    energy_scale: float
    """The energy of a local excitation, roughly. Learning rates are in inverse energy."""
    n_connected: int
    """About how many configurations the Hamiltonian connects each one to."""
    is_positive: bool
    """Whether the ground state has no signs beyond those of `sign_rule`."""
    sign_rule: np.ndarray | None = None
    graph: Graph | None = None
    has_spin_flip: bool = False
    """Whether a flip of all spins is known to be a symmetry within the space."""
    notes: list[str] = field(default_factory=list)
    """What was derived rather than given, for the log."""
    n_levels: int = 1
    """How many of the lowest states are wanted."""
    lindbladian: DiscreteOperator | None = None
    """If set, its steady state is wanted. The space is then that of a density matrix's row and
    column, and the Hamiltonian acts on the row."""
    relaxation_rate: float = 0.0
    """The mean rate of the jumps on a site."""
    has_graphs_symmetry: bool = True
    digest: str = ""
    """Of a Hamiltonian from a user's code, which the ranks compare."""

    @property
    def physical_space(self) -> Space:
        """Where observables act."""
        return self.space if self.lindbladian is None else SpinSpace(self.space.size // 2)


def netket_hilbert(space: Space) -> Any:
    """Return a space as NetKet's Hilbert space."""
    if isinstance(space, NetKetSpace):
        return space.hilbert
    assert isinstance(space, SpinSpace)
    from netket.hilbert import Spin

    return Spin(0.5, space.size, total_sz=space.total_sz)
