"""Choosing the device, and planning for a card that this host lacks."""

import dataclasses
import os
import re
import tomllib

import h5py
import jax
import numpy as np
import pytest

import vmc
from benchmarks.references import on_lattice
from launch import PROGRAMS, python, succeed, write_config
from vmc.cli import main as cli
from vmc.job import entry
from vmc.models import common
from vmc.parallel import compile_cache, devices

WITH_A_CARD = PROGRAMS / "with_a_card.py"
RING = {"system": on_lattice("ising", "chain", [6], h=1), "output": "out"}
LATTICE = {"system": on_lattice("heisenberg", "square", [10, 10]), "output": "out"}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(config, card=None, *overrides):
    return tomllib.loads(entry.check(config, overrides, card=card))


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["--set=run.device=gpu"], {"JAX_PLATFORMS": ""}, "sees no GPU"),
        (["--set=run.device=gpu"], {"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS is 'cpu'"),
        ([], {"JAX_PLATFORMS": "", "CUDA_VISIBLE_DEVICES": "0"}, "JAX cannot use it"),
    ],
)
def test_a_job_for_gpus_never_runs_on_cpus(arguments, env, message, tmp_path):
    config = write_config(tmp_path / "c.toml", RING)
    done = python(WITH_A_CARD, config, *arguments, env={"CUDA_VISIBLE_DEVICES": ""} | env)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [config])
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_job_with_a_gpu_may_ask_for_cpus(tmp_path):
    arguments = write_config(tmp_path / "c.toml", RING), "--check", "--set=run.device=cpu"
    env = {"JAX_PLATFORMS": "", "CUDA_VISIBLE_DEVICES": "0"}
    assert "numba kernels" in succeed(WITH_A_CARD, *arguments, env=env).stdout


def test_a_host_without_a_card_runs_on_its_cpu_whatever_cuda_is_told(tmp_path):
    env = {"JAX_PLATFORMS": "", "CUDA_VISIBLE_DEVICES": "0"}
    done = succeed("-m", "vmc.run", write_config(tmp_path / "c.toml", RING), "--check", env=env)
    assert "numba kernels" in done.stdout


@pytest.mark.mpi
def test_all_ranks_plan_for_the_smallest_card_and_none_may_lack_one():
    lines = succeed(PROGRAMS / "unlike_cards.py", 60, 12, 30, ranks=3).stdout
    assert lines.count("card of 12; 12.0; ('highest', False)") == 3
    lines = succeed(PROGRAMS / "unlike_cards.py", 60, "none", ranks=2).stdout
    assert lines.count("Rank 1 has no GPU") == 2


def test_defaults_fill_a_card_and_chunks_follow_its_memory():
    core, large, small = (checked(LATTICE, card) for card in (None, "H100", "10"))
    assert (core["sampler"]["n_samples"], core["model"]["width"]) == (256, 8)
    assert large["sampler"]["n_samples"] == large["sampler"]["n_chains"] == 4096
    assert large["model"]["width"] > core["model"]["width"]
    assert large["run"]["chunk_size"] == 8 * small["run"]["chunk_size"] > core["run"]["chunk_size"]
    assert (large["sampler"], large["model"]) == (small["sampler"], small["model"])


def test_the_card_and_its_host_must_both_hold_the_run():
    with pytest.raises(vmc.InputError, match=r"GPU \(a card of 2 GiB\).*Lower sampler.n_samples"):
        checked(RING, "2", "sampler.n_samples=100000", "optimizer.qgt=sample_space")
    small_host = dataclasses.replace(devices.named_card("a100"), host_memory=2**30)
    with devices.planning_for(small_host), pytest.raises(vmc.InputError, match="host memory"):
        entry.check(RING)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "c.toml", "--card", "h100"], "--card is for --check"),
        (["run", "c.toml", "--check", "--card", "h1000"], "Give h100 or a100"),
        (["run", "c.toml", "--check", "--card", "nan"], "Give h100 or a100"),
        (["run", "c.toml", "--check", "--card", "80", "--set=run.device=cpu"], "Drop one"),
        (["run", "c.toml", "--set=run.kernels=cuda"], "on GPUs only"),
        (["run", "c.toml", "--check", "--card=80", "--set=run.kernels=numba"], "on CPUs only"),
        (["submit", "c.toml", "--gpus", "--set=run.device=cpu"], "Drop one"),
        (["submit", "c.toml", "--card=1", "--set=sampler.n_samples=1e8"], "each rank's GPU"),
    ],
)
def test_bad_input_is_refused(arguments, message, tmp_path, capsys):
    config = write_config(tmp_path / "c.toml", RING)
    assert cli.main(arguments) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [config]


def test_submit_plans_for_the_jobs_cards_and_insists_on_them(tmp_path, capsys):
    write_config(tmp_path / "c.toml", RING)
    assert cli.main(["submit", "c.toml", "--card=a100", "--nodes=2", "--scheduler=slurm"]) == 0
    script, plan = capsys.readouterr()
    assert "--gpus-per-task=1" in script
    assert "--set=run.device=gpu" in script
    assert re.search("2 ranks\nDevice: planned for an A100.*cuda kernels", plan, re.DOTALL)


def test_a_run_moves_between_devices_with_its_settings_but_not_its_chunks(tmp_path):
    config = RING | {"run": {"steps": 2, "kernels": "jax"}, "measure": {"n_samples": 64}}
    on_a_core = checked(config)
    with devices.planning_for(devices.named_card("h100")):
        vmc.solve(config, overrides=["run.device=gpu"])
    stored = tomllib.loads((tmp_path / "out" / "config.toml").read_text())
    assert stored["run"]["chunk_size"] > on_a_core["run"]["chunk_size"]
    with h5py.File(tmp_path / "out" / "checkpoints" / "step-00000002.h5") as file:
        assert file.attrs["device"] == "an H100"

    assert vmc.load(tmp_path / "out").sample().shape == (4096, 1, 6)
    with pytest.raises(vmc.InputError, match="device is 'gpu'"):
        entry.check(config)
    resumed = checked(config, None, "run.device=cpu")
    assert resumed["run"]["chunk_size"] == on_a_core["run"]["chunk_size"]
    assert (resumed["sampler"], resumed["model"]) == (stored["sampler"], stored["model"])


def test_a_card_gets_whole_float32_products_and_none_of_the_cpus_tricks():
    model, x = vmc.RBM(param_dtype=np.complex64), np.ones((3, 4), np.int8)
    variables = jax.eval_shape(model.init, jax.random.key(0), x)

    def lowered(function, platform):
        return jax.jit(function).trace(variables, x).lower(lowering_platforms=(platform,)).as_text()

    def fast(variables, x):
        return model.updates(variables).start(x)

    with devices.planning_for(devices.named_card("h100")):
        products = re.findall("dot_general.*", lowered(model.apply, "cuda"))
    assert products
    assert all("HIGHEST" in line for line in products)
    for trick in ("bitcast_convert", "round_nearest"):
        assert trick in lowered(fast, "cpu")
        assert trick not in lowered(fast, "cuda")


def test_the_plain_complex_exponential_equals_numpy(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *a, cpu, default: default(*a))
    z = np.linspace(-3, 3, 7) + 1j * np.linspace(-40, 90, 7)
    np.testing.assert_allclose(common.exp(z), np.exp(z), rtol=1e-14)
    np.testing.assert_allclose(common.tanh(z), np.tanh(z), rtol=1e-13)


def test_the_cache_is_pruned_within_xlas_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_cache, "_MOST_BYTES", 25)
    (tmp_path / "tuning").mkdir()
    for age, name in enumerate(("new", "tuning/newer", "tuning/old", "old")):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age,) * 2)
    compile_cache._prune(tmp_path)
    assert sorted(p.name for p in tmp_path.rglob("*") if p.is_file()) == ["new", "newer"]
