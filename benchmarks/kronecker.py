"""Matrices of terms from Kronecker products. They share no code with the engine."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

Product = tuple[complex, str, Sequence[int]]
"""A coefficient, a product such as "Sp(i) Sm(j)", and the sites of its indices from i on."""


class Kronecker:
    """The operators of a `system.site` on so many sites, in NetKet's order of the states.

    A list of sites repeats. The up modes of electrons come after the first modes of all sites.
    """

    def __init__(self, site: dict[str, Any] | list[dict[str, Any]], n_sites: int) -> None:
        cell = site if isinstance(site, list) else [site]
        self.sites, self.n_sites = cell * (n_sites // len(cell)), n_sites
        electrons = [i for i, each in enumerate(self.sites) if each["kind"] == "electron"]
        self.owners = [*range(n_sites), *electrons]
        """The site of each mode."""
        self._modes = [self.sites[i] for i in self.owners]
        self.n_levels = [round(2 * m.get("s", 0.5)) + m.get("n_max", 1) for m in self._modes]
        self.one = eye_array(math.prod(self.n_levels), format="csr")
        self.at = functools.cache(lambda i: self._operators(i) | {"I": self.one})

    def matrix(self, products: Iterable[Product]) -> csr_array:
        """Return their sum."""
        total = 0 * self.one
        for coefficient, text, sites in products:
            product = self.one
            for left, name, index in re.findall(r"(?:S\((\w)\)\.)?(\w+)\((\w)\)", text):
                here = self.at(sites["ijklmn".index(index)])
                if left:
                    there = self.at(sites["ijklmn".index(left)])
                    product = product @ sum(there[f"S{a}"] @ here[f"S{a}"] for a in "xyz")
                else:
                    product = product @ here[name]
            total = total + coefficient * product
        return csr_array(total)

    def is_in_sector(self, **sector: float) -> np.ndarray:
        """Return which states have these keys of `[system]`, and no forbidden pair."""
        names = {"total_sz": "Sz", "n_particles": "n", "n_fermions": "n"}
        kinds = {"n_particles": ["boson"], "n_fermions": ["fermion", "electron"]}
        is_kept = np.ones(self.one.shape[0], bool)
        for key, value in sector.items():
            sites = (i for i, s in enumerate(self.sites) if s["kind"] in kinds.get(key, s["kind"]))
            total = sum(self.at(i).get(names.get(key, key), 0 * self.one) for i in sites)
            is_kept &= np.isclose(total.diagonal(), value)
        for i, site in enumerate(self.sites):
            if not site.get("double_occupancy", True):
                is_kept &= (self.at(i)["n_up"] @ self.at(i)["n_down"]).diagonal() == 0
        return is_kept

    def in_sector(self, matrix: csr_array, **sector: float) -> csr_array:
        """Return the block for some keys of `[system]`."""
        is_kept = self.is_in_sector(**sector)
        return matrix[is_kept][:, is_kept]

    def _on_mode(self, local: np.ndarray, mode: int, is_odd: bool = False) -> csr_array:
        factors = [np.eye(count) for count in self.n_levels]
        for before, site in enumerate(self._modes[:mode] if is_odd else ()):
            if site["kind"] in ("fermion", "electron"):
                factors[before] = np.diag([1, -1])
        factors[mode] = local
        return csr_array(functools.reduce(lambda a, b: kron(a, b, "csr"), map(csr_array, factors)))

    def _operators(self, i: int) -> dict[str, csr_array]:
        site, n_levels = self.sites[i], self.n_levels[i]
        if site["kind"] == "spin":
            s = site.get("s", 0.5)
            m = s - np.arange(n_levels)
            up = self._on_mode(np.diag(np.sqrt(s * (s + 1) - m[1:] * (m[1:] + 1)), 1), i)
            found = _spin(up, self._on_mode(np.diag(m), i))
            return found | {a.upper(): 2 * found[f"S{a}"] for a in "xyz"} | {"n": up @ up.T}
        lowering = np.diag(np.sqrt(np.arange(1, n_levels)), 1)
        if site["kind"] == "boson":
            b = self._on_mode(lowering, i)
            return {"b": b, "bdag": b.T, "n": b.T @ b}
        modes = (mode for mode, owner in enumerate(self.owners) if owner == i)
        c, *others = (self._on_mode(lowering, mode, is_odd=True) for mode in modes)
        if not others:
            return {"c": c, "cdag": c.T, "n": c.T @ c}
        down, up = c, others[0]
        n_down, n_up = down.T @ down, up.T @ up
        found = _spin(up.T @ down, (n_up - n_down) / 2) | {
            "n_up": n_up,
            "n_down": n_down,
            "n": n_up + n_down,
        }
        if not site.get("double_occupancy", True):
            down, up = down @ (self.one - n_up), up @ (self.one - n_down)
        return found | {"c_up": up, "cdag_up": up.T, "c_down": down, "cdag_down": down.T}


def _spin(up: csr_array, z: csr_array) -> dict[str, csr_array]:
    return {"Sp": up, "Sm": up.T, "Sx": (up + up.T) / 2, "Sy": (up - up.T) / 2j, "Sz": z}
