"""Whole jobs on the emulated CUDA kernels, and on kernels that are broken on purpose."""

import os
import re
import shutil
import sys
import time

import pytest

from benchmarks.gpu import check as gpu_check
from benchmarks.gpu import timings as gpu_timings
from benchmarks.references import ising_ring, on_lattice
from launch import PROGRAMS, ROOT, environment, metrics_of, python, result_of, succeed, write_config
from tiers import slow
from vmc.kernels.cuda import compiler
from vmc.kernels.cuda.sizes import JastrowSize
from vmc.models.verification.cases import pair_size
from vmc.models.verification.comparison import as_json
from vmc.spaces.spins import SpinSpace

ISING = {
    "system": on_lattice("ising", "chain", [6], h=1),
    "model": {"alpha": 2},
    "sampler": {"n_samples": 256},
    "run": {"steps": 120},
    "output": "out",
}
FAULTS = {
    "disagrees": ("row % 2 ? -2 : 2;", "row % 2 ? -2 : 2.001;", "differ|other samples"),
    "faults": ("spins[site] = -spins[site];", "*(volatile int*)8 = 0;", "its process died"),
    "does not build": ("using Spin = signed char;", "using Spin = signed chair;", "do not build"),
}


def emulated(*arguments, cwd, ranks=1, **env):
    env["XDG_CACHE_HOME"] = str(cwd / "cache")
    return succeed("-m", "emulator", *arguments, ranks=ranks, cwd=cwd, env=env, timeout=1800)


def passes_in(folder):
    return list(folder.glob("cache/vmc/verified/*"))


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        slow(["--set=run.steps=60"], 1e-3),
        slow([], 2e-5),
    ],
)
def test_the_main_job_reaches_its_exact_energy_on_two_ranks(settings, tolerance, tmp_path):
    config = ROOT / "drivers" / "heisenberg_chain.toml"
    emulated("vmc.run", config, *settings, f"--set=output={tmp_path}/out", cwd=tmp_path, ranks=2)
    result = result_of(tmp_path / "out")
    assert (result["kernels"], result["n_ranks"]) == ("cuda", 2)
    assert result["energy"]["mean"] == pytest.approx(-28.569185442, rel=tolerance)
    assert len(passes_in(tmp_path)) == 1


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize(
    ("fault", "ranks"),
    [("does not build", 1), slow("faults", 2), slow("disagrees", 3)],
)
def test_a_broken_kernel_ends_in_the_jax_form_with_the_right_energy(fault, ranks, tmp_path):
    right, wrong, reason = FAULTS[fault]
    header = shutil.copytree(compiler.SOURCES, tmp_path / "sources") / "flips.cuh"
    assert right in header.read_text()
    header.write_text(header.read_text().replace(right, wrong))
    config = write_config(tmp_path / "c.toml", ISING)
    emulated("vmc.run", config, cwd=tmp_path, ranks=ranks, EMULATED_SOURCES=str(header.parent))
    result, log = result_of(tmp_path / "out"), (tmp_path / "out" / "run.log").read_text()
    assert result["kernels"] == "jax"
    assert result["energy"]["mean"] == pytest.approx(ising_ring(6, 1), rel=1e-3)
    assert re.search(f"All ranks take the JAX form.*({reason})", log)
    assert not passes_in(tmp_path)


def test_the_comparison_finds_a_small_slip(tmp_path):
    right, wrong, reason = FAULTS["disagrees"]
    header = shutil.copytree(compiler.SOURCES, tmp_path / "sources") / "flips.cuh"
    header.write_text(header.read_text().replace(right, wrong))
    arguments = (
        "-m",
        "emulator",
        "vmc.models.verification.comparison",
        as_json(JastrowSize(False, 5)),
    )
    done = python(*arguments, env={"EMULATED_SOURCES": str(header.parent)})
    assert done.returncode == 1
    assert re.search(reason, done.stderr.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("tableaus.cu", "upper[b * STRIDE + a]);", "upper[a * STRIDE + b]);"),
        ("tableaus.cu", "= own[a];\n    }\n    __syncthreads();\n  }", "= own[a];\n    }\n  }"),
        ("pairs.cu", "    __syncthreads();\n    for (Index column", "    for (Index column"),
    ],
)
def test_it_finds_a_wrong_slope_or_a_missing_barrier_of_pairs(name, right, wrong, tmp_path):
    source = shutil.copytree(compiler.SOURCES, tmp_path / "sources") / name
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))
    size = as_json(pair_size(SpinSpace(8, 0), 2))
    arguments = "-m", "emulator", "vmc.models.verification.comparison", size
    done = python(*arguments, env={"EMULATED_SOURCES": str(source.parent)})
    assert re.search("differ|other samples", done.stderr.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.one_mpi
def test_a_run_goes_from_numba_to_three_ranks_of_cuda_with_the_same_numbers(tmp_path):
    config = write_config(tmp_path / "c.toml", ISING | {"run": {"steps": 6}})
    rates = "--set=optimizer.learning_rate=0.02", "--set=optimizer.diag_shift=0.01"
    succeed("-m", "vmc.run", config, *rates, "--set=output=whole", cwd=tmp_path)
    succeed("-m", "vmc.run", config, *rates, "--set=run.steps=3", cwd=tmp_path)
    emulated("vmc.run", config, *rates, cwd=tmp_path, ranks=3)
    assert result_of(tmp_path / "out")["kernels"] == "cuda"
    found, expected = (metrics_of(tmp_path / name)["energy"] for name in ("out", "whole"))
    assert found == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
def test_a_netket_script_takes_the_kernels_and_a_pass_is_remembered(tmp_path):
    kernels, ours, theirs = emulated(PROGRAMS / "netket_kernels.py", cwd=tmp_path).stdout.split()
    assert (kernels, float(ours)) == ("cuda", pytest.approx(float(theirs), rel=1e-12))
    assert len(passes_in(tmp_path)) == 1


def test_gpu_check_without_a_card_says_so(tmp_path):
    done = python("-m", "benchmarks.gpu.check", cwd=tmp_path, env={"JAX_PLATFORMS": ""})
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "sees no GPU" in done.stderr


@pytest.mark.slow
def test_gpu_check_on_the_emulator(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", environment(XDG_CACHE_HOME=str(tmp_path)))
    monkeypatch.setattr(gpu_check, "RUN_MODULE", [sys.executable, "-m", "emulator"])
    monkeypatch.setattr(gpu_check, "SECONDS_BEFORE_TIMINGS", 3000)
    # No sanitizer runs without a card, and the emulator's speed is of no interest.
    monkeypatch.setattr(gpu_check.shutil, "which", lambda name: None)
    monkeypatch.setattr(gpu_check, "GPU_CASES", {})
    monkeypatch.setattr(gpu_timings, "GPU_CASES", {})
    # The emulator would take hours for this one.
    monkeypatch.delitem(gpu_check.SMALL_SYSTEMS, "frustrated square, in half precision")
    status = gpu_check.main(["--report", str(tmp_path / "report.md")], device="cpu")
    text = (tmp_path / "report.md").read_text()
    assert status == 0, text
    assert text.count("| passed |") == len(gpu_check.SIZES) + len(gpu_check.SMALL_SYSTEMS)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_gpu_check_holds_two_ranks_to_one(monkeypatch):
    monkeypatch.setattr(os, "environ", environment())
    outcome, details = gpu_check.two_ranks("cpu", time.monotonic() + 600)
    assert (outcome, "mpi4jax" in details) == ("passed", True), details


@pytest.mark.slow
def test_gpu_check_times_workers_in_turns_and_outlives_one_that_fails():
    contenders = [("heisenberg", "vmc", "default kernels"), ("heisenberg", "vmc", "none such")]
    times, failed = gpu_timings.in_turns(contenders, environment(), 600)
    assert failed is None
    assert "2.0 times as fast" in gpu_timings.described(times, {"SR": 2 * times["step"]}, "")[0]
