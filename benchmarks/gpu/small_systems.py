"""One small system of each family, with its exact value, for a short run on a new machine."""

from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.references import STEADY_STATES, TARGETS, ising_ring, on_lattice

_DRIVERS = Path(__file__).resolve().parents[2] / "drivers"


class SmallSystem(NamedTuple):
    """A config, and what so many steps of it must reach."""

    config: dict[str, Any]
    exact: list[float]
    """For each member."""
    tolerance: float
    """A share of the exact value."""
    steps: int = 300
    observable: str | None = None
    """What `exact` is the value of, if not the energy."""
    kernels: str | None = None
    """Those that the run must take."""

    def judge(self, result: dict[str, Any]) -> tuple[str, bool]:
        """Return what the run found, and whether that is right. No energy may be too low."""
        found = [member["energy"] for member in result["members"]]
        if self.observable:
            found = [result["observables"][self.observable]]
        texts, is_right = [], True
        for value, exact in zip(found, self.exact, strict=True):
            allowed = self.tolerance * abs(exact)
            below = allowed if self.observable else 5 * value["error"] + 1e-6 * abs(exact)
            is_right &= -below <= value["mean"] - exact <= allowed
            texts.append(f"{value['mean']:.6f} ± {value['error']:.6f} for {exact:.6f}")
        return ", ".join(texts), is_right


_RING_OF_8 = [[i, i + 1, 1.0] for i in range(7)] + [[0, 7, 1.0]]
_DECAYING = on_lattice("ising", "chain", [4], j=0.5, h=0.5, dissipation={"decay": 1.0})

# The slowest to compile come first. Values without another source are from diagonalisation.
SMALL_SYSTEMS = {
    "helium": SmallSystem({"system": TARGETS["he"].system}, TARGETS["he"].exact, 2e-3),
    "Hubbard ring": SmallSystem(
        {"system": on_lattice("hubbard", "chain", [6], u=4, n_up=3, n_down=3)}, [-3.668706], 5e-3
    ),
    "SU(2) walkers": SmallSystem(
        {"system": {"kind": "couplings", "n_sites": 8, "exchange": _RING_OF_8, "walkers": "su2"}},
        [-3.651093],
        3e-2,
    ),
    "steady state": SmallSystem(
        {"system": _DECAYING}, [STEADY_STATES[4, 0.5, 0.5, 1.0][2]], 2e-2, 200, "magnetization_z"
    ),
    "FCIDUMP": SmallSystem(
        {"system": {"kind": "fcidump", "file": str(_DRIVERS / "h4.fcidump")}},
        [-2.166387],
        1e-3,
        2000,
    ),
    "frustrated square, in half precision": SmallSystem(
        {
            "system": on_lattice("heisenberg", "square", [4, 4], j=[1, 0.5]),
            "model": {"kind": "resnet", "momentum": [0, 0], "spin_flip": 1},
        },
        [-33.831693],
        3e-3,
        kernels="cuda",
    ),
    "excited states": SmallSystem(
        {"system": on_lattice("heisenberg", "chain", [8], total_sz=0, n_states=2)},
        [-14.604374, -12.513676],
        1e-2,
        kernels="cuda",
    ),
    # At the Majumdar-Ghosh point, each of the six singlets has the energy -3.
    "frustrated ring": SmallSystem(
        {
            "system": on_lattice("heisenberg", "chain", [12], j=[1, 0.5]),
            "model": {"symmetry": "translation", "momentum": [0], "spin_flip": 1},
        },
        [-18.0],
        1e-3,
        kernels="cuda",
    ),
    "Ising ring": SmallSystem(
        {"system": on_lattice("ising", "chain", [12], h=1)},
        [ising_ring(12, 1)],
        1e-4,
        kernels="cuda",
    ),
}
