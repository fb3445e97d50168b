"""The kinds of `[optimizer]`."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple, Self, cast

import optax
from jax import Array
from pydantic import Field

from vmc.algorithms import schedules
from vmc.algorithms.descent import UpdateRule
from vmc.config.fields import AnyCase, Count, NonNegative, Positive, Share, Table, Whole
from vmc.config.schema import InverseTime, Optimizer, Ramp, Scheduled
from vmc.errors import InputError
from vmc.parallel.costs import Work
from vmc.preconditioners import cost, gauss_newton, kfac
from vmc.preconditioners.base import Preconditioner, StateByState
from vmc.preconditioners.march import March
from vmc.preconditioners.qgt import Form, Method
from vmc.preconditioners.solvers import SolverName
from vmc.preconditioners.sr import NaturalGradient
from vmc.systems.base import System
from vmc.systems.steady_states.system import OpenSystem
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.psi import Wavefunction

ModeKey = Annotated[Literal["auto", "real", "complex", "holomorphic"], AnyCase]

_SCHEDULED_KEYS = ("learning_rate", "diag_shift", "diag_scale", "temperature")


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


@dataclass(frozen=True)
class Solve:
    """The sizes of a step's solve."""

    psi: Wavefunction
    """The wave function, which may have only shapes."""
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

    @functools.cached_property
    def sizes(self) -> cost.Sizes:
        """The dimensions of its matrices."""
        sizes = cost.sizes_of(self.psi, self.x, self.n_held, self.model_flops)
        is_real = self.psi.ansatz.mode != "holomorphic"
        return sizes._replace(may_be_narrow=self.may_be_narrow and is_real)


class Demands(NamedTuple):
    """What a step's solve takes."""

    memory: dict[str, float]
    """Bytes on each rank, keyed by what the user can do about them."""
    method: str = ""
    """For the log."""
    alone: Work = Work()
    """By the fastest method on one rank. Neither the ranks nor their memory have a part in it."""
    shared: Work = Work()
    """On each of the ranks that are planned for."""


class OptimizerKind(Table):
    """A kind of `[optimizer]`: a preconditioner, and then a transformation of optax."""

    passes_through_neighbours: ClassVar[int] = 1
    """How often a step of a steady state differentiates the connected configurations."""

    @classmethod
    def suits(cls, system: System) -> bool:
        """Return whether it can minimise this system's loss."""
        return True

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

    def transformation(self) -> optax.GradientTransformation:
        return optax.scale_by_adam()


class SGDKind(OptimizerKind):
    """The plain gradient."""

    momentum: Share = 0.0

    def transformation(self) -> optax.GradientTransformation:
        return optax.trace(self.momentum) if self.momentum else optax.identity()


class _NaturalKind(OptimizerKind):
    diag_shift: Scheduled
    """Added to the diagonal of S. It is KFAC's damping."""
    momentum: Share
    """SPRING's for `sr`, where it is 0 with a given learning rate. Otherwise a heavy ball's."""
    max_step: NonNegative
    """Bounds a step's length by the shifted S, and has the real step checked; 0 for neither."""
    mode: ModeKey | None = None
    """How the model is differentiated. It is checked if given."""


class KFACKind(_NaturalKind):
    """Kronecker-factored approximate curvature."""

    decay: Share = kfac.DECAY
    inversion_interval: Count = 1
    """The steps between two inversions."""
    refinements: Annotated[Whole, Field(le=1000)] = kfac.REFINEMENTS
    """Iterations on the exact S."""

    def wants_layers(self, model_has_layers: bool) -> bool:
        """KFAC's blocks are the linear layers."""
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

    diag_scale: Scheduled | None = None
    """Adds this multiple of S's own diagonal: a shift that ignores the parameters' scales."""
    qgt: Annotated[Literal["auto", Form], AnyCase] | None = None
    """The form of S. `auto` takes the fastest that fits."""
    solver: Annotated[Literal["auto", SolverName], AnyCase] | None = None
    """How it is solved."""
    tolerance: Positive | None = None
    """For `cg`: the relative residual, 1e-10."""
    max_iterations: Count | None = None
    """For `cg`: 1,000."""

    block_size: Whole | None = None
    """A larger batch is solved by blocks of so many samples; 0 for never."""

    _method: Method | None = None

    def wants_layers(self, model_has_layers: bool) -> bool:
        """The layers' factors give the Gram matrix without the Jacobian."""
        return model_has_layers

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        """Choose the cheapest form and solver that fit, where the user has not."""
        if self.block_size and not solve.n_chains:
            raise InputError("optimizer.block_size is for the sampled energy of a single state.")
        sizes, n_ranks = solve.sizes, solve.n_ranks
        unpadded = sizes._replace(rows=sizes.rows // solve.n_held * solve.n_samples)
        form = None if self.qgt == "auto" else self.qgt
        solver = None if self.solver == "auto" else self.solver
        try:
            counts = solve.n_samples, solve.n_chains or 1, self.block_size or 0
            blocks = cost.blocks_of(*counts, form, solver)
            method = cost.choose_method(sizes, n_ranks, solve.room, form, solver, blocks)
        except InputError as error:
            raise InputError(f"optimizer.solver: {error}") from None
        table = self.updated(qgt=method.form, solver=method.solver, mode=solve.psi.ansatz.mode)
        table._method = method
        if method.is_iterative:
            most = self.max_iterations or method.max_iterations
            table = table.updated(tolerance=self.tolerance or method.tolerance, max_iterations=most)
        cure = "Lower sampler.n_samples, or set optimizer.qgt to 'auto' or 'on_the_fly'"
        needs = {cure: float(cost.memory(method, sizes, n_ranks))}
        fastest = cost.choose_method(unpadded, 1, math.inf, form, solver, blocks)
        works = cost.work(fastest, unpadded, 1), cost.work(method, sizes, n_ranks)
        return table, Demands(needs, _described(method, n_ranks), *works)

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
    """SPRING, with a larger shift for the parameters whose steps vary the most."""

    decay: Share = 0.995
    """Of the optimiser's moving average."""

    def wants_layers(self, model_has_layers: bool) -> bool:
        """The layers' factors cannot hold a shift that differs from weight to weight."""
        return False

    def preconditioner(self, system: System) -> Preconditioner:
        return March(self._natural_gradient(), self.decay)


class GaussNewtonKind(OptimizerKind):
    """The natural gradient in the metric of a steady state's own cost."""

    passes_through_neighbours: ClassVar = 3

    diag_shift: Scheduled
    decay: Share = 0.8
    max_step: NonNegative = 0.2

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, OpenSystem)

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        n_columns = Coordinates(solve.psi.params, "complex").size
        n_bytes = gauss_newton.memory(n_columns, -(-solve.n_samples // solve.n_ranks))
        work = Work(matrix_flops=(4 * solve.n_samples + n_columns / 3) * n_columns**2)
        return self, Demands({"Lower sampler.n_samples or model.alpha": n_bytes}, "", work, work)

    def preconditioner(self, system: System) -> Preconditioner:
        """Return the preconditioner for the system's Lindbladian."""
        return gauss_newton.GaussNewton(system.operator, self.decay, self.max_step or None)
