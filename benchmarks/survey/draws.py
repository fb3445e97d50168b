"""What a family draws from, and what it returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.random import Generator

from benchmarks.survey.exact.molecules import Molecule
from benchmarks.survey.exact.spectral import Spectrum
from benchmarks.survey.exact.states import State

FEWEST_SITES, MOST_SITES = 7, 20

Tables = dict[str, Any]
"""A config, as a dictionary."""


class Setting(NamedTuple):
    """The random numbers and the limits of one draw."""

    rng: Generator
    unit: float
    """The energy that all couplings are multiples of."""
    most_sites: int
    folder: Path
    """For the files that the config names."""

    def coupling(self, low: float, high: float) -> float:
        """Draw an energy, between two multiples of the unit."""
        return float(f"{self.unit * self.rng.uniform(low, high):.3g}")

    def signed(self, chance_of_minus: float) -> float:
        """Draw the unit, with either sign."""
        return -self.unit if self.rng.random() < chance_of_minus else self.unit

    def sizes(self, most: int = MOST_SITES, fewest: int = FEWEST_SITES) -> range:
        """Return the numbers of sites that a family asks for, cut to the survey's limit."""
        return range(min(fewest, self.most_sites), min(most, self.most_sites) + 1)

    def n_sites(self, most: int = MOST_SITES, fewest: int = FEWEST_SITES) -> int:
        """Draw a size. It is the lesser of two, since the largest systems take most of the time."""
        return int(self.rng.choice(self.sizes(most, fewest), 2).min())

    def one_of(self, *choices: Any) -> Any:
        """Draw one of the arguments, and keep its type, which `rng.choice` would not."""
        return choices[self.rng.integers(len(choices))]


class Draw(NamedTuple):
    """A config, and the exact state of each of its members, points or times."""

    tables: Tables
    states: Sequence[State | Molecule]
    observables: Sequence[str] = ()
    """Those that are taken in any case, because few other families have them."""
    earlier: Tables | None = None
    """A run that must come first."""
    only: Sequence[str] | None = None
    """If the exact side has other sites than the run: the observables that agree all the same."""
    spectrum: Spectrum | None = None
