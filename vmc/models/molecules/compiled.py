"""A FermiNet's amplitudes and their derivatives by the electrons, on the Numba kernel.

JAX computes what depends on one electron or one pair, and the kernel all that mixes them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.cpu import LANES
from vmc.kernels.padding import pad_to, round_up
from vmc.models.determinants import signed_log
from vmc.models.molecules.features import N_FEATURES, pair_features
from vmc.wavefunction.inspection import widened
from vmc.wavefunction.psi import Params

Shape = jax.ShapeDtypeStruct
_WALKERS_IN_A_BLOCK = 16


class _Weights(NamedTuple):
    """Kernels are [outputs, inputs], with their inputs as the kernel's rows lie, and padded."""

    pair_kernels: Array
    pair_biases: Array
    kernels: Array
    shared_kernels: Array
    """For each layer and spin."""
    biases: Array
    orbital_kernels: Array
    """For each spin."""
    orbital_biases: Array


def _local_jets(function: Callable[[Array], Array], points: Array) -> Array:
    """Stack a function of single points [..., 3], its Laplacian and its gradient, last."""

    def along(axis: Array) -> tuple[Array, ...]:
        tangent = jnp.broadcast_to(axis, points.shape)
        (value, slope), (_, curvature) = jax.jvp(
            lambda points: jax.jvp(function, [points], [tangent]), [points], [tangent]
        )
        return value, slope, curvature

    value, slopes, curvatures = jax.vmap(along, out_axes=(None, 0, 0))(jnp.eye(3))
    return jnp.stack([value, curvatures.sum(axis=0), *slopes], axis=-1)


class NumbaFermiNet:
    """The `ElectronKernel` of one set of parameters."""

    def __init__(self, model: nn.Module, params: Params) -> None:
        self._model, self._space, self._params = model, model.space, widened(params)

    def log_amplitudes(self, x: Array) -> Array:
        """Return the model's own output."""
        model, (electrons, nuclei), size = self._model, self._space.split(x), _WALKERS_IN_A_BLOCK
        separations = electrons[:, :, None] - electrons[:, None]

        def in_blocks(values: Array) -> Array:
            """[walkers, electrons or pairs, features] -> [blocks, features, those times walkers]"""
            values = values.reshape(len(x), -1, values.shape[-1])
            padded = jnp.pad(values, ((0, -len(x) % size), (0, 0), (0, 0)), "edge")
            blocks = padded.reshape(-1, size, *values.shape[1:]).transpose(0, 3, 2, 1)
            return jax.lax.collapse(blocks, 2)

        inputs = model.network_inputs(electrons, nuclei)
        envelopes = model.envelopes(self._params, electrons, nuclei)
        found = self._run(
            tuple(map(in_blocks, (inputs, pair_features(separations), envelopes))), size, False
        )
        mantissas, exponents = (
            found[:, :, k].swapaxes(1, 2).reshape(-1, found.shape[1])[: len(x)] for k in (0, 1)
        )
        peak = exponents.max(axis=1)
        total = (mantissas * jnp.exp2(exponents - peak[:, None])).sum(axis=1)
        cusps = model.pair_cusps(self._params, separations).sum(axis=(1, 2))
        return signed_log(total) + math.log(2) * peak + cusps

    def gradient_and_laplacian(self, x: Array) -> tuple[Array, Array]:
        model, (electrons, nuclei), params = self._model, self._space.split(x), self._params
        separations, n = electrons[:, :, None] - electrons[:, None], self._space.n_fermions

        def as_rows(jets: Array) -> Array:
            """[walkers, electrons or pairs, features, 5] -> [walkers, features, those times 8]"""
            jets = jets.reshape(len(x), -1, *jets.shape[-2:]).swapaxes(1, 2)
            return jax.lax.collapse(pad_to(jets, LANES), 2)

        features = (
            _local_jets(lambda points: model.network_inputs(points, nuclei), electrons),
            _local_jets(pair_features, separations) * _moves_with_a_pair(n)[:, :, None],
            _local_jets(lambda points: model.envelopes(params, points, nuclei), electrons),
        )
        found = self._run(tuple(map(as_rows, features)), round_up(3 * n + 2, LANES), True)
        mantissas, exponents = found[:, :, 0, 0], found[:, :, 1, 0]
        laplacians, gradients = found[:, :, 2, 1], found[:, :, 2, 2 : 3 * n + 2]
        shares = mantissas * jnp.exp2(exponents - exponents.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        gradient = (shares[..., None] * gradients).sum(axis=1)
        scatter = ((gradients - gradient[:, None]) ** 2).sum(axis=2)
        # Each pair is here twice, and both its electrons move it.
        cusps = 2 * _local_jets(lambda points: model.pair_cusps(params, points), separations).sum(2)
        laplacian = (shares * (laplacians + scatter)).sum(axis=1) + cusps[..., 1].sum(axis=1)
        return gradient + cusps[..., 2:].reshape(len(x), -1), laplacian

    def _run(self, features: tuple[Array, ...], lanes: int, is_jet: bool) -> Array:
        from vmc.kernels.cpu import ferminet, ffi
        from vmc.kernels.cpu.side_by_side import STRIP

        n, weights = self._space.n_fermions, self._weights(features[0].shape[1])
        (_, n_orbitals, n_rows), width = weights.orbital_kernels.shape, weights.biases.shape[1]
        pairs = weights.pair_biases.shape[1], features[1].shape[2]
        room = (
            *((count, n * lanes) for count in (n_rows, width)),
            *((count, lanes) for count in (n_rows, width)),
            *(pairs, pairs, (round_up(n * n, LANES),), (n_orbitals, n * lanes)),
        )
        work = n + STRIP, 2 * (n + STRIP), LANES
        of_determinants = tuple(Shape(shape, float) for shape in ((n, n), (n, n * lanes), work))
        out = Shape((len(features[0]), n_orbitals // n, 4, lanes), float)
        sizes = np.array([n, self._space.n_up, is_jet])
        results = out, tuple(Shape(shape, float) for shape in room), of_determinants
        return ffi.call(ferminet.ferminet, (weights, sizes, features), results=results)[0]

    def _weights(self, n_inputs: int) -> _Weights:
        """The kernel has rows for both spins, even where the model lacks one."""
        network, spins = self._params["network"], np.flatnonzero(self._space.counts)
        layers = [
            [network[f"Dense_{3 * k + i}"] for i in range(3)] for k in range(len(network) // 3)
        ]
        n_pair, width = (layer["kernel"].shape[1] for layer in layers[0][:2])
        n_rows, first_hidden = n_inputs + 2 * n_pair + width, n_inputs + 2 * n_pair
        pair_kernels = jnp.zeros((len(layers), n_pair, max(n_pair, N_FEATURES)))
        kernels = jnp.zeros((len(layers), width, n_rows))
        shared_kernels = jnp.zeros((len(layers), 2, width, n_rows))
        means = (spins[:, None] * n_pair + np.arange(n_pair)).ravel()
        for k, (of_pairs, own, shared) in enumerate(layers):
            pair_kernels = pair_kernels.at[k, :, : len(of_pairs["kernel"])].set(
                of_pairs["kernel"].T
            )
            stream = 2 * n_pair + np.arange(width) if k else np.arange(n_inputs)
            rows = np.append(stream, means + (0 if k else n_inputs))
            kernels = kernels.at[k, :, rows].set(own["kernel"])
            for spin, part in zip(spins, jnp.split(shared["kernel"], len(spins)), strict=True):
                shared_kernels = shared_kernels.at[k, spin, :, stream].set(part)
        heads = [self._params[f"Dense_{min(spin, len(spins) - 1)}"] for spin in range(2)]
        rows = np.append(
            first_hidden + np.arange(width), np.arange(len(heads[0]["kernel"]) - width)
        )
        orbital_kernels = [
            jnp.zeros((n_rows, len(h["bias"]))).at[rows].set(h["kernel"]).T for h in heads
        ]
        return _Weights(
            pair_kernels,
            jnp.stack([of_pairs["bias"] for of_pairs, _, _ in layers]),
            kernels / 2**0.5,
            shared_kernels / 2**0.5,
            jnp.stack([own["bias"] for _, own, _ in layers]) / 2**0.5,
            jnp.stack(orbital_kernels),
            jnp.stack([head["bias"] for head in heads]),
        )


def _moves_with_a_pair(n: int) -> np.ndarray:
    """Return 0 for the derivatives of an electron's separation from itself, [n, n, 5]."""
    return np.where(np.eye(n, dtype=bool)[:, :, None] & (np.arange(5) > 0), 0.0, 1.0)
