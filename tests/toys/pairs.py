"""A toy model: a factor for each pair of spins."""

from flax import linen as nn

from vmc.config.fields import Positive
from vmc.systems.kinds import ModelKind
from vmc.systems.spins.system import SpinSystem


class Pairs(nn.Module):
    spread: float

    @nn.compact
    def __call__(self, x):
        products = x[:, ::2] * x[:, 1::2]
        init = nn.initializers.normal(self.spread)
        return products @ self.param("couplings", init, products.shape[1:], float)


class PairsKind(ModelKind):
    """log psi = sum_k w_k x_2k x_2k+1."""

    spread: Positive = 0.1

    @classmethod
    def suits(cls, system):
        return isinstance(system, SpinSystem) and system.space.size % 2 == 0

    def module(self, setting):
        return Pairs(self.spread)
