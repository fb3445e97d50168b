"""Each rank updates its own copy of the parameters. This checks that the copies stay equal."""

import zlib

import jax
import numpy as np

from vmc.algorithms.base import TrainState
from vmc.errors import VmcError
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.psi import Params

_CHECK_EVERY = 10
# Unlike processors round differently, and a solve magnifies that. More is a fault.
_LARGEST_ROUNDING = 1e-4


def digest(params: Params) -> int:
    """Return a number that differs between ranks whose parameters differ in any bit."""
    value = 0
    for leaf in jax.device_get(jax.tree.leaves(params)):
        value = zlib.crc32(np.asarray(leaf).tobytes(), value)
    return value


def checksum(state: TrainState, comm: Communicator) -> int:
    """Return a digest of the parameters on the steps where one is due, and 0 on the others."""
    return digest(state.psi.params) if comm.size > 1 and state.step % _CHECK_EVERY == 0 else 0


def aligned(params: Params, comm: Communicator) -> Params:
    """Return rank 0's parameters, unless the ranks are further apart than rounding explains."""
    shared = comm.broadcast(params)
    mine, roots = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(copy)])
        for copy in (params, shared)
    )
    gaps = comm.world.gather(float(np.linalg.norm(mine - roots) / (np.linalg.norm(roots) or 1)))
    if max(gaps) > _LARGEST_ROUNDING:
        raise VmcError(
            f"The parameters of rank {np.argmax(gaps)} differ from those of rank 0 by "
            f"{max(gaps):.1e} of their length. Seed all random numbers that enter them, and check "
            "that host's software and hardware."
        )
    return shared


def realign(state: TrainState, comm: Communicator) -> TrainState:
    """Give all ranks the state of rank 0."""
    psi = state.psi.replace(params=aligned(state.psi.params, comm))
    psi, memory = comm.broadcast((psi, state.memory))
    return state.replace(psi=psi, memory=memory)
