"""Systems with known energies, and what a run with the defaults must reach.

The periodic spin and fermion lattices are from VarBench (Wu et al., Science 386, 296, 2024), the
Ising chains from free fermions, and the other lattices from NetKet's exact diagonalisation. Atoms
and molecules have the usual non-relativistic values of the literature, taken second-hand; those of
H2 are from Kolos and Wolniewicz's curve, and its forces from that of Sims and Hagstrom (2006).
Those with ccECP are from J. Chem. Theory Comput. 16, 1482 (2020), and that of H10 is from
Phys. Rev. X 7, 031059 (2017). FCIDUMP files are made and solved with PySCF.
"""

import math
from typing import Any, NamedTuple


class Target(NamedTuple):
    """A system, the exact energy of each member, and the largest deviation allowed."""

    system: dict[str, Any]
    exact: list[float]
    tolerance: float
    minutes: float | None = None
    is_relative: bool = True


def on_lattice(kind: str, lattice: str, size: list[int], periodic: bool = True, **keys: Any) -> Any:
    """Return a `[system]` table."""
    return {"kind": kind, "lattice": {"kind": lattice, "size": size, "periodic": periodic}} | keys


def _molecule(
    atoms: list[Any], exact: list[float], hartree: float, minutes: float, **keys: Any
) -> Target:
    system = {"kind": "molecule", "atoms": atoms, "unit": "bohr"} | keys
    return Target(system, exact, hartree, minutes, is_relative=False)


def _dimer(first: str, bohr: float) -> list[Any]:
    return [[first, 0, 0, 0], ["H", 0, 0, bohr]]


def ising_ring(n_sites: int, h: float) -> float:
    """Return the ground state's energy for an even number of sites."""
    angles = (math.pi * (2 * k + 1) / n_sites for k in range(n_sites))
    return -sum(math.sqrt(1 + h * h - 2 * h * math.cos(angle)) for angle in angles)


_HELIUM = [["He", 0, 0, 0]]
TARGETS = {
    "heisenberg_4x4": Target(on_lattice("heisenberg", "square", [4, 4]), [-44.9139328], 1e-3),
    "heisenberg_4x4_open": Target(
        on_lattice("heisenberg", "square", [4, 4], False), [-36.75682826], 1e-3
    ),
    "honeycomb_18": Target(on_lattice("heisenberg", "honeycomb", [3, 3]), [-40.38866335], 1e-3),
    "ising_32": Target(on_lattice("ising", "chain", [32], h=1), [ising_ring(32, 1)], 1e-4),
    "ising_32_open": Target(
        on_lattice("ising", "chain", [32], False, h=1), [1 - 1 / math.sin(math.pi / 130)], 1e-4
    ),
    "j1j2_4x4": Target(
        on_lattice("heisenberg", "square", [4, 4], j=[1, 0.5]), [-33.83169340557936], 1e-4, 5
    ),
    "triangular_4x4": Target(
        on_lattice("heisenberg", "triangular", [4, 4]), [-34.22205967006502], 1e-3, 5
    ),
    "kagome_18": Target(on_lattice("heisenberg", "kagome", [3, 2]), [-32.19308309], 1e-3, 5),
    "levels_12": Target(
        on_lattice("heisenberg", "chain", [12], total_sz=0, n_states=3),
        [-21.54956367, -20.12617361, -19.10955733],
        1e-3,
    ),
    "tv_4x4": Target(
        on_lattice("tv", "square", [4, 4], v=1, n_fermions=5), [-10.240650492312078], 1e-4, 5
    ),
    "hubbard_14": Target(
        on_lattice("hubbard", "chain", [14], u=10, n_up=4, n_down=4), [-9.945093959690887], 3e-3, 15
    ),
    "h": _molecule([["H", 0, 0, 0]], [-0.5], 1e-3, 5),
    "he": _molecule(_HELIUM, [-2.903724], 1e-3, 5),
    "h2": _molecule(_dimer("H", 1.4), [-1.174476], 1e-3, 5),
    "lih": _molecule(_dimer("Li", 3.015), [-8.070548], 1.6e-3, 25),
    "be": _molecule([["Be", 0, 0, 0]], [-14.667357], 1.6e-3, 25),
    "h2_curve": _molecule(
        [_dimer("H", r) for r in (1.0, 1.4, 2.0, 3.0)],
        [-1.124540, -1.174476, -1.138133, -1.057326],
        1.6e-3,
        10,
    ),
    "he_levels": _molecule(_HELIUM, [-2.903724, -2.175229], 3e-3, 15, n_states=2),
    "c_ccecp": _molecule([["C", 0, 0, 0]], [-5.4175], 1.6e-3, 8, ecp="ccecp"),
    "o_ccecp": _molecule([["O", 0, 0, 0]], [-15.8844], 3e-3, 20, ecp="ccecp"),
    "b": _molecule([["B", 0, 0, 0]], [-24.65391], 3e-3, 20),
    "h10": _molecule([["H", 0, 0, 1.8 * k] for k in range(10)], [-5.6656], 1e-2, 30),
}
# dE/dR in hartree for each bohr, by the bond's length.
SLOPES_OF_H2 = {1.0: -0.3225, 1.4: -0.0004, 2.0: 0.0888}


class Record(NamedTuple):
    """A hard system, with the energy that its mean plus two errors must stay below."""

    system: dict[str, Any]
    minutes: float
    goal: float
    lowest: float
    """The exact energy, or else the lowest that has been published."""


def _j1j2(length: int, j2: float) -> dict[str, Any]:
    return on_lattice("heisenberg", "square", [length, length], j=[1, j2])


def _hubbard(u: float, count: int) -> dict[str, Any]:
    return on_lattice("hubbard", "square", [4, 4], u=u, n_up=count, n_down=count)


RECORDS = {
    "j1j2_6x6": Record(_j1j2(6, 0.5), 15, -72.540, -72.548590160286),
    "j1j2_6x6_stripes": Record(_j1j2(6, 0.6), 15, -71.00, -71.026357467734),
    "triangular_6x6": Record(
        on_lattice("heisenberg", "triangular", [6, 6]), 15, -80.40, -80.6937689612426
    ),
    "j1j2_10x10": Record(_j1j2(10, 0.5), 45, -198.6, -199.078),
    "hubbard_4x4": Record(_hubbard(8, 5), 10, -17.508, -17.51036669487866),
    "hubbard_half_filled": Record(_hubbard(4, 8), 10, -13.615, -13.62185),
    "hubbard_doped": Record(_hubbard(8, 7), 15, -11.81, -11.8688),
    "tj_doped": Record(
        on_lattice("tj", "square", [4, 4], t=[1, 0.2], j=0.4, n_up=7, n_down=7),
        10,
        -11.15,
        -11.171056,
    ),
    "tv_6x6": Record(
        on_lattice("tv", "square", [6, 6], v=1, n_fermions=13), 10, -22.076, -22.07737235783086
    ),
}

GEOMETRIES_IN_ANGSTROM = {
    "lih_sto3g": "Li 0 0 0; H 0 0 1.5955",
    "h2o_sto3g": "O 0 0 0; H 0.757 0.586 0; H -0.757 0.586 0",
}

# From exact diagonalisation: (sites, j, h, decay) -> the three magnetisations.
STEADY_STATES = {
    (4, 0.5, 0.5, 1.0): (-0.439781, -0.187186, -0.812814),
    (6, 1.0, 1.0, 1.0): (-0.451921, -0.150045, -0.699910),
    (5, 0.5, 1.0, 0.7): (-0.157415, -0.300116, -0.142527),
    (6, -0.3, 0.4, 0.5): (0.443035, -0.293131, -0.530989),
}

# A config in drivers/, a lower bound (the exact energy, for 6x6), and the energy to stay below.
LONG_RUNS = {
    "heisenberg_6x6": (-97.7575895972357, -97.73),
    "heisenberg_10x10": (-268.7, -268.2),
}


class Pole(NamedTuple):
    """The lowest pole of an operator at a momentum, by diagonalisation."""

    system: dict[str, Any]
    operator: str
    momentum: list[int]
    pole: float
    weight: float


_RING_OF_12 = on_lattice("heisenberg", "chain", [12])
_HUBBARD_RING = on_lattice("hubbard", "chain", [6], u=4, n_up=3, n_down=3)
POLES = {
    "ring_pi": Pole(_RING_OF_12, "Z", [6], 1.423390, 3.312556),
    "ring_half_pi": Pole(_RING_OF_12, "Z", [3], 6.906387, 0.629269),
    "4x4": Pole(on_lattice("heisenberg", "square", [4, 4]), "Z", [2, 2], 2.314393, 5.821855),
    "4x4_j2": Pole(
        on_lattice("heisenberg", "square", [4, 4], j=[1, 0.5]), "Z", [2, 2], 3.460621, 3.294144
    ),
    "removal": Pole(_HUBBARD_RING, "c_up", [1], -0.686244, 0.759855),
    "addition": Pole(_HUBBARD_RING, "cdag_up", [2], 3.313756, 0.759855),
}

PROJECTED = {
    "heisenberg_10x10": Target(on_lattice("heisenberg", "square", [10, 10]), [-268.62106], 0, 20),
    "o_ccecp": TARGETS["o_ccecp"]._replace(tolerance=2e-3, minutes=25),
    "h10": TARGETS["h10"]._replace(tolerance=5e-3, minutes=40),
}
"""What training and a projector reach in so many minutes together, beside two errors."""
