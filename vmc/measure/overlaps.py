"""The fidelity of two states, |<psi|phi>|^2 / (<psi|psi> <phi|phi>) = <phi/psi>_psi <psi/phi>_phi.

Sampling each state keeps the variance finite, even where one is large and the other is not.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.passes import Pass, SampleRows
from vmc.wavefunction.psi import Wavefunction


class _Ratio(struct.PyTreeNode):
    other: Wavefunction
    log_scale: float
    names = ()
    n_channels = 2

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        logs = self.other.log_amplitudes(rows.x) - psi.log_model(rows.x) - self.log_scale
        values = jnp.exp(logs) * self.other.sign(rows.x) * jnp.conj(psi.sign(rows.x))
        return jnp.column_stack([values.real, values.imag])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        return {}


_log_amplitudes = jax.jit(Wavefunction.log_amplitudes)


def _log_peak(psi: Wavefunction, at: Pass) -> float:
    comm = at.chains.comm
    is_real = comm.shard(at.chains.sampler.n_chains).is_real
    logs = _log_amplitudes(psi, at.walkers.walkers).real
    return comm.world.largest(float(jnp.where(is_real & jnp.isfinite(logs), logs, -1e300).max()))[0]


def fidelity(one: Pass, other: Pass, streams: tuple[int, int], n_samples: int) -> dict[str, Json]:
    """Return the mean and error, for two passes with the same sampler."""
    # The norms cancel, but could overflow before that.
    log_scale = _log_peak(other.psi, other) - _log_peak(one.psi, one)
    there = one.run(streams[0], n_samples, [_Ratio(other.psi, log_scale)]).blocks[0]
    back = other.run(streams[1], n_samples, [_Ratio(one.psi, -log_scale)]).blocks[0]
    return there.beside(back).estimate(lambda m: m[0] * m[2] - m[1] * m[3])
