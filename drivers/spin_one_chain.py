"""A Hamiltonian and a model of one's own, for spin_one_chain.toml."""

import jax
import netket as nk
from flax import linen as nn


def hamiltonian(length: int) -> nk.operator.DiscreteOperator:
    """The Haldane chain. The minus sign is Marshall's rule, which makes the state positive."""
    hilbert = nk.hilbert.Spin(1, length, total_sz=0)
    ring = [(i, (i + 1) % length) for i in range(length)]
    up, down, z = nk.operator.spin.sigmap, nk.operator.spin.sigmam, nk.operator.spin.sigmaz
    total = nk.operator.LocalOperator(hilbert, dtype=float)
    for i, j in ring:
        total += z(hilbert, i) @ z(hilbert, j) / 4
        total -= (up(hilbert, i) @ down(hilbert, j) + down(hilbert, i) @ up(hilbert, j)) / 2
    return total


class Perceptron(nn.Module):
    """Any flax module from [n, sites] to [n] will do."""

    width: int = 32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        levels = jax.nn.one_hot(x // 2 + 1, 3).reshape(len(x), -1)
        hidden = nn.gelu(nn.Dense(self.width)(levels))
        return nn.Dense(1)(nn.gelu(nn.Dense(self.width)(hidden)))[:, 0]
