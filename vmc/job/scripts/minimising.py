"""`vmc.VMC`: the search for a ground state, from a script."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path

import optax

from vmc import __version__
from vmc.algorithms import guard, schedules
from vmc.algorithms.callbacks import Callback
from vmc.algorithms.descent import Descent, UpdateRule
from vmc.algorithms.driver import Budget, Observer
from vmc.algorithms.guard import Duties, Guard
from vmc.algorithms.history import History
from vmc.algorithms.preconditioning import Preconditioning, Scheduled
from vmc.algorithms.stopping import Ending
from vmc.errors import InputError
from vmc.io import files
from vmc.job.output.result import Member, Result
from vmc.job.scripts.driver import ScriptDriver
from vmc.measure.steady_bias import size_of
from vmc.objectives.energy import Energy
from vmc.operators.conversion import UsersOperator, as_terms
from vmc.preconditioners.base import Preconditioner
from vmc.spaces.base import is_local
from vmc.state import VariationalState


class VMC(ScriptDriver):
    """Lowers the energy of a state. Every rank must make the same calls.

    Args:
        hamiltonian: A Hermitian operator, as for `VariationalState.expect`.
        optimizer: A learning rate, which may be a function of the step, or an optimiser of optax.
        variational_state: It holds the trained parameters after each `run`, as does `state`.
        preconditioner: An `SR` or a `KFAC`. Without one, steps follow the plain gradient.
    """

    def __init__(
        self,
        hamiltonian: UsersOperator,
        optimizer: Scheduled | optax.GradientTransformation,
        *,
        variational_state: VariationalState,
        preconditioner: Preconditioning | None = None,
    ) -> None:
        super().__init__(hamiltonian, variational_state)
        self._optimizer, self._preconditioner = optimizer, preconditioner
        self._begin()

    def _built(self) -> Descent:
        rule = _update_rule(self._optimizer, self._preconditioner, self.state)
        return Descent(self.state._chains, Energy(self._operator), rule)

    def _guard(self, history: History, ending: Ending) -> dict[str, Observer]:
        """The run goes back after a setback. Beyond its noise, only rounding does not count."""
        space = self._operator.space
        terms = as_terms(self._hamiltonian) if is_local(space) else None
        duties = Duties(size_of(terms) / space.size if terms else 1.0)
        psi = self.state._psi
        return {guard.NAME: Guard(self._algorithm, psi.params, history, duties, ending)}

    def _settings(self) -> list[object]:
        given = vars(self._preconditioner) if self._preconditioner else {}
        return [*super()._settings(), *(value for key, value in given.items() if key != "memory")]

    def run(
        self,
        n_iter: int,
        out: str | os.PathLike[str] | None = None,
        *,
        callbacks: Sequence[Callback] = (),
        checkpoint_every: int = 100,
    ) -> None:
        """Take so many steps more.

        Args:
            out: A folder for checkpoints, metrics, the log and the result. A script that is run
                again goes on from its newest checkpoint. Without one, nothing is written.

        Raises:
            StoppedError: A signal stopped the run, after a checkpoint.
        """
        if n_iter > 0:
            self._catch_up()
            self._advance(Budget(self.step_count + n_iter), out, callbacks, checkpoint_every, {})

    def _conclude(self, folder: Path, has_stepped: bool) -> None:
        """Write result.json, from one batch that the state's own chains do not notice."""
        state, path = copy.copy(self.state), folder / files.RESULT
        ranks = state._comm.world
        if not has_stepped and ranks.from_root(path.exists):
            return
        values = state._evaluate(self._hamiltonian)
        (energy,) = state._chains.real_statistics(values, state._current_batch().weights)
        result = Result(
            status="finished",
            steps=self.step_count,
            n_ranks=ranks.size,
            collectives=state._comm.name,
            kernels=state._psi.kernels_for_flips,
            n_parameters=state.n_parameters,
            energy=energy,
            acceptance=state.acceptance(),
            members=[Member(0, 0, energy)],
            observables={},
            warnings=[],
            output=folder,
            seed=state._chains.seed,
            version=__version__,
            n_samples=state.n_samples,
            is_exact_sum=state._chains.sampler.is_exact,
        )
        ranks.from_root(lambda: files.write_atomically(path, result.to_json()))


def _update_rule(
    optimizer: Scheduled | optax.GradientTransformation,
    preconditioner: Preconditioning | None,
    state: VariationalState,
) -> UpdateRule:
    method, settings = Preconditioner(), dict[str, Scheduled]()
    if preconditioner is not None:
        method = preconditioner._method(preconditioner._view(state))
        settings = preconditioner._settings()
    if settings.get("learning_rate", optimizer) != optimizer:
        raise InputError("The driver's optimizer sets the rate. Remove the other learning_rate.")
    if not isinstance(optimizer, optax.GradientTransformation):
        transformation, settings["learning_rate"] = optax.identity(), optimizer
    elif preconditioner is not None and preconditioner.max_step is not None:
        raise InputError("max_step needs a learning rate as the optimiser, and none of optax.")
    else:
        # Such an optimiser holds its own rate, and returns a step that points downhill.
        transformation, settings["learning_rate"] = optax.chain(optimizer, optax.scale(-1)), 1.0
    return UpdateRule(
        method, transformation, {k: schedules.by_step(v) for k, v in settings.items()}
    )
