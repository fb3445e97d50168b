"""The defaults of a spectrum: as large a basis as its time gives enough samples for."""

import math
from typing import NamedTuple

from vmc.parallel import devices
from vmc.parallel.costs import Work, seconds
from vmc.systems.base import System
from vmc.systems.excitations import Excitations

MOST_OPERATORS = 1024
_USUAL_OPERATORS = 32, 224
# Of all momenta's matrices together. Each is kept for two dozen blocks of samples.
_USUAL_ENTRIES, MOST_ENTRIES = 2**19, 2**22
_SAMPLES_OF_AN_OPERATOR = 200
_MOST_STATES_IN_A_TABLE, _SHARE_OF_A_TABLE = 2**20, 0.25
# With less, compiling would take most of the time.
_LEAST_SECONDS = 30.0
# Beside the model, as a share of what goes with a ratio: a product of levels, and a site's level
# in a configuration that has to be written out.
_RATIOS_IN_A_PRODUCT, _RATIOS_IN_A_LEVEL = 0.01, 0.01


class Costs(NamedTuple):
    """What one rank takes, in seconds."""

    sample: float
    """A sample of training, with its local energy."""
    amplitude: float
    """One whole evaluation of the model."""


class Basis(NamedTuple):
    """The sizes of a sampled spectrum."""

    size: int
    n_exchanges: int
    is_tabulated: bool
    n_samples: int
    """Those that the time affords, by the cost model."""


def usual_seconds(of_the_run: float) -> float:
    """Return the time of a spectrum whose config gives no minutes."""
    return max(of_the_run / 2, _LEAST_SECONDS)


def basis(
    system: System,
    excitations: Excitations,
    costs: Costs,
    time: float,
    size: int | None = None,
    n_exchanges: int | None = None,
) -> Basis:
    """Fill in the sizes that are None. Exchanges come first, as no products replace them."""
    n_momenta, count = len(excitations.momenta), system.space.n_states
    is_tabulated = count <= min(_MOST_STATES_IN_A_TABLE, _SHARE_OF_A_TABLE * time / costs.amplitude)
    fewest, most = _USUAL_OPERATORS
    most = max(min(most, math.isqrt(_USUAL_ENTRIES // n_momenta)), fewest)
    sizes = [size] if size else [*range(most, fewest, -16), fewest]

    def afforded(size: int, n_exchanges: int) -> Basis:
        each = _sample_seconds(system, excitations, costs, size, n_exchanges, is_tabulated)
        return Basis(size, n_exchanges, is_tabulated, int(time / each))

    every = min(excitations.most_exchanges, 2 * sizes[0] // 3)
    choices = [every, *(k for k in (64, 32, 16, 8, 4) if k < every), 0]
    for exchanges in choices if n_exchanges is None else [n_exchanges]:
        fitting = [each for each in sizes if 2 * each // 3 >= exchanges] or sizes[:1]
        for found in (afforded(each, exchanges) for each in fitting):
            if found.n_samples >= _SAMPLES_OF_AN_OPERATOR * found.size:
                return found
    return found


def _sample_seconds(
    system: System,
    excitations: Excitations,
    costs: Costs,
    size: int,
    n_exchanges: int,
    is_tabulated: bool,
) -> float:
    n_near, n_cells = 1 + system.n_connected, excitations.n_cells
    # The seeds of a diagonal probe share the changes of H. About half of any are open.
    n_changes = n_cells * (n_exchanges + 1)
    if excitations.is_diagonal:
        n_changes = min(n_changes - n_cells, 2 * system.n_connected)
    n_amplitudes = n_near * (1 + n_changes / 2)
    # Each operator's factors are changed by the terms around two or three sites.
    n_products = n_cells * size * 12 * n_near / system.space.size
    if not excitations.is_diagonal:
        n_products += 8 * n_near * n_changes
    work = Work(
        ratios=_RATIOS_IN_A_PRODUCT * n_products,
        matrix_flops=16 * len(excitations.momenta) * size * (size + n_cells),
    )
    # A kernel's ratio takes about as long as any other of a sample's moves and matrix elements.
    amplitude = costs.sample / (n_near + system.space.size)
    if is_tabulated or not excitations.keeps_the_sector:
        amplitude = 0 if is_tabulated else costs.amplitude
        n_levels = 2 * n_near * n_changes * system.space.size
        work = work.plus(Work(ratios=n_amplitudes + _RATIOS_IN_A_LEVEL * n_levels))
    return costs.sample + n_amplitudes * amplitude + seconds(work, devices.planned())
