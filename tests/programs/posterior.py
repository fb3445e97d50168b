"""Prints the moments of a linear model's posterior, in units of the analytic ones."""

import json
import sys

import vmc
from vmc.phase import carry_out

comm = vmc.start()

import jax
import numpy as np
from flax import linen as nn

from vmc.algorithms.fitting import as_batch
from vmc.measure import posterior
from vmc.objectives.datasets import Dataset
from vmc.phase import Journal
from vmc.spaces.base import Continuum
from vmc.wavefunction.psi import Ansatz, Wavefunction


class Points(Continuum):
    size = 3

    def random_state(self, key):
        return jax.random.normal(key, (3,))

    def contains(self, x):
        return np.ones(len(x), bool)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x @ self.param("w", nn.initializers.zeros, (3,))


rng, noise, prior = np.random.default_rng(0), 0.5, 0.4
x = rng.normal(size=(23, 3)) @ np.array([[1, 0.7, 0], [0, 0.5, 0], [0, 0.2, 0.3]])
y = x @ np.array([0.5, -1, 0.3]) + 2 + noise * rng.normal(size=23)
psi = Wavefunction(Ansatz(Linear(), "real", 5), {"w": np.zeros(3)}, {})
data = Dataset({"configurations": x, "log_amplitudes": y}, Points(), comm.world)
batch = as_batch(data, np.arange(data.refresh()), 23, jax.random.key(0), comm)
density = posterior.log_posterior(psi, batch, 23 / noise**2, prior, comm)
chain = posterior.Posterior(psi, density, int(sys.argv[1]), 300, jax.random.key(1))
draws, _ = chain.result(carry_out(chain, Journal()))
draws = np.array([draw["w"] for draw in draws])

# The norm of psi is a free offset, which centres the data.
x -= x.mean(axis=0)
covariance = np.linalg.inv(x.T @ x / noise**2 + np.eye(3) / prior**2)
white = (draws - covariance @ x.T @ y / noise**2) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
if comm.rank == 0:
    print(json.dumps([white.mean(axis=0).tolist(), np.cov(white.T).tolist()]))
