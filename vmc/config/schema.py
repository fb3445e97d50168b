"""The config file. Each kind of system, model, sampler and optimiser adds keys of its own."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from vmc.config import kinds
from vmc.config.choices import Choices, checked_kind
from vmc.config.control_tables import AlgorithmTable, Scan, Stop
from vmc.config.fields import (
    AnyCase,
    Count,
    Factory,
    FilePath,
    Integer,
    NonNegative,
    OneOrMany,
    Positive,
    Share,
    Table,
    Whole,
    by_kind,
    unknown_key,
)
from vmc.config.measure_table import Measure
from vmc.config.run_table import RunTable
from vmc.config.system_tables import SystemTable
from vmc.errors import InputError


class Model(Choices):
    """`[model]`: the keys of any kind."""

    registry: ClassVar = kinds.MODELS

    symmetry: Annotated[Literal["none", "translation", "full"], AnyCase] | None = None
    """The group to project on. `full` adds the rotations and reflections that keep the momentum."""
    momentum: Annotated[list[Integer], OneOrMany] | None = None
    """Whole numbers m, one for each axis, for k . period = 2 pi m."""
    irrep: Whole | None = None
    """The number of a one-dimensional irrep. The log gives its characters."""
    spin_flip: Annotated[Integer, Field(ge=-1, le=1)] | None = None
    """The parity under a flip of all spins, also for electrons. 0 leaves that symmetry out."""
    group: Factory | None = None
    """"file.py:function", which returns permutations in place of the lattice's group."""
    sign_rule: bool | None = None
    """With false, the model's output is psi in the physical basis."""


class Sampler(Choices):
    """`[sampler]`: the keys of any kind."""

    registry: ClassVar = kinds.SAMPLERS


Shape = Literal["cosine", "linear", "exponential"]


class Ramp(Table):
    """A schedule from `start` to `end`, over `steps` or else over a `share` of the run."""

    kind: Annotated[Shape, AnyCase]
    """The shape of the way."""
    start: NonNegative
    """The first value."""
    end: NonNegative
    """The last value, which stays."""
    steps: Count | None = None
    """The steps that the way takes."""
    share: Annotated[Positive, Field(le=1)] | None = None
    """Or else its share of the run. With neither, it takes the whole run."""

    @model_validator(mode="after")
    def _exponential_stays_positive(self) -> Self:
        if self.kind == "exponential" and not (self.start and self.end):
            raise ValueError("is exponential, so 'start' and 'end' must be above 0")
        return self


class InverseTime(Table):
    """The schedule start / (1 + step / delay)."""

    kind: Annotated[Literal["inverse_time"], AnyCase]
    """It names the schedule."""
    start: NonNegative
    """The first value."""
    delay: Positive
    """The steps after which it has fallen by half."""


Scheduled: Any = by_kind(
    dict.fromkeys(("cosine", "linear", "exponential"), Ramp) | {"inverse_time": InverseTime},
    plain=NonNegative,
)


class Optimizer(Choices):
    """`[optimizer]`: the keys of any kind."""

    registry: ClassVar = kinds.OPTIMIZERS

    learning_rate: Scheduled | None = None
    """As in NetKet. If left out, a cosine that is scaled by the couplings."""
    temperature: Scheduled | None = None
    """Minimise E - T S, for the entropy S of |psi|^2. Let it fall to 0."""
    step_ess: Share | None = None
    """Cuts each step until it leaves this share of the effective sample size."""
    member_weights: list[NonNegative] | None = None
    """The weight of each member's loss."""
    clip: NonNegative | None = None
    """For the gradient, clips local energies to so many mean deviations from their median."""
    staged_share: Share | None = None
    """The first share of the run, which has less symmetry."""
    held_out_share: Share | None = None
    """The share of a family's systems that is kept out of the training."""
    averaged_share: Share | None = None
    """The last share of the run, whose parameters are averaged."""

    def refuse_keys_of_an_energy(self, what_this_is: str) -> None:
        """Raise an error if a key is set that no other loss has a use for."""
        if keys := [key for key in ("clip", "temperature", "member_weights") if getattr(self, key)]:
            raise InputError(
                f"optimizer.{keys[0]} is for energies, not for {what_this_is}. Remove it."
            )


class _WithAlgorithm(Table):
    """Beside its own keys, it may have the table of one algorithm, and those of follow-ups."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object, info: ValidationInfo) -> object:
        if not isinstance(data, dict):
            return data
        names = [key for key in data if key not in cls.model_fields]
        definitions: dict[str, Any] = {}
        for name in names:
            if not (found := [*kinds.ALGORITHMS.tables(name), *kinds.FOLLOW_UPS.tables(name)]):
                known = *cls.model_fields, *kinds.ALGORITHMS.names, *kinds.FOLLOW_UPS.names
                raise unknown_key(name, known)
            definitions[name] = found[0], ...
        if len(runs := [name for name in names if name in kinds.ALGORITHMS.names]) > 1:
            raise ValueError(f"[{runs[0]}] and [{runs[1]}] are two runs. Make them [[stages]]")
        tables = create_model("Algorithms", __base__=Table, **definitions)
        return data | dict(tables.model_validate({n: data[n] for n in names}, context=info.context))

    @property
    def algorithms(self) -> dict[str, AlgorithmTable]:
        """The algorithm's table by its name, if there is one."""
        tables = (self.model_extra or {}).items()
        return {name: table for name, table in tables if isinstance(table, AlgorithmTable)}


class Stage(_WithAlgorithm):
    """One of `[[stages]]`. Its keys go over those of the tables of the same names."""

    optimizer: Optimizer | None = None
    """Keys that go over those of `[optimizer]`."""
    sampler: Sampler | None = None
    """Keys that go over those of `[sampler]`."""
    run: RunTable | None = None
    """Keys that go over those of `[run]`."""
    stop: Stop | None = None
    """Keys that go over those of `[stop]`."""


def _as_its_kind(value: object, info: ValidationInfo) -> object:
    if isinstance(value, SystemTable):
        return value
    if not isinstance(value, dict) or "kind" not in value:
        raise PydanticCustomError("union_tag_not_found", "has no kind")
    table = next(kinds.SYSTEMS.tables(checked_kind(value["kind"], kinds.SYSTEMS)))
    return table.model_validate(value, context=info.context)


class Config(_WithAlgorithm):
    """The whole file."""

    seed: Whole = 0
    """All random numbers follow from it."""
    output: FilePath | None = None
    """The run's folder. If left out, runs/ and the name of the config file."""
    system: Annotated[SerializeAsAny[SystemTable], BeforeValidator(_as_its_kind)]
    """The Hamiltonian, and the states that are wanted."""
    model: Model = Model()
    """The wave function, and its symmetry."""
    sampler: Sampler = Sampler()
    """How configurations are drawn."""
    optimizer: Optimizer = Optimizer()
    """How a batch of samples changes the parameters."""
    run: RunTable = RunTable()
    """The budget, the device, and what is stored."""
    measure: Measure = Measure()
    """What is measured at the end."""
    stop: Stop | None = None
    """When to end before the budget."""
    scan: Scan | None = None
    """One run for each value of some keys."""
    stages: Annotated[list[Stage], Field(min_length=1, max_length=100)] | None = None
    """Runs of which each starts from the one before."""

    @model_validator(mode="after")
    def _one_sequence(self) -> Self:
        if self.stages and (self.scan or self.algorithms):
            raise ValueError("[[stages]] go with no [scan], and take a [fit] only inside a stage")
        tables = (table for stage in self.stages or () for table in stage.algorithms.items())
        if names := [name for name, table in tables if not table.takes_warm_starts]:
            raise ValueError(f"[{names[0]}] has a start of its own, so it cannot be a stage")
        if any(stage.run and stage.run.init_from for stage in self.stages or ()):
            raise ValueError("a stage starts from the one before: set init_from in [run] instead")
        return self

    @property
    def folder(self) -> Path:
        """Where the run is. A config that has been read always has an `output`."""
        return Path(str(self.output))

    def keys_of_the_algorithm(self, which: Literal["fixed_keys", "budget_keys"]) -> tuple[str, ...]:
        """Return some keys of its algorithm's table, with the name of that in front."""
        pairs = self.algorithms.items()
        return tuple(f"{name}.{key}" for name, table in pairs for key in getattr(table, which))

    def only_minimising(self) -> Self:
        """Return the config without the table of any other algorithm, or of a follow-up."""
        return self.updated(**dict.fromkeys(self.model_extra or {}))

    def for_loading(self) -> Self:
        """Return the config without any such table that its stored state can do without."""
        needed = {name for name, table in self.algorithms.items() if table.is_needed_to_load}
        return self.updated(**dict.fromkeys((self.model_extra or {}).keys() - needed))
