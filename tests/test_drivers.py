"""Each config in drivers/ runs, with its own system and model, on a few samples."""

import shutil

import numpy as np
import pytest

import vmc
from launch import ROOT, succeed
from tiers import slow

BRIEF = ["run.steps=1", "sampler.n_samples=8", "sampler.n_chains=8", "sampler.n_burn_in=1"]
BRIEF += ["measure.n_samples=8"]
SHORTER = {
    "j1j2_10x10_gpu": ["model.width=12", "model.depth=1"],
    "hubbard_16x4": ["model.width=4", "model.depth=1"],
    "heisenberg_projector": ["projector.n_walkers=2", "projector.max_minutes=0.001"],
    "ising_scan": ["scan.values=[1.5, 1.2]"],
    "ising_study": ['scan.grid={"system.lattice.size"=[[8]], "system.h"=[0.4]}'],
    "kitaev_heisenberg": ["scan.grid={seed=[0]}", 'scan.points=[{"system.parameters"={J=1, K=1}}]'],
    "hubbard_gaps": [
        'scan.points=[{"system.lattice.size"=[4], "system.n_up"=2, "system.n_down"=2}]'
    ],
    "magnons_8x8": ["model.alpha=1", "spectrum.n_samples=8", "spectrum.basis_size=4"],
    "ising_quench_8x8": ["evolve.time=0.002", "evolve.trusted_bound=2"],
    "ising_ramp": ["evolve.time=0.002"],
    "water_forces": ["model.pretrain_steps=0", "model.width=8", "model.depth=1"],
    "h2_curve": ["model.pretrain_steps=0"],
    "helium_levels": ["model.pretrain_steps=0"],
    "lih": ["model.pretrain_steps=0"],
}
# The last two start from the first one's run.
FAMILY = ("pretrain", "evaluate_unseen", "fine_tune")
ALONE = sorted({path.stem for path in (ROOT / "drivers").glob("*.toml")} - {*FAMILY})
LARGE = {
    "heisenberg_projector",
    "hubbard_16x4",
    "hubbard_6x6_twisted",
    "ising_study",
    "kitaev_heisenberg",
    "hubbard_gaps",
    "kondo_chain",
    "magnons_8x8",
    "ising_ramp",
    "water_forces",
}


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(ROOT / "drivers", tmp_path / "drivers")


def run_briefly(folder, name, **options):
    overrides = BRIEF + SHORTER.get(name, [])
    result = vmc.solve(folder / f"{name}.toml", overrides=overrides, **options)
    assert np.isfinite([member.energy.mean for member in result.members]).all()
    return result


@pytest.mark.parametrize("name", [slow(name) if name in LARGE else name for name in ALONE])
def test_a_driver_runs(name, drivers):
    assert run_briefly(drivers, name).steps > 0


@pytest.mark.slow
def test_the_drivers_of_a_family_run_in_turn(drivers):
    for seed, name in enumerate(("family", "unseen")):
        succeed(
            drivers / "make_family.py", drivers / f"{name}.jsonl", "--count=2", f"--seed={seed}"
        )
    steps = [run_briefly(drivers, n, evaluate=n == "evaluate_unseen").steps for n in FAMILY]
    assert steps == [1, 0, 1]
