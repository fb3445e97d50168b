"""What a config's lattice and coefficients mean, as `vmc exact` and `--check` tell it."""

import json

import numpy as np
import pytest

from launch import write_config
from oracles import dense_pauli, heisenberg_terms
from vmc.cli.main import main

TRIANGULAR = [[1, 0], [0.5, 0.866]]
HOP = {"c": "-0.8+0.6j", "op": "cdag(i) c(j)", "hc": True}


@pytest.fixture
def command(tmp_path, capsys):
    def run(system, *words, **tables):
        config = write_config(tmp_path / "config.toml", {"system": system} | tables)
        code = main([*words[:1], str(config), *words[1:]])
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def exact(command):
    def lowest(system):
        code, text = command(system, "exact")
        assert code == 0, text
        return json.loads(text.splitlines()[-1])["energies"][0], text

    return lowest


def on_a_cell(**cell):
    return {"kind": "heisenberg", "lattice": {"kind": "cell", "size": [3, 3]} | cell}


def heisenberg_on_3x3(*steps):
    site = np.arange(9).reshape(3, 3)
    ends = [np.roll(site, step, axis=(0, 1)).ravel().tolist() for step in steps]
    bonds = [(i, j) for end in ends for i, j in enumerate(end)]
    return np.linalg.eigvalsh(dense_pauli(9, heisenberg_terms(bonds)))[0]


@pytest.mark.parametrize(
    ("cell", "lengths"),
    [
        ({"vectors": [[1, 0], [0.5, 0.87]]}, "1 and 1.0034"),
        ({"vectors": [[1, 0], [0.5, 0.9]]}, "1 and 1.0296"),
        ({"vectors": [[2.46, 0], [1.23, 2.12]]}, "2.451 and 2.46"),
        ({"vectors": TRIANGULAR, "sites": [[0, 0], [0.5, 0.29]]}, "0.576 and 0.57801"),
    ],
)
def test_lengths_that_rounding_may_have_parted_are_refused(command, cell, lengths):
    code, text = command(on_a_cell(**cell), "exact")
    assert code == 2
    assert f"the lengths {lengths}" in text


def test_a_cell_is_read_as_its_bonds_are_printed(exact, command):
    energy, text = exact(on_a_cell(vectors=TRIANGULAR))
    assert energy == pytest.approx(heisenberg_on_3x3((1, 0), (0, 1), (1, -1)))
    assert "Bonds of order 1: 27 of length 1\n" in text

    distorted = on_a_cell(vectors=[[1, 0], [0.5, 0.87]], distorted=True) | {"j": [0, 1]}
    energy, text = exact(distorted)
    assert energy == pytest.approx(heisenberg_on_3x3((0, 1), (1, -1)))
    assert [line for line in text.splitlines() if "Bonds" in line] == [
        "Bonds of order 2: 18 of length 1.003"
    ]
    checked = command(distorted, "run", "--check", model={"kind": "jastrow", "symmetry": "none"})
    assert "# Bonds of order 2: 18 of length 1.003\n" in checked[1]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("labels", [[0, 1, 2, 3, 4, 5], [4, 1, 6, 2, 5, 3]])
def test_a_hop_follows_the_edges_as_they_are_written(exact, tmp_path, labels, order):
    edges = zip(labels, np.roll(labels, -1), strict=True)
    (tmp_path / "ring.txt").write_text("".join(f"{i} {j}\n" for i, j in edges))
    system = {"kind": "terms", "lattice": {"kind": "edges", "file": "ring.txt"}}
    system |= {"site": {"kind": "fermion"}, "n_fermions": 3, "terms": [HOP | {"on": order}]}
    band = 2 * ((-0.8 + 0.6j) * np.exp(2j * np.pi * order * np.arange(6) / 6)).real
    energy, text = exact(system)
    assert energy == pytest.approx(np.sort(band)[:3].sum())
    assert f"Bonds of order {order}: 6 of length {order}\n" in text


def with_coefficient(c):
    system = {"kind": "terms", "lattice": {"kind": "chain", "size": [3]}, "n_fermions": 1}
    return system | {"site": {"kind": "fermion"}, "terms": [HOP | {"c": c, "on": 1}]}


@pytest.mark.parametrize("c", ["2J", "0.5 j", "1+j", "1 2", "1. 5"])
def test_a_coefficient_that_is_not_one_number_is_refused(command, c):
    code, text = command(with_coefficient(c), "exact")
    assert code == 2
    assert f"system.terms[0].c is '{c}', but must be one number" in text


@pytest.mark.parametrize("c", ["J", "-J", "j", "I", "-t"])
def test_a_letter_is_a_parameter_and_never_the_imaginary_unit(command, c):
    code, text = command(with_coefficient(c), "exact")
    assert code == 2
    assert f"'{c[-1]}' is not in system.parameters" in text


@pytest.mark.parametrize(
    ("c", "number"), [("1 + 2j", 1 + 2j), ("-i", -1j), (" ( 1E-1 - 2 i ) ", 0.1 - 2j), ("- 3", -3)]
)
def test_a_coefficient_is_the_number_that_it_spells(exact, c, number):
    band = 2 * (number * np.exp(2j * np.pi * np.arange(3) / 3)).real
    assert exact(with_coefficient(c))[0] == pytest.approx(band.min())


def test_a_later_format_is_refused(command):
    code, text = command(with_coefficient(1), "exact", format=3)
    assert code == 2
    assert "Upgrade vmc" in text
