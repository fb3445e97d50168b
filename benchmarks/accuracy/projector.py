"""Projector Monte Carlo from poor guides, against exact values: a part of `make accuracy`."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import vmc
from benchmarks.references import on_lattice
from vmc.job import entry
from vmc.job.plan.follow_ups import Trained, follow_ups_of
from vmc.phase import Journal, carry_out

_GUIDES = Path(__file__).with_name("projector_guides.py")
_N_SEEDS = 100


class FixedNode(NamedTuple):
    """From diagonalising the fixed-node Hamiltonian."""

    energy: float
    pure: float
    """The square of the staggered sigma^z of a site."""


SQUARE = {0: FixedNode(-44.913933, 0.368703), 0.5: FixedNode(-30.971533, 0.282650)}
"""By J2."""


class TwoElectrons(NamedTuple):
    """A system, the exponents of its guide, and its exact energy."""

    keys: dict[str, Any]
    exponents: list[float]
    energy: float


_HELIUM = {"atoms": [["He", 0, 0, 0]]}
TWO_ELECTRONS = {
    "He": TwoElectrons(_HELIUM, [2, 2], -2.903724),
    "H2": TwoElectrons({"atoms": [["H", 0, 0, 0], ["H", 0, 0, 1.4]]}, [1.19, 1.19], -1.174476),
    "triplet He": TwoElectrons(_HELIUM | {"spin": 2}, [2, 0.9], -2.175229),
}


def _untrained(folder: Path, guide: str, arguments: dict[str, Any], **keys: Any) -> dict[str, Any]:
    return {
        "output": str(folder),
        "model": {"kind": "python", "factory": f"{_GUIDES}:{guide}", "args": arguments},
        "optimizer": {"kind": "sgd"},
        "run": {"steps": 1},
        "projector": {"n_walkers": 512, "max_minutes": 20} | keys,
    }


def jastrow_square(folder: Path, j2: float, **keys: Any) -> dict[str, Any]:
    """Return the config of the 4x4 J1-J2 model, with these keys of `[projector]`."""
    pairs = [*itertools.product(range(16), repeat=2)]
    is_odd = [sum(divmod(i, 4) + divmod(j, 4)) % 2 for i, j in pairs]
    m2 = [
        {"c": (-1) ** odd / 256, "op": "Z(i) Z(j)"}
        | {"on": [[*pair] for pair, own in zip(pairs, is_odd, strict=True) if own == odd]}
        for odd in (0, 1)
    ]
    return _untrained(folder, "square_jastrow", {}, **keys) | {
        "system": on_lattice("heisenberg", "square", [4, 4], j=[1, j2]),
        "measure": {"operators": {"m2": m2}},
    }


def two_electrons(folder: Path, name: str, **keys: Any) -> dict[str, Any]:
    """Return the config of one of `TWO_ELECTRONS`, with these keys of `[projector]`."""
    case = TWO_ELECTRONS[name]
    return _untrained(folder, "two_electrons", {"exponents": case.exponents}, **keys) | {
        "system": {"kind": "molecule", "unit": "bohr"} | case.keys,
        "measure": {"n_samples": 2**14, "observables": ["energy_parts"]},
    }


def _is_right(label: str, found: dict[str, Any], exact: float) -> bool:
    miss = (found["mean"] - exact) / found["error"]
    print(f"| {label} | {found['mean']:.5f} | {found['error']:.5f} | {exact:.5f} | {miss:+.1f} |")
    return abs(miss) < 3


def _square(folder: Path) -> bool:
    verdicts = []
    for j2, exact in SQUARE.items():
        found = vmc.solve(jastrow_square(folder / str(j2), j2, target_error=2e-3)).projector
        verdicts.append(_is_right(f"J2 = {j2}", found["energy"], exact.energy))
        verdicts.append(_is_right("Its pure m^2", found["observables"]["m2"], exact.pure))
    return all(verdicts)


def _molecules(folder: Path) -> bool:
    verdicts = []
    for name, case in TWO_ELECTRONS.items():
        found = vmc.solve(two_electrons(folder / name, name, target_error=5e-4)).projector
        verdicts.append(_is_right(name, found["energy"], case.energy))
    return all(verdicts)


def _coverage(folder: Path) -> bool:
    """One compiled projector serves all seeds. Each stops at a target, as a user's run would."""
    config = jastrow_square(folder, 0, n_walkers=64, target_error=0.025)
    restorer = entry.restorer_for(config)
    plan, subject = restorer.plan, restorer.plan.algorithm.subject(restorer.first_state())
    energy = plan.measurements.take(subject, Journal()).members[0].energy
    table = follow_ups_of(plan.config)["projector"]
    phase, misses = table.build("projector", Trained(plan, subject, energy, 0.0)), []
    for phase.chains.seed in range(_N_SEEDS):
        section = phase.result(carry_out(phase, Journal()))
        pairs = zip((section["energy"], section["observables"]["m2"]), SQUARE[0], strict=True)
        misses.append([(found["mean"] - exact) / found["error"] for found, exact in pairs])
    shares = np.mean(np.abs(misses) < 2, axis=0)
    for name, share, mean in zip(("energy", "m^2"), shares, np.mean(misses, 0), strict=True):
        print(f"{share:.0%} of the seeds have the {name} within two errors. Mean miss: {mean:+.2f}")
    return 0.9 <= shares[0] <= 0.99


_CHECKS = {"square": _square, "molecules": _molecules, "coverage": _coverage}


def main() -> int:
    """Print each number, its error, its exact value and its miss in errors. Fail beyond three."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(_CHECKS)}; all if left out")
    with tempfile.TemporaryDirectory() as folder:
        names = parser.parse_args().checks or _CHECKS
        verdicts = [_CHECKS[name](Path(folder, name)) for name in names]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
