"""From a `[system]` table and its files to the system."""

import dataclasses
import hashlib
from typing import NamedTuple

from vmc.config import paths
from vmc.config.schema import Config
from vmc.config.sequences import given_tables
from vmc.errors import InputError
from vmc.io.couplings import Records
from vmc.io.factories import call_factory, factory_path
from vmc.io.text import read_text
from vmc.kinds.systems.base import Contents, Sources, SystemKind, offered
from vmc.parallel.world import World
from vmc.systems.base import System
from vmc.systems.steady_states.system import open_system

# How a file spells its system, and what a config may overrule.
_NOT_IN_A_DIGEST = ("names", "first_label", "charge", "spin")


class Inputs(NamedTuple):
    """The files that a config names."""

    contents: Contents | None
    """What the system's own file holds: edges, integrals or nuclei."""
    sources: Sources

    @property
    def digest(self) -> bytes:
        """A hash of the numbers in `contents`, however the file spells them."""
        if isinstance(self.contents, Records):
            return hashlib.sha256(self.contents.tobytes()).digest()
        total = hashlib.sha256()
        for name, part in self.contents._asdict().items() if self.contents else ():
            if name not in _NOT_IN_A_DIGEST:
                total.update(part.tobytes() if hasattr(part, "tobytes") else repr(part).encode())
        return total.digest()


def system_kind(config: Config) -> SystemKind:
    """Return the `[system]` table, with the methods that the registry has given it."""
    assert isinstance(config.system, SystemKind)
    return config.system


def read_inputs(config: Config, ranks: World) -> Inputs:
    """Let rank 0 read the files. All ranks get the same contents, or raise the same error."""
    factories = paths.factories(given_tables(config))
    sources = ranks.from_root(lambda: {name: read_text(factory_path(name)) for name in factories})
    return Inputs(system_kind(config).read(ranks), sources)


def build_system(config: Config, inputs: Inputs) -> System:
    """Return the system of a config. It takes no collective."""
    table = system_kind(config).completed(inputs.contents)
    closed = table.build_for(config.model, inputs.contents, inputs.sources)
    if (rates := table.dissipation) is not None:
        jumps = []
        if rates.factory is not None:
            source = inputs.sources[rates.factory]
            jumps = call_factory(rates.factory, source, rates.args or {}, offered(closed))
        return open_system(closed, rates.decay, rates.pump, rates.dephasing, jumps)
    if table.n_states > closed.space.n_states:
        raise InputError(f"system.n_states: the space has only {closed.space.n_states} states.")
    if config.model.sign_rule is False and closed.sign_rule is not None:
        note = "model.sign_rule is false, so the model has to learn those signs."
        closed = dataclasses.replace(
            closed, is_positive=False, sign_rule=None, notes=[*closed.notes, note]
        )
    return dataclasses.replace(closed, n_levels=table.n_states)
