"""Pytrees as named host arrays, as checkpoints hold them."""

from collections.abc import Mapping
from urllib.parse import quote

import jax
import jax.numpy as jnp
import numpy as np

from vmc.errors import InputError
from vmc.parallel.communicator import PyTree, Tree

Arrays = Mapping[str, np.ndarray]


def _name(prefix: str, path: jax.tree_util.KeyPath) -> str:
    keys = (jax.tree_util.keystr((key,), simple=True) for key in path)
    # HDF5 gives a meaning of its own to "/", "." and an empty name.
    parts = (quote(key, safe="") if key.strip(".") else f"%{key}" for key in keys)
    return "/".join(filter(None, (prefix, *parts)))


def named_arrays(tree: PyTree, prefix: str = "") -> dict[str, np.ndarray]:
    """Return each leaf under its path, such as "psi/params/Dense/kernel"."""
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled_from(arrays: Arrays, template: Tree, prefix: str) -> Tree:
    """Invert `named_arrays`. Raise InputError unless the arrays fit the template, one for one."""
    unused = {name for name in arrays if f"{name}/".startswith(f"{prefix}/")}

    def stored(path: jax.tree_util.KeyPath, like: PyTree) -> PyTree:
        name = _name(prefix, path)
        if name not in arrays:
            raise InputError(f"{name} is not stored")
        unused.discard(name)
        found, dtype = arrays[name], jnp.result_type(like)
        if found.shape != np.shape(like) or not np.can_cast(found.dtype, dtype, "same_kind"):
            raise InputError(
                f"{name} is stored as {found.dtype} {list(found.shape)}, but must be "
                f"{dtype} {list(np.shape(like))}"
            )
        if isinstance(like, int | float):
            return type(like)(found)
        return jax.device_put(found.astype(dtype))

    tree = jax.tree.map_with_path(stored, template)
    if unused:
        raise InputError(f"{min(unused)} is stored, but has no place")
    return tree
