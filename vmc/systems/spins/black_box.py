"""A NetKet operator that is not made of terms. Its properties are read off random rows."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from vmc.errors import InputError
from vmc.operators.connected import ConnectedOperator
from vmc.operators.conversion import UsersOperator, as_terms
from vmc.operators.terms import Terms
from vmc.spaces.base import probe_states
from vmc.spaces.foreign import as_space
from vmc.spaces.spins import SpinSpace
from vmc.systems.spins.system import SpinSystem

NOT_HERMITIAN = "The operator from system.factory is not Hermitian, so it has no ground state."

_PROBE_ENTRIES = 2**24
# An operator may be in single precision.
_PRECISION = 1e-7


class Probed(NamedTuple):
    """Some rows of an operator."""

    x: np.ndarray
    others: np.ndarray
    elements: np.ndarray

    @property
    def is_off_diagonal(self) -> np.ndarray:
        """Whether each entry leads elsewhere, and is more than rounding."""
        sizes = np.abs(self.elements)
        return (sizes > 1e-12 * sizes.max(initial=0)) & (self.others != self.x[:, None]).any(axis=2)

    @property
    def sums(self) -> np.ndarray:
        """A fingerprint of each row. The order of its entries may differ between processes."""
        phases = np.exp(1j * self.others @ np.sqrt(np.arange(2, 2 + self.others.shape[2])))
        return (self.elements * phases).sum(axis=1)

    @property
    def digest(self) -> str:
        """A hash of all the rows."""
        return hashlib.sha256(self.sums.astype(np.complex64).tobytes()).hexdigest()

    def agrees_with(self, terms: Terms) -> bool:
        """Return whether some terms have the same rows."""
        theirs = Probed(*map(np.asarray, jax.jit(terms.connections)(self.x)))
        tolerance = _PRECISION * np.abs(self.elements).sum(axis=1).max()
        return bool(np.abs(theirs.sums - self.sums).max() <= tolerance)


def probed(operator: UsersOperator) -> Probed:
    """Return random rows of a discrete NetKet operator, if they are those of a Hamiltonian."""
    if not (hasattr(operator, "get_conn_padded") and hasattr(operator.hilbert, "states_at_index")):
        raise InputError(
            f"system.factory returned a {type(operator).__name__}. It must return vmc.Terms, or a "
            "NetKet operator on a discrete Hilbert space."
        )
    space, hamiltonian = as_space(operator.hilbert), ConnectedOperator(operator)
    n_probes = int(np.clip(_PROBE_ENTRIES // (space.size * max(operator.max_conn_size, 1)), 4, 64))
    connected = jax.jit(lambda x: hamiltonian.connections(x)[1:])
    x = np.asarray(probe_states(space, n_probes))
    rows = Probed(x, *map(np.asarray, connected(x)))
    if not np.all(space.contains(rows.others[rows.is_off_diagonal])):
        raise InputError(
            f"The operator from system.factory leads out of its Hilbert space, {operator.hilbert}: "
            "it does not conserve that sector. Remove the constraint from the space."
        )
    # Trust NetKet's yes. Its no can be wrong for terms that are Hermitian only in sum.
    if not (operator.is_hermitian or _is_hermitian(rows, connected)):
        raise InputError(NOT_HERMITIAN)
    return rows


def system_of(operator: UsersOperator, rows: Probed, is_coded: bool) -> SpinSystem:
    """Return the system, without a sign rule, a sector of its own or a symmetry."""
    x, others, elements = rows
    space, off_diagonal = as_space(operator.hilbert), rows.is_off_diagonal
    changed, hops, terms = others != x[:, None], elements[off_diagonal], as_terms(operator)
    is_pair = off_diagonal & (changed.sum(axis=2) == 2)
    is_exchange = is_pair & (others.sum(axis=2) == x.sum(axis=1)[:, None])

    def pairs(where: np.ndarray) -> np.ndarray:
        return np.unique(np.nonzero(changed[where])[1].reshape(-1, 2), axis=0)

    hopping = (np.abs(elements * off_diagonal)[..., None] * changed).sum(axis=1).mean(axis=0).max()
    diagonal = (elements * ~changed.any(axis=2)).sum(axis=1).real
    has_kernels = isinstance(space, SpinSpace) and terms is not None and rows.agrees_with(terms)
    return SpinSystem(
        description=f"NetKet operator on {operator.hilbert}",
        space=space,
        hamiltonian=terms if has_kernels else ConnectedOperator(operator),
        exchange_bonds=pairs(is_exchange),
        paired_bonds=pairs(is_pair & ~is_exchange),
        energy_scale=float(hopping + 3 * diagonal.std() / np.sqrt(space.size)) or 1.0,
        n_connected=int(np.ceil(off_diagonal.sum(axis=1).mean())),
        is_positive=bool(np.all((hops.real < 0) & (hops.imag == 0))),
        is_coded=is_coded,
        notes=["The operator is taken as it is: no sign rule, sector or symmetry is derived."],
        digest=rows.digest,
    )


def _is_hermitian(rows: Probed, connected: Callable[[np.ndarray], tuple[jax.Array, ...]]) -> bool:
    x, others, elements = rows
    if not elements.size:
        return True
    walkers, tolerance = np.arange(len(x)), 1e-10 * np.abs(elements).max()
    for slot in range(elements.shape[1]):
        target = np.where(elements[:, slot, None] != 0, others[walkers, slot], x)
        back, back_elements = map(np.asarray, connected(target))
        there = (elements * (others == target[:, None]).all(axis=2)).sum(axis=1)
        here = (back_elements * (back == x[:, None]).all(axis=2)).sum(axis=1)
        if np.abs(there - here.conj()).max() > tolerance:
            return False
    return True
