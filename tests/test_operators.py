import jax
import netket as nk
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st

import vmc
from oracles import Perceptron, assert_close, dense_pauli, heisenberg_terms, ring
from vmc.kernels.chunks import fill_by_parts, map_chunks, map_wanted, sum_chunks

N = 4
STRINGS = st.lists(st.integers(0, N - 1), unique=True, max_size=N).flatmap(
    lambda sites: st.tuples(
        st.sampled_from([1.0, -0.5, 2j]),
        st.text("xyz", min_size=len(sites), max_size=len(sites)),
        st.just(sites),
    )
)


@pytest.fixture(scope="module")
def exact_state():
    model, phases = vmc.RBM(1, complex, init_scale=0.3), np.exp(1j * np.arange(N))
    return vmc.VariationalState(vmc.ExactSum(vmc.SpinSpace(N)), model, sign_rule=phases)


@settings(max_examples=12)
@given(st.lists(STRINGS, max_size=6))
def test_pauli_sums_equal_dense_algebra(exact_state, terms):
    psi = exact_state.to_array()
    local = exact_state.local_values(vmc.PauliSum(N, terms))[:, 0]
    np.testing.assert_allclose(local * psi, dense_pauli(N, terms) @ psi, atol=1e-12)


def test_netket_operators_see_the_physical_state(exact_state):
    hilbert, psi = nk.hilbert.Spin(0.5, N), exact_state.to_array()
    operator = nk.operator.spin.sigmay(hilbert, 1) @ nk.operator.spin.sigmax(hilbert, 2)
    assert_close(exact_state.expect(operator).mean, psi.conj() @ operator.to_dense() @ psi)


@pytest.mark.parametrize(
    "term", [(1, "xx", (0, 0)), (1, "x", (4,)), (1, "q", (0,)), (1, "xy", (0,))]
)
def test_bad_strings_are_refused(term):
    with pytest.raises(vmc.InputError, match="Pauli string"):
        vmc.PauliSum(N, [term])


class HostOnly:
    """An operator with no JAX form."""

    def __init__(self, operator):
        self.get_conn_padded = operator.to_numba_operator().get_conn_padded
        self.max_conn_size, self.dtype = operator.max_conn_size, operator.dtype


@pytest.mark.slow
def test_bosons_through_jax_and_through_the_host():
    hilbert = nk.hilbert.Fock(n_max=3, N=4, n_particles=3)
    operator = nk.operator.BoseHubbard(hilbert, nk.graph.Chain(4), U=1.7, J=0.6)
    state = vmc.VariationalState(vmc.ExactSum(hilbert), Perceptron(phase=True))
    psi = state.to_array()
    for form in (operator, HostOnly(operator)):
        assert_close(state.local_values(form)[:, 0] * psi, operator.to_dense() @ psi, 1e-12)


@pytest.mark.parametrize("source", ["vmc", "netket"])
def test_the_general_path_skips_padding_and_keeps_to_the_chunk_size(source):
    calls = []

    class Counting(nn.Module):
        @nn.compact
        def __call__(self, x):
            jax.debug.callback(lambda x: calls.append(len(x)), x)
            return Perceptron()(x)

    hilbert = nk.hilbert.Spin(0.5, 16, total_sz=0)
    operator = vmc.PauliSum(16, heisenberg_terms(ring(16)))
    if source == "netket":
        operator = nk.operator.Heisenberg(hilbert, nk.graph.Chain(16)).to_jax_operator()
    sampler = vmc.Metropolis(
        vmc.ExchangeRule(hilbert, ring(16)), n_samples=200, n_chains=100, n_burn_in=0
    )
    state = vmc.VariationalState(sampler, Counting(), chunk_size=50)
    x = state.sample().reshape(-1, 16)
    jax.effects_barrier()
    assert max(calls) <= 50
    calls.clear()
    state.expect(operator)
    jax.effects_barrier()
    needed = len(x) + np.sum(x != np.roll(x, 1, axis=1))
    assert max(calls) <= 50
    assert needed <= sum(calls) < 1.07 * needed < 17 * len(x) * 0.7


@settings(max_examples=8)
@given(st.integers(1, 30), st.integers(1, 12), st.floats(0, 1))
def test_chunking_changes_no_result(n, chunk_size, density):
    rng = np.random.default_rng(n)
    rows, weights, wanted = (
        rng.normal(size=(n, 5)),
        rng.normal(size=n),
        rng.random((n, 5)) < density,
    )

    @jax.jit
    def chunked(rows):
        return (
            map_chunks(lambda r: 2 * r, rows, chunk_size),
            sum_chunks(lambda r, w: w @ r, rows, jax.numpy.asarray(weights), chunk_size),
            map_wanted(lambda i, j: rows[i, j], wanted, chunk_size),
            fill_by_parts(lambda r: r[:, None] * np.array([[1], [3]]), rows, chunk_size),
        )

    expected = 2 * rows, weights @ rows, rows * wanted, np.stack([rows, 3 * rows])
    assert_close(chunked(rows), expected, 1e-13)
