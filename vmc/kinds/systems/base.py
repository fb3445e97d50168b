"""The contract of a kind of system. A kind is its table, and what that builds.

Its keys are its fields, with their limits. `vmc/config/kinds.py` lists all kinds.
"""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, Protocol, Self

from vmc.config.schema import Model
from vmc.config.system_tables import SystemTable
from vmc.parallel.world import World
from vmc.spaces.foreign import netket_hilbert
from vmc.systems.base import System

Sources = Mapping[str, str]
"""The text of each factory's file, by the factory's name in the config."""


class Contents(Protocol):
    """What a system's file holds."""

    def _asdict(self) -> Mapping[str, object]: ...


class SystemKind(SystemTable, abc.ABC):
    """A kind of `[system]`. It needs `build`."""

    energy_unit: ClassVar[str] = "that of the couplings"
    observables_unit: ClassVar[str] = "Pauli matrices, sigma = 2 S"
    _is_in_all_sectors: bool = False

    def read(self, ranks: World) -> Contents | None:
        """Return the same contents of its file on every rank, or raise the same error."""
        return None

    def completed(self, contents: Contents | None) -> Self:
        """Return the table with what its file states."""
        return self

    @abc.abstractmethod
    def build(self, contents: Contents | None, sources: Sources) -> System:
        """Return the closed system. It takes no collective."""

    def build_for(self, model: Model, contents: Contents | None, sources: Sources) -> System:
        """Return the same, unless what the user has set of `[model]` bears on it."""
        return self.build(contents, sources)

    def in_all_sectors(self) -> Self:
        """Return the table of a system whose wanted state need not be its ground state."""
        table = self.model_copy()
        table._is_in_all_sectors = True
        return table

    @property
    def one_sector(self) -> bool:
        """Whether a state of each multiplet is enough."""
        return self.n_states == 1 and self.dissipation is None and not self._is_in_all_sectors


def offered(system: System) -> dict[str, Callable[[], object]]:
    """Return what a user's factory gets if it has a parameter of that name."""
    space = system.physical_space
    names = [name for name in ("n_up", "n_down", "charges") if hasattr(space, name)]
    return {
        "n_sites": lambda: space.size,
        "hilbert": lambda: system.given_hilbert or netket_hilbert(space),
        **{name: functools.partial(getattr, space, name) for name in names},
    }
