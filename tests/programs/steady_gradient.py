"""The gradient of the exactly summed cost equals its finite differences, on any rank count."""

import vmc

comm = vmc.start()

import jax
import numpy as np

from oracles import assert_close, dense_lindbladian, flat, ising_terms
from vmc.job import entry
from vmc.samplers.chains import Stream
from vmc.spaces.spins import SpinSpace

RATES = {"decay": 0.7, "pump": 0.2, "dephasing": 0.1}
system = {"kind": "ising", "lattice": {"kind": "chain", "size": 3}, "h": 0.6, "dissipation": RATES}
plan = entry.prepare(
    {
        "system": system,
        "model": {"alpha": 1, "ancillas": 1, "init_scale": 0.3},
        "sampler": {"kind": "exact"},
        "optimizer": {"kind": "sgd"},
        "run": {"chunk_size": 10},
    }
)
loop, psi = plan.algorithm, plan.psi
_, batch = loop.chains.sample(psi, loop.chains.scatter(), Stream.TRAINING, 0)
force = jax.jit(lambda *a: loop.objective.force(*a, comm, {}))(
    psi, batch, loop.local_values(psi, batch)
)

matrix = dense_lindbladian(3, ising_terms(3, 0.6), **RATES)
log_rho = jax.jit(lambda params: psi.replace(params=params).log_model(SpinSpace(6).all_states()))


def cost(direction, length):
    rho = np.exp(log_rho(jax.tree.map(lambda p, d: p + length * d, psi.params, direction)))
    return np.linalg.norm(matrix @ rho) ** 2 / np.linalg.norm(rho) ** 2


rng, found, expected = np.random.default_rng(0), [], []
for _ in range(8):
    direction = jax.tree.map(
        lambda p: (
            rng.normal(size=p.shape) + (1j * rng.normal(size=p.shape) if p.dtype == complex else 0)
        ),
        psi.params,
    )
    found.append(np.vdot(flat(force.gradient), flat(direction)).real)
    expected.append((cost(direction, 1e-5) - cost(direction, -1e-5)) / 2e-5)
assert_close(np.array(found), np.array(expected), 1e-7)
print("checked")
