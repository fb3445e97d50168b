"""Green's-function Monte Carlo in continuous time, for any discrete system.

A walker only jumps, and its weight is exp(-integral of (E_loc - reference) dt). No error comes from
the time step: it is just the time between two resamplings. See Sorella and Capriotti,
Phys. Rev. B 61, 2599 (2000).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax.numpy as jnp
from jax import Array

from vmc.algorithms.projector.walkers import Moved, Walkers, jumped
from vmc.kernels.chunks import map_chunks
from vmc.operators.base import DiscreteOperator
from vmc.operators.local_terms import LocalTerms
from vmc.operators.terms import Terms
from vmc.parallel import devices
from vmc.wavefunction.psi import Wavefunction

T = TypeVar("T")

# In the last rounds of a time step, few walkers are left to fill a chunk.
_CHUNKS_OF_A_RANK, _SMALLEST_CHUNK = 8, 16


@dataclass(frozen=True, eq=False)
class LatticePropagator:
    """The `Propagator` of a Hamiltonian that lists its rows."""

    hamiltonian: DiscreteOperator
    n_connected: int
    has_known_signs: bool = False
    """Whether some signs make all terms negative. The guide then takes those, and not its own."""
    may_be_exact = True

    def start(self, psi: Wavefunction, x: Array, keys: Array) -> Walkers:
        size = self._chunk_size(psi, x)
        return self._with_arrivals(
            psi, lambda arrive: map_chunks(lambda rows: arrive(*rows), (x, keys), size)
        )

    def advance(
        self, psi: Wavefunction, walkers: Walkers, keys: Array, time_step: Array, reference: Array
    ) -> Moved:
        size = self._chunk_size(psi, walkers.x)
        walkers, action = self._with_arrivals(
            psi, lambda arrive: jumped(arrive, walkers, keys, time_step, size)
        )
        return Moved(walkers, time_step * reference - action, jnp.ones(len(keys)))

    def _with_arrivals(
        self, psi: Wavefunction, use: Callable[[Callable[[Array, Array], Walkers]], T]
    ) -> T:
        """Call `use` with a way to make walkers, for which the model's tables are built once."""

        def using(local_terms: Callable[[Array], LocalTerms]) -> T:
            return use(lambda x, keys: Walkers.at(x, self._signed(local_terms(x)), keys))

        if not isinstance(self.hamiltonian, Terms):
            return using(lambda x: self.hamiltonian.connections(x).local_terms(psi))
        rows = self.hamiltonian.rows
        return psi.with_change_ratios(
            rows.changes, lambda ratios: using(lambda x: rows.local_terms(x, ratios))
        )

    def _signed(self, terms: LocalTerms) -> LocalTerms:
        if not self.has_known_signs:
            return terms
        return terms._replace(elements=-jnp.abs(terms.elements), ratios=jnp.abs(terms.ratios))

    def _chunk_size(self, psi: Wavefunction, x: Array) -> int:
        device, (n, n_sites) = devices.planned(), x.shape
        fitting = device.table_bytes // (self.n_connected * n_sites)
        wanted = max(n // _CHUNKS_OF_A_RANK, _SMALLEST_CHUNK, device.least_rows // self.n_connected)
        return max(min(n, wanted, fitting, psi.ansatz.chunk_size), 1)
