"""How well the ranks of a job can divide a step, by estimates that need no run."""

from typing import NamedTuple

from vmc.kinds.optimizers import Demands
from vmc.parallel import devices
from vmc.parallel.costs import seconds
from vmc.parallel.shard import Shard


class Sharing(NamedTuple):
    """A step on so many ranks."""

    n_ranks: int
    n_chains: int
    """What the ranks divide: the chains, or the rows of an exact sum or of a fit."""
    sample_seconds: float
    """The seconds of a step on one rank, without its solve."""
    solve: Demands

    @property
    def n_idle_ranks(self) -> int:
        """The ranks that get no chain."""
        return self.n_ranks - -(-self.n_chains // self._chains_of_a_rank)

    @property
    def seconds_alone(self) -> float:
        """The seconds of a step on one rank."""
        return self.sample_seconds + seconds(self.solve.alone, devices.planned())

    @property
    def speed_up(self) -> float:
        """How many times as fast a step is as on one rank."""
        shared = self.sample_seconds * self._chains_of_a_rank / self.n_chains
        return self.seconds_alone / (shared + seconds(self.solve.shared, devices.planned()))

    @property
    def divided_share(self) -> float:
        """The f of Amdahl's law, speed-up = 1 / (1 - f + f / ranks)."""
        return max((1 - 1 / self.speed_up) / (1 - 1 / self.n_ranks), 0.0)

    @property
    def _chains_of_a_rank(self) -> int:
        return Shard(self.n_chains, 0, self.n_ranks).size


def counts_for(n_ranks: int, n_chains: int, n_samples: int) -> tuple[int, int]:
    """Return more chains, of which every rank gets as many, and about as many samples."""
    n_chains = n_ranks * -(-n_chains // n_ranks)
    return n_chains, n_chains * max(round(n_samples / n_chains), 1)
