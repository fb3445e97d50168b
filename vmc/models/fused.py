"""Fast updates that run a deep network anew for each proposal, in one launch of a CUDA kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.kernels.cuda.tensor_cores import PIECES, NetworkInputs, NetworkSize
from vmc.kernels.flips import Proposal, flipped
from vmc.kernels.updates import JaxUpdates
from vmc.models.common import log_weighted_sum, real_times_complex
from vmc.parallel import devices
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import Images

# Enough to fill a card many times over.
_CONFIGURATIONS_IN_A_LAUNCH = 2**17


def can_fuse(size: NetworkSize, dtype: np.dtype) -> bool:
    """Return whether the kernel suits a network, the type of its matrices, and the card."""
    return dtype.name in PIECES and size.fits and devices.planned().has_tensor_cores


@dataclass(frozen=True)
class NetworkForm:
    """A `HasJaxForm`, whose cache is log psi."""

    log_network: Callable[[NetworkInputs], Array]
    group: Group
    weights: Array
    slopes: np.ndarray | float
    usable: bool = True

    def start(self, x: Array) -> Array:
        return self._log_psi(x, jnp.full((len(x), 1), -1))

    def propose(self, cache: Array, x: Array, proposal: Proposal) -> tuple[Array, Array]:
        assert proposal.sites is not None
        log_psi = self._log_psi(x, proposal.sites)
        return log_psi - cache, log_psi

    def log_images(self, x: Array, flips: Array) -> Array:
        """Return the network's output for each image of each walker after its flips."""
        return self.log_network(NetworkInputs(x, flips, self.group)).reshape(len(x), -1)

    def _log_psi(self, x: Array, flips: Array) -> Array:
        terms = self.log_images(x, flips)
        if np.any(self.slopes):
            # slopes . gx, without the images themselves.
            slopes = np.broadcast_to(self.slopes, x.shape[1])[np.argsort(self.group.permutations)]
            terms += real_times_complex(flipped(x, flips), slopes.T * self.group.spin_signs)
        return log_weighted_sum(terms, self.weights)


@dataclass(frozen=True)
class FusedUpdates(JaxUpdates):
    """Any rule proposes its moves in JAX, and hands the kernel the walkers and their flips."""

    form: NetworkForm
    size: NetworkSize = field(kw_only=True)

    def log_amplitudes(self, x: Array) -> Array:
        """Return the model's output for unary spins."""
        return map_chunks(self.start, x, self.chunk_size)


def fused_updates(
    size: NetworkSize,
    log_network: Callable[[NetworkInputs], Array],
    images: Images,
    n_bytes: int = 0,
) -> FusedUpdates:
    """Return the updates of a sum of images, each of which holds `n_bytes` beside the kernel."""
    group = images.group or Group.trivial(size.n_cells * size.n_inputs)
    form = NetworkForm(log_network, group, jnp.asarray(images.weights), images.slopes)
    most = min(_CONFIGURATIONS_IN_A_LAUNCH, devices.planned().activation_bytes // max(n_bytes, 1))
    return FusedUpdates(form, max(most // len(group), 1), size=size)
