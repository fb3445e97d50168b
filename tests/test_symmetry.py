import built
import jax
import netket as nk
import numpy as np
import pytest
from built import couplings
from hypothesis import given, settings
from hypothesis import strategies as st

import vmc
from oracles import Perceptron, assert_close, basis_index, dense_pauli, heisenberg_terms, ring
from vmc.job import entry
from vmc.spaces.groups import Group
from vmc.systems import sectors
from vmc.systems.lattices import Bonds, EdgeGraph, Lattice
from vmc.systems.space_group import graph_group, lattice_group
from vmc.systems.unit_cells import UNIT_CELLS


def as_set(permutations):
    return set(map(tuple, np.asarray(permutations).tolist()))


@pytest.mark.parametrize(
    ("kind", "graph"),
    [
        ("chain", nk.graph.Chain(7)),
        ("square", nk.graph.Grid([4, 4])),
        ("square", nk.graph.Grid([4, 3])),
        ("triangular", nk.graph.Triangular([3, 3])),
        ("honeycomb", nk.graph.Honeycomb([3, 3])),
        ("kagome", nk.graph.Kagome([3, 3])),
    ],
)
def test_space_groups_are_those_of_netket(kind, graph):
    found = lattice_group(Lattice(kind, list(graph.extent), [True] * graph.ndim))
    assert as_set(found.group.permutations) == as_set(graph.space_group())
    assert as_set(found.group.permutations[: len(found.torus)]) == as_set(graph.translation_group())


@settings(max_examples=25)
@given(st.sampled_from(sorted(UNIT_CELLS)), st.data())
def test_every_element_keeps_the_bonds_at_any_boundary(kind, data):
    n_axes = len(UNIT_CELLS[kind].vectors)
    size = data.draw(st.tuples(st.integers(2, 4), *[st.integers(1, 3)] * (n_axes - 1)))
    lattice = Lattice(kind, size, data.draw(st.tuples(*[st.booleans()] * n_axes)))
    group = lattice_group(lattice).group
    assert group.is_character(np.ones(len(group)))
    for shell in lattice.shells(3):
        bonds = as_set(shell.pairs)
        assert all(as_set(np.sort(p[shell.pairs], axis=1)) == bonds for p in group.permutations)


def test_automorphisms_respect_weights():
    pairs = np.sort(ring(6), axis=1)
    assert len(graph_group(EdgeGraph(6, Bonds(pairs, np.ones(6)))).group) == 12
    assert len(graph_group(EdgeGraph(6, Bonds(pairs, np.array([1.0, 2.0] * 3)))).group) == 6


def test_characters_are_the_one_dimensional_rows_of_netkets_table():
    group = nk.graph.Chain(6).space_group()
    table = group.character_table()
    expected = table[np.isclose(table[:, 0], 1)]
    assert as_set(np.rint(list(Group.of_sites(group).characters({})))) == as_set(
        np.rint(expected.real)
    )


def plan_of(folder, system, **model):
    config = {"output": folder, "system": system, "model": model, "sampler": {"kind": "exact"}}
    return entry.prepare(config | {"optimizer": {"kind": "adam"}, "run": {"kernels": "jax"}})


RING = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [10]}}
STRIPED = {"kind": "heisenberg", "lattice": {"kind": "triangular", "size": [3, 3]}}


@pytest.mark.parametrize(
    ("system", "model"),
    [
        (RING, {"symmetry": "translation", "momentum": [3], "spin_flip": -1}),
        (RING, {"symmetry": "full", "momentum": [0], "irrep": 1, "spin_flip": 1, "dtype": "real"}),
        (RING, {"kind": "cnn", "symmetry": "full", "momentum": [5], "irrep": 1, "spin_flip": -1}),
        (RING, {"kind": "cnn", "symmetry": "translation", "momentum": [2], "spin_flip": 1}),
        (
            RING,
            {"kind": "vit", "width": 4, "symmetry": "translation", "momentum": [0], "spin_flip": 1},
        ),
        (STRIPED, {"symmetry": "full", "momentum": [1, 2], "irrep": 0}),
    ],
)
def test_the_physical_state_is_in_the_sector_that_was_asked_for(tmp_path, system, model):
    plan = plan_of(tmp_path, system, **model)
    x, psi = plan.system.space.all_states(), plan.psi
    amplitudes = jax.jit(lambda x: psi.sign(x) * jax.numpy.exp(psi.log_amplitudes(x)))
    values = amplitudes(x)
    assert np.abs(values).max() > 1e-9

    lattice = plan.system.graph
    sites = np.arange(lattice.n_sites).reshape(lattice.size)
    for axis, m in enumerate(model["momentum"]):
        # Each spin moves one cell forward.
        moved = x[:, np.roll(sites, 1, axis).ravel()]
        assert_close(amplitudes(moved), np.exp(2j * np.pi * m / lattice.size[axis]) * values, 1e-7)
    if "spin_flip" in model:
        assert_close(amplitudes(-x), model["spin_flip"] * values, 1e-7)
    if system is RING and "irrep" in model:
        assert_close(amplitudes(x[:, -np.arange(10)]), -values, 1e-7)


@pytest.mark.parametrize("n_sites", [8, 10])
def test_the_derived_sector_holds_the_exact_ground_state(tmp_path, n_sites):
    lattice = Lattice("chain", [n_sites], [True])
    system = built.heisenberg(lattice, [1.0])
    x = system.space.all_states()
    dense = dense_pauli(n_sites, heisenberg_terms(couplings(lattice, [1.0]).pairs)).real
    ground = np.linalg.eigh(dense)[1][:, 0]
    model = plan_of(tmp_path, RING | {"lattice": {"kind": "chain", "size": [n_sites]}}).config.model
    labels = "full", model.momentum, model.spin_flip
    found = list(sectors.sectors(lattice_group(lattice), *labels, system.space))[model.irrep]
    assert len(found.group) == 4 * n_sites
    assert_close(
        ground[basis_index(found.group.images(x))],
        ground[basis_index(x)][:, None] * found.characters,
    )


@pytest.mark.slow
def test_the_search_finds_a_ground_state_away_from_zero_momentum(tmp_path):
    system = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [7]}, "j": [1.0, 0.2]}
    terms = heisenberg_terms(ring(7)) + heisenberg_terms(ring(7, 2), 0.2)
    result = vmc.solve({"output": tmp_path, "system": system, "run": {"steps": 200}})
    assert result.energy.mean == pytest.approx(
        np.linalg.eigvalsh(dense_pauli(7, terms))[0], rel=1e-4
    )
    assert "momentum = [\n    2,\n]" in (tmp_path / "config.toml").read_text()


def test_any_model_is_projected_with_a_netket_group():
    group = nk.graph.Chain(6).translation_group()
    characters = group.character_table()[1]
    model = vmc.project(Perceptron(), group, characters, spin_flip=-1)
    psi = vmc.VariationalState(vmc.ExactSum(vmc.SpinSpace(6)), model).to_array()
    x = vmc.SpinSpace(6).all_states()
    assert_close(psi[basis_index(x[:, np.asarray(group)])], psi[:, None] * characters)
    assert_close(psi[::-1], -psi)
    with pytest.raises(vmc.InputError, match="one-dimensional"):
        vmc.project(Perceptron(), group, -np.ones(6))
    with pytest.raises(vmc.InputError, match="not a group"):
        vmc.project(Perceptron(), np.asarray(group)[:3])


OPEN = RING | {"lattice": {"kind": "chain", "size": [6], "periodic": False}}


@pytest.mark.parametrize(
    ("system", "model", "message"),
    [
        (OPEN, {"symmetry": "translation"}, "no translation symmetry"),
        (RING | {"total_sz": 1}, {"spin_flip": 1}, "not a symmetry"),
        (RING, {"momentum": [1, 1]}, "needs 1 whole numbers"),
        (RING, {"symmetry": "none", "momentum": [1]}, "needs model.symmetry"),
        (RING, {"momentum": [0], "irrep": 5}, r"The irreps are: 0 \(\(x\) -> \(-x\): \+1"),
        (OPEN, {"group": "g.py:shifts"}, r"not symmetric under the permutation \[1, 2"),
    ],
)
def test_a_symmetry_that_the_hamiltonian_lacks_is_named(
    tmp_path, monkeypatch, system, model, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g.py").write_text(
        "def shifts(): return [[(i + s) % 6 for i in range(6)] for s in range(6)]"
    )
    with pytest.raises(vmc.InputError, match=message):
        plan_of(tmp_path / "out", system, **model)


@pytest.mark.slow
def test_a_run_that_starts_from_another_sector_is_in_its_own(tmp_path):
    def config(momentum, **run):
        return {
            "system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": 6}},
            "model": {"dtype": "complex", "bias": True, "momentum": momentum, "spin_flip": 0},
            "run": {"steps": 1, "kernels": "jax"} | run,
            "measure": {"n_samples": 256},
            "output": tmp_path / str(momentum),
        }

    vmc.solve(config(1))
    (psi,) = entry.restorer_for(config(2, init_from=tmp_path / "1")).check()
    x = np.array([[1, 1, -1, 1, -1, -1]], np.int8)
    own = entry.prepare(config(2)).psi.replace(params=psi.params)
    assert_close(psi.log_model(x), own.log_model(x), 1e-12)
    assert abs(psi.log_model(x) - vmc.load(tmp_path / "1")._psi.log_model(x)) > 0.01
