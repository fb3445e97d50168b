"""Small systems that lead an optimiser or a search astray, each on several seeds, in one process.

The exit status is 1 if a run misses its exact energy. One that is cut short, or is
known to be beyond the defaults, may warn instead.
"""

import argparse
import contextlib
import io
import itertools
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import vmc
from benchmarks.references import on_lattice

FILES = Path(__file__).parents[1] / "hard"
_SHARE, _CHEMICAL_ACCURACY = 1e-3, 1.6e-3


class Case(NamedTuple):
    """A config, with the exact energy of each of its states or points."""

    system: dict[str, Any]
    exact: list[float]
    tables: dict[str, Any] | None = None
    may_warn: bool = False

    def tolerance(self, exact: float) -> float:
        """Return how far an energy may be off."""
        is_in_hartree = self.system["kind"] in ("fcidump", "molecule")
        return _CHEMICAL_ACCURACY if is_in_hartree else _SHARE * abs(exact)


def _spins(bonds: list[tuple[int, int]], j: Any, field: Any = 0) -> dict[str, Any]:
    n_sites, exchange = 1 + max(map(max, bonds)), [[a, b, j] for a, b in bonds]
    return {"kind": "couplings", "n_sites": n_sites, "exchange": exchange, "field": field}


def _path(n_sites: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(range(n_sites)))


def _ring(n_sites: int) -> list[tuple[int, int]]:
    return [*_path(n_sites), (0, n_sites - 1)]


def _triangular(rows: int, columns: int) -> list[tuple[int, int]]:
    steps = itertools.product(range(rows), range(columns), [(1, 0), (0, 1), (1, -1)])
    pairs = (
        (x * columns + y, (x + a) % rows * columns + (y + b) % columns) for x, y, (a, b) in steps
    )
    return [(min(pair), max(pair)) for pair in pairs]


def _integrals(name: str) -> dict[str, Any]:
    return {"kind": "fcidump", "file": str(FILES / f"{name}.fcidump")}


def _on_edges(kind: str, name: str, **keys: Any) -> dict[str, Any]:
    return {"kind": kind, "lattice": {"kind": "edges", "file": str(FILES / f"{name}.txt")}} | keys


def _operator(name: str) -> dict[str, Any]:
    return {"kind": "python", "factory": f"{FILES / 'operators.py'}:{name}"}


def _atoms(*atoms: list[Any]) -> dict[str, Any]:
    return {"kind": "molecule", "atoms": list(atoms), "unit": "bohr"}


def _run(**keys: Any) -> dict[str, Any]:
    return {"run": keys}


def _scan(key: str, *values: Any) -> dict[str, Any]:
    return _run(steps=300) | {"scan": {"key": key, "values": list(values)}}


_UNEVEN_BONDS = [
    *[(0, 1, 0.91), (1, 2, 1.05), (2, 3, 1.47), (3, 4, 0.4)],
    *[(4, 5, 0.42), (5, 6, 0.71), (0, 6, 0.44), (1, 4, 1.31)],
]
# By exact diagonalisation, free fermions or full CI; the last three as in `references.py`.
CASES = {
    "odd_ring": Case(_spins(_ring(7), 1), [-2.855179], _run(steps=330, max_minutes=5)),
    "ended_by_the_clock": Case(_spins(_ring(7), 1), [-2.855179], _run(steps=10**6, max_minutes=1)),
    "ring_in_a_field": Case(_spins(_ring(8), 1, [1.2, 0, 0]), [-4.328419]),
    "xxz_graph": Case(
        _spins([*_path(9), (0, 6), (2, 8), (4, 7), (2, 6)], [1, 1, 1.28], 0.8), [-5.263942]
    ),
    "xyz_graph": Case(
        _spins([*_path(9), (2, 6), (4, 7), (1, 4), (2, 8)], [-0.2, 1.18, -0.9], [-0.18, 0, 0.93]),
        [-7.327085],
    ),
    "xx_chain_in_a_field": Case(_spins(_path(36), [1, 1, 0], 0.5), [-12.784983]),
    "scan_across_a_crossing": Case(
        on_lattice("heisenberg", "chain", [8]),
        [-14.604374, -12.366945],
        _scan("system.j", [1, 0], [1, 0.6]),
    ),
    "scan_of_total_sz": Case(
        on_lattice("heisenberg", "chain", [10], total_sz=0),
        [-18.061785, -16.368829],
        _scan("system.total_sz", 0, 1),
    ),
    "fit_with_dropout": Case(
        on_lattice("heisenberg", "chain", [10]),
        [-18.061785],
        {"fit": {"data": "exact", "dropout": 0.1}, "optimizer": {"kind": "adam"}},
    ),
    "singlet_behind_a_triplet": Case(_on_edges("heisenberg", "frustrated_14"), [-29.063088]),
    "low_level_at_a_momentum": Case(
        _spins(_triangular(3, 4), [1, 1, -0.314], [0, 0, -0.112667]), [-4.440266]
    ),
    "level_of_another_magnetization": Case(
        _spins(_triangular(3, 6), [73.7, 88.6, 4.93], [1.6, 0, 74.8]), [-776.142636]
    ),
    "uneven_ring_with_a_chord": Case(
        {
            "kind": "couplings",
            "n_sites": 7,
            "exchange": [[a, b, [0.48 * j, 0.48 * j, -0.147 * j]] for a, b, j in _UNEVEN_BONDS],
            "field": [0, 0, 0.308],
        },
        [-1.38250964],
    ),
    "hubbard_ring": Case(
        on_lattice("hubbard", "chain", [7], t=[1, -0.66], u=5.11, n_up=2, n_down=3), [-5.249889]
    ),
    "hubbard_ferromagnet": Case(
        on_lattice("hubbard", "chain", [8], t=[1, -1], u=8, n_up=2, n_down=2),
        [-6.828427],
        _run(steps=1000),
    ),
    "h6": Case(_integrals("h6"), [-3.24451733]),
    "stretched_n2": Case(_integrals("n2"), [-108.78966141]),
    "ch2_from_a_singlet": Case(_integrals("ch2"), [-38.46202339], _run(steps=100)),
    "product_space": Case(_operator("bosons_and_a_spin"), [-3.042245], _run(steps=150), True),
    "stripes_below_a_ferromagnet": Case(
        on_lattice("heisenberg", "square", [4, 4], j=[-0.53, 0.24]), [-12.487565], None, True
    ),
    "short_bosons": Case(_operator("bose_hubbard"), [-3.017694], _run(steps=200), True),
    "short_dimers": Case(
        _on_edges("heisenberg", "shastry_sutherland"), [-24.0], _run(steps=100), True
    ),
    "short_ladder": Case(
        _on_edges("hubbard", "ladder", u=8, n_up=3, n_down=3), [-6.109207], _run(steps=100), True
    ),
    "short_gap": Case(
        on_lattice("heisenberg", "chain", [10], n_states=2),
        [-18.061785, -16.368829],
        _run(steps=100),
        True,
    ),
    "short_cnn": Case(
        on_lattice("heisenberg", "square", [6, 6], j=[1, 0.5]),
        [-72.548590],
        _run(steps=60) | {"model": {"kind": "cnn"}},
        True,
    ),
    "short_carbon": Case(
        _atoms(["C", 0, 0, 0]),
        [-37.8450],
        _run(steps=4) | {"model": {"pretrain_steps": 150}, "measure": {"n_samples": 4096}},
        True,
    ),
    "two_distant_h2": Case(
        _atoms(*(["H", x, 0, z] for x in (0, 20) for z in (0, 1.4))), [-2.348951], _run(steps=600)
    ),
}


def solve(case: Case, seed: int, output: Path) -> vmc.Result:
    """Run a case with the defaults."""
    return vmc.solve({"seed": seed, "output": output, "system": case.system} | (case.tables or {}))


def energies_of(result: vmc.Result) -> list[float]:
    """Return the energy of each point of a scan, or else of each state."""
    if result.scan:
        return [point["energy"]["mean"] for point in result.scan]
    return [member.energy.mean.real for member in result.members]


def excess(case: Case, result: vmc.Result) -> float:
    """Return the largest deviation from an exact energy, in tolerances."""
    pairs = zip(energies_of(result), case.exact, strict=True)
    return max(((energy - exact) / case.tolerance(exact) for energy, exact in pairs), key=abs)


def main(arguments: Sequence[str] | None = None) -> int:
    """Print a Markdown table, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all if left out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given, has_missed = parser.parse_args(arguments), False
    vmc.start()
    print("| Case | Seed | Deviation / tolerance | Warnings | Seconds |\n|---|" + "---:|" * 4)
    for name, seed in itertools.product(given.cases or CASES, given.seeds):
        case, started = CASES[name], time.monotonic()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            result = solve(case, seed, Path(folder))
        found, seconds = excess(case, result), time.monotonic() - started
        has_missed |= abs(found) > 1 and not (case.may_warn and result.warnings)
        cells = name, seed, f"{found:.2g}", len(result.warnings), f"{seconds:.0f}"
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
