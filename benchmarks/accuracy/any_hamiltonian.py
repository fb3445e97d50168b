"""Targets for Hamiltonians from terms, typed in a config and as NetKet's operators.

The exact energies are those of `vmc exact`; for shuriken, that of VarBench.
"""

from pathlib import Path
from typing import Any

from benchmarks.references import Target, on_lattice

FILES = Path(__file__).parents[1] / "hard"
_EXCHANGE = {"op": "S(i).S(j)", "on": 1}


def _netket(function: str, **args: Any) -> dict[str, Any]:
    return {"kind": "python", "factory": f"{FILES / 'operators.py'}:{function}", "args": args}


def _on_edges(kind: str, name: str, **keys: Any) -> dict[str, Any]:
    return {"kind": kind, "lattice": {"kind": "edges", "file": str(FILES / f"{name}.txt")}} | keys


def _spins(n_sites: int, s: float, *terms: dict[str, Any], **keys: Any) -> dict[str, Any]:
    return on_lattice(
        "terms", "chain", [n_sites], site={"kind": "spin", "s": s}, terms=[*terms], **keys
    )


def _edges(*steps: tuple[int, int, int]) -> list[list[int]]:
    """Return some edges around each cell of a 2x3 torus."""
    cells = [(x, y) for x in range(2) for y in range(3)]
    return [[2 * ((x + a) % 2 * 3 + (y + b) % 3) + axis for a, b, axis in steps] for x, y in cells]


_STARS = _edges((0, 0, 0), (0, 0, 1), (-1, 0, 0), (0, -1, 1))
_PLAQUETTES = _edges((0, 0, 0), (0, 0, 1), (1, 0, 1), (0, 1, 0))
_TORIC = [
    {"c": -1, "op": " ".join(f"{a}({i})" for i in "ijkl"), "on": on}
    for a, on in (("X", _STARS), ("Z", _PLAQUETTES))
]
_FOUR_SPINS = {
    "c": 0.8,
    "op": "S(i).S(j) S(k).S(l)",
    "on": [[(i + k) % 14 for k in range(4)] for i in range(14)],
}
_OPEN_3X3 = {"kind": "square", "size": 3, "periodic": False}

# Each has its exact energy, and then its forms.
_SMALL = {
    "negative_field": (
        -10.251662,
        on_lattice("ising", "chain", [8], j=-1, h=-1),
        _netket("negative_field"),
    ),
    "spin_one": (
        -5.566739,
        _spins(5, 1, _EXCHANGE, total_sz=1),
        _netket("spin_one", n_sites=5, total_sz=1),
    ),
    "haldane": (
        -11.336956,
        on_lattice("heisenberg", "chain", [8], s=1, j=0.25),
        _netket("spin_one", n_sites=8, total_sz=0),
    ),
    "ring_in_a_field": (
        -24.282117,
        on_lattice("heisenberg", "chain", [12], h=2),
        _netket("ring_in_a_field"),
    ),
    "toric_code": (
        -12,
        _spins(12, 0.5, *_TORIC),
        _netket("toric_code", stars=_STARS, plaquettes=_PLAQUETTES),
    ),
    "bosons": (
        -3.017694,
        on_lattice("bose_hubbard", "chain", [6], u=8, n_particles=6, n_max=3),
        _netket("bose_hubbard"),
    ),
    "ladder": (
        -6.109207,
        _on_edges("hubbard", "ladder", u=8, n_up=3, n_down=3),
        _netket("hubbard_ladder"),
    ),
    "product_space": (-3.042245, None, _netket("bosons_and_a_spin")),
    "tj_ring": (-5.376434, on_lattice("tj", "chain", [10], j=0.4, n_up=4, n_down=4), None),
    "rydberg": (
        -6.768330,
        {"kind": "rydberg", "lattice": _OPEN_3X3, "detuning": 1.5, "radius": 1.3},
        None,
    ),
    "xxz_in_a_field": (
        -35.096536,
        on_lattice("heisenberg", "triangular", [4, 3], delta=1.5, h=3),
        None,
    ),
    "four_spins": (-4.392462, _spins(14, 0.5, _EXCHANGE, _FOUR_SPINS), None),
}
TARGETS = {
    name + suffix: Target(system, [exact], 1e-3, 2)
    for name, (exact, *forms) in _SMALL.items()
    for suffix, system in zip(("", "_netket"), forms, strict=True)
    if system
} | {
    "shastry_sutherland": Target(_on_edges("heisenberg", "shastry_sutherland"), [-24], 1e-3, 5),
    "shuriken": Target(on_lattice("heisenberg", "shuriken", [2, 2]), [-43.039584], 2e-3, 5),
}
