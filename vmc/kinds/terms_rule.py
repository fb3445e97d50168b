"""The moves that terms suggest, with those that it takes to connect their space."""

from collections.abc import Iterator

import numpy as np

from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.kernels.flips import MAX_FAST_FLIPS, Changes
from vmc.operators.conversion import UsersOperator, as_terms
from vmc.operators.transitions import Transition, exchanges, transitions
from vmc.samplers.rules import connected
from vmc.samplers.steps import StepMoves
from vmc.spaces.base import LocalSpace, Space, is_local, sums_of_sites
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import local_space

Move = tuple[tuple[int, int], ...]
"""Sites, each with the levels that it moves by; 0 for a flip either way."""


class TermsRule(StepMoves, Sealed):
    """Proposes the changes that a Hamiltonian makes, and steps that reach every configuration."""

    def __init__(self, space: Space, hamiltonian: UsersOperator) -> None:
        space = local_space(space) if hasattr(space, "states_at_index") else space
        terms = as_terms(hamiltonian)
        if (
            terms is None
            or not is_local(space)
            or (terms.n_sites, terms.levels) != (space.size, space.levels)
        ):
            raise InputError(
                "The terms rule needs a Hamiltonian of terms, on the sites of its space."
            )
        listed = [each for change in transitions(terms) for each in change]
        moves = [*_own(listed, space), *_connecting(listed, space)]
        both_ways = [each for move in moves for each in (move, tuple((i, -k) for i, k in move))]
        # A lone site in a sector cannot move at all.
        super().__init__(space, Changes.of([*dict.fromkeys(both_ways)] or [((0, 1), (0, -1))]))
        self._seal()


def _own(listed: list[Transition], space: LocalSpace) -> Iterator[Move]:
    sums = sums_of_sites(space)
    for sites, steps, *_ in listed:
        net = np.bincount(sums[[*sites]] + 1, steps, 1)[1:]
        is_known = all(step or sums[i] < 0 for i, step in zip(sites, steps, strict=True))
        if is_known and not net.any() and sum(abs(k) or 1 for k in steps) <= MAX_FAST_FLIPS:
            # A flip is open to every walker, and a signed step to half of them.
            can_flip = (sums[i] < 0 and space.levels[i].n_levels == 2 for i in sites)
            yield tuple(
                (i, 0 if flips else k) for i, k, flips in zip(sites, steps, can_flip, strict=True)
            )


def _connecting(listed: list[Transition], space: LocalSpace) -> Iterator[Move]:
    for site in np.flatnonzero(sums_of_sites(space) < 0).tolist():
        yield ((site, int(space.levels[site].n_levels > 2)),)
    pairs = exchanges(listed)
    for first, end, _ in space.sums:
        within = pairs[((pairs >= first) & (pairs < end)).all(axis=1)]
        for i, j in (first + np.sort(connected(within - first, end - first))).tolist():
            yield (i, 1), (j, -1)
            if isinstance(space, FermionSpace) and not (space.double_occupancy or first):
                # Electrons that cannot pass each other must still exchange their spins.
                yield (i, 1), (j, -1), (end + i, -1), (end + j, 1)
