"""The moves that terms suggest, with those that it takes to connect their space."""

import itertools
from collections.abc import Iterator

import numpy as np

from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.kernels.flips import MAX_FAST_FLIPS, Changes
from vmc.operators.conversion import UsersOperator, as_terms
from vmc.operators.transitions import Transition, exchanges, transitions
from vmc.samplers.rules import connected
from vmc.samplers.steps import StepMoves
from vmc.spaces.base import LocalSpace, Space, is_local
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import local_space
from vmc.spaces.mixed import MixedSpace, weights_of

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
    weights = weights_of(space)
    is_free = np.asarray(~weights.any(axis=0))
    for sites, steps, *_ in listed:
        is_known = all(step or is_free[i] for i, step in zip(sites, steps, strict=True))
        keeps_charges = is_known and not (weights[:, sites] @ steps).any()
        if keeps_charges and sum(abs(k) or 1 for k in steps) <= MAX_FAST_FLIPS:
            # A flip is open to every walker, and a signed step to half of them.
            can_flip = (is_free[i] and space.levels[i].n_levels == 2 for i in sites)
            yield tuple(
                (i, 0 if flips else k) for i, k, flips in zip(sites, steps, can_flip, strict=True)
            )


def _connecting(listed: list[Transition], space: LocalSpace) -> Iterator[Move]:
    weights, pairs = weights_of(space), exchanges(listed)
    for site in np.flatnonzero(~weights.any(axis=0)).tolist():
        yield ((site, int(space.levels[site].n_levels > 2)),)
    # The sites that count alike to the charges can pass levels to each other.
    distinct, owners = np.unique(weights.T, axis=0, return_inverse=True)
    groups = [np.flatnonzero(owners == k) for k in np.flatnonzero(distinct.any(axis=1))]
    groups.sort(key=min)
    partners = _excluding_modes(space)
    for sites in groups:
        within = np.searchsorted(sites, pairs[np.isin(pairs, sites).all(axis=1)])
        for i, j in sites[np.sort(connected(within, len(sites)))].tolist():
            yield (i, 1), (j, -1)
            if i in partners and j in partners:
                # Electrons that cannot pass each other must still exchange their spins.
                yield (i, 1), (j, -1), (partners[i], -1), (partners[j], 1)
    yield from _between(groups, weights)


def _excluding_modes(space: LocalSpace) -> dict[int, int]:
    """Return the up mode of each down mode, where no two electrons may share a site."""
    if isinstance(space, MixedSpace):
        return {down: up for each in space.species if each.excludes for down, up in each.modes}
    if isinstance(space, FermionSpace) and not space.double_occupancy:
        return {i: i + space.n_orbitals for i in range(space.n_orbitals)}
    return {}


def _between(groups: list[np.ndarray], weights: np.ndarray) -> Iterator[Move]:
    """Yield steps of a site from each of a few groups, such as an electron's flip with a spin's."""
    for count in (2, 3):
        for chosen in itertools.combinations(groups, count):
            for steps in itertools.product((1,), *[(1, -1)] * (count - 1)):
                if not (weights[:, [sites[0] for sites in chosen]] @ steps).any():
                    rows = [np.resize(sites, max(map(len, chosen))).tolist() for sites in chosen]
                    for sites in zip(*rows, strict=True):
                        yield tuple(sorted(zip(sites, steps, strict=True)))
