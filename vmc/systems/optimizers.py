"""The kinds of `[optimizer]`."""

import dataclasses
from typing import Annotated, ClassVar, Literal, NamedTuple, Self, cast

import optax
from jax import Array
from pydantic import Field

from vmc.algorithms import schedules
from vmc.algorithms.descent import UpdateRule
from vmc.config.fields import AnyCase, Count, NonNegative, Positive, Share, Table, Whole
from vmc.config.schema import InverseTime, Optimizer, Ramp, Scheduled, Shape
from vmc.errors import InputError
from vmc.parallel import devices
from vmc.preconditioners import cost, kfac
from vmc.preconditioners.base import Preconditioner, StateByState
from vmc.preconditioners.march import March
from vmc.preconditioners.qgt import Form, Method
from vmc.preconditioners.solvers import SolverName
from vmc.preconditioners.sr import NaturalGradient
from vmc.systems.base import System
from vmc.systems.capacity import capacity
from vmc.wavefunction.psi import Mode, Wavefunction

ModeKey = Annotated[Literal["auto", "real", "complex", "holomorphic"], AnyCase]

_SCHEDULED_KEYS = ("learning_rate", "diag_shift", "diag_scale", "temperature")


def ramp(shape: Shape, start: float, end: float) -> Ramp:
    """Return a schedule with round numbers."""
    return Ramp(kind=shape, start=float(f"{start:.3g}"), end=float(f"{end:.3g}"))


def _schedules(table: Optimizer) -> dict[str, schedules.Schedule]:
    def schedule(value: Ramp | InverseTime | float) -> schedules.Schedule:
        if isinstance(value, Ramp):
            return schedules.ramp(value.kind, value.start, value.end, value.steps, value.share)
        if isinstance(value, InverseTime):
            return schedules.inverse_time(value.start, value.delay)
        return schedules.by_step(value)

    table = table.updated(temperature=table.temperature or None)
    found = {key: schedule(getattr(table, key)) for key in _SCHEDULED_KEYS if table.has(key)}
    if table.staged_share:
        found["symmetry_stage"] = schedules.ramp("linear", 0, 1, share=table.staged_share)
    return found


class Solve(NamedTuple):
    """The sizes of a step's solve."""

    psi: Wavefunction
    x: Array
    """One configuration, [1, sites]."""
    n_samples: int
    n_held: int
    """With the padding that gives each rank as many."""
    model_flops: float
    n_ranks: int
    room: float
    """The bytes that are left on a rank."""
    may_be_narrow: bool
    """Whether the derivatives may be rounded to float16."""
    n_chains: int | None
    """If the batch may be cut into blocks of samples."""


class Demands(NamedTuple):
    """What a step's solve takes."""

    memory: dict[str, float]
    """Bytes on each rank, keyed by what the user can do about them."""
    method: str = ""
    """For the log."""
    seconds_alone: float = 0.0
    seconds_shared: float = 0.0
    """On the ranks that are planned for."""


class OptimizerKind(Table):
    """A kind of `[optimizer]`: a preconditioner, and then a transformation of optax."""

    usual_steps: ClassVar[tuple[int, int]] = (400, 1500)
    """The fewest and the most that a run without a budget takes."""
    steps_of_a_fit: ClassVar[int] = 2000
    passes_through_neighbours: ClassVar[int] = 1
    """How often a step of a steady state differentiates the connected configurations."""
    builds_a_gram_matrix: ClassVar[bool] = False

    @classmethod
    def suits(cls, system: System) -> bool:
        """Return whether it can minimise this system's loss."""
        return True

    @classmethod
    def defaults(cls, given: Optimizer, unit: float) -> Optimizer:
        """Fill in what the physics has left open. Learning rates are in this unit, 1 / energy."""
        return given

    @property
    def claimed_mode(self) -> Mode | None:
        """How the user wants the model to be differentiated."""
        return None

    def wants_layers(self, model_has_layers: bool) -> bool:
        """Return whether it uses the model's linear layers."""
        return False

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        """Return the table with the method of its solve, and what that takes."""
        return self, Demands({})

    def notes(self, solve: Solve) -> list[str]:
        """Return what the log should say of it."""
        return []

    def update_rule(self, table: Optimizer, system: System) -> UpdateRule:
        """Return all its parts, for the complete `[optimizer]` that it came from."""
        method = self.preconditioner(system)
        method = StateByState(method) if system.n_levels > 1 else method
        return UpdateRule(method, self.transformation(), _schedules(table), table.step_ess or None)

    def preconditioner(self, system: System) -> Preconditioner:
        """Return the preconditioner of one state."""
        return Preconditioner()

    def transformation(self) -> optax.GradientTransformation:
        """Return what optax does to a direction, before the learning rate."""
        return optax.identity()


class AdamKind(OptimizerKind):
    """Adam."""

    usual_steps: ClassVar = (1500, 4000)

    @classmethod
    def defaults(cls, given: Optimizer, unit: float) -> Optimizer:
        """Its steps have no unit of energy."""
        return given.filled(learning_rate=ramp("cosine", 1e-2, 1e-4))

    def transformation(self) -> optax.GradientTransformation:
        return optax.scale_by_adam()


class SGDKind(OptimizerKind):
    """The plain gradient."""

    usual_steps: ClassVar = (1500, 4000)

    momentum: Share = 0.0

    @classmethod
    def defaults(cls, given: Optimizer, unit: float) -> Optimizer:
        """Fill in half of SR's rate, since nothing bounds its steps."""
        return given.filled(learning_rate=ramp("cosine", 0.05 * unit, 0.005 * unit))

    def transformation(self) -> optax.GradientTransformation:
        return optax.trace(self.momentum) if self.momentum else optax.identity()


class _NaturalKind(OptimizerKind):
    diag_shift: Scheduled
    momentum: Share
    max_step: NonNegative
    mode: ModeKey | None = None

    @property
    def claimed_mode(self) -> Mode | None:
        return None if self.mode == "auto" else self.mode


class KFACKind(_NaturalKind):
    """Kronecker-factored approximate curvature."""

    steps_of_a_fit: ClassVar = 400

    decay: Share = kfac.DECAY
    inversion_interval: Count = 1
    refinements: Annotated[Whole, Field(le=1000)] = kfac.REFINEMENTS

    @classmethod
    def defaults(cls, given: Optimizer, unit: float) -> Optimizer:
        """Fill in the best of the settings that docs/benchmarks.md compares."""
        rate = ramp("cosine", 0.12 * unit, 0.02 * unit)
        return given.filled(learning_rate=rate, diag_shift=1e-3, momentum=0.0, max_step=0.3)

    def wants_layers(self, model_has_layers: bool) -> bool:
        """Its blocks are those layers."""
        return True

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        cure = "Choose narrower layers, or optimizer.kind = 'sr'"
        return self, Demands({cure: kfac.memory(solve.psi)})

    def notes(self, solve: Solve) -> list[str]:
        """Name the block of each parameter."""
        return kfac.describe_blocks(solve.psi, solve.x[0])

    def preconditioner(self, system: System) -> Preconditioner:
        settings = self.max_step or None, self.inversion_interval, self.refinements
        return kfac.KroneckerFactored(self.decay, self.momentum, *settings)


class SRKind(_NaturalKind):
    """Stochastic reconfiguration, and with momentum SPRING."""

    steps_of_a_fit: ClassVar = 200
    builds_a_gram_matrix: ClassVar = True

    diag_scale: Scheduled | None = None
    qgt: Annotated[Literal["auto", Form], AnyCase] | None = None
    solver: Annotated[Literal["auto", SolverName], AnyCase] | None = None
    tolerance: Positive | None = None
    max_iterations: Count | None = None

    block_size: Whole | None = None

    _method: Method | None = None

    @classmethod
    def defaults(cls, given: Optimizer, unit: float) -> Optimizer:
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

    def wants_layers(self, model_has_layers: bool) -> bool:
        """Their factors give the Gram matrix without the Jacobian."""
        return model_has_layers

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        """Choose the cheapest form and solver that fit, where the user has not."""
        sizes = cost.sizes_of(solve.psi, solve.x, solve.n_held, solve.model_flops)
        is_real = solve.psi.ansatz.mode != "holomorphic"
        sizes = sizes._replace(may_be_narrow=solve.may_be_narrow and is_real)
        form = None if self.qgt == "auto" else self.qgt
        solver = None if self.solver == "auto" else self.solver
        block_size = self._block_size(solve, sizes)
        try:
            blocks = cost.blocks_of(solve.n_samples, solve.n_chains or 1, block_size, form, solver)
            method = cost.choose_method(sizes, solve.n_ranks, solve.room, form, solver, blocks)
        except InputError as error:
            raise InputError(f"optimizer.solver: {error}") from None
        table = self.updated(qgt=method.form, solver=method.solver, mode=solve.psi.ansatz.mode)
        table = table.updated(block_size=block_size)
        table._method = method
        if method.is_iterative:
            table = table.filled(tolerance=method.tolerance, max_iterations=method.max_iterations)
        cure = "Lower sampler.n_samples, or set optimizer.qgt to 'auto' or 'on_the_fly'"
        unpadded = sizes._replace(rows=sizes.rows // solve.n_held * solve.n_samples)
        dealing = method.dealing and method.dealing._replace(group_size=1, n_ranks=1)
        alone = cost.work(dataclasses.replace(method, group_size=1, dealing=dealing), unpadded, 1)
        device, shared = devices.planned(), cost.work(method, sizes, solve.n_ranks)
        how = _described(method, solve.n_ranks)
        needs = {cure: float(cost.memory(method, sizes, solve.n_ranks))}
        return table, Demands(needs, how, alone.seconds(device), shared.seconds(device))

    def _block_size(self, solve: Solve, sizes: cost.Sizes) -> int:
        """Return the most samples in a block, or 0. The rank count has no part in it."""
        if self.block_size is None:
            device, is_open = capacity(), {self.qgt, self.solver} <= {None, "auto"}
            # With fewer parameters than a block has rows, S itself costs as little.
            has_many = sizes.columns > device.block_samples * sizes.rows // solve.n_held
            is_large = solve.n_samples > device.most_samples_in_a_whole_solve
            return (
                device.block_samples if solve.n_chains and is_open and is_large and has_many else 0
            )
        if self.block_size and not solve.n_chains:
            raise InputError("optimizer.block_size is for the sampled energy of a single state.")
        return self.block_size

    def preconditioner(self, system: System) -> Preconditioner:
        """Return the preconditioner of one state, for a table that is `sized`."""
        return self._natural_gradient()

    def _natural_gradient(self) -> NaturalGradient:
        method = self._method or Method(cast(Form, self.qgt), cast(SolverName, self.solver))
        limits = self.model_dump(include={"tolerance", "max_iterations"}, exclude_none=True)
        method = dataclasses.replace(method, **limits)
        return NaturalGradient(method, self.momentum, self.max_step or None)


def _described(method: Method, n_ranks: int) -> str:
    how = f"{method.form} by {method.solver.replace('distributed', 'distributed cholesky')}"
    how += f", in {method.dealing.n_blocks:,} blocks of samples" if method.dealing else ""
    how += ", from derivatives in float16" * method.is_narrow
    if n_ranks > 1 and not (method.is_iterative or method.solver == "pinv"):
        how += f", {'each ' * bool(method.dealing)}"
        how += f"shared by {method.group_size:,} of {n_ranks:,} ranks"
    return how


class MarchKind(SRKind):
    """SPRING, with a larger shift for the parameters whose steps are restless."""

    decay: Share = 0.995

    def wants_layers(self, model_has_layers: bool) -> bool:
        """Their factors cannot hold a shift that differs from weight to weight."""
        return False

    def preconditioner(self, system: System) -> Preconditioner:
        return March(self._natural_gradient(), self.decay)
