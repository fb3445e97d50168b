"""Steps that are planned and compiled for an H100, without a card."""

import json
import re
import shutil

import pytest

from benchmarks import launches
from benchmarks.hlo import Program
from benchmarks.references import on_lattice
from launch import ROOT, succeed, write_config

SQUARE = on_lattice("heisenberg", "square", [10, 10])
FRUSTRATED = on_lattice("heisenberg", "square", [6, 6], j=[1, 0.5])
ISING = on_lattice("ising", "square", [10, 10], h=3.044)
WITH_KERNELS = {
    "complex projected rbm": (FRUSTRATED, {"kind": "rbm", "symmetry": "full"}),
    "real jastrow": (ISING, {"kind": "jastrow"}),
    "real rbm": (SQUARE, {"kind": "rbm"}),
    "complex rbm": (FRUSTRATED, {"kind": "rbm"}),
    "real projected rbm": (ISING, {}),
    "complex jastrow": (FRUSTRATED, {"kind": "jastrow"}),
}
# The last two start from the first one's run.
FAMILY = ("pretrain", "evaluate_unseen", "fine_tune")
DRIVERS = sorted({path.stem for path in (ROOT / "drivers").glob("*.toml")} - {*FAMILY})
# A steady state, a pair product and an evolution.
QUICK_DRIVERS = ["dissipative_ising", "j1j2_6x6", "ising_quench_8x8"]


def first_few(cases, count):
    """Compiling a step takes up to two minutes, so the other cases are left to `make test-all`."""
    cases = list(cases)
    return cases[:count] + [pytest.param(case, marks=pytest.mark.slow) for case in cases[count:]]


def compiled_step(config):
    """Return the figures of a step that calls no host, and fits in the memory that was planned."""
    text = succeed("-m", "benchmarks.launches", config, cwd=config.parent, timeout=1200).stdout
    figures = json.loads(text.splitlines()[-1])
    assert list(figures) == [*launches.PHASES, "device_bytes", "kernels", "seconds"]
    assert "callback" not in " ".join(re.findall("; calls (.*)", text))
    planned = max(map(float, re.findall(r"^Memory: about ([\d.]+) GiB", text, re.MULTILINE)))
    assert 0 < figures["device_bytes"] < planned * 2**30
    return figures | {"text": text}


@pytest.mark.parametrize("name", first_few(WITH_KERNELS, 2))
def test_sampling_and_local_energy_take_at_most_50_launches(name, tmp_path):
    system, model = WITH_KERNELS[name]
    step = compiled_step(write_config(tmp_path / "c.toml", {"system": system, "model": model}))
    assert "4,096 samples from 4,096 chains" in step["text"]
    assert step["kernels"] == "cuda"
    assert step["sampling"] + step["local_energy"] <= 50


@pytest.mark.slow
def test_the_transformer_takes_at_most_12000(tmp_path):
    system = on_lattice("heisenberg", "square", [8, 8], j=[1, 0.5])
    config = {"system": system, "model": {"kind": "vit"}}
    step = compiled_step(write_config(tmp_path / "c.toml", config))
    assert "4,096 samples from 4,096 chains" in step["text"]
    # Each of the 65 proposals runs the whole network.
    assert 65 * 10 < step["sampling"] + step["local_energy"] <= 12_000


@pytest.mark.parametrize("name", first_few(dict.fromkeys(QUICK_DRIVERS + DRIVERS), 3))
def test_a_drivers_step_compiles(name, tmp_path):
    compiled_step(shutil.copytree(ROOT / "drivers", tmp_path / "drivers") / f"{name}.toml")


@pytest.mark.slow
def test_the_steps_of_a_family_compile(tmp_path):
    folder = shutil.copytree(ROOT / "drivers", tmp_path / "drivers")
    for seed, name in enumerate(("family", "unseen")):
        succeed(folder / "make_family.py", folder / f"{name}.jsonl", "--count=10", f"--seed={seed}")
    brief = "run.steps=1", "sampler.n_samples=8", "sampler.n_burn_in=1", "measure.n_samples=8"
    succeed("-m", "vmc.run", folder / "pretrain.toml", *(f"--set={key}" for key in brief))
    for name in FAMILY:
        compiled_step(folder / f"{name}.toml")


def test_loops_are_unrolled_and_a_choice_counts_its_longest_branch():
    text = """
%fused (p: f64[]) -> f64[] {
  ROOT %n = f64[] negate(%p)
}
%one (p: f64[]) -> f64[] {
  %p = f64[] parameter(0)
  ROOT %a = f64[] fusion(%p), kind=kLoop, calls=%fused
}
%two (p: f64[]) -> (f64[], s32[]) {
  %b = (f64[], s32[]) custom-call(%p), custom_call_target="__cublas$gemm"
  %c = f64[] get-tuple-element(%b), index=0
  ROOT %d = f64[] copy(%c)
}
ENTRY %main (p: f64[]) -> f64[] {
  %e = f64[] while(%p), condition=%one, body=%two, backend_config={"known_trip_count":{"n":"50"}}
  %f = f64[] while(%e), condition=%one, body=%two, metadata={op_name="jit(f)/at_most_4/while"}
  ROOT %g = f64[] conditional(%i, %f, %f), branch_computations={%one, %two}
}
"""
    program = Program.parse(text)
    assert program.launches() == 50 * 2 + (4 * 3 + 1) + 2
    assert program.custom_calls == {"__cublas$gemm"}
