"""The named operators of each kind of site, and products of them as they are written on paper."""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from vmc.errors import InputError, suggest
from vmc.operators.terms import Terms
from vmc.spaces.base import LocalSpace, Space, Sum, is_local
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.levels import LevelSpace
from vmc.spaces.sites import FERMION, MAX_LEVELS, SPINS, Levels, Site
from vmc.spaces.spins import SpinSpace

SiteKind = Literal["spin", "boson", "fermion", "electron"]
INDICES = "ijkl"
MAX_FACTORS = 16

_FACTOR = re.compile(r"\s*(?:S\s*\(\s*(\w+)\s*\)\s*[.·]\s*S|(\w+))\s*\(\s*(\w+)\s*\)\s*[*@]?\s*")
_SECTOR_KEYS: dict[SiteKind, tuple[str, ...]] = {
    "spin": ("total_sz",),
    "boson": ("n_particles",),
    "fermion": ("n_fermions",),
    "electron": ("n_down", "n_up", "n_fermions"),
}


class Factor(NamedTuple):
    """One operator of a product, on some of the indices i, j, k and l, which count from 0."""

    name: str
    indices: tuple[int, ...]


def parsed(text: str) -> list[Factor]:
    """Read a product such as "Sp(i) Sm(j)". The factor S(i).S(j) is called "SS"."""
    factors, place = list[Factor](), 0
    while place < len(text) or not factors:
        if (match := _FACTOR.match(text, place)) is None:
            raise InputError(
                f"cannot be read from {text[place:][:20]!r} on. Write one product, such as "
                "'Sp(i) Sm(j)' or 'S(i).S(j)', and give each part of a sum a term of its own."
            )
        names = [index for index in (match[1], match[3]) if index]
        if unknown := [name for name in names if name not in [*INDICES]]:
            raise InputError(
                f"has the index '{unknown[0]}'. Use i, j, k and l, and list sites in 'on'."
            )
        factors.append(Factor(match[2] or "SS", tuple(map(INDICES.index, names))))
        if len(factors) > MAX_FACTORS:
            raise InputError(f"has more factors than the limit of {MAX_FACTORS}.")
        place = match.end()
    return factors


@dataclass(frozen=True)
class Sites:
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
        """The operator without terms."""
        return Terms(self.n_sites * (1 + (self.kind == "electron")), self.levels, (), self)

    def modes(self, sites: Sequence[int]) -> list[int]:
        """Return the places of some sites in a configuration."""
        return [i + first for first in range(0, self.zero.n_sites, self.n_sites) for i in sites]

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
        one = replace(self, n_sites=1)
        if name not in (known := _operators(one)) or len(indices) != 1:
            raise InputError(
                f"a {self.kind} site has no operator '{name}'. It has {', '.join(known)}."
            )
        return self.zero.like(known[name].moved(self.modes([int(indices[0])])))

    def product(self, factors: Sequence[Factor], indices: Sequence[int]) -> Terms:
        """Return a `parsed` product, with these sites for i, j, k and l."""
        parts = (self.operator(name, *(indices[k] for k in used)) for name, used in factors)
        return math.prod(parts, start=self.zero + 1)

    @property
    def sector_keys(self) -> tuple[str, ...]:
        """What `space` takes."""
        return _SECTOR_KEYS[self.kind]

    def space(self, **sector: float | None) -> LocalSpace:
        """Return the configurations, in the sector of any keys that `[system]` has for one."""
        given = {key: value for key, value in sector.items() if value is not None}
        if stray := sorted(given.keys() - self.sector_keys):
            raise InputError(
                f"{stray[0]} is not for {self.kind} sites. Use {' or '.join(self.sector_keys)}."
            )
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
        if self.kind == "electron" and ({*given} - {"n_fermions"} or not self.double_occupancy):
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
