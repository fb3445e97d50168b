"""A new system, model, algorithm, observable or phase is one file, and one line to register it."""

import shutil

import numpy as np
import pytest

from launch import ROOT, environment, metrics_of, python, result_of, succeed, write_config

LINES = {
    "SYSTEMS": "dimers vmc.dimers:DimersKind",
    "MODELS": "pairs vmc.pairs:PairsKind",
    "ALGORITHMS": "heavy_ball vmc.heavy_ball:HeavyBallKind",
    "OBSERVABLES": "alignment vmc.alignment:ALIGNMENT",
    "FOLLOW_UPS": "tosses vmc.tosses:TossesKind",
}
SYSTEM = {"kind": "dimers", "n_pairs": 3, "h": 0.7}
EXACT = -3 * np.hypot(1, 2 * 0.7)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The options of a process that imports a copy of the package with the toys in it."""
    place = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(ROOT / "vmc", place / "vmc")
    shutil.copytree(ROOT / "tests" / "toys", package, dirs_exist_ok=True)
    text = (package / "config" / "kinds.py").read_text()
    for name, line in LINES.items():
        text = text.replace(f"{name} = Registry(", f'{name} = Registry("{line}",')
    (package / "config" / "kinds.py").write_text(text)
    return {"cwd": place, "env": {"PYTHONPATH": f"{place}:{environment()['PYTHONPATH']}"}}


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_the_toys_run_from_a_config_on_three_ranks_and_across_a_resume(extended, tmp_path):
    tables = {"system": SYSTEM, "model": {"kind": "pairs"}, "heavy_ball": {"inertia": 0.6}}
    config = write_config(tmp_path / "c.toml", tables)

    def run(name, steps, ranks):
        settings = f"--set=output={tmp_path / name}", f"--set=run.steps={steps}"
        succeed("-m", "vmc.run", config, *settings, ranks=ranks, **extended)
        return metrics_of(tmp_path / name)

    whole, _ = run("whole", 60, ranks=1), run("parts", 7, ranks=3)
    parts = run("parts", 60, ranks=3)
    for name in ("energy", "speed"):
        np.testing.assert_allclose(parts[name], whole[name], atol=1e-10)
    assert "Resuming from step 7" in (tmp_path / "parts" / "run.log").read_text()
    assert result_of(tmp_path / "parts")["energy"]["mean"] == pytest.approx(EXACT, abs=1e-5)


@pytest.mark.mpi
@pytest.mark.one_mpi
def test_a_toy_phase_goes_on_after_a_stop_on_other_ranks(extended, tmp_path):
    tables = {"system": SYSTEM, "model": {"kind": "pairs"}, "tosses": {}, "run": {"steps": 60}}
    tables["sampler"] = {"kind": "metropolis", "n_chains": 64, "n_samples": 256}
    tables["measure"] = {"observables": ["alignment"]}
    command = "-m", "vmc.run", write_config(tmp_path / "c.toml", tables)
    at_once, in_parts = (f"--set=output={tmp_path / name}" for name in ("whole", "parts"))
    assert "jax kernels" in succeed(*command, at_once, **extended).stdout
    stopping = extended | {"env": extended["env"] | {"STOP_AT_TOSS": "7"}}
    stopped = python(*command, in_parts, ranks=3, **stopping)
    assert "Toss 7" in stopped.stdout + stopped.stderr
    # It would stop again, if it began the phase anew.
    succeed(*command, in_parts, **stopping)
    whole, parts = result_of(tmp_path / "whole"), result_of(tmp_path / "parts")
    assert parts["tosses"] == whole["tosses"]
    assert whole["tosses"]["mean_square"] == pytest.approx(20, abs=4 * 20 * np.sqrt(2 / 64))
    for result in (whole, parts):
        found = result["observables"]["alignment"]
        assert found["mean"] == pytest.approx(3 / EXACT, abs=4 * found["error"] + 1e-3)
        assert result["energy"]["mean"] == pytest.approx(EXACT, abs=1e-4)


def test_the_toy_system_alone_gets_defaults_that_solve_it(extended, tmp_path):
    config = write_config(tmp_path / "c.toml", {"system": SYSTEM, "output": "out"})
    succeed("-m", "vmc.run", config, **extended)
    assert result_of(tmp_path / "out")["energy"]["mean"] == pytest.approx(EXACT, rel=1e-3)


def test_a_toys_keys_are_checked_and_listed(extended, tmp_path):
    config = write_config(tmp_path / "c.toml", {"system": SYSTEM, "heavy_ball": {"inertai": 0.5}})
    refused = python("-m", "vmc.run", config, **extended)
    assert refused.returncode == 2
    assert "heavy_ball.inertai is not a known key. Did you mean 'inertia'?" in refused.stderr
    page = succeed(ROOT / "scripts" / "list_keys.py", **extended).stdout
    for part in ("System `dimers`", "`n_pairs`", "Model `pairs`", "`spread`", "`inertia`"):
        assert part in page
