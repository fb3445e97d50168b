"""The two-body Jastrow state."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from vmc.kernels.backends import GramFactor
from vmc.kernels.cuda.sizes import JastrowSize
from vmc.kernels.cuda.updates import CudaUpdates
from vmc.kernels.flips import Proposal, spin_steps, table_rows
from vmc.kernels.updates import FastUpdates, Updates
from vmc.parallel.communicator import PyTree
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables


def _symmetric(kernel: Array, n_sites: int) -> Array:
    """Spread the couplings i > j over a symmetric matrix with a zero diagonal."""
    high = jnp.maximum(*jnp.indices((n_sites, n_sites), sparse=True))
    low = jnp.minimum(*jnp.indices((n_sites, n_sites), sparse=True))
    return jnp.where(high > low, kernel.at[high * (high - 1) // 2 + low].get(mode="clip"), 0)


class JastrowUpdates(FastUpdates):
    """Keeps the field h = W x + slopes of each walker."""

    def __init__(self, couplings: Array, slopes: np.ndarray | float = 0.0) -> None:
        self._slopes = np.append(np.broadcast_to(slopes, len(couplings)), 0)
        # The extra site is the one that "no flip" reads.
        self._couplings = jnp.pad(couplings, (0, 1)).astype(jnp.result_type(couplings, jnp.float64))
        self._steps = jnp.asarray(spin_steps(len(couplings)))
        self._shifts = self._steps[:, None] * self._couplings[np.arange(len(self._steps)) // 2]

    def start(self, x: Array) -> tuple[Array]:
        return (x @ self._couplings[:-1] + self._slopes,)

    def propose(self, cache: tuple[Array], x: Array, proposal: Proposal) -> tuple[Array, PyTree]:
        """Return the log-ratio of each flip, and the fields after it."""
        assert proposal.sites is not None
        fields = cache[0]
        change = jnp.zeros(len(x), fields.dtype)
        for row in table_rows(x, proposal.sites).T:
            change += self._steps[row] * jnp.take_along_axis(fields, row[:, None] // 2, 1)[:, 0]
            fields += self._shifts[row]
        return change, (fields,)

    def cuda_form(self) -> Updates:
        size = JastrowSize(jnp.iscomplexobj(self._couplings), len(self._couplings) - 1)
        return CudaUpdates(size, (self._couplings,), self.start)

    def numba_form(self) -> Updates:
        from vmc.kernels.cpu.jastrow import KERNELS
        from vmc.kernels.cpu.updates import NumbaUpdates

        def start(x: Array) -> tuple[Array, ...]:
            return *self.start(x), jnp.zeros(len(x), self._couplings.dtype)

        return NumbaUpdates((self._shifts, self._steps), start, KERNELS)


class Jastrow(nn.Module):
    """log psi(x) = sum_{i>j} W_ij x_i x_j, with parameters laid out as in NetKet."""

    param_dtype: DTypeLike = jnp.float64
    init_scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [..., sites]."""
        n_sites = x.shape[-1]
        init = nn.initializers.normal(self.init_scale)
        kernel = self.param("kernel", init, (n_sites * (n_sites - 1) // 2,), self.param_dtype)
        return (x * (x @ _symmetric(kernel, n_sites))).sum(axis=-1) / 2

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates, gram_factors=self.gram_factors)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> JastrowUpdates | None:
        """Return ratios that cost a few look-ups, unless it is projected."""
        kernel = variables["params"]["kernel"]
        couplings = _symmetric(kernel, round((2 * kernel.size) ** 0.5 + 0.5))
        return JastrowUpdates(couplings, images.slopes) if images.group is None else None

    @nn.nowrap
    def gram_factors(self, variables: Variables, x: Array) -> list[GramFactor]:
        """Return the pairs i > j as half of all pairs, less the diagonal."""
        x = x.astype(float)
        return [GramFactor(x, x, 0.5), GramFactor(x**2, jnp.ones((len(x), 1)), -0.5)]
