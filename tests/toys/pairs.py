"""A toy model: a factor for each pair of spins, with fast updates."""

import jax.numpy as jnp
from flax import linen as nn

from vmc.config.fields import Positive
from vmc.kernels.updates import FastUpdates
from vmc.kinds.models.base import ModelKind
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.fast_paths import FastPaths


class PairUpdates(FastUpdates):
    """The cache is each pair's term. A flip of one of its spins turns its sign."""

    def __init__(self, couplings):
        self.couplings = couplings

    def start(self, x):
        return x[:, ::2] * x[:, 1::2] * self.couplings

    def propose(self, cache, x, proposal):
        n_flips = (proposal.sites[:, :, None] // 2 == jnp.arange(cache.shape[1])).sum(axis=1)
        changes = -2 * cache * (n_flips % 2)
        return changes.sum(axis=1), cache + changes


class Pairs(nn.Module):
    spread: float

    @nn.compact
    def __call__(self, x):
        products = x[:, ::2] * x[:, 1::2]
        init = nn.initializers.normal(self.spread)
        return products @ self.param("couplings", init, products.shape[1:], float)

    @nn.nowrap
    def fast_paths(self):
        def updates(variables, images):
            return PairUpdates(variables["params"]["couplings"]) if images.group is None else None

        return FastPaths(updates=updates)


class PairsKind(ModelKind):
    """log psi = sum_k w_k x_2k x_2k+1."""

    spread: Positive = 0.1

    @classmethod
    def suits(cls, system):
        return isinstance(system, SpinSystem) and system.space.size % 2 == 0

    def module(self, setting):
        return Pairs(self.spread)
