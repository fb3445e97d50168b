"""The mean of a Hamiltonian's spectrum, from which the span of an energy is measured."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from vmc.operators.conversion import UsersOperator
from vmc.operators.terms import Terms
from vmc.spaces.base import Continuum, Space, probe_states

_N_PROBES, _PROBES_IN_A_CHUNK = 1024, 16


def mean_of_the_spectrum(hamiltonian: UsersOperator, space: Space) -> float:
    """Return the mean of H's diagonal over random configurations, so within the space's sector."""
    if isinstance(space, Continuum):
        # Spins on SU(2) walkers have the trace 0. Electrons have no mean, and 0 frees them all.
        return 0.0

    chunks = probe_states(space, _N_PROBES).reshape(-1, _PROBES_IN_A_CHUNK, space.size)
    if isinstance(hamiltonian, Terms):
        # As an argument, other couplings need no compiling.
        return float(jax.jit(_total)(hamiltonian.rows, chunks)) / _N_PROBES
    return float(jax.jit(functools.partial(_total, hamiltonian))(chunks)) / _N_PROBES


def _total(hamiltonian: UsersOperator, chunks: Array) -> Array:
    return jax.lax.map(lambda x: _diagonal(hamiltonian, x).real.sum(), chunks).sum()


def _diagonal(hamiltonian: UsersOperator, x: Array) -> Array:
    """Return <x|H|x>, without listing the connected configurations if there is a way."""
    if hasattr(hamiltonian, "diagonal"):
        return hamiltonian.diagonal(x)
    x, others, elements = hamiltonian.connections(x)
    return jnp.where((others == x[:, None]).all(axis=2), elements, 0).sum(axis=1)
