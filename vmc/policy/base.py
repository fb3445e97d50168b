"""What a default may depend on, and the contracts of a physics' defaults and of a model's.

Each function takes a table with the keys that are set so far, and fills in some of the others.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from vmc.config.fields import Table
from vmc.config.measure_table import Measure
from vmc.config.run_table import RunTable
from vmc.config.schema import Model, Optimizer, Ramp, Sampler, Shape
from vmc.kinds.models.base import AnyModel, Problem
from vmc.policy.capacity import Capacity, capacity
from vmc.systems.base import System

S = TypeVar("S", bound=System, covariant=True)
T = TypeVar("T", bound=Table)

# Below this many steps, a search for the sector would outlast the run.
_STEPS_WORTH_A_SEARCH = 200


@dataclass(frozen=True)
class Setting(Problem[S]):
    """All that a default may depend on. The rank count and the clock are not part of it."""

    run: RunTable = field(default_factory=RunTable)
    device: Capacity = field(default_factory=capacity)
    model: Model = field(default_factory=Model)
    """The whole `[model]`, for the defaults of the other tables."""
    may_be_excited: bool = False
    """Whether the user has named an irrep, which need not be the lowest."""

    @property
    def is_warm(self) -> bool:
        """Whether the run starts from the parameters of another."""
        return self.run.init_from is not None

    @property
    def can_find_its_sector(self) -> bool:
        """Whether that is known, or the run is long enough to search for it."""
        return self.system.is_positive or is_worth_a_search(self.run)


Filling = Callable[[T, Setting[Any]], T]


def _unchanged(given: T, setting: Setting[Any]) -> T:
    return given


@dataclass(frozen=True)
class ModelDefaults:
    """What one kind of model needs otherwise than others do."""

    model: Filling[Model] = _unchanged
    """The model's sizes, which may follow from the sector."""
    sampler: Filling[Sampler] = _unchanged
    optimizer: Filling[Optimizer] = _unchanged
    symmetry: Filling[Model] = _unchanged
    """The keys that must be known before the sector."""
    pace: float = 1.0
    """A factor on the usual learning rate."""


@dataclass(frozen=True)
class Physics:
    """The defaults for one class of systems."""

    models: Callable[[Setting[Any]], Sequence[str]]
    """The kinds, best first. The first that has all the keys that the user set is taken."""
    sampler: Filling[Sampler]
    optimizer: Filling[Optimizer] = _unchanged
    symmetry: Callable[[Model, type[AnyModel], Setting[Any]], Model] | None = None
    """Fills in a `[model]` whose `kind` is the user's or unset. None if none can be projected."""
    observables: Callable[[Any], list[str]] = lambda system: []
    measured_samples: Callable[[Any, int], int] = lambda system, usual: usual
    target_errors: Callable[[Measure, int, int], Measure] = lambda given, usual, trained: given
    """Fills in `target_error`, from a measurement's usual samples and all those of training."""
    patience: int = 1
    """How many times the usual steps a run needs."""
    stops_by_itself: bool = True
    """Whether the verdict's distance is calibrated well enough to end a run by it."""


def is_worth_a_search(run: RunTable) -> bool:
    """Return whether a run is long enough to start with a search for its sector."""
    return (run.steps or math.inf) >= _STEPS_WORTH_A_SEARCH and (run.max_minutes or 1) >= 1


def with_implied_symmetry(given: Model) -> Model:
    """Fill in the symmetry that a label of a sector asks for."""
    if given.irrep is not None or given.group is not None:
        return given.filled(symmetry="full")
    return given if given.momentum is None else given.filled(symmetry="translation")


def ramp(shape: Shape, start: float, end: float) -> Ramp:
    """Return a schedule with round numbers."""
    return Ramp(kind=shape, start=float(f"{start:.3g}"), end=float(f"{end:.3g}"))
