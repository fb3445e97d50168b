"""Poles and weights from K c = omega G c, with errors by a jackknife of the whole solve.

With c^H G c = 1, a pole's weight is |(G c)_0|^2, where state 0 is A_q psi. The weights add up to
G_00, and their first moment is K_00, whatever the basis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from vmc.io.text import Json

# A direction of G counts if its eigenvalue is so many errors above 0, and above this rounding.
_ERRORS_OF_A_DIRECTION, _ROUNDING = 4.0, 1e-9
# Two poles that lie within so many errors share their weight by chance, and so count as one.
_ERRORS_BETWEEN_POLES = 3.0
_ERRORS_OF_A_WEIGHT = 2.0
# The basis last grew from this share of its size.
_EARLIER_SHARE = 2 / 3


class Pencil(NamedTuple):
    """G and K of a momentum, [1 + blocks, states, states]: of all samples, then less a block."""

    overlaps: np.ndarray
    energies: np.ndarray
    shares: np.ndarray
    """The share of each block in the samples. An exact sum has none."""

    def error(self, values: np.ndarray) -> np.ndarray:
        """Return that of values [1 + blocks, ...] by the jackknife."""
        count = len(self.shares)
        parts = (values[1:] - values[0]).T * (1 - self.shares)
        return np.sqrt((np.abs(parts) ** 2).sum(axis=-1).T * count / max(count - 1, 1))

    def estimate(self, values: np.ndarray) -> dict[str, Json]:
        """Return an entry of result.json."""
        return {"mean": values[0].real.tolist(), "error": self.error(values.real).tolist()}

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Pencil":
        """Return the pencil with both matrices changed alike."""
        return Pencil(change(self.overlaps), change(self.energies), self.shares)

    def within(self, columns: np.ndarray) -> "Pencil":
        """Return the pencil of some sums of its states, [..., states, sums]."""
        return self.mapped(lambda matrix: _adjoint(columns) @ matrix @ columns)

    def first(self, count: int) -> "Pencil":
        """Return the pencil of a smaller basis."""
        return self.mapped(lambda matrix: matrix[:, :count, :count])


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-1, -2)


def without_psi(pencil: Pencil) -> Pencil:
    """Project state 0, which is psi, out of the others, and count the energies from its own."""
    norms = pencil.overlaps[:, :1, :1].real
    energies = pencil.energies - pencil.energies[:, :1, :1].real / norms * pencil.overlaps
    count = pencil.overlaps.shape[1] - 1
    identity = np.broadcast_to(np.eye(count), (len(norms), count, count))
    columns = np.concatenate([-pencil.overlaps[:, :1, 1:] / norms, identity], axis=1)
    return pencil._replace(energies=energies).within(columns).mapped(lambda m: m / norms)


def _above_the_noise(pencil: Pencil) -> Pencil:
    """Return the pencil of state 0, and of the directions beside it that the samples resolve."""
    if not len(pencil.shares):
        return pencil
    sizes = np.sqrt(pencil.overlaps[0].diagonal().real.clip(0))
    others = np.eye(len(sizes))[:, 1:][:, sizes[1:] > np.sqrt(_ROUNDING) * sizes.max()]
    others = others / (sizes @ others) + 0j
    others[0] = -(pencil.overlaps[0, 0] @ others) / sizes[0] ** 2
    overlaps = others.conj().T @ pencil.overlaps @ others
    values, vectors = np.linalg.eigh(overlaps[0])
    errors = pencil.error((vectors.conj() * (overlaps @ vectors)).sum(axis=1).real)
    is_kept = values > np.maximum(_ERRORS_OF_A_DIRECTION * errors, _ROUNDING)
    directions = others @ vectors[:, is_kept] / np.sqrt(values[is_kept])
    return pencil.within(np.column_stack([np.eye(len(sizes))[0], directions]))


def _solved(pencil: Pencil) -> tuple[np.ndarray, np.ndarray]:
    """Return poles and weights, [1 + blocks, poles]. A pole is followed by its eigenvector."""
    sizes, turns = np.linalg.eigh(pencil.overlaps)
    roots = turns / np.sqrt(sizes.clip(_ROUNDING * sizes[:, -1:]))[:, None]
    energies = pencil.within(roots).energies
    poles, vectors = np.linalg.eigh((energies + _adjoint(energies)) / 2)
    # The sampled K as it is has no noise in an exact eigenstate. Its Hermitian part has, which
    # pushes the low poles down. So the rest of K is put back, to second order.
    rest = np.abs(_adjoint(vectors) @ (energies - _adjoint(energies)) @ vectors / 2) ** 2
    gaps = poles[:, None] - poles[:, :, None]
    poles = poles + (rest * gaps / np.maximum(gaps**2 + rest, np.finfo(float).tiny)).sum(axis=2)
    vectors = roots @ vectors
    weights = np.abs(pencil.overlaps[:, :1] @ vectors)[:, 0] ** 2
    likeness = np.abs((pencil.overlaps[0] @ vectors[0]).conj().T @ vectors)
    order = np.array([linear_sum_assignment(each, maximize=True)[1] for each in likeness])
    return np.take_along_axis(poles, order, 1), np.take_along_axis(weights, order, 1)


class Limits(NamedTuple):
    """What cannot be told from nothing."""

    weight: float
    """So much may come from what psi has of other states than the ground state."""
    rounding: float
    """Of a weight."""
    gap: float
    """The rounding of a pole."""


def _poles(pencil: Pencil, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    """Return those from the first on whose weight is beyond doubt, [1 + blocks, poles] each."""
    poles, weights = _solved(pencil)
    poles, weights = (each[:, np.argsort(poles[0])] for each in (poles, weights))
    errors = pencil.error(poles)
    gaps = limits.gap + _ERRORS_BETWEEN_POLES * np.minimum(errors[1:], errors[:-1])
    firsts = np.flatnonzero(np.append(True, np.diff(poles[0]) > gaps))
    weights, moments = (np.add.reduceat(each, firsts, 1) for each in (weights, weights * poles))
    # A rich basis also holds low states of other symmetries, which A cannot reach.
    is_sure = weights[0] > np.maximum(limits.weight, _ERRORS_OF_A_WEIGHT * pencil.error(weights))
    is_kept = (np.cumsum(is_sure) > 0) & (weights[0] > limits.rounding)
    return moments[:, is_kept] / weights[:, is_kept], weights[:, is_kept]


def spectrum_of(
    pencil: Pencil, limits: Limits, is_complete: bool = False, energy_error: float = 0.0
) -> dict[str, Json]:
    """Return a momentum's entry of result.json.

    Args:
        energy_error: That of the energy from which the poles count, if other samples gave it.
    """
    weight, moment = (each[:, 0, 0].real for each in pencil[:2])
    poles = weights = np.zeros((len(weight), 0))
    moved, size = np.zeros(len(weight)), pencil.overlaps.shape[1]
    if weight[0] > max(limits.weight, limits.rounding):
        poles, weights = _poles(resolved := _above_the_noise(pencil), limits)
        size = resolved.overlaps.shape[1]
    if poles.size and not is_complete:
        count = max(round(_EARLIER_SHARE * pencil.overlaps.shape[1]), 1)
        earlier, _ = _poles(_above_the_noise(pencil.first(count)), limits)
        moved = poles[:, 0] - earlier[:, 0] if earlier.size else poles[:, 0]
    errors = np.hypot(pencil.error(poles), energy_error).tolist()
    return {
        "poles": pencil.estimate(poles) | {"error": errors},
        "weights": pencil.estimate(weights),
        "moved": pencil.estimate(moved),
        "sum_rules": {
            "weight": pencil.estimate(weight),
            "first_moment": pencil.estimate(moment),
            "weight_of_the_poles": float(weights[0].sum()),
            "first_moment_of_the_poles": float(weights[0] @ poles[0]),
        },
        "n_directions": size if poles.size else 0,
    }
