"""The states phi_a = sum over the cells R of exp(i q . R) B_a(R) psi, among which H is solved.

Each operator B_a is a *seed*, which may change a configuration, times the levels of a few sites.
The first seeds are the probe A on each site of a cell. The others add one term of H to it.
"""

from typing import NamedTuple

import numpy as np

from vmc.io.text import Json
from vmc.operators.terms import Terms


class Subspace(NamedTuple):
    """The same operators serve all momenta. Each first part of them is a smaller basis."""

    seeds: list[list[Terms]]
    """[seeds, cells]"""
    seed_of: np.ndarray
    """The seed of each operator."""
    factors: np.ndarray
    """The modes whose levels multiply each operator, [operators, cells, k], padded with -1."""
    waves: np.ndarray
    """exp(i q . R), [momenta, cells]."""
    probe: np.ndarray
    """The first operators times these add up to A_q, [momenta, sites of a cell that have A]."""
    labels: list[dict[str, Json]]
    """What names each momentum in a result."""
    keeps_the_sector: bool
    """If so, psi itself lies among the states, and has to be projected out."""

    @property
    def size(self) -> int:
        """The number of operators."""
        return len(self.seed_of)

    @property
    def has_exchanges(self) -> bool:
        """Whether any seed has a term of H."""
        return len(self.seeds) > self.probe.shape[1]

    def probe_at(self, momentum: int) -> Terms:
        """Return A_q."""
        factors = np.outer(self.probe[momentum], self.waves[momentum]).ravel()
        own = (each for seed in self.seeds[: self.probe.shape[1]] for each in seed)
        return self.seeds[0][0].sum_of(c * each for c, each in zip(factors, own, strict=True))

    @property
    def local_weight(self) -> float:
        """About <A^H A> on one site, and so the mean of the weights over the zone."""
        return sum(abs(weight) ** 2 for weight in self.seeds[0][0].strings.values())
