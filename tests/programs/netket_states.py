"""Samplers, spaces and operators of NetKet give the result of all ranks."""

import vmc.netket

# isort: split
import flax
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
from flax import linen as nn

from oracles import assert_close, flat

comm = vmc.start()
SPINS, CHAIN = nk.hilbert.Spin(0.5, 4), nk.graph.Chain(4)
ISING = nk.operator.Ising(SPINS, CHAIN, h=0.7)
RBM = nk.models.RBM(kernel_init=jax.nn.initializers.normal(0.3))


class Gaussian(nn.Module):
    @nn.compact
    def __call__(self, x):
        return -self.param("width", lambda _: jnp.array(0.3)) * (x**2).sum(axis=-1)


class Averaging(nn.Module):
    @nn.compact
    def __call__(self, x):
        mean = self.variable("batch_stats", "mean", jnp.zeros, ())
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            mean.value = x.mean(dtype=float)
        return nn.Dense(1, param_dtype=float)(x)[..., 0] / 4


def require_netkets_result(state, operator):
    ours = state.expect_and_grad(operator)
    theirs = vmc.netket.to_netket(state).expect_and_grad(operator)
    assert_close([ours[0].mean, ours[0].error_of_mean], [theirs[0].mean, theirs[0].error_of_mean])
    assert_close(ours[1], theirs[1])
    return ours[0]


def require_distribution(state):
    counts = np.bincount(SPINS.states_to_numbers(state.samples).ravel(), minlength=16)
    assert np.abs(counts / state.n_samples - np.abs(state.to_array()) ** 2).max() < 0.03


for sampler, model in [
    (nk.sampler.MetropolisLocal(SPINS, n_chains=25, sweep_size=5), RBM),
    (nk.sampler.ParallelTemperingLocal(SPINS, n_chains=25, n_replicas=4), RBM),
    (nk.sampler.MetropolisLocalNumpy(SPINS, n_chains=25, sweep_size=5), RBM),
    (nk.sampler.ExactSampler(SPINS), RBM),
    (nk.sampler.ARDirectSampler(SPINS), nk.models.ARNNDense(SPINS, 1, 2)),
]:
    state = vmc.netket.MCState(sampler, model, n_samples=5000, seed=0)
    first = state.samples
    assert first.shape == (sampler.n_chains, 5000 // sampler.n_chains, 4)
    assert len({block.tobytes() for block in np.split(np.reshape(first, (-1, 4))[:4800], 24)}) == 24
    assert len(set(comm.world.gather(str(np.asarray(first).tolist())))) == 1
    require_distribution(state)
    assert (state.sample() != first).any()
    assert sampler.is_exact or 0.2 < state.sampler_state.acceptance < 1

# The engine's chains do not depend on the rank count, and a stored state draws the same again.
sampler = nk.sampler.MetropolisLocal(SPINS, n_chains=25, sweep_size=5)
state, other = (vmc.netket.MCState(sampler, RBM, n_samples=5000, seed=seed) for seed in (0, 1))
energy = state.expect(ISING).mean
restored = flax.serialization.from_bytes(other, flax.serialization.to_bytes(state))
assert type(restored) is vmc.netket.MCState
assert restored.expect(ISING).mean == energy
state.init_parameters()
assert len(set(comm.world.gather(str(flat(state.parameters).tolist())))) == 1

trap = nk.experimental.hilbert.Particle(N=2, geometry=nk.experimental.geometry.FreeSpace(d=1))
oscillator = nk.operator.KineticEnergy(trap, mass=1.0) + nk.operator.PotentialEnergy(
    trap, lambda x: (x**2).sum() / 2
)
sampler = nk.sampler.MetropolisGaussian(trap, sigma=1.0, n_chains=50, sweep_size=10)
stats = require_netkets_result(vmc.netket.MCState(sampler, Gaussian(), seed=0), oscillator)
assert float(stats.mean) == pytest.approx(
    2 * (0.3 / 2 + 1 / (8 * 0.3)), abs=4 * float(stats.error_of_mean)
)

sampler = nk.sampler.MetropolisLocal(SPINS, n_chains=25, sweep_size=5)
state = vmc.netket.MCState(sampler, Averaging(), mutable=("batch_stats",), seed=0)
samples = state.samples
state.expect_and_grad(ISING)
assert state.model_state["batch_stats"]["mean"] == pytest.approx(np.mean(samples, dtype=float))

with pytest.raises(vmc.InputError, match="different operators"):
    state.expect(nk.operator.Ising(SPINS, CHAIN, h=1.0 + comm.rank))
if comm.size > 1:
    with pytest.raises(vmc.InputError, match="a copy of NetKet's MCState"):
        vmc.netket.SR()(vmc.netket.to_netket(state), state.parameters)
print(f"checked {energy:.10f}")
