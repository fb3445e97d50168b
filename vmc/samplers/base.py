"""The contract of a sampler."""

from typing import Protocol

import numpy as np
from flax import struct
from jax import Array

from vmc.parallel.communicator import Communicator, PyTree
from vmc.spaces.base import Space
from vmc.stats import Stats, Total
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction


class SamplerState(struct.PyTreeNode):
    """This rank's `Shard` of the chains: every leaf has one row for each."""

    walkers: Array
    acceptance: Array
    """The share of proposals accepted in the last batch."""
    diagonal: "SamplerState | None" = None
    """For a density matrix: the chains on its diagonal."""
    tuning: Array | None = None
    """The widths or shares of a rule's moves. They follow from all chains, so all rows agree."""
    replicas: PyTree = None
    """For replica exchange: the hotter walkers, and their ladder."""
    kept: PyTree = None
    """Where samples are reused: the last batch that was drawn."""

    def metrics(self) -> dict[str, Array]:
        """Return vectors for each chain, whose means are logged."""
        parts = (part.metrics() for part in (self.replicas, self.kept) if part is not None)
        return {name: rows for part in parts for name, rows in part.items()}

    def worn_out(self) -> "SamplerState":
        """Return the state from which the next batch is drawn anew."""
        if self.kept is None:
            return self
        return self.replace(kept=self.kept._replace(uses_left=0 * self.kept.uses_left))


class Sampler(Protocol):
    """Draws batches. Its randomness depends on the key and the chain's global index alone."""

    @property
    def space(self) -> Space:
        """Where the walkers live."""

    @property
    def n_chains(self) -> int:
        """The number of chains over all ranks."""

    @property
    def n_samples(self) -> int:
        """The size of a batch over all ranks."""

    @property
    def burn_in_batches(self) -> int:
        """How many batches to discard after `init`."""

    @property
    def is_exact(self) -> bool:
        """Whether a batch has no sampling error."""

    def for_measuring(self) -> "Sampler":
        """Return the sampler for final results, which goes on from the same state."""

    def of_member(self, state: SamplerState, index: int) -> tuple["Sampler", SamplerState | None]:
        """Return the chains on which one member's observables are measured, if they persist."""

    def batches_for(self, n_samples: int) -> int:
        """Return how many batches make a measurement with at least this many samples."""

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        """Return this rank's starting walkers."""

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the advanced chains and this rank's part of a batch."""

    def statistics(self, values: np.ndarray, weights: np.ndarray, total: Total) -> Stats:
        """Summarise one member's local values, given this rank's as [chains, length]."""
