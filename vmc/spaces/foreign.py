"""NetKet's Hilbert spaces as the engine's, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.spaces.base import Space, require_listable
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.spins import SpinSpace

if TYPE_CHECKING:
    from netket.hilbert import DiscreteHilbert


@dataclass(frozen=True)
class NetKetSpace:
    """Any discrete Hilbert space of NetKet."""

    hilbert: DiscreteHilbert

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
    """Return those of a product, or the row and the column of a density matrix."""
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
    if isinstance(space, NetKetSpace):
        return space.hilbert
    from netket import hilbert

    if isinstance(space, SpinSpace):
        return hilbert.Spin(0.5, space.size, total_sz=space.total_sz)
    if not isinstance(space, FermionSpace):
        raise InputError("This system has continuous walkers, and so no discrete Hilbert space.")
    if len(space.counts) == 1:
        return hilbert.SpinOrbitalFermions(space.n_orbitals, n_fermions=space.counts[0])
    return hilbert.SpinOrbitalFermions(space.n_orbitals, s=0.5, n_fermions_per_spin=space.counts)


def has_same_levels(hilbert: DiscreteHilbert, space: Space) -> bool:
    """Return whether each site has the same states in both, whatever their constraints."""

    def levels(each: DiscreteHilbert) -> list[list[float]]:
        return [list(each.states_at_index(site)) for site in range(each.size)]

    return levels(hilbert) == levels(netket_hilbert(space))


def n_fermions_in(space: Space) -> int | None:
    """Return None unless the space holds fermions, and 0 if their number is open."""
    inner = getattr(space, "hilbert", space)
    return (inner.n_fermions or 0) if hasattr(inner, "n_fermions") else None
