"""The kinds of model and of optimiser that only a steady state has."""

from typing import Annotated, ClassVar, Self

from flax import linen as nn
from pydantic import Field

from vmc.config.fields import NonNegative, Positive, Share
from vmc.config.schema import Optimizer, Sampler, Scheduled
from vmc.models.density_rbm import DensityRBM
from vmc.preconditioners import gauss_newton
from vmc.preconditioners.base import Preconditioner
from vmc.samplers.metropolis import flattened_power
from vmc.systems.base import System
from vmc.systems.kinds import ModelKind, Setting
from vmc.systems.optimizers import Demands, OptimizerKind, Solve, ramp
from vmc.systems.steady_states.system import OpenSystem
from vmc.wavefunction.autodiff.coordinates import Coordinates


class DensityRBMKind(ModelKind[OpenSystem]):
    """A purified RBM."""

    alpha: Annotated[Positive, Field(le=1e6)] = 1.0
    ancillas: Annotated[Positive, Field(le=1e6)] = 2.0
    init_scale: Positive = 0.2

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, OpenSystem)

    def module(self, setting: Setting[OpenSystem]) -> nn.Module:
        return DensityRBM(self.alpha, self.ancillas, self.init_scale)

    def sampler_defaults(self, given: Sampler, setting: Setting[OpenSystem]) -> Sampler:
        """The cost lies in a density matrix's small elements too."""
        return given.filled(power=flattened_power(setting.system.space.size, 0.3))


class GaussNewtonKind(OptimizerKind):
    """The natural gradient in the metric of a steady state's own cost."""

    usual_steps: ClassVar = (200, 200)
    passes_through_neighbours: ClassVar = 3
    builds_a_gram_matrix: ClassVar = True

    diag_shift: Scheduled
    decay: Share = 0.8
    max_step: NonNegative = 0.2

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, OpenSystem)

    @classmethod
    def defaults(cls, given: Optimizer, unit: float) -> Optimizer:
        """The learning rate 1 is the whole step, and the shift has the unit of the cost."""
        shift = ramp("exponential", 2e-3 / unit, 1e-7 / unit)
        return given.filled(learning_rate=ramp("cosine", 0.5, 0.1), diag_shift=shift)

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        n_columns = Coordinates(solve.psi.params, "complex").size
        n_bytes = gauss_newton.memory(n_columns, -(-solve.n_samples // solve.n_ranks))
        return self, Demands({"Lower sampler.n_samples or model.alpha": n_bytes})

    def preconditioner(self, system: System) -> Preconditioner:
        """Return the preconditioner for the system's Lindbladian."""
        return gauss_newton.GaussNewton(system.operator, self.decay, self.max_step or None)
