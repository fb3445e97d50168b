"""The kind of system for atoms and molecules in real space."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vmc.config.fields import AnyCase, FilePath, Integer, NonNegative
from vmc.io.geometry import Geometries, from_config, from_xyz
from vmc.io.text import Json, read_text
from vmc.kinds.systems.base import Contents, Sources, SystemKind
from vmc.parallel.world import World
from vmc.systems.molecules.system import MAX_ELECTRONS, Molecule, molecule


def _unit(name: object) -> object:
    spellings = {"\u00e5ngstr\u00f6m": "angstrom", "angstroms": "angstrom", "bohrs": "bohr"}
    return spellings.get(name, name) if isinstance(name, str) else name


class MoleculeKind(SystemKind):
    """Electrons in real space."""

    energy_unit: ClassVar = "hartree, with the nuclei's repulsion"
    observables_unit: ClassVar = "atomic units; spin_squared is S (S + 1)"

    atoms: Annotated[list[Json], Field(min_length=1)] | None = None
    """Entries [element, x, y, z], or a list of such geometries. Beyond Kr, they need `ecp`."""
    unit: Annotated[Literal["bohr", "angstrom"], BeforeValidator(_unit), AnyCase] | None = None
    """The unit of the positions."""
    file: FilePath | None = None
    """An xyz file, in place of `atoms`."""
    charge: Integer | None = None
    """If left out, that of the xyz file's comment, or 0."""
    spin: Integer | None = None
    """N_up - N_down. If left out, it follows from the xyz file's comment, or is found."""
    total_spin: Annotated[NonNegative, Field(le=MAX_ELECTRONS, multiple_of=0.5)] | None = None
    """Holds all states at this S."""
    ecp: Annotated[Literal["ccecp"], AnyCase] | None = None
    """The pseudopotentials."""
    laplacian: Annotated[Literal["loop", "forward"], AnyCase] | None = None
    """Without a kernel for it: `loop`, which compiles sooner, or `forward`."""

    @model_validator(mode="after")
    def _nuclei_with_a_unit(self) -> Self:
        if (self.atoms is None) == (self.file is None):
            raise ValueError("needs either atoms or an xyz file, and not both")
        if self.atoms and self.unit is None:
            raise ValueError('has atoms without a unit. Add unit = "bohr" or unit = "angstrom"')
        spin, total = self.spin, self.total_spin
        if spin is not None and total is not None and abs(spin) != 2 * total:
            raise ValueError("has a total_spin, which fixes spin at twice that. Remove spin")
        return self

    @property
    def has_its_spin(self) -> bool:
        """Whether a key fixes N_up - N_down."""
        return self.spin is not None or self.total_spin is not None

    def read(self, ranks: World) -> Geometries:
        if (file := self.file) is None:
            return from_config(self.atoms or [], str(self.unit))
        return from_xyz(ranks.from_root(lambda: read_text(Path(file))), file, self.unit)

    def completed(self, contents: Contents | None) -> Self:
        """Take the charge and the spin of the file, unless the table has its own."""
        assert isinstance(contents, Geometries)
        stated = contents.charge or 0
        # With another charge, the file's multiplicity is that of another molecule.
        takes_its_spin = self.charge in (None, stated) and self.total_spin is None
        spin = contents.spin if takes_its_spin and self.spin is None else self.spin
        return self.updated(charge=stated if self.charge is None else self.charge, spin=spin)

    def build(self, contents: Contents | None, sources: Sources) -> Molecule:
        assert isinstance(contents, Geometries)
        keys = self.model_dump(include={"spin", "total_spin", "laplacian"})
        return molecule(contents, self.charge or 0, has_cores=bool(self.ecp), **keys)
