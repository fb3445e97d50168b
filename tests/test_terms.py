"""Terms against Kronecker products and NetKet, and what they refuse."""

import json

import netket as nk
import numpy as np
import pytest
from built import dense, ring_of, sites_of, system_for
from hypothesis import given, settings
from hypothesis import strategies as st

import vmc
from benchmarks.kronecker import Kronecker
from launch import write_config
from oracles import ring
from vmc.cli.main import main
from vmc.operators.conversion import as_terms
from vmc.operators.invariance import Invariance
from vmc.operators.products import parsed
from vmc.spaces.foreign import local_space
from vmc.spaces.levels import LevelSpace

SPIN, ELECTRON = "Sx Sy Sz Sp Sm", "c_up cdag_up n_up c_down cdag_down n_down n Sx Sy Sz Sp Sm"
SITES = {
    "spin one half": ({"kind": "spin"}, 4, SPIN + " X Y Z n"),
    "spin three halves": ({"kind": "spin", "s": 1.5}, 3, SPIN),
    "boson": ({"kind": "boson", "n_max": 4}, 3, "b bdag n"),
    "fermion": ({"kind": "fermion"}, 5, "c cdag n"),
    "electron": ({"kind": "electron"}, 3, ELECTRON),
    "t-J": ({"kind": "electron", "double_occupancy": False}, 3, ELECTRON),
}
SPIN_ONE = {"kind": "spin", "s": 1}
EXCHANGE = {"op": "S(i).S(j)", "on": 1}


def products(names, n_sites):
    factor = st.builds("{}({})".format, st.sampled_from(names.split()), st.sampled_from("ijkl"))
    if "Sz" in names:
        factor |= st.just("S(i).S(k)")
    weight = st.sampled_from([1, -0.7, 0.3 + 2j])
    indices = st.lists(st.integers(0, n_sites - 1), min_size=4, max_size=4)
    return st.lists(
        st.tuples(weight, st.lists(factor, min_size=1, max_size=4).map(" ".join), indices),
        min_size=1,
        max_size=3,
    )


@pytest.mark.parametrize("name", SITES)
@settings(max_examples=15)
@given(data=st.data())
def test_random_terms_have_the_matrix_of_kronecker_products(name, data):
    site, n_sites, names = SITES[name]
    sites, oracle = sites_of(site, n_sites), Kronecker(site, n_sites)
    lists = [data.draw(products(names, n_sites)) for _ in "ab"]

    def product(op, on):
        used = [site for site, letter in zip(on, "ijkl", strict=True) if f"({letter})" in op]
        return sites.product(parsed(op), used)

    a, b = (sum(c * product(op, on) for c, op, on in each) for each in lists)
    x, y = (oracle.matrix(each).toarray() for each in lists)
    expected = 2 * x - y.conj().T @ x / 3 + np.eye(len(x))
    found = dense(2 * a - b.H @ a / 3 + 1, LevelSpace(a.n_sites, a.levels))
    np.testing.assert_allclose(found, expected, atol=1e-11 * np.abs(expected).max())
    assert a.is_hermitian == np.allclose(x, x.conj().T)
    assert (a + a.H).is_hermitian
    total = np.diag(a.levels.of(LevelSpace(a.n_sites, a.levels).all_states()).sum(axis=1))
    assert Invariance(a).conserves(0, a.n_sites) == np.allclose(x @ total, total @ x)


def from_netket():
    fock, spins, chain = (
        nk.hilbert.Fock(3, 4, n_particles=4),
        nk.hilbert.Spin(1, 3),
        nk.graph.Chain(4),
    )
    modes = nk.hilbert.SpinOrbitalFermions(3, s=0.5, n_fermions_per_spin=(2, 1))
    mixed = nk.hilbert.Fock(2, 2, n_particles=2) * nk.hilbert.Spin(0.5, 1) * nk.hilbert.Qubit(1)
    f, rng = nk.operator.fermion, np.random.default_rng(0)
    hop = (
        f.create(modes, 0, 1)
        @ f.destroy(modes, 2, 1)
        @ f.create(modes, 1, -1)
        @ f.destroy(modes, 0, -1)
    )
    strings = nk.operator.PauliStrings(nk.hilbert.Qubit(3), ["XYZ", "IZY"], [0.3, 1j])
    return {
        "Bose-Hubbard": nk.operator.BoseHubbard(fock, chain, U=3, V=0.4, J=0.7, mu=0.2),
        "a matrix": nk.operator.LocalOperator(
            spins, [rng.normal(size=(9, 9))], [[2, 0]], constant=2
        ),
        "a product space": nk.operator.LocalOperator(
            mixed, [np.kron(np.diag([0, 1, 5]), rng.normal(size=(4, 4)))], [[1, 2, 3]]
        ),
        "fermions": 0.5j * hop + f.number(modes, 1, 1) + 3,
        "qubits": strings,
        "Hubbard": nk.operator.FermiHubbardJax(
            modes, nk.graph.Chain(3), t=[1, 0.5, -2], U=[1, 2, 4.5]
        ),
    }


@pytest.mark.parametrize(
    "name", ["Bose-Hubbard", "a matrix", "a product space", "fermions", "qubits", "Hubbard"]
)
def test_netkets_operators_and_spaces_convert(name):
    operator = from_netket()[name]
    space = local_space(operator.hilbert)
    np.testing.assert_array_equal(space.all_states(), operator.hilbert.all_states())
    assert space.n_states == operator.hilbert.n_states
    np.testing.assert_allclose(dense(as_terms(operator), space), operator.to_dense(), atol=1e-12)


def on_ring(n_sites, *parts):
    return [(c, op, pair) for c, op in parts for pair in ring(n_sites)]


HOPS = [(-0.8, f"cdag{s}({a}) c{s}({b})") for s in ("_up", "_down") for a, b in ("ij", "ji")]
SHORT_FORMS = {
    "heisenberg": (
        ring_of(4, "heisenberg", j=0.7, delta=-0.3, h=0.2, s=1, total_sz=1),
        SPIN_ONE,
        on_ring(
            4, (2.8, "Sx(i) Sx(j)"), (2.8, "Sy(i) Sy(j)"), (-0.84, "Sz(i) Sz(j)"), (-0.4, "Sz(i)")
        ),
    ),
    "bose_hubbard": (
        ring_of(4, "bose_hubbard", t=0.8, u=3, n_particles=3),
        {"kind": "boson", "n_max": 3},
        on_ring(
            4, (-0.8, "bdag(i) b(j)"), (-0.8, "bdag(j) b(i)"), (1.5, "n(i) n(i)"), (-1.5, "n(i)")
        ),
    ),
    "hubbard": (
        ring_of(4, "hubbard", t=0.8, u=3, v=0.5, n_up=2, n_down=1),
        {"kind": "electron"},
        on_ring(4, *HOPS, (3, "n_up(i) n_down(i)"), (0.5, "n(i) n(j)")),
    ),
    "tj": (
        ring_of(5, "tj", t=0.8, j=0.4, n_up=2, n_down=1),
        SITES["t-J"][0],
        on_ring(5, *HOPS, (0.4, "S(i).S(j)"), (-0.1, "n(i) n(j)")),
    ),
    "rydberg": (
        ring_of(5, "rydberg", omega=2, detuning=1.5, radius=1.2),
        {"kind": "spin"},
        on_ring(5, (1, "X(i)"), (-1.5, "n(i)"), (2 * 1.2**6, "n(i) n(j)"))
        + [(2 * 0.6**6, "n(i) n(j)", pair) for pair in ring(5, 2)],
    ),
    # j lies in the positive direction from i, also across the boundary.
    "a chiral term": (
        ring_of(
            4,
            "terms",
            site=SPIN_ONE,
            total_sz=0,
            terms=[{"c": "1+2j", "op": "Sp(i) Sm(j)", "on": 1, "hc": True}],
        ),
        SPIN_ONE,
        on_ring(4, (1 + 2j, "Sp(i) Sm(j)"), (1 - 2j, "Sm(i) Sp(j)")),
    ),
}


@pytest.mark.parametrize("name", SHORT_FORMS)
def test_a_short_form_is_its_formula_and_vmc_exact_gives_its_levels(name, tmp_path, capsys):
    table, site, listed = SHORT_FORMS[name]
    system, oracle = system_for(table), Kronecker(site, table["lattice"]["size"][0])
    sector = {key: value for key, value in table.items() if key.startswith(("n_", "total"))}
    expected = oracle.in_sector(oracle.matrix(listed), **sector).toarray()
    np.testing.assert_allclose(dense(system.hamiltonian, system.space), expected, atol=1e-12)
    assert (
        main(["exact", str(write_config(tmp_path / "c.toml", {"system": table})), "--states=3"])
        == 0
    )
    found = json.loads(capsys.readouterr().out.splitlines()[-1])["energies"]
    np.testing.assert_allclose(found, np.linalg.eigvalsh(expected)[:3], atol=1e-10)


def test_vmc_exact_finds_each_copy_of_a_level_and_refuses_what_is_too_large(tmp_path, capsys):
    config = str(
        write_config(tmp_path / "c.toml", {"system": ring_of(10, "heisenberg", n_states=5)})
    )
    assert main(["exact", config]) == 0
    matrix = Kronecker({"kind": "spin"}, 10).matrix(on_ring(10, (4, "S(i).S(j)")))
    found = json.loads(capsys.readouterr().out.splitlines()[-1])["energies"]
    np.testing.assert_allclose(found, np.linalg.eigvalsh(matrix.toarray())[:5], atol=1e-9)
    assert main(["exact", config, "--set=system.lattice.size=40"]) == 2
    assert "too large" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"terms": [EXCHANGE, {"op": "Sx(i)", "on": "sites"}], "total_sz": 0},
            r"terms\[1\].*total_sz",
        ),
        ({"terms": [{"op": "Sp(i) Sm(j)", "on": 1}, EXCHANGE]}, r"terms\[0\].*not Hermitian"),
        ({"terms": [EXCHANGE | {"c": "1j"}]}, "not Hermitian"),
        ({"terms": [{"op": "X(i)", "on": "sites"}]}, r"terms\[0\].*no operator 'X'"),
        ({"terms": [EXCHANGE | {"on": [[0, 6]]}]}, "no site 6"),
        ({"terms": [EXCHANGE | {"on": [[0, -1]]}]}, "no site -1"),
        ({"terms": [EXCHANGE | {"on": "sites"}]}, "2 indices"),
        ({"terms": [EXCHANGE | {"on": 4}]}, "has only 3"),
        ({"terms": [EXCHANGE | {"on": [0, 1]}]}, r"terms\[0\].on"),
        ({"terms": [EXCHANGE | {"power": 3}]}, "power"),
        ({"terms": [EXCHANGE, EXCHANGE | {"c": "nan"}]}, r"terms\[1\].c"),
        ({"terms": [EXCHANGE | {"c": 0}]}, "nothing to solve"),
        ({"terms": [{"op": "__import__('os').getcwd()", "on": 1}]}, "cannot be read"),
        ({"terms": [{"op": "Sz(i) + Sz(j)", "on": 1}]}, "term of its own"),
        ({"terms": [{"op": "Sz(0)", "on": "sites"}]}, "index '0'"),
        ({"terms": [{"op": "Sz(i) " * 27, "on": "sites"}]}, "limit of 26"),
        (
            {"terms": [EXCHANGE | {"on": "pairs"}], "lattice": {"kind": "chain", "size": 9000}},
            "limit",
        ),
        ({"n_up": 1}, "system.n_up is not for spin"),
        ({"total_sz": 0.5}, "system.total_sz = 0.5 is impossible"),
        ({"site": {"kind": "spin", "s": 0.7}}, "site.s"),
    ],
)
def test_bad_terms_are_refused_by_name(changes, message):
    with pytest.raises(vmc.InputError, match=message):
        system_for(ring_of(6, "terms", site=SPIN_ONE, terms=[EXCHANGE]) | changes)


def test_operators_on_different_sites_do_not_combine():
    with pytest.raises(vmc.InputError, match="different sites"):
        vmc.Sites("spin", 3, s=1).Sz(0) + vmc.PauliSum(3, [(1, "z", [0])])
    spins = vmc.Sites("spin", 3)
    assert not (
        np.float64(2) * spins.Sy(0) @ spins.Z(2) - vmc.PauliSum(3, [(1, "zy", [2, 0])])
    ).strings
