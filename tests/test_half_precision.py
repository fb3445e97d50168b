"""Training in half precision, and the solve on derivatives in float16."""

import dataclasses
import tomllib

import jax
import numpy as np
import pytest

import vmc
from benchmarks.references import on_lattice
from launch import metrics_of, result_of, succeed, write_config
from tiers import slow
from vmc.algorithms import recovery
from vmc.algorithms.descent import Descent
from vmc.algorithms.schedules import Progress
from vmc.job import entry
from vmc.kernels import products
from vmc.parallel import devices

# At the Majumdar-Ghosh point, each of the four singlets has the energy -3.
RING, EXACT = on_lattice("heisenberg", "chain", [8], j=[1, 0.5]), -12.0
MODEL = {"kind": "resnet", "width": 8, "depth": 2, "momentum": [0], "spin_flip": 0}
SQUARE = on_lattice("heisenberg", "square", [8, 8], j=[1, 0.5])


def config_of(folder, steps, precision="half", **tables):
    run = {"steps": steps, "precision": precision, "tensorboard": False}
    usual = {"system": RING, "model": MODEL, "sampler": {"n_samples": 128}, "run": run}
    return usual | {"output": str(folder), "measure": {"n_samples": 2048}} | tables


@pytest.mark.slow
def test_a_frustrated_ring_leaves_half_precision_and_ends_as_low_as_float64(tmp_path):
    result, metrics = vmc.solve(config_of(tmp_path, 500)), metrics_of(tmp_path)
    (left,) = np.flatnonzero(metrics["left_half_precision"])
    assert metrics["half_precision"].tolist() == [step <= left for step in range(500)]
    assert metrics["rounding_variance"][left] > 0.1 * metrics["energy_variance"][left]
    assert metrics["energy"][left] == pytest.approx(EXACT, abs=1e-3)
    assert result.energy.mean == pytest.approx(EXACT, abs=1e-4)
    # What is published has none of the noise of rounding.
    assert result.energy.variance < metrics["rounding_variance"][left]
    assert "float32 takes over" in (tmp_path / "run.log").read_text()


@pytest.mark.slow
def test_a_frustrated_lattice_on_the_emulated_kernel_reaches_the_energy_of_float64(tmp_path):
    # The emulator takes a millisecond for an amplitude.
    tables = {
        "system": on_lattice("heisenberg", "chain", [8], j=[1, 0.4]),
        "model": MODEL | {"depth": 1},
        "sampler": {"n_samples": 64, "n_burn_in": 4},
        "measure": {"n_samples": 1024, "observables": []},
    }
    for name in ("half", "double"):
        config = write_config(tmp_path / "c.toml", config_of(tmp_path / name, 200, name, **tables))
        succeed(
            "-m", "emulator", "vmc.run", config, env={"XDG_CACHE_HOME": str(tmp_path)}, timeout=1800
        )
    half, double = (result_of(tmp_path / name) for name in ("half", "double"))
    assert half["kernels"] == "cuda"
    assert metrics_of(tmp_path / "half")["half_precision"][:50].all()
    assert half["energy"]["mean"] == pytest.approx(double["energy"]["mean"], rel=1e-3)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize("block_size", [48, slow(0)])
@pytest.mark.slow
def test_it_is_alike_on_one_rank_and_on_three_across_a_resume(block_size, tmp_path):
    optimizer = {"learning_rate": 0.01, "diag_shift": 0.01, "block_size": block_size}
    vmc.solve(config_of(tmp_path / "one", 4, optimizer=optimizer))
    vmc.solve(config_of(tmp_path / "three", 2, optimizer=optimizer))
    config = config_of(tmp_path / "three", 4, optimizer=optimizer)
    succeed("-m", "vmc.run", write_config(tmp_path / "c.toml", config), ranks=3)
    one, three = (metrics_of(tmp_path / name) for name in ("one", "three"))
    assert three["half_precision"].all()
    assert "derivatives in float16" in (tmp_path / "three" / "run.log").read_text()
    np.testing.assert_array_equal(three["rounding_variance"], one["rounding_variance"])
    np.testing.assert_allclose(three["energy"], one["energy"], rtol=1e-3)


def test_an_overflow_takes_the_step_again_in_float32(tmp_path):
    """A channel far below the gate's range gives 0, whatever the weights after it."""
    plan = entry.prepare(config_of(tmp_path, 3))
    params = jax.tree.map(np.array, plan.psi.params)
    params["LatticeConv_2"]["bias"][0], params["LatticeConv_1"]["kernel"][:, 0] = -100, 1e5
    state = plan.algorithm.init(plan.psi.replace(params=jax.device_put(params)))
    controls = plan.algorithm.controls(Progress(0, 0))
    _, metrics, is_finite = recovery.advance(plan.algorithm, state, controls, max_retries=5)
    assert (is_finite, metrics["retries"], metrics["half_precision"]) == (True, 1, False)
    assert metrics["left_half_precision"]


@pytest.mark.parametrize(
    "optimizer",
    [{"kind": "march"}, slow({"kind": "sr", "diag_scale": 0.01}), slow({"qgt": "dense"})],
)
def test_derivatives_in_float16_hardly_turn_the_step(optimizer, tmp_path):
    plan = entry.prepare(config_of(tmp_path, 9, optimizer=optimizer))
    narrow, rule = plan.algorithm, plan.algorithm.rule

    def widened(method):
        if hasattr(method, "spring"):
            return dataclasses.replace(method, spring=widened(method.spring))
        assert method.method.is_narrow
        return dataclasses.replace(
            method, method=dataclasses.replace(method.method, is_narrow=False)
        )

    wide = Descent(
        narrow.chains, narrow.objective, rule._replace(preconditioner=widened(rule.preconditioner))
    )
    controls, state = narrow.controls(Progress(0, 0.5)), narrow.init(plan.psi)
    for _ in range(3):
        state = narrow.advance(state, controls).state
    before, found, expected = (
        jax.flatten_util.ravel_pytree(each.psi.params)[0]
        for each in (state, *(descent.advance(state, controls).state for descent in (narrow, wide)))
    )
    assert 0 < np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected - before)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_gram_matrix_by_panels_and_pieces_is_the_whole_one(dtype, monkeypatch):
    monkeypatch.setattr(products, "_PANEL_HEIGHT", 8)
    monkeypatch.setattr(products, "_PIECE", 128)
    rows = np.random.default_rng(0).normal(size=(21, 301)).astype(dtype)
    expected = rows.astype(float) @ rows.astype(float).T
    found = products.lower_row_products(jax.numpy.asarray(rows))
    np.testing.assert_allclose(np.tril(found), np.tril(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("tables", "card", "expected"),
    [
        ({"model": MODEL | {"momentum": [0, 0]}}, "h100", "half"),
        ({"model": MODEL | {"momentum": [0, 0]}}, None, "double"),
        slow({"model": {"kind": "cnn", "width": 130, "depth": 1}}, "h100", "mixed"),
        ({"model": {"kind": "jastrow"}}, "h100", "double"),
        (
            {"system": {"kind": "molecule", "atoms": [["He", 0, 0, 0]], "unit": "bohr"}},
            "h100",
            "mixed",
        ),
        ({"model": {"kind": "jastrow"}, "run": {"precision": "half"}}, None, "mixed"),
    ],
)
def test_the_precision_follows_from_the_model_and_the_device(tables, card, expected, tmp_path):
    text = entry.check({"system": SQUARE, "output": str(tmp_path)} | tables, card=card)
    assert tomllib.loads(text)["run"]["precision"] == expected
    assert ("'half' is for" in text) == ("run" in tables)


def test_a_card_is_waited_for_once_in_most_steps(tmp_path):
    config = config_of(tmp_path, 18, "double", model={"kind": "jastrow"})
    with devices.planning_for(devices.named_card("h100")):
        vmc.solve(config, overrides=["run.kernels=jax"])
    metrics = metrics_of(tmp_path)
    assert np.flatnonzero(np.isfinite(metrics["sampling_seconds"])).tolist() == [0, 16]
    assert np.isfinite(metrics["step_seconds"]).all()
