"""Real ranks under mpirun."""

import os
import pty
import subprocess

import numpy as np
import pytest

from launch import (
    PROGRAMS,
    command,
    environment,
    metrics_of,
    python,
    result_of,
    succeed,
    write_config,
)
from tiers import slow
from vmc.parallel.launcher import detect_launch
from vmc.parallel.resources import Offer, divide

pytestmark = pytest.mark.mpi

HEISENBERG = {
    "kind": "heisenberg",
    "lattice": {"kind": "square", "size": [4, 3], "periodic": [True, False]},
}
SMALL = {"system": HEISENBERG, "sampler": {"n_samples": 200, "n_chains": 16}, "run": {"steps": 20}}


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path / "c.toml", SMALL | {"output": "out"})


@pytest.mark.parametrize("transport", ["mpi4jax", slow("mpi4py")])
def test_collectives_and_shared_states(transport):
    done = succeed(
        PROGRAMS / "collectives.py", transport, ranks=3, env={"VMC_COLLECTIVES": transport}
    )
    assert done.stdout.count("checked") == 3


def test_neither_ranks_nor_chunks_nor_kernels_change_the_run(config, tmp_path):
    variants = [
        (1, "none", []),
        (2, "mpi4jax", ["--set", "run.chunk_size=7"]),
        (3, "mpi4jax", []),
        (2, "mpi4py", ["--set", "run.kernels=jax", "--set", "optimizer.qgt=dense"]),
    ]
    energies, results = [], []
    for number, (ranks, transport, settings) in enumerate(variants):
        folder = tmp_path / str(number)
        env = {"VMC_COLLECTIVES": "mpi4py"} if transport == "mpi4py" else {}
        done = succeed(
            "-m", "vmc.run", config, "--set", f"output={folder}", *settings, ranks=ranks, env=env
        )
        assert done.stdout.count("Energy: ") == done.stdout.count(f"Collectives: {transport}") == 1
        assert f"rank {ranks - 1} (" in done.stdout
        result = result_of(folder)
        assert (result["n_ranks"], result["collectives"]) == (ranks, transport)
        energies.append(metrics_of(folder)["energy"])
        results.append([*result["energy"].values(), result["acceptance"]])
    assert len(energies[0]) == 20
    for energy, result in zip(energies[1:], results[1:], strict=True):
        np.testing.assert_allclose(energy, energies[0], rtol=0, atol=1e-8)
        np.testing.assert_allclose(result, results[0], rtol=0, atol=1e-8)


@pytest.mark.one_mpi
@pytest.mark.parametrize("form", ["sample_space", slow("dense")])
def test_the_distributed_step_compiles_for_h100s_without_a_host_callback(form, config):
    solve = f"optimizer.qgt={form}", "optimizer.solver=distributed", "sampler.n_samples=2400"
    calls = succeed(PROGRAMS / "lowering.py", config, *solve, "model.alpha=9", ranks=2).stdout
    assert "shared by 2 of 2 ranks" in calls
    assert "mpi_allgather" in calls
    assert "callback" not in calls


@pytest.mark.slow
def test_a_stop_on_one_rank_stops_all_at_that_step(config):
    assert (
        succeed(PROGRAMS / "faults.py", config, "stop", ranks=3).stdout.count("stopped at 3") == 3
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [pytest.param("raise", "on fire", marks=pytest.mark.on_both), slow("exit", "SystemExit")],
)
def test_an_exception_on_one_rank_ends_the_job(config, fault, message):
    done = python(PROGRAMS / "faults.py", config, fault, ranks=2)
    assert done.returncode not in (0, 2)
    assert "rank 1 of 2 failed" in done.stderr
    assert message in done.stderr


def assert_refused(done, message, folder, before):
    assert done.returncode == 2
    assert done.stderr.count("vmc: error:") == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "run.step=3"], "Did you mean 'steps'"),
        (["--set", "system.total_sz=0.5"], "impossible"),
        (["--frsh"], "unrecognized"),
    ],
)
def test_bad_input_gives_one_message_from_three_ranks(config, arguments, message):
    done = python("-m", "vmc.run", config, *arguments, ranks=3)
    assert_refused(done, message, config.parent, [config])


@pytest.mark.one_mpi
@pytest.mark.slow
def test_ranks_that_build_different_hamiltonians_are_refused(config):
    factory = config.with_name("h.py")
    factory.write_text(
        "import os, netket as nk\n"
        "spins = nk.hilbert.Spin(0.5, 4)\n"
        "def build(): return nk.operator.Ising(spins, nk.graph.Chain(4), h=os.getpid())"
    )
    done = python(
        "-m", "vmc.run", config, "--set", "system={kind='python',factory='h.py:build'}", ranks=2
    )
    assert_refused(done, "different Hamiltonians", config.parent, [config, factory])


@pytest.mark.one_mpi
def test_a_launcher_that_does_not_belong_to_the_library_is_refused(config):
    # A foreign launcher leaves exactly this: its own variables, and a world of one rank.
    done = python(
        "-m", "vmc.run", config, env={"MV2_COMM_WORLD_SIZE": "2", "MV2_COMM_WORLD_RANK": "0"}
    )
    assert_refused(done, "Wrong launcher", config.parent, [config])


@pytest.mark.slow
def test_a_terminal_gets_a_bar_under_mpirun(config):
    ours, theirs = pty.openpty()
    arguments = command("-m", "vmc", "run", config, ranks=2)
    env = environment(TERM="xterm")
    with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        while b"Output: " not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert " left" in shown.decode()


@pytest.mark.one_mpi
def test_importing_vmc_starts_neither_jax_nor_mpi():
    code = (
        "import sys, vmc; assert 'jax' not in sys.modules; [getattr(vmc, n) for n in vmc.__all__];"
        "from jax._src import xla_bridge;"
        "print(xla_bridge.backends_are_initialized(), 'mpi4py' in sys.modules)"
    )
    assert succeed("-c", code).stdout == "False False\n"


def test_ranks_of_a_host_divide_what_they_share_and_keep_what_is_bound():
    def taken(*offers):
        return [(share.threads, share.gpu, share.ranks_on_gpu) for share in divide(offers)]

    shared = Offer("a", list(range(12)), ["0", "1"], 90)
    assert taken(shared, shared._replace(host="b"), shared, shared) == [
        (4, 0, 2),
        (12, 0, 1),
        (4, 1, 1),
        (4, 0, 2),
    ]
    assert taken(Offer("a", [0, 1], ["2"], 90), Offer("a", [2, 3], ["3"], 90)) == [(2, 0, 1)] * 2


def test_a_batch_script_is_not_a_launch():
    assert detect_launch({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}) is None
    inside = {"SLURM_STEP_NUM_TASKS": "2", "OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_RANK": "5"}
    assert detect_launch(inside)[1:] == (5, 8)
