"""The contract of a kind of model.

Its keys are its fields. One without a default value must get one from the config, or from
`vmc.policy`.
"""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.config.choices import Choices
from vmc.config.fields import AnyCase, Table
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.trees import Arrays
from vmc.kinds.known_states import KnownState
from vmc.kinds.models import projecting
from vmc.kinds.systems.base import Sources
from vmc.models.projection import Projected, Projector
from vmc.models.unary import Unary
from vmc.operators.terms import Terms
from vmc.parallel.costs import Work
from vmc.spaces.groups import Group
from vmc.spaces.sites import Levels
from vmc.systems.base import System
from vmc.systems.sectors import Sector, holds_positive_state
from vmc.wavefunction.psi import Params, Wavefunction

S = TypeVar("S", bound=System, covariant=True)
Served = TypeVar("Served", bound=System)
DType = Annotated[Literal["real", "complex"], AnyCase]


@dataclass(frozen=True)
class Problem(Generic[S]):
    """What a model is built for."""

    system: S
    sector: Sector | None = None
    """What the model is projected on, once that is known."""
    sources: Sources = field(default_factory=dict)

    @property
    def is_positive(self) -> bool:
        """Whether all wanted states are known to have no signs to learn."""
        holds = self.sector is None or holds_positive_state(self.sector, self.system)
        return self.system.is_positive and holds and self.system.n_levels == 1


class BuiltModel(NamedTuple):
    """A model, and the sign rule that still has to multiply it."""

    module: nn.Module
    sign_rule: np.ndarray | None = None


def wrapped(
    module: nn.Module, system: System, projector: Projector | None, levels: Levels | None
) -> BuiltModel:
    """Project a module, if asked. With `levels`, it gets the unary spins of a configuration."""
    sign_rule = system.sign_rule
    if projector is not None:
        module = Projected(module, projector.on_unary() if levels else projector)
        sign_rule = sign_rule if projector.sign_rule is None else None
    if system.gauge is not None:
        sign_rule = system.gauge * (1 if sign_rule is None else sign_rule)
        sign_rule = None if np.allclose(sign_rule, 1) else sign_rule
    return BuiltModel(Unary(module, levels, system.space.size) if levels else module, sign_rule)


class ModelKind(Table, abc.ABC, Generic[Served]):
    """A kind of `[model]`. It needs `suits` and `module`; all else has a plain default."""

    is_built_in: ClassVar[bool] = True
    is_as_traced: ClassVar[bool] = False
    """Whether tracing tells its mode and its layers, so that no run has to compile their check.

    Only a kind that `tests/test_starting.py` holds to that may say so."""
    has_layers: ClassVar[bool] = True
    """Whether SR gains from looking for its linear layers."""
    shares_translations: ClassVar[bool] = False
    """Whether it can be invariant under them at no cost."""
    gains_from_float32: ClassVar[bool] = False
    """Whether that is much faster on a card, and moves its energy far less than its error."""
    has_half_precision: ClassVar[bool] = False
    """Whether its layers take matrices of float16: see `vmc.wavefunction.precision`."""
    ratios_in_a_proposal: ClassVar[float] = 1.0
    """How much longer a move takes on average than the ratio of a matrix element."""
    can_lose_amplitudes: ClassVar[bool] = True
    """Whether it can drive single ones to 0, where no sample finds them again."""

    @classmethod
    @abc.abstractmethod
    def suits(cls, system: System) -> bool:
        """Return whether it can describe this system's states."""

    @classmethod
    def check(cls, given: Model, system: Served) -> None:
        """Refuse keys that contradict each other, or the system."""

    @classmethod
    def sectors_filter(cls, given: Model, system: Served) -> Callable[[Sector], bool]:
        """Return what tells whether it has a part in a sector."""
        return lambda sector: True

    @classmethod
    def is_even(cls, given: Model) -> bool:
        """Return whether a flip of all spins leaves it unchanged."""
        return False

    @abc.abstractmethod
    def module(self, problem: Problem[Served]) -> nn.Module:
        """Return a flax module from configurations [n, sites] to log psi [n]."""

    def invariances(self, problem: Problem[Served]) -> Group | None:
        """Return the elements of the sector's group that leave the module unchanged."""
        return None

    def build(self, problem: Problem[Served]) -> BuiltModel:
        """Return the module, projected on the sector if there is one."""
        system, sector = problem.system, problem.sector
        module, projector = self.module(problem), None
        if sector is not None:
            projector = projecting.projector(sector, system, self.invariances(problem))
            if self.is_built_in and system.has_only_signs and projector.sign_rule is None:
                is_real = system.hamiltonian.is_real and np.isrealobj(projector.characters)
                projector = replace(projector, has_only_signs=is_real)
            # A density matrix's parameters are stored as those of a projection, even on one image.
            is_plain = len(projector.group) == 1 and sector.spin_flip is not None
            projector = None if is_plain and projector.sign_rule is None else projector
        return wrapped(module, system, projector, system.unary_levels if self.is_built_in else None)

    def has_phases(self, problem: Problem[Served]) -> bool:
        """Return whether a complex log psi is expected to hold more than a sign."""
        system, sector = problem.system, problem.sector
        # A twist or a flux gives the orbitals phases.
        has_real_terms = not isinstance(system.hamiltonian, Terms) or system.hamiltonian.is_real
        has_only_signs = system.has_only_signs and self.is_built_in and has_real_terms
        is_real = has_only_signs or getattr(self, "dtype", "") == "real"
        return not (is_real and (sector is None or np.isrealobj(sector.characters)))

    def work(self, problem: Problem[Served], flops: float, precision: str) -> Work:
        """Return the work of one ratio of amplitudes, for one image of so many traced `flops`."""
        return Work(model_flops=flops)

    def initial(self, params: Params, problem: Problem[Served], seed: int) -> Params:
        """Return the parameters from which a new search for a ground state starts."""
        return params

    def after_search(self, psi: Wavefunction, won: Params) -> Wavefunction:
        """Return a new psi that goes on from the parameters of the winning trial, if it can."""
        return psi

    def holding(self, state: KnownState, psi: Wavefunction, problem: Problem[Served]) -> Params:
        """Return parameters from which a fit to a state is short: its own, if they fit."""
        own, stored = jax.tree.leaves(psi.params), jax.tree.leaves(state.params)
        if [a.shape[:-1] for a in own] != [b.shape[:-1] for b in stored]:
            return psi.params

        def widened(new: Array, old: Array) -> Array:
            # A network with a complex output has one more column in its head.
            return jnp.zeros_like(new).at[..., : old.shape[-1]].set(old[..., : new.shape[-1]])

        return jax.tree.unflatten(jax.tree.structure(psi.params), map(widened, own, stored))

    def adopted(
        self, psi: Wavefunction, arrays: Arrays, problem: Problem[Served], seed: int
    ) -> list[Wavefunction]:
        """Return the ways to start from another run's arrays, if not by copying them."""
        return []


K = TypeVar("K", bound=Table)
AnyModel = ModelKind[Any]


def kind_of(
    given: Choices, base: type[K], suits: Callable[[type[K]], bool] | None = None
) -> type[K]:
    """Return the class of a table whose kind is settled."""

    def fitting(name: str | None) -> list[type[K]]:
        tables = (table for table in given.registry.tables(name) if issubclass(table, base))
        return [table for table in tables if suits is None or suits(table)]

    if not (found := fitting(given.kind)):
        section, others = type(given).__name__.lower(), filter(fitting, given.registry.names)
        raise InputError(
            f"{section}.kind: {given.kind} is for other systems. This one takes "
            f"{', '.join(others)}."
        )
    return found[0]


def model_kind(given: Model, system: System) -> type[AnyModel]:
    """Return the class of the named model that suits the system."""
    return kind_of(given, ModelKind, lambda kind: kind.suits(system))  # type: ignore[type-abstract]
