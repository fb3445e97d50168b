"""Steady states of open spin systems."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import linen as nn

from vmc.config import schema
from vmc.errors import InputError
from vmc.measure import steady_bias
from vmc.measure.final import Findings, Measurements
from vmc.measure.observables import Expectation
from vmc.models.density_rbm import DensityRBM
from vmc.models.projection import Projected, Projector
from vmc.objectives.squared import SteadyState
from vmc.operators.pauli import PauliSum
from vmc.preconditioners.base import Preconditioner
from vmc.preconditioners.gauss_newton import GaussNewton
from vmc.samplers.composed import WithDiagonal, density_moves
from vmc.samplers.metropolis import flattened_power
from vmc.systems.recipe import BuiltModel, Recipe
from vmc.systems.steady_states.system import SEVERAL_STEADY_STATES, OpenSystem, density_group
from vmc.wavefunction.inspection import Outline

_MOST_IMAGES = 24


class SteadyStates(Recipe):
    """By default a purified RBM, mixed over its images, and Gauss-Newton."""

    system: OpenSystem
    models = ("density_rbm",)
    has_symmetries = True
    patience = 5
    can_judge_convergence = False

    def _with_symmetry(self, model: Any, given: schema.Model, run: Any) -> Any:
        if any((given.momentum, given.irrep, given.spin_flip, given.group)):
            raise InputError("model: a steady state has no sectors. Remove the keys of one.")
        is_small = model.kind != "python" and self.system.space.size <= 4 * _MOST_IMAGES
        for level in ("full", "translation") if is_small else ():
            with contextlib.suppress(InputError):
                if 1 < len(density_group(self.system, level)) <= _MOST_IMAGES:
                    return model.filled(symmetry=level)
        return model

    def model_table(self, model: Any, sector: Any) -> Any:
        """See `Recipe`."""
        return model.filled(alpha=1.0, ancillas=2.0, init_scale=0.2)

    def model(self, table: Any, sector: Any) -> BuiltModel:
        """Return a mixture of the model's images: a sum of positive matrices is positive."""
        module = super().model(table, sector).module
        if table.symmetry == "none":
            return BuiltModel(module)
        group = density_group(self.system, table.symmetry)
        return BuiltModel(Projected(module, Projector(group, np.ones(len(group)))))

    def _module(self, table: Any) -> nn.Module:
        return DensityRBM(table.alpha, table.ancillas, table.init_scale)

    def _chains(self, table: Any, model: Any, sector: Any) -> Any:
        # The cost lies in a density matrix's small elements too.
        power = 2.0 if model.kind == "python" else flattened_power(self.system.space.size, 0.3)
        return table.filled(rule="flip", n_samples=256, power=power)

    def _measuring_power(self, table: Any) -> float:
        return 2.0

    def _rules(self) -> dict[str, Callable[[], Any]]:
        return {"flip": lambda: density_moves(self.system.space, self.system.exchange_bonds)}

    def sampler(self, table: Any) -> WithDiagonal:
        """See `Recipe`."""
        if table.reuse_ess:
            raise InputError("sampler.reuse_ess is for wave functions, not for a steady state.")
        return WithDiagonal(self._sampler_of_one_member(table))

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """A learning rate that is given without a kind is one for SR, as in NetKet."""
        kind = "gauss_newton" if given.learning_rate is None else "sr"
        return super().optimizer_table(given.filled(kind=kind), model)

    def objective(self, optimizer: Any, sampler: Any) -> SteadyState:
        """See `Recipe`."""
        for key in (
            key for key in ("clip", "temperature", "member_weights") if getattr(optimizer, key)
        ):
            raise InputError(f"optimizer.{key} is for energies, not for a steady state. Remove it.")
        return SteadyState(self.system.operator, self.system.hamiltonian, sampler.kind != "exact")

    def preconditioner(self, optimizer: Any) -> Preconditioner:
        """See `Recipe`."""
        if optimizer.kind != "gauss_newton":
            return super().preconditioner(optimizer)
        return GaussNewton(self.system.operator, optimizer.decay, optimizer.max_step or None)

    def step_seconds(self, config: Any, model: nn.Module, shapes: Outline) -> float:
        """The gradient goes through each connected configuration, and Gauss-Newton thrice."""
        n_samples = config.sampler.n_samples or self.system.space.n_states
        passes = (3 if config.optimizer.kind == "gauss_newton" else 1) * self.system.n_connected
        own = passes * n_samples * 4e-10 * shapes.footprint.flops
        return super().step_seconds(config, model, shapes) + own

    @property
    def derivatives_per_sample(self) -> int:
        """The gradient goes through each connected configuration."""
        return self.system.n_connected + 1

    def _rows_in_a_sample(self, shapes: Outline) -> int:
        return 2

    def require_one_answer(self) -> None:
        """Refuse a system that is known to have several steady states."""
        if self.system.is_unique() is False:
            raise InputError(SEVERAL_STEADY_STATES)

    def with_systematic_errors(self, findings: Findings, measurements: Measurements) -> Findings:
        """Add the bias that the remaining cost implies."""
        sizes = steady_bias.sizes_of_observables(self.system.physical_space.size)
        sizes["energy"] = steady_bias.size_of(self.system.hamiltonian)
        for estimator in measurements.estimators:
            if isinstance(estimator, Expectation) and isinstance(estimator.operator, PauliSum):
                sizes[estimator.names[0]] = steady_bias.size_of(estimator.operator)
        return steady_bias.with_bias(findings, self.system.slowest_rate, sizes)

    def caveats(self, config: Any, findings: Findings) -> list[str]:
        """Warn unless the steady state is known to be unique."""
        if (is_unique := self.system.is_unique()) is None:
            return [
                "It is not known whether these jumps leave only one steady state. If they do not, "
                "the result depends on the seed: compare several."
            ]
        return [] if is_unique else [SEVERAL_STEADY_STATES]

    def usual_measurement(self, usual_samples: int) -> tuple[list[str], int]:
        """Unlike an energy's, these variances do not vanish as the run converges."""
        return ["magnetization"], 16 * usual_samples
