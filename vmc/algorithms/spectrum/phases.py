"""The spectrum as a phase after training: sampled by batches, or summed by momenta."""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.algorithms.follow_up import FollowUp, FollowUpState
from vmc.algorithms.spectrum import lanczos, poles, verdict
from vmc.algorithms.spectrum.poles import Limits, Pencil
from vmc.algorithms.spectrum.sampling import Sampling, unpacked
from vmc.algorithms.spectrum.subspace import Subspace
from vmc.io.text import Json
from vmc.measure.accumulators import Segments
from vmc.measure.final import Subject
from vmc.models.table import listed
from vmc.operators.terms import Terms
from vmc.phase import Report
from vmc.samplers.chains import Stream
from vmc.stats import Stats

MOST_BLOCKS = 24
_FEWEST_BATCHES = 8
# A run ends once each lowest pole has this share of its tolerance as its error, and its weight
# this error. But the noise of G and K lowers the poles, unless each operator has so many samples.
_SHARE_OF_THE_TOLERANCE, _ERROR_OF_A_WEIGHT, _SAMPLES_OF_AN_OPERATOR = 0.15, 0.01, 200
# Of the usual weight: the rounding, and the most that is blamed on the trained state.
_ROUNDING, _MOST_IMPURITY = 1e-13, 5e-3
# A low level that is mixed in adds far less to the variance than the usual high ones do.
_MARGIN_ON_THE_IMPURITY = 1000


class Question(NamedTuple):
    """What a spectrum is taken of."""

    hamiltonian: Terms
    subspace: Subspace
    energy: Stats
    """Of the trained state."""
    energy_scale: float
    distance: float
    """How far that energy likely lies above the exact one."""

    @property
    def limits(self) -> Limits:
        """What cannot be told from nothing."""
        # About the weight in psi of other states than the ground state.
        impurity = self.distance**2 / self.energy.variance if self.energy.variance else 0.0
        share, usual = (
            min(_MARGIN_ON_THE_IMPURITY * impurity, _MOST_IMPURITY),
            self.subspace.local_weight,
        )
        return Limits(share * usual, _ROUNDING * usual, 1e-9 * self.energy_scale)

    def entry(self, momentum: int, found: dict[str, Json]) -> dict[str, Json]:
        """Return a momentum's entry with its labels and its faults."""
        subspace = self.subspace
        entry = subspace.labels[momentum] | found | {"usual_weight": subspace.local_weight}
        return entry | {
            "faults": [
                *verdict.faults(entry, self.energy_scale, self.distance, subspace.keeps_the_sector)
            ]
        }


class _Spectrum(FollowUp):
    def __init__(self, name: str, subject: Subject, question: Question) -> None:
        super().__init__(name, subject, subject.chains.sampler.n_chains)
        self._question, self._world = question, subject.chains.comm.world

    def warnings(self, section: Json) -> list[str]:
        return verdict.warnings(section)


class SummedSpectrum(_Spectrum):
    """For a run that sums over all states. The basis is A_q psi, and H on that again and again."""

    def __init__(self, name: str, subject: Subject, question: Question, size: int | None) -> None:
        super().__init__(name, subject, question)
        space = self.chains.sampler.space
        amplitudes = listed(subject.psi, space, self.chains.comm).params["amplitudes"]
        parts = question.hamiltonian, question.subspace, space.all_states(), np.asarray(amplitudes)
        self._lanczos = lanczos.Lanczos(*parts, size)

    def init(self) -> FollowUpState:
        # The entries so far, as the bytes of their JSON.
        return FollowUpState(np.frombuffer(b"[]", np.uint8), {})

    def is_over(self, state: FollowUpState) -> bool:
        return len(self.result(state)) == len(self._question.subspace.labels)

    def advance(self, state: FollowUpState, key: Array) -> tuple[FollowUpState, Report]:
        """Each rank takes one momentum."""
        entries, count = self.result(state), len(self._question.subspace.labels)
        own = [*range(len(entries), count)][self._world.rank : self._world.rank + 1]
        entries += [e for each in self._world.gather([*map(self._entry, own)]) for e in each]
        text = np.frombuffer(json.dumps(entries).encode(), np.uint8)
        report = Report(f"Spectrum: {len(entries)} of {count} momenta")
        return state._replace(replicated=text), report

    def _entry(self, momentum: int) -> dict[str, Json]:
        pencil, elastic, is_complete = self._lanczos.pencil(momentum, self._question.limits)
        found = poles.spectrum_of(pencil, self._question.limits, is_complete)
        found |= {"basis_size": pencil.overlaps.shape[1], "is_complete": is_complete}
        return self._question.entry(momentum, found | {"elastic": {"mean": elastic, "error": 0.0}})

    def result(self, state: FollowUpState) -> Json:
        return json.loads(state.replicated.tobytes())


class Length(NamedTuple):
    """How long a sampled spectrum goes on."""

    n_samples: float
    seconds: float
    ends_early: bool
    """Whether it ends once its errors are small."""


class _Sums(NamedTuple):
    """What all ranks hold alike. The arrays are over blocks of batches."""

    matrices: np.ndarray
    weights: np.ndarray
    span: int = 1
    n_batches: int = 0
    first_log_norm: float = math.nan
    seconds: float = 0.0
    is_over: bool = False


class SampledSpectrum(_Spectrum):
    """A step draws one batch. The first steps only let the chains settle.

    Args:
        is_tabulated: Whether to list all of psi's amplitudes first, and then look them up.
    """

    def __init__(
        self, name: str, subject: Subject, question: Question, length: Length, is_tabulated: bool
    ) -> None:
        super().__init__(name, subject._replace(chains=subject.chains.measuring), question)
        self._length, space = length, self.chains.sampler.space
        psi = listed(subject.psi, space, self.chains.comm) if is_tabulated else subject.psi
        self._psi = psi.confined(space)
        self._sampling = Sampling.of(question.hamiltonian, question.subspace, is_tabulated)
        self._n_settling = self.chains.sampler.burn_in_batches

    def init(self) -> FollowUpState:
        return FollowUpState(_Sums(np.zeros(0), np.zeros(0)), self.subject.walkers)

    def is_over(self, state: FollowUpState) -> bool:
        return state.replicated.is_over

    def advance(self, state: FollowUpState, key: Array) -> tuple[FollowUpState, Report]:
        (sums, walkers, step), chains, length = state, self.chains, self._length
        walkers, batch = chains.sample(self.subject.psi, walkers, Stream.SPECTRUM, step)
        if step < self._n_settling:
            return FollowUpState(sums, walkers), Report("Spectrum: the chains settle")
        if batch.log_norm is not None:
            # Weights that are normalised batch by batch would bias the mean.
            first = sums.first_log_norm if sums.n_batches else batch.log_norm.item()
            batch = batch.replace(weights=batch.weights * jnp.exp(batch.log_norm - first))
            sums = sums._replace(first_log_norm=first)
        energy, n_chains = self._question.energy.mean.real, chains.sampler.n_chains
        added = self._sampling.sums(self._psi, batch, energy, key, chains.comm, n_chains)
        sums = _with_a_batch(sums, *jax.device_get(added))

        n_samples, seconds = sums.n_batches * chains.sampler.n_samples, sums.seconds + self._lap()
        n_left = min(
            (length.n_samples - n_samples) / chains.sampler.n_samples,
            (length.seconds - seconds) / seconds * sums.n_batches - 1,
        )
        is_over = sums.n_batches >= _FEWEST_BATCHES and (n_left <= 0 or self._is_precise(sums))
        state = FollowUpState(sums._replace(seconds=seconds, is_over=is_over), walkers)
        return state, Report(f"Spectrum: {n_samples:,} samples", n_left)

    def _is_precise(self, sums: _Sums) -> bool:
        """A solve takes long, so it looks only whenever the samples have doubled."""
        question, count = self._question, sums.n_batches
        fewest = _SAMPLES_OF_AN_OPERATOR * question.subspace.size / self.chains.sampler.n_samples
        is_due = count == MOST_BLOCKS * sums.span and count >= fewest
        return (
            self._length.ends_early
            and is_due
            and all(
                e["poles"]["error"][0]
                <= _SHARE_OF_THE_TOLERANCE
                * verdict.TOLERANCE
                * verdict.size_of(e, question.energy_scale)
                and e["weights"]["error"][0]
                <= _ERROR_OF_A_WEIGHT * e["sum_rules"]["weight"]["mean"]
                for e in self._entries(sums)
                if e["poles"]["mean"]
            )
        )

    def result(self, state: FollowUpState) -> Json:
        return self._entries(state.replicated)

    def _entries(self, sums: _Sums) -> list[dict[str, Json]]:
        """The ranks share the momenta."""
        world, count = self._world, len(self._question.subspace.labels)
        own = range(count * world.rank // world.size, count * (world.rank + 1) // world.size)
        return [e for each in world.gather([*self._solved(sums, own)]) for e in each]

    def _solved(self, sums: _Sums, momenta: range) -> Iterator[dict[str, Json]]:
        question, subspace = self._question, self._question.subspace
        weights = sums.weights.sum() - np.append(0, sums.weights)
        for momentum in momenta:
            blocks = np.pad(sums.matrices[:, momentum], [(1, 0)] + [(0, 0)] * 3)
            means = unpacked((blocks.sum(axis=0) - blocks) / weights[:, None, None, None])
            pencil = Pencil(*means, sums.weights / weights[0])
            # State 1 becomes A_q psi. The others of its cell stay.
            columns, probe = np.eye(1 + subspace.size, dtype=complex), subspace.probe[momentum]
            columns[1 : 1 + len(probe), 1] = probe
            pencil, elastic = pencil.within(columns), np.zeros(len(weights))
            if subspace.keeps_the_sector:
                elastic = np.abs(pencil.overlaps[:, 0, 1] / pencil.overlaps[:, 0, 0]) ** 2
                pencil, error = poles.without_psi(pencil), 0.0
            else:
                pencil, error = pencil.mapped(lambda m: m[:, 1:, 1:]), question.energy.error
            found = poles.spectrum_of(pencil, question.limits, energy_error=error)
            found |= {"basis_size": subspace.size, "elastic": pencil.estimate(elastic)}
            found["n_samples"] = sums.n_batches * self.chains.sampler.n_samples
            entry = question.entry(momentum, found)
            if not subspace.has_exchanges and verdict.is_more_than_one_mode(entry):
                entry["faults"].append("unproven")
            yield entry


def _with_a_batch(sums: _Sums, matrices: np.ndarray, weight: np.ndarray) -> _Sums:
    both = [Segments(MOST_BLOCKS, sums.span, sums.n_batches, [*each]) for each in sums[:2]]
    for segments, added in zip(both, (matrices, np.asarray(weight)), strict=True):
        segments.add(added)
    # Only a new block needs a new array. The others have been added to in place.
    is_same = len(both[0].sums) == len(sums.weights) and both[0].span == sums.span
    return sums._replace(
        matrices=sums.matrices if is_same else np.stack(both[0].sums),
        weights=np.array(both[1].sums),
        span=both[0].span,
        n_batches=sums.n_batches + 1,
    )
