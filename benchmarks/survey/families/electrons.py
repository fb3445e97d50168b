"""Ground states of fermions: on lattices, in orbitals and in real space."""

import itertools
import math
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from benchmarks.survey.draws import Draw, Setting
from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.molecules import Molecule
from benchmarks.survey.exact.sites import Sites
from benchmarks.survey.exact.states import Model
from benchmarks.survey.graphs import Graph, any_graph, by_order, chain, torus
from benchmarks.survey.short_forms import HOPS, hubbard_model

_MOST_FERMION_STATES = 70_000
# The elements, the charge, the range of the bond in bohr, and whether it has a pseudopotential.
_DIMERS = (
    (("H", "H"), 0, (1.1, 2.4), False),
    (("He", "H"), 1, (1.2, 2.2), False),
    (("Li", "H"), 0, (2.4, 3.6), True),
    (("Na", "H"), 0, (2.8, 4.0), True),
)


def hubbard(setting: Setting) -> Draw:
    """A Hubbard model at any filling whose states can be listed."""
    graph = any_graph(setting, 12)
    t, u = by_order(setting, graph, 0.3), setting.coupling(-4, 8)
    fillings = [
        counts
        for counts in itertools.product(range(1, graph.n_sites), repeat=2)
        if math.prod(math.comb(graph.n_sites, n) for n in counts) <= _MOST_FERMION_STATES
    ]
    n_up, n_down = setting.one_of(*fillings)
    system = {"kind": "hubbard", "lattice": graph.table, "t": t, "u": u}
    states = hubbard_model(graph, t, u, n_up, n_down).lowest()
    return Draw({"system": system | {"n_up": n_up, "n_down": n_down}}, states)


def tv(setting: Setting) -> Draw:
    """Spinless fermions at any filling."""
    graph = any_graph(setting)
    t, v = by_order(setting, graph, 0.3), setting.coupling(-2, 4)
    count = int(setting.rng.integers(2, graph.n_sites - 1))
    system = {"kind": "tv", "lattice": graph.table, "t": t, "v": v, "n_fermions": count}
    products = graph.on_bonds(t, (-1, "cdag(i) c(j)"), (-1, "cdag(j) c(i)"))
    products += graph.on_bonds([v], (1, "n(i) n(j)"))
    basis = Basis(Sites("fermion", graph.n_sites), [{count}])
    return Draw({"system": system}, Model.of(basis, products, graph.geometry).lowest())


def _tj_model(graph: Graph, t: list[float], j: float, count: int) -> Draw:
    products = graph.on_bonds(t, *HOPS)
    products += graph.on_bonds([j], (1, "S(i).S(j)"), (-1 / 4, "n(i) n(j)"))
    n_up, n_down = count - count // 2, count // 2
    system = {"kind": "tj", "lattice": graph.table, "t": t, "j": j, "n_up": n_up, "n_down": n_down}
    basis = Basis(Sites("electron", graph.n_sites), [{n_up}, {n_down}], double_occupancy=False)
    return Draw({"system": system}, Model.of(basis, products, graph.geometry).lowest())


def tj(setting: Setting) -> Draw:
    """A t-J model with up to three holes."""
    graph, t, j = any_graph(setting, 9), setting.signed(0.3), setting.coupling(0.1, 1.5)
    found = _tj_model(graph, [t], j, graph.n_sites - int(setting.rng.integers(4)))
    return found._replace(observables=["pairing"])


def doped(setting: Setting) -> Draw:
    """A doped square cluster at strong coupling."""
    is_hubbard = setting.one_of(True, False)
    shapes = [(3, 3)] if is_hubbard else [(3, 4), (3, 4), (4, 4)]
    shape = setting.one_of(*[s for s in shapes if math.prod(s) <= setting.most_sites] or [(3, 3)])
    graph, t = torus("square", *shape), [setting.unit, setting.coupling(-0.3, 0.3)]
    t = t[: setting.one_of(1, 2)]
    # More holes would give the largest cluster too many states to diagonalise.
    count = graph.n_sites - int(setting.rng.integers(1, 2 if graph.n_sites > 12 else 5))
    if is_hubbard:
        u, counts = setting.coupling(4, 12), {"n_up": count - count // 2, "n_down": count // 2}
        system = {"kind": "hubbard", "lattice": graph.table, "t": t, "u": u} | counts
        found = Draw({"system": system}, hubbard_model(graph, t, u, *counts.values()).lowest())
    else:
        found = _tj_model(graph, t, setting.coupling(0.2, 0.8), count)
    model = setting.one_of({}, {}, {}, {"kind": "pair_backflow", "width": 8, "depth": 1})
    return found._replace(tables=found.tables | {"model": model}, observables=["order"])


def fcidump(setting: Setting) -> Draw:
    """The pi electrons of a random hydrocarbon (Pariser-Parr-Pople), in its Hueckel orbitals."""
    rng, n_atoms = setting.rng, setting.n_sites(8, 5)
    # In hartree, with Ohno's repulsion between atoms that lie on a line 2.6 bohr apart.
    hopping = np.diag(rng.normal(0, 0.02, n_atoms))
    for i, j, _ in chain(n_atoms, setting.one_of(True, False)).orders[0]:
        hopping[i, j] = hopping[j, i] = -0.09 * rng.uniform(0.85, 1.15)
    repulsion = 1 / np.hypot(2.6 * np.subtract.outer(range(n_atoms), range(n_atoms)), 1 / 0.41)
    on_atoms = hopping - np.diag(repulsion.sum(axis=1) - np.diag(repulsion))
    n_electrons = n_atoms + int(rng.integers(-1, 2))

    orbitals, path = np.linalg.eigh(hopping)[1], setting.folder / "integrals.fcidump"
    densities = np.einsum("ip,iq->ipq", orbitals, orbitals)
    one_body = orbitals.T @ on_atoms @ orbitals
    two_body = np.einsum("ipq,ij,jrs->pqrs", densities, repulsion, densities)
    _write_fcidump(path, one_body, two_body, n_electrons)

    basis = Basis(Sites("electron", n_atoms), [{(n_electrons + 1) // 2}, {n_electrons // 2}])

    def quadratic(matrix: np.ndarray) -> csr_array:
        hops = ("cdag_up(i) c_up(j)", "cdag_down(i) c_down(j)")
        return basis.matrix((c, hop, pair) for pair, c in np.ndenumerate(matrix) for hop in hops)

    # The repulsion is sum v_ij n_i n_j / 2 over the atoms, less each electron's with itself.
    matrix = quadratic(one_body - np.einsum("prrq->pq", two_body) / 2)
    for density, potential in zip(densities, np.tensordot(repulsion, densities, 1), strict=True):
        matrix += quadratic(density) @ quadratic(potential) / 2
    return Draw({"system": {"kind": "fcidump", "file": str(path)}}, Model(basis, matrix).lowest())


def _write_fcidump(path: Path, one_body: np.ndarray, two_body: np.ndarray, count: int) -> None:
    pairs = [(p, q) for p in range(len(one_body)) for q in range(p + 1)]
    lines = [f"&FCI NORB={len(one_body)},NELEC={count},MS2={count % 2},", "&END"]
    lines += [
        f"{two_body[p, q, r, s]:.16e} {p + 1} {q + 1} {r + 1} {s + 1}"
        for (r, s), (p, q) in itertools.combinations_with_replacement(pairs, 2)
    ]
    lines += [f"{one_body[p, q]:.16e} {p + 1} {q + 1} 0 0" for p, q in pairs]
    path.write_text("\n".join([*lines, "0.0 0 0 0 0", ""]))


def molecule(setting: Setting) -> Draw:
    """Two atoms with two electrons, bare or under a pseudopotential, anywhere and at any angle."""
    elements, charge, lengths, has_ecp = setting.one_of(*_DIMERS)
    first, direction = setting.rng.normal(size=(2, 3))
    second = first + setting.rng.uniform(*lengths) * direction / np.linalg.norm(direction)
    places = np.round([first, second], 3).tolist()
    atoms = [[element, *place] for element, place in zip(elements, places, strict=True)]
    system = {"kind": "molecule", "atoms": atoms, "unit": "bohr", "charge": charge}
    system |= {"ecp": "ccecp"} if has_ecp else {}
    # The default budget is made for many electrons, and would take minutes.
    tables = {"system": system, "run": {"steps": 1200}, "measure": {"n_samples": 2**15}}
    return Draw(tables, [Molecule(atoms, charge, has_ecp)], ["forces", "dipole"])
