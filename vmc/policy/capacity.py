"""How much more a device affords than one core. The defaults are scaled by it.

No default depends on the rank count, or on which card it is: those for a GPU fill one H100.
"""

from typing import NamedTuple

from vmc.parallel import devices


class Capacity(NamedTuple):
    """A device's limits, and factors on one core's samples, width, units and patience."""

    samples: int = 1
    most_chains: int = 256
    width: int = 1
    """For the layers of a deep network."""
    units: int = 1
    """For the hidden units of an RBM, over all its images."""
    patience: int = 1
    """For the steps of a run that sets no budget."""
    block_samples: int = 512
    """In a block of a large batch. Beyond so many, SR's solve takes most of a step."""
    most_samples_in_a_whole_solve: int = 1024
    """The most that a default draws, so that only a batch that a user enlarges is cut."""
    minutes_of_a_resnet: float = 18_000
    """The least `run.max_minutes` for a default resnet: it needs 1,000 steps to pass a CNN."""

    def n_samples(self, on_a_core: int) -> int:
        """Return the default samples in a step."""
        return min(self.samples * on_a_core, _MOST_SAMPLES)


# Beyond this, SR's solve, which grows with the cube of the samples, takes most of a step.
_MOST_SAMPLES = 4096

_CORE = Capacity()
_CARD = Capacity(
    # A warp follows each chain, and an H100 runs some 2,000 to 4,000 warps at once.
    samples=8,
    # Chains run side by side for free, but the samples of one chain come one after the other.
    most_chains=2**16,
    # Eight times the samples tell four times the parameters apart.
    width=2,
    units=4,
    patience=2,
    block_samples=_MOST_SAMPLES,
    most_samples_in_a_whole_solve=_MOST_SAMPLES,
    minutes_of_a_resnet=4,
)


def capacity() -> Capacity:
    """Return the capacity of the device that is planned for."""
    return _CARD if devices.planned().is_gpu else _CORE
