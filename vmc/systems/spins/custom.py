"""A system from a user's NetKet operator. Its properties are read off random configurations."""

import hashlib
from collections.abc import Callable
from typing import ClassVar

import jax
import numpy as np

from vmc.config.fields import Factory
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.io.text import Json
from vmc.operators.connected import ConnectedOperator
from vmc.operators.conversion import UsersOperator, as_pauli_sum
from vmc.spaces.base import probe_states
from vmc.spaces.foreign import as_space
from vmc.spaces.spins import SpinSpace
from vmc.systems.kinds import Contents, Sources, SystemKind
from vmc.systems.spins.system import SpinSystem

_PROBE_ENTRIES = 2**24


class PythonSystemKind(SystemKind):
    """Any discrete NetKet operator."""

    energy_unit: ClassVar = "that of the operator"

    factory: Factory
    args: dict[str, Json] | None = None

    def build(self, contents: Contents | None, sources: Sources) -> SpinSystem:
        return from_netket(call_factory(self.factory, sources[self.factory], self.args or {}, {}))


def from_netket(operator: UsersOperator) -> SpinSystem:
    """Return the system whose Hamiltonian is a discrete NetKet operator."""
    if not (hasattr(operator, "get_conn_padded") and hasattr(operator.hilbert, "states_at_index")):
        raise InputError(
            f"system.factory returned a {type(operator).__name__}. It must return a NetKet "
            "operator on a discrete Hilbert space."
        )
    space, hamiltonian = as_space(operator.hilbert), ConnectedOperator(operator)
    n_probes = int(np.clip(_PROBE_ENTRIES // (space.size * max(operator.max_conn_size, 1)), 4, 64))
    connected = jax.jit(lambda x: hamiltonian.connections(x)[1:])
    x = np.asarray(probe_states(space, n_probes))
    others, elements = map(np.asarray, connected(x))
    changed = others != x[:, None]
    off_diagonal = (np.abs(elements) > 1e-12 * np.abs(elements).max(initial=0)) & changed.any(
        axis=2
    )

    if not np.all(space.contains(others[off_diagonal])):
        raise InputError(
            f"The operator from system.factory leads out of its Hilbert space, {operator.hilbert}: "
            "it does not conserve that sector. Remove the constraint from the space."
        )
    if not _is_hermitian(operator, connected, x, others, elements):
        raise InputError(
            "The operator from system.factory is not Hermitian, so it has no ground state."
        )

    hops = elements[off_diagonal]
    is_pair = off_diagonal & (changed.sum(axis=2) == 2)
    is_exchange = is_pair & (others.sum(axis=2) == x.sum(axis=1)[:, None])
    pairs = np.unique(np.nonzero(changed[is_exchange])[1].reshape(-1, 2), axis=0)
    hopping = (np.abs(elements * off_diagonal)[..., None] * changed).sum(axis=1).mean(axis=0).max()
    diagonal = (elements * ~changed.any(axis=2)).sum(axis=1).real
    return SpinSystem(
        description=f"NetKet operator on {operator.hilbert}",
        space=space,
        hamiltonian=as_pauli_sum(operator) or hamiltonian,
        exchange_bonds=pairs if isinstance(space, SpinSpace) else pairs[:0],
        paired_bonds=np.unique(
            np.nonzero(changed[is_pair & ~is_exchange])[1].reshape(-1, 2), axis=0
        ),
        energy_scale=float(hopping + 3 * diagonal.std() / np.sqrt(space.size)) or 1.0,
        n_connected=int(np.ceil(off_diagonal.sum(axis=1).mean())),
        is_positive=bool(np.all((hops.real < 0) & (hops.imag == 0))),
        digest=_digest(others, elements),
    )


def _digest(others: np.ndarray, elements: np.ndarray) -> str:
    # A sum over the connections, because their order may differ from one process to the next.
    phases = np.exp(1j * others @ np.sqrt(np.arange(2, 2 + others.shape[2])))
    sums = (elements * phases).sum(axis=1)
    return hashlib.sha256(sums.astype(np.complex64).tobytes()).hexdigest()


def _is_hermitian(
    operator: UsersOperator,
    connected: Callable[[np.ndarray], tuple[jax.Array, ...]],
    x: np.ndarray,
    others: np.ndarray,
    elements: np.ndarray,
) -> bool:
    """Trust NetKet's yes. Its no can be wrong for terms that are Hermitian only in sum."""
    if operator.is_hermitian or not elements.size:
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
