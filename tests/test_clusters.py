"""Named couplings, clusters and sites of several kinds, against Kronecker products."""

import itertools
import json

import numpy as np
import pytest
from built import dense, ring_of, system_for
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import vmc
from benchmarks.kronecker import Kronecker
from launch import write_config
from vmc.cli.main import main
from vmc.config.coefficients import Coefficient
from vmc.kinds.terms_rule import TermsRule
from vmc.spaces.base import probe_states

SPIN, ELECTRON = {"kind": "spin"}, {"kind": "electron"}
# Each site with operators that keep the parity of the fermions, and with those that change it.
KINDS = [
    (SPIN, "I X Y Sz Sp", ""),
    ({"kind": "spin", "s": 1}, "Sx Sz Sm", ""),
    ({"kind": "boson", "n_max": 2}, "b bdag n", ""),
    ({"kind": "fermion"}, "n", "c cdag"),
    (ELECTRON, "Sp Sy n_up", "c_up cdag_down cdag_up"),
    (ELECTRON | {"double_occupancy": False}, "Sx n", "c_down cdag_up"),
]
KONDO_CELL = {"kind": "cell", "vectors": [[1, 0]], "sites": [[0, 0], [0, 0.4]]}


def hops(on):
    return [{"c": -1, "op": f"cdag_{s}(i) c_{s}(j)", "on": on, "hc": True} for s in ("up", "down")]


def kondo(n_cells, **keys):
    terms = [*hops({"cluster": [[0, 0], [1, 0]]}), {"c": "J", "op": "S(i).S(j)", "on": 1}]
    table = {"kind": "terms", "lattice": KONDO_CELL | {"size": [n_cells]}, "terms": terms}
    return table | {"site": [ELECTRON, SPIN], "parameters": {"J": 1.5}} | keys


def kondo_matrix(n_cells, twist=0.0):
    oracle, products = Kronecker([ELECTRON, SPIN], 2 * n_cells), []
    for k, s in itertools.product(range(n_cells), ("up", "down")):
        bond, t = (2 * k, 2 * (k + 1) % (2 * n_cells)), np.exp(2j * np.pi * twist / n_cells)
        products += [(-t, f"cdag_{s}(i) c_{s}(j)", bond), (-1 / t, f"cdag_{s}(j) c_{s}(i)", bond)]
    products += [(1.5, "S(i).S(j)", (2 * k, 2 * k + 1)) for k in range(n_cells)]
    return oracle, oracle.matrix(products)


def exact(tmp_path, capsys, config, *arguments):
    assert main(["exact", str(write_config(tmp_path / "c.toml", config)), *arguments]) == 0
    *lines, last = capsys.readouterr().out.splitlines()
    return json.loads(last) | {"lines": "\n".join(lines)}


def places_among_all(oracle, space):
    """Return the oracle's index of each of the space's states. Its spins fall."""
    levels = space.levels.of(space.all_states()).astype(int)
    are_spins = np.array([oracle.sites[i]["kind"] == "spin" for i in oracle.owners])
    digits = np.where(are_spins, np.array(oracle.n_levels) - 1 - levels, levels)
    return np.ravel_multi_index(digits.T, oracle.n_levels)


@settings(max_examples=25)
@given(data=st.data())
def test_random_clusters_on_random_cells_have_the_matrix_of_kronecker_products(data):
    kinds = data.draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=3))
    size = data.draw(st.sampled_from([[2], [3], [4], [2, 2], [3, 1], [1, 2]]))
    periodic = [data.draw(st.booleans()) for _ in size]
    cells, site = [*itertools.product(*map(range, size))], [each[0] for each in kinds]
    counts = [
        4 if s["kind"] == "electron" else 2 * s.get("s", 0.5) + s.get("n_max", 1) for s in site
    ]
    assume(np.prod(counts) ** len(cells) <= 1024)
    a_site = st.tuples(*[st.integers(-1, 1)] * len(size), st.integers(0, len(kinds) - 1))
    cluster = data.draw(st.lists(a_site, min_size=1, max_size=5, unique=True))
    names = [data.draw(st.sampled_from(" ".join(kinds[s[-1]][1:]).split())) for s in cluster]
    assume(sum(name.startswith("c") for name in names) % 2 == 0)
    order = data.draw(st.permutations(range(len(cluster))))

    rows = []
    for cell in cells:
        moved = [np.add(cell, each[:-1]) for each in cluster]
        if all((periodic | ((each >= 0) & (each < size))).all() for each in moved):
            numbers = [len(kinds) * cells.index(tuple(each % size)) for each in moved]
            rows.append([first + each[-1] for first, each in zip(numbers, cluster, strict=True)])
    vectors = np.eye(len(size), 3).tolist()
    lattice = {"kind": "cell", "vectors": vectors, "size": size, "periodic": periodic}
    lattice["sites"] = [[0, 0, 0.3 * k] for k in range(len(kinds))]
    op = " ".join(f"{names[k]}({'bepqz'[k]})" for k in order)
    term = {"c": "(0.5+1j) * g", "op": op, "on": {"cluster": [*map(list, cluster)]}, "hc": True}
    # A field keeps the sum from being a constant.
    field = {"op": f"{kinds[0][1].split()[-1]}(i)", "on": [[0]], "hc": True}
    table = {"kind": "terms", "lattice": lattice, "site": site, "terms": [term, field]}
    table["parameters"] = {"g": -0.8}
    if not rows or len(set(rows[0])) < len(cluster):
        with pytest.raises(vmc.InputError, match=r"terms\[0\].*(fits nowhere|names a site twice)"):
            system_for(table)
        return
    system, oracle = system_for(table), Kronecker(site, len(kinds) * len(cells))
    spelled = " ".join(f"{names[k]}({'ijklm'[k]})" for k in order)
    half = oracle.matrix([(-0.4 - 0.8j, spelled, row) for row in rows] + [(1, field["op"], [0])])
    places = places_among_all(oracle, system.space)
    assert sorted(places) == np.flatnonzero(oracle.is_in_sector(**system.charges)).tolist()
    expected = (half + half.conj().T).toarray()[np.ix_(places, places)]
    np.testing.assert_allclose(dense(system.hamiltonian, system.space), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("text", "value"),
    {"J": 3, "-J": -3, "2 * J": 6, "J/4": 0.75, "- 1e-1*J": -0.3, "1j * J": 3j, "J * 2": 6}.items(),
)
def test_a_coefficient_is_a_number_times_a_name(text, value):
    assert Coefficient.of(text).given({"J": 3.0}) == pytest.approx(value)


@pytest.mark.parametrize(
    "text", ["2 J", "2J", "J * K", "1 + 2j * J", "J + 1", "J / 0", "abs(J)", ""]
)
def test_other_text_is_no_coefficient(text):
    assert Coefficient.of(text) is None


def spins_on(lattice, *terms, **keys):
    return {"kind": "terms", "lattice": lattice, "site": SPIN, "terms": [*terms]} | keys


CHAIN = {"kind": "chain", "size": [6]}
FIELD = {"c": -1, "op": "X(i)", "on": "sites"}
HUBBARD = [*hops(1), {"c": 4, "op": "n_up(i) n_down(i)", "on": "sites"}]
OPEN_FILLING = ring_of(
    4, "terms", site=ELECTRON, terms=[*HUBBARD, {"c": -1, "op": "n(i)", "on": "sites"}]
)
TORUS = {"kind": "triangular", "supercell": [[3, 0], [-1, 2]]}
LAYERS = {"kind": "cell", "vectors": [[1, 0, 0], [0, 1, 0], [0, 0, 1000]], "size": [2, 2, 2]}
SIX = {"c": -1, "op": "Z(i) Y(j) X(k) Z(l) Y(m) X(n)", "on": [[0, 1, 2, 3, 4, 5]]}
CONSTANT = {"c": -1.05, "op": "I(i)", "on": [[0]]}, {"c": 0.18, "op": "X(i) X(j)", "on": [[0, 1]]}


@pytest.mark.parametrize(
    ("system", "energy", "line"),
    [
        (spins_on(CHAIN, *CONSTANT), -1.23, "Term 1: 0.18 X(i) X(j) on 1 bond: 0-1"),
        (spins_on(CHAIN, SIX, FIELD), -6.12310563, "on 1 cluster: 0-1-2-3-4-5"),
        (OPEN_FILLING, -6.10274848, "256 states"),
        ({"kind": "heisenberg", "lattice": TORUS, "j": 0.25}, -3, "6 of them go round"),
        (
            {"kind": "heisenberg", "lattice": TORUS | {"repeated_bonds": True}, "j": 0.25},
            -4.5,
            "Bonds of order 1: 18 of length 1",
        ),
        ({"kind": "heisenberg", "lattice": LAYERS, "j": [1, 0, 0.1]}, -16.029340, "length 1000"),
    ],
)
def test_an_ordinary_wish_has_its_exact_energy(system, energy, line, tmp_path, capsys):
    found = exact(tmp_path, capsys, {"system": system})
    assert found["energies"] == pytest.approx([energy], abs=1e-6)
    assert line in found["lines"]


def test_both_ways_round_a_twisted_ring_of_two_take_their_own_phase(tmp_path, capsys):
    lattice = {"kind": "chain", "size": [2], "twist": 0.2, "repeated_bonds": True}
    system = {"kind": "tv", "lattice": lattice, "v": 0, "n_fermions": 1}
    found = exact(tmp_path, capsys, {"system": system})["energies"]
    assert found == pytest.approx([-2 * np.cos(0.2 * np.pi)])


@pytest.mark.parametrize(("count", "twist"), [(3, 0), (2, 0.3)])
def test_a_kondo_ring_has_the_levels_of_its_sector(count, twist, tmp_path, capsys):
    table = kondo(3, n_fermions=count)
    table["lattice"] |= {"twist": twist}
    total_sz = system_for(table).charges["total_sz"]
    assert total_sz == (count + 3) % 2 / 2
    oracle, matrix = kondo_matrix(3, twist)
    levels = np.linalg.eigvalsh(
        oracle.in_sector(matrix, n_fermions=count, total_sz=total_sz).toarray()
    )
    found = [
        exact(tmp_path, capsys, config, "--states=3")["energies"]
        for k in range(3)
        for config in [{"system": table | {"total_sz": total_sz}, "model": {"momentum": [k]}}]
    ]
    assert sorted(np.ravel(found))[:3] == pytest.approx(levels[:3])


@pytest.mark.parametrize(
    "table",
    [
        kondo(3, n_fermions=2),
        kondo(3, n_fermions=2, site=[ELECTRON | {"double_occupancy": False}, SPIN | {"s": 1}]),
        spins_on(KONDO_CELL | {"size": [3]}, {"op": "S(i).S(j)", "on": 1})
        | {"site": [SPIN, SPIN | {"s": 1.5}]},
    ],
)
def test_the_moves_among_several_kinds_reach_the_whole_sector(table):
    system = system_for(table)
    space, changes = system.space, TermsRule(system.space, system.hamiltonian).changes
    reached = np.asarray(probe_states(space, 1))
    while True:
        others = np.asarray(changes.applied(reached, space.levels)).reshape(-1, space.size)
        wider = np.unique(np.vstack([reached, others[np.asarray(space.contains(others))]]), axis=0)
        if len(wider) == len(reached):
            break
        reached = wider
    np.testing.assert_array_equal(reached, np.unique(space.all_states(), axis=0))
    assert len(reached) == space.n_states


@pytest.mark.parametrize("model", [{}, pytest.param({"momentum": [1]}, marks=pytest.mark.slow)])
def test_a_kondo_ring_is_solved(model, tmp_path, capsys):
    config = {"system": kondo(3, n_fermions=3), "model": model | {"width": 16}}
    config["measure"] = {"observables": ["correlations", "density"]}
    right = exact(tmp_path, capsys, config | {"measure": {}})["energies"][0]
    config |= {"run": {"steps": 150}, "sampler": {"n_samples": 256}, "output": tmp_path / "run"}
    result = vmc.solve(config)
    assert result.energy.mean == pytest.approx(right, rel=2e-3)
    assert result.sector.items() >= {"n_fermions": 3, "total_sz": 0}.items()
    assert result.observables["density"]["mean"][1::2] == [0, 0, 0]


def test_a_run_finds_an_open_filling(tmp_path):
    config = {"system": OPEN_FILLING, "run": {"steps": 2}, "model": {"kind": "jastrow"}}
    result = vmc.solve(config | {"output": tmp_path})
    oracle = Kronecker(ELECTRON, 4)
    bonds = [(i, (i + d) % 4) for i in range(4) for d in (1, -1)]
    products = [(-1, f"cdag_{s}(i) c_{s}(j)", bond) for bond in bonds for s in ("up", "down")]
    products += [
        (c, op, [i]) for i in range(4) for c, op in [(4, "n_up(i) n_down(i)"), (-1, "n(i)")]
    ]
    counts = {key: result.sector[key] for key in ("n_up", "n_down")}
    block = oracle.in_sector(oracle.matrix(products), **counts).toarray()
    assert np.linalg.eigvalsh(block)[0] == pytest.approx(-6.10274848)
    assert (
        vmc.solve(config | {"output": tmp_path}, overrides=["run.steps=3"]).sector == result.sector
    )


def test_a_search_by_trials_goes_downhill_to_the_same_filling(tmp_path, monkeypatch):
    monkeypatch.setattr("vmc.job.searches.fillings._MOST_STATES_TO_DIAGONALISE", 100)
    config = {"system": OPEN_FILLING, "run": {"steps": 1}, "model": {"kind": "jastrow"}}
    lowest = vmc.solve(config | {"output": tmp_path / "a"}).sector["n_fermions"]
    monkeypatch.undo()
    assert vmc.solve(config | {"output": tmp_path / "b"}).sector["n_fermions"] == lowest


def test_a_growing_twist_is_an_electric_field(tmp_path):
    ramp = {"lattice": {"twist": [{"times": [0, 1], "values": [0, 0.25]}]}}
    config = {"system": ring_of(6, "hubbard", u=2, n_up=3, n_down=3), "output": tmp_path}
    series = vmc.solve(
        config | {"evolve": {"time": 1, "measure_every": 1, "system": ramp}}
    ).evolution
    assert series["energy"]["mean"][-1] == pytest.approx(-5.169930, abs=2e-4)
    assert series["observables"]["double_occupancy"]["mean"][-1] == pytest.approx(
        0.178229, abs=1e-4
    )


def test_a_parameter_ramps_through_complex_values(tmp_path):
    terms = (
        {"c": "g", "op": "Sp(i)", "on": "sites", "hc": True},
        {"c": "h", "op": "Z(i)", "on": "sites"},
    )
    system = spins_on({"kind": "chain", "size": [2]}, *terms, parameters={"g": 1, "h": 0.5})
    ramp = {"parameters": {"g": {"times": [0, 1], "values": [1, "2j"]}}}
    evolve = {"start": "z", "time": 1, "measure_every": 1, "system": ramp}
    series = vmc.solve({"system": system, "evolve": evolve, "output": tmp_path}).evolution

    def derivative(time, psi):
        g = 1 - time + 2j * time
        return -1j * np.array([[0.5, g], [np.conj(g), -0.5]]) @ psi

    up, down = solve_ivp(derivative, (0, 1), [1 + 0j, 0], rtol=1e-9).y[:, -1]
    found = series["observables"]["magnetization_y"]["mean"][-1]
    assert found == pytest.approx(2 * (up.conjugate() * down).imag, abs=2e-3)


def exchange_on(cluster, **lattice):
    return spins_on(CHAIN | lattice, FIELD, {"op": "Z(i) Z(j)", "on": {"cluster": cluster}})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"system": spins_on(CHAIN, FIELD | {"c": "2 * Jz"}, parameters={"J": 1})},
            "system.terms[0] ('X(i)'): 'Jz' is not in system.parameters",
        ),
        ({"system": spins_on(CHAIN, FIELD, parameters={"i": 1})}, "system.parameters has the name"),
        ({"system": exchange_on([[0, 0], [6, 0]])}, "terms[1] ('Z(i) Z(j)'): its cluster wraps"),
        ({"system": exchange_on([[0, 0], [6, 0]], periodic=False)}, "fits nowhere"),
        ({"system": exchange_on([[0, 0], [1, 1]])}, "a place in the cell from 0 to 0"),
        ({"system": kondo(3, site=[SPIN] * 3)}, "system.site has 3 entries, but the cell has 2"),
        ({"system": kondo(3, n_fermions=3, total_sz=0.5)}, "total_sz = 0.5 with n_fermions = 3 is"),
        ({"system": kondo(3, site=[SPIN, ELECTRON])}, "a spin site has no operator 'cdag_up'"),
        ({"system": OPEN_FILLING | {"n_states": 2}}, "Set system.n_down and system.n_up"),
        (
            {"system": kondo(3, n_fermions=3), "scan": {"grid": {"system.parameters.K": [1, 2]}}},
            "no term uses system.parameters.K",
        ),
        (
            {
                "system": spins_on(CHAIN, FIELD),
                "evolve": {"time": 1, "system": {"parameters": {"h": 1}}},
            },
            "evolve.system.parameters.h: no term uses",
        ),
        (
            {"system": {"kind": "molecule", "atoms": [["I", 0, 0, 0]], "unit": "bohr"}},
            "Set system.ecp",
        ),
    ],
)
def test_bad_input_names_its_term_or_its_key(tables, message, tmp_path, capsys):
    path = write_config(tmp_path / "bad.toml", tables | {"output": "out"})
    assert main(["run", str(path), "--check"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_iodine_lies_below_its_mean_field(tmp_path):
    system = {"kind": "molecule", "atoms": [["I", 0, 0, 0]], "unit": "bohr", "ecp": "ccecp"}
    config = {"system": system, "run": {"steps": 200}, "measure": {"n_samples": 8192}}
    result = vmc.solve(config | {"output": tmp_path})
    assert "4 + 3 electrons" in result.system
    assert -11.42 < result.energy.mean < -11.21687 - 0.05
