"""Trees for couplings: new ones, and those that start from a stored tree or foundation model."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from vmc.errors import InputError
from vmc.io.couplings import Couplings
from vmc.models import tree
from vmc.models.foundation import Emitter, along
from vmc.samplers.chains import Stream, random_key
from vmc.systems.spins import routes
from vmc.wavefunction.psi import Wavefunction

_N_CANDIDATES = 6


def with_ranks(model: Any, n_sites: int) -> Any:
    """Return a complete table. A merge costs its rank cubed, so larger trees get lower ones."""
    usual = 16 if n_sites <= 32 else 8 if n_sites <= 128 else 4
    return model.filled(leaf_rank=2, merge_rank=max(usual, model.emitted_rank or 0))


def new_tree(table: Any, record: Couplings) -> tree.Tree:
    """Return the model of a complete table."""
    length = routes.n_leaves(record.n_sites)
    sites = routes.route(record, length)
    if table.route is not None:
        if (
            sorted(site for site in table.route if site != -1) != list(range(record.n_sites))
            or len(table.route) > length
        ):
            raise InputError(
                f"model.route must list each of the {record.n_sites} sites once, in at most "
                f"{length} places. A place without a site is -1."
            )
        sites = np.array(table.route + [-1] * (length - len(table.route)))
    return tree.Tree(tree.Route(sites), record.n_sites, table.leaf_rank, table.merge_rank)


def adopted(
    psi: Wavefunction, arrays: Mapping[str, np.ndarray], config: Any, record: Couplings
) -> list[Wavefunction]:
    """Return psi with the stored state, widened to its ranks: one for each route worth trying."""
    prefix, table = "psi/params/", config.model
    own = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
    stored, first = unflatten_dict(own, "/"), np.asarray(psi.model_state["route"]["sites"])
    if "emitter" in stored:
        others = () if table.route else range(1, _N_CANDIDATES)
        found = {
            r.tobytes(): r for r in (first, *(routes.route(record, len(first), k) for k in others))
        }
        emitter, dense = (
            Emitter(table.width, table.depth, table.emitted_rank),
            record.dense(record.n_sites),
        )

        inputs = along(first, *dense)  # type: ignore[arg-type]
        shapes = jax.eval_shape(emitter.init, jax.random.key(0), *inputs)["params"]
        if jax.tree.map(np.shape, stored["emitter"]) != jax.tree.map(np.shape, shapes):
            raise InputError(
                "run.init_from: model.width and model.depth must be those of that run."
            )

        @jax.jit
        def emit(route: jax.Array) -> tree.Tensors:
            return emitter.apply(
                {"params": stored["emitter"]}, *along(route, *map(jnp.asarray, dense))
            )  # type: ignore[return-value]

        candidates = [(route, emit(route)) for route in found.values()]
    else:
        route = arrays.get("psi/model_state/route/sites", first[:0])
        if (
            np.ndim(stored.get("leaves")) != 3
            or sorted(route) != sorted(first)
            or (table.route and (route != first).any())
        ):
            raise InputError(
                "run.init_from: that run has no single tree of these sites and this route."
            )
        candidates = [(route, tree.unpacked(stored))]
    wider = tree.ranks(len(first), table.leaf_rank, table.merge_rank)
    leaves, merges = candidates[0][1]
    if any(tensor.shape[-1] > rank for tensor, rank in zip([leaves, *merges], wider, strict=True)):
        raise InputError("run.init_from: model.leaf_rank and model.merge_rank can only grow.")
    key = random_key(config.seed, Stream.PARAMETERS)
    widen = jax.jit(lambda tensors: tree.packed(tree.widened(tensors, wider, key)))
    return [
        psi.replace(params=widen(tensors), model_state={"route": {"sites": jnp.asarray(route)}})
        for route, tensors in candidates
    ]
