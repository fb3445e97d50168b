"""Fits to data, and their uncertainty."""

import json

import h5py
import numpy as np
import pytest

import vmc
from launch import PROGRAMS, metrics_of, result_of, succeed, write_config
from oracles import assert_close, basis_index, dense_pauli, heisenberg_terms, ring
from tiers import slow
from vmc.objectives import datasets
from vmc.parallel.world import World

SYSTEM = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": 8}}
STATES = vmc.SpinSpace(8, 0).all_states()
MATRIX = dense_pauli(8, heisenberg_terms(ring(8))).real[np.ix_(*[basis_index(STATES)] * 2)]
LEVELS, VECTORS = np.linalg.eigh(MATRIX)
DATA = {"configurations": STATES, "amplitudes": 3j * VECTORS[:, 0]}


def small_fit(folder, **keys):
    np.savez(folder / "data.npz", **DATA)
    return {
        "system": SYSTEM,
        "model": {"kind": "rbm", "alpha": 2},
        "fit": {"data": str(folder / "data.npz"), "batch_size": 16, "epochs": 3} | keys,
        "run": {"kernels": "jax"},
        "measure": {"n_samples": 512},
        "output": str(folder / "out"),
    }


@pytest.mark.slow
def test_a_fit_to_the_exact_state_then_a_fit_to_that_run(tmp_path):
    config = {"system": SYSTEM, "fit": {"data": "exact", "epochs": 60}, "output": tmp_path / "a"}
    result = vmc.solve(config)
    state = vmc.load(tmp_path / "a")
    fidelity = abs(state.to_array() @ VECTORS[:, 0]) ** 2
    assert fidelity > 0.9999
    assert result.fit["train"]["fidelity"] == pytest.approx(fidelity, abs=1e-10)
    assert state.score(DATA)["fidelity"] == pytest.approx(fidelity, abs=1e-10)
    assert_close(np.exp(state.predict(STATES[:5])), state.to_array(normalize=False)[:5])
    assert result.energy.mean == pytest.approx(LEVELS[0], rel=1e-3)

    fit = {"data": tmp_path / "a", "n_rows": 600, "epochs": 60, "posterior_samples": 4}
    fit |= {"posterior_warm_up": 20, "noise": 0.2}
    pupil = vmc.solve(config | {"model": {"kind": "jastrow"}, "fit": fit, "output": tmp_path / "b"})
    assert pupil.fit["test"]["fidelity"] > 0.99
    assert 0 < pupil.spread["energy"]["std"] < 0.2
    assert pupil.spread["energy"]["mean"] == pytest.approx(LEVELS[0], rel=0.02)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize("ranks", [slow(2), 3])
def test_losses_do_not_depend_on_the_rank_count(tmp_path, ranks):
    path = write_config(tmp_path / "c.toml", small_fit(tmp_path, dropout=0.1, penalty=1e-3))
    succeed("-m", "vmc.run", path, "--set", f"output={tmp_path}/many", ranks=ranks)
    vmc.solve(path)
    one, many = (metrics_of(tmp_path / name) for name in ("out", "many"))
    assert np.isfinite(one["validation_loss"]).sum() == 3
    for name in ("loss", "validation_loss"):
        np.testing.assert_allclose(many[name], one[name], rtol=0, atol=1e-10)
    assert result_of(tmp_path / "many")["fit"]["test"] == pytest.approx(
        result_of(tmp_path / "out")["fit"]["test"], abs=1e-10
    )


@pytest.mark.slow
def test_dropout_does_not_spoil_the_final_state(tmp_path):
    config = {"system": SYSTEM, "fit": {"data": "exact", "dropout": 0.1}, "output": tmp_path}
    result = vmc.solve(config | {"measure": {"n_samples": 4096}})
    assert result.energy.mean == pytest.approx(LEVELS[0], rel=1e-4)
    metrics = metrics_of(tmp_path)
    # While it acts, it keeps the loss far from its least.
    assert metrics["loss"][metrics["dropout_weight"] > 0.5].min() > 10 * metrics["loss"][-1]


def test_data_on_disk_may_grow_between_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "MOST_BYTES_IN_MEMORY", 0)

    class Grow(vmc.Callback):
        def before_epoch(self, run):
            self.write(70)

        def write(self, n_rows):
            with h5py.File(tmp_path / "data.h5", "w") as file:
                file.update({name: column[:n_rows] for name, column in DATA.items()})

    Grow().write(40)
    config = small_fit(tmp_path, data=tmp_path / "data.h5", validation=0, test=0)
    config["run"] |= {"steps": 10, "extra_metrics": "weights"}
    vmc.solve(config | {"optimizer": {"kind": "adam"}}, callbacks=[Grow()])
    metrics = metrics_of(tmp_path / "out")
    assert (metrics["weights"] > 0).sum(axis=(1, 2, 3)).tolist() == [16, 16, 16, 16, 6] * 2
    assert metrics["epoch"].tolist() == [1] * 5 + [2] * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "ranks", [1, pytest.param(3, marks=[pytest.mark.mpi, pytest.mark.one_mpi])]
)
def test_the_posterior_of_a_linear_gaussian_model(ranks):
    done = succeed(PROGRAMS / "posterior.py", 2000 if ranks == 1 else 1000, ranks=ranks)
    mean, covariance = json.loads(done.stdout.splitlines()[-1])
    np.testing.assert_allclose(mean, 0, atol=0.15)
    np.testing.assert_allclose(covariance, np.eye(3), atol=0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"configurations": (STATES + 1) // 2}, "'configurations', row 0: spins must be"),
        ({"configurations": STATES[:, 1:]}, "'configurations' has the wrong shape"),
        ({"configurations": np.vstack([STATES[:-1], [1] * 8])}, "row 69: it is outside the"),
        ({"amplitudes": np.where(np.arange(70) == 5, np.nan, 1)}, "'amplitudes', row 5: it is NaN"),
        ({"phases": np.zeros(3)}, "'phases': wrong shape"),
        ({"log_amplitudes": np.zeros(70)}, "either 'log_amplitudes' or"),
        ({"weights": np.array([{}] * 70)}, "cannot be read as HDF5 or npz"),
    ],
)
def test_bad_data(tmp_path, change, message):
    np.savez(tmp_path / "data.npz", **DATA | change)
    with pytest.raises(vmc.InputError, match=message):
        datasets.Dataset(tmp_path / "data.npz", vmc.SpinSpace(8, 0), World()).refresh()
