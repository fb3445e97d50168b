"""The kind of model for couplings: a tree, or for a family a network that emits trees."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import unflatten_dict
from pydantic import Field

from vmc.config.fields import Count, Depth, Integer, Width
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.couplings import Couplings
from vmc.io.trees import Arrays
from vmc.kinds.models.base import BuiltModel, ModelKind, Problem
from vmc.models import routes, tree
from vmc.models.foundation import Emitter, Family, Foundation, along
from vmc.samplers.chains import Stream, random_key
from vmc.systems.base import System
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.psi import Params, Wavefunction

WithRecords = SpinSystem | QuaternionSystem

_N_CANDIDATES = 6


class TreeKind(ModelKind[WithRecords]):
    """A binary tree of merges. The last three keys are those of a foundation model."""

    leaf_rank: Annotated[Count, Field(ge=2, le=64)] | None = None
    """The length of a leaf's vector."""
    merge_rank: Annotated[Count, Field(le=256)] | None = None
    """The length of a merge's vector."""
    route: list[Integer] | None = None
    """The site of each leaf, or -1 for none. If left out, strong couplings merge first."""
    emitted_rank: Annotated[Count, Field(ge=4, le=16)] | None = None
    """The vectors that a foundation model's merge spans."""
    width: Width | None = None
    depth: Depth | None = None

    @classmethod
    def suits(cls, system: System) -> bool:
        """Return whether the system has couplings, from which a route follows."""
        return isinstance(system, WithRecords) and bool(system.records)

    @classmethod
    def check(cls, given: Model, system: WithRecords) -> None:
        if system.n_systems > 1 and given.kinds_keys & {"leaf_rank", "merge_rank", "route"}:
            raise InputError(
                "model: leaf_rank, merge_rank and route are for one system. A family takes "
                "emitted_rank."
            )

    @property
    def ranks(self) -> tuple[int, int]:
        """The ranks of the leaves and the merges of a single tree."""
        assert self.leaf_rank is not None
        assert self.merge_rank is not None
        return self.leaf_rank, self.merge_rank

    @property
    def emitter(self) -> Emitter:
        """The network of a foundation model."""
        sizes = self.model_dump(include={"width", "depth", "emitted_rank"})
        return Emitter(sizes["width"], sizes["depth"], sizes["emitted_rank"])

    def module(self, problem: Problem[WithRecords]) -> nn.Module:
        """Return the tree along its route, or the foundation model."""
        system, n_sites = problem.system, problem.system.physical_space.size
        length = routes.n_leaves(n_sites)
        if isinstance(system, QuaternionSystem) and system.n_systems > 1:
            each = np.array([routes.route(record, length) for record in system.records])
            hamiltonian = system.hamiltonian
            family = Family(system.space, hamiltonian.exchange, hamiltonian.field, each)
            return Foundation(family, self.emitter)
        if self.route is None:
            sites = routes.route(system.records[0], length)
        elif (
            sorted(k for k in self.route if k != -1) == [*range(n_sites)]
            and len(self.route) <= length
        ):
            sites = np.pad(self.route, (0, length - len(self.route)), constant_values=-1)
        else:
            raise InputError(
                f"model.route must list each of the {n_sites} sites once, in at most {length} "
                "places. A place without a site is -1."
            )
        return tree.Tree(tree.Route(sites), n_sites, *self.ranks)

    def build(self, problem: Problem[WithRecords]) -> BuiltModel:
        """A tree learns its signs as easily as its amplitudes, so it gets no sign rule."""
        if problem.sector is not None:
            raise InputError("model.symmetry: a tree has no projection. Remove its keys.")
        return BuiltModel(self.module(problem))

    def adopted(
        self, psi: Wavefunction, arrays: Arrays, problem: Problem[WithRecords], seed: int
    ) -> list[Wavefunction]:
        """Compile a foundation model for this system, or widen a tree: one psi for each route."""
        if problem.system.n_members > 1:
            return []
        prefix = "psi/params/"
        mine = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
        stored, first = unflatten_dict(mine, "/"), np.asarray(psi.model_state["route"]["sites"])
        if "emitter" in stored:
            candidates = self._emitted(stored["emitter"], first, problem.system.records[0])
        else:
            route = arrays.get("psi/model_state/route/sites", first[:0])
            is_a_tree = np.ndim(stored.get("leaves")) == 3 and sorted(route) == sorted(first)
            if not is_a_tree or (self.route and (route != first).any()):
                raise InputError(
                    "run.init_from: that run has no single tree of these sites and this route."
                )
            candidates = [(route, tree.unpacked(stored))]
        wider = tree.ranks(len(first), *self.ranks)
        leaves, merges = candidates[0][1]
        if any(t.shape[-1] > rank for t, rank in zip([leaves, *merges], wider, strict=True)):
            raise InputError("run.init_from: model.leaf_rank and model.merge_rank can only grow.")
        key = random_key(seed, Stream.PARAMETERS)
        widen = jax.jit(lambda tensors: tree.packed(tree.widened(tensors, wider, key)))
        return [
            psi.replace(params=widen(tensors), model_state={"route": {"sites": jnp.asarray(route)}})
            for route, tensors in candidates
        ]

    def _emitted(
        self, params: Params, first: np.ndarray, record: Couplings
    ) -> list[tuple[np.ndarray, tree.Tensors]]:
        """Return each route worth trying, with the tree that a foundation model emits for it."""
        numbers = () if self.route else range(1, _N_CANDIDATES)
        others = (routes.route(record, len(first), k) for k in numbers)
        distinct = {route.tobytes(): route for route in (first, *others)}
        emitter, dense = self.emitter, record.dense(record.n_sites)
        inputs = along(first, *dense)  # type: ignore[arg-type]
        shapes = jax.eval_shape(emitter.init, jax.random.key(0), *inputs)["params"]
        if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, shapes):
            raise InputError(
                "run.init_from: model.width and model.depth must be those of that run."
            )

        @jax.jit
        def emit(route: jax.Array) -> tree.Tensors:
            inputs = along(route, *map(jnp.asarray, dense))
            return emitter.apply({"params": params}, *inputs)  # type: ignore[return-value]

        return [(route, emit(route)) for route in distinct.values()]
