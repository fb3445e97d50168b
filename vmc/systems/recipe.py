"""What the recipes share."""

import abc
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from flax import linen as nn

from vmc.algorithms.descent import Loop, TrainState
from vmc.config import schema
from vmc.config.inputs import Inputs
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.measure.convergence import Yardstick
from vmc.measure.final import Findings, Measurements
from vmc.measure.passes import Estimator
from vmc.models.nnx_bridge import as_linen
from vmc.objectives.base import Objective
from vmc.objectives.energy import Energy
from vmc.objectives.lowest_states import LowestStates
from vmc.preconditioners.base import Preconditioner, StateByState
from vmc.samplers.base import Sampler
from vmc.samplers.composed import EachMember
from vmc.samplers.exact import ExactSum
from vmc.samplers.metropolis import Metropolis, default_burn_in, default_sweep_size
from vmc.samplers.replicas import ReplicaExchange
from vmc.samplers.reuse import Reusing
from vmc.spaces.base import Continuum
from vmc.spaces.foreign import netket_hilbert
from vmc.systems import optimizers
from vmc.systems.base import System
from vmc.systems.capacity import capacity
from vmc.systems.sectors import Sector
from vmc.systems.yardstick import yardstick
from vmc.wavefunction.inspection import Outline
from vmc.wavefunction.psi import Wavefunction

_USUAL_SECONDS = 50
_STEPS = {"adam": (1500, 4000), "sgd": (1500, 4000), "gauss_newton": (200, 200)}
_MOST_SYSTEMS_IN_A_STEP = 8
# Below this many steps, a search for the sector would outlast the run.
_STEPS_WORTH_A_SEARCH = 200
_COUNTS = {"n_samples", "n_chains", "sweep_size", "n_discard", "n_burn_in", "power"}


class BuiltModel(NamedTuple):
    """A model, and the sign rule that still has to multiply it."""

    module: nn.Module
    sign_rule: np.ndarray | None = None


def is_worth_a_search(run: Any) -> bool:
    """Return whether a run is long enough to start with a search for its sector."""
    return (run.steps or math.inf) >= _STEPS_WORTH_A_SEARCH and (run.max_minutes or 1) >= 1


def on_request(system: System) -> dict[str, Callable[[], Any]]:
    """Return what a user's factory gets if it has a parameter of that name."""
    space: Any = system.physical_space
    offered = {"n_sites": lambda: space.size, "hilbert": lambda: netket_hilbert(space)}
    names = [name for name in ("n_up", "n_down", "charges") if hasattr(space, name)]
    return offered | {name: lambda name=name: getattr(space, name) for name in names}  # type: ignore[misc]


class Recipe(abc.ABC):
    """A method that returns a table fills in what the user left out of the one that it gets."""

    models: ClassVar[tuple[str, ...]]
    """The built-in kinds that serve this family, with the default first."""
    has_symmetries: ClassVar = False
    hottest_beta: ClassVar = 0.0

    def __init__(self, system: Any, inputs: Inputs) -> None:
        self.system, self.inputs = system, inputs

    @functools.cached_property
    def yardstick(self) -> Yardstick:
        """What this system's energies are judged against."""
        return yardstick(self.system)

    def model_choice(self, given: schema.Model, run: Any) -> schema.Model:
        """Return a `[model]` with its kind and symmetry."""
        model = given.filled(kind="python" if given.factory else self.models[0])
        if model.kind not in (*self.models, "python"):
            raise InputError(
                f"model.kind: {model.kind} is for other systems. This one takes "
                f"{', '.join(self.models)} or python."
            )
        asks = model.symmetry not in (None, "none") or model.spin_flip or model.group
        if not self.has_symmetries and (asks or (model.momentum, model.irrep) != (None, None)):
            raise InputError("model.symmetry: this system has no projection. Remove its keys.")
        return self._with_symmetry(model, given, run).filled(symmetry="none")

    def _with_symmetry(self, model: Any, given: schema.Model, run: Any) -> Any:
        return model

    def magnetizations(self, given: schema.Config) -> list[float]:
        """Return the values of `system.total_sz` among which a search should choose."""
        return []

    def sector_choices(self, model: schema.Model) -> Any:
        """Return the `SectorChoices` that the keys leave, or None for no projection."""
        return None

    @abc.abstractmethod
    def model_table(self, model: Any, sector: Sector | None) -> Any:
        """Return a complete `[model]` of a built-in kind."""

    def model(self, table: Any, sector: Sector | None) -> BuiltModel:
        """Return the model of a complete table."""
        if table.kind != "python":
            return BuiltModel(self._module(table))
        source, offered = self.inputs.sources[table.factory], on_request(self.system)
        return BuiltModel(as_linen(call_factory(table.factory, source, table.args or {}, offered)))

    @abc.abstractmethod
    def _module(self, table: Any) -> nn.Module: ...

    def model_notes(self, shapes: Outline, sector: Sector | None) -> list[str]:
        """Return what the log should say of the model."""
        return []

    def sampler_table(self, given: schema.Sampler, model: Any, sector: Sector | None) -> Any:
        """Return a complete `[sampler]`, with `n_samples` rounded up to whole chains."""
        table, size = given.filled(kind="metropolis"), self.system.space.size
        if table.kind == "exact":
            return table
        table = self._chains(table, model, sector)
        if self.system.n_systems > 1:
            table = table.filled(n_systems=min(self.system.n_systems, _MOST_SYSTEMS_IN_A_STEP))
            # Walkers that have waited for some steps lag behind psi.
            table = table.filled(n_discard=2 * (table.n_systems < self.system.n_systems))
        table = table.filled(
            n_samples=512, sweep_size=default_sweep_size(size), n_discard=0, power=2.0
        )
        if given.n_samples is None:
            table = table.model_copy(update={"n_samples": capacity().n_samples(table.n_samples)})
        table = table.filled(max_reuses=10 if table.reuse_ess else None)
        # The largest count that divides the samples, unless that is far too few.
        most = max(min(capacity().most_chains, table.n_samples), table.n_samples // 16)
        n_chains = next((n for n in range(most, most // 4, -1) if table.n_samples % n == 0), most)
        table = table.filled(n_chains=n_chains, n_burn_in=default_burn_in(size, table.sweep_size))
        n_samples = -(-table.n_samples // table.n_chains) * table.n_chains
        return table.model_copy(update={"n_samples": n_samples})

    @abc.abstractmethod
    def _chains(self, table: Any, model: Any, sector: Sector | None) -> Any:
        """Return the table with its rule, and with what else is special to this family."""

    def sampler(self, table: Any) -> Sampler:
        """Return the sampler of a complete table."""
        sampler, system = self._sampler_of_one_member(table), self.system
        if table.reuse_ess:
            sampler = Reusing(sampler, table.reuse_ess, table.max_reuses)
        if system.n_levels * system.n_systems == 1:
            return sampler
        return EachMember(sampler, system.n_levels, table.n_systems)

    def _sampler_of_one_member(self, table: Any) -> Any:
        try:
            if table.kind == "exact":
                return ExactSum(self.system.space)
            if table.rule not in (rules := self._rules()):
                raise InputError(f"{table.rule} is for other systems. Use {' or '.join(rules)}.")
            rule, options = rules[table.rule](), table.model_dump(include=_COUNTS)
            options["measuring_power"] = self._measuring_power(table)
            if (table.n_replicas or 1) > 1:
                return ReplicaExchange(rule, table.n_replicas, self.hottest_beta, **options)
            return Metropolis(rule, **options)
        except InputError as error:
            key = "kind" if table.kind == "exact" else "rule"
            raise InputError(f"sampler.{key}: {error}") from None

    def _measuring_power(self, table: Any) -> float:
        """The configurations that training needs to see also hold much of the variance."""
        return table.power

    @abc.abstractmethod
    def _rules(self) -> dict[str, Callable[[], Any]]: ...

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """Return an `[optimizer]` that lacks only the method of its solve."""
        return optimizers.with_defaults(given, self.system.energy_scale)

    def objective(self, optimizer: Any, sampler: Any) -> Objective:
        """Return what is minimised."""
        system, energy = self.system, self._energy(optimizer)
        if system.n_levels > 1 and optimizer.temperature:
            raise InputError("optimizer.temperature is for a ground state. Remove it.")
        return LowestStates(energy, system.energy_scale) if system.n_levels > 1 else energy

    def _energy(self, optimizer: Any) -> Energy:
        weights, n_members = optimizer.member_weights, self.system.n_levels * self.system.n_systems
        if weights is not None and len(weights) != n_members:
            raise InputError(f"optimizer.member_weights needs one for each of {n_members} members.")
        return Energy(self.system.hamiltonian, optimizer.clip or None, weights and tuple(weights))

    def preconditioner(self, optimizer: Any) -> Preconditioner:
        """Return the preconditioner of a complete table."""
        of_one = optimizers.preconditioner(optimizer)
        return StateByState(of_one) if self.system.n_levels > 1 else of_one

    def step_seconds(self, config: Any, model: nn.Module, shapes: Outline) -> float:
        """Estimate one core's time for a step."""
        sampler, system = config.sampler, self.system
        n_samples = (sampler.n_samples or system.space.n_states) * min(
            sampler.n_systems or 1, system.n_systems
        )
        n_ratios = n_samples * (
            (sampler.sweep_size or 0) * (sampler.n_replicas or 1) + system.n_connected + 12
        )
        seconds = n_ratios * (self._ratio_seconds(config, model, shapes) + 1.5e-7)
        if config.optimizer.kind in ("sr", "gauss_newton"):
            rows = n_samples * self._rows_in_a_sample(shapes)
            width, size = self._gram_width(config, model, shapes), min(rows, shapes.n_parameters)
            seconds += 5e-11 * rows * max(width, size) * size
        return seconds * system.n_levels

    def _ratio_seconds(self, config: Any, model: nn.Module, shapes: Outline) -> float:
        return 1.5e-10 * shapes.footprint.flops

    def _gram_width(self, config: Any, model: nn.Module, shapes: Outline) -> int:
        """Return the products in one entry of SR's Gram matrix."""
        return shapes.n_parameters

    def _rows_in_a_sample(self, shapes: Outline) -> int:
        return 1

    @property
    def derivatives_per_sample(self) -> int:
        """At how many configurations a step differentiates the model, for each sample."""
        return 1

    @property
    def patience(self) -> int:
        """How many times the usual steps it needs. Excited states go at the pace of small gaps."""
        return 3 if self.system.n_levels > 1 else 1

    @property
    def can_judge_convergence(self) -> bool:
        """Whether the verdict's distance is calibrated well enough to end a run by it."""
        system = self.system
        return system.n_connected > 0 and not isinstance(system.space, Continuum)

    def default_steps(self, optimizer: Any, seconds: float, patience: int) -> int:
        """Return the steps of a run that sets no budget: `patience` times a minute of one rank."""
        fewest, most = _STEPS.get(optimizer.kind, (400, 1500))
        patience *= capacity().patience
        return min(
            max(50 * round(patience * _USUAL_SECONDS / seconds / 50), fewest), patience * most
        )

    def usual_measurement(self, usual_samples: int) -> tuple[list[str], int]:
        """Return the default observables, and the default number of samples."""
        return [], usual_samples

    def estimators(self) -> dict[str, Estimator]:
        """Return the observables that only this family has, by their names in the config."""
        return {}

    def in_basis(self) -> "Recipe | None":
        """Return the recipe on whose chains all other observables are measured, if not these."""
        return None

    def adopted(
        self, psi: Wavefunction, arrays: Mapping[str, np.ndarray], config: Any
    ) -> list[Wavefunction]:
        """Return the ways to start from another run's arrays, if not by copying them."""
        return []

    def prepared(self, psi: Wavefunction, config: Any) -> Wavefunction:
        """Return psi with the settings of its ansatz that follow from the whole config."""
        return psi

    def require_one_answer(self) -> None:
        """Refuse a new run of a problem that has several. A stored one must still open."""
        return

    def with_systematic_errors(self, findings: Findings, measurements: Measurements) -> Findings:
        """Return the findings with any error beyond sampling that their error bars should hold."""
        return findings

    def caveats(self, config: Any, findings: Findings) -> list[str]:
        """Return warnings that the state may not be the one that was asked for."""
        return []

    def first_state(self, loop: Loop, psi: Wavefunction, config: Any) -> TrainState:
        """Return the state before the first step of a new run."""
        return loop.init(psi)
