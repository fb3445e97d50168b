"""NetKet's Hilbert spaces as the engine's, and back."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.spaces.base import Space, Sum, is_local, require_listable
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.levels import LevelSpace
from vmc.spaces.mixed import MixedSpace
from vmc.spaces.sites import FERMIONS, MAX_LEVELS, SPINS, Levels, Site
from vmc.spaces.spins import SpinSpace

if TYPE_CHECKING:
    from netket.hilbert import DiscreteHilbert


@dataclass(frozen=True)
class NetKetSpace:
    """Any discrete Hilbert space of NetKet."""

    hilbert: DiscreteHilbert

    sums = ()

    @functools.cached_property
    def levels(self) -> Levels | None:
        """The sites, if they are of kinds that the engine knows."""
        return levels_in(self.hilbert)

    @property
    def has_only_sums(self) -> bool:
        """NetKet's constraint is not looked into."""
        return not is_constrained(self.hilbert)

    @property
    def size(self) -> int:
        return self.hilbert.size

    @property
    def n_states(self) -> float:
        """The number of configurations; infinite if NetKet cannot count them."""
        return self.hilbert.n_states if self.hilbert.is_indexable else math.inf

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size]."""
        require_listable(self)
        return np.asarray(self.hilbert.all_states())

    def random_state(self, key: Array) -> Array:
        return self.hilbert.random_state(key, 1)[0]

    def contains(self, x: Array) -> Array:
        """Return whether each configuration obeys the constraint."""
        if not is_constrained(self.hilbert):
            return jnp.ones(x.shape[:-1], bool)
        if not (factors := [*map(NetKetSpace, _factors(self.hilbert))]):
            return self.hilbert.constraint(x)
        parts = jnp.split(x, np.cumsum([factor.size for factor in factors])[:-1], axis=-1)
        return jnp.stack([f.contains(p) for f, p in zip(factors, parts, strict=True)]).all(axis=0)


def _factors(hilbert: DiscreteHilbert) -> list[DiscreteHilbert]:
    """Return the factors of a product, or the row and the column of a density matrix."""
    if hasattr(hilbert, "physical"):
        return [hilbert.physical] * 2
    return [*getattr(hilbert, "subspaces", ())]


def is_constrained(hilbert: DiscreteHilbert) -> bool:
    """NetKet calls a product `constrained` only if all of its factors are. Here, one is enough."""
    if factors := _factors(hilbert):
        return any(map(is_constrained, factors))
    # A continuous space has no such attribute.
    return getattr(hilbert, "constrained", False)


def has_spins(hilbert: DiscreteHilbert) -> bool:
    """Return whether each site of a NetKet space is +1 or -1."""
    return all(size == 2 for size in getattr(hilbert, "shape", [0])) and all(
        list(hilbert.states_at_index(site)) == [1, -1] for site in range(hilbert.size)
    )


def levels_in(hilbert: DiscreteHilbert) -> Levels | None:
    """Return the sites of a NetKet space, or None unless they are spins, bosons or fermions."""
    if factors := _factors(hilbert):
        parts = [(levels_in(factor), factor.size) for factor in factors]
        sites = [levels[i] for levels, size in parts if levels for i in range(size)]
        return Levels(tuple(sites)) if len(sites) == hilbert.size else None
    if hasattr(hilbert, "n_fermions"):
        return FERMIONS
    if not all(2 <= count <= MAX_LEVELS for count in getattr(hilbert, "shape", [0])):
        return None
    found = []
    for index, count in enumerate(hilbert.shape):
        values = sorted(hilbert.states_at_index(index))
        found.append(site := Site("spin" if values[0] < 0 else "boson", count))
        if values != site.values.tolist():
            return None
    return Levels(tuple(found))


def _sums_in(hilbert: DiscreteHilbert, first: int = 0) -> list[Sum] | None:
    """Return the constraint of a space with `levels_in`, or None unless it is made of sums."""
    if not is_constrained(hilbert):
        return []
    if factors := _factors(hilbert):
        firsts = np.cumsum([first, *(factor.size for factor in factors)]).tolist()
        parts = [*map(_sums_in, factors, firsts)]
        return None if None in parts else [each for part in parts for each in part or ()]
    constraint, levels = hilbert.constraint, levels_in(hilbert)
    is_a_sum = type(constraint).__module__.startswith("netket.hilbert.constraint.sum")
    if levels is None or not is_a_sum:
        return None
    totals = getattr(constraint, "sum_values", None) or [constraint.sum_value]
    ends = np.cumsum([first, *getattr(constraint, "sizes", [hilbert.size])]).tolist()
    lowest, second = levels[0].values[:2]
    return [
        Sum(start, end, round((total - (end - start) * lowest) / (second - lowest)))
        for start, end, total in zip(ends, ends[1:], totals, strict=False)
    ]


def local_space(hilbert: DiscreteHilbert) -> Space:
    """Return the engine's own space for one of NetKet, if it has one with the same states."""
    levels = levels_in(hilbert)
    if levels is None or (sums := _sums_in(hilbert)) is None:
        return NetKetSpace(hilbert)
    if levels == SPINS and [(s.first, s.end) for s in sums] in ([], [(0, hilbert.size)]):
        return SpinSpace(hilbert.size, sums[0].total - hilbert.size / 2 if sums else None)
    if hasattr(hilbert, "n_orbitals") and hilbert.n_orbitals * len(sums) == hilbert.size:
        counts = tuple(each.total for each in sums)
        if len(counts) <= 2:
            return FermionSpace(hilbert.n_orbitals, counts)
    return LevelSpace(hilbert.size, levels, tuple(sums), hilbert)


def as_space(space: Space | DiscreteHilbert) -> Space:
    """Return the engine's form of a space, which may be a Hilbert space of NetKet."""
    if not hasattr(space, "states_at_index"):
        return space
    if has_spins(space):
        if not is_constrained(space):
            return SpinSpace(space.size)
        total = getattr(getattr(space, "constraint", None), "sum_value", None)
        if total is not None:
            return SpinSpace(space.size, total / 2)
    return NetKetSpace(space)


def netket_hilbert(space: Space) -> DiscreteHilbert:
    """Return a space as NetKet's Hilbert space."""
    if (given := getattr(space, "hilbert", None)) is not None:
        return given
    if isinstance(space, MixedSpace):
        raise InputError("Sites of several kinds have no Hilbert space of NetKet here.")
    from netket import hilbert

    if isinstance(space, SpinSpace):
        return hilbert.Spin(0.5, space.size, total_sz=space.total_sz)
    if isinstance(space, LevelSpace):
        (kind, n_levels), total = space.levels[0], space.sums[0].total if space.sums else None
        if kind == "spin":
            s = (n_levels - 1) / 2
            total_sz = None if total is None else total - s * space.size
            return hilbert.Spin(s, space.size, total_sz=total_sz)
        if kind == "boson":
            return hilbert.Fock(n_levels - 1, space.size, total)
        if len(space.sums) < 2:
            return hilbert.SpinOrbitalFermions(space.size, n_fermions=total)
        space = FermionSpace(space.size // 2, tuple(each.total for each in space.sums))
    if not isinstance(space, FermionSpace):
        raise InputError("This system has continuous walkers, and so no discrete Hilbert space.")
    if len(space.counts) == 1:
        return hilbert.SpinOrbitalFermions(space.n_orbitals, n_fermions=space.counts[0])
    return hilbert.SpinOrbitalFermions(space.n_orbitals, s=0.5, n_fermions_per_spin=space.counts)


def values_of_sites(space: Space) -> list[list[float]]:
    """Return what each site of a discrete space may hold, rising."""
    if is_local(space):
        return [space.levels[site].values.tolist() for site in range(space.size)]
    hilbert = netket_hilbert(space)
    return [sorted(hilbert.states_at_index(site)) for site in range(space.size)]


def has_same_levels(hilbert: DiscreteHilbert, space: Space) -> bool:
    """Return whether each site has the same states in both, whatever their constraints."""

    def levels(each: DiscreteHilbert) -> list[list[float]]:
        return [list(each.states_at_index(site)) for site in range(each.size)]

    return levels(hilbert) == levels(netket_hilbert(space))


def n_fermions_in(space: Space) -> int | None:
    """Return None unless the space holds fermions, and 0 if their number is open."""
    if isinstance(space, LevelSpace) and space.levels == FERMIONS:
        return sum(each.total for each in space.sums)
    inner = getattr(space, "hilbert", space)
    return (inner.n_fermions or 0) if hasattr(inner, "n_fermions") else None
