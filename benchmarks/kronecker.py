"""Matrices of terms from Kronecker products. They share no code with the engine."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

Product = tuple[complex, str, Sequence[int]]
"""A coefficient, a product such as "Sp(i) Sm(j)", and the sites of its indices."""


class Kronecker:
    """The operators of a `system.site` on so many sites, in NetKet's order of the states."""

    def __init__(self, site: dict[str, Any], n_sites: int) -> None:
        self.site, self.n_sites = site, n_sites
        self._n_modes = n_sites * (2 if site["kind"] == "electron" else 1)
        self._n_levels = round(2 * site.get("s", 0.5)) + site.get("n_max", 1)
        self.one = eye_array(self._n_levels**self._n_modes, format="csr")
        self.at = functools.cache(self._operators)

    def matrix(self, products: Iterable[Product]) -> csr_array:
        """Return their sum."""
        total = 0 * self.one
        for coefficient, text, sites in products:
            product = self.one
            for left, name, index in re.findall(r"(?:S\((\w)\)\.)?(\w+)\((\w)\)", text):
                here = self.at(sites["ijkl".index(index)])
                if left:
                    there = self.at(sites["ijkl".index(left)])
                    product = product @ sum(there[f"S{a}"] @ here[f"S{a}"] for a in "xyz")
                else:
                    product = product @ here[name]
            total = total + coefficient * product
        return csr_array(total)

    def in_sector(self, matrix: csr_array, **sector: float) -> csr_array:
        """Return the block for some keys of `[system]`."""
        names = {"total_sz": "Sz", "n_particles": "n", "n_fermions": "n"}
        sites, is_kept = [*map(self.at, range(self.n_sites))], np.ones(matrix.shape[0], bool)
        for key, value in sector.items():
            is_kept &= np.isclose(
                sum(each[names.get(key, key)] for each in sites).diagonal(), value
            )
        if not self.site.get("double_occupancy", True):
            is_kept &= sum(each["n_up"] @ each["n_down"] for each in sites).diagonal() == 0
        return matrix[is_kept][:, is_kept]

    def _on_mode(self, local: np.ndarray, mode: int, before: np.ndarray | None = None) -> csr_array:
        identity = np.eye(self._n_levels)
        factors = [identity if before is None else before] * mode + [local]
        factors += [identity] * (self._n_modes - mode - 1)
        return csr_array(functools.reduce(lambda a, b: kron(a, b, "csr"), map(csr_array, factors)))

    def _operators(self, i: int) -> dict[str, csr_array]:
        if self.site["kind"] == "spin":
            s = self.site.get("s", 0.5)
            m = s - np.arange(self._n_levels)
            up = self._on_mode(np.diag(np.sqrt(s * (s + 1) - m[1:] * (m[1:] + 1)), 1), i)
            found = _spin(up, self._on_mode(np.diag(m), i))
            return found | {a.upper(): 2 * found[f"S{a}"] for a in "xyz"} | {"n": up @ up.T}
        lowering = np.diag(np.sqrt(np.arange(1, self._n_levels)), 1)
        if self.site["kind"] == "boson":
            b = self._on_mode(lowering, i)
            return {"b": b, "bdag": b.T, "n": b.T @ b}
        c, *others = (
            self._on_mode(lowering, mode, np.diag([1, -1]))
            for mode in range(i, self._n_modes, self.n_sites)
        )
        if not others:
            return {"c": c, "cdag": c.T, "n": c.T @ c}
        down, up = c, others[0]
        n_down, n_up = down.T @ down, up.T @ up
        found = _spin(up.T @ down, (n_up - n_down) / 2) | {
            "n_up": n_up,
            "n_down": n_down,
            "n": n_up + n_down,
        }
        if not self.site.get("double_occupancy", True):
            down, up = down @ (self.one - n_up), up @ (self.one - n_down)
        return found | {"c_up": up, "cdag_up": up.T, "c_down": down, "cdag_down": down.T}


def _spin(up: csr_array, z: csr_array) -> dict[str, csr_array]:
    return {"Sp": up, "Sm": up.T, "Sx": (up + up.T) / 2, "Sy": (up - up.T) / 2j, "Sz": z}
