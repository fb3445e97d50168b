"""The solve by blocks, what a rank's share grows with, and sizing a job."""

import json
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.references import on_lattice
from launch import PROGRAMS, ROOT, metrics_of, result_of, succeed, write_config
from tiers import slow
from vmc.cli import main as cli
from vmc.job import entry
from vmc.job.sizing import size_job
from vmc.kernels.backends import BACKENDS
from vmc.objectives.clipping import medians
from vmc.parallel import costs
from vmc.parallel.communicator import single_process
from vmc.preconditioners import cost

RING = on_lattice("heisenberg", "chain", [10])
SMALL = {"system": RING, "model": {"kind": "rbm"}}
_medians = jax.jit(medians)


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [1, slow(2), 3, slow(4), slow(5)])
def test_the_solve_by_blocks_equals_a_dense_one(ranks):
    done = succeed(PROGRAMS / "distributed_solve.py", 151, 7, ranks=ranks)
    assert done.stdout.count("checked") == ranks


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize("kind", ["sr", slow("kfac")])
def test_all_ranks_compile_one_program(kind, tmp_path):
    tables = {
        "sampler": {"n_chains": 7, "n_samples": 700, "power": 1.5, "reuse_ess": 0.9},
        "optimizer": {"kind": kind, "clip": 5},
        "measure": {"observables": ["renyi2"]},
    }
    config = write_config(tmp_path / "c.toml", SMALL | tables)
    done = succeed(PROGRAMS / "one_program.py", config, ranks=3, cwd=tmp_path)
    assert done.stdout.split() == ["1"] * 4


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
@pytest.mark.parametrize("form", ["sample_space", "dense", "on_the_fly"])
def test_a_run_with_many_panels_does_not_depend_on_the_rank_count(form, tmp_path):
    tables = {
        "model": {"kind": "cnn", "dtype": "complex"},
        "sampler": {"n_samples": 700, "n_chains": 350, "n_burn_in": 2},
        "optimizer": {"qgt": form},
        "run": {"steps": 4},
        "measure": {"n_samples": 1400, "observables": ["renyi2"]},
    }
    config = write_config(tmp_path / "c.toml", SMALL | tables)
    for ranks in (1, 3):
        succeed("-m", "vmc.run", config, f"--set=output={ranks}", ranks=ranks, cwd=tmp_path)
    one, three = (metrics_of(tmp_path / name) for name in "13")
    np.testing.assert_allclose(three["energy"], one["energy"], rtol=1e-8)
    one, three = (result_of(tmp_path / name) for name in "13")
    assert three["energy"] == pytest.approx(one["energy"], rel=1e-6)
    purities = (result["observables"]["renyi2"]["purity"] for result in (one, three))
    assert next(purities) == pytest.approx(next(purities), rel=1e-6)
    assert ("shared by 3 of 3" in (tmp_path / "3" / "run.log").read_text()) == (
        form != "on_the_fly"
    )


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_outside_the_solver_a_ranks_traffic_is_level_and_within_it_the_work_falls():
    def counted(ranks):
        cases = f"factored:{32 * ranks}", "factored:1536"
        done = succeed("-m", "benchmarks.scaling.traffic", *cases, ranks=ranks, cwd=ROOT)
        return json.loads(done.stdout)

    (weak_on_2, strong_on_2), (weak_on_4, strong_on_4) = counted(2), counted(4)
    for name in ("rest_calls", "rest_bytes"):
        assert weak_on_4[name] == weak_on_2[name] > 0
    assert strong_on_4["solver_flops"] == pytest.approx(strong_on_2["solver_flops"] / 2, rel=0.05)
    assert strong_on_4["solver_flops"] == pytest.approx(
        strong_on_4["estimate"]["matrix_flops"], rel=0.2
    )


@given(st.lists(st.tuples(st.floats(-1e300, 1e300), st.integers(0, 3)), min_size=9, max_size=9))
def test_the_median_from_sums_is_that_of_the_sorted_values(pairs):
    values, counts = np.array([*pairs, (1.0, 1)]).T
    (found,) = _medians(values[None], counts[None] / counts.sum(), single_process())
    expected = np.median(np.repeat(values, counts.astype(int)))
    assert found == pytest.approx(expected, rel=1e-15, abs=1e-300)


def test_auto_takes_a_subgroup_where_more_ranks_would_not_pay():
    def group_size(rows, ranks, gib=100):
        sizes = cost.Sizes(rows, 10**5, 8, 200, 0, 1e7, BACKENDS["numba"])
        return cost.choose_method(sizes, ranks, gib * 2**30, "sample_space").group_size

    assert group_size(8192, 4) == 4
    assert 1 < group_size(2048, 1024) < 128
    assert group_size(64, 1024) <= 2


def test_a_solver_that_is_asked_to_be_distributed_is_shared_even_where_that_is_slower(monkeypatch):
    sizes = cost.Sizes(64, 10**5, 8, 200, 0, 1e7, BACKENDS["numba"])
    monkeypatch.setattr(costs, "_CORE", costs._CORE._replace(n_messages=1.0))
    usual, forced = (cost.choose_method(sizes, 2, 1e9, None, s) for s in (None, "distributed"))
    assert (usual.solver, usual.group_size) == ("cholesky", 1)
    assert (forced.solver, forced.group_size) == ("distributed", 2)


def test_a_check_for_many_ranks_names_the_solver_its_memory_and_the_idle_ranks(tmp_path, capsys):
    tables = {"sampler": {"n_samples": 16384}, "optimizer": {"qgt": "sample_space"}}
    config = write_config(tmp_path / "c.toml", SMALL | tables | {"output": "out"})

    def checked(ranks):
        assert cli.main(["run", str(config), "--check", f"--ranks={ranks}"]) == 0
        text = capsys.readouterr().out
        return text, float(re.findall(r"Memory: about ([\d.]+)", text)[0])

    (_, alone), (text, shared), (crowded, _) = checked(1), checked(16), checked(2048)
    assert "sample_space by distributed cholesky, shared by 16 of 16 ranks" in text
    assert 90 < float(re.findall(r"16 ranks can divide about ([\d.]+)%", text)[0]) <= 100
    assert shared < alone / 2
    assert "Warning" not in text
    assert "1,024 of the 2,048 ranks get none" in crowded
    assert "sampler.n_chains = 2048" in crowded
    assert cli.main(["run", str(config), "--ranks=2"]) == 2


def test_submit_gives_a_new_run_enough_chains_and_asks_for_its_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "c.toml", SMALL)

    def script(name, *arguments):
        assert (
            cli.main(["submit", "c.toml", "--scheduler=slurm", f"--script={name}", *arguments]) == 0
        )
        return (tmp_path / name).read_text()

    many = "--nodes=10", "--ranks-per-node=100"
    assert "--set=sampler.n_chains=1000 --set=sampler.n_samples=1000" in script("a", *many)
    assert "n_chains=1000" not in script("b", *many, "--set=sampler.n_chains=64")
    assert "--set" not in script("c", "--nodes=2")
    large = "sampler.n_samples=32768", "optimizer.qgt=sample_space"
    needed = re.findall(r"about ([\d.]+) GiB", entry.check("c.toml", large, n_ranks=2))[0]
    asked = re.findall(
        r"mem-per-cpu=(\d+)G", script("d", "--nodes=2", *(f"--set={s}" for s in large))
    )
    assert 2 < float(needed) < int(asked[0]) < 1.3 * float(needed) + 1


def test_the_plan_counts_the_padding_of_ranks_without_a_chain(tmp_path):
    config = write_config(tmp_path / "c.toml", SMALL | {"output": str(tmp_path / "o")})

    def gib(n_chains):
        keys = "sampler.n_samples=4096", f"sampler.n_chains={n_chains}", "optimizer.solver=pinv"
        text = entry.check(config, [*keys, "optimizer.qgt=sample_space"], n_ranks=4)
        return float(re.findall(r"about ([\d.]+) GiB", text)[0])

    # Twice the rows take four times the five copies of 1/8 GiB that eigenvectors need.
    assert gib(2) - gib(4) > 3 * 5 / 8


@pytest.mark.slow
def test_all_stages_get_their_chains_and_keep_them_when_submitted_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stages = [{"sampler": {"n_samples": 32}, "run": {"steps": 1}}, {"run": {"steps": 1}}]
    write_config(tmp_path / "c.toml", SMALL | {"stages": stages, "measure": {"n_samples": 64}})
    settings = size_job("c.toml", [], None, 3, 100).settings
    assert settings == ["sampler.n_chains=300"]
    assert cli.main(["run", "c.toml", "--set", *settings]) == 0
    assert size_job("c.toml", [], None, 3, 100).settings == settings


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_make_scaling_prints_both_curves_and_draws_them(tmp_path):
    config = write_config(tmp_path / "c.toml", SMALL)
    options = "--ranks", 1, 2, "--samples=64", "--steps=1"
    done = succeed("-m", "benchmarks.scaling.curves", config, *options, cwd=tmp_path)
    assert re.search(r"\| 1 \|.* 32 \|.*\n\| 2 \|.* 64 \|", done.stdout)
    assert "Weak: 32 for each rank" in (tmp_path / "scaling.svg").read_text()
