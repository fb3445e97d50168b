"""Sites with a few levels, and their unary code.

A site of d levels is coded as d - 1 spins one half: spin k is up if the level is above k. A step
to the next level then flips one spin, so all that is built for spins one half serves any sites.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.spaces.groups import Group

MAX_LEVELS = 64

Rows = TypeVar("Rows", Array, np.ndarray)


class Site(NamedTuple):
    """One site. Its levels count from 0, and a configuration holds their `values`."""

    kind: Literal["spin", "boson", "fermion"]
    n_levels: int = 2

    @property
    def values(self) -> np.ndarray:
        """Twice a spin's S^z, or else the number of particles, rising."""
        levels = np.arange(self.n_levels)
        return 2 * levels - levels[-1] if self.kind == "spin" else levels

    @property
    def ladder(self) -> np.ndarray:
        """<k + 1| S^+ |k>, or the same of a creation operator, for each level k but the top."""
        above = np.arange(1.0, self.n_levels)
        return np.sqrt(above * above[::-1] if self.kind == "spin" else above)

    @property
    def envelope(self) -> np.ndarray:
        """psi(k + 1) / psi(k) in a coherent state: a spin along x, or one boson on average."""
        return self.ladder / np.arange(1, self.n_levels)

    @property
    def chances(self) -> np.ndarray:
        """The coherent state's probability of each level."""
        squares = np.cumprod(np.append(1, self.envelope)) ** 2
        return squares / squares.sum()


SPIN_HALF, FERMION = Site("spin"), Site("fermion")


@dataclass(frozen=True)
class Levels:
    """The sites of a space. A single one stands for any number of its like."""

    sites: tuple[Site, ...]

    def __post_init__(self) -> None:
        if len({*self.sites}) == 1:
            object.__setattr__(self, "sites", self.sites[:1])

    def __getitem__(self, index: int) -> Site:
        return self.sites[index if len(self.sites) > 1 else 0]

    @cached_property
    def tops(self) -> np.ndarray:
        """The highest level of each site."""
        return np.array([site.n_levels - 1 for site in self.sites], np.int32)

    @property
    def width(self) -> int:
        """The unary spins of each site. Those beyond its top are always down."""
        return int(self.tops.max())

    @cached_property
    def feel_a_twist(self) -> np.ndarray:
        """Whether each site does. A twist turns spins only where there are no particles."""
        is_a_particle = np.array([site.kind != "spin" for site in self.sites])
        return is_a_particle | ~is_a_particle.any()

    @cached_property
    def are_fermions(self) -> np.ndarray:
        """Whether each site holds a fermion."""
        return np.array([site == FERMION for site in self.sites])

    @cached_property
    def _lowest_and_spacing(self) -> np.ndarray:
        return np.array([(s.values[0], s.values[1] - s.values[0]) for s in self.sites], np.int8).T

    def of(self, x: Rows) -> Rows:
        """Return the level of each site of configurations [..., sites]."""
        if self.width == 1:
            return (x > 0).astype(np.int8)
        lowest, spacing = self._lowest_and_spacing
        return (x.astype(np.int8) - lowest) >> (spacing - 1)

    def values(self, levels: Rows) -> Rows:
        """Invert `of`."""
        lowest, spacing = self._lowest_and_spacing
        return lowest + spacing * levels.astype(np.int8)

    def unary(self, x: Array) -> Array:
        """[..., sites] -> spins [..., sites * width]"""
        if self == SPINS:
            return x
        is_up = self.of(x)[..., None] > np.arange(self.width, dtype=np.int8)
        return jnp.where(is_up, 1, -1).astype(jnp.int8).reshape(*x.shape[:-1], -1)

    def from_unary(self, spins: Array) -> Array:
        """Invert `unary`."""
        if self == SPINS:
            return spins
        return self.values((spins > 0).reshape(*spins.shape[:-1], -1, self.width).sum(axis=-1))

    def on_unary(self, group: Group) -> Group:
        """Return the same elements on the unary spins. A flip reverses those of each site."""
        places = np.where(group.spin_signs[:, None] > 0, 1, -1) * (np.arange(self.width) + 0.5)
        places = np.floor(places).astype(np.int32) % self.width
        spins = self.width * group.permutations[:, :, None] + places[:, None]
        return Group(spins.reshape(len(group), -1), group.spin_signs)

    def envelope(self, n_sites: int) -> np.ndarray:
        """Return the slopes, one for each unary spin, of the log of the sites' coherent states."""
        rows = [np.pad(np.log(s.envelope), (0, self.width + 1 - s.n_levels)) for s in self.sites]
        return np.broadcast_to(rows, (n_sites, self.width)).ravel() / 2

    def factors(self, rule: np.ndarray, x: Array | np.ndarray) -> Array:
        """Return the product of each site's `rule`, once for each level below its top."""
        levels = self.of(jnp.asarray(x))
        if self.width == 1:
            return jnp.where(levels > 0, 1, rule).prod(axis=-1)
        steps = np.arange(self.width)
        is_missing = (levels[..., None] <= steps) & (steps < self.tops[:, None])
        return jnp.where(is_missing, rule[:, None], 1).prod(axis=(-2, -1))


SPINS, FERMIONS = Levels((SPIN_HALF,)), Levels((FERMION,))
