"""Carries out a plan: train, measure, and write the output."""

import math
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from vmc.config.plan import Plan
from vmc.config.reading import to_toml
from vmc.config.summary import kernels_in_use, summary
from vmc.errors import DivergedError
from vmc.io import files
from vmc.io.metrics import MetricsFile
from vmc.io.progress import Reporter
from vmc.io.result import Member, Result
from vmc.loop import TrainState
from vmc.measure.verdict import sampling_warnings
from vmc.training.driver import Callback, train


def execute(plan: Plan) -> Result:
    """Return the result on every rank. Rank 0 alone writes and prints."""
    ranks, folder = plan.loop.chains.comm.world, Path(plan.config.output)
    aside = ranks.from_root(lambda: str(files.create_output(folder) or ""))
    if not ranks.is_root:
        result = _measure(plan, _train(plan, []))
    else:
        with closing(Reporter(folder / files.LOG, plan.budget)) as reporter:
            files.write_atomically(folder / files.CONFIG, to_toml(plan.config))
            for line in summary(plan) + [f"The earlier run is now in {aside}."] * bool(aside):
                reporter.say(line)
            with closing(MetricsFile(folder / files.METRICS)) as metrics:
                state = _train(plan, [metrics, reporter])
            reporter.end_bar()
            result = _measure(plan, state)
            files.write_atomically(folder / files.RESULT, result.to_json())
            _announce(result, reporter.say)
    # A script may read the files on any rank as soon as this returns.
    ranks.gather(None)
    return result


def _train(plan: Plan, callbacks: list[Callback]) -> TrainState:
    return train(plan.loop, plan.loop.init(plan.psi), plan.budget, callbacks)


def _measure(plan: Plan, state: TrainState) -> Result:
    loop, config = plan.loop, plan.config
    measured = loop.chains.measure(
        state.psi, state.chains, loop.local_values, config.measure.n_samples
    )
    if not all(math.isfinite(stats.variance) for stats in measured.members):
        raise DivergedError("The final energy is not finite. Lower optimizer.learning_rate.")
    # Where the Hamiltonian moves nothing, a walker that stays put is an eigenstate.
    should_move = (
        config.sampler.sweep_size and plan.system.n_connected and plan.system.space.n_states > 1
    )
    return Result(
        status="finished",
        steps=state.step,
        n_ranks=loop.chains.comm.size,
        collectives=loop.chains.comm.name,
        kernels=kernels_in_use(plan),
        n_parameters=plan.n_parameters,
        energy=measured.members[0],
        acceptance=measured.acceptance,
        members=[Member(0, index, stats) for index, stats in enumerate(measured.members)],
        observables={},
        warnings=sampling_warnings(measured, config.sampler.sweep_size) if should_move else [],
        output=Path(config.output),
    )


def _announce(result: Result, say: Callable[[str], None]) -> None:
    energy = result.energy
    say(
        f"Energy: {energy}  (variance {energy.variance:.3g}, tau {energy.tau:.2f}, "
        f"R-hat {energy.r_hat:.3f}, acceptance {result.acceptance:.2f})"
    )
    for warning in result.warnings:
        say(f"Warning: {warning}")
    say(f"Output: {result.output}")
