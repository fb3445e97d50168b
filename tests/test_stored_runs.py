"""Runs that a release wrote still open whole, hold the same psi, and go on with their settings.

data/stored_runs/write.py says what is stored. If one of these tests fails, mend the code: users
have such files too.
"""

import json
import runpy
import shutil
import tarfile
import tomllib
from typing import get_args

import numpy as np
import pytest

import vmc
from benchmarks.kronecker import Kronecker
from launch import ROOT, metrics_of, result_of, write_config
from vmc.cli.main import main
from vmc.config import kinds
from vmc.io import checkpoint
from vmc.io.history import read_history
from vmc.io.parameters import read_parameters
from vmc.job import entry
from vmc.kinds.samplers import RuleName
from vmc.parallel.world import world

STORED = ROOT / "tests" / "data" / "stored_runs"
EXPECTED = {path.stem: json.loads(path.read_text()) for path in sorted(STORED.glob("*.json"))}


def all_runs(slow):
    return [pytest.param(name, marks=pytest.mark.slow if name in slow else ()) for name in EXPECTED]


# Nearly all the time goes into compiling.
SCANS = {"scan_of_an_operator", "scan_of_the_field", "scan_of_the_rate", "study", "rounded_cell"}
SCANS |= {"linked_scan_with_a_projector"}
LOADED = all_runs(slow={"family", "directed_edges_in_stages", "imaginary_j", *SCANS})
QUICKLY_RESUMED = {"format_1", "jastrow_exact_sum", "scan_of_the_rate", "directed_edges"}
RESUMED = all_runs(slow=EXPECTED.keys() - QUICKLY_RESUMED)
# A new run of these configs would have another Hamiltonian, or none.
READ_ANEW = {"directed_edges", "directed_edges_in_stages", "rounded_cell", "imaginary_j"}


def unpacked(name, place):
    shutil.copytree(STORED / "inputs", place, dirs_exist_ok=True)
    if (STORED.parent / name).is_dir():
        return shutil.copytree(STORED.parent / name, place / "run")
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(place, filter="data")
    return place / "run"


@pytest.fixture
def folder(name, tmp_path, monkeypatch):
    """A stored run. The paths in it start from the working directory."""
    monkeypatch.chdir(tmp_path)
    return unpacked(name, tmp_path)


def whole_runs(folder):
    return sorted([*folder.glob("scan/[0-9]*"), *folder.glob("stages/*")]) or [folder]


def newest_checkpoint(run):
    return checkpoint.read_newest(run, world()).checkpoint


def settings_of(text):
    """Return the values of a config by their dotted keys."""

    def flat(table, prefix):
        for key, value in table.items():
            if isinstance(value, dict):
                yield from flat(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return dict(flat(tomllib.loads(text), ""))


def test_every_kind_has_a_stored_run(tmp_path):
    runs = [run for name in EXPECTED for run in whole_runs(unpacked(name, tmp_path / name))]
    stored = [settings_of(newest_checkpoint(run).config) for run in runs]
    names = {
        "system.kind": kinds.SYSTEMS.names,
        "model.kind": kinds.MODELS.names,
        "sampler.kind": kinds.SAMPLERS.names,
        "sampler.rule": get_args(RuleName),
        "optimizer.kind": kinds.OPTIMIZERS.names,
    }
    for key, known in names.items():
        assert {run[key] for run in stored if key in run} == {*known}, key
    tables = {key.partition(".")[0] for run in stored for key in run}
    assert {*kinds.ALGORITHMS.names, *kinds.FOLLOW_UPS.names} <= tables


@pytest.mark.parametrize("name", EXPECTED)
def test_every_file_of_a_stored_run_opens(name, folder):
    for run in whole_runs(folder):
        newest, stored_result = newest_checkpoint(run), result_of(run)
        for path in run.glob("checkpoints/*.h5"):
            assert checkpoint.read_newest(path, world()).checkpoint.config == newest.config
        result = vmc.Result.from_json((run / "result.json").read_text(), run)
        assert result.as_dict() | {"format": 1} == stored_result
        assert result.steps == newest.step
        history = read_history(run / "metrics.h5")
        assert history.keys() == metrics_of(run).keys()
        assert history["step"].tolist() == list(range(1, newest.step + 1))
        exported = read_parameters(run / "parameters.npz", world()).checkpoint
        for key in filter(lambda key: key.startswith("psi/"), newest.arrays):
            np.testing.assert_array_equal(exported.arrays[key], newest.arrays[key])


@pytest.mark.parametrize("name", LOADED)
def test_a_stored_run_holds_the_psi_that_it_held(name, folder):
    for member, expected in enumerate(EXPECTED[name]["log_psi"]):
        state, x = vmc.load(folder, member=member), expected["configurations"]
        found = state.predict(x) if x else np.log(state.to_array(normalize=False).ravel())
        ratios = np.exp(found - expected["real"] - 1j * np.array(expected["imag"]))
        np.testing.assert_allclose(ratios, 1, atol=1e-9)


@pytest.mark.parametrize("name", ["format_1"])
def test_stored_parameters_start_a_new_run(name, folder):
    start = {"output": "new", "run": {"init_from": folder / "parameters.npz"}}
    vmc.solve(EXPECTED[name]["config"] | start, evaluate=True)
    expected = json.loads((folder / "psi.json").read_text())
    np.testing.assert_allclose(vmc.load("new").to_array(), expected, atol=1e-12)


@pytest.mark.parametrize("name", RESUMED)
def test_a_stored_run_resumes_with_its_settings(name, folder, capsys):
    expected, run = EXPECTED[name], whole_runs(folder)[-1]
    metrics, settings = metrics_of(run), settings_of(newest_checkpoint(run).config)
    n_stored, steps = len(metrics["step"]), expected["resumed_to"]

    evolve = expected["config"].get("evolve")
    budget, value = ("evolve.time", steps * evolve["step"]) if evolve else ("run.steps", steps)

    # Today's format refuses its c = "J", so it goes on from the config in its folder.
    config = folder / "config.toml" if name == "imaginary_j" else expected["config"]
    vmc.solve(config, overrides=[f"{budget}={value:.9g}"])

    resumed = metrics_of(run)
    assert resumed["step"].tolist() == list(range(1, steps + 1))
    for key, rows in metrics.items():
        np.testing.assert_array_equal(resumed[key][:n_stored], rows, err_msg=key)
    for key, value in expected["first_resumed_row"].items():
        assert resumed[key][n_stored] == pytest.approx(value, rel=1e-8), key
    now = settings_of((run / "config.toml").read_text())
    changed = {key for key, value in settings.items() if now.get(key) != value}
    assert changed - {"output"} == {budget, *["system.terms"] * (name == "imaginary_j")}
    assert ("Hamiltonian" in "".join(capsys.readouterr())) == (name in READ_ANEW)
    assert "without its stored memory" not in (run / "run.log").read_text()
    assert result_of(run)["steps"] == steps


@pytest.mark.parametrize("name", ["projected_rbm", "scan_of_the_field"])
def test_a_stored_config_gives_the_stored_result_and_a_report(name, folder):
    stored = result_of(folder)
    assert vmc.solve(folder / "config.toml").energy.mean == stored["energy"]["mean"]
    assert main(["report", str(folder)]) == 0


@pytest.mark.parametrize("name", ["scan_of_the_rate"])
def test_a_stored_scan_says_that_its_points_went_on_from_one_another(name, folder):
    stored, result = result_of(folder), vmc.solve(EXPECTED[name]["config"])
    assert [point["energy"] for point in result.scan] == [p["energy"] for p in stored["scan"]]
    assert "went on from the point before" in result.warnings[-1]


@pytest.mark.parametrize("name", ["large_batch"])
def test_a_stored_run_keeps_its_whole_solve(name, folder):
    config = EXPECTED[name]["config"]
    assert entry.prepare(config).config.optimizer.block_size == 0
    assert entry.prepare(config | {"output": "new"}).config.optimizer.block_size == 512


def lowest_energy(config, capsys):
    capsys.readouterr()
    assert main(["exact", str(config)]) == 0
    return json.loads(capsys.readouterr().out.splitlines()[-1])["energies"][0]


@pytest.mark.parametrize("name", ["directed_edges"])
def test_a_stored_config_keeps_its_edges_turned(name, folder, capsys):
    def exact(*edges):
        hops = [((-0.8 + 0.6j) * w, "Sp(i) Sm(j)", [i, j]) for i, j, w in edges]
        matrix = Kronecker({"kind": "spin"}, 4).matrix(hops).toarray()
        return np.linalg.eigvalsh(matrix + matrix.conj().T)[0]

    path = [(0, 1, 1.0), (1, 2, 0.5), (2, 3, 1.0)]
    new = write_config(folder.parent / "new.toml", EXPECTED[name]["config"])
    assert lowest_energy(folder / "config.toml", capsys) == pytest.approx(exact(*path, (0, 3, 0.8)))
    assert lowest_energy(new, capsys) == pytest.approx(exact(*path, (3, 0, 0.8)))


@pytest.mark.parametrize("name", ["imaginary_j"])
def test_a_stored_j_goes_on_as_the_imaginary_unit(name, folder):
    config = EXPECTED[name]["config"]
    with pytest.raises(vmc.InputError, match="cannot go on"):
        entry.check(config | {"system": config["system"] | {"parameters": {"J": 1}}})
    terms = [term | {"c": "1j"} for term in config["system"]["terms"]]
    for mended in (
        config,
        config | {"format": 1},
        config | {"system": config["system"] | {"terms": terms}},
    ):
        lines = entry.check(mended)
        assert "Resuming from step 4" in lines
        assert "read as 1j or 12. The run keeps that Hamiltonian" in lines


@pytest.mark.slow
@pytest.mark.parametrize("name", ["directed_edges_in_stages"])
def test_a_stage_that_begins_now_has_the_hamiltonian_of_the_stored_one(name, folder):
    shutil.rmtree(folder / "stages" / "0002")
    (folder / "checkpoints").unlink()
    (folder / "checkpoints").symlink_to("stages/0001/checkpoints")
    vmc.solve(EXPECTED[name]["config"])
    assert (
        settings_of(newest_checkpoint(whole_runs(folder)[-1]).config)["system.lattice.directed"]
        is False
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vmc", "netket", "vmc_with_its_parts"])
def test_a_stored_script_holds_its_psi_and_goes_on(name, tmp_path):
    written, folder = runpy.run_path(str(STORED / "scripts" / "write.py")), tmp_path / "stored"
    script, steps = written["SCRIPTS"][name], written["STEPS"]
    with tarfile.open(STORED / "scripts" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    stored = np.load(STORED / "scripts" / f"{name}.npy")
    if name != "netket":
        like = script(tmp_path / "none", 0) if name == "vmc" else None
        np.testing.assert_allclose(vmc.load(folder, like=like).to_array(), stored, atol=1e-12)
    np.testing.assert_allclose(script(folder, steps).to_array(), stored, atol=1e-12)
    resumed, straight = (script(place, steps + 2) for place in (folder, tmp_path / "straight"))
    np.testing.assert_allclose(resumed.to_array(), straight.to_array(), atol=1e-8)
