"""Determinants of learned orbitals, for electrons in real space.

The networks and the envelopes read a distance r only through s = r^2 / (r + a), whose slope is 0
at r = 0. Explicit factors then make each cusp exact, which keeps the local energy bounded.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from vmc.models.common import dense_layers
from vmc.models.determinants import log_determinant_sum
from vmc.spaces.molecule import AtomicOrbital, MoleculeSpace, distances
from vmc.wavefunction.fast_paths import FastPaths

_N_FEATURES = 5


def _softened(r: Array, reach: np.ndarray | float) -> Array:
    return r * r / (r + reach)


def _features(vectors: Array, soft: Array, sharpness: np.ndarray | float) -> Array:
    """Return a direction, a far-reaching distance and a near one, [..., 5]."""
    far, near = jnp.log1p(soft), 1 / (1 + sharpness * soft)
    direction = vectors * jax.lax.rsqrt(1 + soft)[..., None]
    return jnp.concatenate([direction, far[..., None], near[..., None]], axis=-1)


def _pair_distances(electrons: Array) -> tuple[Array, Array]:
    vectors = electrons[:, :, None] - electrons[:, None]
    # An electron's distance from itself would have no derivative.
    same = np.eye(electrons.shape[1], dtype=electrons.dtype)
    return vectors, jnp.sqrt((vectors**2).sum(axis=-1) + same) * (1 - same)


def _spins(space: MoleculeSpace) -> list[slice]:
    both = slice(0, space.n_up), slice(space.n_up, space.n_fermions)
    return [spin for spin in both if spin.stop > spin.start]


class FermiNet(nn.Module):
    """A stream for each electron and one for each pair, after Pfau et al. (2020)."""

    space: MoleculeSpace
    width: int = 32
    depth: int = 2

    @nn.compact
    def __call__(self, h: Array, electrons: Array) -> Array:
        """[n, electrons, features] -> [n, electrons, width]"""
        dense, (vectors, r) = dense_layers(), _pair_distances(electrons)
        pairs, spins = _features(vectors, _softened(r, 1.0), 2.0), _spins(self.space)
        for layer in range(self.depth):
            pairs = _skipping(pairs, jnp.tanh(dense(max(self.width // 4, 4))(pairs)))
            single = jnp.concatenate([h, *(pairs[:, :, s].mean(axis=2) for s in spins)], axis=-1)
            shared = jnp.concatenate([h[:, s].mean(axis=1) for s in spins], axis=-1)
            mixed = dense(self.width)(single) + dense(self.width, use_bias=False)(shared)[:, None]
            h = jnp.tanh(mixed / 2**0.5) + (h if layer else 0)
        return h


def _skipping(old: Array, new: Array) -> Array:
    return old + new if old.shape == new.shape else new


class Psiformer(nn.Module):
    """Self-attention among the electrons, after von Glehn, Spencer and Pfau (2023)."""

    space: MoleculeSpace
    width: int = 32
    depth: int = 2
    heads: int = 4

    @nn.compact
    def __call__(self, h: Array, electrons: Array) -> Array:
        """[n, electrons, features] -> [n, electrons, width]"""
        spin = np.repeat([1, -1], [self.space.n_up, self.space.n_down])[:, None]
        h = jnp.concatenate([h, jnp.broadcast_to(spin, (*h.shape[:2], 1)).astype(h.dtype)], axis=2)
        dense = dense_layers()
        h = jnp.tanh(dense(self.width)(h))
        for _ in range(self.depth):
            joined = dense(3 * self.width, use_bias=False)(h).reshape(*h.shape[:2], self.heads, -1)
            queries, keys, values = jnp.split(joined, 3, axis=-1)
            scores = jnp.einsum("nihc,njhc->nhij", queries, keys) / queries.shape[-1] ** 0.5
            mixed = jnp.einsum("nhij,njhc->nihc", jax.nn.softmax(scores), values)
            h += dense(self.width)(mixed.reshape(h.shape))
            h += jnp.tanh(dense(self.width)(h))
        return h


class _Guess(NamedTuple):
    """Orbitals of the free atoms, with the determinants and then the orbitals last."""

    factors: np.ndarray
    """Of the nuclei's features, and then of a constant."""
    weights: np.ndarray
    exponents: np.ndarray


def _configuration(
    space: MoleculeSpace, state: int, mirrored: bool
) -> tuple[list[AtomicOrbital], float]:
    """Return the orbitals of one of two determinants that start a state, and its coefficient.

    An excited state has one electron promoted. With equal spins, the two determinants promote one
    each, and make a shell's triplets before its singlets.
    """
    filled, is_paired = space.filled_orbitals(mirrored), space.n_up == space.n_down
    if not state:
        return filled, 1.0
    spin = int(mirrored if is_paired else space.n_down > space.n_up)
    empty = space.orbitals(spin, mirrored)[space.counts[spin] :]
    shells = (
        [*shell]
        for _, shell in itertools.groupby(empty, lambda o: (o.exponent, o.angular_momentum))
    )
    # Less than whole, so that the other spin state has a part from which it can grow.
    signs = (-0.7, 0.7) if is_paired else (0.7,)
    choices = [(orbital, sign) for shell in shells for sign in signs for orbital in shell]
    orbital, sign = choices[(state - 1) % len(choices)]
    filled[sum(space.counts[: spin + 1]) - 1] = orbital
    return filled, sign if mirrored else 1.0


def _guess(space: MoleculeSpace, n_sums: int, state: int) -> _Guess:
    n_atoms, shape = len(space.charges), (n_sums, space.n_fermions)
    factors = np.zeros((n_atoms * _N_FEATURES + 1, *shape))
    weights, exponents = np.zeros((2, n_atoms, *shape))
    for d in range(n_sums):
        orbitals, coefficient = _configuration(space, state, mirrored=d % 2 == 1)
        for k, (atom, period, momentum, component, exponent, is_core) in enumerate(orbitals):
            feature = _N_FEATURES * atom + (component % 3 if momentum else 3)
            factors[-1 if period == 1 else feature, d, k] = 1
            weights[:, d, k] = 0.3 if momentum == 0 and not is_core else 0.01
            weights[atom, d, k] = 1
            # Later determinants start small, and reach further.
            exponents[:, d, k] = exponent if is_core else exponent * 0.8 ** (d // 2 % 3)
        weights[:, d] *= 1 if d < 2 else 0.05 ** (1 / space.n_fermions)
        weights[:, d, 0] *= coefficient
    return _Guess(factors.reshape(len(factors), -1), weights, exponents)


class Determinants(nn.Module):
    """psi = exp(cusps) sum_d det[(w_dk . h_i + b_dk) sum_I pi_dkI exp(-zeta_dkI s_iI)]."""

    space: MoleculeSpace
    network: nn.Module
    determinants: int = 4
    state: int = 0
    """Which state the initial parameters aim at."""

    def __call__(self, x: Array) -> Array:
        """Return log psi for walkers [n, coordinates], with a phase of 0 or pi."""
        matrices, cusps = self.orbitals(x)
        return cusps + log_determinant_sum([matrices])

    @nn.compact
    def orbitals(self, x: Array) -> tuple[Array, Array]:
        """Return the matrices [n, determinants, electrons, orbitals], and the pairs' cusps [n]."""
        space, n_sums = self.space, self.determinants
        guess = _guess(space, n_sums, self.state)
        log_range = self.param("cusp_range", nn.initializers.zeros, (2,), float)
        electrons, nuclei = space.split(x.astype(log_range.dtype))
        charges = np.array(space.charges, log_range.dtype)
        vectors = electrons[:, :, None] - nuclei[:, None]
        r = distances(vectors)
        soft = _softened(r, 1 / charges)
        inputs = _features(vectors, soft, charges).reshape(*r.shape[:2], -1)
        h = self.network(self._conditioned(inputs, nuclei), electrons)
        nuclear_cusps = jnp.exp(((soft - r) * charges).sum(axis=2))

        def kernel(key: Array, shape: Sequence[int], dtype: DTypeLike) -> Array:
            noise = 0.1 * jax.random.normal(key, (h.shape[2], shape[1])) / h.shape[2] ** 0.5
            return jnp.vstack([noise, guess.factors[:-1]])

        dense, rows, both = dense_layers(), [], jnp.concatenate([h, inputs], axis=2)
        for spin, part in enumerate(_spins(space)):
            # An electron starts out in the orbitals of its own spin.
            share = np.full(space.n_fermions, 0.01)
            share[part] = 1
            weights = self.param(f"weights_{spin}", lambda _, s=share: jnp.array(guess.weights * s))
            exponents = self.param(f"exponents_{spin}", lambda _: jnp.log(guess.exponents))
            decay = jnp.exp(-soft[:, part, :, None, None] * jnp.exp(exponents))
            envelopes = (weights * decay).sum(axis=2) * nuclear_cusps[:, part, None, None]
            layer = dense(
                guess.factors.shape[1],
                kernel_init=kernel,
                bias_init=lambda *_: jnp.array(guess.factors[-1]),
            )
            rows.append(layer(both[:, part]).reshape(envelopes.shape) * envelopes)
        return jnp.concatenate(rows, axis=1).swapaxes(1, 2), self._pair_cusps(electrons, log_range)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(for_state=self.for_state)

    @nn.nowrap
    def for_state(self, state: int) -> Self:
        """Return the same function with other initial parameters."""
        return self.clone(state=state)

    @nn.nowrap
    def _conditioned(self, inputs: Array, nuclei: Array) -> Array:
        """Add each nucleus's distances from the others, if they vary among the geometries."""
        if self.space.n_systems == 1 or nuclei.shape[1] == 1:
            return inputs
        first, second = np.triu_indices(nuclei.shape[1], 1)
        bonds = jnp.log(distances(nuclei[:, first] - nuclei[:, second]))[:, None]
        return jnp.concatenate([inputs, bonds.repeat(inputs.shape[1], axis=1)], axis=2)

    @nn.nowrap
    def _pair_cusps(self, electrons: Array, log_range: Array) -> Array:
        is_up = np.arange(self.space.n_fermions) < self.space.n_up
        differ = (is_up[:, None] != is_up).astype(int)
        r, reach = _pair_distances(electrons)[1], jnp.exp(log_range)[differ]
        # The slope is 1/4 for equal spins and 1/2 for opposite ones. Each pair is here twice.
        return ((1 + differ) / 8 * r * reach / (r + reach)).sum(axis=(1, 2))
