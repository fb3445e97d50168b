"""The `[system]` table of each kind."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vmc.config.fields import (
    AnyCase,
    Count,
    Factory,
    FilePath,
    Integer,
    NonNegative,
    OneOrMany,
    Table,
    Whole,
    by_kind,
)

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


# A variance's error holds its fourth power.
Coupling = Annotated[float, Field(ge=-1e50, le=1e50)]
ByOrder = Annotated[list[Coupling], Field(min_length=1, max_length=MAX_ORDERS), OneOrMany]


class RegularLattice(Table):
    """`system.lattice`, built from a unit cell."""

    kind: Annotated[
        Literal["chain", "square", "cubic", "triangular", "honeycomb", "kagome"], AnyCase
    ]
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

    kind: Annotated[Literal["edges"], AnyCase]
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
    """What the models on a lattice share."""

    lattice: by_kind(dict.fromkeys(_LATTICES, RegularLattice) | {"edges": EdgeLattice})  # type: ignore[valid-type]


class Heisenberg(LatticeSystem):
    """`[system]` for the Heisenberg model."""

    kind: Annotated[Literal["heisenberg"], AnyCase]
    j: ByOrder = Field(default=[1.0])
    total_sz: float | None = None
    sign_rule: bool = True


class Ising(LatticeSystem):
    """`[system]` for the Ising model in a transverse field."""

    kind: Annotated[Literal["ising"], AnyCase]
    j: ByOrder = Field(default=[1.0])
    h: Coupling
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

    kind: Annotated[Literal["python"], AnyCase]
    factory: Factory
    args: dict[str, Any] | None = None


class FromCouplings(AnySystem):
    """`[system]` for spins with any couplings: a file, or the keys of one record."""

    kind: Annotated[Literal["couplings"], AnyCase]
    file: FilePath | None = None
    record: Whole | None = None
    n_sites: Count | None = None
    exchange: list[Any] | None = None
    J: list[Any] | None = None
    field: Any = None
    walkers: Annotated[Literal["basis", "su2"], AnyCase] | None = None
    total_sz: float | None = None

    @property
    def inline(self) -> dict[str, Any]:
        """The record that the table itself holds."""
        return self.model_dump(include={"n_sites", "exchange", "J", "field"}, exclude_none=True)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) != bool(self.inline):
            raise ValueError("needs either a file, or n_sites with exchange or J, and not both")
        return self


class Hubbard(LatticeSystem):
    """`[system]` for the Hubbard model."""

    kind: Annotated[Literal["hubbard"], AnyCase]
    t: ByOrder = Field(default=[1.0])
    u: Coupling
    n_up: Whole
    n_down: Whole


class Spinless(LatticeSystem):
    """`[system]` for the t-V model."""

    kind: Annotated[Literal["tv"], AnyCase]
    t: ByOrder = Field(default=[1.0])
    v: ByOrder
    n_fermions: Count


class FromIntegrals(AnySystem):
    """`[system]` for an FCIDUMP file."""

    kind: Annotated[Literal["fcidump"], AnyCase]
    file: FilePath


def _unit(name: Any) -> Any:
    spellings = {"\u00e5ngstr\u00f6m": "angstrom", "angstroms": "angstrom", "bohrs": "bohr"}
    return spellings.get(name, name) if isinstance(name, str) else name


class Molecule(AnySystem):
    """`[system]` for electrons in real space."""

    kind: Annotated[Literal["molecule"], AnyCase]
    atoms: Annotated[list[Any], Field(min_length=1)] | None = None
    unit: Annotated[Literal["bohr", "angstrom"], BeforeValidator(_unit), AnyCase] | None = None
    file: FilePath | None = None
    charge: Integer | None = None
    spin: Integer | None = None
    laplacian: Annotated[Literal["loop", "forward"], AnyCase] | None = None

    @model_validator(mode="after")
    def _nuclei_with_a_unit(self) -> Self:
        if (self.atoms is None) == (self.file is None):
            raise ValueError("needs either atoms or an xyz file, and not both")
        if self.atoms and self.unit is None:
            raise ValueError('has atoms without a unit. Add unit = "bohr" or unit = "angstrom"')
        return self


SystemTable: Any = by_kind(
    {
        "heisenberg": Heisenberg,
        "ising": Ising,
        "couplings": FromCouplings,
        "hubbard": Hubbard,
        "tv": Spinless,
        "fcidump": FromIntegrals,
        "molecule": Molecule,
        "python": PythonSystem,
    }
)
