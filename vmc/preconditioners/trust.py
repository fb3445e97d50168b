"""Step control: a step may not take psi further than its samples can still speak for."""

import jax
import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch, effective_share
from vmc.wavefunction.psi import Params, Wavefunction

_MOST_HALVINGS, _BISECTIONS = 40, 5
_BEFORE_THE_STEP = -2
# Beyond this multiple of the planned length, the higher orders of a step outweigh the first.
_LEEWAY = 1.4
# It costs 1e-7 of the width of the spectrum at most, and stands above the rounding of float32.
_HARMLESS_DISTANCE = 3e-4


def _log_amplitudes(
    psi: Wavefunction, step: Params, fraction: Array | float, batch: Batch
) -> Array:
    """Return each member's log psi on its samples, after a fraction of the step."""
    moved = psi.replace(params=jax.tree.map(lambda p, d: p + fraction * d, psi.params, step))
    batches = batch.by_state(psi.ansatz.n_levels)
    logs = moved.map_states(lambda one, part: one.quick_log_amplitudes(part.rows), batches)
    return logs.reshape(batch.weights.shape)


def distances(weights: Array, log_ratios: Array, comm: Communicator) -> Array:
    """Return sqrt(-log F) for each member, with F = |<r>|^2 / <|r|^2> and r = psi' / psi.

    F is the fidelity of psi' with psi. For a short step, this is its length as S measures it.
    """
    log_ratios = jnp.where(weights > 0, log_ratios, -jnp.inf)
    peak = comm.max(jnp.maximum(log_ratios.real.max(axis=(1, 2)), jnp.finfo(float).min))
    ratios = jnp.exp(log_ratios - peak[:, None, None])
    first, second = ((weights * each).sum(axis=(1, 2)) for each in (ratios, jnp.abs(ratios) ** 2))
    real, imag, second = comm.sum((first.real, first.imag, second))
    fidelity = jnp.hypot(real, imag) ** 2 / second
    return jnp.sqrt(jnp.abs(jnp.log(fidelity)))


def halvings_needed(
    psi: Wavefunction, step: Params, batch: Batch, planned: Array, comm: Communicator
) -> tuple[Array, Array]:
    """Halve a step until no member really moves much further than the first order has `planned`.

    S knows only that order. Along a direction that it hardly feels, a short step is a large change
    of the parameters, whose higher orders can outweigh the whole state.

    Returns:
        How often it was halved, and how far it then takes the member that moves most.
    """

    def halved(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        halvings, _, before = carry
        # The first pass takes no step, and the second the whole. So the model is compiled once.
        is_first, halvings = halvings == _BEFORE_THE_STEP, halvings + 1
        logs = _log_amplitudes(psi, step, jnp.where(is_first, 0, 0.5**halvings), batch)
        before = jnp.where(is_first, logs, before)
        # The ranks may round differently, and must leave the loop together.
        distance = comm.max(distances(batch.weights, logs - before, comm).max())
        return halvings, jnp.where(is_first, jnp.inf, distance), before

    def is_too_long(carry: tuple[Array, Array, Array]) -> Array:
        halvings, distance, _ = carry
        limit = jnp.maximum(_LEEWAY * planned * 0.5**halvings, _HARMLESS_DISTANCE)
        return ~(distance <= limit) & (halvings < _MOST_HALVINGS)

    start = (
        jnp.asarray(_BEFORE_THE_STEP),
        jnp.asarray(jnp.inf),
        jnp.zeros_like(batch.weights, complex),
    )
    return jax.lax.while_loop(is_too_long, halved, start)[:2]


def trusted_fraction(
    psi: Wavefunction, step: Params, batch: Batch, least_share: float, comm: Communicator
) -> Array:
    """Return about the largest fraction of a step that leaves each member this share of its ESS."""

    def log_density(fraction: Array | float) -> Array:
        return 2 * _log_amplitudes(psi, step, fraction, batch).real

    def search(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        good, bad, fraction, n_left, n_tried = carry
        changes = log_density(fraction) - before
        shares = jax.lax.map(
            lambda pair: effective_share(pair[0], pair[1], comm), (batch.weights, changes)
        )
        holds = ~comm.any(~(shares >= least_share).all())
        good, bad = jnp.where(holds, fraction, good), jnp.where(holds, bad, fraction)
        return good, bad, (good + bad) / 2, n_left - (good > 0), n_tried + 1

    def goes_on(carry: tuple[Array, ...]) -> Array:
        good, _, _, n_left, n_tried = carry
        return (good < 1) & (n_left >= 0) & (n_tried < _MOST_HALVINGS)

    before, start = log_density(0.0), (0.0, 1.0, 1.0, _BISECTIONS, 0)
    return jax.lax.while_loop(goes_on, search, tuple(map(jnp.asarray, start)))[0]
