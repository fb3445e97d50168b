"""Steady states and excited states, against dense algebra."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from launch import PROGRAMS, metrics_of, result_of, succeed, write_config
from oracles import basis_index, dense_lindbladian, dense_pauli, heisenberg_terms, ising_terms, ring
from vmc.operators.lindblad import lindbladian
from vmc.operators.pauli import pauli_strings

TERMS = st.lists(
    st.tuples(
        st.sampled_from([1.0, -0.5, 0.3j]),
        st.text("xyz", min_size=2, max_size=2),
        st.permutations(range(3)).map(lambda sites: sites[:2]),
    ),
    min_size=1,
    max_size=3,
)


def chain(kind, size, **keys):
    return {"kind": kind, "lattice": {"kind": "chain", "size": size}} | keys


@given(TERMS, TERMS)
def test_the_lindbladian_of_any_strings(hamiltonian, jump):
    found = dense_pauli(
        6, pauli_strings(lindbladian(vmc.PauliSum(3, hamiltonian), [vmc.PauliSum(3, jump)]))
    )
    expected = dense_lindbladian(3, hamiltonian, jumps=[dense_pauli(3, jump)])
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "ranks", [1, pytest.param(3, marks=[pytest.mark.mpi, pytest.mark.one_mpi])]
)
def test_the_costs_gradient_equals_finite_differences(ranks, tmp_path):
    done = succeed(PROGRAMS / "steady_gradient.py", ranks=ranks, cwd=tmp_path)
    assert done.stdout.count("checked") == ranks


@pytest.mark.slow
def test_a_steady_state_with_a_users_jump(tmp_path):
    (tmp_path / "j.py").write_text(
        "import netket as nk\n"
        "def jumps(hilbert, rate): return [rate**0.5 * nk.operator.spin.sigmap(hilbert, 0)]"
    )
    rates = {"decay": 1.0, "factory": f"{tmp_path}/j.py:jumps", "args": {"rate": 0.5}}
    result = vmc.solve(
        {
            "output": tmp_path / "out",
            "system": chain("ising", 3, j=0.5, h=0.5, dissipation=rates),
            "run": {"steps": 120},
            "measure": {"observables": ["magnetization", "correlations"], "n_samples": 20_000},
        }
    )
    terms = [(w / 2 if s == "zz" else w, s, i) for w, s, i in ising_terms(3, 0.5)]
    jump = 0.5**0.5 * np.kron(np.eye(2, k=1), np.eye(4))
    matrix = dense_lindbladian(3, terms, decay=1.0, jumps=[jump])
    exact = np.linalg.svd(matrix)[2][-1].conj().reshape(8, 8)
    state = vmc.load(tmp_path / "out")
    rho = state.to_array()
    assert np.linalg.eigvalsh(rho).min() > 0
    assert np.abs(rho - exact / np.trace(exact)).max() < 0.02

    def require(found, terms):
        value = np.trace(rho @ dense_pauli(3, terms)).real
        assert found["mean"] == pytest.approx(value, abs=4 * found["error"])

    require(vars(result.energy), terms)
    require(vars(state.expect(vmc.PauliSum(3, terms))), terms)
    for axis in "xyz":
        require(
            result.observables[f"magnetization_{axis}"], [(1 / 3, axis, (i,)) for i in range(3)]
        )
    pair = {key: matrix[0][2] for key, matrix in result.observables["correlations"].items()}
    require(pair, heisenberg_terms([(0, 2)]))
    cost = np.linalg.norm(matrix @ rho.ravel()) ** 2 / np.linalg.norm(rho) ** 2
    assert result_of(tmp_path / "out")["cost"]["mean"] == pytest.approx(cost, rel=0.5)
    assert metrics_of(tmp_path / "out")["energy"][-30:].mean() == pytest.approx(
        result.energy.mean, abs=0.05
    )


@pytest.mark.parametrize(
    "symmetry", [{}, {"symmetry": "translation", "momentum": 0, "spin_flip": 0}]
)
@pytest.mark.slow
def test_the_lowest_states(tmp_path, symmetry):
    config = {"output": tmp_path, "system": chain("heisenberg", 6, total_sz=0, n_states=3)}
    result = vmc.solve(config | {"model": symmetry | {"alpha": 3}, "run": {"steps": 200}})
    states = vmc.SpinSpace(6, 0).all_states()
    basis = np.eye(64)[basis_index(states)]
    if symmetry:
        orbits = sum(np.eye(64)[basis_index(np.roll(states, k, axis=1))] for k in range(6))
        basis = np.unique(orbits, axis=0)
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    levels = np.linalg.eigvalsh(basis @ dense_pauli(6, heisenberg_terms(ring(6))) @ basis.T)[:3]
    np.testing.assert_allclose([m.energy.mean for m in result.members], levels, atol=0.02)
    np.testing.assert_allclose(
        result.observables["gaps"]["mean"], levels[1:] - levels[0], atol=0.02
    )
    psis = np.array([vmc.load(tmp_path, member=m.member).to_array() for m in result.members])
    overlaps = np.abs(psis.conj() @ psis.T) ** 2
    np.testing.assert_allclose(overlaps, np.eye(3), atol=0.01)
    np.testing.assert_allclose(result.observables["overlaps"]["mean"], overlaps, atol=0.003)
    metrics = metrics_of(tmp_path)
    assert metrics["overlap"].shape == (200, 3, 3)
    np.testing.assert_allclose(metrics["gap"][-20:].mean(axis=0), levels - levels[0], atol=0.05)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize(
    "tables",
    [
        {"system": chain("ising", 4, h=0.5, dissipation={"decay": 1})},
        {
            "system": chain("heisenberg", 4, n_states=2),
            "measure": {"observables": ["correlations", "renyi2"], "n_samples": 2000},
        },
    ],
)
@pytest.mark.slow
def test_a_run_resumes_on_three_ranks_to_the_same_numbers(tmp_path, tables):
    config = tables | {"sampler": {"n_samples": 140, "n_chains": 7}, "output": "out"}
    path = write_config(tmp_path / "c.toml", config | {"run": {"steps": 6, "checkpoint_every": 3}})
    vmc.solve(path)
    shutil.copytree(tmp_path / "out", tmp_path / "alone")
    for name in ("step-00000006.h5", "best.h5"):
        (tmp_path / "out" / "checkpoints" / name).unlink()
    assert "Resuming from step 3" in succeed("-m", "vmc.run", path, ranks=3).stdout
    one, three = (result_of(tmp_path / name) for name in ("alone", "out"))
    assert three["energy"] == pytest.approx(one["energy"], abs=1e-8)
    for name, entry in one["observables"].items():
        for key in ("mean", "error"):
            np.testing.assert_allclose(three["observables"][name][key], entry[key], atol=1e-8)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"system": chain("heisenberg", 2, total_sz=0, n_states=3)}, "only 2 states"),
        (
            {"system": chain("heisenberg", 4, total_sz=0, dissipation={"decay": 1})},
            "remove n_states",
        ),
        ({"system": chain("heisenberg", 4, dissipation={"dephasing": 1})}, "more than one steady"),
        ({"system": chain("ising", 4, h=1, dissipation={"decay": -1})}, "dissipation.decay must"),
        (
            {"system": chain("ising", 4, h=1), "model": {"kind": "density_rbm"}},
            "density_rbm is for",
        ),
        (
            {"system": chain("ising", 4, h=1, dissipation={"pump": 1}), "measure": {"region": 0}},
            "renyi2 is for wave functions",
        ),
    ],
)
def test_bad_input_is_refused(tmp_path, tables, message):
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve(tables | {"output": tmp_path / "out"})
