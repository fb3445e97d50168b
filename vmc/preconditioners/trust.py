"""Step control: a step may not take psi further than its samples can still speak for."""

import jax
import jax.numpy as jnp
from jax import Array

from vmc.batch import Batch, effective_share
from vmc.parallel.communicator import Communicator
from vmc.wavefunction import Params, Wavefunction

_MOST_HALVINGS, _BISECTIONS = 40, 5


def trusted_fraction(
    psi: Wavefunction, step: Params, batch: Batch, least_share: float, comm: Communicator
) -> Array:
    """Return about the largest fraction of a step that leaves each member this share of its ESS."""

    def log_density(fraction: Array | float) -> Array:
        moved = psi.replace(params=jax.tree.map(lambda p, d: p + fraction * d, psi.params, step))
        batches = batch.by_state(psi.ansatz.n_states)
        logs = moved.map_states(lambda one, own: one.log_amplitudes(own.rows).real, batches)
        return 2 * logs.reshape(batch.weights.shape)

    def search(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        good, bad, fraction, n_left, n_tried = carry
        changes = log_density(fraction) - before
        shares = jax.lax.map(
            lambda pair: effective_share(pair[0], pair[1], comm), (batch.weights, changes)
        )
        holds = (shares >= least_share).all()
        good, bad = jnp.where(holds, fraction, good), jnp.where(holds, bad, fraction)
        return good, bad, (good + bad) / 2, n_left - (good > 0), n_tried + 1

    def goes_on(carry: tuple[Array, ...]) -> Array:
        good, _, _, n_left, n_tried = carry
        return (good < 1) & (n_left >= 0) & (n_tried < _MOST_HALVINGS)

    before, start = log_density(0.0), (0.0, 1.0, 1.0, _BISECTIONS, 0)
    return jax.lax.while_loop(goes_on, search, tuple(map(jnp.asarray, start)))[0]
