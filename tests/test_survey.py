"""The survey's exact levels, and a few of its draws."""

import json

import numpy as np
import pytest

from benchmarks import survey, survey_systems
from benchmarks.survey_exact import fermion_matrix, lowest_levels, spin_matrix
from benchmarks.survey_graphs import chain
from oracles import dense_pauli
from vmc.config.reading import read_config


def test_the_spin_matrix_equals_kronecker_products():
    exchange = [(0, 1, [0.3, -1.1, 0.7]), (1, 3, [1.0, 0.2, -0.4]), (2, 3, [0.5, 0.5, 0.1])]
    terms = [(j[k] / 4, 2 * "xyz"[k], (a, b)) for a, b, j in exchange for k in range(3)]
    terms += [(h / 2, axis, (i,)) for h, axis in ((0.6, "x"), (-0.2, "z")) for i in range(4)]
    found = np.linalg.eigvalsh(spin_matrix(4, exchange, 0.6, -0.2).toarray())
    np.testing.assert_allclose(found, np.linalg.eigvalsh(dense_pauli(4, terms)), atol=1e-12)


def test_the_fermion_matrix_gives_free_fermions_and_the_hubbard_dimer():
    hopping = -chain(9, True).matrix([1.0, -0.4])
    orbitals = np.linalg.eigvalsh(hopping)
    (free,) = lowest_levels(fermion_matrix(hopping, 0 * hopping, (4, 2)))
    assert free.energy == pytest.approx(orbitals[:4].sum() + orbitals[:2].sum())
    (dimer,) = lowest_levels(fermion_matrix(np.eye(2) - 1, 3 * np.eye(2), (1, 1)))
    assert dimer == pytest.approx((1.5 - 2.5, 2.5))


@pytest.mark.parametrize("family", survey_systems.FAMILIES)
def test_a_seed_fixes_a_draw_and_its_config_is_valid(tmp_path, family):
    first, again = (survey_systems.draw(family, 5, 8, tmp_path) for _ in range(2))
    assert first.tables == again.tables
    assert read_config(first.tables).system.kind


def surveyed(capsys, folder, *arguments):
    status = survey.main(["--draws=1", "--most-sites=8", f"--output={folder}", *arguments])
    lines = capsys.readouterr().out.splitlines()
    return status, lines, json.loads(lines[-1])


def test_a_draw_ends_right(tmp_path, capsys):
    status, _, counts = surveyed(capsys, tmp_path, "--families=ising", "--set=run.steps=150")
    assert (status, counts["right"]) == (0, 1)


def test_a_miss_is_counted_and_its_config_is_named(tmp_path, capsys):
    status, lines, counts = surveyed(capsys, tmp_path, "--families=ising", "--set=run.steps=2")
    assert (status, counts["wrong with a warning"]) == (0, 1)
    assert lines[-2] == f"Wrong with a warning: {tmp_path / '0-ising' / 'input.toml'}"
    assert (tmp_path / "0-ising" / "input.toml").read_text().startswith("# Exact: -")
