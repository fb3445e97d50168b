"""Local values and gradients of a NetKet state, with each rank taking a share of its samples."""

import copy
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.kernels.chunks import sum_chunks
from vmc.netket import private
from vmc.netket.lockstep import Call, together
from vmc.netket.wavefunctions import inspected, wavefunction
from vmc.objectives.squared import squared_gradient
from vmc.operators import conversion
from vmc.parallel.communicator import Communicator, compiled_sum
from vmc.parallel.shard import Shard
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.fast_paths import Variables
from vmc.wavefunction.psi import Params

_squared_gradient = jax.jit(squared_gradient)
_gather = jax.jit(Communicator.gather)


class SampleShare(NamedTuple):
    """One rank's part of the samples of all."""

    shard: Shard
    rows: Array

    @property
    def weights(self) -> Array:
        """The weights of the rows, which sum to 1 over all ranks."""
        return jnp.asarray(self.shard.is_real / self.shard.total)

    @property
    def batch(self) -> Batch:
        """The rows and their weights, as the engine holds them."""
        return Batch(self.rows[None, :, None], self.weights[None, :, None])


def share_of(state: nk.vqs.MCState, comm: Communicator) -> SampleShare:
    """Return this rank's rows."""
    rows = np.asarray(state.samples).reshape(-1, state.hilbert.size)
    shard = comm.shard(len(rows))
    dtype = rows.dtype if inspected(state).ansatz.levels is None else np.int8
    return SampleShare(shard, jnp.asarray(rows[shard.indices].astype(dtype)))


def is_shared(operator: nk.operator.AbstractOperator) -> bool:
    """Return whether the operator is known to have one local value for each sample."""
    kinds = nk.operator
    if isinstance(operator, kinds.Squared):
        return isinstance(operator.parent, kinds.DiscreteOperator)
    if isinstance(operator, kinds.DiscreteOperator | kinds.ContinuousOperator):
        return True
    return isinstance(operator, kinds.SumOperator) and all(map(is_shared, operator.operators))


def acts_on_diagonal(state: nk.vqs.MCState, operator: nk.operator.AbstractOperator) -> bool:
    """Return whether this is an observable of a density matrix."""
    return isinstance(state, nk.vqs.MCMixedState) and operator.hilbert != state.hilbert


def local_values(
    state: nk.vqs.MCState, operator: nk.operator.AbstractOperator, comm: Communicator
) -> Array:
    """Return the local values at the samples of all ranks, [chains, length]."""
    sampled = state.diagonal if acts_on_diagonal(state, operator) else state
    if operator.hilbert != sampled.hilbert:
        raise InputError(f"The operator acts on {operator.hilbert}, the state on {state.hilbert}.")
    share, samples = share_of(sampled, comm), sampled.samples
    together(Call.EVALUATE)
    if comm.size == 1:
        return _at(state, sampled, operator, share.rows).reshape(samples.shape[:-1])
    # All ranks also evaluate one and the same sample, which shows if their operators differ.
    rows = jnp.concatenate([share.rows, samples[0, :1].astype(share.rows.dtype)])
    values = np.asarray(_gather(comm, _at(state, sampled, operator, rows)))
    tolerance = 1e-6 if inspected(state).ansatz.precision == "double" else 1e-3
    scale = np.abs(values[:, -1]).max() + np.median(np.abs(values))
    if np.abs(values[:, -1] - values[0, -1]).max() > tolerance * scale:
        raise InputError(
            "The ranks hold different operators or parameters. Seed any random numbers that enter "
            "them, and make the same calls on all ranks."
        )
    return jnp.asarray(values[:, :-1].ravel()[: share.shard.total].reshape(samples.shape[:-1]))


def _at(
    state: nk.vqs.MCState,
    sampled: nk.vqs.MCState,
    operator: nk.operator.AbstractOperator,
    rows: Array,
) -> Array:
    if isinstance(operator, nk.operator.Squared):
        return jnp.abs(_at(state, sampled, operator.parent, rows)) ** 2
    if isinstance(operator, nk.operator.DiscreteOperator) and sampled is state:
        return conversion.local_values(wavefunction(state), operator, rows)
    view = copy.copy(sampled)
    private.hold_samples(view, rows[:, None].astype(sampled.sampler.dtype))
    if sampled is not state:
        view, diagonal = copy.copy(state), view
        private.set_diagonal(view, diagonal)
    return nk.vqs.MCState.local_estimators(view, operator).data[:, 0]


def forces(state: nk.vqs.MCState, values: Array, comm: Communicator) -> Params:
    """Return <O* (values - their mean)> over all ranks."""
    share, apply = share_of(state, comm), private.apply_function(state)
    centred = (np.ravel(values) - np.mean(values))[share.shard.indices] * share.weights
    rows = share.rows.astype(state.sampler.dtype)
    chunk_size = inspected(state).ansatz.gradient_chunk_size
    local = _pull_back(apply, chunk_size, state.parameters, state.model_state, rows, centred.conj())
    return compiled_sum(comm, local)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _pull_back(
    apply: Any, chunk_size: int, params: Params, rest: Variables, rows: Array, cotangents: Array
) -> Params:
    def pull(x: Array, y: Array) -> Params:
        # NetKet's own rules for real and complex numbers, so that its drivers get what they expect.
        _, back = nk.jax.vjp(lambda p: apply({"params": p, **rest}, x), params, conjugate=True)
        return back(y)[0]

    return sum_chunks(pull, rows, cotangents, chunk_size)


def squared_and_gradient(
    state: nk.vqs.MCState, operator: nk.operator.AbstractOperator, comm: Communicator
) -> tuple[Array, Params]:
    """Return |L_loc|^2 at all samples, and the gradient of its mean."""
    l_loc, share = local_values(state, operator, comm), share_of(state, comm)
    psi, values = wavefunction(state), jnp.abs(l_loc) ** 2
    local, total = l_loc.ravel()[share.shard.indices], None
    chunks = conversion.listed_connections(operator, share.rows, psi.ansatz.gradient_chunk_size)
    for rows, i in chunks:
        part = _squared_gradient(psi, rows, local[i], share.weights[i] * (i >= 0), values.mean())
        total = part if total is None else jax.tree.map(jnp.add, total, part)
    return values, compiled_sum(comm, total)
