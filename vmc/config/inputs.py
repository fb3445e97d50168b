"""The files that a config names. Rank 0 reads them for all."""

from pathlib import Path
from typing import Any, NamedTuple

from vmc.config import schema
from vmc.errors import InputError
from vmc.io.edge_list import EdgeList, read_edge_list
from vmc.io.factories import factory_path
from vmc.io.text import read_text
from vmc.parallel.world import World


class Inputs(NamedTuple):
    """The contents of those files."""

    edges: EdgeList | None
    sources: dict[str, str]
    """The text of each factory's file."""
    reference: Any = None
    """The `VariationalState` that `measure.fidelity_with` names."""


def read_inputs(config: schema.Config, ranks: World) -> Inputs:
    """Return the same contents on every rank, or raise the same error."""
    edges, sources, _ = ranks.from_root(lambda: _read(config))
    return Inputs(edges and EdgeList(*edges), sources)


def _read(config: schema.Config) -> Inputs:
    edges, lattice = None, getattr(config.system, "lattice", None)
    if isinstance(lattice, schema.EdgeLattice):
        edges = read_edge_list(Path(lattice.file), lattice.n_sites)
        if edges.n_sites > schema.MAX_SITES:
            raise InputError(f"{lattice.file}: more sites than the limit of {schema.MAX_SITES:,}.")
    owners = config.system, config.system.dissipation, config.model
    factories = [getattr(owner, "factory", None) for owner in owners]
    factories += [config.model.group, *(config.measure.operators or {}).values()]
    return Inputs(edges, {f: read_text(factory_path(f)) for f in factories if f})
