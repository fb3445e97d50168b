"""Results that take the means of several estimators together, so that their errors do too."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import fixed
from vmc.measure.passes import SampleRows
from vmc.wavefunction.psi import Wavefunction

OfMeans = Callable[[np.ndarray], np.ndarray]
Entry = Callable[[Blocks], dict[str, Json]]
"""Returns one result."""


class Channels(Protocol):
    """The part of an `Estimator` that runs on the samples."""

    @property
    def n_channels(self) -> int:
        """The width of `channels`."""

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        """Return [n, channels]."""


class Joint(struct.PyTreeNode):
    """The channels of some parts side by side, and a function for each result."""

    parts: tuple[Any, ...]
    names: tuple[str, ...] = fixed()
    entries: tuple[Entry, ...] = fixed()
    diagonal_names: tuple[str, ...] = fixed()

    @property
    def n_channels(self) -> int:
        """Those of all parts."""
        return sum(part.n_channels for part in self.parts)

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        return jnp.hstack([part.channels(psi, rows) for part in self.parts])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        return {name: entry(blocks) for name, entry in zip(self.names, self.entries, strict=True)}


class Joining:
    """Collects the parts of a `Joint`."""

    def __init__(self) -> None:
        self._parts = list[Channels]()

    def add(self, part: Channels, shaped: OfMeans = lambda means: means) -> OfMeans:
        """Add a part, and return what takes its means from those of all."""
        first = sum(each.n_channels for each in self._parts)
        self._parts.append(part)
        return lambda means: shaped(means[first : first + part.n_channels])

    def joint(self, entries: Mapping[str, Entry], diagonal: tuple[str, ...] = ()) -> Joint:
        """Return the estimator. The `diagonal` results depend on the configurations alone."""
        kept = tuple(name for name in entries if name in diagonal)
        return Joint(tuple(self._parts), tuple(entries), tuple(entries.values()), kept)
