"""The solve by blocks of samples, and jobs that grow with their cards."""

import json
import re
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from benchmarks.references import on_lattice
from hosts import two_hosts
from launch import PROGRAMS, ROOT, finish, metrics_of, running, succeed, write_config
from oracles import ring
from tiers import slow
from vmc.job import entry
from vmc.job.sizing import size_job
from vmc.parallel.shard import Shard
from vmc.preconditioners.dealing import Dealing

RING, EXACT = on_lattice("heisenberg", "chain", [10]), -18.061785
WIDE = {"system": RING, "model": {"kind": "rbm", "alpha": 6}}


def config_of(folder, steps, **optimizer):
    tables = {"sampler": {"n_samples": 280, "n_chains": 140}, "run": {"steps": steps}}
    optimizer = {"block_size": 36} | optimizer
    return WIDE | tables | {"optimizer": optimizer, "output": str(folder)}


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize("ranks", [slow(1), slow(2), 3, slow(4), slow(5)])
def test_the_direction_is_that_of_dense_algebra(ranks):
    assert succeed(PROGRAMS / "sample_blocks.py", ranks=ranks).stdout.count("checked") == ranks


@given(st.integers(1, 60), st.integers(1, 12), st.integers(1, 4), st.integers(1, 6))
def test_samples_stay_only_where_each_rank_holds_its_part_of_the_blocks(
    chains, blocks, size, groups
):
    dealing = Dealing(chains, min(blocks, chains), size, size * groups)
    if dealing.moves_samples:
        return
    for rank in range(dealing.n_ranks):
        shard = Shard(chains, rank, dealing.n_ranks)
        own = rank // size * dealing.own_blocks + np.arange(shard.size) // dealing.own_chains
        assert (shard.indices // dealing.block_chains == own)[shard.is_real].all()


def test_a_ring_reaches_its_exact_energy(tmp_path):
    result = vmc.solve(config_of(tmp_path, 200))
    assert "in 8 blocks of samples" in (tmp_path / "run.log").read_text()
    assert result.energy.mean == pytest.approx(EXACT, rel=2e-4)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize(("ranks", "kind"), [slow(2, "march"), (3, "sr"), slow(5, "march")])
def test_a_run_does_not_depend_on_the_rank_count_or_on_a_resume(ranks, kind, tmp_path):
    rates = {"kind": kind, "learning_rate": 0.02, "diag_shift": 0.01, "momentum": 0.8, "clip": 4}
    vmc.solve(config_of(tmp_path / "one", 8, **rates))
    vmc.solve(config_of(tmp_path / "many", 3, **rates))
    config = write_config(tmp_path / "c.toml", config_of(tmp_path / "many", 8, **rates))
    succeed("-m", "vmc.run", config, ranks=ranks)
    one, many = (metrics_of(tmp_path / name)["energy"] for name in ("one", "many"))
    np.testing.assert_allclose(many, one, rtol=1e-8)


@pytest.mark.mpi
@pytest.mark.slow
def test_two_hosts_give_the_numbers_of_one_rank(tmp_path):
    vmc.solve(config_of(tmp_path / "one", 8))
    config = write_config(tmp_path / "c.toml", config_of(tmp_path / "two", 8))
    with (
        two_hosts(tmp_path) as hosts,
        running(hosts.command("-m", "vmc.run", config), env=hosts.environment) as job,
    ):
        assert finish(job).returncode == 0
    one, two = (metrics_of(tmp_path / name)["energy"] for name in ("one", "two"))
    np.testing.assert_allclose(two, one, rtol=1e-8)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_a_ranks_arithmetic_memory_and_traffic_stay_level():
    def counted(ranks):
        case = f"blocks:{64 * ranks}"
        done = succeed("-m", "benchmarks.scaling.traffic", case, ranks=ranks, cwd=ROOT)
        return {k: v for k, v in json.loads(done.stdout)[0].items() if k != "estimate"}

    on_two = counted(2)
    assert on_two["solver_flops"] > 0 < on_two["solver_bytes"]
    assert counted(5) == pytest.approx(on_two, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "block_size"),
    [
        (["sampler.n_samples=4096"], 512),
        (["sampler.n_samples=1024"], 0),
        (["sampler.n_samples=4096", "model.alpha=1"], 0),
        (["sampler.n_samples=4096", "optimizer.qgt=sample_space"], 0),
    ],
)
def test_it_is_the_default_for_large_batches_on_any_ranks(settings, block_size, tmp_path):
    for n_ranks in (1, 6):
        text = entry.check(WIDE | {"output": str(tmp_path)}, settings, n_ranks=n_ranks)
        assert tomllib.loads(text)["optimizer"]["block_size"] == block_size


@pytest.mark.parametrize(
    ("setting", "message"),
    [("optimizer.qgt=dense", "sample_space form"), ("sampler.kind=exact", "sampled energy")],
)
def test_blocks_are_refused_where_they_cannot_serve(setting, message, tmp_path):
    with pytest.raises(vmc.InputError, match=message):
        entry.check(WIDE | {"output": str(tmp_path)}, ["optimizer.block_size=64", setting])


def test_a_script_may_ask_for_blocks_but_only_with_the_states_own_gradient():
    rule, spins = vmc.ExchangeRule(vmc.SpinSpace(6, 0), ring(6)), vmc.PauliSum
    hamiltonian = spins(6, [(1.0, 2 * axis, bond) for axis in "XYZ" for bond in ring(6)])
    state = vmc.VariationalState(
        vmc.Metropolis(rule, n_samples=64, n_chains=32), vmc.RBM(init_scale=0.3)
    )
    by_blocks = vmc.SR(diag_shift=0.1, block_size=32)
    _, gradient = state.expect_and_grad(hamiltonian)
    found, exact = (
        sr(state, gradient)["Dense"]["kernel"] for sr in (by_blocks, vmc.SR(diag_shift=0.1))
    )
    assert 0 < np.linalg.norm(found - exact) < 0.2 * np.linalg.norm(exact)
    state.sample()
    with pytest.raises(vmc.InputError, match="last expect_and_grad"):
        by_blocks(state, gradient)


def test_submit_fills_the_cards_unless_the_samples_or_a_whole_solve_are_set(tmp_path):
    system = on_lattice("heisenberg", "square", [10, 10])
    tables = {"system": system, "model": {"kind": "rbm"}, "output": str(tmp_path / "out")}
    config = str(write_config(tmp_path / "c.toml", tables))
    lines, settings, _ = size_job(config, [], "h100", 4, 4)
    assert settings == ["sampler.n_samples=65536", "sampler.n_chains=65536"]
    assert "in 16 blocks of samples" in "".join(lines)
    assert 30 < int(re.findall(r"at (\d+)% of the speed of one", lines[-1])[0]) <= 100
    for setting in ("sampler.n_samples=8192", "optimizer.block_size=0"):
        assert not size_job(config, [setting], "h100", 4, 4).settings
