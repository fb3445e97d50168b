"""Each rank updates its own copy of the parameters. This checks that the copies stay equal."""

import zlib

import jax
import numpy as np

from vmc.errors import VmcError
from vmc.loop import TrainState
from vmc.parallel.communicator import Communicator

_CHECK_EVERY = 10
# Unlike processors round differently, and a solve magnifies that. More is a fault.
_LARGEST_ROUNDING = 1e-4


def checksum(state: TrainState, comm: Communicator) -> int:
    """Return a digest of the parameters on the steps where one is due, and 0 on the others."""
    digest = 0
    if comm.size > 1 and state.step % _CHECK_EVERY == 0:
        for leaf in jax.device_get(jax.tree.leaves(state.psi.params)):
            digest = zlib.crc32(leaf.tobytes(), digest)
    return digest


def realign(state: TrainState, comm: Communicator) -> TrainState:
    """Give all ranks the state of rank 0, unless they are further apart than rounding explains."""
    psi, preconditioner, optimizer = comm.broadcast(
        (state.psi, state.preconditioner, state.optimizer)
    )
    own, roots = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(copy.params)])
        for copy in (state.psi, psi)
    )
    gaps = comm.world.gather(float(np.linalg.norm(own - roots) / (np.linalg.norm(roots) or 1)))
    if max(gaps) > _LARGEST_ROUNDING:
        raise VmcError(
            f"At step {state.step}, the parameters of rank {np.argmax(gaps)} differ from those of "
            f"rank 0 by {max(gaps):.1e} of their length. Check that all hosts have the same "
            "software, that the model draws no random numbers of its own, and that host's hardware."
        )
    return state.replace(psi=psi, preconditioner=preconditioner, optimizer=optimizer)
