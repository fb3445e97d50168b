"""Random small systems of every family, each with its exact levels."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import survey_terms
from benchmarks.survey_exact import Level, fermion_matrix, lowest_levels, spin_matrix
from benchmarks.survey_graphs import Draw, Graph, Setting, any_graph, chain

_MOST_FERMION_STATES = 70_000


def _by_order(setting: Setting, graph: Graph, chance_of_minus: float) -> list[float]:
    """Draw a first coupling, and in half of the draws a second."""
    first = setting.signed(chance_of_minus)
    has_second = len(graph.orders) > 1 and setting.rng.random() < 0.5
    return [first, setting.coupling(-0.7, 0.7)] if has_second else [first]


def _heisenberg_levels(graph: Graph, j: Sequence[float]) -> list[Level]:
    exchange = [(a, b, [4 * weight] * 3) for a, b, weight in graph.bonds(j)]
    # This sector holds a state of every multiplet.
    return lowest_levels(spin_matrix(graph.n_sites, exchange, n_down=graph.n_sites // 2))


def _ising_levels(graph: Graph, j: Sequence[float], h: float, count: int = 1) -> list[Level]:
    exchange = [(a, b, [0, 0, 4 * weight]) for a, b, weight in graph.bonds(j)]
    return lowest_levels(spin_matrix(graph.n_sites, exchange, field_x=-2 * h), count)


def heisenberg(setting: Setting) -> Draw:
    """Mostly antiferromagnets, which are the harder ones."""
    graph = any_graph(setting)
    j = _by_order(setting, graph, 0.2)
    system = {"kind": "heisenberg", "lattice": graph.table, "j": j}
    return Draw({"system": system}, _heisenberg_levels(graph, j))


def ising(setting: Setting) -> Draw:
    """In a transverse field of either sign."""
    graph = any_graph(setting)
    j, h = _by_order(setting, graph, 0.5), setting.coupling(-3, 3)
    system = {"kind": "ising", "lattice": graph.table, "j": j, "h": h}
    return Draw({"system": system}, _ising_levels(graph, j, h))


def _couplings(setting: Setting, j: Sequence[float], field_x: float, field_z: float) -> Draw:
    graph = any_graph(setting)
    exchange = [
        (min(a, b), max(a, b), [weight * part for part in j]) for a, b, weight in graph.orders[0]
    ]
    system = {
        "kind": "couplings",
        "n_sites": graph.n_sites,
        "exchange": [list(bond) for bond in exchange],
        "field": [field_x, 0.0, field_z],
    }
    matrix = spin_matrix(graph.n_sites, exchange, field_x, field_z)
    return Draw({"system": system}, lowest_levels(matrix))


def xxz(setting: Setting) -> Draw:
    """In a field along z, so the run must find the magnetisation."""
    planar = setting.signed(0.3)
    j = planar, planar, setting.coupling(-1, 2)
    return _couplings(setting, j, 0.0, setting.coupling(-1, 1))


def xyz(setting: Setting) -> Draw:
    """In a tilted field, so nothing is conserved."""
    j = [setting.coupling(-1.2, 1.2) for _ in range(3)]
    return _couplings(setting, j, setting.coupling(-1, 1), setting.coupling(-1, 1))


def hubbard(setting: Setting) -> Draw:
    """At any filling whose states can be listed."""
    graph = any_graph(setting, 12)
    t, u = _by_order(setting, graph, 0.3), setting.coupling(-4, 8)
    fillings = [
        counts
        for counts in itertools.product(range(1, graph.n_sites), repeat=2)
        if math.prod(math.comb(graph.n_sites, n) for n in counts) <= _MOST_FERMION_STATES
    ]
    n_up, n_down = fillings[setting.rng.integers(len(fillings))]
    system = {"kind": "hubbard", "lattice": graph.table, "t": t, "u": u}
    matrix = fermion_matrix(-graph.matrix(t), u * np.eye(graph.n_sites), (n_up, n_down))
    return Draw({"system": system | {"n_up": n_up, "n_down": n_down}}, lowest_levels(matrix))


def tv(setting: Setting) -> Draw:
    """Spinless fermions at any filling."""
    graph = any_graph(setting)
    t, v = _by_order(setting, graph, 0.3), setting.coupling(-2, 4)
    count = int(setting.rng.integers(2, graph.n_sites - 1))
    system = {"kind": "tv", "lattice": graph.table, "t": t, "v": v, "n_fermions": count}
    matrix = fermion_matrix(-graph.matrix(t), graph.matrix([v]), (count,))
    return Draw({"system": system}, lowest_levels(matrix))


def fcidump(setting: Setting) -> Draw:
    """The pi electrons of a random hydrocarbon (Pariser-Parr-Pople), in its Hueckel orbitals."""
    rng, n_sites = setting.rng, int(setting.rng.integers(5, min(8, setting.most_sites) + 1))
    bonds = chain(n_sites, bool(rng.integers(2))).matrix([1.0])
    lengths = rng.uniform(0.8, 1.2, bonds.shape)
    # In hartree, with Ohno's repulsion between atoms that lie on a line 2.6 bohr apart.
    hopping = -0.045 * bonds * (lengths + lengths.T) + np.diag(rng.normal(0, 0.02, n_sites))
    repulsion = 1 / np.hypot(2.6 * np.subtract.outer(range(n_sites), range(n_sites)), 1 / 0.41)
    one_body = hopping - np.diag(repulsion.sum(axis=1) - np.diag(repulsion))
    n_electrons = n_sites + int(rng.integers(-1, 2))
    counts = (n_electrons + 1) // 2, n_electrons // 2

    orbitals, path = np.linalg.eigh(hopping)[1], setting.folder / "integrals.fcidump"
    densities = np.einsum("ip,iq->ipq", orbitals, orbitals)
    two_body = np.einsum("ipq,ij,jrs->pqrs", densities, repulsion, densities)
    rotated = orbitals.T @ one_body @ orbitals
    pairs = [(p, q) for p in range(n_sites) for q in range(p + 1)]
    lines = [f"&FCI NORB={n_sites},NELEC={n_electrons},MS2={n_electrons % 2},", "&END"]
    lines += [
        f"{two_body[p, q, r, s]:.16e} {p + 1} {q + 1} {r + 1} {s + 1}"
        for (r, s), (p, q) in itertools.combinations_with_replacement(pairs, 2)
    ]
    lines += [f"{rotated[p, q]:.16e} {p + 1} {q + 1} 0 0" for p, q in pairs]
    path.write_text("\n".join([*lines, "0.0 0 0 0 0", ""]))
    levels = lowest_levels(fermion_matrix(one_body, repulsion, counts))
    return Draw({"system": {"kind": "fcidump", "file": str(path)}}, levels)


def excited(setting: Setting) -> Draw:
    """The two lowest states of an Ising model, or in a third of the draws a Heisenberg model."""
    if setting.rng.random() < 1 / 3:
        # Its levels are multiplets, of which only a dense solve finds every copy.
        graph = any_graph(setting, 10)
        j = _by_order(setting, graph, 0.2)
        exchange = [(a, b, [4 * weight] * 3) for a, b, weight in graph.bonds(j)]
        system = {"kind": "heisenberg", "lattice": graph.table, "j": j, "n_states": 2}
        return Draw({"system": system}, lowest_levels(spin_matrix(graph.n_sites, exchange), 2))
    graph = any_graph(setting, 12)
    j, h = _by_order(setting, graph, 0.5), setting.coupling(0.5, 3)
    system = {"kind": "ising", "lattice": graph.table, "j": j, "h": h, "n_states": 2}
    return Draw({"system": system}, _ising_levels(graph, j, h, 2))


def scan(setting: Setting) -> Draw:
    """An Ising model through its transition, or a ring whose J2 may change the sector."""
    if setting.rng.random() < 0.5:
        graph = any_graph(setting, 16)
        j, fields = (
            _by_order(setting, graph, 0.5),
            [setting.coupling(0.2, 1), setting.coupling(1, 4)],
        )
        system = {"kind": "ising", "lattice": graph.table, "j": j, "h": fields[0]}
        levels = [_ising_levels(graph, j, h)[0] for h in fields]
        return Draw({"system": system, "scan": {"key": "system.h", "values": fields}}, levels)
    graph = chain(setting.n_sites(14), True)
    values = [[setting.unit, setting.coupling(*limits)] for limits in ((-0.3, 0.4), (0.4, 1))]
    tables = {
        "system": {"kind": "heisenberg", "lattice": graph.table},
        "scan": {"key": "system.j", "values": values},
    }
    return Draw(tables, [_heisenberg_levels(graph, j)[0] for j in values])


def blocks(setting: Setting) -> Draw:
    """Spins or electrons, whose batch is solved by blocks, as a large one is by default."""
    found = (heisenberg, ising, hubbard)[setting.rng.integers(3)](setting)
    block_size = int(setting.rng.integers(40, 100))
    return found._replace(tables=found.tables | {"optimizer": {"block_size": block_size}})


def half(setting: Setting) -> Draw:
    """A ring or a chain, whose network is trained in half precision, as on a GPU."""
    graph = chain(setting.n_sites(16), bool(setting.rng.integers(2)))
    j = _by_order(setting, graph, 0.2)
    tables = {
        "system": {"kind": "heisenberg", "lattice": graph.table, "j": j},
        "model": {"kind": str(setting.rng.choice(["cnn", "resnet"]))},
        "run": {"precision": "half"},
    }
    return Draw(tables, _heisenberg_levels(graph, j))


FAMILIES: dict[str, Callable[[Setting], Draw]] = {
    family.__name__: family
    for family in (
        heisenberg,
        ising,
        xxz,
        xyz,
        hubbard,
        tv,
        fcidump,
        excited,
        scan,
        *survey_terms.FAMILIES,
        blocks,
        half,
    )
}


def draw(family: str, seed: int, most_sites: int, folder: Path) -> Draw:
    """Return a system that the seed fixes, in a unit from 1e-3 to 1e3."""
    rng = np.random.default_rng(seed)
    unit = float(f"{10 ** rng.uniform(-3, 3):.2g}")
    found = FAMILIES[family](Setting(rng, unit, most_sites, folder))
    return found._replace(tables={"seed": seed} | found.tables)
