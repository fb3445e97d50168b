"""What is too large is refused by its own key, and what the manual allows is not."""

import os
import zlib

import numpy as np
import pytest

import vmc
from benchmarks.references import on_lattice
from vmc.job import entry
from vmc.parallel import compile_cache
from vmc.parallel.launcher import detect_launch
from vmc.parallel.resources import Offer, divide

RING = on_lattice("heisenberg", "chain", [8])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"system": on_lattice("heisenberg", "cubic", [27] * 3, j=[1] * 64)}, "List fewer"),
        ({"system": RING | {"j": 1e308}}, "system.j must be"),
        ({"sampler": {"n_burn_in": 1e18}}, "sampler.n_burn_in must be"),
        ({"sampler": {"n_chains": 1e11}}, "sampler.n_chains"),
        (
            {"model": {"alpha": 1e6}, "system": on_lattice("ising", "chain", [99], h=1)},
            "model.alpha",
        ),
    ],
)
def test_absurd_sizes_are_refused_by_their_key(tmp_path, tables, message):
    with pytest.raises(vmc.InputError, match=message):
        entry.check({"system": RING, "output": tmp_path / "out"} | tables)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("chain", [20_000]), ("square", [64, 64])])
def test_the_largest_periodic_lattices_pass_the_check(tmp_path, kind, size):
    config = {"system": on_lattice("heisenberg", kind, size), "output": tmp_path / "out"}
    assert "Model: cnn" in entry.check(config)


@pytest.mark.slow
def test_fermions_that_cannot_hop(tmp_path):
    """Five electrons on four sites must share one of them."""
    system = on_lattice("hubbard", "chain", [4], t=0, u=4, n_up=3, n_down=2)
    result = vmc.solve({"system": system, "output": tmp_path, "run": {"steps": 100}})
    assert result.energy.mean == pytest.approx(4, abs=4e-3)


def test_a_limit_on_the_address_space_counts_as_memory():
    free, limited = divide([Offer("a", [0], [], 2**36), Offer("b", [0], [], 2**36, 3 * 2**30)])
    assert free.memory == 2**36
    assert 2**30 < limited.memory < 2**31


def test_a_half_written_entry_leaves_the_compile_cache(tmp_path):
    entry = zlib.compress(np.random.default_rng(0).bytes(999))
    for name in ("whole-cache", "torn-cache"):
        (tmp_path / name).write_bytes(entry)
    compile_cache._repair(tmp_path)
    os.truncate(tmp_path / "torn-cache", 500)
    compile_cache._repair(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["whole-cache"]


def test_a_command_in_sruns_shell_is_one_process():
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    assert detect_launch(step).size == 4
    assert detect_launch(step | {"SLURM_PTY_PORT": "9"}) is None
    is_the_task = {"SLURM_PTY_PORT": "9", "SLURM_TASK_PID": str(os.getpid())}
    assert detect_launch(step | is_the_task).size == 4
