"""The kind of system for spins with any couplings: a file, or the keys of one record."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from vmc.config.fields import AnyCase, Count, FilePath, Whole
from vmc.errors import InputError
from vmc.io.couplings import Records, from_record, read_couplings
from vmc.io.text import Json, read_text
from vmc.kinds.systems.base import Contents, Sources, SystemKind
from vmc.parallel.world import World
from vmc.systems.base import System
from vmc.systems.spins.exchange import on_basis_states
from vmc.systems.spins.quaternions import on_quaternions


class CouplingsKind(SystemKind):
    """H = sum_{i<j} S_i J_ij S_j + sum_i h_i S_i."""

    energy_unit: ClassVar = "that of J and the field, which multiply spins S = sigma / 2"

    file: FilePath | None = None
    """A JSON file with one record, or a family of them."""
    record: Whole | None = None
    """Picks one record of that file, counting from 0."""
    n_sites: Count | None = None
    """The number of spins."""
    exchange: list[Json] | None = None
    """Terms [i, j, J], for a number J, a diagonal of three, or a matrix."""
    J: list[Json] | None = None
    """Instead, a dense array [N, N], [N, N, 3] or [N, N, 3, 3]."""
    field: Json = None
    """A number along z, one vector, N numbers along z, or N vectors."""
    walkers: Annotated[Literal["basis", "su2"], AnyCase] | None = None
    """Basis states, or unit quaternions. A family needs the latter."""
    total_sz: float | None = None

    @property
    def inline(self) -> dict[str, Json]:
        """The record that the table itself holds."""
        return self.model_dump(include={"n_sites", "exchange", "J", "field"}, exclude_none=True)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) != bool(self.inline):
            raise ValueError("needs either a file, or n_sites with exchange or J, and not both")
        return self

    def read(self, ranks: World) -> Records:
        if (file := self.file) is None:
            return Records([from_record(self.inline, "system")])
        records = read_couplings(ranks.from_root(lambda: read_text(Path(file))), file).records
        if self.record is not None and self.record >= len(records):
            raise InputError(f"system.record: {file} has the records 0 to {len(records) - 1}.")
        return Records(records if self.record is None else [records[self.record]])

    def build(self, contents: Contents | None, sources: Sources) -> System:
        """Return one system on basis states, unless a family or the config asks for SU(2)."""
        assert isinstance(contents, Records)
        records, is_family = contents.records, len(contents.records) > 1
        if (self.walkers or ("su2" if is_family else "basis")) == "su2":
            if self.total_sz is not None or self.dissipation is not None:
                raise InputError('system.total_sz and dissipation need walkers = "basis".')
            return on_quaternions(records)
        if is_family:
            raise InputError(
                f'system.walkers: a family of {len(records)} needs "su2". Or set system.record.'
            )
        return on_basis_states(records[0], self.total_sz, self.one_sector)
