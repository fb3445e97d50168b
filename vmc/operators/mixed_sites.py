"""Sites of several kinds, such as the electrons and the spins of a Kondo lattice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from vmc.operators.sites import CHARGE_WEIGHTS, AnySites, Sites
from vmc.operators.terms import Terms
from vmc.spaces.mixed import MixedSpace
from vmc.spaces.sites import Levels


@dataclass(frozen=True)
class MixedSites(AnySites):
    """Each site's first mode has its number. The up modes of the electrons follow them all."""

    kinds: tuple[Sites, ...]
    """A single site for each."""

    @property
    def n_sites(self) -> int:  # type: ignore[override]
        return len(self.kinds)

    def one(self, site: int) -> Sites:
        return self.kinds[site]

    def at(self, sites: Sequence[int]) -> "MixedSites":
        return MixedSites(tuple(self.kinds[i] for i in sites))

    @cached_property
    def _up_modes(self) -> dict[int, int]:
        electrons = (i for i, site in enumerate(self.kinds) if site.kind == "electron")
        return {site: mode for mode, site in enumerate(electrons, self.n_sites)}

    def modes(self, sites: Sequence[int]) -> list[int]:
        return [*sites, *(self._up_modes[i] for i in sites if i in self._up_modes)]

    @cached_property
    def levels(self) -> Levels:
        owners = *range(self.n_sites), *self._up_modes
        return Levels(tuple(self.kinds[i].levels[0] for i in owners))

    @cached_property
    def zero(self) -> Terms:
        return Terms(self.n_sites + len(self._up_modes), self.levels, (), self)

    @property
    def sector_keys(self) -> tuple[str, ...]:
        kinds = {site.kind for site in self.distinct}
        return tuple(key for key, weights in CHARGE_WEIGHTS.items() if kinds & weights.keys())

    def space(self, **sector: float | None) -> MixedSpace:
        return self._mixed_space(self._given(sector))


def sites_of(cell: Sequence[Sites], n_sites: int) -> AnySites:
    """Return so many sites, in which those of a cell repeat."""
    if len(set(cell)) == 1:
        return cell[0].at([0] * n_sites)
    return MixedSites(tuple(cell) * (n_sites // len(cell)))
