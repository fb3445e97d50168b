"""G_ab = <phi_a|phi_b> and K_ab = <phi_a|H - E|phi_b>, for all momenta from the same samples.

The states phi may lie in another sector than psi, or have weight on its nodes. So a sample x of
|psi|^2 is moved to y by one of the seeds' changes c, and y has the density

    p(y) = sum over c of chance_c |psi(c y)|^2,

which is not 0 wherever any phi is not. Then G_ab = <conj(phi_a) phi_b / p>, and K likewise.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.algorithms.spectrum.products import Products
from vmc.algorithms.spectrum.subspace import Subspace
from vmc.kernels.chunks import map_chunks, sum_chunks
from vmc.measure.observables import fixed
from vmc.operators.rows import Rows
from vmc.operators.terms import Terms
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

# Rows of the products that give G and K. With fewer, they would wait for the memory.
_ROWS_OF_A_PRODUCT = 256


@dataclass(frozen=True, eq=False)
class _Tables:
    subspace: Subspace
    products: Products
    has_fast_ratios: bool
    """Whether all that the seeds start from lies in psi's sector, so that its kernels serve."""


class Sampling(struct.PyTreeNode):
    """Turns batches of psi into sums. State 0 is psi itself, and is 0 in another sector."""

    hamiltonian: Rows
    seeds: Rows
    backward: Rows
    """The adjoints of the seeds, whose changes lead from x to y."""
    probes: Rows
    tables: _Tables = fixed()

    @classmethod
    def of(cls, hamiltonian: Terms, subspace: Subspace, is_tabulated: bool) -> "Sampling":
        """A table of psi is as fast as any kernel, and has no trouble with a node."""
        listed = subspace.seeds, [each.H for each in subspace.seeds], subspace.probes
        size, levels = hamiltonian.n_sites, hamiltonian.levels
        seeds, backward, probes = (
            Rows.of(size, levels, [each.strings for each in part]) for part in listed
        )
        tables = _Tables(
            subspace,
            Products(subspace, hamiltonian.rows.changes),
            subspace.keeps_the_sector and not is_tabulated,
        )
        return cls(hamiltonian.rows, seeds, backward, probes, tables)

    def _chances(self, rows: Rows) -> np.ndarray:
        """Return those of no change and of each. The probe's own take half, as A_q counts most."""
        subspace = self.tables.subspace
        own = self.probes.changes.sites
        lengths = (rows.changes.sites >= 0).sum(axis=1)
        is_own = lengths <= (own >= 0).sum(axis=1).max(initial=0)
        count = max(is_own.sum(), 1)
        others = np.where(is_own, 1.0, count / max((~is_own).sum(), 1))
        return np.append(count * subspace.keeps_the_sector, others)

    def _moved(self, x: Array, lots: Array) -> tuple[Array, Array]:
        """Return y, and the sum of the chances that were open to x."""
        rows = self.backward
        if not len(rows.changes.sites):
            return x, jnp.ones(len(x))
        passed = jnp.cumsum(rows.are_open(x).at[:, 0].set(True) * self._chances(rows), axis=1)
        chosen = (passed <= lots[:, None] * passed[:, -1:]).sum(axis=1) % passed.shape[1]
        y = rows.changes.applied(x, rows.levels, jnp.maximum(chosen - 1, 0)[:, None])[:, 0]
        return jnp.where(chosen[:, None] > 0, y, x), passed[:, -1]

    def _amplitudes(
        self, psi: Wavefunction, x: Array, near: Array, is_near: Array, wanted: Array
    ) -> Array:
        """Return psi / psi(x) after each change of y's neighbours, [neighbours, n, changes]."""
        (m, n, size), changes = near.shape, self.seeds.changes
        wanted = wanted.reshape(m, n, -1) & is_near[:, :, None]
        if not self.tables.has_fast_ratios:
            flat = near.reshape(m * n, size)
            others = jnp.concatenate([flat[:, None], changes.applied(flat, psi.levels)], axis=1)
            others = others.reshape(m, n, -1, size).swapaxes(0, 1).reshape(n, -1, size)
            found = psi.ratios(x, others, wanted.swapaxes(0, 1).reshape(n, -1))
            return found.reshape(n, m, -1).swapaxes(0, 1)
        own = jnp.ones((m, n))
        if m > 1:
            ratios = psi.change_ratios(near[0], self.hamiltonian.changes, is_near[1:].T).T
            own = jnp.vstack([own[:1], ratios])
        if not len(changes.sites):
            return own[:, :, None]
        own *= psi.ratios(x, near[0][:, None], jnp.ones((n, 1), bool)).T
        further = psi.change_ratios(
            near.reshape(m * n, size), changes, wanted.reshape(m * n, -1)[:, 1:]
        )
        found = own[:, :, None] * jnp.pad(further, ((0, 0), (1, 0)), constant_values=1).reshape(
            m, n, -1
        )
        # A ratio from a node is not finite. In so large a space, nodes have no weight.
        return jnp.where(jnp.isfinite(found), found, 0)

    def _states(self, psi: Wavefunction, energy: Array, x: Array, lots: Array) -> Array:
        """Return phi and (H - E) phi at y, over the root of p(y), [n, 2, momenta, states]."""
        subspace, (y, total_chance) = self.tables.subspace, self._moved(x, lots)
        _, near, elements = self.hamiltonian.connections(y)
        is_near = (elements != 0).at[:, 0].set(True).T
        near = jnp.where(is_near[:, :, None], near.swapaxes(0, 1), y)
        elements, flat = elements.at[:, 0].add(-energy).T, near.reshape(-1, y.shape[1])

        wanted = self.seeds.are_open(flat).at[:, 0].set(subspace.keeps_the_sector)
        amplitudes = self._amplitudes(psi, x, near, is_near, wanted)
        density = jnp.abs(amplitudes[0]) ** 2 @ self._chances(self.seeds)
        scale = jnp.where(density > 0, jnp.sqrt(total_chance / density), 0)

        def by_neighbour(values: Array) -> Array:
            return values.T.reshape(-1, *is_near.shape)

        seeds = by_neighbour(self.seeds.applied(flat, amplitudes.reshape(len(flat), -1)))
        factors = 2.0 * psi.levels.of(flat) / psi.levels.tops - 1
        if subspace.probe_of is not None:
            factors = jnp.hstack([factors, self.probes.elements(flat)])
        both = self.tables.products(seeds, by_neighbour(factors), elements)
        states = jnp.einsum("qc,kacn->nkqa", subspace.waves, both)
        own = jnp.stack([amplitudes[0, :, 0], (elements * amplitudes[:, :, 0]).sum(axis=0)], axis=1)
        own = jnp.broadcast_to(own[:, :, None, None], (*states.shape[:3], 1))
        return scale[:, None, None, None] * jnp.concatenate([own, states], axis=3)

    @property
    def entries_of_a_sample(self) -> int:
        """About how many numbers a sample holds at once."""
        subspace, n_near = self.tables.subspace, 1 + len(self.hamiltonian.changes.sites)
        n_seeds = sum(len(each.strings) for each in subspace.seeds)
        n_configurations = (1 + len(self.seeds.changes.sites)) * self.seeds.n_sites // 8
        return n_near * (n_seeds + n_configurations) + 4 * subspace.seed_of.size

    @functools.partial(jax.jit, static_argnames="n_chains")
    def sums(
        self,
        psi: Wavefunction,
        batch: Batch,
        energy: Array,
        key: Array,
        comm: Communicator,
        n_chains: int,
    ) -> tuple[Array, Array]:
        """Return G and K over all ranks, [momenta, 3, states, states], and the samples' weight."""
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, comm.shard(n_chains).indices)
        lots = jax.vmap(lambda key: jax.random.uniform(key, batch.weights.shape[2:]))(keys)
        psi, device = psi.tabulated(batch.rows), devices.planned()
        chunk_size = max(device.table_bytes // (16 * self.entries_of_a_sample), 8)

        def add(rows: tuple[Array, Array], weights: Array) -> Array:
            states = map_chunks(lambda each: self._states(psi, energy, *each), rows, chunk_size)
            states = jnp.where(weights[:, None, None, None] > 0, states, 0)
            left = weights[:, None, None] * states[:, 0].conj()
            return jnp.einsum("nqa,nkqb->kqab", left, states)

        n_rows = max(chunk_size, _ROWS_OF_A_PRODUCT)
        overlaps, energies = sum_chunks(
            add, (batch.rows, lots.ravel()), batch.weights.ravel(), n_rows
        )
        # G is Hermitian, so one real matrix holds it.
        packed = jnp.stack([overlaps.real + overlaps.imag, energies.real, energies.imag], axis=1)
        return comm.sum((packed, batch.weights.sum()))


def unpacked(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[..., 3, states, states] -> G and K"""
    both, real, imaginary = np.moveaxis(sums, -3, 0)
    turned = both.swapaxes(-1, -2)
    return (both + turned + 1j * (both - turned)) / 2, real + 1j * imaginary
