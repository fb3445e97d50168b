"""Pytrees as named host arrays, in a form that is free of the rank count."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import jax
import jax.numpy as jnp
import numpy as np

from vmc.errors import InputError
from vmc.estimation import Chains
from vmc.loop import Loop, TrainState
from vmc.parallel.shard import Shard
from vmc.samplers.base import SamplerState
from vmc.wavefunction import Wavefunction

Tree = TypeVar("Tree")
Arrays = Mapping[str, np.ndarray]


def _name(prefix: str, path: tuple[Any, ...]) -> str:
    keys = (jax.tree_util.keystr((key,), simple=True) for key in path)
    # HDF5 gives a meaning of its own to "/", "." and an empty name.
    parts = (quote(key, safe="") if key.strip(".") else f"%{key}" for key in keys)
    return "/".join(filter(None, (prefix, *parts)))


def named_arrays(tree: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Return each leaf under its path, such as "psi/params/Dense/kernel"."""
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled_from(arrays: Arrays, template: Tree, prefix: str) -> Tree:
    """Invert `named_arrays`. Raise InputError unless the arrays fit the template, one for one."""
    unused = {name for name in arrays if f"{name}/".startswith(f"{prefix}/")}

    def stored(path: tuple[Any, ...], like: Any) -> Any:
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


def all_rows(own: Tree, chains: Chains) -> Tree:
    """Join the ranks' shards of the chains on rank 0, without padding. The others get no rows."""

    def joined(leaf: np.ndarray) -> np.ndarray:
        rows = np.frombuffer(chains.comm.world.collect(leaf.tobytes()), leaf.dtype)
        return rows.reshape(-1, *leaf.shape[1:])[: chains.sampler.n_chains]

    return jax.tree.map(joined, jax.device_get(own))


def whole_state(state: TrainState, chains: Chains) -> TrainState:
    """Return, on rank 0, the state with the chains of all ranks."""
    return state.replace(chains=all_rows(state.chains, chains))


def own_chains(arrays: Arrays, chains: Chains) -> tuple[SamplerState, bool]:
    """Return this rank's shard of the stored chains, which repeat if there are too few.

    What was stored for another kind of sampler starts anew. The flag is true if nothing did.
    """
    indices = Shard(chains.sampler.n_chains, chains.comm.rank, chains.comm.size).indices
    rows = {
        name: stored[indices % len(stored)]
        for name, stored in arrays.items()
        if name.startswith("chains/")
    }
    state, is_whole = chains.scatter(), True
    for field in dataclasses.fields(state):
        if (template := getattr(state, field.name)) is not None:
            try:
                stored = filled_from(rows, template, f"chains/{field.name}")
                state = state.replace(**{field.name: stored})
            except InputError:
                is_whole = False
    return state, is_whole


def stored_state(arrays: Arrays, prefix: str, loop: Loop, psi: Wavefunction) -> TrainState:
    """Invert `named_arrays` of a `whole_state`, whose wave function is shaped like psi."""
    prefix += "/"
    own = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
    state = loop.init(psi, own_chains(own, loop.chains)[0])
    names = (field.name for field in dataclasses.fields(state) if field.name != "chains")
    return state.replace(**{name: filled_from(own, getattr(state, name), name) for name in names})
