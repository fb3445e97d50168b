"""The walkers of a projector, and their jumps in continuous time.

Each term h = <x|H|x'> psi(x') / psi(x) < 0 of the local energy is a jump to x' at the rate |h|.
The others stay in the local energy, and move no walker. That is the fixed node of ten Haaf et al.,
Phys. Rev. B 51, 13039 (1995), or with the real part of a complex h, the fixed phase.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from vmc.operators.local_terms import LocalTerms
from vmc.parallel.communicator import PyTree, Tree
from vmc.wavefunction.psi import Wavefunction

# A smaller ratio of amplitudes, or share of the rates, is what rounding leaves of 0.
_ROUNDING = 1e-10


class Walkers(NamedTuple):
    """Configurations with all that the guide says about them, so that a copy needs no model."""

    x: Array
    energy: Array
    """The local energy."""
    rate: Array
    """The sum of the rates of all jumps."""
    target: Array
    """Where the next jump leads, drawn by those rates."""
    wrong_signs: Array
    """How often the fixed node has held a term or a move back, since this was last reset."""
    log_psi: Array | None = None
    gradient: Array | None = None
    """Those two are for diffusion."""

    @classmethod
    def at(cls, x: Array, terms: LocalTerms, keys: Array) -> "Walkers":
        """Return walkers from the terms of their local energies."""
        energy, h = terms.total.real.astype(float), terms.elements * terms.ratios
        if not h.size:
            return cls(x, energy, jnp.zeros(len(x)), x, jnp.zeros(len(x)))
        rates = jnp.maximum(-h.real, 0).astype(float)
        ends = jnp.cumsum(rates, axis=1)
        rate, lots = ends[:, -1], jax.vmap(jax.random.uniform)(keys)
        chosen = jnp.minimum((ends <= (lots * rate)[:, None]).sum(axis=1), h.shape[1] - 1)
        has_wrong_signs = (jnp.abs(h) - rates).sum(axis=1) > _ROUNDING * rate
        # A zero of psi holds the walkers back too.
        has_zeros = ((terms.elements != 0) & (jnp.abs(terms.ratios) < _ROUNDING)).any(axis=1)
        return cls(x, energy, rate, terms.target(chosen), 1.0 * (has_wrong_signs | has_zeros))


class Moved(NamedTuple):
    """Walkers after one time step."""

    walkers: Walkers
    log_weights: Array
    acceptance: Array


class Propagator(Protocol):
    """psi exp(-t (H - reference)) / psi as a random walk with weights. Each walker has a key."""

    @property
    def may_be_exact(self) -> bool:
        """Whether the result is exact as long as no walker meets a wrong sign."""

    def start(self, psi: Wavefunction, x: Array, keys: Array) -> Walkers:
        """Return walkers at these configurations."""

    def advance(
        self, psi: Wavefunction, walkers: Walkers, keys: Array, time_step: Array, reference: Array
    ) -> Moved:
        """Take one time step."""


def folded(keys: Array, numbers: Array | int) -> Array:
    """Return a new key for each key and its number. Either may be one for all."""
    return jax.vmap(jax.random.fold_in)(*jnp.broadcast_arrays(keys, jnp.asarray(numbers)))


def either(condition: Array, first: Tree, second: Tree) -> Tree:
    """Return the rows of the first where the condition holds, and else those of the second."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a.T, b.T).T, first, second)


class _Flight(NamedTuple):
    walkers: Walkers
    time_left: Array
    """At the end of the present stay. If there is any, a jump is due."""
    action: Array
    n_jumps: Array


def jumped(
    arrive: Callable[[Array, Array], Walkers],
    walkers: Walkers,
    keys: Array,
    duration: Array,
    chunk_size: int,
) -> tuple[Walkers, Array]:
    """Return the walkers after some time of jumps, and the integrals of their local energies.

    They need different numbers of jumps, so each round moves the chunk with the most time left.

    Args:
        arrive: From configurations and keys to walkers.
    """

    def stay(flight: _Flight, keys: Array) -> _Flight:
        lots = jax.vmap(jax.random.exponential)(folded(keys, 2 * flight.n_jumps))
        wait = jnp.minimum(lots / flight.walkers.rate, flight.time_left)
        action = flight.action + wait * flight.walkers.energy
        return flight._replace(time_left=flight.time_left - wait, action=action)

    def one_round(flights: _Flight) -> PyTree:
        slots = jax.lax.top_k(flights.time_left.astype(jnp.float32), chunk_size)[1]
        old, own = jax.tree.map(lambda leaf: leaf[slots], (flights, keys))
        is_due = old.time_left > 0
        x = either(is_due, old.walkers.target, old.walkers.x)
        there = arrive(x, folded(own, 2 * old.n_jumps + 1))
        there = there._replace(wrong_signs=there.wrong_signs + old.walkers.wrong_signs)
        new = either(is_due, stay(old._replace(walkers=there, n_jumps=old.n_jumps + 1), own), old)
        return jax.tree.map(lambda whole, rows: whole.at[slots].set(rows), flights, new)

    zeros = jnp.zeros(len(keys))
    first = stay(_Flight(walkers, zeros + duration, zeros, zeros.astype(int)), keys)
    last = jax.lax.while_loop(lambda flights: (flights.time_left > 0).any(), one_round, first)
    return last.walkers, last.action
