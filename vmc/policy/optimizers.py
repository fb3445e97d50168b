"""Each optimiser's settings, where a physics has left them open. Their `unit` is 1 / energy."""

from collections.abc import Callable
from typing import NamedTuple

from vmc.config.schema import Optimizer, Sampler
from vmc.kinds.models.base import kind_of
from vmc.kinds.optimizers import OptimizerKind, Solve, SRKind
from vmc.policy.base import ramp
from vmc.policy.capacity import Capacity
from vmc.systems.base import System


class OptimizerDefaults(NamedTuple):
    """The defaults of one kind of optimiser."""

    settings: Callable[[Optimizer, float], Optimizer] = lambda given, unit: given
    usual_steps: tuple[int, int] = (400, 1500)
    """The fewest and the most that a run without a budget takes."""
    steps_of_a_fit: int = 2000


def _sr(given: Optimizer, unit: float) -> Optimizer:
    """A learning rate that the user gives means what it means in NetKet."""
    if given.learning_rate is not None:
        given = given.filled(momentum=0.0, max_step=0.0)
    rate = 0.1 * unit  # Steps in imaginary time turn unstable from about twice this.
    return given.filled(
        momentum=0.8,
        max_step=0.2,
        learning_rate=ramp("cosine", rate, rate / 6),
        diag_shift=ramp("exponential", 1e-2, 1e-4),
    )


def _kfac(given: Optimizer, unit: float) -> Optimizer:
    """Fill in the best of the settings that docs/benchmarks.md compares."""
    rate = ramp("cosine", 0.12 * unit, 0.02 * unit)
    return given.filled(learning_rate=rate, diag_shift=1e-3, momentum=0.0, max_step=0.3)


def _adam(given: Optimizer, unit: float) -> Optimizer:
    """Adam's steps have no unit of energy."""
    return given.filled(learning_rate=ramp("cosine", 1e-2, 1e-4))


def _sgd(given: Optimizer, unit: float) -> Optimizer:
    """Nothing bounds these steps, so their rate is half of SR's."""
    return given.filled(learning_rate=ramp("cosine", 0.05 * unit, 0.005 * unit))


def _gauss_newton(given: Optimizer, unit: float) -> Optimizer:
    """The learning rate 1 is the whole step, and the shift has the unit of the cost."""
    shift = ramp("exponential", 2e-3 / unit, 1e-7 / unit)
    return given.filled(learning_rate=ramp("cosine", 0.5, 0.1), diag_shift=shift)


_BY_KIND = {
    "sr": OptimizerDefaults(_sr, steps_of_a_fit=200),
    "march": OptimizerDefaults(_sr, steps_of_a_fit=200),
    "kfac": OptimizerDefaults(_kfac, steps_of_a_fit=400),
    "adam": OptimizerDefaults(_adam, (1500, 4000)),
    "sgd": OptimizerDefaults(_sgd, (1500, 4000)),
    "gauss_newton": OptimizerDefaults(_gauss_newton, (200, 200)),
}


def defaults_of(table: Optimizer) -> OptimizerDefaults:
    """Return the defaults of the table's kind."""
    return _BY_KIND.get(str(table.kind), OptimizerDefaults())


def completed(
    given: Optimizer, system: System, energy_scale: float
) -> tuple[Optimizer, OptimizerKind]:
    """Return an `[optimizer]` that lacks only the method of its solve, and its kind's own table."""
    table = given.filled(kind="sr", clip=0.0)
    kind = kind_of(table, OptimizerKind, lambda kind: kind.suits(system))
    table = defaults_of(table).settings(table, 1 / energy_scale)
    of_the_kind = table.as_kind(kind)
    return table.with_only(of_the_kind), of_the_kind


def for_reused_samples(given: Optimizer, sampler: Sampler) -> Optimizer:
    """A step must leave enough of a batch for the next one."""
    return given.filled(step_ess=0.5 if sampler.get("reuse_ess", 0) else None)


def with_block_size(kind: OptimizerKind, solve: Solve, device: Capacity) -> OptimizerKind:
    """Cut a large batch into blocks of samples. The rank count has no part in that."""
    if not isinstance(kind, SRKind):
        return kind
    sizes, is_open = solve.sizes, {kind.qgt, kind.solver} <= {None, "auto"}
    # With fewer parameters than a block has rows, S itself costs as little.
    has_many = sizes.columns > device.block_samples * sizes.rows // solve.n_held
    is_large = solve.n_samples > device.most_samples_in_a_whole_solve
    is_cut = solve.n_chains and is_open and is_large and has_many
    return kind.filled(block_size=device.block_samples if is_cut else 0)
