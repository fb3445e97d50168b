"""Trials at the magnetisations beside the winner's, where H does not fix one but hardly changes it.

A trial then keeps the magnetisation that it has learnt first. A lower level beside it has almost
no part in its variance, and would take thousands of steps to grow. So trials are confined to those
values, where they cannot slip back, and one that may win is then set free.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.algorithms.base import TrainState
from vmc.algorithms.descent import Descent
from vmc.algorithms.tournament import Effort, Tournament, Trial, Winner, contenders
from vmc.job.searches.charges import Charge, with_charge
from vmc.job.searches.contest import Contest, with_weights
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import Communicator
from vmc.samplers.chains import Stream
from vmc.spaces.base import is_local
from vmc.systems.base import System, at_charge
from vmc.systems.sectors import Sector
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Wavefunction

RIVAL = "a level of another magnetisation, which another seed may reach"
# total_sz is sharp if this share of the weight lies at even distances from its likeliest value.
_SHARP = 0.8
# A confined trial has left psi at all other values to chance. Set free, it is held near its own at
# first, and may then spread over even distances, as J_x != J_y asks.
_STEPS_HELD, _STEPS_TO_SETTLE = 24, 128
# The cost of missing that value by 1, in units of `System.energy_scale`. More unsettles the steps.
_STRENGTH = 0.1
# A level may gain this many times as much from the other values as the winner's does.
_SCATTER_OF_MIXING = 2


class Confined(NamedTuple):
    """A trial's label."""

    sector: Sector
    total_sz: float

    def __str__(self) -> str:
        return f"{self.sector}, at total_sz = {self.total_sz:g}"


@dataclass(frozen=True)
class _PinnedEnergy(Energy):
    """The gradient is that of the energy plus a cost for the distance of S^z from psi's pin."""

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
    """Return the lowest trial, and any at another magnetisation that could still end lower."""
    system = contest.trials.system
    sites, space = system.sites, system.space
    is_open = sites is not None and sites.kind == "spin" and is_local(space) and not space.sums
    if not is_open or contest.is_late():
        return [found]
    search, behind, tried = _Search(contest, effort), list[Winner[Sector]](), set[float]()
    value, is_sharp = search.likeliest_value(found)
    while is_sharp and value not in tried and not contest.is_late():
        values = [v for v in (value - 1, value + 1) if abs(v) <= search.most and v not in tried]
        tried.add(value)
        if not values:
            break
        own = search.confined([Confined(found.label, value)], found, f"at {value:g}")
        labels = [Confined(sector, each) for each in values for sector in sectors]
        other = search.confined(labels, found, f"beside {value:g}")
        found = found._replace(seconds=found.seconds + own.seconds + other.seconds)
        from_mixing = max(own.trial.likely_energy - found.trial.energy, 0)
        hoped = other.trial._replace(energy=other.trial.energy - _SCATTER_OF_MIXING * from_mixing)
        if not search.contends(hoped, found):
            break
        freed = search.freed(other)
        found = found._replace(seconds=found.seconds + freed.seconds)
        freed = freed._replace(rival=found.rival, seconds=found.seconds)
        earlier, (value, is_sharp) = value, search.likeliest_value(freed)
        found, higher = sorted([found, freed], key=lambda each: each.trial.likely_energy)
        if value != earlier:
            behind.append(higher)
        elif other.trial.likely_energy < own.trial.likely_energy:
            found = found._replace(rival=found.rival or RIVAL)
        if found.state is not freed.state:
            break
    return [found, *(each for each in behind if search.contends(each.trial, found))]


@dataclass(frozen=True)
class _Search:
    """The two descents of that search, each compiled once."""

    contest: Contest
    effort: Effort

    @property
    def most(self) -> float:
        """The highest total_sz."""
        sites = self._system.sites
        assert sites is not None
        return sites.s * sites.n_sites

    @property
    def _system(self) -> System:
        return self.contest.trials.system

    @functools.cached_property
    def _free(self) -> Descent:
        usual, system = self.contest.descent(self.contest.trials.n_samples), self._system
        objective = _PinnedEnergy(system.hamiltonian, strength=_STRENGTH * system.energy_scale)
        schedules = {**usual.schedules, "is_held": lambda now: float(now.step < _STEPS_HELD)}
        return Descent(usual.chains, objective, usual.rule._replace(schedules=schedules))

    @functools.cached_property
    def _confined(self) -> Descent:
        """Its moves keep each walker's own total_sz, so it serves every value."""
        trials = self.contest.trials
        trials = dataclasses.replace(
            trials, system=at_charge(self._system, "total_sz", self.most % 1)
        )
        return dataclasses.replace(self.contest, trials=trials).descent(trials.n_samples)

    def contends(self, trial: Trial, leader: Winner[Sector]) -> bool:
        """Return whether a trial could end clearly below the leader."""
        tolerance = self._system.error_model.tolerance(leader.trial.energy)
        return bool(contenders(leader.trial, [trial], tolerance))

    def confined(
        self, labels: list[Confined], found: Winner[Sector], name: str
    ) -> Winner[Confined]:
        """Train from the winner's parameters, whose phases hold at the next values too."""
        descent, system = self._confined, self._system
        psi = found.state.psi.confined(descent.chains.sampler.space)

        def start(label: Confined) -> TrainState:
            first = with_weights(psi, self.contest.trials.projector(label.sector))
            walkers = with_charge(
                descent.chains.scatter(), system, Charge("total_sz", label.total_sz)
            )
            return descent.init(first, descent.chains.burn_in(first, walkers))

        tournament = Tournament(descent, psi, labels, start, system.error_model)
        return tournament.run(self.effort, self.contest.journal, f"confined {name}")

    def freed(self, confined: Winner[Confined]) -> Winner[Sector]:
        """Train a confined trial on in the whole space."""
        sector, state = confined.label.sector, confined.state
        psi = self.contest.wavefunction(sector).replace(params=state.psi.params)
        psi = with_weights(psi, self.contest.trials.projector(sector))
        pin = {"pin": {"total_sz": jnp.asarray(confined.label.total_sz, float)}}
        psi = psi.replace(model_state=psi.model_state | pin)
        tournament = Tournament(
            self._free,
            psi,
            [sector],
            lambda _: self._free.init(psi, state.chains),
            self._system.error_model,
            first_round=_STEPS_TO_SETTLE,
        )
        return tournament.run(self.effort, self.contest.journal, f"freed from {confined.label}")

    def likeliest_value(self, found: Winner[Sector]) -> tuple[float, bool]:
        """Return a trial's likeliest total_sz, and whether that is sharp."""
        chains, most = self._free.chains, self.most
        _, batch = chains.sample(found.state.psi, found.state.chains, Stream.CANDIDATES, 0)
        places = np.rint(np.asarray(batch.walkers, int).sum(axis=-1).ravel() / 2 + most).astype(int)
        weights = chains.total(np.bincount(places, np.ravel(batch.weights), round(2 * most) + 1))
        peak = int(np.argmax(weights))
        is_sharp = weights[peak % 2 :: 2].sum() > _SHARP * weights.sum()
        return chains.comm.world.from_root(lambda: (peak - most, bool(is_sharp)))
