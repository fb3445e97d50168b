"""`vmc exact` and sampled runs against the survey's exact side, for each observable it has."""

import json

import numpy as np
import pytest
from built import ring_of
from test_clusters import exact

import vmc
from benchmarks.kronecker import Kronecker
from benchmarks.survey import judging
from benchmarks.survey.draws import Draw
from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.labels import momentum, spin_flip
from benchmarks.survey.exact.observables import observables_of
from benchmarks.survey.exact.sites import Sites
from benchmarks.survey.exact.states import Model
from benchmarks.survey.graphs import chain, torus
from benchmarks.survey.short_forms import heisenberg_model, ising_model

OF_A_TRAINED_STATE = {"lanczos", "v_score"}


def frustrated():
    graph = torus("square", 3, 4)
    system = {"kind": "heisenberg", "lattice": graph.table, "j": [1, 0.3]}
    return system, heisenberg_model(graph, [1, 0.3])


def ising():
    graph = chain(8, False)
    return {"kind": "ising", "lattice": graph.table, "h": 1.5}, ising_model(graph, [1], 1.5)


def spin_one():
    graph = chain(6, True)
    model = Model.of(
        Basis(Sites("spin", 6, 3)), graph.on_bonds([4], (1, "S(i).S(j)")), graph.geometry
    )
    return ring_of(6, "heisenberg", s=1), model


def hubbard():
    graph = chain(6, True)
    hops = [(-1, f"cdag_{s}({a}) c_{s}({b})") for s in ("up", "down") for a, b in ("ij", "ji")]
    products = graph.on_bonds([1], *hops) + graph.on_sites((3, "n_up(i) n_down(i)"))
    model = Model.of(Basis(Sites("electron", 6), [{3}, {3}]), products, graph.geometry)
    return ring_of(6, "hubbard", u=3, n_up=3, n_down=3), model


def current():
    graph, t = chain(7, True), -1 + 0.5j
    terms = [
        {"c": "-1+0.5j", "op": "cdag(i) c(j)", "on": 1, "hc": True},
        {"op": "n(i) n(j)", "on": 1},
    ]
    parts = (t, "cdag(i) c(j)"), (t.conjugate(), "cdag(j) c(i)"), (1, "n(i) n(j)")
    model = Model.of(Basis(Sites("fermion", 7), [{3}]), graph.on_bonds([1], *parts), graph.geometry)
    return ring_of(7, "terms", site={"kind": "fermion"}, terms=terms, n_fermions=3), model


SYSTEMS = {each.__name__: each for each in (frustrated, ising, spin_one, hubbard, current)}


def draw_of(name, only=None):
    system, model = SYSTEMS[name]()
    states = model.lowest()
    names = sorted({*(only or observables_of(states[0]))} - OF_A_TRAINED_STATE)
    return Draw({"system": system, "measure": {"observables": names, "region": [0, 2, 3]}}, states)


@pytest.mark.parametrize(
    ("name", "only"),
    [
        *((name, None) for name in SYSTEMS if name != "spin_one"),
        pytest.param("spin_one", None, marks=pytest.mark.slow),
        # Alone, it takes a cheaper estimator.
        ("hubbard", ["pairing_by_distance"]),
    ],
)
def test_exact_observables_are_those_of_independent_states(name, only, tmp_path, capsys):
    found = exact(tmp_path, capsys, (draw := draw_of(name, only)).tables)
    energy = {"mean": found["energies"][0], "error": 0}
    numbers = judging.numbers(draw, found | {"energy": energy, "members": []})
    assert len(numbers) > len(draw.tables["measure"]["observables"])
    for each in numbers:
        assert each.found == pytest.approx(each.exact, abs=1e-6), each


def test_sampled_fermions_have_their_entropy_and_their_momenta(tmp_path):
    draw = draw_of("current", ["renyi2", "momentum_distribution", "connected_density_correlations"])
    draw.tables["measure"]["n_samples"] = 40_000
    tables = {"model": {"width": 16}, "run": {"steps": 100}, "output": tmp_path}
    vmc.solve(draw.tables | tables)
    numbers = judging.numbers(draw, json.loads((tmp_path / "result.json").read_text()))
    assert "renyi2" in [each.name for each in numbers]
    assert max(each.miss for each in numbers) < 1


def test_sampled_spins_have_their_dimers_and_their_order(tmp_path):
    names = ["dimer_correlations", "binder", "correlation_ratio", "structure_factor_xy", "renyi2"]
    draw = draw_of("ising", names)
    vmc.solve(draw.tables | {"run": {"steps": 150}, "output": tmp_path})
    result = json.loads((tmp_path / "result.json").read_text())
    assert max(each.miss for each in judging.numbers(draw, result)) < 1
    # The field polarises the spins, so that S(0) is the largest. But the order is staggered.
    assert result["observables"]["binder"]["peak"] == pytest.approx([np.pi])
    assert 0 < result["observables"]["binder"]["error"] < 0.02


def test_a_twist_shifts_the_momenta_that_free_fermions_fill(tmp_path, capsys):
    system = ring_of(6, "tv", v=0, n_fermions=2)
    system["lattice"]["twist"] = 0.3
    config = {"system": system, "measure": {"observables": ["momentum_distribution"]}}
    entry = exact(tmp_path, capsys, config)["observables"]["momentum_distribution"]
    energies = -2 * np.cos(np.ravel(entry["q"]))
    assert entry["mean"] == pytest.approx(1.0 * (energies < np.sort(energies)[2]), abs=1e-9)


@pytest.mark.parametrize(("k", "flip"), [(1, None), (5, -1), (None, -1), (3, 1)])
def test_exact_energies_keep_to_the_sector_of_the_model(k, flip, tmp_path, capsys):
    model = heisenberg_model(chain(10, True), [1, 0.4])
    labels = [*(momentum(model.basis, [10], [k]) if k else ())]
    labels += spin_flip(model.basis, flip) if flip else ()
    named = ({"momentum": [k]} if k else {}) | ({"spin_flip": flip} if flip else {})
    config = {"system": ring_of(10, "heisenberg", j=[1, 0.4], total_sz=0), "model": named}
    found = exact(tmp_path, capsys, config, "--states=3")["energies"]
    assert found == pytest.approx([each.energy for each in model.lowest(3, labels)])


def test_the_momenta_of_twisted_free_fermions_add_up(tmp_path, capsys):
    system = ring_of(5, "hubbard", u=0, n_up=2, n_down=1)
    system["lattice"]["twist"] = 0.2
    levels = -2 * np.cos(2 * np.pi * (np.arange(5) + 0.2) / 5)
    lowest = [
        min(levels[[a, b, (k - a - b) % 5]].sum() for a in range(5) for b in range(a))
        for k in range(5)
    ]
    configs = ({"system": system, "model": {"momentum": [k]}} for k in range(5))
    found = [exact(tmp_path, capsys, config)["energies"][0] for config in configs]
    assert sorted(found) == pytest.approx(sorted(lowest))


@pytest.mark.slow
def test_a_run_and_the_exact_side_mean_the_same_momentum(tmp_path, capsys):
    config = {"system": current()[0], "model": {"momentum": [2]}}
    right = exact(tmp_path, capsys, config)["energies"][0]
    mirrored = exact(tmp_path, capsys, config | {"model": {"momentum": [-2]}})["energies"][0]
    found = vmc.solve(config | {"run": {"steps": 200}, "output": tmp_path / "run"}).energy.mean
    assert abs(found - right) < 0.02 < abs(found - mirrored)


def test_a_degenerate_level_gives_its_means(tmp_path, capsys):
    config = {"system": ring_of(5, "heisenberg"), "measure": {"observables": ["correlations"]}}
    found = exact(tmp_path, capsys, config)
    assert "has 2 states" in found["lines"]
    bonds = [(4, "S(i).S(j)", (i, (i + 1) % 5)) for i in range(5)]
    energy = np.linalg.eigvalsh(Kronecker({"kind": "spin"}, 5).matrix(bonds).toarray())[0]
    matrix = np.array(found["observables"]["correlations"]["mean"])
    assert np.diag(matrix, 1) == pytest.approx([energy / 5] * 4)
