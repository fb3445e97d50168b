"""Terms with named couplings on clusters, sites of several kinds, and an open filling."""

import itertools
import math

import numpy as np

from benchmarks.survey.draws import Draw, Setting
from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.sites import Sites
from benchmarks.survey.exact.states import Geometry, Model
from benchmarks.survey.graphs import chain

# The two ends of each kind of bond on a honeycomb lattice.
_KITAEV = {"x": [[0, 0, 1], [1, 0, 0]], "y": [[0, 0, 1], [0, 1, 0]], "z": [[0, 0, 0], [0, 0, 1]]}
_HOPS = [(-1, f"cdag_{s}({a}) c_{s}({b})") for s in ("up", "down") for a, b in ("ij", "ji")]


def _hops(on: object) -> list[dict]:
    return [{"c": "-t", "op": op, "on": on, "hc": True} for _, op in _HOPS[::2]]


def kitaev(setting: Setting) -> Draw:
    """The Kitaev-Heisenberg model at any angle."""
    size = [3, 2] if setting.most_sites >= 12 and setting.one_of(0, 1) else [2, 2]
    angle, cells = setting.rng.uniform(0, 2 * math.pi), [*itertools.product(*map(range, size))]
    j, k = (float(f"{setting.unit * f(angle):.3g}") for f in (math.cos, math.sin))
    terms, products, bonds = [{"c": "J", "op": "S(i).S(j)", "on": 1}], [], []
    for axis, cluster in _KITAEV.items():
        terms.append(
            {"c": "2 * K", "op": (op := f"S{axis}(i) S{axis}(j)"), "on": {"cluster": cluster}}
        )
        for x, y in cells:
            ends = (((x + dx) % size[0], (y + dy) % size[1], p) for dx, dy, p in cluster)
            bonds.append(bond := tuple(2 * cells.index((a, b)) + place for a, b, place in ends))
            products += [(j, "S(i).S(j)", bond), (2 * k, op, bond)]
    shares = np.array([[x + third, y + third] for x, y in cells for third in (1 / 3, 2 / 3)])
    geometry = Geometry(bonds, shares @ np.array([[1, 0], [0.5, math.sqrt(0.75)]]))
    system = {"kind": "terms", "lattice": {"kind": "honeycomb", "size": size}, "terms": terms}
    system |= {"site": {"kind": "spin"}, "parameters": {"J": j, "K": k}}
    model = Model.of(Basis(Sites("spin", 2 * len(cells))), products, geometry)
    return Draw({"system": system}, model.lowest())


def clusters(setting: Setting) -> Draw:
    """An Ising ring or chain with a product of three to five spins, at two linked points."""
    graph = chain(n_sites := setting.n_sites(12), is_periodic := setting.one_of(True, False))
    offsets = sorted(setting.rng.choice(6, setting.one_of(3, 4, 5), replace=False).tolist())
    op = " ".join(f"{setting.one_of('X', 'Z')}({index})" for index in "ijklm"[: len(offsets)])
    rows = [[first + k for k in offsets] for first in range(n_sites)]
    rows = [row for row in rows if is_periodic or row[-1] < n_sites]
    terms = [
        {"c": -setting.unit, "op": "Z(i) Z(j)", "on": 1},
        {"c": "-h", "op": "X(i)", "on": "sites"},
        {"c": "g / 2", "op": op, "on": {"cluster": [[k, 0] for k in offsets]}},
    ]
    points = [{"h": setting.coupling(1, 2), "g": setting.coupling(-1, 1)} for _ in range(2)]
    states = []
    for point in points:
        products = graph.on_bonds([-setting.unit], (1, "Z(i) Z(j)"))
        products += graph.on_sites((-point["h"], "X(i)"))
        products += [(point["g"] / 2, op, np.mod(row, n_sites).tolist()) for row in rows]
        states += Model.of(Basis(Sites("spin", n_sites)), products, graph.geometry).lowest()
    system = {"kind": "terms", "lattice": graph.table, "site": {"kind": "spin"}, "terms": terms}
    scan = [{f"system.parameters.{name}": value for name, value in p.items()} for p in points]
    return Draw({"system": system, "scan": {"points": scan}}, states)


def kondo(setting: Setting) -> Draw:
    """A Kondo chain. Its exact side holds each spin as an electron that cannot leave its site."""
    n_cells, is_periodic = setting.one_of(3, 4), setting.one_of(True, False)
    count, j = int(setting.rng.integers(2, n_cells + 1)), setting.coupling(0.5, 3)
    lattice = {"kind": "cell", "vectors": [[1, 0]], "sites": [[0, 0], [0, 0.5]]}
    terms = [*_hops({"cluster": [[0, 0], [1, 0]]}), {"c": "J", "op": "S(i).S(j)", "on": 1}]
    system = {"kind": "terms", "lattice": lattice | {"size": [n_cells], "periodic": is_periodic}}
    system |= {
        "site": [{"kind": "electron"}, {"kind": "spin"}],
        "terms": terms,
        "n_fermions": count,
    }
    system |= {"parameters": {"t": setting.unit, "J": j}}
    bonds = [(2 * k, 2 * ((k + 1) % n_cells)) for k in range(n_cells - (not is_periodic))]
    products = [(setting.unit * c, op, bond) for bond in bonds for c, op in _HOPS]
    products += [(j, "S(i).S(j)", (2 * k, 2 * k + 1)) for k in range(n_cells)]
    totals = [{(n_cells + count + 1) // 2}, {(n_cells + count) // 2}]
    basis = Basis(Sites("electron", 2 * n_cells), totals, singly_occupied=range(1, 2 * n_cells, 2))
    # Only the spins' observables mean the same on both sides.
    only = "correlations", "magnetization", "spin_squared", "renyi2"
    return Draw({"system": system}, Model.of(basis, products).lowest(), only=only)


def open_filling(setting: Setting) -> Draw:
    """A Hubbard chain with a chemical potential, whose filling the run must find."""
    graph = chain(setting.one_of(5, 6), setting.one_of(True, False))
    u = setting.coupling(1, 6)
    mu = float(f"{u / 2 - setting.coupling(0, 1.5) - u / 2 * setting.rng.random():.3g}")
    terms = [*_hops(1), {"c": "U", "op": "n_up(i) n_down(i)", "on": "sites"}]
    terms.append({"c": "-mu", "op": "n(i)", "on": "sites"})
    system = {"kind": "terms", "lattice": graph.table, "site": {"kind": "electron"}, "terms": terms}
    products = graph.on_bonds([setting.unit], *_HOPS)
    products += graph.on_sites((u, "n_up(i) n_down(i)"), (-mu, "n(i)"))
    model = Model.of(Basis(Sites("electron", graph.n_sites)), products, graph.geometry)
    system["parameters"] = {"t": setting.unit, "U": u, "mu": mu}
    return Draw({"system": system}, model.lowest(), ["density"])
