"""Any unit cell, tilted tori and twists."""

import jax
import netket as nk
import numpy as np
import pytest
from built import dense, system_for
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import vmc
from vmc.models.cnn import CNN
from vmc.models.vit import ViT
from vmc.spaces.torus import Torus
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import lattice_group

PERIODS = st.lists(st.lists(st.integers(-4, 4), min_size=2, max_size=2), min_size=2, max_size=2)
HOP = {"c": -1, "op": "cdag(i) c(j)", "on": 1, "hc": True}


def lattice_of(**table):
    return system_for({"kind": "ising", "lattice": table, "h": 1}).graph


def as_set(pairs):
    return {tuple(sorted(pair)) for pair in np.asarray(pairs).tolist()}


def one_fermion(lattice):
    table = {"kind": "terms", "lattice": lattice, "site": {"kind": "fermion"}, "n_fermions": 1}
    system = system_for(table | {"terms": [HOP]})
    return np.linalg.eigvalsh(dense(system.hamiltonian, system.space))


@given(PERIODS)
def test_a_torus_holds_each_point_once(periods):
    assume(round(np.linalg.det(periods)))
    torus = Torus.of(periods)
    assert len(torus) == len(torus.dual) == round(abs(np.linalg.det(periods)))
    assert torus.index(torus.points + [3, -2] @ torus.matrix).tolist() == [*range(len(torus))]


@settings(max_examples=15)
@given(PERIODS, st.sampled_from(["square", "triangular", "kagome"]))
def test_orders_on_a_tilted_torus_follow_the_shortest_distance(periods, kind):
    assume(2 <= round(abs(np.linalg.det(periods))) <= 14)
    lattice = lattice_of(kind=kind, supercell=periods)
    shifts = np.indices((25, 25)).reshape(2, -1).T - 12
    apart = lattice.positions[:, None] - lattice.positions
    distances = np.linalg.norm(
        apart[:, :, None] + shifts @ periods @ lattice.cell.vectors, axis=3
    ).min(axis=2)
    expected = [
        np.argwhere(np.triu(np.isclose(distances, d), 1)) for d in np.unique(distances.round(6))[1:]
    ]
    shells = lattice.shells(64)
    assert [as_set(shell.pairs) for shell in shells] == [*map(as_set, expected)]
    pairs = np.vstack(expected)
    np.testing.assert_allclose(
        np.linalg.norm(lattice.paths(pairs).displacements, axis=1), distances[*pairs.T]
    )
    group = lattice_group(lattice).group
    assert group.is_character(np.ones(len(group)))
    assert all(np.allclose(distances[np.ix_(p, p)], distances) for p in group.permutations)


@pytest.mark.parametrize(
    ("table", "n_bonds", "n_elements"),
    [
        ({"kind": "square", "supercell": [[3, 1], [-1, 3]]}, 20, 40),
        ({"kind": "square", "supercell": [[5, 5], [-5, 5]]}, 100, 400),
        ({"kind": "triangular", "supercell": [[4, 4], [-4, 8]]}, 144, 576),
        ({"kind": "shuriken", "size": 2}, 48, 32),
        ({"kind": "pyrochlore", "size": 2}, 96, 384),
        ({"kind": "cell", "vectors": [[1, 0], [0.5, 0.866]], "size": 4}, 48, 192),
        ({"kind": "cell", "vectors": [[1, 0]], "sites": [[0, 0], [0, 1]], "size": 5}, 15, 20),
    ],
)
def test_bonds_and_space_groups(table, n_bonds, n_elements):
    lattice = lattice_of(**table)
    assert len(lattice.shells(1)[0].pairs) == n_bonds
    assert len(lattice_group(lattice).group) == n_elements


def test_the_pyrochlore_is_netkets():
    lattice, graph = Lattice("pyrochlore", [3, 3, 3], [True] * 3), nk.graph.Pyrochlore([3, 3, 3])
    np.testing.assert_allclose(lattice.positions, graph.positions, atol=1e-12)
    assert as_set(lattice.shells(1)[0].pairs) == as_set(graph.edges())


@pytest.mark.parametrize("periods", [[[4, 0], [0, 3]], [[3, 1], [-1, 3]]])
@pytest.mark.parametrize("twist", [[0, 0], [0.5, 0], [0.2, -0.35]])
def test_a_twist_shifts_the_momenta_of_a_free_particle(periods, twist):
    lattice = {"kind": "square", "supercell": periods}
    momenta = lattice_of(**lattice).momenta + 2 * np.pi * np.linalg.solve(periods, twist)
    expected = np.sort(-2 * np.cos(momenta).sum(axis=1))
    np.testing.assert_allclose(one_fermion(lattice | {"twist": twist}), expected, atol=1e-10)


@pytest.mark.parametrize("name", ["cnn", "vit"])
def test_deep_models_are_invariant_on_a_tilted_torus(name):
    lattice = lattice_of(kind="honeycomb", supercell=[[4, 2], [-2, 2]])
    model, stride = (
        (CNN(lattice.grid, 3, 1), 1) if name == "cnn" else (ViT(lattice.grid, (2, 2), 4, 1, 2), 2)
    )
    symmetry, x = lattice_group(lattice, False), np.random.default_rng(0).choice([-1, 1], 24)
    images = np.vstack(
        [symmetry.group.images(x)[~(symmetry.torus.points % stride).any(axis=1)], np.roll(x, 1)]
    )
    *same, other = jax.jit(model.init_with_output)(jax.random.key(0), images)[0]
    assert len(same) == 12 // stride**2
    np.testing.assert_allclose(same, same[0], atol=1e-12)
    assert abs(other - same[0]) > 1e-6


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"kind": "cell", "vectors": [[1, 1], [2, 2]], "size": 3},
            "'vectors' that are not independent",
        ),
        ({"kind": "cell", "vectors": [[1], [2]], "size": 3}, "not independent"),
        (
            {"kind": "cell", "vectors": [[1, 0], [0, 1]], "sites": [[0, 0], [1, 0]], "size": 3},
            "two 'sites'",
        ),
        ({"kind": "cell", "vectors": [[1, 0]], "sites": [[0]], "size": 3}, "number of coordinates"),
        ({"kind": "square", "supercell": [[2, 4], [1, 2]]}, "not independent"),
        ({"kind": "square", "supercell": [[2, 4]]}, "2 vectors"),
        ({"kind": "square", "supercell": [[3, 1], [-1, 3]], "size": 3}, "not both"),
        ({"kind": "square", "supercell": [[3, 1], [-1, 3]], "periodic": False}, "periodic"),
        ({"kind": "square", "size": 4, "periodic": [True, False], "twist": 0.5}, "open axis"),
        ({"kind": "square", "size": 4, "twist": 0.5}, "twist would change nothing"),
    ],
)
def test_bad_lattices_are_refused(table, message):
    with pytest.raises(vmc.InputError, match=message):
        lattice_of(**table)


def test_a_twist_between_two_equal_ways_is_refused():
    with pytest.raises(vmc.InputError, match="equally short"):
        one_fermion({"kind": "square", "size": [4, 2], "twist": [0, 0.5]})
    assert len(one_fermion({"kind": "square", "size": [4, 2], "twist": [0.5, 0]})) == 8
