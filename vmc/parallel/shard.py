"""How items, such as chains or basis states, are dealt out to the ranks."""

from typing import Any, NamedTuple

import numpy as np


class Shard(NamedTuple):
    """One rank's block of `total` items. All blocks have one length, so the last are padded."""

    total: int
    rank: Any
    """A number, which may be traced. The arrays below then are too."""
    n_ranks: int

    @property
    def size(self) -> int:
        """The length of each rank's block."""
        return -(-self.total // self.n_ranks)

    @property
    def indices(self) -> np.ndarray:
        """The global index of each item. Padding repeats the last one, so it is valid input."""
        return self._positions.clip(max=self.total - 1)

    @property
    def is_real(self) -> np.ndarray:
        """False for padding."""
        return self._positions < self.total

    @property
    def _positions(self) -> np.ndarray:
        return self.rank * self.size + np.arange(self.size)


def with_padding(n_samples: int, n_chains: int, n_ranks: int) -> int:
    """Return the rows that all ranks hold together, those of their padding included."""
    return -(-n_samples * n_ranks * Shard(n_chains, 0, n_ranks).size // n_chains)
