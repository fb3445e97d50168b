"""The states phi_a = sum over the cells R of exp(i q . R) B_a(R) psi, among which H is solved.

Each operator B_a is the probe A on one site, times the levels of a few others, and perhaps times a
term of H. Its part that changes a configuration is a *seed*, which many operators share.
"""

from typing import NamedTuple

import numpy as np

from vmc.io.text import Json
from vmc.operators.terms import Terms


class Subspace(NamedTuple):
    """The same operators serve all momenta. Each first part of them is a smaller basis."""

    probes: list[Terms]
    """A on a site of the first cell and on all its translations, and then on the next such site."""
    seeds: list[Terms]
    seed_of: np.ndarray
    """[operators, cells]. The first operators are the probes alone."""
    factors: np.ndarray
    """The modes whose levels multiply each seed, [operators, cells, k], padded with -1."""
    probe_of: np.ndarray | None
    """The probe that multiplies each seed, if that is diagonal. Any other is part of the seed."""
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
        return len(self.seeds) > (len(self.probes) if self.probe_of is None else 1)

    def probe_at(self, momentum: int) -> Terms:
        """Return A_q."""
        factors = np.outer(self.probe[momentum], self.waves[momentum]).ravel()
        return self.probes[0].sum_of(c * each for c, each in zip(factors, self.probes, strict=True))

    @property
    def local_weight(self) -> float:
        """About <A^H A> on one site, and so the mean of the weights over the zone."""
        return sum(abs(weight) ** 2 for weight in self.probes[0].strings.values())
