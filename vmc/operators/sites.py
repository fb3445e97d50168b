"""The named operators of each kind of site."""

import abc
import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, get_args

import numpy as np

from vmc.errors import InputError, suggest
from vmc.operators.products import Factor
from vmc.operators.terms import Terms
from vmc.spaces.base import LocalSpace, Space, Sum, is_local
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.levels import LevelSpace
from vmc.spaces.mixed import MixedSpace, Species, some_state, weights_of
from vmc.spaces.sites import FERMION, MAX_LEVELS, SPINS, Levels, Site
from vmc.spaces.spins import SpinSpace

SiteKind = Literal["spin", "boson", "fermion", "electron"]

_SECTOR_KEYS: dict[SiteKind, tuple[str, ...]] = {
    "spin": ("total_sz",),
    "boson": ("n_particles",),
    "fermion": ("n_fermions",),
    "electron": ("n_down", "n_up", "n_fermions"),
}
CHARGE_WEIGHTS: dict[str, dict[str, tuple[int, ...]]] = {
    "n_down": {"electron": (1, 0)},
    "n_up": {"electron": (0, 1)},
    "n_fermions": {"electron": (1, 1), "fermion": (1,)},
    "n_particles": {"boson": (1,)},
    "total_sz": {"electron": (-1, 1), "spin": (2,)},
}
"""What a level of each mode of a site adds to the charge of a key. That of total_sz is 2 S^z."""


class AnySites(abc.ABC):
    """Sites that may differ in kind. Each of their operators is a method: `sites.Sz(3)`."""

    n_sites: int

    @abc.abstractmethod
    def one(self, site: int) -> "Sites":
        """Return a single site of the same kind."""

    @abc.abstractmethod
    def at(self, sites: Sequence[int]) -> "AnySites":
        """Return a site of the same kind for each of these."""

    @abc.abstractmethod
    def modes(self, sites: Sequence[int]) -> list[int]:
        """Return the places of some sites in a configuration, in the order that `at` has."""

    @property
    @abc.abstractmethod
    def levels(self) -> Levels:
        """Those of the modes. An electron's site has two fermionic ones."""

    @property
    @abc.abstractmethod
    def zero(self) -> Terms:
        """The operator without terms."""

    @property
    @abc.abstractmethod
    def sector_keys(self) -> tuple[str, ...]:
        """What `space` takes."""

    @abc.abstractmethod
    def space(self, **sector: float | None) -> LocalSpace:
        """Return the configurations, in the sector of any keys that `[system]` has for one."""

    @functools.cached_property
    def distinct(self) -> list["Sites"]:
        """A single site of each kind that occurs."""
        return [*dict.fromkeys(map(self.one, range(self.n_sites)))]

    @property
    def nouns(self) -> str:
        """The kinds in words."""
        return " and ".join(dict.fromkeys(site.kind for site in self.distinct))

    def having(self, name: str) -> list[int]:
        """Return the sites that have a named operator."""
        return [i for i in range(self.n_sites) if name in _operators(self.one(i))]

    def __getattr__(self, name: str) -> Callable[..., Terms]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.operator, name)

    def operator(self, name: str, *indices: int) -> Terms:
        """Return a named operator on one site, or "SS" on two."""
        if not all(0 <= operator.index(i) < self.n_sites for i in indices):
            raise InputError(f"{name}{list(indices)}: the sites go from 0 to {self.n_sites - 1}.")
        if name == "SS" and len(indices) == 2:
            i, j = indices
            return sum(
                (self.operator(f"S{a}", i) @ self.operator(f"S{a}", j) for a in "xyz"), self.zero
            )
        one = self.one(int(indices[0]) if indices else 0)
        if name not in (known := _operators(one)) or len(indices) != 1:
            raise InputError(
                f"a {one.kind} site has no operator '{name}'. It has {', '.join(known)}."
            )
        return self.zero.like(known[name].moved(self.modes([int(indices[0])])))

    def product(self, factors: Sequence[Factor], indices: Sequence[int]) -> Terms:
        """Return a `parsed` product, with these sites for its indices."""
        parts = (self.operator(name, *(indices[k] for k in used)) for name, used in factors)
        return math.prod(parts, start=self.zero + 1)

    def weights(self, key: str) -> np.ndarray:
        """Return what a level of each mode adds to the charge of a key."""
        weights = np.zeros(self.zero.n_sites, int)
        for i in range(self.n_sites):
            weights[self.modes([i])] = CHARGE_WEIGHTS[key].get(self.one(i).kind, 0)
        return weights

    @property
    def _spin_lengths(self) -> float:
        return sum(site.s for site in map(self.one, range(self.n_sites)) if site.kind == "spin")

    def charges_of(self, x: np.ndarray) -> dict[str, float]:
        """Return a configuration's value of each charge that such sites have."""
        levels, found = self.levels.of(np.asarray(x)).astype(int), {}
        for key in CHARGE_WEIGHTS:
            if (weights := self.weights(key)).any():
                total = int(weights @ levels)
                found[key] = total / 2 - self._spin_lengths if key == "total_sz" else total
        return found

    def fixed_in(self, space: LocalSpace) -> dict[str, float]:
        """Return the charges that all configurations of a space share."""
        fixed = weights_of(space).T

        def is_fixed(weights: np.ndarray) -> bool:
            return np.allclose(fixed @ np.linalg.lstsq(fixed, weights)[0], weights)

        found = self.charges_of(some_state(space))
        return {key: value for key, value in found.items() if is_fixed(self.weights(key))}

    def _given(self, sector: Mapping[str, float | None]) -> dict[str, float]:
        given = {key: value for key, value in sector.items() if value is not None}
        if stray := sorted(given.keys() - self.sector_keys):
            raise InputError(
                f"{stray[0]} is not for {self.nouns} sites. Use {' or '.join(self.sector_keys)}."
            )
        return given

    def _mixed_space(self, given: Mapping[str, float]) -> MixedSpace:
        totals = [2 * (v + self._spin_lengths) if k == "total_sz" else v for k, v in given.items()]
        weights = np.array([*map(self.weights, given)], int).reshape(-1, self.zero.n_sites).T
        species = []
        for kind in self.distinct:
            modes = [tuple(self.modes([i])) for i in range(self.n_sites) if self.one(i) == kind]
            states = itertools.product(range(kind.levels.width + 1), repeat=len(modes[0]))
            allowed = tuple(each for each in states if kind.double_occupancy or each != (1, 1))
            own = tuple(map(tuple, weights[[*modes[0]]].tolist()))
            species.append(Species(tuple(modes), allowed, own))
        space = MixedSpace(
            self.zero.n_sites, self.levels, species=tuple(species), totals=tuple(map(int, totals))
        )
        if any(total % 1 for total in totals) or space.typical_counts is None:
            keys = " with ".join(f"{key} = {value:g}" for key, value in given.items())
            raise InputError(f"{keys} is impossible on these {self.n_sites} sites.")
        return space


@dataclass(frozen=True)
class Sites(AnySites):
    """A number of sites of one kind. Each of their operators is a method: `sites.Sz(3)`.

    Args:
        s: The length of each spin.
        n_max: The most bosons on a site.
        double_occupancy: Whether two electrons may share a site. If not, c is projected.
    """

    kind: SiteKind
    n_sites: int
    _: KW_ONLY
    s: float = 0.5
    n_max: int = 1
    double_occupancy: bool = True

    def __post_init__(self) -> None:
        if self.kind not in (kinds := get_args(SiteKind)):
            raise InputError(f"There are no '{self.kind}' sites. {suggest(self.kind, kinds)}")
        if not (2 * self.s in range(1, MAX_LEVELS) and self.n_max in range(1, MAX_LEVELS)):
            raise InputError(f"2 s and n_max must be whole numbers, for 2 to {MAX_LEVELS} levels.")
        for key, kind in {"s": "spin", "n_max": "boson", "double_occupancy": "electron"}.items():
            if self.kind != kind and getattr(self, key) != getattr(Sites, key):
                raise InputError(
                    f"{key} is for {kind} sites, not for {self.kind} sites. Remove it."
                )

    @classmethod
    def of(cls, space: Space) -> "Sites | None":
        """Return the sites of a space, if they are all alike."""
        if isinstance(space, FermionSpace) and len(space.counts) == 2:
            return cls("electron", space.n_orbitals, double_occupancy=space.double_occupancy)
        if not is_local(space) or len(space.levels.sites) > 1:
            return None
        kind, n_levels = space.levels[0]
        if kind == "spin":
            return cls(kind, space.size, s=(n_levels - 1) / 2)
        return cls(kind, space.size, n_max=n_levels - 1)

    @property
    def levels(self) -> Levels:
        """An electron's site is two fermionic ones: all those for down come before those for up."""
        sites = {"spin": Site("spin", int(2 * self.s) + 1), "boson": Site("boson", self.n_max + 1)}
        return Levels((sites.get(self.kind, FERMION),))

    @property
    def zero(self) -> Terms:
        return Terms(self.n_sites * (1 + (self.kind == "electron")), self.levels, (), self)

    @functools.cached_property
    def _single(self) -> "Sites":
        return replace(self, n_sites=1)

    def one(self, site: int) -> "Sites":
        return self._single

    def at(self, sites: Sequence[int]) -> "Sites":
        return replace(self, n_sites=len(sites))

    def modes(self, sites: Sequence[int]) -> list[int]:
        firsts = (0, self.n_sites) if self.kind == "electron" else (0,)
        return [i + first for first in firsts for i in sites]

    @property
    def sector_keys(self) -> tuple[str, ...]:
        return _SECTOR_KEYS[self.kind]

    def space(self, **sector: float | None) -> LocalSpace:
        given = self._given(sector)
        size, top = self.zero.n_sites, self.levels.width
        if self.levels == SPINS:
            return SpinSpace(size, given.get("total_sz"))
        offset = self.s * size if self.kind == "spin" else 0
        for key, value in given.items():
            most = top * (size if key == "n_fermions" else self.n_sites)
            if value + offset not in range(most + 1):
                raise InputError(
                    f"{key} = {value:g} is impossible on {self.n_sites} sites. Choose from "
                    f"{0 - offset:g} to {most - offset:g}, in steps of 1."
                )
        totals = tuple(int(given[key] + offset) for key in self.sector_keys if key in given)
        if not self.double_occupancy and given.keys() <= {"n_fermions"}:
            return self._mixed_space(given)
        if self.kind == "electron" and {*given} - {"n_fermions"}:
            return self._with_both_counts(given, totals)
        if self.kind == "fermion" and totals:
            return FermionSpace(size, totals)
        return LevelSpace(size, self.levels, tuple(Sum(0, size, total) for total in totals))

    def _with_both_counts(self, given: dict[str, float], counts: tuple[int, ...]) -> FermionSpace:
        if given.keys() != {"n_up", "n_down"}:
            raise InputError("n_up and n_down are both needed here, and n_fermions is not.")
        if not self.double_occupancy and sum(counts) > self.n_sites:
            raise InputError(f"n_up and n_down add up to more than the {self.n_sites} sites.")
        return FermionSpace(self.n_sites, counts, self.double_occupancy)


@functools.cache
def _operators(one: Sites) -> dict[str, Terms]:
    """Return the operators of a single site, by name."""
    return _own_operators(one) | {"I": one.zero + 1}


def _own_operators(one: Sites) -> dict[str, Terms]:
    site, zero = one.levels[0], one.zero
    raising, *others = (
        Terms.on_site(zero.n_sites, one.levels, mode, np.diag(site.ladder, -1))
        for mode in range(zero.n_sites)
    )
    number = Terms.on_site(zero.n_sites, one.levels, 0, np.diag(np.arange(site.n_levels)))
    if one.kind == "spin":
        spin = _spin(raising, number - one.s)
        paulis = {a.upper(): 2 * spin[f"S{a}"] for a in "xyz"} | {"n": number}
        return spin | paulis if one.s == 0.5 else spin
    if one.kind != "electron":
        name = "b" if one.kind == "boson" else "c"
        return {name: raising.H, f"{name}dag": raising, "n": number}
    down, (up,) = raising, others
    n_down, n_up = down @ down.H, up @ up.H
    found = {"n_up": n_up, "n_down": n_down, "n": n_up + n_down}
    found |= _spin(up @ down.H, (n_up - n_down) / 2)
    if not one.double_occupancy:
        down, up = down @ (1 - n_up), up @ (1 - n_down)
    return {"c_up": up.H, "cdag_up": up, "c_down": down.H, "cdag_down": down} | found


def _spin(raising: Terms, along_z: Terms) -> dict[str, Terms]:
    x, y = (raising + raising.H) / 2, (raising - raising.H) * -0.5j
    return {"Sx": x, "Sy": y, "Sz": along_z, "Sp": raising, "Sm": raising.H}
