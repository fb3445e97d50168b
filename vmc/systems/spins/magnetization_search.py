"""Finds the lowest magnetisation, where it is conserved and no rule says which is lowest.

One state over all sectors would drain into the lowest only at the pace of their small gaps.
"""

import math

import jax.numpy as jnp

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.tournament import Effort, Tournament, Winner
from vmc.io.journal import Journal
from vmc.measure.convergence import Yardstick
from vmc.wavefunction.psi import Wavefunction

# Of more sectors, a grid comes first. Where the sites are so many, neighbours differ little.
_MOST_AT_ONCE = 17


class TotalSz(float):
    """A trial's label, which prints as the key that selects it."""

    def __str__(self) -> str:
        return f"total_sz = {float(self):g}"


def lowest_magnetization(
    descent: Algorithm,
    psi: Wavefunction,
    candidates: list[float],
    effort: Effort,
    yardstick: Yardstick,
    journal: Journal,
) -> Winner[TotalSz]:
    """Exchanges keep each walker's own total_sz, so one compiled step serves all."""
    chains = descent.chains.scatter()
    n_sites = chains.walkers.shape[1]
    places = jnp.argsort(jnp.argsort(-chains.walkers))

    def start(total_sz: float) -> TrainState:
        walkers = jnp.where(places < n_sites / 2 + total_sz, 1, -1).astype(jnp.int8)
        return descent.init(psi, descent.chains.burn_in(psi, chains.replace(walkers=walkers)))

    def among(values: list[float], share: float, task: str) -> Winner[TotalSz]:
        tournament = Tournament(descent, psi, [*map(TotalSz, values)], start, yardstick)
        return tournament.run(Effort(*(share * limit for limit in effort)), journal, task)

    if len(candidates) <= _MOST_AT_ONCE:
        return among(candidates, 1, "total_sz")
    stride = math.ceil(math.sqrt(len(candidates) / 2))
    coarse = among(sorted({*candidates[::stride], candidates[-1]}), 0.5, "total_sz on a grid")
    near = [value for value in candidates if abs(value - coarse.label) <= stride]
    fine = among(near, 0.5, "total_sz")
    return fine._replace(seconds=coarse.seconds + fine.seconds)
