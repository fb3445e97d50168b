"""Diffusion Monte Carlo with fixed nodes, for electrons in real space.

All electrons drift and diffuse at once, r' = r + tau v + sqrt(tau) noise, with a Metropolis test,
as in Umrigar, Nightingale and Runge, J. Chem. Phys. 99, 2865 (1993). The terms of a pseudopotential
are jumps, as on a lattice. These are the T-moves of Casula, Phys. Rev. B 74, 161102 (2006), in
continuous time, which makes them consistent in size.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from vmc.algorithms.projector.walkers import Moved, Walkers, either, folded, jumped
from vmc.kernels.chunks import map_chunks
from vmc.operators.coulomb import Coulomb
from vmc.wavefunction.psi import Wavefunction

# The a of Umrigar et al., and the alpha of Zen et al., Phys. Rev. B 93, 241118 (2016).
_DRIFT_LIMIT, _ENERGY_LIMIT = 0.5, 0.2
# Few walkers take a T-move in a time step.
_WALKERS_FOR_A_T_MOVE = 32


@dataclass(frozen=True, eq=False)
class DiffusionPropagator:
    """The `Propagator` of a molecule. Its error starts linear in the time step."""

    hamiltonian: Coulomb

    @property
    def may_be_exact(self) -> bool:
        """Two electrons of one spin need a node, whether or not a walker comes near it."""
        return max(self.hamiltonian.space.counts) < 2

    def start(self, psi: Wavefunction, x: Array, keys: Array) -> Walkers:
        def arrive(rows: tuple[Array, Array]) -> Walkers:
            x, keys = rows
            gradient, terms = self.hamiltonian.gradient_and_terms(psi, x, folded(keys, 0))
            walkers = Walkers.at(x, terms, folded(keys, 1))
            return walkers._replace(log_psi=psi.quick_log_amplitudes(x), gradient=gradient.real)

        return map_chunks(arrive, (x, keys), self.hamiltonian.chunk_size(psi))

    def advance(
        self, psi: Wavefunction, walkers: Walkers, keys: Array, time_step: Array, reference: Array
    ) -> Moved:
        before = walkers.energy
        if self.hamiltonian.pseudopotentials is not None:
            size = -(-len(keys) // _WALKERS_FOR_A_T_MOVE)
            walkers, _ = jumped(partial(self.start, psi), walkers, folded(keys, 0), time_step, size)
        walkers, is_accepted = self._diffused(psi, walkers, folded(keys, 1), time_step)
        # The local energy diverges at a node, where a whole time step would overrate it.
        limit = _ENERGY_LIMIT * jnp.sqrt(self.hamiltonian.space.n_fermions / time_step)
        excess = jnp.clip(jnp.stack([before, walkers.energy]) - reference, -limit, limit)
        # No time passes for a walker that stays put, so one that is stuck cannot multiply.
        return Moved(walkers, -time_step * is_accepted * excess.mean(axis=0), 1.0 * is_accepted)

    def _diffused(
        self, psi: Wavefunction, old: Walkers, keys: Array, time_step: Array
    ) -> tuple[Walkers, Array]:
        """Return the walkers after one proposal, and which have accepted it."""
        space = self.hamiltonian.space
        here, nuclei = space.split(old.x)
        noise = jax.vmap(lambda key: jax.random.normal(key, here.shape[1:]))(folded(keys, 0))
        there = here + _drift(old, time_step) + jnp.sqrt(time_step) * noise
        new = self.start(psi, space.join(there, nuclei), folded(keys, 1))
        back = (here - there - _drift(new, time_step)) / jnp.sqrt(time_step)
        assert new.log_psi is not None
        assert old.log_psi is not None
        log_ratio = new.log_psi - old.log_psi
        odds = jnp.exp(2 * log_ratio.real + (noise**2 - back**2).sum(axis=(1, 2)) / 2)
        # A complex guide has no nodes to cross, and holds the walkers by its phase.
        is_real = psi.ansatz.mode == "real"
        crosses = is_real & (jnp.cos(log_ratio.imag) < 0)
        lots = jax.vmap(jax.random.uniform)(folded(keys, 2))
        is_accepted = (lots < odds) & ~crosses & jnp.isfinite(new.energy)
        wrong_signs = old.wrong_signs + new.wrong_signs + (crosses | (not is_real))
        return either(is_accepted, new, old)._replace(wrong_signs=wrong_signs), is_accepted


def _drift(walkers: Walkers, time_step: Array) -> Array:
    """Return tau v for each electron, [n, electrons, 3], shortened where v diverges at a node."""
    assert walkers.gradient is not None
    velocities = walkers.gradient.reshape(len(walkers.x), -1, 3)
    squares = (velocities**2).sum(axis=2, keepdims=True)
    return 2 * time_step * velocities / (1 + jnp.sqrt(1 + 2 * _DRIFT_LIMIT * time_step * squares))
