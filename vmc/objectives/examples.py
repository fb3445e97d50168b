"""Configurations with known amplitudes, and how well a wave function matches them."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from vmc.errors import InputError
from vmc.parallel import host_arrays
from vmc.parallel.communicator import Communicator
from vmc.spaces.base import Continuum, Space
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import values_of_sites
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.psi import Wavefunction


class Examples(NamedTuple):
    """Rows of data."""

    configurations: np.ndarray
    log_amplitudes: np.ndarray
    """Complex, in the physical basis, with any norm."""
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Examples":
        """Return some of the rows."""
        return Examples(*(column[rows] for column in self))

    def starts_like(self, earlier: "Examples") -> bool:
        """Return whether the first rows are those, but for rounding and a global phase."""
        first = self.take(slice(len(earlier.weights)))
        if not np.array_equal(first.configurations, earlier.configurations):
            return False
        ratios = np.exp(first.log_amplitudes - earlier.log_amplitudes)
        is_same_state = np.allclose(ratios, ratios[0], rtol=1e-4)
        return is_same_state and np.allclose(first.weights, earlier.weights)


class Source(Protocol):
    """Rows of data. All ranks must call its methods."""

    def refresh(self) -> int:
        """Take in what has been added, and return the number of rows."""

    def rows(self, indices: np.ndarray) -> Examples:
        """Return the rows with these rising indices."""

    def shard(self, indices: np.ndarray, size: int) -> Examples:
        """Return this rank's part of those rows, padded to `size` by rows without weight."""


def refuse_rows(is_bad: np.ndarray, where: str, first_row: int, cause: str) -> None:
    """Raise an error that names the first bad row, if there is one."""
    if len(bad := np.flatnonzero(is_bad.reshape(len(is_bad), -1).any(axis=1))):
        raise InputError(f"{where}, row {first_row + bad[0]}: {cause}.")


def checked_configurations(
    x: ArrayLike, space: Space, where: str, first_row: int = 0
) -> np.ndarray:
    """Return configurations in the type of the space's walkers, if they all lie in it."""
    x = np.asarray(x)
    if x.ndim != 2 or x.shape[1] != space.size or x.dtype.kind not in "biuf" or not len(x):
        raise InputError(
            f"{where} has the wrong shape or type, {x.dtype} {list(x.shape)}. It must hold real "
            f"numbers, [rows, {space.size}]."
        )
    refuse_rows(~np.isfinite(x), where, first_row, "it holds NaN or infinity")
    if isinstance(space, SpinSpace):
        refuse_rows(abs(x) != 1, where, first_row, "spins must be +1 and -1, not 0 and 1 or others")
    elif isinstance(space, FermionSpace):
        refuse_rows((x != 0) & (x != 1), where, first_row, "occupations must be 0 and 1")
    elif not isinstance(space, Continuum):
        levels = values_of_sites(space)
        is_level = np.column_stack([np.isin(x[:, i], allowed) for i, allowed in enumerate(levels)])
        refuse_rows(~is_level, where, first_row, "a site has a value that the space lacks")
    x = x.astype(jax.eval_shape(space.random_state, jax.random.key(0)).dtype)
    is_inside = np.asarray(space.contains(jax.device_put(x)))
    refuse_rows(~is_inside, where, first_row, "it is outside the system's sector")
    return x


@jax.jit
def _log_psi(psi: Wavefunction, x: Array) -> Array:
    return psi.log_amplitudes(x) + 1j * jax.numpy.angle(psi.sign(x))


_joined = jax.jit(Communicator.concatenate)


def predict(psi: Wavefunction, x: np.ndarray, comm: Communicator) -> np.ndarray:
    """Return log psi in the physical basis for rows that all ranks hold."""
    # Few lengths mean few compilations.
    mine = comm.shard(2 ** (len(x) - 1).bit_length()).indices
    return np.asarray(_joined(comm, _log_psi(psi, x[np.minimum(mine, len(x) - 1)])))[: len(x)]


def scores(
    psi: Wavefunction, source: Source, rows: np.ndarray, size: int, comm: Communicator
) -> dict[str, float]:
    """Return the loss of a fit over the rows, and the fidelity of psi restricted to them.

    It takes `size` of them at a time.
    """
    sums, logs, origin, size = np.zeros(4, complex), np.full(3, -1e300), None, min(size, len(rows))
    for start in range(0, len(rows), size):
        x, labels, weights = source.shard(rows[start : start + size], size)
        found = np.asarray(_log_psi(psi, x))
        if origin is None:
            (origin,) = comm.world.largest((found - labels)[0].real)
        real, imag = (found - labels).real - origin, (found - labels).imag
        sums += np.array([np.ones(len(x)), real, real**2, np.exp(1j * imag)]) @ weights
        terms = np.array([found + labels.conj(), 2 * found.real, 2 * labels.real])
        logs = logsumexp(np.column_stack([logs, terms[:, weights > 0]]), axis=1)
    peaks = np.array(comm.world.largest(*logs.real))
    sums = host_arrays.summed(comm.world, np.append(sums, np.exp(logs - peaks)))
    _, mean, square, phase = sums[:4] / sums[0]
    overlap, ours, theirs = peaks + np.log(np.abs(sums[4:]))
    loss = (square - mean**2).real + 2 * (1 - abs(phase))
    return {"loss": max(float(loss), 0), "fidelity": float(np.exp(2 * overlap - ours - theirs))}
