"""What the QGT and the preconditioners need of a NetKet state."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk

from vmc.errors import InputError
from vmc.netket.estimates import share_of
from vmc.netket.lockstep import Call, together
from vmc.netket.states import MCState
from vmc.netket.wavefunctions import inspected, wavefunction
from vmc.parallel.communicator import communicator
from vmc.preconditioners.cost import Sampled, Sizes, sizes_of
from vmc.wavefunction.batch import Batch


def mode_of(holomorphic: bool | None, mode: Any) -> Any:
    """Return what NetKet's two arguments ask for: a mode, "not holomorphic", or None."""
    if holomorphic is not None and mode is not None:
        raise InputError("Give either holomorphic or mode, or neither: the mode is detected.")
    return {None: mode, True: "holomorphic", False: "not holomorphic"}[holomorphic]


def sampled(
    state: nk.vqs.MCState, mode: Any, wants_layers: bool = False, chunk_size: int | None = None
) -> Sampled:
    """Return the engine's view of a state of vmc.netket or, in one process, of NetKet."""
    comm, found = communicator(), inspected(state)
    if comm.size > 1 and not isinstance(state, MCState):
        raise InputError(
            f"Under mpirun, each rank would run a copy of NetKet's {type(state).__name__}. Use "
            "vmc.netket.MCState."
        )
    values = None
    if isinstance(state, nk.vqs.FullSumState):
        states, weights = state.hilbert.all_states(), state.probability_distribution()
        batch = Batch(jnp.asarray(states)[None, :, None], weights[None, :, None].astype(float))
        n_samples = n_real = len(states)
    else:
        share = share_of(state, comm)
        batch, n_samples = share.batch, share.shard.size * comm.size
        n_real, of_all = share.shard.total, getattr(state, "_values_of_a_gradient", None)
        if of_all is not None and of_all.size == n_real:
            values = of_all.ravel()[share.shard.indices].reshape(batch.weights.shape)
    together(Call.USE_THE_QGT)
    if mode == "not holomorphic":
        mode = "complex" if found.ansatz.mode == "holomorphic" else None
    psi = wavefunction(state, found.for_curvature(mode, wants_layers, chunk_size))
    leaves, structure = jax.tree.flatten(jax.eval_shape(lambda *a: a, psi, batch.rows[:1]))
    sizes = _sizes(structure, (*leaves,), n_samples, found.footprint.flops)
    return Sampled(psi, batch, sizes, n_real, values)


@functools.lru_cache(maxsize=32)
def _sizes(structure: Any, shapes: tuple[Any, ...], n_samples: int, flops: float) -> Sizes:
    psi, x = jax.tree.unflatten(structure, shapes)
    return sizes_of(psi, jnp.zeros(x.shape, x.dtype), n_samples, flops)
