"""The squared norm of an operator's image, C = <|L_loc|^2>, which a steady state makes zero."""

import jax
import jax.numpy as jnp
from jax import Array

from vmc.chunks import sum_wanted
from vmc.operators.connected import Connections
from vmc.wavefunction import Params, Wavefunction


def squared_gradient(
    psi: Wavefunction, rows: Connections, l_loc: Array, weights: Array, cost: Array
) -> Params:
    """Return these rows' part of 2 Re [<L_loc* (L d psi) / psi> - C <O>]."""
    log_psi = psi.log_model(rows.x)
    # Both terms have the form (A d psi) / psi: for the second, A is the identity.
    others = jnp.concatenate([rows.others, rows.x[:, None]], axis=1)
    factors = jnp.column_stack([l_loc.conj()[:, None] * rows.elements, jnp.full(len(l_loc), -cost)])
    factors = jnp.where(weights[:, None] > 0, 2 * weights[:, None] * factors, 0)

    def gradient(walkers: Array, slots: Array, is_real: Array) -> Params:
        def total(params: Params) -> Array:
            log_other = psi.replace(params=params).log_model(others[walkers, slots])
            terms = factors[walkers, slots] * jnp.exp(log_other - log_psi[walkers])
            return jnp.sum(is_real * terms.real)

        return jax.tree.map(jnp.conj, jax.grad(total)(psi.params))

    return sum_wanted(gradient, factors != 0, psi.ansatz.chunk_size)
