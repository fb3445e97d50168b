"""Kronecker-factored approximate curvature: S ~ A (x) G for each linear layer.

A = <a* a^T> is averaged over a layer's uses in a sample, and G = <g* g^T> is summed over
them. Every other leaf of the parameters gets its own block of S, or that block's diagonal.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from vmc.kernels.chunks import sum_chunks
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator, PyTree
from vmc.preconditioners.base import Direction, Preconditioner, Step, bounded_step
from vmc.preconditioners.qgt import GeometricTensor, Method
from vmc.preconditioners.solvers import Equations, Product, conjugate_gradients
from vmc.wavefunction.autodiff.capture import count_uses, leaves_of, sample_derivatives
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Params, Wavefunction

LARGEST_DENSE_BLOCK = 256


class Curvature(NamedTuple):
    """Factors, or their damped inverses."""

    layers: list[tuple[Array, Array]]
    """A and G for each of the ansatz's layers."""
    others: list[Array]
    """A matrix or a diagonal for each of `other_leaves`."""


class KFACState(NamedTuple):
    """What KFAC remembers."""

    n_updates: Array
    averages: Curvature
    inverses: Curvature
    velocity: Params


def other_leaves(psi: Wavefunction) -> dict[int, int]:
    """Return the leaves that belong to no captured layer, with the number of their coordinates."""
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    covered, sizes = leaves_of(psi.ansatz.layers, coordinates), np.diff(coordinates.offsets)
    return {leaf: int(size) for leaf, size in enumerate(sizes) if leaf not in covered}


def describe_blocks(psi: Wavefunction, x: Array) -> list[str]:
    """Return one line for each parameter, naming its block."""
    paths = Coordinates(psi.params, psi.ansatz.mode).paths
    reason = "fallback block, as it is in no linear layer that can be captured"
    kinds = {
        paths[leaf]: f"{'full' if size <= LARGEST_DENSE_BLOCK else 'diagonal'} {reason}"
        for leaf, size in other_leaves(psi).items()
    }
    for layer, n_uses in count_uses(psi, x).items():
        kind = "repeated dense" if layer.kind == "dense" and n_uses > 1 else layer.kind
        kinds |= dict.fromkeys(filter(None, (layer.kernel, layer.bias)), f"{kind} block")
    return [f"KFAC: {'/'.join(path)}: {kinds[path]}" for path in paths]


def _second_moment(vectors: Array, weights: Array, is_diagonal: bool = False) -> Array:
    """Sum w v* v^T over all axes of vectors [n, ..., k] but the last."""
    rows = jnp.sqrt(weights).reshape(-1, *(1,) * (vectors.ndim - 1)) * vectors
    rows = rows.reshape(-1, vectors.shape[-1])
    return (rows.conj() * rows).sum(axis=0) if is_diagonal else rows.conj().T @ rows


def curvature(psi: Wavefunction, batch: Batch, comm: Communicator) -> Curvature:
    """Return the factors over the samples of all ranks, in one reduction."""
    n_members, others = len(batch.weights), other_leaves(psi)
    is_diagonal = [size > LARGEST_DENSE_BLOCK for size in others.values()]
    kernels = [jax.tree.leaves(psi.params)[leaf] for leaf in _kernel_leaves(psi)]

    def sums(x: Array, by_member: Array) -> PyTree:
        weights = by_member.sum(axis=1)
        derivatives = jax.vmap(lambda x: sample_derivatives(psi, x, psi.ansatz.layers, [*others]))
        found, plain = derivatives(x)
        layers = []
        for (a, g), kernel in zip(found, kernels, strict=True):
            of_a = _second_moment(a, weights / (n_members * a.shape[1]))
            of_g = _second_moment(g, weights)
            if not jnp.iscomplexobj(kernel):
                of_a, of_g = of_a.real, of_g.real
            elif psi.ansatz.mode != "holomorphic":
                # Each real coordinate of a complex weight has half of this curvature.
                of_g = of_g / 2
            layers.append((of_a, of_g))
        moments = [
            _second_moment(o, weights, flag) for o, flag in zip(plain, is_diagonal, strict=True)
        ]
        return layers, moments, [jnp.einsum("nm,npk->mpk", by_member, o) for o in plain]

    by_member = jnp.einsum("mct,mk->mctk", batch.weights, jnp.eye(n_members)).reshape(-1, n_members)
    layers, moments, means = comm.sum(
        sum_chunks(sums, batch.rows, by_member, psi.ansatz.gradient_chunk_size)
    )
    centred = [
        moment - _second_moment(mean, jnp.ones(n_members), flag)
        for moment, mean, flag in zip(moments, means, is_diagonal, strict=True)
    ]
    return Curvature(layers, centred)


def _kernel_leaves(psi: Wavefunction) -> list[int]:
    paths = Coordinates(psi.params, psi.ansatz.mode).paths
    return [paths.index(layer.kernel) for layer in psi.ansatz.layers]


def _inverse(matrix: Array, damping: Array | float) -> Array:
    if matrix.ndim == 1:
        return (1 / (jnp.maximum(matrix.real, 0) + damping)).astype(matrix.dtype)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.solve(matrix + damping * identity, identity, assume_a="pos")


def _inverses(factors: Curvature, damping: Array | float, comm: Communicator) -> Curvature:
    """Invert each matrix on one rank, and share the results."""
    dampings: list[Array | float] = []
    for a, g in factors.layers:
        # A layer whose inputs or gradients are all zero has no trace to go by.
        mean_a, mean_g = (jnp.trace(m).real / len(m) + 1e-6 * damping for m in (a, g))
        dampings += [jnp.sqrt(damping * mean_a / mean_g), jnp.sqrt(damping * mean_g / mean_a)]
    matrices, structure = jax.tree.flatten(factors)
    dampings += [damping] * len(factors.others)
    loads, results = np.zeros(comm.size), list(matrices)
    for i in sorted(range(len(matrices)), key=lambda i: -matrices[i].size):
        owner = loads.argmin()
        loads[owner] += matrices[i].size ** 1.5
        branches = _inverse, lambda matrix, _: jnp.zeros_like(matrix)
        results[i] = jax.lax.cond(owner == comm.index, *branches, matrices[i], dampings[i])
    return jax.tree.unflatten(structure, comm.sum(results))


def _precondition(psi: Wavefunction, inverses: Curvature, gradient: Params) -> Params:
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    pieces = coordinates.pieces(gradient)
    for leaf, inverse in zip(other_leaves(psi), inverses.others, strict=True):
        pieces[leaf] = inverse * pieces[leaf] if inverse.ndim == 1 else inverse @ pieces[leaf]
    leaves, structure = jax.tree.flatten(coordinates.assemble(pieces))
    for layer, (a, g) in zip(psi.ansatz.layers, inverses.layers, strict=True):
        positions = leaves_of([layer], coordinates)
        matrix = jnp.concatenate([leaves[leaf].reshape(-1, layer.n_outputs) for leaf in positions])
        parts = jnp.split(a @ matrix @ g.T, [layer.n_inputs])
        for leaf, part in zip(positions, parts, strict=False):
            part = part if jnp.iscomplexobj(leaves[leaf]) else part.real
            leaves[leaf] = part.reshape(leaves[leaf].shape)
    return jax.tree.unflatten(structure, leaves)


def _refined(
    jacobian: Jacobian,
    shift: Array | float,
    approximate: Callable[[Params], Params],
    gradient: Params,
    n_iterations: int,
) -> Params:
    """Return a step toward (S + shift)^-1 gradient.

    The factors ignore that a layer's uses act together, as they do in a sum over sites. Even one
    iteration gives the step its right length.
    """
    coordinates = jacobian.coordinates
    n_bytes = jacobian.weights.size * coordinates.size * coordinates.dtype.itemsize
    is_stored = n_iterations > 1 and n_bytes <= devices.planned().block_bytes
    qgt = GeometricTensor(jacobian, Method("dense" if is_stored else "on_the_fly", "cg"), shift)
    # So few products would not pay for the means that save each its second collective.
    product = Product(jacobian.comm, qgt.part_of_product)
    b = coordinates.ravel(gradient)
    equations = Equations(b, shift, lambda: product, max_iterations=n_iterations)
    solution = conjugate_gradients(
        equations, lambda v: coordinates.ravel(approximate(coordinates.unravel(v)))
    )
    return coordinates.unravel(solution.x)


DECAY, REFINEMENTS = 0.5, 6


@dataclass(frozen=True)
class KroneckerFactored(Preconditioner):
    """KFAC, with the controls `learning_rate` and `diag_shift`, which is the damping."""

    decay: float = DECAY
    """Of the factors' moving averages."""
    momentum: float = 0.0
    max_step: float | None = None
    """A bound on the length of a step before momentum, measured by the damped curvature."""
    inversion_interval: int = 1
    refinements: int = REFINEMENTS
    """Iterations of conjugate gradients on the exact S, with the factors as preconditioner."""

    def shortened(self, state: KFACState, fraction: Array) -> KFACState:
        """Keep no momentum from the part of a step that was not taken."""
        return state._replace(velocity=optax.tree.scale(fraction, state.velocity))

    def init(self, psi: Wavefunction) -> KFACState:
        leaves, dtype = jax.tree.leaves(psi.params), Coordinates(psi.params, psi.ansatz.mode).dtype
        layers = [
            tuple(
                jnp.zeros((n, n), leaves[leaf].dtype)
                for n in (layer.n_inputs + bool(layer.bias), layer.n_outputs)
            )
            for layer, leaf in zip(psi.ansatz.layers, _kernel_leaves(psi), strict=True)
        ]
        shapes = [(n,) if n > LARGEST_DENSE_BLOCK else (n, n) for n in other_leaves(psi).values()]
        zeros = Curvature(layers, [jnp.zeros(shape, dtype) for shape in shapes])  # type: ignore[arg-type]
        return KFACState(jnp.zeros((), int), zeros, zeros, jax.tree.map(jnp.zeros_like, psi.params))

    def update(self, state: KFACState, step: Step) -> Direction:
        psi, batch, force, controls, comm = step
        count, shift = state.n_updates + 1, controls["diag_shift"]
        # This share corrects the moving average for its start at zero.
        share = (1 - self.decay) / (1 - self.decay**count)
        averages = jax.tree.map(
            lambda old, new: old + share * (new - old), state.averages, curvature(psi, batch, comm)
        )
        inverses = jax.lax.cond(
            state.n_updates % self.inversion_interval == 0,
            lambda: _inverses(averages, shift, comm),
            lambda: state.inverses,
        )
        approximate, scale = functools.partial(_precondition, psi, inverses), jnp.ones(())
        if self.refinements:
            jacobian = Jacobian(psi, batch, comm)
            delta = _refined(jacobian, shift, approximate, force.gradient, self.refinements)
        else:
            delta = approximate(force.gradient)
        metrics = {}
        if self.max_step is not None:
            square = jnp.abs(optax.tree.vdot(force.gradient, delta))
            scale, length = bounded_step(square, controls, self.max_step)
            metrics["planned_length"] = length / (1 - self.momentum)
        velocity = jax.tree.map(lambda v, d: self.momentum * v + scale * d, state.velocity, delta)
        return Direction(velocity, KFACState(count, averages, inverses, velocity), metrics)


def memory(psi: Wavefunction) -> int:
    """Estimate the bytes of the state, its successor and the new factors."""
    state = jax.eval_shape(KroneckerFactored().init, psi)
    return 4 * sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(state))
