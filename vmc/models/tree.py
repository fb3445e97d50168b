"""A binary tree of bilinear merges, whose leaves are linear in each spin.

A route lists the site of each leaf. Its length is a power of two, and a leaf without a site, -1,
holds a spin that is always up.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.spaces.quaternions import first_rows, of_basis_states
from vmc.wavefunction.fast_paths import FastPaths, Variables
from vmc.wavefunction.layers import Layer, tap
from vmc.wavefunction.psi import Params

SPIN = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]) / 2
# Each node of a level this small is a layer for KFAC. Many more would take long to compile.
_MOST_LAYERS_IN_A_LEVEL = 8


class Tensors(NamedTuple):
    """A tree's numbers."""

    leaves: Array
    """[leaves, 2, rank]"""
    merges: list[Array]
    """For each level from the leaves up, [nodes, rank, rank, next rank]."""


def ranks(n_leaves: int, leaf_rank: int, merge_rank: int) -> list[int]:
    """Return the length of a node's vector on each level, up to the root's 1."""
    found = [leaf_rank]
    for _ in range(n_leaves.bit_length() - 2):
        found.append(min(found[-1] ** 2, merge_rank))
    return [*found, 1]


def _names(level: int, n_nodes: int) -> list[str]:
    if n_nodes > _MOST_LAYERS_IN_A_LEVEL:
        return [f"level_{level}"]
    return [f"level_{level}_node_{node}" for node in range(n_nodes)]


def packed(tensors: Tensors) -> Params:
    """Return the parameters that hold these tensors."""
    params = {"leaves": tensors.leaves}
    for level, merges in enumerate(tensors.merges):
        names = _names(level, len(merges))
        params |= zip(names, jnp.split(merges, len(names)), strict=True)
    return params


def unpacked(params: Params) -> Tensors:
    """Invert `packed`."""
    n_leaves = len(params["leaves"])
    levels = (_names(k, n_leaves >> (k + 1)) for k in range(n_leaves.bit_length() - 1))
    merges = [jnp.concatenate([params[name] for name in names]) for names in levels]
    return Tensors(params["leaves"], merges)


def _noise(key: Array, shape: Sequence[int], fan_in: int) -> Array:
    return jax.random.normal(key, shape, complex) / fan_in**0.5


def widened(tensors: Tensors, wider: Sequence[int], key: Array) -> Tensors:
    """Return the same psi with the ranks `wider`.

    A node fills its new outputs with noise, and its parent reads them with weight 0. Those weights
    then have a gradient, which they would lack if both were 0.
    """

    def grown(level: int, tensor: Array, inputs: Sequence[int]) -> Array:
        padding = [(0, new - old) for new, old in zip(inputs, tensor.shape[1:-1], strict=True)]
        tensor = jnp.pad(tensor, [(0, 0), *padding, (0, 0)])
        shape = (*tensor.shape[:-1], wider[level] - tensor.shape[-1])
        noise = _noise(jax.random.fold_in(key, level), shape, int(np.prod(inputs)))
        return jnp.concatenate([tensor, noise], axis=-1)

    merges = [grown(k + 1, merge, [wider[k]] * 2) for k, merge in enumerate(tensors.merges)]
    return Tensors(grown(0, tensors.leaves, [2]), merges)


@dataclass(frozen=True, eq=False)
class Route:
    """The route that a tree starts with. It then is a variable, so one compilation serves any."""

    sites: np.ndarray


def _rescaled(vectors: Array) -> tuple[Array, Array]:
    """Return what to divide each node's vector [n, nodes, rank] by, against overflow."""
    sizes = jax.lax.stop_gradient(jnp.abs(vectors.real) + jnp.abs(vectors.imag)).sum(axis=-1)
    sizes = jnp.where(sizes > 0, sizes, 1)
    return 1 / sizes[..., None], jnp.log(sizes).sum(axis=1)


class Tree(nn.Module):
    """psi(U) is the overlap of a spin state with the product of the first rows of the U_i."""

    route: Route
    n_sites: int
    leaf_rank: int = 2
    merge_rank: int = 16

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for SU(2) walkers, or for basis states [n, sites]."""
        route = self.variable("route", "sites", lambda: jnp.asarray(self.route.sites)).value
        n_leaves = len(self.route.sites)
        sizes = ranks(n_leaves, self.leaf_rank, self.merge_rank)
        leaves = self.param(
            "leaves", lambda _: jnp.tile(jnp.eye(2, sizes[0], dtype=complex), (n_leaves, 1, 1))
        )
        vectors = (self._rows(x, route).astype(leaves.dtype)[..., None] * leaves).sum(axis=2)
        log_scale = jnp.zeros(())
        for level, (rank, wider) in enumerate(itertools.pairwise(sizes)):
            n_nodes = vectors.shape[1] // 2
            names = _names(level, n_nodes)
            shape = n_nodes // len(names), rank, rank, wider
            merges = [self.param(name, _noise, shape, rank**2) for name in names]
            pairs = vectors.reshape(len(x), n_nodes, 2, rank)
            products = (pairs[:, :, 0, :, None] * pairs[:, :, 1, None]).reshape(len(x), n_nodes, -1)
            vectors = self._merged(products, merges, names)
            factors, logs = _rescaled(vectors)
            vectors, log_scale = vectors * factors, log_scale + logs
        return log_scale + jnp.log(vectors[:, 0, 0])

    @nn.nowrap
    def _merged(self, products: Array, merges: list[Array], names: list[str]) -> Array:
        n_nodes, n_inputs = products.shape[1:]
        kernels = jnp.concatenate(merges).reshape(n_nodes, n_inputs, -1)
        outputs = jnp.einsum("nki,kio->nko", products, kernels)
        if len(names) < n_nodes:
            return outputs
        layers = (Layer((*self.path, n), None, n_inputs, kernels.shape[2], "dense") for n in names)
        tapped = (
            tap(layer, functools.partial(products.take, k, axis=1), outputs[:, k])
            for k, layer in enumerate(layers)
        )
        return jnp.stack(list(tapped), axis=1)

    @nn.nowrap
    def _rows(self, x: Array, route: Array) -> Array:
        x = of_basis_states(x) if x.shape[1] == self.n_sites else x
        rows = first_rows(x[:, : 4 * self.n_sites].reshape(len(x), -1, 4))
        return jnp.where(route[:, None] < 0, np.array([1, 0]), rows[:, route])

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(spin_energies=self.spin_energies)

    @nn.nowrap
    def spin_energies(
        self, variables: Variables, x: Array, exchange: Array, field: Array
    ) -> tuple[Array, Array]:
        """Return the local exchange and field energy in one pass up the tree.

        Beside its vector, each node carries that vector with one spin operator inserted, for each
        of its spins, and with its own parts of the Hamiltonian inserted.
        """
        route, (leaves, merges) = variables["route"]["sites"], unpacked(variables["params"])
        is_real = route >= 0
        exchange = exchange[route][:, route] * (is_real[:, None] & is_real)[..., None, None]
        exchange = exchange.transpose(0, 2, 1, 3).reshape(3 * len(route), -1)
        rows = self._rows(x, route)
        plain = jnp.einsum("nks,ksr->nkr", rows, leaves)
        spins = jnp.einsum("nks,ast,ktr->nkar", rows, SPIN, leaves)
        in_field = jnp.einsum("ka,nkar->nkr", field[route] * is_real[:, None], spins)
        energies: Any = jnp.stack([0 * in_field, in_field], axis=2)
        for merge in merges:
            nodes, width = np.arange(len(merge)), spins.shape[2]
            across = exchange.reshape((len(merge), 2, width) * 2)[nodes, 0, :, nodes, 1]
            by_left = jnp.einsum("nkb,kabc->nkac", plain[:, 1::2], merge)
            by_right = jnp.einsum("nka,kabc->nkbc", plain[:, ::2], merge)
            pulls = jnp.einsum("kij,nkjb->nkib", across, spins[:, 1::2])
            coupled = spins[:, ::2].swapaxes(2, 3) @ pulls
            energies = energies[:, ::2] @ by_left + energies[:, 1::2] @ by_right
            energies = energies.at[:, :, 0].add(jnp.einsum("nkab,kabc->nkc", coupled, merge))
            spins = jnp.concatenate([spins[:, ::2] @ by_left, spins[:, 1::2] @ by_right], axis=2)
            plain = (plain[:, ::2, :, None] * by_left).sum(axis=2)
            factors = _rescaled(plain)[0]
            plain *= factors
            spins, energies = spins * factors[..., None], energies * factors[..., None]
        return energies[:, 0, 0, 0] / plain[:, 0, 0], energies[:, 0, 1, 0] / plain[:, 0, 0]
