"""Many sums of terms in one pass: correlations of spins and densities, hopping and pairing."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure import passes
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import Waves, fixed
from vmc.operators.rows import Rows, String
from vmc.operators.sites import Sites
from vmc.operators.terms import Terms, require_few_strings
from vmc.wavefunction.psi import Wavefunction

Results = Callable[[Blocks], dict[str, Json]]


class Bundle(struct.PyTreeNode):
    """Hermitian operators that share their ratios of amplitudes, and what their means give."""

    rows: Rows
    n_channels: int = fixed()
    names: tuple[str, ...] = fixed()
    results: Any = fixed()
    """`Results`"""

    @property
    def diagonal_names(self) -> tuple[str, ...]:
        """All names if all operators are diagonal, or else those that have one operator each."""
        flags = self.rows.are_diagonal
        flags = flags if len(flags) == len(self.names) else [all(flags)] * len(self.names)
        return tuple(itertools.compress(self.names, flags))

    def channels(self, psi: Wavefunction, rows: passes.SampleRows) -> Array:
        return self.rows.local_values_of_each(psi, rows.x).real


def _bundle(
    sites: Sites, operators: Iterable[dict[String, complex]], names: Sequence[str], results: Results
) -> Bundle:
    listed = [*operators]
    rows = Rows.of(sites.zero.n_sites, sites.levels, listed)
    return Bundle(rows, len(listed), tuple(names), results)


def _on_rows(
    sites: Sites, product: Callable[..., Terms], rows: Sequence[Sequence[int]]
) -> Iterable[dict[String, complex]]:
    """Yield `product(few, *row)` for each row of sites. It is worked out once for each pattern."""
    few = Sites(sites.kind, len(rows[0]), s=sites.s, n_max=sites.n_max)
    patterns: dict[object, Terms] = {}
    require_few_strings(len(rows) * len(product(few, *range(few.n_sites)).strings))
    for row in rows:
        if (pattern := tuple(map(row.index, row))) not in patterns:
            patterns[pattern] = product(few, *pattern)
        yield dict(patterns[pattern].moved(sites.modes(row)))


def _upper(size: int) -> list[tuple[int, int]]:
    return [*itertools.combinations_with_replacement(range(size), 2)]


def _matrix(upper: np.ndarray, sign: int = 1) -> np.ndarray:
    """Return the symmetric or antisymmetric matrix with an upper triangle."""
    matrix = np.zeros((size := math.isqrt(2 * len(upper)), size))
    matrix[np.triu_indices(size)] = upper
    return matrix + sign * np.triu(matrix, 1).T


def magnetization(sites: Sites) -> Bundle:
    """Return the mean over the sites of 2 S."""
    names, every = [f"magnetization_{axis}" for axis in "xyz"], range(sites.n_sites)
    totals = (
        sites.zero.like(s for i in every for s in sites.operator(f"S{a}", i).strings.items())
        for a in "xyz"
    )

    def results(blocks: Blocks) -> dict[str, Json]:
        found = blocks.estimates(lambda means: 2 * means / sites.n_sites)
        return dict(zip(names, found, strict=True))

    return _bundle(sites, (total.strings for total in totals), names, results)


def density(sites: Sites) -> Bundle:
    """Return <n_i>."""
    numbers = (sites.n(i).strings for i in range(sites.n_sites))
    return _bundle(sites, numbers, ["density"], lambda blocks: {"density": blocks.estimate()})


def _pairs(
    sites: Sites, product: Callable[..., Terms], name: str | None, waves: Waves | None
) -> Bundle:
    def results(blocks: Blocks) -> dict[str, Json]:
        matrix = {name: blocks.estimate(_matrix)} if name else {}
        return matrix | (waves.results(blocks, _matrix) if waves else {})

    names = [*filter(None, (name, waves.name if waves else None))]
    return _bundle(sites, _on_rows(sites, product, _upper(sites.n_sites)), names, results)


def spin_correlations(sites: Sites, name: str | None, waves: Waves | None) -> Bundle:
    """Return <sigma_i . sigma_j> with sigma = 2 S under a name, its Fourier transform, or both."""
    return _pairs(sites, lambda few, i, j: 4 * few.operator("SS", i, j), name, waves)


def density_correlations(sites: Sites, name: str | None, waves: Waves | None) -> Bundle:
    """Return <n_i n_j> under a name, its Fourier transform, or both."""
    return _pairs(sites, lambda few, i, j: few.n(i) @ few.n(j), name, waves)


def _hermitian_parts(
    sites: Sites, product: Callable[..., Terms], rows: Sequence[Sequence[int]]
) -> Iterable[dict[String, complex]]:
    """Yield the real parts of all products, and then the imaginary ones."""
    for factor in (0.5, -0.5j):
        yield from _on_rows(sites, lambda *row, c=factor: (a := c * product(*row)) + a.H, rows)


def _complex_matrix(blocks: Blocks) -> dict[str, Json]:
    imaginary = blocks.estimate(lambda means: _matrix(np.split(means, 2)[1], -1))
    return blocks.estimate(lambda means: _matrix(np.split(means, 2)[0])) | {"imaginary": imaginary}


def one_body(sites: Sites) -> Bundle:
    """Return <c_i^+ c_j>, summed over the spin."""
    pairs = {"boson": [("bdag", "b")], "fermion": [("cdag", "c")]}.get(sites.kind)

    def hop(few: Sites, i: int, j: int) -> Terms:
        names = pairs or [("cdag_up", "c_up"), ("cdag_down", "c_down")]
        return sum((few.operator(a, i) @ few.operator(b, j) for a, b in names), few.zero)

    operators = _hermitian_parts(sites, hop, _upper(sites.n_sites))
    return _bundle(sites, operators, ["one_body"], lambda b: {"one_body": _complex_matrix(b)})


def pairing(
    sites: Sites, bonds: np.ndarray, signs: np.ndarray, d_wave: np.ndarray | None
) -> Bundle:
    """Return <D_a^+ D_b> for singlets D = (c_i,up c_j,down - c_i,down c_j,up) / sqrt 2 on bonds.

    A singlet across an antiperiodic boundary takes the sign -1.
    The sum over a and b, by the sites, is the s part. The d part has a form factor for each bond.
    """

    def singlet(few: Sites, i: int, j: int) -> Terms:
        return (few.c_up(i) @ few.c_down(j) - few.c_down(i) @ few.c_up(j)) / math.sqrt(2)

    def product(few: Sites, *row: int) -> Terms:
        return singlet(few, *row[:2]).H @ singlet(few, *row[2:])

    forms = {"pairing_s": np.ones(len(bonds))} | ({} if d_wave is None else {"pairing_d": d_wave})

    def results(blocks: Blocks) -> dict[str, Json]:
        def part(form: np.ndarray) -> dict[str, Json]:
            return blocks.estimate(
                lambda m: form @ _matrix(np.split(m, 2)[0]) @ form / sites.n_sites
            )

        whole = _complex_matrix(blocks) | {"bonds": bonds.tolist()}
        return {"pairing": whole} | {name: part(form) for name, form in forms.items()}

    require_few_strings(16 * len(bonds) ** 2)
    rows = [[*bonds[a].tolist(), *bonds[b].tolist()] for a, b in _upper(len(bonds))]
    both_signs = itertools.cycle(signs[a] * signs[b] for a, b in _upper(len(bonds)))
    signed = (
        {string: sign * weight for string, weight in part.items()}
        for part, sign in zip(_hermitian_parts(sites, product, rows), both_signs, strict=False)
    )
    return _bundle(sites, signed, ["pairing", *forms], results)
