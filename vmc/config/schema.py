"""The config file, with its tables for the model, the sampler and the optimiser."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from vmc.config.control_tables import Fit, Scan, Stop
from vmc.config.fields import (
    AnyCase,
    Count,
    Factory,
    FilePath,
    Integer,
    NonNegative,
    OneOrMany,
    Positive,
    Table,
    Whole,
    by_kind,
)
from vmc.config.measure_table import Measure
from vmc.config.run_table import Run
from vmc.config.system_tables import SystemTable
from vmc.errors import InputError


class Model(Table):
    """`[model]`"""

    keys_by_kind: ClassVar = {
        "rbm": {"alpha", "dtype", "bias", "init_scale"},
        "density_rbm": {"alpha", "ancillas", "init_scale"},
        "jastrow": {"dtype", "init_scale"},
        "cnn": {"dtype", "width", "depth"},
        "vit": {"dtype", "width", "depth", "heads", "patch"},
        "backflow": {"width", "depth", "determinants", "full_determinant", "init_scale"},
        "dense_backflow": {"width", "depth", "determinants", "full_determinant", "init_scale"},
        "ferminet": {"width", "depth", "determinants", "pretrain_steps"},
        "psiformer": {"width", "depth", "heads", "determinants", "pretrain_steps"},
        "tree": {"leaf_rank", "merge_rank", "route", "emitted_rank", "width", "depth"},
        "python": {"factory", "args"},
    }

    kind: (
        Annotated[
            Literal[
                "rbm",
                "jastrow",
                "cnn",
                "vit",
                "density_rbm",
                "backflow",
                "dense_backflow",
                "ferminet",
                "psiformer",
                "tree",
                "python",
            ],
            AnyCase,
        ]
        | None
    ) = None
    alpha: Annotated[Positive, Field(le=1e6)] | None = None
    dtype: Annotated[Literal["real", "complex"], AnyCase] | None = None
    ancillas: Annotated[Positive, Field(le=1e6)] | None = None
    bias: bool | None = None
    init_scale: Positive | None = None
    width: Annotated[Count, Field(le=2**16)] | None = None
    depth: Annotated[Count, Field(le=256)] | None = None
    heads: Count | None = None
    determinants: Annotated[Count, Field(le=1024)] | None = None
    full_determinant: bool | None = None
    pretrain_steps: Whole | None = None
    leaf_rank: Annotated[Count, Field(ge=2, le=64)] | None = None
    merge_rank: Annotated[Count, Field(le=256)] | None = None
    emitted_rank: Annotated[Count, Field(ge=4, le=16)] | None = None
    route: list[Integer] | None = None
    patch: Annotated[list[Count], OneOrMany] | None = None
    factory: Factory | None = None
    args: dict[str, Any] | None = None
    symmetry: Annotated[Literal["none", "translation", "full"], AnyCase] | None = None
    momentum: Annotated[list[Integer], OneOrMany] | None = None
    irrep: Whole | None = None
    spin_flip: Annotated[Integer, Field(ge=-1, le=1)] | None = None
    group: Factory | None = None
    sign_rule: bool | None = None

    @model_validator(mode="after")
    def _factory_with_python(self) -> Self:
        if self.kind == "python" and self.factory is None:
            raise ValueError('is of kind "python", so it needs factory = "file.py:function"')
        return self

    def require_whole_heads(self) -> None:
        """Refuse attention whose heads would differ in width."""
        if self.heads and self.width and self.width % self.heads:
            raise InputError(f"model.heads = {self.heads} must divide model.width = {self.width}.")


class Sampler(Table):
    """`[sampler]`"""

    keys_by_kind: ClassVar = {
        "metropolis": {
            "rule",
            "n_samples",
            "n_chains",
            "sweep_size",
            "n_discard",
            "n_burn_in",
            "power",
            "n_systems",
            "reuse_ess",
            "max_reuses",
            "n_replicas",
        }
    }

    kind: Annotated[Literal["metropolis", "exact"], AnyCase] | None = None
    rule: (
        Annotated[
            Literal["flip", "exchange", "site", "hop", "excitation", "gaussian", "langevin", "su2"],
            AnyCase,
        ]
        | None
    ) = None
    n_samples: Count | None = None
    n_chains: Count | None = None
    sweep_size: Count | None = None
    n_discard: Annotated[Whole, Field(le=10**7)] | None = None
    n_burn_in: Annotated[Whole, Field(le=10**7)] | None = None
    power: Annotated[float, Field(gt=0, le=2)] | None = None
    reuse_ess: Annotated[float, Field(ge=0, le=1)] | None = None
    max_reuses: Count | None = None
    n_systems: Count | None = None
    n_replicas: Annotated[Count, Field(le=256)] | None = None


Shape = Literal["cosine", "linear", "exponential"]


class Ramp(Table):
    """A schedule from `start` to `end`, over `steps` or else over a `share` of the run."""

    kind: Annotated[Shape, AnyCase]
    start: NonNegative
    end: NonNegative
    steps: Count | None = None
    share: Annotated[Positive, Field(le=1)] | None = None

    @model_validator(mode="after")
    def _exponential_stays_positive(self) -> Self:
        if self.kind == "exponential" and not (self.start and self.end):
            raise ValueError("is exponential, so 'start' and 'end' must be above 0")
        return self


class InverseTime(Table):
    """The schedule start / (1 + step / delay)."""

    kind: Annotated[Literal["inverse_time"], AnyCase]
    start: NonNegative
    delay: Positive


Scheduled: Any = by_kind(
    dict.fromkeys(("cosine", "linear", "exponential"), Ramp) | {"inverse_time": InverseTime},
    plain=NonNegative,
)


class Optimizer(Table):
    """`[optimizer]`"""

    keys_by_kind: ClassVar = {
        "sr": {
            *("diag_shift", "diag_scale", "momentum", "max_step"),
            *("qgt", "solver", "mode", "tolerance", "max_iterations"),
        },
        "kfac": {
            "diag_shift",
            "momentum",
            "max_step",
            "mode",
            "decay",
            "inversion_interval",
            "refinements",
        },
        "gauss_newton": {"diag_shift", "decay", "max_step"},
        "sgd": {"momentum"},
    }

    kind: Annotated[Literal["sr", "kfac", "gauss_newton", "adam", "sgd"], AnyCase] | None = None
    learning_rate: Scheduled | None = None
    diag_shift: Scheduled | None = None
    diag_scale: Scheduled | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    max_step: NonNegative | None = None
    qgt: (
        Annotated[Literal["auto", "on_the_fly", "dense", "pytree", "sample_space"], AnyCase] | None
    ) = None
    solver: Annotated[Literal["auto", "cholesky", "pinv", "cg"], AnyCase] | None = None
    mode: Annotated[Literal["auto", "real", "complex", "holomorphic"], AnyCase] | None = None
    tolerance: Positive | None = None
    max_iterations: Count | None = None
    decay: Annotated[float, Field(ge=0, lt=1)] | None = None
    inversion_interval: Count | None = None
    refinements: Annotated[Whole, Field(le=1000)] | None = None
    temperature: Scheduled | None = None
    step_ess: Annotated[float, Field(ge=0, lt=1)] | None = None
    member_weights: list[NonNegative] | None = None
    clip: NonNegative | None = None


class Stage(Table):
    """One of `[[stages]]`. Its keys go over those of the tables of the same names."""

    optimizer: Optimizer | None = None
    sampler: Sampler | None = None
    run: Run | None = None
    stop: Stop | None = None
    fit: Fit | None = None


class Config(Table):
    """The whole file."""

    seed: Whole = 0
    output: FilePath | None = None
    system: SystemTable
    model: Model = Model()
    sampler: Sampler = Sampler()
    optimizer: Optimizer = Optimizer()
    run: Run = Run()
    measure: Measure = Measure()
    stop: Stop | None = None
    fit: Fit | None = None
    scan: Scan | None = None
    stages: Annotated[list[Stage], Field(min_length=1, max_length=100)] | None = None

    @model_validator(mode="after")
    def _one_sequence(self) -> Self:
        if self.stages and (self.scan or self.fit):
            raise ValueError("[[stages]] go with no [scan], and take a [fit] only inside a stage")
        if any(stage.run and stage.run.init_from for stage in self.stages or ()):
            raise ValueError("a stage starts from the one before: set init_from in [run] instead")
        return self
