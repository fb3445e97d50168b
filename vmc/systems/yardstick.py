"""From a system to what the verdict judges its energies against."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from vmc.measure.convergence import Yardstick
from vmc.operators.conversion import UsersOperator
from vmc.spaces.base import Continuum, probe_states
from vmc.spaces.foreign import n_fermions_in

if TYPE_CHECKING:
    from vmc.systems.base import System

CHEMICAL_ACCURACY = 1.6e-3
"""In hartree. The span of electrons includes their cores, beside which all chemistry is small."""
# Both are from runs against exact diagonalisation. A Hubbard model's span is set by its charges,
# and its errors lie among the far lower levels of its spins.
_FACTOR, _FACTOR_WITH_SLOW_SPINS = 0.3, 1.0
_N_PROBES, _PROBES_IN_A_CHUNK = 1024, 16
_ROUNDING = 1e-6


def yardstick(system: System) -> Yardstick:
    """Return the yardstick. It takes no collective."""
    return Yardstick(
        mean_energy=_mean_of_the_spectrum(system),
        n_particles=n_fermions_in(system.space) or system.physical_space.size,
        factor=_FACTOR_WITH_SLOW_SPINS if system.has_slow_spins else _FACTOR,
        least_span=_ROUNDING * (system.energy_scale or 1.0),
        largest_tolerance=CHEMICAL_ACCURACY if system.is_in_hartree else math.inf,
    )


def _mean_of_the_spectrum(system: System) -> float:
    """Return the mean of H's diagonal over random configurations, so within the space's sector."""
    if isinstance(system.space, Continuum):
        # Spins on SU(2) walkers have the trace 0. Electrons have no mean, and 0 frees them all.
        return 0.0

    def total(x: Array) -> Array:
        return _diagonal(system.hamiltonian, x).real.sum()

    chunks = probe_states(system.space, _N_PROBES).reshape(
        -1, _PROBES_IN_A_CHUNK, system.space.size
    )
    return float(jax.jit(lambda x: jax.lax.map(total, x).sum())(chunks)) / _N_PROBES


def _diagonal(hamiltonian: UsersOperator, x: Array) -> Array:
    """Return <x|H|x>, without listing the connected configurations if there is a way."""
    if hasattr(hamiltonian, "diagonal"):
        return hamiltonian.diagonal(x)
    x, others, elements = hamiltonian.connections(x)
    return jnp.where((others == x[:, None]).all(axis=2), elements, 0).sum(axis=1)
