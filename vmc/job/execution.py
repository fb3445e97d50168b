"""Carries out a plan: train, measure, and write the output."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from typing import Any

from vmc import __version__
from vmc.algorithms import drift
from vmc.algorithms.callbacks import UserCallbacks
from vmc.algorithms.descent import Metrics, TrainState
from vmc.algorithms.driver import Observer, train
from vmc.algorithms.fitting import FitLoop, Validation
from vmc.algorithms.stopping import BestParameters, Ending
from vmc.config.reading import to_toml
from vmc.errors import DivergedError
from vmc.io import files
from vmc.io.factories import call_factory
from vmc.job.conclusion import conclude
from vmc.job.output.announcement import announcement
from vmc.job.output.checkpointer import Checkpointer, Policy
from vmc.job.output.journal_file import JournalFile
from vmc.job.output.metrics import MetricsFile
from vmc.job.output.progress import Reporter
from vmc.job.output.recorder import Recorder
from vmc.job.output.result import Result, read_result
from vmc.job.output.supervision import Supervisor
from vmc.job.output.tensorboard import EventFile
from vmc.job.plan import stopping
from vmc.job.plan.assembly import Plan
from vmc.job.plan.safeguards import safeguards
from vmc.job.plan.summary import summary
from vmc.job.resume.origin import placeless
from vmc.job.resume.restoring import Restorer
from vmc.parallel import garbage
from vmc.systems.recipe import on_request


class Execution(Observer):
    """One job's part of a run. All ranks get the result; rank 0 alone writes and prints."""

    def __init__(self, restorer: Restorer, supervisor: Supervisor) -> None:
        self._restorer, self._supervisor, self._watchdog = restorer, supervisor, supervisor.watchdog
        self._origin = restorer.origin
        self._ranks, self._folder = supervisor.ranks, supervisor.folder
        self._has_stepped = False
        self._ending = Ending(self._ranks, self._stored_ending())
        plan, inputs = self._plan, self._plan.recipe.inputs
        with self._ranks.agreeing():
            named = [
                call_factory(f, inputs.sources[f], {}, on_request(plan.system))
                for f in plan.config.run.callbacks or ()
            ]
            self._callbacks = [*named, *inputs.callbacks]
            self._hooks = UserCallbacks(
                self._callbacks, plan.loop.chains, plan.config.run.epoch_steps, self._ending
            )

    @property
    def _plan(self) -> Plan:
        return self._restorer.plan

    def run(self, evaluate: bool) -> Result:
        """Train to the end of the budget, unless only asked to evaluate, and measure."""
        state = self._restorer.first_state()
        is_over = self._is_over(state) and self._origin.resumes
        idle = [key for key in self._origin.changes if key.startswith("optimizer.") and is_over]
        if idle and not evaluate:
            self._supervisor.refuse_another_config(f"which has no step left for this {idle[0]}")
        self._supervisor.open_folder()
        self._supervisor.say(*summary(self._plan), *self._restorer.notes)
        if is_over and not evaluate:
            self._supervisor.say(
                f"The optimisation is over, after {state.step} steps and {state.seconds / 60:.1f} "
                "minutes. Raise run.steps, or run.max_minutes, to extend it.",
                *(f"No step has had this {key}, so the run keeps its own." for key in idle),
            )
        is_settled = is_over and not evaluate and len(self._origin.changes) == len(idle)
        if not (is_settled and (result := read_result(self._folder, state.step, self._ranks))):
            # A run that is over must not be stored under settings that no step has had.
            if not ((evaluate and self._origin.resumes) or idle):
                state = self._train(state, takes_steps=not evaluate)
            garbage.collect_again()
            result = self._conclude(state)
            self._hooks.call("after_run", state, result)
        self._supervisor.say(*announcement(result))
        return result

    def _stored_ending(self) -> str | None:
        """An early stop stands, until the rule or the budget changes."""
        origin, levers = self._origin, ("stop.", "run.steps", "run.max_minutes", "fit.epochs")
        if not (origin.resumes and origin.source) or any(
            k.startswith(levers) for k in origin.changes
        ):
            return None
        return origin.source.checkpoint.callbacks.get("ending")

    def _is_over(self, state: TrainState) -> bool:
        return self._ending.reason is not None or self._plan.budget.is_spent(state)

    def _controllers(self, state: TrainState) -> dict[str, Any]:
        """Return what may add metrics or end the run. It goes before all that writes."""
        plan, stop = self._plan, self._plan.config.stop
        found: dict[str, Any] = {}
        if isinstance(plan.loop, FitLoop):
            found["validation"] = Validation(plan.loop)
        if self._callbacks:
            found["callbacks"] = self._hooks
        if stop and stop.rule not in (None, "converged"):
            found[f"{stop.rule} of {stop.metric}"] = stopping.early_stop(
                stop, plan.system, self._ending
            )
        if stop and stop.finish_from == "best":
            found["best"] = stopping.best_parameters(plan.config, state.psi.params)
        return found | safeguards(plan, self._ending) | {"ending": self._ending}

    def _to_publish(self, last: TrainState, observers: dict[str, Any]) -> TrainState:
        """Return the last state, unless an earlier one was asked for or is clearly better."""
        if best := observers.get("best"):
            return self._from_best(last, best) if best.step and not best.is_taken else last
        setbacks = observers.get("setbacks")
        self._watchdog.expect_delay()
        if setbacks is None or not setbacks.has_ended_in_one(last):
            return last
        self._supervisor.say(
            f"The last state is not the lowest. Finishing from step {setbacks.kept_step}."
        )
        return setbacks.undone(last)

    def _from_best(self, state: TrainState, best: BestParameters) -> TrainState:
        chains, best.is_taken = self._plan.loop.chains, True
        # The ranks' losses may differ by rounding, and then so may their choices.
        psi = state.psi.replace(params=chains.comm.broadcast(best.params))
        self._supervisor.say(f"Finishing from the best parameters, those after step {best.step}.")
        return state.replace(psi=psi, chains=chains.burn_in(psi, state.chains, 1 + state.step))

    def after_step(self, state: TrainState, metrics: Metrics) -> bool:
        """Ask for a stop after a signal, or if two more steps would pass the wall time."""
        self._watchdog.feed()
        garbage.collect_again()
        # The first step has compiled, so its time says little about the next.
        needed, self._has_stepped = 2 * metrics["step_seconds"] * self._has_stepped, True
        return self._supervisor.wants_a_stop(needed)

    def _train(self, state: TrainState, takes_steps: bool) -> TrainState:
        plan, run, source = self._plan, self._plan.config.run, self._origin.source
        policy = Policy(run.checkpoint_every, 60 * run.checkpoint_minutes, run.keep_checkpoints)
        self._ranks.from_root(self._tidy_folder)
        with self._writers(state.step) as writers:
            observers = self._controllers(state) | writers
            checkpointer = Checkpointer(
                self._folder, policy, plan.loop.chains, self._restorer.describe, observers
            )
            if source is not None and self._origin.resumes:
                checkpointer.resume(state, source.checkpoint)
            checkpointer.write(state, again=bool(self._origin.changes))
            if not self._origin.resumes:
                plan.recipe.inputs.journal.close()
            if takes_steps and not (self._is_over(state) or self._any_wants_a_stop(None)):
                callbacks = [*observers.values(), checkpointer, self]
                self._hooks.call("before_run", state)
                try:
                    state = train(plan.loop, state, plan.budget, callbacks, run.max_retries)
                except DivergedError as error:
                    raise DivergedError(
                        f"{error} The last checkpoint stands, and {self._folder / files.DUMP} "
                        "holds the failed step."
                    ) from None
            last = state
            state = self._to_publish(last, observers) if self._is_over(last) else last
            checkpointer.write(state, again=state is not last or bool(self._ending.reason))
        if takes_steps and not self._is_over(state):
            raise self._supervisor.stopped(f"at step {state.step}")
        return state

    def _tidy_folder(self) -> None:
        """Store the config, and rename what this job would otherwise overwrite or belie."""
        files.write_atomically(self._folder / files.CONFIG, to_toml(self._plan.config))
        if not (self._origin.resumes and (source := self._origin.source)):
            return
        for path in source.damaged:
            files.set_aside(path, "damaged")
        if self._origin.changes:
            earlier = files.free_name(
                self._folder / files.CONFIG, f"until-{source.checkpoint.step}"
            )
            files.write_atomically(earlier, source.checkpoint.config)
        files.set_aside(self._folder / files.RESULT)

    def _replace_result(self, result: Result) -> None:
        files.set_aside(self._folder / files.RESULT)
        files.write_atomically(self._folder / files.RESULT, result.to_json())

    @contextmanager
    def _writers(self, last_step: int) -> Iterator[dict[str, Observer]]:
        plan, run, log = self._plan, self._plan.config.run, self._supervisor.log
        chains, extras = plan.loop.chains, run.extra_metrics or ()
        writers: dict[str, Observer] = {"metrics": Recorder(chains, extras)}
        with ExitStack() as stack:

            def open_files() -> None:
                table = MetricsFile(
                    self._folder / files.METRICS, last_step, _metadata(plan), log.say
                )
                stack.callback(table.close)
                events = None
                if run.tensorboard:
                    events = EventFile(self._folder / files.TENSORBOARD, last_step)
                    stack.callback(events.close)
                writers["metrics"] = Recorder(chains, extras, table, events)
                writers["progress"] = stack.enter_context(closing(Reporter(log, plan.budget)))

            self._ranks.from_root(open_files)
            yield writers

    def _conclude(self, state: TrainState) -> Result:
        plan = self._plan
        parameters = self._ranks.from_root(lambda: drift.digest(state.psi.params))
        sources = [*plan.recipe.inputs.sources.values()]
        subject = sorted(placeless(plan.config).items()), sources, state.step, parameters
        journal = JournalFile(self._supervisor, subject, plan.config.run)
        self._watchdog.expect_delay()
        result = conclude(plan, state, self._ending.reason, journal)
        self._ranks.from_root(lambda: self._replace_result(result))
        journal.close()
        return result

    def _any_wants_a_stop(self, seconds_needed: float | None) -> bool:
        return bool(self._ranks.largest(self._supervisor.wants_a_stop(seconds_needed))[0])


def _metadata(plan: Plan) -> dict[str, Any]:
    return {
        "vmc_version": __version__,
        "jax_version": version("jax"),
        "config": to_toml(plan.config),
        "system": plan.system.description,
        "n_parameters": plan.n_parameters,
        "n_ranks": plan.loop.chains.comm.size,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
    }
