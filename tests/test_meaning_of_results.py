"""Numbers that a right state gives are those that their names promise."""

import itertools

import netket as nk
import numpy as np
import pytest
import scipy.sparse.linalg

import vmc
from launch import ROOT, result_of
from oracles import dense_pauli, heisenberg_terms, ring
from vmc.measure.accumulators import Blocks
from vmc.measure.lanczos import Lanczos
from vmc.measure.observables import Correlations, Waves
from vmc.stats import format_with_error
from vmc.systems.lattices import Lattice

H4 = {"kind": "fcidump", "file": ROOT / "drivers" / "h4.fcidump"}


def structure_factor(lattice, pairs):
    """Return S at the lattice's momenta, from <sigma_i . sigma_j> for i < j."""
    waves = Waves(lattice.positions, lattice.momenta, np.ones(lattice.n_sites))
    return waves.transform(Correlations(lattice.n_sites).matrix(np.array(pairs)))


def test_the_neel_peak_of_a_honeycomb_lattice_is_listed():
    lattice, spins = (
        Lattice("honeycomb", [3, 2], [True, True]),
        nk.hilbert.Spin(0.5, 12, total_sz=0),
    )

    def exchange(pairs):
        graph = nk.graph.Graph(list(map(tuple, pairs)), n_nodes=12)
        return nk.operator.Heisenberg(spins, graph, sign_rule=False).to_sparse()

    states, matrix = spins.all_states(), exchange(lattice.shells(1)[0].pairs.tolist())
    start = np.random.default_rng(0).normal(size=len(states))
    psi = scipy.sparse.linalg.eigsh(matrix, 1, which="SA", v0=start)[1][:, 0]
    # In a singlet, the three components are equal.
    pairs = 3 * (states.T * psi**2 @ states)[np.triu_indices(12, 1)]
    assert structure_factor(lattice, pairs).max() == pytest.approx(10.487681, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "size", "periodic", "turns"),
    [
        ("chain", [7], [False], [1 / 2]),
        ("square", [5, 4], [False, True], [1 / 2, 1 / 2]),
        ("cubic", [3, 3, 3], [False] * 3, [1 / 2] * 3),
        ("triangular", [4, 5], [False, False], [1 / 3, 2 / 3]),
        ("kagome", [3, 3], [True, True], [4 / 3, 2 / 3]),
    ],
)
def test_a_spiral_has_its_whole_peak_at_a_listed_momentum(kind, size, periodic, turns):
    lattice = Lattice(kind, size, periodic)
    angles = 2 * np.pi * lattice.positions @ np.linalg.inv(lattice.cell.vectors) @ turns
    pairs = [np.cos(a - b) for a, b in itertools.combinations(angles, 2)]
    # A spiral shares its weight between q and -q, unless those are the same.
    peak = 2 + (lattice.n_sites + abs(np.exp(2j * angles).sum()) ** 2 / lattice.n_sites) / 2
    assert structure_factor(lattice, pairs).max() == pytest.approx(peak)
    cells = lattice.momenta[: np.prod(size)] @ lattice.cell.vectors.T * size / (2 * np.pi)
    np.testing.assert_allclose(cells, list(np.ndindex(*size)), atol=1e-12)


@pytest.mark.parametrize("weights", [[0.01, 0.99, 0], [0, 0.99, 0.01], [0.01, 0.98, 0.01]])
def test_a_lanczos_step_keeps_an_excited_state_at_its_level(weights):
    levels = np.array([-3.0, -1.0, 1.1])
    moments = [np.dot(weights, (levels + 0.9) ** k) for k in range(1, 5)]
    blocks = Blocks(np.array([moments]), np.ones(1), 1, is_exact=True)
    found = Lanczos(None, -0.9, is_excited=True).results(blocks)["lanczos"]
    assert found["mean"] == pytest.approx(-1, abs=0.01 if all(weights) else 1e-12)
    assert not found["variational"]


def test_each_of_several_states_takes_its_own_lanczos_step(tmp_path, capsys):
    system = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": 4}, "total_sz": 0}
    config = {"system": system | {"n_states": 2}, "output": tmp_path, "run": {"steps": 200}}
    tables = {"sampler": {"kind": "exact"}, "measure": {"observables": "lanczos"}}
    result = vmc.solve(config | tables | {"model": {"alpha": 2}})
    levels = np.unique(np.linalg.eigvalsh(dense_pauli(4, heisenberg_terms(ring(4)))).round(9))
    found = [member.observables["lanczos"] for member in result.members]
    np.testing.assert_allclose([entry["mean"] for entry in found], levels[:2], atol=0.02)
    assert [entry["variational"] for entry in found] == [True, False]
    assert "sigma.sigma" in result_of(tmp_path)["units"]["energy"]
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Energy:"))
    assert "+-" not in line
    assert "without sampling error" in line


@pytest.mark.parametrize(
    ("mean", "error", "text"),
    [
        (-1.25, 0.0, "-1.25"),
        (-1.25, 1e-16, "-1.25"),
        (-1.25, 0.0123, "-1.250 +- 0.012"),
        (2e-15, 1e-15, "2e-15 +- 1e-15"),
    ],
)
def test_no_error_is_printed_as_zeros(mean, error, text):
    assert format_with_error(mean, error) == text


@pytest.mark.parametrize(
    "sampler", [{"n_samples": 8192}, pytest.param({"kind": "exact"}, marks=pytest.mark.slow)]
)
def test_the_samples_of_a_peaked_state_follow_its_square(tmp_path, sampler):
    model = {"kind": "jastrow", "init_scale": 0.3}
    config = {"system": H4, "model": model, "sampler": sampler, "measure": {"n_samples": 1}}
    vmc.solve(config | {"output": tmp_path, "optimizer": {"kind": "sgd"}, "run": {"steps": 1}})
    state = vmc.load(tmp_path)
    probabilities, space = np.abs(state.to_array()) ** 2, state._chains.sampler.space
    samples = np.concatenate([state.sample() for _ in range(20)]).reshape(-1, space.size)
    shares = np.bincount(space.index(samples), minlength=len(probabilities)) / len(samples)
    assert probabilities.max() > 0.6
    np.testing.assert_allclose(shares, probabilities, atol=0.02)
    assert np.ptp(state.weights()) == 0


def test_the_weights_of_a_flatter_power_give_the_mean():
    sampler = vmc.Metropolis(vmc.FlipRule(vmc.SpinSpace(4)), n_samples=64, n_chains=8, power=1)
    state = vmc.VariationalState(sampler, vmc.Jastrow(init_scale=0.5), kernels="general")
    x, weights = state.sample(), state.weights()
    amplitudes = np.exp(state.predict(x.reshape(-1, 4)).real)
    np.testing.assert_allclose(weights.ravel(), amplitudes / amplitudes.sum())
