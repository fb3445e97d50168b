"""The Brillouin zone of a lattice: its folding, its named points, and the usual path among them."""

import itertools
import math
import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from vmc.errors import InputError, suggest
from vmc.systems.unit_cells import PRECISION

GAMMA = "\N{GREEK CAPITAL LETTER GAMMA}"
_COMPONENT = re.compile(r"([-+]?)(\d*\.?\d*(?:e[-+]?\d+)?)\*?(pi|π)?(?:/([1-9]\d*))?")


class Zone(NamedTuple):
    """Momenta are Cartesian."""

    vectors: np.ndarray
    """The primitive vectors of the lattice, [axes, dimensions]."""

    @property
    def reciprocal(self) -> np.ndarray:
        """[axes, dimensions]"""
        return 2 * np.pi * np.linalg.pinv(self.vectors).T

    def around(self, reach: int) -> np.ndarray:
        """Return the reciprocal lattice vectors within so many steps along each axis."""
        counts = itertools.product(range(reach, -reach - 1, -1), repeat=len(self.vectors))
        return np.array([*counts]) @ self.reciprocal

    def folded(self, q: np.ndarray) -> np.ndarray:
        """Return the same momentum in the first zone."""
        near = q - np.rint(self.vectors @ q / (2 * np.pi)) @ self.reciprocal
        return self.shortest(near + self.around(2))[0]

    @staticmethod
    def shortest(momenta: np.ndarray) -> np.ndarray:
        """Return all the shortest, from the most positive on."""
        lengths = np.linalg.norm(momenta, axis=1)
        shortest = momenta[lengths < lengths.min() + PRECISION]
        return shortest[np.lexsort(-shortest.round(2).T[::-1])] + 0.0

    @property
    def _kind(self) -> str:
        metric = self.vectors @ self.vectors.T
        cosines = (metric / np.sqrt(np.outer(*[np.diag(metric)] * 2)))[
            np.triu_indices(len(metric), 1)
        ]
        are_equal = np.ptp(np.diag(metric)) < 2 * PRECISION * metric[0, 0]
        if are_equal and len(cosines) and np.allclose(np.abs(cosines), 0.5, atol=PRECISION):
            return "hexagonal" if len(metric) == 2 else "fcc" if cosines.min() > 0 else ""
        return "rectangular" if np.allclose(cosines, 0, atol=PRECISION) else ""

    @property
    def points(self) -> dict[str, np.ndarray]:
        """The named points. Of several that a rotation relates, one stands for all."""
        kind, first, b = self._kind, self.vectors[0], self.reciprocal
        if kind == "hexagonal":
            corner = 4 * np.pi / 3 * first / (first @ first)
            edges = self.around(1) / 2
            middle = edges[np.argmin(np.linalg.norm(edges - corner, axis=1).round(3))]
            return {
                GAMMA: 0 * corner,
                "K": corner,
                "K'": -corner,
                "M": middle,
                f"{GAMMA}'": 2 * middle,
            }
        shares: dict[str, tuple[float, ...]] = {GAMMA: (0, 0, 0)}
        if kind == "rectangular":
            shares |= {"X": (0.5, 0, 0), "Y": (0, 0.5, 0), "M": (0.5, 0.5, 0)}
            shares |= {"Z": (0, 0, 0.5), "R": (0.5, 0.5, 0.5)}
        if kind == "fcc":
            shares |= {"X": (0.5, 0, 0.5), "W": (0.5, 0.25, 0.75), "L": (0.5, 0.5, 0.5)}
        return {
            name: each[: len(b)] @ b for name, each in shares.items() if not any(each[len(b) :])
        }

    @property
    def path(self) -> list[str]:
        """The names along the usual path. It is empty where there is none."""
        paths = {"hexagonal": "0KM0", "fcc": "0XWL0", "rectangular": ("0X", "0XM0", "0XM0R")}
        found = paths.get(self._kind, "")
        found = found if isinstance(found, str) else found[len(self.vectors) - 1]
        return [*found.replace("0", GAMMA)]

    def name_of(self, q: np.ndarray) -> str:
        """Return a point's name, or else its components in units of pi."""
        for name, point in self.points.items():
            if np.allclose(q, point, atol=10 * PRECISION) or (
                self._kind == "hexagonal" and self._is_turned(q, point, 3 if "K" in name else 6)
            ):
                return name
        return f"({', '.join(map(_in_pi, q))})"

    def _is_turned(self, q: np.ndarray, point: np.ndarray, n_turns: int) -> bool:
        """Return whether a rotation by some part of a turn takes a point to q."""
        size, other = np.linalg.norm(q), np.linalg.norm(point)
        if not (size and math.isclose(size, other, rel_tol=10 * PRECISION)):
            return False
        angle = math.acos(np.clip(q @ point / size / other, -1, 1))
        return math.cos(n_turns * angle) > 1 - PRECISION

    def read(self, text: str) -> np.ndarray:
        """Return the momentum of a name, or of components such as "pi,2pi/3"."""
        points, tight = self.points, "".join(text.split()).strip("()[]")
        name = re.sub(r"^(GAMMA|G)", GAMMA, tight.upper())
        if name in points:
            return points[name]
        matches = [_COMPONENT.fullmatch(each) for each in tight.lower().split(",")]
        found = [m for m in matches if m and (re.search(r"\d", m[2]) or (m[3] and not m[2]))]
        if len(found) == len(matches) <= self.vectors.shape[1]:
            values = [
                float(sign + (size or "1")) * (np.pi if pi else 1) / int(part or 1)
                for sign, size, pi, part in (each.groups() for each in found)
            ]
            if len(values) >= len(self.vectors):
                return np.pad(values, (0, self.vectors.shape[1] - len(values)))
        raise InputError(
            f"'{text}' is no momentum of this lattice. Give {len(self.vectors)} Cartesian "
            f"component{'s' * (len(self.vectors) > 1)}, as in pi,2pi/3, or a point. "
            f"{suggest(name, points)}"
        )


def _in_pi(value: float) -> str:
    share = Fraction(value / np.pi).limit_denominator(64)
    if abs(share * np.pi - value) > 1e-6:
        return f"{value / np.pi:.4g}π"
    if not share:
        return "0"
    above = {1: "", -1: "-"}.get(share.numerator, share.numerator)
    return f"{above}π" + f"/{share.denominator}" * (share.denominator > 1)
