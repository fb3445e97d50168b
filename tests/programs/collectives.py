"""Checks each collective, and a state shared among the ranks. Valid on any rank count."""

import sys

import vmc

comm = vmc.start()

import jax
import jax.numpy as jnp
import numpy as np

from vmc.parallel import communicator
from vmc.parallel.communicator import single_process
from vmc.samplers.chains import Chains

assert comm.name == sys.argv[1], comm.name
ranks = np.arange(comm.size)


def tree(rank):
    return {
        "a": rank * np.ones((2, 3)),
        "b": np.asarray(rank + 1j),
        "c": np.arange(4) + rank,
        "d": np.asarray(0.1 + rank),
    }


@jax.jit
def all_of_them(own, dealt, flag, value):
    looped = jax.lax.while_loop(lambda x: x < 50, lambda x: comm.sum(x + 1), 0.0)
    gathered = comm.sum(own), comm.gather(own), comm.broadcast(own), comm.alltoall(dealt)
    return *gathered, comm.any(flag), comm.max(value), looped


is_last = comm.rank == comm.size - 1
dealt = {"x": 10.0 * comm.rank + ranks, "y": (10.0 * comm.rank + ranks)[:, None] * np.ones(2)}
value = jnp.array([comm.rank, np.nan if is_last else 0.0])
# So that the longer ones go in pieces, as those of more than 2^30 numbers do.
longest, communicator._LONGEST_MESSAGE = communicator._LONGEST_MESSAGE, 2 * comm.size
total, stacked, first, received, flags, largest, looped = all_of_them(
    tree(comm.rank), dealt, jnp.array([is_last, False]), value
)
communicator._LONGEST_MESSAGE = longest
for key in total:
    expected = np.stack([tree(rank)[key] for rank in ranks])
    np.testing.assert_array_equal(stacked[key], expected)
    np.testing.assert_allclose(total[key], expected.sum(axis=0), rtol=1e-15)
    np.testing.assert_array_equal(first[key], expected[0])
np.testing.assert_array_equal(received["x"], 10 * ranks + comm.rank)
np.testing.assert_array_equal(received["y"][:, 1], 10 * ranks + comm.rank)
np.testing.assert_array_equal(flags, [True, False])
np.testing.assert_array_equal(largest, [comm.size - 1, np.nan])
assert looped >= 50
np.testing.assert_allclose(comm.logsumexp(np.log([1.0 + comm.rank])), np.log((ranks + 1).sum()))

# Fewer chains, and fewer basis states, than 3 ranks; then a count that 3 does not divide.
pair, chain = vmc.SpinSpace(2, 0), vmc.SpinSpace(4)
for sampler in (
    vmc.ExactSum(pair),
    vmc.ExactSum(chain),
    vmc.Metropolis(vmc.FlipRule(chain), n_samples=99, n_chains=2),
):
    operator = vmc.PauliSum(
        sampler.space.size, [(1, "xx", (0, 1)), (1, "yy", (0, 1)), (1, "z", (0,))]
    )
    model = vmc.RBM(1, complex, init_scale=0.3)
    # Rank 0's seed is the one that counts.
    shared = vmc.VariationalState(sampler, model, seed=comm.rank, kernels="jax")
    alone = vmc.VariationalState(sampler, model, kernels="jax")
    alone._hold(alone._psi, Chains(sampler, 0, single_process()), None, alone._footprint)
    found = []
    for state in (shared, alone):
        stats, gradient = state.expect_and_grad(operator)
        numbers = (
            stats.mean,
            stats.error,
            stats.variance,
            stats.tau,
            stats.r_hat,
            state.acceptance(),
        )
        found.append((numbers, gradient, state.to_array(), state.to_array(normalize=False)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), *found)
    assert (shared.to_array(root=comm.size - 1) is not None) == is_last

# Rank 1 alone compiles again, which hangs if tracing runs a collective.
if comm.rank == 1:
    jax.clear_caches()
np.testing.assert_array_equal(shared.sample(), alone.sample())
print("checked")
