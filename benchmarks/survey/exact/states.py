"""Models on sites, and their exact states: levels, evolved states and steady states."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import null_space
from scipy.sparse import csr_array

from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.labels import Label, states_with
from benchmarks.survey.exact.sites import Product, Sites
from benchmarks.survey.exact.spectra import lowest_levels


class Geometry(NamedTuple):
    """What a `system.lattice` says about its sites. An edge list has only bonds."""

    bonds: Sequence[tuple[int, int]] = ()
    positions: np.ndarray | None = None
    """Cartesian, [sites, axes]."""
    angles: Sequence[float] = ()
    """Of each bond, to the x axis."""
    distances: np.ndarray | None = None
    """Between all sites, by the shortest way."""
    steps: np.ndarray | None = None
    """The shortest momenta that the lattice resolves."""


@dataclass(frozen=True, eq=False)
class State:
    """What one member, point or time of a run should be."""

    kind: Literal["level", "evolved", "steady"]
    basis: Basis
    geometry: Geometry
    vectors: np.ndarray
    """The columns span a level. For a steady state they are W, with rho = W W^H."""
    energy: float
    span: float
    """The way from the lowest level to the mean of the spectrum."""
    mean_energy: float = 0.0
    """The V-score's E_infinity."""
    parts: Mapping[str, Sequence[Product]] = field(default_factory=dict)
    """The parts of the energy, for SU(2) walkers."""
    reference: np.ndarray | None = None
    """The state that `measure.fidelity_with` names."""

    @property
    def sites(self) -> Sites:
        """The sites of the basis."""
        return self.basis.sites

    def between(self, products: Iterable[Product]) -> np.ndarray:
        """Return <a|A|b> for the states of the level, or Tr rho A as a 1 x 1 matrix."""
        total = np.zeros((self.vectors.shape[1],) * 2, complex)
        for rows, columns, values in self.basis.elements(products, self._support):
            left, right = (self.vectors.take(each, axis=0) for each in (rows, columns))
            total += left.conj().T @ (values[:, None] * right)
        return total.trace()[None, None] if self.kind == "steady" else total

    def on_sites(self, text: str) -> np.ndarray:
        """Return those matrices for a product over i, [sites, a, b]."""
        return np.array([self.between([(1, text, [i])]) for i in range(self.sites.count)])

    def on_pairs(self, *texts: str) -> np.ndarray:
        """Return them for a sum of products over i and j, whose adjoint exchanges i and j."""
        if texts not in self._pairs:
            self._pairs[texts] = hermitian(
                self.sites.count, lambda i, j: self.between((1, text, (i, j)) for text in texts)
            )
        return self._pairs[texts]

    @functools.cached_property
    def _pairs(self) -> dict[tuple[str, ...], np.ndarray]:
        return {}

    @functools.cached_property
    def _support(self) -> np.ndarray:
        # Outside the level's own sectors, only rounding is left.
        return np.flatnonzero(abs(self.vectors).max(axis=1) > 1e-14).astype(np.int32)


def hermitian(size: int, entry: Callable[[int, int], np.ndarray]) -> np.ndarray:
    """Return the matrices `entry(i, j)`, [i, j, a, b], where `entry(j, i)` is the adjoint."""
    found = {}
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        found[i, j] = entry(i, j)
        found[j, i] = found[i, j].conj().T
    return np.array([[found[i, j] for j in range(size)] for i in range(size)])


@dataclass(frozen=True, eq=False)
class Model:
    """A Hamiltonian in a sector."""

    basis: Basis
    matrix: csr_array
    geometry: Geometry = field(default_factory=Geometry)
    products: Sequence[Product] = ()

    @classmethod
    def of(
        cls, basis: Basis, products: Sequence[Product], geometry: Geometry | None = None
    ) -> "Model":
        """Return the model whose Hamiltonian is a sum of products."""
        return cls(basis, basis.matrix(products), geometry or Geometry(), products)

    def lowest(self, count: int = 1, labels: Sequence[Label] = ()) -> list[State]:
        """Return the lowest states that have these labels, whatever their other labels are."""
        if labels:
            sector = states_with(labels)
            found = lowest_levels(csr_array(sector.conj().T @ self.matrix @ sector), count)
            levels = [(energy, sector @ vectors) for energy, vectors in found]
        else:
            levels = [*lowest_levels(self.matrix, count)]
        mean = float(self.matrix.diagonal().real.mean())
        span = mean - levels[0][0]
        if self.basis.sites.kind == "spin":
            mean = self.basis.sites.mean_over_all_sectors(self.products)
        return [
            State("level", self.basis, self.geometry, vectors, energy, span, mean)
            for energy, vectors in levels
        ]

    def evolved(
        self, start: np.ndarray, times: np.ndarray, ramp_from: "Model | None" = None
    ) -> list[State]:
        """Return psi(t) under this Hamiltonian, or under a linear ramp that ends at it."""
        first, span = (ramp_from or self).matrix, self.lowest()[0].span

        def applied(time: float, psi: np.ndarray) -> np.ndarray:
            share = time / times[-1]
            return (1 - share) * (first @ psi) + share * (self.matrix @ psi)

        path = solve_ivp(
            lambda time, psi: -1j * applied(time, psi),
            (0, times[-1]),
            start.astype(complex),
            "DOP853",
            times,
            rtol=1e-9,
            atol=1e-11,
        ).y.T
        energies = [np.vdot(psi, applied(t, psi)).real for t, psi in zip(times, path, strict=True)]
        return [
            State("evolved", self.basis, self.geometry, psi[:, None], energy, span)
            for psi, energy in zip(path, energies, strict=True)
        ]

    def steady(self, jumps: Iterable[Product]) -> State:
        """Return the one rho with -i [H, rho] + sum (J rho J^H - {J^H J, rho} / 2) = 0."""
        h, one = self.matrix.toarray(), np.eye(len(self.basis))
        # On rho's entries row by row, A rho B is the Kronecker product of A and B^T.
        lindbladian = -1j * (np.kron(h, one) - np.kron(one, h.T))
        for jump in (self.basis.matrix([each]).toarray() for each in jumps):
            loss = jump.conj().T @ jump
            lindbladian += np.kron(jump, jump.conj())
            lindbladian -= (np.kron(loss, one) + np.kron(one, loss.T)) / 2
        (rho,) = null_space(lindbladian).T.reshape(-1, *h.shape)
        rho = rho / rho.trace()
        weights, vectors = np.linalg.eigh(rho)
        root, energy = vectors * np.sqrt(abs(weights)), float((rho @ h).trace().real)
        return State("steady", self.basis, self.geometry, root, energy, self.lowest()[0].span)
