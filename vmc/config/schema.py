"""Every key of the config file."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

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
)
from vmc.config.measure_table import Measure
from vmc.config.run_table import Run

MAX_SITES = 20_000
MAX_ORDERS = 64
MAX_STATES = 32
# Axes, and sites in a cell.
_LATTICES = {
    "chain": (1, 1),
    "square": (2, 1),
    "cubic": (3, 1),
    "triangular": (2, 1),
    "honeycomb": (2, 2),
    "kagome": (2, 3),
}


def _by_kind(tables: dict[str, Any], plain: Any = None) -> Any:
    """Return the type of a table that its `kind` selects, or else of a `plain` value."""

    def kind_of(value: Any) -> str | None:
        if not isinstance(value, dict | Table):
            return None if plain is None else "<plain>"
        kind = value.get("kind") if isinstance(value, dict) else getattr(value, "kind", None)
        return None if kind is None else f"<{str(kind).strip().lower()}>"

    choices = tables if plain is None else tables | {"plain": plain}
    first, *rest = (Annotated[table, Tag(f"<{kind}>")] for kind, table in choices.items())
    for choice in rest:
        first |= choice
    return Annotated[first, Discriminator(kind_of)]


class RegularLattice(Table):
    """`system.lattice`, built from a unit cell."""

    kind: Annotated[str, AnyCase]
    size: Annotated[list[Count], OneOrMany]
    periodic: Annotated[list[bool], OneOrMany] = Field(default=[True])

    @model_validator(mode="after")
    def _one_entry_for_each_axis(self) -> Self:
        n_axes, cell = _LATTICES[self.kind]
        for key in ("size", "periodic"):
            values = getattr(self, key)
            if len(values) not in (1, n_axes):
                raise ValueError(
                    f"is a {self.kind} lattice: '{key}' needs {n_axes} entries, or one for all axes"
                )
            values[:] = values * (n_axes // len(values))
        if not 2 <= (n_sites := cell * math.prod(self.size)) <= MAX_SITES:
            raise ValueError(f"has {n_sites:,} sites, but 'size' must give from 2 to {MAX_SITES:,}")
        return self


class EdgeLattice(Table):
    """`system.lattice`, read from an edge list."""

    kind: Annotated[str, AnyCase]
    file: FilePath
    n_sites: Annotated[Count, Field(le=MAX_SITES)] | None = None


class Dissipation(Table):
    """`[system.dissipation]`: the rate of each jump on every site, and a user's own jumps."""

    decay: NonNegative = 0.0
    pump: NonNegative = 0.0
    dephasing: NonNegative = 0.0
    factory: Factory | None = None
    args: dict[str, Any] | None = None


class AnySystem(Table):
    """What all systems share."""

    kind: Annotated[str, AnyCase]
    n_states: Annotated[Count, Field(le=MAX_STATES)] = 1
    dissipation: Dissipation | None = None

    @model_validator(mode="after")
    def _one_steady_state(self) -> Self:
        if self.dissipation and (self.n_states > 1 or getattr(self, "total_sz", None) is not None):
            raise ValueError("asks for a steady state, so remove n_states and total_sz")
        return self


class LatticeSystem(AnySystem):
    """What the spin models share."""

    lattice: _by_kind(dict.fromkeys(_LATTICES, RegularLattice) | {"edges": EdgeLattice})  # type: ignore[valid-type]
    j: Annotated[list[float], Field(min_length=1, max_length=MAX_ORDERS), OneOrMany] = Field(
        default=[1.0]
    )


class Heisenberg(LatticeSystem):
    """`[system]` for the Heisenberg model."""

    total_sz: float | None = None
    sign_rule: bool = True


class Ising(LatticeSystem):
    """`[system]` for the Ising model in a transverse field."""

    h: float
    total_sz: float | None = None

    @model_validator(mode="after")
    def _no_sector(self) -> Self:
        if self.total_sz is not None:
            raise ValueError(
                "sets total_sz, which the transverse field does not conserve. Remove it"
            )
        return self


class PythonSystem(AnySystem):
    """`[system]` for a NetKet operator."""

    factory: Factory
    args: dict[str, Any] | None = None


class Model(Table):
    """`[model]`"""

    keys_by_kind: ClassVar = {
        "rbm": {"alpha", "dtype", "bias", "init_scale"},
        "density_rbm": {"alpha", "ancillas", "init_scale"},
        "jastrow": {"dtype", "init_scale"},
        "cnn": {"dtype", "width", "depth"},
        "vit": {"dtype", "width", "depth", "heads", "patch"},
        "python": {"factory", "args"},
    }

    kind: (
        Annotated[Literal["rbm", "jastrow", "cnn", "vit", "density_rbm", "python"], AnyCase] | None
    ) = None
    alpha: Annotated[Positive, Field(le=1e6)] | None = None
    dtype: Annotated[Literal["real", "complex"], AnyCase] | None = None
    ancillas: Annotated[Positive, Field(le=1e6)] | None = None
    bias: bool | None = None
    init_scale: Positive | None = None
    width: Annotated[Count, Field(le=2**16)] | None = None
    depth: Annotated[Count, Field(le=256)] | None = None
    heads: Count | None = None
    patch: Annotated[list[Count], OneOrMany] | None = None
    factory: Factory | None = None
    args: dict[str, Any] | None = None
    symmetry: Annotated[Literal["none", "translation", "full"], AnyCase] | None = None
    momentum: Annotated[list[Integer], OneOrMany] | None = None
    irrep: Whole | None = None
    spin_flip: Annotated[Integer, Field(ge=-1, le=1)] | None = None
    group: Factory | None = None

    @model_validator(mode="after")
    def _factory_with_python(self) -> Self:
        if self.kind == "python" and self.factory is None:
            raise ValueError('is of kind "python", so it needs factory = "file.py:function"')
        return self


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
        }
    }

    kind: Annotated[Literal["metropolis", "exact"], AnyCase] = "metropolis"
    rule: Annotated[Literal["flip", "exchange", "site"], AnyCase] | None = None
    n_samples: Count | None = None
    n_chains: Count | None = None
    sweep_size: Count | None = None
    n_discard: Whole | None = None
    n_burn_in: Whole | None = None
    power: Annotated[float, Field(gt=0, le=2)] | None = None
    n_replicas: Literal[1] = 1


class Ramp(Table):
    """A schedule from `start` to `end`, over `steps` or else over the whole run."""

    kind: Annotated[str, AnyCase]
    start: NonNegative
    end: NonNegative
    steps: Count | None = None

    @model_validator(mode="after")
    def _exponential_stays_positive(self) -> Self:
        if self.kind == "exponential" and not (self.start and self.end):
            raise ValueError("is exponential, so 'start' and 'end' must be above 0")
        return self


class InverseTime(Table):
    """The schedule start / (1 + step / delay)."""

    kind: Annotated[str, AnyCase]
    start: NonNegative
    delay: Positive


Scheduled: Any = _by_kind(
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
    clip: NonNegative | None = None


class Config(Table):
    """The whole file."""

    seed: Whole = 0
    output: FilePath | None = None
    system: _by_kind({"heisenberg": Heisenberg, "ising": Ising, "python": PythonSystem})  # type: ignore[valid-type]
    model: Model = Model()
    sampler: Sampler = Sampler()
    optimizer: Optimizer = Optimizer()
    run: Run = Run()
    measure: Measure = Measure()
