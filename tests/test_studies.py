"""Scans over a grid, and the commands that read them."""

import csv
import io
import json
import shutil

import pytest
from built import ring_of
from commands import printed
from hypothesis import given
from hypothesis import strategies as st

import vmc
from benchmarks.references import ising_ring
from launch import result_of, succeed, write_config
from vmc.cli import batch_scripts
from vmc.cli.report import limits
from vmc.cli.runs import read_runs
from vmc.config.reading import read_config
from vmc.config.sequences import chained, parts_of, rows_of

GRID = {"system.lattice.size": [[4], [6]], "system.h": [0.8, 1.2]}
CONFIG = {
    "system": ring_of(4, "ising"),
    "model": {"kind": "rbm", "alpha": 2},
    "sampler": {"kind": "exact"},
    "run": {"steps": 100},
    "measure": {"observables": ["magnetization"]},
    "scan": {"grid": GRID},
    "output": "study",
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = write_config(tmp_path_factory.mktemp("grid") / "c.toml", CONFIG)
    assert "2 groups of ranks" in succeed("-m", "vmc.run", path, ranks=2).stdout
    return path.parent


@pytest.mark.mpi
def test_the_table_has_the_closed_form_at_each_point(finished, capsys):
    rows = list(csv.DictReader(io.StringIO(printed(capsys, "table", finished / "study", "--csv"))))
    assert [*rows[0]][:5] == ["run", "system.h", "system.lattice.size", "geometry", "sites"]
    assert len(rows) == 4
    for row in rows:
        exact = ising_ring(*json.loads(row["system.lattice.size"]), float(row["system.h"]))
        assert float(row["energy"]) == pytest.approx(exact, rel=1e-3)
        assert 0 < float(row["magnetization_x"]) < 1
    assert "a scan of 4 points: 4 finished" in printed(capsys, "status", finished / "study")
    found = result_of(finished / "study" / "scan" / "0003")
    assert (found["size"], found["seed"], found["n_ranks"]) == (6, 0, 1)
    assert found["version"] == vmc.__version__
    assert "Ising" in found["system"]


@pytest.mark.mpi
def test_the_report_plots_each_observable_and_fits_the_sizes(finished, capsys):
    printed(capsys, "report", finished / "study")
    page = (finished / "study" / "report.html").read_text()
    for title in ("Scan: Energy of a site", "Scan: magnetization_x", "Finite-size fit"):
        assert f"<figcaption>{title}<" in page
    assert "Acceptance" not in page
    first, _ = limits.limits(*read_runs([finished / "study"])).fits
    small, large = (ising_ring(n, 0.8) / n for n in (4, 6))
    assert first.line.intercept == pytest.approx((36 * large - 16 * small) / 20, rel=2e-3)
    points = [finished / "study" / "scan" / name for name in ("0001", "0002")]
    printed(capsys, "report", *points)
    assert "<td>system.h</td><td>0.8</td><td>1.2</td>" in (points[0] / "report.html").read_text()


@pytest.mark.mpi
def test_a_new_value_runs_only_its_points_and_a_task_only_its_own(finished, tmp_path, capsys):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True, symlinks=True)
    grid = GRID | {"system.lattice.size": [[4]], "system.h": [0.8, 1.0, 1.2]}
    path = write_config(tmp_path / "c.toml", CONFIG | {"scan": {"grid": grid}})
    before = {log: log.read_text() for log in tmp_path.glob("study/scan/*/run.log")}
    assert vmc.solve(path, task=2).output.name == "0005"
    found = vmc.solve(path).scan
    assert [point["folder"] for point in found] == ["scan/0001", "scan/0005", "scan/0002"]
    assert found[1]["value"] == {"system.lattice.size": [4], "system.h": 1.0}
    assert all(log.read_text() == text for log, text in before.items())


@pytest.mark.mpi
def test_a_new_size_is_checked_on_its_own(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True, symlinks=True)
    grid = {"system.lattice.size": [[4], [5]], "system.h": [0.8]}
    path = write_config(tmp_path / "c.toml", CONFIG | {"scan": {"grid": grid}})
    assert [point["folder"] for point in vmc.solve(path).scan] == ["scan/0001", "scan/0005"]


def test_a_grid_may_be_written_without_quotes(tmp_path):
    text = '[system]\nkind = "ising"\nlattice = { kind = "chain" }\n[scan.grid]\n'
    (tmp_path / "c.toml").write_text(text + "system.lattice.size = [4, 6]\nsystem.h = [1, 2]\n")
    found = [part.config.system for part in parts_of(read_config(tmp_path / "c.toml"))]
    assert [(*s.lattice.size, s.h) for s in found] == [(4, 1), (4, 2), (6, 1), (6, 2)]


@pytest.mark.parametrize(
    "scan",
    [
        {"grid": GRID, "key": "seed", "values": [1]},
        {"key": "seed"},
        {"grid": {}},
        {"grid": {"seed": []}},
        {"grid": {"seed": [*range(101)], "system.h": [*range(100)]}},
    ],
)
def test_a_scan_of_no_one_form_is_refused(scan):
    with pytest.raises(vmc.InputError, match="scan"):
        read_config({"system": ring_of(4, "ising", h=1), "scan": scan})


@given(st.lists(st.booleans(), min_size=1, max_size=8))
def test_rows_keep_each_point_with_the_one_that_it_follows(follows):
    scan = {"key": "seed", "values": [*range(len(follows))]}
    parts = parts_of(read_config({"system": ring_of(4, "ising", h=1), "scan": scan}))
    rows = rows_of(chained(parts, follows))
    assert [k for row in rows for k in row] == [*range(len(follows))]
    assert [row[0] for row in rows] == [k for k, flag in enumerate(follows) if not (k and flag)]


@pytest.mark.parametrize(
    ("scheduler", "directive", "argument"),
    [
        ("slurm", "#SBATCH --array=1-7", '--task "$SLURM_ARRAY_TASK_ID"'),
        ("pbs", "#PBS -J 1-7", '--task "$task"'),
    ],
)
def test_a_job_array_gives_each_task_its_number(scheduler, directive, argument):
    script = batch_scripts.SCHEDULERS[scheduler](
        batch_scripts.BatchJob("c", ["vmc"], 60, 1, 1, n_tasks=7)
    )
    assert directive in script.splitlines()
    assert argument in script
    # That would stand for the whole array.
    assert 'requeue "$SLURM_JOB_ID"' not in script
