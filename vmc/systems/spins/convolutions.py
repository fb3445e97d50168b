"""When a CNN is the default for spins, and how large a one a run can afford."""

import math
from typing import Any

from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.capacity import capacity
from vmc.systems.lattices import Lattice

# Up to these sizes a projected RBM is more accurate in equal time. Beyond them, its sites times
# images of parameters take too many steps to learn what a convolution shares.
_RBM_ALWAYS, _RBM_WITH_SIGNS, _RBM_ON_A_CHAIN, _RBM_WITH_FLIPS = 32, 48, 64, 144
_MINUTES_TO_LEARN_SIGNS = 3
_WIDTHS, _STEPS_TO_CONVERGE = (8, 16, 24, 32), 1500


def suits(system: System, run: Any) -> bool:
    """Return whether a CNN should beat an RBM on this system, within this run's budget."""
    lattice, space = system.graph, system.space
    if not (isinstance(lattice, Lattice) and isinstance(space, SpinSpace)) or system.n_levels > 1:
        return False
    if space.total_sz is None:
        return space.size > _RBM_WITH_FLIPS
    if len(lattice.size) == 1:
        return space.size > _RBM_ON_A_CHAIN
    has_time = (run.max_minutes or math.inf) >= _MINUTES_TO_LEARN_SIGNS
    return space.size > (_RBM_WITH_SIGNS if has_time and not system.is_positive else _RBM_ALWAYS)


def ratio_seconds(lattice: Lattice, width: int, depth: int) -> float:
    """Estimate one core's time for the cells that the device computes again after a move."""
    reaches = range(2, 2 * depth + 2)
    cells = sum(math.prod(min(2 * reach + 1, n) for n in lattice.size) for reach in reaches)
    if not capacity().has_local_convolutions:
        cells = len(reaches) * math.prod(lattice.size)
    return cells * width * (7e-11 * 3 ** len(lattice.size) * width + 1e-9)


def n_samples(width: int) -> int:
    """Return a core's samples in a step. A wider network has more directions to tell apart."""
    return 256 if width <= _WIDTHS[0] else 512


def sized(model: Any, system: System, run: Any) -> Any:
    """Return a `[model]` with the widest layers that still leave one rank enough steps."""
    lattice: Any = system.graph
    # Correlations fall slowly along a chain, where depth is cheap.
    depth = min(max(lattice.size[0] // 8, 2), 8) if len(lattice.size) == 1 else 2
    model, n_ratios = model.filled(depth=depth), system.space.size / 2 + system.n_connected
    widths = [capacity().width * width for width in _WIDTHS]

    def step_seconds(width: int) -> float:
        one_ratio = ratio_seconds(lattice, width, model.depth)
        return capacity().step_seconds(
            capacity().n_samples(n_samples(width)) * n_ratios * one_ratio
        )

    allowed = 60 * (run.max_minutes or 0) / _STEPS_TO_CONVERGE
    affordable = [width for width in widths if step_seconds(width) <= allowed]
    return model.filled(width=max(affordable, default=widths[0]))
