"""The projector as a phase. A step takes each population through one block of imaginary time."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from vmc.algorithms.follow_up import FollowUp, FollowUpState
from vmc.algorithms.projector import forward, verdict
from vmc.algorithms.projector.forward import N_WAITING, Ancestors
from vmc.algorithms.projector.population import Generation, Population
from vmc.algorithms.projector.results import Findings, Schedule
from vmc.algorithms.projector.series import Series
from vmc.algorithms.projector.walkers import Propagator, Walkers
from vmc.io.text import Json
from vmc.measure.accumulators import Segments
from vmc.measure.final import Subject
from vmc.measure.passes import Estimator
from vmc.parallel.compile_time import working_seconds
from vmc.phase import Page, Report
from vmc.samplers.chains import Stream, random_key
from vmc.stats import Stats, format_with_error
from vmc.wavefunction.psi import Wavefunction

_MOST_STRETCHES = 64
# An error bar of fewer blocks is too often low by chance to stop on.
_FEWEST_BLOCKS_FOR_A_TARGET = 128


class _Shared(NamedTuple):
    """What all ranks hold alike. The lists are over the populations."""

    series: list[Series]
    lineages: list[np.ndarray]
    sums: np.ndarray
    """Of the observables, [stretches of time, populations, delays, channels]."""
    span: int = 1
    """The blocks in a stretch."""
    n_read: int = 0
    """The blocks whose observables are in the sums."""
    seconds: float = 0.0
    block_seconds: float = 0.0
    """The mean over the blocks after the first, in which a rank may wait for another's compiler."""
    is_walking: bool = True

    @property
    def n_blocks(self) -> int:
        return len(self.series[0].energy)


class _Own(NamedTuple):
    """A rank's part of each population."""

    walkers: list[Walkers]
    ancestors: list[Ancestors]


class Projector(FollowUp):
    """One population for each time step. When they have walked, the last ancestors are read.

    Args:
        variational: The energy of the guide.
    """

    def __init__(
        self,
        name: str,
        subject: Subject,
        propagator: Propagator,
        schedule: Schedule,
        estimators: Sequence[Estimator],
        variational: Stats,
    ) -> None:
        super().__init__(name, subject, schedule.n_walkers)
        self._propagator, self._estimators, self._variational = propagator, estimators, variational
        self._comm = self.chains.comm
        self._reading_seconds: float | None = None
        self._guide = jax.jit(Wavefunction.tabulated)(subject.psi, subject.walkers.walkers)
        self._keep_to(schedule)

    def _keep_to(self, schedule: Schedule) -> None:
        self._schedule, self.n_rows = schedule, schedule.n_walkers
        self._population = Population(self._propagator, self.n_rows)
        self._shard = self._comm.shard(self.n_rows)

    def page(self, state: FollowUpState) -> Page:
        notes, arrays = super().page(state)
        return Page([notes, [*self._schedule]], arrays)

    def restored(self, page: Page) -> FollowUpState:
        """The first job's schedule stands. A later one has another time behind it, or device."""
        notes, schedule = page.notes
        self._keep_to(Schedule(*schedule))
        return super().restored(page._replace(notes=notes))

    def init(self) -> FollowUpState:
        psi, chains, state, *_ = self.subject
        state = state if self.subject.is_settled else chains.burn_in(psi, state)
        walkers = []
        for index in range(len(self._schedule.time_steps)):
            state, batch = chains.sample(psi, state.worn_out(), Stream.PROJECTOR, 2 * index)
            key = random_key(chains.seed, Stream.PROJECTOR, 2 * index + 1)
            walkers.append(self._population.drawn(self._guide, batch, key, self._comm))
        # Without observables, nothing waits for its descendants.
        ancestors = [Ancestors.like(each) for each in walkers if self._estimators]
        lineages = [np.zeros((N_WAITING, self.n_rows), np.int32) for _ in ancestors]
        shared = _Shared([Series.empty() for _ in walkers], lineages, np.zeros(0))
        return FollowUpState(shared, _Own(walkers, ancestors))

    def is_over(self, state: FollowUpState) -> bool:
        return not (state.replicated.is_walking or self._n_unread(state.replicated))

    def advance(self, state: FollowUpState, key: Array) -> tuple[FollowUpState, Report]:
        shared, own, _ = state
        if not shared.is_walking:
            shared = self._timed(self._with_oldest_read(shared, own))
            report = Report("Projector: the last observables", self._n_unread(shared))
            return state._replace(replicated=shared), report
        started = working_seconds()
        shared, own = self._after_a_block(shared, own, key)
        (block_seconds,) = self._comm.world.largest(working_seconds() - started)
        to_read = self._n_unread(shared) * self._seconds_of_a_reading(own)
        change = (block_seconds - shared.block_seconds) / max(shared.n_blocks - 1, 1)
        shared = self._timed(shared._replace(block_seconds=shared.block_seconds + change))
        n_left = (self._schedule.seconds - shared.seconds - to_read) / block_seconds
        if n_left < 1 or self._has_met_its_target(shared):
            shared = shared._replace(is_walking=False)
        return FollowUpState(shared, own), Report(self._progress(shared), n_left)

    def result(self, state: FollowUpState) -> Json:
        shared, findings = state.replicated, Findings(self._schedule, state.replicated.series)
        is_exact = self._propagator.may_be_exact and not findings.has_met_a_wrong_sign
        walked = findings.observables(self._estimators, shared.sums, shared.span)
        warnings = [*verdict.warnings(findings, walked, self._variational)]
        return findings.section() | {
            "exact": is_exact,
            "converged": not warnings,
            "observables": {k: v for each in walked or () for k, v in each.entries.items()},
            "seconds": round(shared.seconds, 1),
            "time_in_a_second": self._schedule.block_time / shared.block_seconds,
            "warnings": [f"Projector: {line}" for line in warnings],
        }

    def warnings(self, section: Json) -> list[str]:
        return section["warnings"]

    def _after_a_block(self, shared: _Shared, own: _Own, key: Array) -> tuple[_Shared, _Own]:
        block, series, walkers = shared.n_blocks, [*shared.series], [*own.walkers]
        for k, time_step in enumerate(self._schedule.time_steps):
            reference = series[k].running_energy if block else self._variational.mean.real
            walkers[k], generations = self._walked(
                walkers[k], jax.random.fold_in(key, k), time_step, reference
            )
            verdict.require_alive(generations, time_step)
            series[k] = series[k].extended(generations)
            if own.ancestors:
                parents = functools.reduce(np.take, generations.parents)
                shared.lineages[k] = shared.lineages[k][:, parents]
                own.ancestors[k].count_descendants(block, shared.lineages[k], self._shard)
        shared = shared._replace(series=series)
        if self._n_unread(shared) > N_WAITING:
            shared = self._with_oldest_read(shared, own)
        for ancestors, now, lineages in zip(own.ancestors, walkers, shared.lineages, strict=False):
            ancestors.enter(block, now, lineages)
        return shared, own._replace(walkers=walkers)

    def _walked(
        self, walkers: Walkers, key: Array, time_step: float, reference: float
    ) -> tuple[Walkers, Generation]:
        """Return the walkers after a block, and its generations along a first axis."""
        found = []
        for index in range(self._schedule.n_generations(time_step)):
            walkers, generation = self._population.advanced(
                self._guide, walkers, key, index, time_step, reference, self._comm
            )
            found.append(generation)
        return walkers, jax.tree.map(lambda *rows: np.stack(rows), *jax.device_get(found))

    def _n_unread(self, shared: _Shared) -> int:
        return shared.n_blocks - shared.n_read if self._estimators else 0

    def _sums_of(self, block: int, own: _Own) -> np.ndarray:
        reading = self._estimators, self._guide, self.chains.sampler.space, self._shard
        return self.chains.total(np.stack([each.sums(block, *reading) for each in own.ancestors]))

    def _with_oldest_read(self, shared: _Shared, own: _Own) -> _Shared:
        block = shared.n_read
        growth = np.stack([forward.corrections(block, each.log_growth) for each in shared.series])
        stretches = Segments(_MOST_STRETCHES, shared.span, block, [*shared.sums])
        stretches.add(growth[:, :, None] * self._sums_of(block, own))
        return shared._replace(sums=np.stack(stretches.sums), span=stretches.span, n_read=block + 1)

    def _seconds_of_a_reading(self, own: _Own) -> float:
        """Try one, since many may be due at the end before the first has been."""
        if own.ancestors and self._reading_seconds is None:
            started = working_seconds()
            self._sums_of(0, own)
            (self._reading_seconds,) = self._comm.world.largest(working_seconds() - started)
        return self._reading_seconds or 0.0

    def _timed(self, shared: _Shared) -> _Shared:
        return shared._replace(seconds=shared.seconds + self._lap())

    def _has_met_its_target(self, shared: _Shared) -> bool:
        n, target = shared.n_blocks, self._schedule.target_error
        # A look after each 6% or so of growth costs little, and seldom finds a low error by chance.
        if target is None or n < _FEWEST_BLOCKS_FOR_A_TARGET or n % 2 ** (n.bit_length() - 5):
            return False
        findings = Findings(self._schedule, shared.series)
        is_met = findings.error <= target and not verdict.is_too_short(findings)
        return bool(self._comm.world.largest(is_met)[0])

    def _progress(self, shared: _Shared) -> str:
        later = shared.series[0].energy[shared.n_blocks // 2 :]
        scatter = later.std() if len(later) > 1 else self._variational.error
        energy = format_with_error(later.mean(), scatter).partition(" +- ")[0]
        return f"Projector: time {shared.n_blocks * self._schedule.block_time:.4g}, energy {energy}"
