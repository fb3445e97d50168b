"""Trials at the magnetisations beside the winner's, where H does not fix one but hardly changes it.

A trial then keeps the magnetisation that it has learnt first. A lower level beside it has almost
no part in its variance, and would take thousands of steps to grow.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.algorithms.descent import Descent
from vmc.algorithms.tournament import Effort, Tournament, Winner, contenders
from vmc.job.searches.contest import Contest, with_weights
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import Communicator
from vmc.samplers.chains import Chains, Stream
from vmc.spaces.base import is_local
from vmc.systems.sectors import Sector
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Wavefunction

# total_sz is sharp if this share of the weight lies at even distances from its likeliest value.
_SHARP = 0.8
# The cost of missing the pinned total_sz by 1, in units of `System.energy_scale`.
_STRENGTH = 0.1
# So long is a trial held at its value. Then it may spread over even distances, as J_x != J_y asks.
_STEPS = 24


class Pinned(NamedTuple):
    """A trial's label."""

    sector: Sector
    total_sz: float

    def __str__(self) -> str:
        return f"{self.sector}, near total_sz = {self.total_sz:g}"


@dataclass(frozen=True)
class PinnedEnergy(Energy):
    """The gradient is that of the energy plus a cost for the distance of S^z from psi's pin.

    Odd distances always have it: a trial would slip there before it has learnt its own signs.
    """

    strength: float = 0.0

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        distances = batch.walkers.sum(axis=-1) / 2 - psi.model_state["pin"]["total_sz"]
        costs = self.strength * jnp.maximum(controls["is_held"] * distances**2, distances % 2)
        return super().force(psi, batch, values + costs, comm, controls)


def downhill_from(
    found: Winner[Sector], sectors: Sequence[Sector], contest: Contest, effort: Effort
) -> list[Winner[Sector]]:
    """Return the lowest trial, and any at the next magnetisation that could still end lower."""
    system, tried = contest.trials.system, set[float]()
    sites, space = system.sites, system.space
    if sites is None or sites.kind != "spin" or not is_local(space) or space.sums:
        return [found]
    if contest.is_late():
        return [found]
    usual, most = contest.descent(contest.trials.n_samples), sites.s * sites.n_sites
    objective = PinnedEnergy(system.hamiltonian, strength=_STRENGTH * system.energy_scale)
    schedules = {**usual.schedules, "is_held": lambda progress: float(progress.step < _STEPS)}
    descent = Descent(usual.chains, objective, usual.rule._replace(schedules=schedules))
    psi = functools.cache(lambda: contest.wavefunction(sectors[0]))

    def pinned(label: Pinned) -> Wavefunction:
        plain = with_weights(psi(), contest.trials.projector(label.sector))
        pin = {"pin": {"total_sz": jnp.asarray(label.total_sz, float)}}
        return plain.replace(model_state=plain.model_state | pin)

    behind: list[Winner[Sector]] = []
    value, is_sharp = _likeliest_value(found, usual.chains, most)
    while is_sharp and not contest.is_late():
        values = [v for v in (value - 1, value + 1) if abs(v) <= most and v not in tried]
        if value in tried or not values:
            break
        tried.add(value)
        labels = [Pinned(sector, v) for v in values for sector in sectors]
        parts = (
            pinned(labels[0]),
            labels,
            lambda label: descent.init(pinned(label)),
            system.error_model,
        )
        other = Tournament(descent, *parts).run(effort, contest.journal, f"beside {value:g}")
        seconds = found.seconds + other.seconds
        found = found._replace(seconds=seconds)
        newcomer = found._replace(label=other.label.sector, trial=other.trial, state=other.state)
        earlier, (value, is_sharp) = value, _likeliest_value(newcomer, usual.chains, most)
        found, higher = sorted([found, newcomer], key=lambda each: each.trial.likely_energy)
        # A trial that has slipped back to the same magnetisation is no second level.
        behind += [higher] if value != earlier else []
        if found is not newcomer:
            break
    tolerance = system.error_model.tolerance(found.trial.energy)
    return [found, *(each for each in behind if contenders(found.trial, [each.trial], tolerance))]


def _likeliest_value(found: Winner[Sector], chains: Chains, most: float) -> tuple[float, bool]:
    """Return a trial's likeliest total_sz, and whether the values beside it have little weight."""
    _, batch = chains.sample(found.state.psi, found.state.chains, Stream.CANDIDATES, 0)
    places = np.rint(np.asarray(batch.walkers, int).sum(axis=-1).ravel() / 2 + most).astype(int)
    weights = chains.total(np.bincount(places, np.ravel(batch.weights), round(2 * most) + 1))
    peak = int(np.argmax(weights))
    is_sharp = weights[peak % 2 :: 2].sum() > _SHARP * weights.sum()
    return chains.comm.world.from_root(lambda: (peak - most, bool(is_sharp)))
