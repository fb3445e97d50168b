"""Parameters as one vector."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.wavefunction.psi import Mode, Params


def parts_of(values: Array, mode: Mode) -> Array:
    """Return what is differentiated, [n] -> [n, parts], as in `jacobian.py`."""
    if mode == "holomorphic":
        return values.astype(complex)[:, None]
    return jnp.stack([values.real, values.imag] if mode == "complex" else [values.real], axis=1)


class Coordinates:
    """Flattens parameters. Outside holomorphic mode, a complex number becomes two real ones."""

    def __init__(self, params: Params, mode: Mode) -> None:
        leaves, self._structure = jax.tree.flatten(params)
        self.paths = [
            tuple(jax.tree_util.keystr((key,), simple=True) for key in path)
            for path, _ in jax.tree.leaves_with_path(params)
        ]
        self._shapes = [leaf.shape for leaf in leaves]
        self._is_split = [mode != "holomorphic" and jnp.iscomplexobj(leaf) for leaf in leaves]
        self.dtype = np.dtype(complex if mode == "holomorphic" else float)
        sizes = [
            leaf.size * (1 + split) for leaf, split in zip(leaves, self._is_split, strict=True)
        ]
        self.offsets = np.cumsum([0, *sizes])
        """Leaf i takes the coordinates from offsets[i] up to offsets[i + 1]."""
        self.size = int(self.offsets[-1])

    def pieces(self, tree: Params) -> list[Array]:
        """Return the coordinates of each leaf."""
        flat = [jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)]
        return [
            (jnp.concatenate([leaf.real, leaf.imag]) if split else leaf).astype(self.dtype)
            for leaf, split in zip(flat, self._is_split, strict=True)
        ]

    def assemble(self, pieces: Sequence[Array]) -> Params:
        """Invert `pieces`."""
        leaves = [
            (jax.lax.complex(*jnp.split(piece, 2)) if split else piece).reshape(shape)
            for piece, split, shape in zip(pieces, self._is_split, self._shapes, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)

    def from_derivative(self, leaf: int, derivative: Array) -> Array:
        """Turn JAX's derivative by a leaf, flat in its last axis, into that by its coordinates."""
        if self._is_split[leaf]:
            return jnp.concatenate([derivative.real, -derivative.imag], axis=-1)
        return derivative if self.dtype == complex else derivative.real

    def columns(self, leaves: Iterable[int]) -> np.ndarray:
        """Return the indices of these leaves' coordinates."""
        runs = [np.arange(self.offsets[leaf], self.offsets[leaf + 1]) for leaf in leaves]
        return np.concatenate([np.zeros(0, int), *runs])

    def split(self, vector: Array) -> list[Array]:
        """Cut the last axis into the leaves' pieces."""
        return jnp.split(vector, self.offsets[1:-1], axis=-1)

    def ravel(self, tree: Params) -> Array:
        """Return the vector of a pytree that is shaped like the parameters."""
        return jnp.concatenate(self.pieces(tree))

    def require_representable(self, tree: Params) -> None:
        """Refuse a user's vector whose imaginary part `ravel` would drop."""
        pairs = zip(jax.tree.leaves(tree), self._is_split, strict=True)
        if self.dtype == float and any(jnp.iscomplexobj(v) and not split for v, split in pairs):
            raise InputError(
                "The vector is complex where the parameters are real. Take its real and imaginary "
                "parts one after the other."
            )

    def unravel(self, vector: Array) -> Params:
        """Invert `ravel`."""
        return self.assemble(self.split(vector))
