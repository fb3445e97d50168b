"""The survey's families beyond spins one half in pairs, and of NetKet's operators."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.kronecker import Kronecker, Product
from benchmarks.survey_exact import lowest_levels
from benchmarks.survey_graphs import Draw, Graph, Setting, any_graph, chain

_FACTORY = """import netket as nk
import numpy as np


def operator():
    hilbert = {hilbert}
    bonds, bond = {bonds}, np.array({bond})
    matrices = [weight * bond for _, _, weight in bonds]
    return nk.operator.LocalOperator(hilbert, matrices, [[i, j] for i, j, _ in bonds])
"""


def _on_bonds(graph: Graph, *parts: tuple[float, str]) -> list[Product]:
    return [(c * weight, op, (i, j)) for c, op in parts for i, j, weight in graph.orders[0]]


def _on_sites(graph: Graph, *parts: tuple[float, str]) -> list[Product]:
    return [(c, op, (i,)) for c, op in parts for i in range(graph.n_sites)]


def _drawn(
    system: dict[str, Any],
    site: dict[str, Any],
    graph: Graph,
    products: Iterable[Product],
    **sector: int,
) -> Draw:
    oracle = Kronecker(site, graph.n_sites)
    levels = lowest_levels(oracle.in_sector(oracle.matrix(products), **sector).real)
    return Draw({"system": {"lattice": graph.table} | system | sector}, levels)


def spin_one(setting: Setting) -> Draw:
    """With an anisotropy of the exchange and of the ion, so the run must find the magnetisation."""
    graph, site = any_graph(setting, 9), {"kind": "spin", "s": 1}
    planar, axial, ion = (
        setting.signed(0.2) / 2,
        setting.coupling(0, 1.5),
        setting.coupling(-0.5, 1),
    )
    terms = [
        {"c": planar, "op": "Sp(i) Sm(j)", "on": 1, "hc": True},
        {"c": axial, "op": "Sz(i) Sz(j)", "on": 1},
        {"c": ion, "op": "Sz(i) Sz(i)", "on": "sites"},
    ]
    products = _on_bonds(
        graph, (planar, "Sp(i) Sm(j)"), (planar, "Sm(i) Sp(j)"), (axial, "Sz(i) Sz(j)")
    )
    products += _on_sites(graph, (ion, "Sz(i) Sz(i)"))
    return _drawn({"kind": "terms", "site": site, "terms": terms}, site, graph, products)


def bosons(setting: Setting) -> Draw:
    """From a superfluid to a Mott insulator, at any filling."""
    graph, n_max = any_graph(setting, 8), int(setting.rng.integers(2, 4))
    t, u = setting.signed(0.2), setting.coupling(0, 10)
    products = _on_bonds(graph, (-t, "bdag(i) b(j)"), (-t, "bdag(j) b(i)"))
    products += _on_sites(graph, (u / 2, "n(i) n(i)"), (-u / 2, "n(i)"))
    system, count = (
        {"kind": "bose_hubbard", "t": t, "u": u, "n_max": n_max},
        setting.rng.integers(3, 11),
    )
    return _drawn(
        system, {"kind": "boson", "n_max": n_max}, graph, products, n_particles=int(count)
    )


def tj(setting: Setting) -> Draw:
    """With up to three holes."""
    graph, t, j = any_graph(setting, 9), setting.signed(0.3), setting.coupling(0.1, 1.5)
    hops = [(-t, f"cdag_{s}({a}) c_{s}({b})") for s in ("up", "down") for a, b in ("ij", "ji")]
    products = _on_bonds(graph, *hops, (j, "S(i).S(j)"), (-j / 4, "n(i) n(j)"))
    count, site = (
        graph.n_sites - int(setting.rng.integers(4)),
        {"kind": "electron", "double_occupancy": False},
    )
    return _drawn(
        {"kind": "tj", "t": t, "j": j},
        site,
        graph,
        products,
        n_up=count - count // 2,
        n_down=count // 2,
    )


def rydberg(setting: Setting) -> Draw:
    """An open array, from the disordered phase into the crystals."""
    shapes = [
        (a, b)
        for a in (1, 2, 3, 4)
        for b in range(a, 17)
        if 7 <= a * b <= min(setting.most_sites, 16)
    ]
    size, radius = (
        shapes[setting.rng.integers(len(shapes))],
        round(setting.rng.uniform(0.8, 1.7), 2),
    )
    places, omega, detuning = (
        np.indices(size).reshape(2, -1).T,
        setting.unit,
        setting.coupling(-1, 3),
    )
    graph = Graph({"kind": "square", "size": [*size], "periodic": False}, len(places), [])
    products = _on_sites(graph, (omega / 2, "X(i)"), (-detuning, "n(i)")) + [
        (omega * (radius / np.linalg.norm(places[i] - places[j])) ** 6, "n(i) n(j)", (i, j))
        for i, j in itertools.combinations(range(len(places)), 2)
    ]
    system = {"kind": "rydberg", "omega": omega, "detuning": detuning, "radius": radius}
    return _drawn(system, {"kind": "spin"}, graph, products)


def four_spins(setting: Setting) -> Draw:
    """A Heisenberg ring with products of two bonds, of either sign."""
    graph, site, q = chain(setting.n_sites(16), True), {"kind": "spin"}, setting.coupling(-1.5, 1.5)
    rows = [[(i + k) % graph.n_sites for k in range(4)] for i in range(graph.n_sites)]
    op = "S(i).S(j) S(k).S(l)"
    terms = [{"c": setting.unit, "op": "S(i).S(j)", "on": 1}, {"c": q, "op": op, "on": rows}]
    products = _on_bonds(graph, (setting.unit, "S(i).S(j)")) + [(q, op, row) for row in rows]
    return _drawn({"kind": "terms", "site": site, "terms": terms}, site, graph, products)


def netket(setting: Setting) -> Draw:
    """An XXZ model of spins one half or one in a field along x or z, as a `LocalOperator`."""
    s, axis = float(setting.rng.choice([0.5, 1])), str(setting.rng.choice(["x", "z"]))
    graph, site = any_graph(setting, 14 if s == 0.5 else 8), {"kind": "spin", "s": s}
    planar, axial, field = setting.signed(0.4), setting.coupling(-1, 2), setting.coupling(-0.6, 0.6)
    parts = [(planar, "Sx(i) Sx(j)"), (planar, "Sy(i) Sy(j)"), (axial, "Sz(i) Sz(j)")]
    parts += [(field, f"S{axis}({index})") for index in "ij"]
    bond = Kronecker(site, 2).matrix((c, op, (0, 1)) for c, op in parts).toarray().real
    hilbert, path = f"nk.hilbert.Spin({s}, {graph.n_sites})", setting.folder / "operator.py"
    path.write_text(_FACTORY.format(hilbert=hilbert, bonds=graph.orders[0], bond=bond.tolist()))
    levels = _drawn({}, site, graph, _on_bonds(graph, *parts)).levels
    return Draw({"system": {"kind": "python", "factory": f"{path}:operator"}}, levels)


FAMILIES = spin_one, bosons, tj, rydberg, four_spins, netket
