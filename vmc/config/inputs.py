"""The files that a config names. Rank 0 reads them for all."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmc.config import schema
from vmc.config.system_tables import MAX_SITES, EdgeLattice
from vmc.errors import InputError
from vmc.io import geometry
from vmc.io.edge_list import EdgeList, read_edge_list
from vmc.io.factories import factory_path
from vmc.io.journal import Journal
from vmc.io.text import read_text
from vmc.parallel.world import World


class Inputs(NamedTuple):
    """The contents of those files."""

    contents: Any
    """What the system's own file holds: edges, integrals or nuclei."""
    sources: dict[str, str]
    """The text of each factory's file."""
    reference: Any = None
    """The `VariationalState` that `measure.fidelity_with` names."""

    teacher: Any = None
    """The `VariationalState` that `fit.data` names."""
    callbacks: Sequence[Any] = ()
    """Those that are given in Python."""
    journal: Journal = Journal()
    """For the work before the first step."""
    is_warm: bool = False
    """Whether the run starts from the parameters of another."""
    n_ranks: int = 1
    """Those of this job, or of the one that is planned for."""

    @property
    def digest(self) -> bytes:
        """Of the numbers in `contents`, however the file spells them."""
        if hasattr(self.contents, "tobytes"):
            return hashlib.sha256(self.contents.tobytes()).digest()
        total = hashlib.sha256()
        for name, part in self.contents._asdict().items() if self.contents else ():
            if name not in ("names", "first_label", "charge", "spin"):
                total.update(part.tobytes() if hasattr(part, "tobytes") else repr(part).encode())
        return total.digest()


def read_inputs(config: schema.Config, ranks: World) -> Inputs:
    """Return the same contents on every rank, or raise the same error."""
    owners = config.system, config.system.dissipation, config.model
    factories = [getattr(owner, "factory", None) for owner in owners]
    factories += [config.model.group, *(config.measure.operators or {}).values()]
    factories += config.run.callbacks or []
    sources = ranks.from_root(lambda: {f: read_text(factory_path(f)) for f in factories if f})
    return Inputs(
        _contents(config.system, ranks), sources, is_warm=config.run.init_from is not None
    )


def with_stated_electrons(system: Any, inputs: Inputs) -> Any:
    """Fill in a molecule's charge and spin from its file, unless `[system]` has its own."""
    if not isinstance(stated := inputs.contents, geometry.Geometries):
        return system
    system = system.filled(charge=stated.charge or 0)
    # With another charge, the file's multiplicity is that of another molecule.
    return system.filled(spin=stated.spin) if system.charge == (stated.charge or 0) else system


def _contents(system: Any, ranks: World) -> Any:
    if isinstance(lattice := getattr(system, "lattice", None), EdgeLattice):
        edges = EdgeList(
            *ranks.from_root(lambda: read_edge_list(Path(lattice.file), lattice.n_sites))
        )
        if edges.n_sites > MAX_SITES:
            raise InputError(f"{lattice.file}: more sites than the limit of {MAX_SITES:,}.")
        return edges
    if getattr(system, "atoms", None):
        return geometry.from_config(system.atoms, system.unit)
    file = getattr(system, "file", None)
    text = ranks.from_root(lambda: read_text(Path(file))) if file else ""
    if system.kind == "couplings":
        return _records(system, text)
    if file is None:
        return None
    if system.kind == "molecule":
        return geometry.from_xyz(text, system.file, system.unit)
    # NumPy loads only now, and finds the threads chosen.
    from vmc.io.fcidump import read_fcidump

    return read_fcidump(text, system.file)


def _records(system: Any, text: str) -> Any:
    from vmc.io.couplings import Records, from_record, read_couplings

    if system.inline:
        return Records([from_record(system.inline, "system")])
    records = read_couplings(text, system.file).records
    if system.record is not None and system.record >= len(records):
        raise InputError(f"system.record: {system.file} has the records 0 to {len(records) - 1}.")
    return Records(records if system.record is None else [records[system.record]])
