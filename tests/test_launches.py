"""Steps that are planned and compiled for an H100, without a card."""

import json
import re
import shutil

import pytest

from benchmarks import launches
from benchmarks.gpu import stopwatch
from benchmarks.gpu.hlo import Program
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


def compiled_step(config, *options):
    """Return the figures of a step that calls no host, and fits in the memory that was planned."""
    arguments = "-m", "benchmarks.launches", config, *options
    text = succeed(*arguments, cwd=config.parent, timeout=1200).stdout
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
def test_the_transformer_takes_at_most_2500(tmp_path):
    system = on_lattice("heisenberg", "square", [8, 8], j=[1, 0.5])
    config = {"system": system, "model": {"kind": "vit"}}
    step = compiled_step(write_config(tmp_path / "c.toml", config))
    assert "4,096 samples from 4,096 chains" in step["text"]
    # Each of the 65 proposals takes the kernel, the head, and the rule's own work.
    assert 65 * 3 < step["sampling"] + step["local_energy"] <= 2500


@pytest.mark.slow
@pytest.mark.parametrize(("size", "minutes"), [(6, 10), (10, 30)])
def test_a_pair_product_fills_the_card_and_affords_many_steps(size, minutes, tmp_path):
    system = on_lattice("heisenberg", "square", [size, size], j=[1, 0.5])
    config = {"system": system, "run": {"max_minutes": minutes}}
    step = compiled_step(write_config(tmp_path / "c.toml", config))
    assert (step["kernels"], "pair_product" in step["text"]) == ("cuda", True)
    warps = re.findall(r"at least ([\d,]+) warps", step["text"])
    assert min(int(each.replace(",", "")) for each in warps) >= 2000
    assert 60 * minutes / step["seconds"] > 1500


@pytest.mark.parametrize("name", first_few(dict.fromkeys(QUICK_DRIVERS + DRIVERS), 2))
def test_a_drivers_step_compiles(name, tmp_path):
    compiled_step(shutil.copytree(ROOT / "drivers", tmp_path / "drivers") / f"{name}.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    "system",
    [FRUSTRATED, {"kind": "molecule", "atoms": [["C", 0, 0, 0]], "unit": "bohr", "ecp": "ccecp"}],
)
def test_a_projectors_time_step_compiles(system, tmp_path):
    tables = {"system": system, "run": {"max_minutes": 10}, "projector": {}}
    assert "projector: " in compiled_step(write_config(tmp_path / "c.toml", tables))["text"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "operator"),
    [(FRUSTRATED, "Sz"), (on_lattice("hubbard", "square", [4, 4], u=4, n_up=8, n_down=8), "c_up")],
)
def test_the_sums_of_a_spectrum_compile(system, operator, tmp_path):
    tables = {"system": system, "run": {"max_minutes": 10}, "spectrum": {"operator": operator}}
    assert "spectrum: " in compiled_step(write_config(tmp_path / "c.toml", tables))["text"]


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


def test_the_stopwatch_adds_launches_bytes_products_kernels_and_messages():
    text = """
%window (p: f32[1000000000], i: s32[]) -> f32[500000000] {
  %p = f32[1000000000]{0} parameter(0)
  %i = s32[] parameter(1)
  ROOT %s = f32[500000000]{0} dynamic-slice(%p, %i), dynamic_slice_sizes={500000000}
}
%idle (p: f64[]) -> f64[] {
  ROOT %p = f64[] parameter(0)
}
%body (p: f64[]) -> f64[] {
  %p = f64[] parameter(0)
  ROOT %k = f64[] custom-call(%p), custom_call_target="ptx", metadata={op_name="work[1000,2,0,255000000,32,0,0,0]"}
}
ENTRY %main (p: f32[1000000000], a: f64[10000,31000]) -> f64[] {
  %p = f32[1000000000]{0} parameter(0)
  %a = f64[10000,31000]{1,0} parameter(1)
  %i = s32[] constant(0)
  %f = f32[500000000]{0} fusion(%p, %i), kind=kLoop, calls=%window
  %g = (f64[10000,10000]{1,0}, s8[4]{0}) custom-call(%a, %a), custom_call_target="__cublas$gemm", backend_config={"lhs_contracting_dimensions":["1"]}
  %m = f64[] custom-call(%i), custom_call_target="ptx", metadata={op_name="message[50,30000000]"}
  ROOT %w = f64[] while(%m), condition=%idle, body=%body, metadata={op_name="jit(f)/at_most_20/while"}
}
"""  # noqa: E501
    busy = {"bytes": 2e-3, "product": 0.1, "message": 1e-3 + 3e-3, "kernels": 10 * 1e-3}
    waits = 13 * stopwatch.LAUNCH_SECONDS + 12 * stopwatch.CALL_SECONDS
    found = stopwatch.seconds(Program.parse(text), wanted_share=0.5)
    assert found == pytest.approx(sum(busy.values()) + waits)


def test_a_network_runs_on_its_kernel_and_its_step_stays_level_on_many_cards(tmp_path):
    model = {"kind": "cnn", "width": 24, "depth": 1, "momentum": [0, 0], "spin_flip": 0}
    sampler = {"n_samples": 64 * 4096, "n_chains": 64 * 4096}
    config = {"system": SQUARE, "model": model, "sampler": sampler}
    step = compiled_step(write_config(tmp_path / "c.toml", config), "--ranks=64")
    assert step["kernels"] == "cuda"
    assert "in 64 blocks of samples, from derivatives in float16" in step["text"]
    assert "cudnn" not in re.findall("sampling: .*", step["text"])[0]
    # The amplitudes of 4,096 samples alone take 6 ms at the kernel's measured rate.
    assert 0.006 < step["seconds"] < 0.06
