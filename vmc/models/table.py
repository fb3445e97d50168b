"""A state whose parameters are all its amplitudes."""

import functools
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from vmc.models.determinants import signed_log
from vmc.parallel.communicator import Communicator
from vmc.spaces.base import Space, levels_of
from vmc.wavefunction.fast_paths import FastPaths, Variables
from vmc.wavefunction.psi import Ansatz, Wavefunction

_AMPLITUDES_IN_A_CHUNK = 2**14


@dataclass(frozen=True)
class Listing:
    """Finds a configuration among all of a space's, by a hash of 64 bits."""

    space: Space

    @functools.cached_property
    def _multipliers(self) -> np.ndarray:
        return np.random.default_rng(0).integers(2**64, size=self.space.size, dtype=np.uint64)

    @functools.cached_property
    def states(self) -> np.ndarray:
        """In the order of `Space.all_states`."""
        return self.space.all_states()

    @functools.cached_property
    def _buckets(self) -> "_Buckets":
        keys = self.states.astype(np.uint64) @ self._multipliers
        order, shift = np.argsort(keys), 63 - len(keys).bit_length()
        counts = np.bincount((keys >> shift).astype(int), minlength=2 ** (64 - shift))
        firsts = (np.cumsum(counts) - counts).astype(np.int32)
        return _Buckets(keys[order], order.astype(np.int32), firsts, shift, counts.max())

    def find(self, x: Array) -> tuple[Array, Array]:
        """Return the place of each of [n, sites], and whether it is in the space at all."""
        buckets, wanted = self._buckets, (x.astype(jnp.uint64) * self._multipliers).sum(axis=-1)
        keys, order, firsts = map(jnp.asarray, buckets[:3])
        first = firsts[wanted >> buckets.shift]
        n_before = sum(keys.at[first + i].get(mode="clip") < wanted for i in range(buckets.longest))
        places = jnp.minimum(first + n_before, len(keys) - 1)
        return order[places], keys[places] == wanted


class _Buckets(NamedTuple):
    """Sorted hashes, and where those with the same leading bits begin. That spares a search."""

    keys: np.ndarray
    order: np.ndarray
    firsts: np.ndarray
    shift: int
    longest: int


class _Logarithms(nn.Module):
    """The same table, with each logarithm taken once for all local energies."""

    listing: Listing

    def __call__(self, x: Array) -> Array:
        places, is_inside = self.listing.find(x)
        return jnp.where(is_inside, self.get_variable("params", "logs")[places], -jnp.inf)


class AmplitudeTable(nn.Module):
    """psi(x) = amplitudes[x]. They are not logarithms, so they may pass through 0."""

    listing: Listing
    param_dtype: DTypeLike = jnp.complex128
    lists_its_amplitudes: ClassVar = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites], and -inf outside the space."""

        def nearly_flat(key: Array) -> Array:
            noise = nn.initializers.normal(0.1)(key, (len(self.listing.states),), self.param_dtype)
            return (1 + noise) / len(noise) ** 0.5

        places, is_inside = self.listing.find(x)
        amplitudes = self.param("amplitudes", nearly_flat)
        return jnp.where(is_inside, signed_log(amplitudes[places]), -jnp.inf)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        def logarithms(variables: Variables, walker: Array) -> tuple[nn.Module, Variables]:
            logs = signed_log(variables["params"]["amplitudes"])
            return _Logarithms(self.listing, parent=None), {"params": {"logs": logs}}

        return FastPaths(for_system=logarithms)


def table_of(space: Space, amplitudes: Array | np.ndarray) -> Wavefunction:
    """Return the state with these amplitudes, in the order of `Space.all_states`."""
    ansatz = _ansatz_of_a_table(space, np.dtype(amplitudes.dtype))
    return Wavefunction(ansatz, {"amplitudes": amplitudes}, {})


@functools.lru_cache(maxsize=1)
def _ansatz_of_a_table(space: Space, dtype: np.dtype) -> Ansatz:
    model = AmplitudeTable(Listing(space), dtype)
    return Ansatz(model, "complex", _AMPLITUDES_IN_A_CHUNK, "general", levels=levels_of(space))


def listed(psi: Wavefunction, space: Space, comm: Communicator) -> Wavefunction:
    """Return the same state as a table. Each rank computes its share of the amplitudes."""
    states = space.all_states()

    @jax.jit
    def logarithms(psi: Wavefunction, x: Array, comm: Communicator) -> Array:
        logs = psi.tabulated(x).quick_log_amplitudes(x) + jnp.log(psi.sign(x) + 0j)
        return comm.concatenate(logs)

    logs = np.asarray(logarithms(psi, states[comm.shard(len(states)).indices], comm))[: len(states)]
    with np.errstate(invalid="ignore"):
        amplitudes = np.nan_to_num(np.exp(logs - np.nanmax(logs.real)))
    return table_of(space, amplitudes)
