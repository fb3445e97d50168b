"""Scans of settings that go together, and the table and the report of such a study."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from built import ring_of

import vmc
from benchmarks.survey.graphs import chain
from benchmarks.survey.short_forms import hubbard_model
from launch import succeed, write_config
from vmc.cli import momenta
from vmc.cli.main import main
from vmc.config.reading import read_config
from vmc.config.sequences import parts_of
from vmc.systems.geometry import geometry
from vmc.systems.lattices import Lattice

SECTORS = [(1, 1), (2, 1), (2, 2), (3, 1), (3, 2)]
RING = {"kind": "hubbard", "lattice": {"kind": "chain", "periodic": False}, "u": 4}


def point(size, n_up, n_down):
    return {"system.lattice.size": [size], "system.n_up": n_up, "system.n_down": n_down}


def test_points_are_crossed_with_a_grid_and_keep_their_keys_to_themselves():
    points = [
        point(4, 2, 2) | {"run.steps": 7},
        {"system": {"lattice": {"size": [6]}, "n_up": 3, "n_down": 3}},
    ]
    config = read_config({"system": RING, "scan": {"points": points, "grid": {"system.u": [1, 2]}}})
    found = [
        (p.config.system.n_up, p.config.system.u, p.config.run.steps) for p in parts_of(config)
    ]
    assert found == [(2, 1, 7), (2, 2, 7), (3, 1, None), (3, 2, None)]


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (
            {"points": [point(4, 2, 2), {"system.lattice.size": [6], "system.n_up": 3}]},
            "scan.points[1]: system.n_down is missing",
        ),
        ({"points": [point(4, 2, 2)], "grid": {"system.n_up": [1]}}, "sets system.n_up twice"),
        ({"points": [point(4, 2, 2), point(4, 5, 2)]}, "system.n_up = 5 is impossible"),
    ],
)
def test_a_bad_point_is_named(scan, message, tmp_path, capsys):
    path = write_config(tmp_path / "bad.toml", {"system": RING, "scan": scan, "output": "out"})
    assert main(["run", str(path)]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    config = {"system": RING, "model": {"kind": "amplitudes"}, "run": {"steps": 150}}
    config |= {"measure": {"observables": ["structure_factor_zz"]}}
    config |= {"scan": {"points": [point(4, *each) for each in SECTORS[:-1]]}}
    config["output"] = folder = tmp_path_factory.mktemp("study") / "gaps"
    vmc.solve(config)
    first = (folder / "scan" / "0001" / "result.json").read_text()
    # A point that is added in front leaves the others where they are.
    config["scan"]["points"].insert(0, point(4, *SECTORS[-1]))
    vmc.solve(config)
    assert (folder / "scan" / "0001" / "result.json").read_text() == first
    return folder


def table(capsys, *arguments):
    assert main(["table", "--csv", *map(str, arguments)]) == 0
    return [*csv.DictReader(io.StringIO(capsys.readouterr().out))]


def test_a_table_has_the_gaps_between_its_sectors(study, capsys):
    e = {each: hubbard_model(chain(4, False), [1], 4, *each).lowest()[0].energy for each in SECTORS}
    *rows, last = table(capsys, study, "--difference", "r5 - r4", "--at", "X", "--at", "peak")
    row = {each["sector"]: each for each in rows}["n_down=2 n_up=2"]
    assert (row["geometry"], row["sites"]) == ("4 chain, open", "4")
    expected = {
        "spin_gap": e[3, 1] - e[2, 2],
        "charge_gap": e[3, 2] + e[2, 1] - 2 * e[2, 2],
        "binding_energy": e[1, 1] + e[2, 2] - 2 * e[2, 1],
    }
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=5e-3)
    assert float(last["energy"]) == pytest.approx(float(row["spin_gap"]))
    assert row["structure_factor_zz(peak)_at"] == "X"
    assert row["structure_factor_zz(X)"] == row["structure_factor_zz(peak)"]
    assert not rows[0]["charge_gap"]


def test_the_errors_of_a_difference_add_in_squares(study, tmp_path, capsys):
    for name, error in {"a": 0.3, "b": 0.2}.items():
        folder = shutil.copytree(study / "scan" / "0001", tmp_path / name)
        result = json.loads((folder / "result.json").read_text())
        result["energy"]["error"] = error
        (folder / "result.json").write_text(json.dumps(result))
    last = table(capsys, tmp_path / "a", tmp_path / "b", "--difference=r1 - 2 r2")[-1]
    assert float(last["energy_error"]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--at=K", "no momentum of this lattice"),
        ("--at=pi/3", "no run has an observable at that momentum"),
        ("--difference=r1-r9", "r1 to r5"),
        ("--difference=1-2", "write a sum of rows"),
    ],
)
def test_a_bad_option_of_the_table_is_refused(study, option, message, capsys):
    assert main(["table", str(study), option]) == 2
    assert message in capsys.readouterr().err


def test_the_report_draws_the_lattice_the_maps_and_the_gaps(study):
    assert main(["report", str(study)]) == 0
    page = (study / "report.html").read_text()
    for title in ("Lattice and terms", "Structure factor along z", "Scan: spin_gap"):
        assert f"<figcaption>{title}" in page


@pytest.mark.parametrize(
    ("kind", "size", "momentum", "name"),
    [
        ("chain", [8], [6], "(-π/2)"),
        ("chain", [8], [-4], "X"),
        ("square", [4, 4], [2, 2], "M"),
        ("square", [4, 6], [3, 2], "(-π/2, 2π/3)"),
        ("square", [[2, 2], [-2, 2]], [2, 0], "M"),
        ("triangular", [6, 6], [4, 2], "K"),
        ("triangular", [6, 6], [2, 4], "K'"),
        ("honeycomb", [2, 2], [0, 1], "M"),
        ("cubic", [2, 2, 2], [1, 1, 1], "R"),
        ("pyrochlore", [2, 2, 2], [1, 1, 1], "L"),
    ],
)
def test_a_momentum_is_folded_and_named(kind, size, momentum, name):
    assert momenta.named(geometry(Lattice(kind, size, [True] * len(size)), []), momentum) == name


def test_the_neel_peak_of_a_honeycomb_lattice_lies_in_the_second_zone():
    lattice = Lattice("honeycomb", [3, 3], [True, True])
    waves = np.exp(1j * lattice.momenta @ lattice.positions.T)
    entry = {"q": lattice.momenta.tolist(), "mean": abs(waves @ np.tile([1, -1], 9)).tolist()}
    stored = geometry(lattice, [])
    assert momenta.name_of(stored, entry["q"][momenta.place_of("peak", entry, stored)]) == "Γ'"
    assert entry["mean"][momenta.place_of("gamma'", entry, stored)] == pytest.approx(
        max(entry["mean"])
    )
    assert momenta.place_of("M", entry, stored) is None


def test_a_coupling_is_scanned_without_compiling_again(tmp_path):
    terms = [{"op": "Z(i) Z(j)", "on": 1}, {"c": "-h", "op": "X(i)", "on": "sites"}]
    operators = {"field": [{"c": "h", "op": "X(i)", "on": "sites"}]}
    config = {
        "system": ring_of(6, "terms", site={"kind": "spin"}, terms=terms),
        "run": {"steps": 3},
        "measure": {"observables": ["structure_factor"], "operators": operators},
        "scan": {"key": "system.parameters.h"},
        "output": "out",
    }
    # With these, JAX keeps every program.
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    programs = []
    # Which observables get a second look depends on the state, so the couplings are close.
    for values in ([1.1, 1.2], [1.1001, 1.2001]):
        config["scan"]["values"] = values
        path = write_config(tmp_path / "scan.toml", config)
        succeed("-m", "vmc.run", path, "--fresh", env=env)
        programs.append({each.name for each in (tmp_path / "cache").glob("*-cache")})
    assert programs[0]
    assert not programs[1] - programs[0]
