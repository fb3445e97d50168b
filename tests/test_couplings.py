"""Any spin Hamiltonian: its files, its sectors, and replica exchange."""

import json

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st

import vmc
from launch import metrics_of
from oracles import assert_close, dense_couplings, dense_pauli, random_couplings
from vmc.config.reading import read_config
from vmc.io.couplings import from_record, read_couplings
from vmc.job import entry
from vmc.operators.pauli import pauli_strings
from vmc.systems.spins.exchange import on_basis_states

PAIR = {"n_sites": 3, "exchange": [[0, 2, [1, 2, 3]], [0, 1, 0.5]], "field": [0, 0, 0.25]}
DENSE = [
    [[0] * 3, [0.5] * 3, [1, 2, 3]],
    [[0.5] * 3, [0] * 3, [0] * 3],
    [[1, 2, 3], [0] * 3, [0] * 3],
]


def system_of(record, total_sz=None):
    return on_basis_states(from_record(record, "record"), total_sz, one_sector=True)


@given(st.integers(0, 10**6))
def test_the_hamiltonian_equals_dense_algebra(seed):
    record = random_couplings(3, seed)
    assert_close(
        dense_pauli(3, pauli_strings(system_of(record).hamiltonian)), dense_couplings(record)
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\n\n" + json.dumps(PAIR | {"tag": {"any": 1}, "convention": "Textbook"}, indent=2),
        json.dumps({"systems": [{"spec": PAIR}]}),
        json.dumps({"n_spins": 3.0, "exchange": PAIR["exchange"] + [[1, 2, 0]], "h": 0.25}),
        json.dumps({"J": DENSE, "h_field": [[0, 0, 0.25]] * 3}),
    ],
)
def test_other_spellings_of_a_record(text):
    assert read_couplings(text, "f").tobytes() == read_couplings(json.dumps(PAIR), "f").tobytes()


def test_a_graph_and_arrays():
    graph = nx.Graph([(2, 0, {"J": np.array([1, 2, 3])}), (0, 1, {"weight": 0.5})])
    nx.set_node_attributes(graph, 0.25, "h")
    for keys in ({"graph": graph}, {"J": np.array(DENSE), "field": 0.25}):
        table = read_config({"system": {"kind": "couplings"} | keys}).system
        assert_close(from_record(table.inline, "")[:3], from_record(PAIR, "")[:3], 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exchange": [[0, 1, 1], [1, 0, 1]]}, r"exchange term 1: the pair \(1, 0\) is repeated"),
        ({"exchange": [[0, 3, 1]]}, "exchange term 0: .* out of range"),
        ({"exchange": [[1, 0, 1]]}, "exchange term 0: .* needs i < j"),
        ({"exchange": [[0, 1, [1, 2]]]}, "exchange term 0: wrong shape"),
        ({"exchange": [[0, 1, [1, float("nan"), 1]]]}, r"exchange term 0, J\[1\]: NaN"),
        ({"exchange": [[0, 1, "1"]]}, "exchange term 0, J: expected real numbers"),
        ({"exchange": None, "J": np.triu(np.ones((3, 3)), 1).tolist()}, r"J\[1\]\[0\] must be the"),
        ({"field": [1, 2]}, "the field has the wrong shape"),
        ({"h": 1}, "field and h mean the same"),
        ({"convention": "pauli"}, "the convention 'pauli' is not"),
    ],
)
def test_bad_records(change, message):
    with pytest.raises(vmc.InputError, match=f"f, line 3, record 1[:,] {message}"):
        read_couplings(f"{json.dumps(PAIR)}\n\n{json.dumps(PAIR | change)}\n", "f")


def test_a_sector_is_fixed_only_where_it_is_given_or_derived():
    def chain(j, field=0):
        return {"n_sites": 4, "exchange": [[i, i + 1, j] for i in range(3)], "field": field}

    assert system_of(chain(1)).space.total_sz == 0
    assert system_of(chain([1, 1, -2])).space.total_sz is None
    assert system_of(chain(1, 0.1)).space.total_sz is None
    with pytest.raises(vmc.InputError, match=r"not conserved, because of the coupling of \[0, 1\]"):
        system_of(chain([1, 2, 1]), 0)


@pytest.mark.slow
def test_a_search_finds_the_lowest_sector(tmp_path):
    record = {"n_sites": 6, "exchange": [[i, i + 1, [1, 1, 0.6]] for i in range(5)], "field": 1.1}
    config = {"system": {"kind": "couplings"} | record, "sampler": {"n_replicas": 3}}
    result = vmc.solve(config | {"run": {"steps": 200}, "output": tmp_path})
    levels, vectors = np.linalg.eigh(dense_couplings(record))
    assert abs(vectors[:, 0]) ** 2 @ vmc.SpinSpace(6).all_states().sum(axis=1) < -1
    assert result.energy.mean == pytest.approx(levels[0], rel=2e-3)
    assert vmc.solve(config | {"output": tmp_path}).energy == result.energy
    metrics = metrics_of(tmp_path)
    assert (metrics["replica_acceptance"].shape, metrics["replica_swap_rate"].shape) == (
        (200, 3),
        (200, 2),
    )
    assert np.ptp(metrics["replica_swap_rate"][-20:].mean(axis=0)) < 0.1
    assert metrics["round_trips"][-1] > 10


class TwoPeaks(nn.Module):
    @nn.compact
    def __call__(self, x):
        total = x.sum(axis=1)
        return self.param("pull", nn.initializers.constant(0.1), ()) * (total**2 + 0.4 * total)


def test_replicas_cross_between_peaks_where_plain_chains_do_not():
    space = vmc.SpinSpace(10)
    mean = vmc.PauliSum(10, [(0.1, "z", (i,)) for i in range(10)])
    exact = vmc.VariationalState(vmc.ExactSum(space), TwoPeaks()).expect(mean).mean
    counts, rule = {"n_samples": 8192, "n_chains": 128, "n_burn_in": 640}, vmc.FlipRule(space)
    plain, ladder = (
        vmc.VariationalState(sampler, TwoPeaks())
        for sampler in (vmc.Metropolis(rule, **counts), vmc.ReplicaExchange(rule, 8, **counts))
    )
    signs = jnp.sign(plain.sample().sum(axis=2))
    assert (signs == signs[:, :1]).all()
    assert abs(plain.expect(mean).mean - exact) > 0.3
    found = ladder.expect(mean)
    assert abs(found.mean - exact) < 4 * found.error < 0.1


def test_chains_mix_where_only_the_parity_is_conserved(tmp_path):
    record = {"n_sites": 6, "exchange": [[i, i + 1, [-1, 0, 0]] for i in range(5)], "field": 1}
    config = {"system": {"kind": "couplings"} | record, "sampler": {"n_samples": 4096}}
    sampler = entry.prepare(
        config | {"run": {"steps": 1}, "output": tmp_path}
    ).algorithm.chains.sampler
    ground = np.linalg.eigh(dense_couplings(record))[1][:, 0]

    class Exact(nn.Module):
        @nn.compact
        def __call__(self, x):
            logs = self.param("logs", lambda _: jnp.log(abs(ground) + 1e-9))
            return logs[(x < 0) @ 2 ** np.arange(6)[::-1]]

    terms = [(1, "z", (i,)) for i in range(6)]
    found = vmc.VariationalState(sampler, Exact()).expect(vmc.PauliSum(6, terms))
    assert found.mean == pytest.approx(
        np.vdot(ground, dense_pauli(6, terms) @ ground).real, abs=0.1
    )


def test_a_state_that_has_lost_configurations_gets_a_warning(tmp_path):
    """With spin 0 held up, the local energy is constant, though the field would flip it."""
    (tmp_path / "m.py").write_text(
        "import flax.linen as nn\nclass M(nn.Module):\n @nn.compact\n"
        " def __call__(self, x): return self.param('p', nn.initializers.constant(15), ()) * x[:, 0]"
    )
    system = {"kind": "couplings", "n_sites": 2, "exchange": [], "field": [-1, 0, 0]}
    config = {"system": system, "model": {"factory": f"{tmp_path}/m.py:M"}, "run": {"steps": 1}}
    (warning,) = vmc.solve(
        config | {"optimizer": {"kind": "sgd"}, "output": tmp_path / "o"}
    ).warnings
    assert "hides a variance of 0.25" in warning
