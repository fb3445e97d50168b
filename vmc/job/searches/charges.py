"""Finds the lowest magnetisation or number of bosons, where that is conserved but not given.

One state over all sectors would drain into the lowest only at the pace of their small gaps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.tournament import Effort, Tournament, Trial, Winner, doubt_left_by
from vmc.operators.sites import Sites
from vmc.phase import Journal
from vmc.samplers.base import SamplerState
from vmc.systems.base import OpenCharge, System
from vmc.wavefunction.psi import Params, Wavefunction

# Of more sectors, a grid comes first. Where the sites are so many, neighbours differ little.
_MOST_AT_ONCE = 17


class Charge(NamedTuple):
    """A trial's label, which prints as the key that selects it."""

    key: str
    value: float

    def __str__(self) -> str:
        return f"{self.key} = {self.value:g}"


def with_charge(chains: SamplerState, system: System, charge: Charge) -> SamplerState:
    """Return the chains with another charge, spread evenly over their highest sites first."""
    sites = Sites.of(system.space)
    assert sites is not None
    each, rest = divmod(sites.space(**{charge.key: charge.value}).sums[0].total, sites.n_sites)
    places = jnp.argsort(jnp.argsort(-chains.walkers))
    return chains.replace(walkers=sites.levels.values(each + (places < rest)))


def lowest_charge(
    descent: Algorithm,
    psi_at: Callable[[float], Wavefunction],
    system: System,
    charge: OpenCharge,
    effort: Effort,
    journal: Journal,
    restarts: bool,
) -> Winner[Charge]:
    """The moves keep each walker's own charge, so one compiled step serves all.

    Args:
        restarts: Whether close rivals start again from the trained winner.
    """
    chains, (key, candidates) = descent.chains.scatter(), charge
    psi = psi_at(candidates[0])

    def start(label: Charge, params: Params = psi.params) -> TrainState:
        first = psi_at(label.value).replace(params=params)
        walkers = with_charge(chains, system, label)
        return descent.init(first, descent.chains.burn_in(first, walkers))

    def among(values: list[float], share: float, task: str) -> Winner[Charge]:
        labels = [Charge(key, value) for value in values]
        tournament = Tournament(
            descent, psi, labels, start, system.error_model, restart=start if restarts else None
        )
        return tournament.run(effort.times(share), journal, task)

    if len(candidates) <= _MOST_AT_ONCE:
        return among([*candidates], 1, key)
    stride = math.ceil(math.sqrt(len(candidates) / 2))
    coarse = among(sorted({*candidates[::stride], candidates[-1]}), 0.5, f"{key} on a grid")
    fine = among(
        [value for value in candidates if abs(value - coarse.label.value) <= stride], 0.5, key
    )
    return fine._replace(seconds=coarse.seconds + fine.seconds)


def downhill(
    found: Winner[Charge],
    projected: Callable[[Charge], Trial | None],
    system: System,
    charge: OpenCharge,
    journal: Journal,
) -> Winner[Charge]:
    """Search the symmetry sectors of the next charges too, for as long as those lie lower.

    An unprojected trial can miss a low level of another momentum, and so misjudge its charge. The
    lowest level is nearly convex in the charge, so the way goes downhill from the first winner.

    Args:
        projected: Returns the winner among a charge's sectors, unless there is only one. The
            unprojected trial has then done it justice.
    """
    best = found.label
    trials = {best: projected(best) or found.trial}
    while True:
        others = (Charge(charge.key, v) for v in charge.values if abs(v - best.value) == 1)
        untried = [label for label in others if label not in trials]
        if not untried or journal.seconds_left() <= 0:
            break
        journal.say(f"Sector search: {untried[0]} lies next to the lowest so far.")
        trials[untried[0]] = projected(untried[0]) or Trial(0)
        best = min(trials, key=lambda label: trials[label].energy)
    leader = trials.pop(best)
    tolerance = system.error_model.tolerance(leader.energy)
    close = [label for label, trial in trials.items() if doubt_left_by(leader, trial) > tolerance]
    return found._replace(label=best, rival=next(map(str, [*untried, *close]), None))
