"""Which permutations of the sites leave a Hamiltonian and its sector as they are."""

import numpy as np

from vmc.operators.conversion import UsersOperator
from vmc.operators.invariance import Invariance
from vmc.operators.terms import Terms
from vmc.spaces.base import Space, is_local, probe_states, sums_of_sites
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.groups import Group
from vmc.spaces.mixed import MixedSpace


def on_modes(permutations: np.ndarray, space: Space) -> np.ndarray:
    """Return permutations of a graph's sites as those of a configuration's entries."""
    n_sites = permutations.shape[-1]
    if isinstance(space, MixedSpace) and n_sites < space.size:
        return space.on_modes(permutations)
    return np.hstack([permutations + first for first in range(0, space.size, n_sites)])


def with_spin_flip(group: Group, space: Space) -> Group:
    """Return a group's elements, and then the same again with all spins flipped."""
    is_of_electrons = isinstance(space, FermionSpace)
    return group.with_species_exchanged() if is_of_electrons else group.with_spin_flip()


class Symmetries:
    """The test of a Hamiltonian's symmetries. Only those of terms can be known."""

    def __init__(self, hamiltonian: UsersOperator, space: Space, gauge: np.ndarray | None) -> None:
        is_known = isinstance(hamiltonian, Terms)
        self._space, self._invariance = space, Invariance(hamiltonian, gauge) if is_known else None

    def __call__(self, permutation: np.ndarray, flips: bool = False) -> bool:
        """Return whether terms and sector stay the same under a permutation, and a spin flip."""
        space, moved = self._space, on_modes(permutation, self._space)
        if self._invariance is None or not is_local(space):
            return False
        if isinstance(space, MixedSpace):
            is_alike = space.keeps_the_kinds(permutation) and not flips
            return is_alike and self._invariance.under_permutation(moved)
        sums = sums_of_sites(space)
        kinds = np.where(sums < 0, [hash(site) for site in space.levels.sites], sums)
        are_like_spins = [site.kind for site in space.levels.sites] == ["spin"]
        if (kinds[moved] != kinds).any() or (flips and not are_like_spins):
            return False
        width = space.levels.width
        if flips and any(2 * n != (end - first) * width for first, end, n in space.sums):
            return False
        if not space.has_only_sums:
            images = probe_states(space, 256)[:, moved] * (-1 if flips else 1)
            if not space.contains(images).all():
                return False
        return self._invariance.under_permutation(moved, flips)
