import built
import netket as nk
import numpy as np
import pytest
from built import couplings
from hypothesis import given
from hypothesis import strategies as st

import vmc
from oracles import basis_index, dense_pauli, heisenberg_terms
from vmc.systems.lattices import Bonds, EdgeGraph, Lattice
from vmc.systems.sign_rule import best_sign_rule
from vmc.systems.spins import black_box
from vmc.systems.unit_cells import UNIT_CELLS

GRAPHS = {
    "chain": (nk.graph.Grid, [9]),
    "square": (nk.graph.Grid, [6, 5]),
    "cubic": (nk.graph.Grid, [5, 4, 4]),
    "triangular": (nk.graph.Triangular, [6, 5]),
    "honeycomb": (nk.graph.Honeycomb, [4, 3]),
    "kagome": (nk.graph.Kagome, [3, 4]),
}


def from_netket(operator):
    return black_box.system_of(operator, black_box.probed(operator), is_coded=True)


def as_set(pairs):
    return {tuple(sorted(pair)) for pair in np.asarray(pairs).tolist()}


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("periodic", [(True,) * 3, (False,) * 3, (False, True, True)])
def test_sites_and_bonds_are_those_of_netket(kind, periodic):
    build, size = GRAPHS[kind]
    periodic = list(periodic[: len(size)])
    lattice, graph = Lattice(kind, size, periodic), build(size, pbc=periodic, max_neighbor_order=2)
    np.testing.assert_allclose(lattice.positions, graph.positions, atol=1e-12)
    for order, shell in enumerate(lattice.shells(2)):
        assert as_set(shell.pairs) == as_set(graph.edges(filter_color=order))


@pytest.mark.parametrize(
    ("kind", "size", "n_bonds"),
    [
        ("chain", [2], 1),
        ("square", [2, 2], 4),
        ("square", [4, 2], 12),
        ("honeycomb", [2, 2], 12),
        ("kagome", [2, 2], 24),
    ],
)
def test_no_bond_is_doubled_on_an_axis_of_length_two(kind, size, n_bonds):
    assert len(couplings(Lattice(kind, size, [True] * len(size)), [1.0]).pairs) == n_bonds


@given(st.sampled_from(sorted(UNIT_CELLS)), st.data())
def test_enough_orders_list_every_pair_once(kind, data):
    n_axes = len(UNIT_CELLS[kind].vectors)
    size = data.draw(st.tuples(st.integers(2, 4), *[st.integers(1, 3)] * (n_axes - 1)))
    lattice = Lattice(kind, size, data.draw(st.tuples(*[st.booleans()] * n_axes)))
    pairs = np.vstack([shell.pairs for shell in lattice.shells(64)])
    assert len(pairs) == len(as_set(pairs)) == lattice.n_sites * (lattice.n_sites - 1) // 2


def test_higher_orders_of_an_edge_list_follow_its_paths():
    path = EdgeGraph(4, Bonds(np.array([[0, 1], [1, 2], [2, 3]]), np.ones(3)))
    assert as_set(couplings(path, [0.0, 1.0]).pairs) == {(0, 2), (1, 3)}
    with pytest.raises(vmc.InputError, match="has only 3"):
        couplings(path, [1.0] * 4)


@pytest.mark.parametrize(
    ("lattice", "j", "is_positive"),
    [
        (Lattice("square", [4, 2], [True, True]), [1.0], True),
        (Lattice("chain", [7], [False]), [1.0], True),
        (Lattice("chain", [8], [True]), [1.0, -0.4], True),
        (Lattice("chain", [8], [True]), [-1.0], True),
        (Lattice("honeycomb", [2, 2], [True, True]), [1.0], True),
        (Lattice("chain", [7], [True]), [1.0], False),
        (Lattice("chain", [8], [True]), [1.0, 0.8], False),
    ],
)
def test_what_is_derived_about_the_ground_state_is_true(lattice, j, is_positive):
    system, bonds = built.heisenberg(lattice, j), couplings(lattice, j)
    terms = [t for pair, w in zip(*bonds, strict=True) for t in heisenberg_terms([pair], w)]
    dense, states = dense_pauli(lattice.n_sites, terms).real, system.space.all_states()
    sector = np.ix_(*[basis_index(states)] * 2)
    levels, vectors = np.linalg.eigh(dense[sector])
    assert levels[0] == pytest.approx(np.linalg.eigvalsh(dense)[0])
    signs = (
        1 if system.sign_rule is None else np.where(states < 0, system.sign_rule, 1).prod(axis=1)
    )
    rotated = vectors[:, 0] * signs
    assert system.is_positive == is_positive == bool((rotated * rotated[0] > 1e-14).all())
    if is_positive and system.has_spin_flip:
        np.testing.assert_allclose(rotated, rotated[::-1], atol=1e-10)


@pytest.mark.parametrize(("j2", "n_frustrated_first"), [(0.5, 0), (0.55, 0), (0.8, 36)])
def test_the_sign_rule_turns_from_neel_to_stripes(j2, n_frustrated_first):
    lattice = Lattice("square", [6, 6], [True, True])
    signs, is_exact = best_sign_rule(36, couplings(lattice, [1.0, j2]))
    first, second = (np.sum(signs[shell.pairs].prod(axis=1) > 0) for shell in lattice.shells(2))
    assert (first, second, is_exact) == (n_frustrated_first, 72 - 2 * n_frustrated_first, False)


def test_properties_of_a_netket_operator_are_read_off():
    hilbert, graph = nk.hilbert.Spin(0.5, 8, total_sz=1), nk.graph.Chain(8)
    system = from_netket(nk.operator.Heisenberg(hilbert, graph, sign_rule=True))
    assert (system.space, system.is_positive) == (vmc.SpinSpace(8, 1), True)
    assert as_set(system.exchange_bonds) == as_set(graph.edges())
    assert not from_netket(nk.operator.Heisenberg(hilbert, graph, sign_rule=False)).is_positive


def test_unfit_netket_operators_are_refused():
    with pytest.raises(vmc.InputError, match="does not conserve"):
        from_netket(nk.operator.Ising(nk.hilbert.Spin(0.5, 6, total_sz=0), nk.graph.Chain(6), h=1))
    with pytest.raises(vmc.InputError, match="not Hermitian"):
        from_netket(nk.operator.spin.sigmap(nk.hilbert.Spin(0.5, 3), 0))
    with pytest.raises(vmc.InputError, match="returned a ndarray"):
        from_netket(np.eye(4))
