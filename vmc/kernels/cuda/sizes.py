"""What the CUDA kernels of each shallow model are compiled for."""

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from vmc.kernels.cuda import launch
from vmc.kernels.cuda.compiler import Program
from vmc.kernels.cuda.launch import LANES

# A thread has 255 registers of 4 bytes, and needs about half of them for other things.
_REGISTER_BYTES = 384
# With fewer, multiplying the lanes' shares together would cost more than computing them.
_LEAST_UNITS_PER_LANE = 16
# A team reads adjacent entries of a table, and memory comes in sectors of 32 bytes.
_SMALLEST_TEAM = 4
_USUAL_ACCEPTANCE = 0.2


@dataclass(frozen=True)
class ModelSize(abc.ABC):
    """All that the compiled kernels of a model depend on."""

    model: ClassVar[str]
    """The name of the source."""
    takes_steps: ClassVar[bool] = True
    """Whether it has kernels for any changes, beside those for pairs of flips."""

    is_complex: bool
    n_sites: int
    n_units: int = 0
    n_images: int = 1

    @property
    def dtype(self) -> np.dtype:
        """Of the tables and the ratios."""
        return np.dtype(complex if self.is_complex else float)

    @property
    def n_warps(self) -> int:
        """In the block that takes a walker."""
        return 1

    @property
    def programs(self) -> list[Program]:
        """One for each kind of move that it has kernels for."""
        return [*map(self.program, (False, True) if self.takes_steps else (False,))]

    def program(self, has_steps: bool = False) -> Program:
        """Return the source with these sizes, for pairs of flips or for any changes."""
        shared = {"IS_COMPLEX": self.is_complex, "N_SITES": self.n_sites, "HAS_STEPS": has_steps}
        return Program(
            self.model, tuple((k, int(n)) for k, n in (shared | self._constants).items())
        )

    def work(self, n_walkers: int, n_proposals: int, n_ratios: int) -> launch.LaunchWork:
        """Return the work of a sweep, or of a call for ratios."""
        steps = self._steps(n_proposals + n_ratios, _USUAL_ACCEPTANCE * n_proposals)
        return launch.LaunchWork(n_walkers, self.n_warps, skips_unwanted=n_ratios > 0, **steps)

    def scratch(self, n_walkers: int) -> list[jax.ShapeDtypeStruct]:
        """Return the buffers in which a launch keeps what does not fit in registers."""
        return []

    @property
    def _constants(self) -> dict[str, int]:
        return {}

    @abc.abstractmethod
    def _steps(self, n_moves: int, n_accepted: float) -> dict[str, Any]:
        """Return the fields of `launch.LaunchWork` for one walker."""


class JastrowSize(ModelSize):
    """A lane keeps its share of the fields."""

    model = "jastrow"

    def _steps(self, n_moves: int, n_accepted: float) -> dict[str, Any]:
        return {"cached_steps": n_moves + n_accepted * self.n_sites / LANES}


class RBMSize(ModelSize):
    """A team of lanes keeps the units of an image."""

    model = "rbm"

    @property
    def team(self) -> int:
        """The lanes that share one image of an RBM: a power of two that leaves few lanes idle."""
        by_units = max(self.n_units // _LEAST_UNITS_PER_LANE, _SMALLEST_TEAM)
        by_images = LANES // self.n_images
        return min(2 ** int(math.log2(max(by_units, by_images))), LANES)

    @property
    def n_slots(self) -> int:
        """The numbers that each lane keeps of an RBM: `N_SLOTS` in rbm.cu."""
        n_rounds = math.ceil(self.n_images * self.team / LANES)
        return n_rounds * (math.ceil(self.n_units / self.team) + 1)

    @property
    def fits_in_registers(self) -> bool:
        """Otherwise the slots lie in the card's memory."""
        return self.n_slots * self.dtype.itemsize <= _REGISTER_BYTES

    def scratch(self, n_walkers: int) -> list[jax.ShapeDtypeStruct]:
        shape = (1,) if self.fits_in_registers else (n_walkers, self.n_slots, LANES)
        return [jax.ShapeDtypeStruct(shape, self.dtype)]

    @property
    def _constants(self) -> dict[str, int]:
        counts = {"N_UNITS": self.n_units, "N_IMAGES": self.n_images, "TEAM": self.team}
        return counts | {"IN_REGISTERS": self.fits_in_registers}

    def _steps(self, n_moves: int, n_accepted: float) -> dict[str, Any]:
        return {"cached_steps": self.n_slots * (n_moves + self.n_sites / 2)}
