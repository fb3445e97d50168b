"""Estimators of observables, in Pauli matrices and the physical basis.

They act on the first `n_sites` sites, which for a density matrix are those of its row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.passes import OfTheStateItself, SampleRows
from vmc.operators.base import Operator
from vmc.operators.rows import Rows
from vmc.operators.terms import Terms
from vmc.wavefunction.psi import Wavefunction


def fixed() -> Any:
    """Declare a field that jit compiles for."""
    return struct.field(pytree_node=False)


def one_for_each_name(estimator: Any, blocks: Blocks) -> dict[str, Json]:
    """Return the `results` of an estimator whose names are those of its channels."""
    found = blocks.estimates()
    return {name: found[i] for i, name in enumerate(estimator.names)}


class Magnetization(struct.PyTreeNode):
    """The mean over the sites of sigma^x, sigma^y and sigma^z."""

    n_sites: int = fixed()
    names = ("magnetization_x", "magnetization_y", "magnetization_z")
    diagonal_names = ("magnetization_z",)
    n_channels = 3
    results = one_for_each_name

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        spins = rows.x[:, : self.n_sites].astype(float)
        sites = np.column_stack([np.arange(self.n_sites), np.full(self.n_sites, -1)])
        ratios = psi.flip_ratios(rows.x, sites.astype(np.int32), jnp.ones(spins.shape, bool))
        # <x| sigma^y |-x> = -i x
        return jnp.stack([ratios.real, spins * ratios.imag, spins], axis=2).mean(axis=1)


@dataclass(frozen=True, eq=False)
class Waves:
    """What turns a matrix of correlations into a structure factor."""

    positions: np.ndarray
    momenta: np.ndarray
    is_counted: np.ndarray
    """Whether each site has the operator, and so is one of the N."""

    @cached_property
    def parts(self) -> np.ndarray:
        """The real and the imaginary part of exp(i q . r) / sqrt N, [2, momenta, sites]."""
        angles = self.momenta @ self.positions.T
        return np.stack([np.cos(angles), np.sin(angles)]) / np.sqrt(self.is_counted.sum())

    @property
    def labels(self) -> dict[str, Json]:
        """What a result needs beside its values."""
        return {"q": self.momenta.tolist()}

    def at(self, momenta: np.ndarray) -> "Waves":
        """Return the waves of other momenta."""
        return replace(self, momenta=momenta)

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Return (1/N) sum_ij exp(i q . (r_i - r_j)) times a Hermitian matrix."""
        cosines, sines = parts = self.parts
        even = (parts @ matrix.real * parts).sum(axis=(0, 2))
        if np.isrealobj(matrix):
            return even
        return even + 2 * (cosines @ matrix.imag * sines).sum(axis=1)


class Correlations(struct.PyTreeNode):
    """<sigma_i . sigma_j> for all pairs of spins one half."""

    n_sites: int = fixed()

    @property
    def n_channels(self) -> int:
        """One for each pair i < j."""
        return max(1, self.n_sites * (self.n_sites - 1) // 2)

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        """sigma_i . sigma_j is twice the exchange of the two spins, less 1."""
        pairs = np.column_stack(np.triu_indices(self.n_sites, 1)).astype(np.int32)
        differ = rows.x[:, pairs[:, 0]] != rows.x[:, pairs[:, 1]]
        return jnp.where(differ, 2 * psi.flip_ratios(rows.x, pairs, differ).real - 1, 1)

    def matrix(self, means: np.ndarray) -> np.ndarray:
        """Return the whole matrix from the channels' means."""
        upper = 1.5 * np.eye(self.n_sites)
        upper[np.triu_indices(self.n_sites, 1)] = means
        return upper + upper.T


class VScore(struct.PyTreeNode, OfTheStateItself):
    """N Var(E) / (E - E_infinity)^2, as in Wu et al., Science 386, 296 (2024)."""

    n_particles: int = fixed()
    mean_energy: float = fixed()
    names = ("v_score",)
    n_channels = 3

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        excess = rows.energies - self.mean_energy
        return jnp.column_stack([excess.real, excess.imag, jnp.abs(excess) ** 2])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        def score(means: np.ndarray) -> float:
            real, imag, square = means
            return self.n_particles * max(square - real**2 - imag**2, 0) / real**2

        return {"v_score": blocks.estimate(score)}


class Expectation(struct.PyTreeNode):
    """The mean of a user's operator."""

    names: tuple[str] = fixed()
    operator: Operator = fixed()
    is_hermitian: bool = fixed()
    rows: Rows | None = None
    """Those of terms. As arguments, other coefficients need no compiling."""
    n_channels = 2

    @classmethod
    def of(cls, name: str, operator: Operator, is_hermitian: bool) -> "Expectation":
        """Return the estimator of any operator."""
        rows = operator.rows if isinstance(operator, Terms) else None
        return cls((name,), operator, is_hermitian, rows)

    @property
    def diagonal_names(self) -> tuple[str, ...]:
        """Its name, if the operator is known to be diagonal."""
        is_diagonal = isinstance(self.operator, Terms) and all(self.operator.rows.are_diagonal)
        return self.names if is_diagonal else ()

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        values = (self.rows or self.operator).local_values(psi, rows.x)
        return jnp.column_stack([values.real, values.imag]).astype(float)

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return the real part, with the imaginary one beside it unless that must vanish."""
        imaginary = {} if self.is_hermitian else {"imaginary": blocks.estimate(lambda m: m[1])}
        return {self.names[0]: blocks.estimate(lambda means: means[0]) | imaginary}
