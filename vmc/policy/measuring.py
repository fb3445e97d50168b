"""What a run measures where its config does not say, and whose residual (H - E) psi it checks."""

import math

from vmc.config.measure_table import Measure
from vmc.kinds.observables import LANCZOS, sites_of_a_region
from vmc.policy.choosing import physics_of
from vmc.systems.base import System

# A target that so many miss is out of reach.
_MOST_SAMPLES_FOR_A_TARGET = 2**26
# In squared local excitations for each site: above it, a state does not pass for converged anyway.
_SUSPECT_VARIANCE = 2e-3
# Any model's chains may be caught where psi solves a part of H exactly.
_VARIANCE_OF_AN_EIGENSTATE = 1e-6
# A sample of the check takes the local energy of each connected configuration.
_MOST_CONNECTED_TO_CHECK, _LOCAL_ENERGIES_IN_A_CHECK = 100, 2**14


def with_observables(given: Measure, system: System) -> Measure:
    """Fill in what is measured."""
    usual = [n for n in physics_of(system).observables(system) if n not in (given.operators or ())]
    implied = {"renyi2": given.region, "fidelity": given.fidelity_with}
    names = [*(usual if given.observables is None else given.observables)]
    names += [name for name, key in implied.items() if key is not None]
    half = list(range(sites_of_a_region(system) // 2)) if "renyi2" in names else None
    return given.updated(observables=[*dict.fromkeys(names)]).filled(region=half)


def with_samples(given: Measure, system: System, batch_size: int, n_steps: float) -> Measure:
    """Fill in about a tenth of the run's samples, or a physics' target errors."""
    physics, table = physics_of(system), given
    n_batches = min(max(math.ceil(n_steps / 10), 16), 128)
    usual = physics.measured_samples(system, batch_size * n_batches)
    if "lanczos" in (given.observables or ()):
        # Each sample needs the local energy at all its connected configurations.
        count = 8 * (table.n_samples or usual) // max(system.n_connected, 8)
        table = table.filled(lanczos_samples=max(count, 16 * batch_size))
    if table.n_samples is None and table.target_error is None:
        table = physics.target_errors(table, usual, round(batch_size * n_steps))
    return table.filled(n_samples=_MOST_SAMPLES_FOR_A_TARGET if table.target_error else usual)


def is_usually_checked(system: System, can_lose_amplitudes: bool) -> bool:
    """Return whether any good state's residual is checked, and not only one without a variance."""
    return can_lose_amplitudes and system.n_connected <= _MOST_CONNECTED_TO_CHECK


def suspect_variance(system: System, can_lose_amplitudes: bool) -> float:
    """Return the variance below which (H - E) psi is checked for weight that samples miss."""
    if not (system.n_connected and LANCZOS.suits(system)):
        return 0.0
    is_usual = is_usually_checked(system, can_lose_amplitudes)
    share = _SUSPECT_VARIANCE if is_usual else _VARIANCE_OF_AN_EIGENSTATE
    return share * system.space.size * system.energy_scale**2


def suspect_samples(system: System) -> int:
    """Return the samples for the check of a residual."""
    return max(1, _LOCAL_ENERGIES_IN_A_CHECK // max(system.n_connected, 1))
