"""Carries out a plan: train, measure, and write the output."""

from vmc.algorithms import drift, guard
from vmc.algorithms.averaging import Averaging
from vmc.algorithms.base import TrainState
from vmc.algorithms.callbacks import UserCallbacks
from vmc.algorithms.driver import Observer
from vmc.algorithms.guard import Guard
from vmc.algorithms.hindsight import Hindsight
from vmc.algorithms.history import History
from vmc.algorithms.settling import CONVERGED
from vmc.algorithms.stopping import BestParameters, Ending
from vmc.config.reading import to_toml
from vmc.io import files
from vmc.io.checkpoint import Checkpoint
from vmc.io.factories import call_factory
from vmc.job.clock import RunClock
from vmc.job.conclusion import ONLY_THE_ENERGY, ONLY_THE_TRAINED_STATE, Conclusion, unfinished
from vmc.job.judgement import judge
from vmc.job.output import checkpointer
from vmc.job.output.announcement import announcement
from vmc.job.output.journal_file import JournalFile
from vmc.job.output.result import Result, read_result
from vmc.job.output.session import Session
from vmc.job.output.supervision import Supervisor
from vmc.job.plan import stopping
from vmc.job.plan.assembly import Plan
from vmc.job.plan.follow_ups import follow_ups_of
from vmc.job.plan.safeguards import safeguards
from vmc.job.plan.summary import summary
from vmc.job.resume.origin import placeless
from vmc.job.resume.restoring import Restorer
from vmc.kinds.systems.base import offered
from vmc.measure.final import Findings
from vmc.parallel import garbage
from vmc.parallel.compiling import compile_side_by_side
from vmc.policy.timetable import Timetable
from vmc.wavefunction.psi import Params


class Execution:
    """One job's part of a run. All ranks get the result; rank 0 alone writes and prints."""

    def __init__(self, restorer: Restorer, supervisor: Supervisor) -> None:
        self._restorer, self._supervisor, self._watchdog = restorer, supervisor, supervisor.watchdog
        self._origin = restorer.origin
        self._ranks, self._folder = supervisor.ranks, supervisor.folder
        self._ending, plan = Ending(self._ranks, self._stored_ending()), self._plan
        source = self._origin.source if self._origin.resumes else None
        self._observed = source.checkpoint.callbacks if source else {}
        """What the observers have saved at the last step."""
        self._stored = source.checkpoint if source else None
        """What they go on from."""
        self._clock = RunClock(supervisor, plan.config.run.max_minutes, self._origin.given.measure)
        self._has_begun = False
        with self._ranks.agreeing():
            named = [
                call_factory(name, plan.setting.sources[name], {}, offered(plan.system))
                for name in plan.config.run.callbacks or ()
            ]
            self._callbacks = [*named, *plan.context.callbacks]
            self._hooks = UserCallbacks(
                self._callbacks, plan.algorithm, plan.config.run.epoch_steps, self._ending
            )

    @property
    def _plan(self) -> Plan:
        return self._restorer.plan

    def run(self, evaluate: bool) -> Result:
        """Train to the end of the budget, unless only asked to evaluate, and measure."""
        self._clock.warn_if_late(Timetable(self._plan.context.journal.seconds_spent()))
        if not (evaluate or self._origin.resumes):
            compile_side_by_side(self._plan.algorithm.calls(self._plan.psi), self._ranks)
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
            if self._origin.resumes:
                self._clock.resumed(self._plan, state, evaluate)
            else:
                self._restorer.plan = self._clock.started(self._plan, state)
            # A run that is over must not be stored under settings that no step has had.
            is_stored = not ((evaluate and self._origin.resumes) or idle)
            state, result = self._to_its_result(state, is_stored, is_stored and not evaluate)
            self._hooks.call("after_run", state, result)
        self._supervisor.say(*announcement(result))
        return result

    def _to_its_result(
        self, state: TrainState, is_stored: bool, takes_steps: bool
    ) -> tuple[TrainState, Result]:
        """Take steps until the budget ends them, or a rule with the verdict's consent."""
        controllers = self._controllers(state)
        if is_stored:
            self._ranks.from_root(self._tidy_folder)
        elif self._stored and (saved := self._observed.get("hindsight")):
            controllers.get("hindsight", Observer()).restore(saved, self._stored.arrays)
        while True:
            if is_stored:
                state = self._train(state, controllers, takes_steps)
            garbage.collect_again()
            end = self._conclusion(state)
            look = self._first_look(end, controllers.get("hindsight"))
            if not (takes_steps and look and self._goes_on(end, look, controllers.get(guard.NAME))):
                break
            state = state.replace(seconds=state.seconds + end.journal.seconds_spent())
        result = end.whole(end.measured(look), self._observed)
        self._clock.say_any_overrun()
        if follow_ups_of(self._plan.config):
            self._supervisor.say(f"The trained state has the energy {result.energy}.")
            so_far = unfinished(result, ONLY_THE_TRAINED_STATE)
            self._ranks.from_root(lambda: self._replace_result(so_far))
            result = end.followed_up(result)
        self._ranks.from_root(lambda: self._replace_result(result))
        end.journal.close()
        return state, result

    def _conclusion(self, state: TrainState) -> Conclusion:
        plan = self._plan
        parameters = self._ranks.from_root(lambda: drift.digest(state.psi.params))
        sources = [*plan.setting.sources.values()]
        subject = sorted(placeless(plan.config).items()), sources, state.step, parameters
        journal = JournalFile(
            self._supervisor, subject, plan.config.run, self._clock.seconds_left()
        )
        self._watchdog.expect_delay()
        return Conclusion(plan, state, journal, self._clock.pace(), self._ending.reason)

    def _first_look(self, end: Conclusion, hindsight: Observer | None) -> Findings | None:
        """Print and store the energy before any observable, and see whether those still move."""
        if not end.has_a_first_look:
            return None
        look = end.energies()
        if not self._plan.measurements.is_only_of_energies:
            so_far, path = end.so_far(look), self._folder / files.RESULT
            self._supervisor.say(f"A first look gives the energy {so_far.energy}.")
            self._ranks.from_root(
                lambda: None if path.exists() else files.write_atomically(path, so_far.to_json())
            )
        return end.with_drifts(
            look, hindsight.earlier if isinstance(hindsight, Hindsight) else None
        )

    def _goes_on(self, end: Conclusion, look: Findings, watch: Observer | None) -> bool:
        """Take back an early stop, if the verdict wants more steps and the budget has them."""
        plan, state, stop = self._plan, end.state, self._plan.config.stop
        is_early = self._ending.reason == CONVERGED and not plan.budget.is_spent(state)
        if not (is_early and isinstance(watch, Guard) and stop and stop.below):
            return False
        if not judge(plan, state, look).wants_more_steps(stop.below):
            return False
        self._supervisor.say(f"Step {state.step}: fresh samples show more to gain, so it goes on.")
        watch.go_on()
        end.journal.close()
        self._ranks.from_root(self._set_result_aside)
        return True

    def _stored_ending(self) -> str | None:
        """An early stop stands, until the rule or the budget changes."""
        origin, more = self._origin, self._origin.config.keys_of_the_algorithm("budget_keys")
        levers = "stop.", "run.steps", "run.max_minutes", *more
        if not (origin.resumes and origin.source) or any(
            k.startswith(levers) for k in origin.changes
        ):
            return None
        return origin.source.checkpoint.callbacks.get("ending")

    def _is_over(self, state: TrainState) -> bool:
        return self._ending.reason is not None or self._plan.budget.is_spent(state)

    def _controllers(self, state: TrainState) -> dict[str, Observer]:
        """Return what may add metrics or end the run. It goes before all that writes."""
        plan = self._plan
        stop = plan.config.stop if plan.algorithm.minimises else None
        found = plan.kinds.algorithm.observers(plan.algorithm, plan.measurements)
        if self._callbacks:
            found["callbacks"] = self._hooks
        if stop and stop.rule not in (None, "converged"):
            found[f"{stop.rule} of {stop.metric}"] = stopping.early_stop(
                stop, plan.system, self._ending
            )
        if stop and stop.finish_from == "best":
            found["best"] = stopping.best_parameters(
                plan.kinds.algorithm.validates, state.psi.params
            )
        history = History.stored(self._folder, state.step, self._ranks)
        return found | safeguards(plan, history, self._ending) | {"ending": self._ending}

    def _to_publish(self, last: TrainState, observers: dict[str, Observer]) -> TrainState:
        """Return the last state or the mean of the last, unless an earlier one is to be taken."""
        if isinstance(best := observers.get("best"), BestParameters):
            return self._from_best(last, best) if best.step and not best.is_taken else last
        watch = observers.get(guard.NAME)
        self._watchdog.expect_delay()
        if isinstance(averaging := observers.get("averaging"), Averaging) and averaging.n_steps > 1:
            self._supervisor.say(f"Taking the mean parameters of {averaging.n_steps} steps.")
            last = self._settled_at(averaging.taken(), last)
        n_batches = self._clock.spare_batches()
        if not (isinstance(watch, Guard) and watch.has_ended_in_a_setback(last, n_batches)):
            return last
        self._supervisor.say(
            f"The last state is not the lowest. Finishing from step {watch.memory.kept_step}."
        )
        return watch.undone(last)

    def _from_best(self, state: TrainState, best: BestParameters) -> TrainState:
        best.is_taken = True
        self._supervisor.say(f"Finishing from the best parameters, those after step {best.step}.")
        return self._settled_at(best.params, state)

    def _settled_at(self, params: Params, state: TrainState) -> TrainState:
        chains = self._plan.algorithm.chains
        # The ranks may round differently, and then so may their choices.
        psi = state.psi.replace(params=chains.comm.broadcast(params))
        return state.replace(psi=psi, chains=chains.burn_in(psi, state.chains, 1 + state.step))

    def _train(
        self, state: TrainState, controllers: dict[str, Observer], takes_steps: bool
    ) -> TrainState:
        plan, origin, stored = self._plan, self._origin, self._stored
        parts = plan.algorithm, plan.budget, plan.config.run, controllers, self._restorer.describe
        session = Session(self._supervisor, *parts)
        about = {"config": to_toml(plan.config), "system": plan.system.description}
        with session.writing(state, stored, about | {"n_parameters": plan.n_parameters}) as saver:
            saver.write(state, again=bool(origin.changes))
            plan.context.journal.close()
            if takes_steps and not self._is_over(state):
                if not self._has_begun:
                    self._hooks.call("before_run", state)
                self._has_begun = True
                state = session.train(state)
            last = state
            state = self._to_publish(last, controllers) if self._is_over(last) else last
            saver.write(state, again=state is not last or bool(self._ending.reason))
        # Should the steps go on in this job, only the checkpoints' own record is made anew.
        self._stored = Checkpoint({}, "", "", {checkpointer.NAME: saver.save()})
        self._observed = {
            name: each.save() for name, each in controllers.items() if name != "callbacks"
        }
        if takes_steps and not self._is_over(state):
            raise self._supervisor.stopped(f"at step {state.step}")
        return state

    def _tidy_folder(self) -> None:
        """Store the config, and rename what this job would otherwise overwrite or belie."""
        files.write_atomically(self._folder / files.CONFIG, to_toml(self._plan.config))
        if not (self._origin.resumes and (source := self._origin.source)):
            return
        source.set_damaged_aside()
        if self._origin.changes:
            earlier = files.free_name(
                self._folder / files.CONFIG, f"until-{source.checkpoint.step}"
            )
            files.write_atomically(earlier, source.checkpoint.config)
        self._set_result_aside()

    def _set_result_aside(self) -> None:
        """A result that only stood in for the next is not worth keeping."""
        path, marks = self._folder / files.RESULT, (ONLY_THE_ENERGY, ONLY_THE_TRAINED_STATE)
        if path.exists() and any(mark.encode() in path.read_bytes() for mark in marks):
            with files.writing(path):
                path.unlink()
        files.set_aside(path)

    def _replace_result(self, result: Result) -> None:
        self._set_result_aside()
        files.write_atomically(self._folder / files.RESULT, result.to_json())
