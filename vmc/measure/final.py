"""The measurement at the end of a run: for each member, one pass for all that can share it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from vmc.io.text import Json
from vmc.measure import drift
from vmc.measure.convergence import Residual
from vmc.measure.drift import Drift
from vmc.measure.lanczos import Lanczos, ResidualMoments
from vmc.measure.overlaps import fidelity
from vmc.measure.pace import Pace
from vmc.measure.passes import Estimator, Pass
from vmc.measure.tally import MOST_BLOCKS, Totals
from vmc.objectives.energy import Energy, compiled_local_values
from vmc.operators.base import DiscreteOperator
from vmc.phase import Journal
from vmc.samplers.base import Sampler, SamplerState
from vmc.samplers.chains import Chains, Stream
from vmc.spaces.base import Space
from vmc.spaces.quaternions import QuaternionSpace
from vmc.stats import Stats
from vmc.wavefunction.amplitudes import on_basis_states
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

LocalValues = Callable[[Wavefunction, Batch], jax.Array]

_MOST_SAMPLES_FOR_EXTRAS = 2**16


class Measured(NamedTuple):
    """One member's results."""

    energy: Stats
    acceptance: float
    n_samples: int
    observables: dict[str, Json]
    missed: list[str]
    """The names whose target error was not reached."""
    residual: Residual
    variance_error: float | None = None
    drifts: Mapping[str, Drift] = {}

    @property
    def doubtful(self) -> list[str]:
        """The observables that have not stopped moving."""
        return [name for name, drift in self.drifts.items() if drift.is_doubtful]


class Findings(NamedTuple):
    """All results, with the members in their order of training: by state, then by system."""

    members: list[Measured]
    overlaps: dict[tuple[int, int], dict[str, float]]
    """For the pairs of members that share a system."""
    cost: Stats | None

    def with_checks_of(self, look: "Findings") -> "Findings":
        """Return the findings with the residuals and the drifts of a first look."""
        pairs = zip(self.members, look.members, strict=True)
        members = [own._replace(residual=seen.residual, drifts=seen.drifts) for own, seen in pairs]
        return self._replace(members=members)


class Subject(NamedTuple):
    """What is measured: a wave function with its walkers."""

    psi: Wavefunction
    chains: Chains
    walkers: SamplerState
    is_settled: bool = True
    """Whether the walkers have followed psi, so that a short burn-in will do."""
    compiled: Mapping[str, LocalValues] = {}
    """Local values on these chains: the "energy" if at hand, and a steady state's "cost"."""


def _for_tails(walk: Pass) -> Pass:
    """H psi has weight where psi has none, so samples of |psi|^2 would miss its higher moments."""
    sampler: Any = walk.chains.sampler
    if sampler.is_exact:
        return walk
    return walk._replace(chains=Chains(sampler.for_tails(), walk.chains.seed, walk.chains.comm))


@dataclass(frozen=True)
class Measurements:
    """What is to be measured."""

    hamiltonian: DiscreteOperator
    """Or any `Operator`, if no Lanczos step and no check of the residual is asked for."""
    space: Space
    estimators: tuple[Estimator, ...]
    n_samples: int = 0
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Errors by name. Once all are reached, fewer samples will do."""
    lanczos_samples: int | None = None
    reference: Wavefunction | None = None
    suspect_variance: float = 0.0
    """Below it, check that the state is an eigenstate, and has not just lost configurations."""
    suspect_samples: int = 1
    """The samples for that check."""
    in_basis: "tuple[Measurements, Sampler] | None" = None
    """For SU(2) walkers: what is measured on basis states instead, and on which chains."""
    sizes: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """How large the results of a user's operators can be."""

    @property
    def n_bytes(self) -> int:
        """The memory of the sums, their copies, and the results as Python's lists."""
        here = sum((6 * MOST_BLOCKS + 40) * 8 * each.n_channels for each in self.estimators)
        return here + (self.in_basis[0].n_bytes if self.in_basis else 0)

    @functools.cached_property
    def energies(self) -> LocalValues:
        """The local energies of one state, compiled."""
        return compiled_local_values(Energy(self.hamiltonian))

    @property
    def is_only_of_energies(self) -> bool:
        """Whether nothing else is asked for."""
        return not (self.estimators or self.lanczos_samples or self.reference or self.in_basis)

    def of_energies(self, n_samples: int) -> "Measurements":
        """Return a measurement of the energies alone, with at most so many samples."""
        return self.changed(
            n_samples=min(n_samples, self.n_samples),
            estimators=(),
            targets={},
            lanczos_samples=None,
            reference=None,
            in_basis=None,
        )

    def changed(self, **fields: Any) -> "Measurements":
        """Return a copy with other fields, which shares the compiled energies."""
        copy = dataclasses.replace(self, **fields)
        copy.__dict__["energies"] = self.energies
        return copy

    def take(
        self, subject: Subject, journal: Journal, title: str = "Measuring", pace: Pace | None = None
    ) -> Findings:
        """Measure on fresh samples. All ranks must call it."""
        streams = itertools.chain([int(Stream.MEASUREMENT)], itertools.count(Stream.LATER_PASSES))
        passes, n_systems = self._passes(subject, journal, title, pace or Pace()), self._n_systems
        shares_chains = passes[0].chains is subject.chains
        energies = (shares_chains and subject.compiled.get("energy")) or self.energies
        members = [
            self._of_member(each, energies, streams.__next__, is_excited=index >= n_systems)
            for index, each in enumerate(passes)
        ]
        n_extra = min(members[0].n_samples, _MOST_SAMPLES_FOR_EXTRAS)
        overlaps = {
            (i, j): fidelity(passes[i], passes[j], (next(streams), next(streams)), n_extra)
            for i, j in itertools.combinations(range(len(passes)), 2)
            if (j - i) % n_systems == 0
        }
        cost = None
        if (costs := subject.compiled.get("cost")) is not None:
            whole = passes[0]._replace(chains=subject.chains, walkers=subject.walkers)
            cost = whole.run(next(streams), n_extra, (), costs).values
        return Findings(members, overlaps, cost)

    def drifts(
        self, subject: Subject, earlier: Wavefunction, angle: float, journal: Journal, pace: Pace
    ) -> dict[str, Drift]:
        """Return how far the first state's observables have moved. All ranks must call it."""
        walk, *_ = self._passes(subject, journal, "Measuring", pace)
        stream = int(Stream.DRIFT)
        return drift.drifts(walk, earlier.state(0), self.estimators, self.sizes, angle, stream)

    @property
    def _n_systems(self) -> int:
        return getattr(self.space, "n_systems", 1)

    def _passes(self, subject: Subject, journal: Journal, title: str, pace: Pace) -> list[Pass]:
        """Return a pass for each member."""
        passes = []
        for index in range(subject.psi.ansatz.n_levels * self._n_systems):
            chains, walkers = subject.chains.of_member(subject.walkers, index)
            psi = subject.psi.state(index // self._n_systems)
            name = f"{title}, member {index}" if index else title
            passes.append(
                Pass(chains, self.space, psi, walkers, subject.is_settled, journal, name, pace)
            )
        return passes

    def _of_member(
        self, walk: Pass, energies: LocalValues, stream: Callable[[], int], is_excited: bool
    ) -> Measured:
        is_enough = (lambda totals: not self._missed(totals)) if self.targets else None
        totals = walk.run(stream(), self.n_samples, self.estimators, energies, is_enough)
        assert totals.values is not None
        found = self._results(totals)
        if self.lanczos_samples:
            step = Lanczos(self.hamiltonian, totals.values.mean.real, is_excited)
            (moments,) = _for_tails(walk).run(stream(), self.lanczos_samples, [step]).blocks
            found |= step.results(moments)
        if self.reference is not None:
            other = walk._replace(psi=self.reference, is_settled=False)
            found["fidelity"] = fidelity(walk, other, (stream(), stream()), totals.n_samples)
        missed = self._missed(totals)
        if self.in_basis is not None:
            inner, sampler = self.in_basis
            assert isinstance(self.space, QuaternionSpace)
            chains = Chains(sampler, walk.chains.seed, walk.chains.comm)
            psi, title = on_basis_states(walk.psi, self.space), f"{walk.title}, on basis states"
            basis = walk._replace(chains=chains, space=inner.space, psi=psi, title=title)
            basis = basis._replace(walkers=chains.scatter(), is_settled=False)
            more = inner._of_member(basis, inner.energies, stream, is_excited)
            found, missed = found | more.observables, missed + more.missed
        residual = self._residual(walk, totals.values, stream, is_excited)
        return Measured(
            totals.values,
            totals.acceptance,
            totals.n_samples,
            found,
            missed,
            residual,
            totals.variance_error,
        )

    def _residual(
        self, walk: Pass, energy: Stats, stream: Callable[[], int], is_excited: bool
    ) -> Residual:
        is_suspect = energy.variance < self.suspect_variance and not walk.chains.sampler.is_exact
        if not walk.chains.comm.world.largest(is_suspect)[0]:
            return Residual()
        deviation = math.sqrt(energy.variance)
        estimator = ResidualMoments(self.hamiltonian, energy.mean.real, deviation, is_excited)
        totals = walk.run(stream(), self.suspect_samples, [estimator])
        return estimator.results(totals.blocks[0])["residual"]

    def _results(self, totals: Totals, only: Set[str] | None = None) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for estimator, blocks in zip(self.estimators, totals.blocks, strict=True):
            if only is None or only & {*estimator.names}:
                found |= estimator.results(blocks)
        return found

    def _missed(self, totals: Totals) -> list[str]:
        assert totals.values is not None
        found = self._results(totals, self.targets.keys())
        found["energy"] = {"error": totals.values.error}
        return [n for n, limit in self.targets.items() if not np.max(found[n]["error"]) <= limit]
