"""`vmc.TDVP`: real time, from a script."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from vmc.algorithms import timeline
from vmc.algorithms.callbacks import Callback
from vmc.algorithms.driver import Budget
from vmc.algorithms.evolution import Evolution
from vmc.algorithms.stepping import Stepping
from vmc.algorithms.velocities import blurred, usual_method, usual_solver
from vmc.errors import InputError
from vmc.io.text import Json
from vmc.job.scripts.driver import ScriptDriver
from vmc.measure.final import Measurements
from vmc.measure.observables import Expectation
from vmc.operators.base import DiscreteOperator
from vmc.operators.conversion import UsersOperator, as_terms, compilable
from vmc.operators.drives import Called, Constant, Drive, Interpolated
from vmc.operators.terms import Terms
from vmc.state import VariationalState

_BATCHES_IN_A_MEASUREMENT = 16
_TRUSTED_BOUND = 0.2


class TDVP(ScriptDriver):
    """Evolves a state in real time, from the parameters that it has. All ranks make the same calls.

    Args:
        hamiltonian: A Hermitian operator, or a function from the time to `Terms`.
        variational_state: With a complex model. It holds the state reached after each `run`.
        tolerance, step, cutoff, least_signal: As in `[evolve]`.
    """

    _algorithm: Evolution

    def __init__(
        self,
        hamiltonian: UsersOperator | Callable[[float], Terms],
        *,
        variational_state: VariationalState,
        tolerance: float | None = None,
        step: float | None = None,
        cutoff: float | None = None,
        least_signal: float | None = None,
    ) -> None:
        is_a_function = not any(hasattr(hamiltonian, name) for name in ("local_values", "hilbert"))
        super().__init__(hamiltonian(0.0) if is_a_function else hamiltonian, variational_state)
        state = self.state
        if state._psi.ansatz.mode == "real":
            raise InputError("TDVP needs a complex model, since a state in real time has phases.")
        if any(value is not None and not value > 0 for value in (tolerance, step, cutoff)):
            raise InputError("tolerance, step and cutoff must be above 0.")
        drive: Drive = Constant(self._operator)
        typical = self._operator.operator
        if is_a_function:
            drive = called = Called(hamiltonian)
            typical = called.typical
        elif (terms := as_terms(hamiltonian)) is not None:
            drive = Interpolated(lambda time: terms, [])
        energy = state.expect(typical)
        # Only the length of the first step, and of a step at rest, goes by this scale.
        scale = max(abs(energy.mean) / self._operator.space.size, energy.variance**0.5, 1e-12)
        self._stepping = Stepping(scale, tolerance or Stepping.usual_tolerance(False), step)
        self._drive, self._limits = drive, (cutoff, least_signal)
        if is_a_function:
            self._hamiltonian = None
        self._begin()

    def _built(self) -> Evolution:
        chains, stepping = self.state._chains, self._stepping
        method = usual_method(self.state._psi) or self.state._sampled().method(None, None)
        solver = usual_solver(method, chains.sampler.is_exact, stepping.tolerance, *self._limits)
        return Evolution(blurred(chains, self._drive), self._drive, solver, stepping)

    @property
    def time(self) -> float:
        """The time reached."""
        return self._last.memory["clock"].time

    @property
    def error_bound(self) -> float:
        """A bound on the angle between the state and the one that its start would have become."""
        return self._last.memory["clock"].error_bound

    def run(
        self,
        duration: float,
        out: str | os.PathLike[str] | None = None,
        *,
        observables: Mapping[str, UsersOperator] | None = None,
        measure_every: float | None = None,
        callbacks: Sequence[Callback] = (),
        checkpoint_every: int = 100,
    ) -> dict[str, Json]:
        """Evolve for so much longer, and return what `evolution` holds in result.json.

        Args:
            out: As for `VMC.run`.
            observables: Operators by name. They are measured at both ends, and at each multiple
                of `measure_every`.
        """
        if not (0 < duration < np.inf and (measure_every is None or measure_every > 0)):
            raise InputError("The duration and measure_every must be above 0.")
        self._catch_up()
        evolution, space = self._algorithm, self._operator.space
        end = float(f"{self.time + duration:.12g}")
        evolution.stepping = dataclasses.replace(evolution.stepping, every=measure_every, end=end)
        estimators = tuple(
            Expectation((name,), compilable(operator), getattr(operator, "is_hermitian", True))
            for name, operator in (observables or {}).items()
        )
        n_samples = _BATCHES_IN_A_MEASUREMENT * evolution.chains.sampler.n_samples
        hamiltonian = cast(DiscreteOperator, self._operator.operator)
        measurements = Measurements(hamiltonian, space, estimators, n_samples)
        recorded = timeline.Timeline(evolution, measurements)
        budget = Budget(None, reached=evolution.progress)
        self._advance(budget, out, callbacks, checkpoint_every, {"timeline": recorded})
        return timeline.as_series(recorded.entries, _TRUSTED_BOUND)
