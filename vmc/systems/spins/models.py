"""Builds the models of spins, and projects them on a sector."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from vmc.errors import InputError
from vmc.models.cnn import CNN
from vmc.models.grid import Grid
from vmc.models.jastrow import Jastrow
from vmc.models.projection import Projected
from vmc.models.rbm import RBM
from vmc.models.vit import ViT
from vmc.spaces.groups import Group
from vmc.systems import sectors
from vmc.systems.base import System
from vmc.systems.lattices import Lattice
from vmc.systems.recipe import BuiltModel
from vmc.systems.sectors import Sector
from vmc.systems.space_group import lattice_group


def spin_flip_group(n_sites: int) -> Group:
    """Return the identity and the flip of all spins."""
    return Group.trivial(n_sites).with_spin_flip()


def lattice_of(system: System, kind: str) -> Lattice:
    """Return the lattice that a model of this kind cannot do without."""
    if not isinstance(system.graph, Lattice):
        raise InputError(
            f"model.kind: a {kind} needs a regular lattice. Use rbm, or a python model."
        )
    return system.graph


def shallow_model(table: Any) -> nn.Module:
    """Return an RBM or a Jastrow state."""
    dtype = jnp.float64 if table.dtype == "real" else jnp.complex128
    if table.kind == "jastrow":
        return Jastrow(dtype, table.init_scale)
    return RBM(table.alpha, dtype, table.bias, table.init_scale)


def shallow_invariances(table: Any, system: System, sector: Sector | None) -> Group | None:
    """Return the flip of all spins, if the sector has it and the model is even under it."""
    if sector is None or not sector.spin_flip or table.bias:
        return None
    if not sectors.admits(sector, system, flip := spin_flip_group(system.space.size)):
        raise InputError(
            f"model.spin_flip = {sector.spin_flip} leaves nothing of a model without biases. Use "
            "an rbm with bias = true."
        )
    return flip


def projected(
    module: nn.Module, system: System, sector: Sector | None, invariances: Group | None = None
) -> BuiltModel:
    """Project a model, leaving out the images that its own `invariances` make equal."""
    if sector is None:
        return BuiltModel(module, system.sign_rule)
    projector = sectors.projector(sector, system, invariances)
    if projector.sign_rule is not None:
        return BuiltModel(Projected(module, projector), None)
    is_needed = len(projector.group) > 1
    return BuiltModel(Projected(module, projector) if is_needed else module, system.sign_rule)


def deep_model(table: Any, system: System, sector: Sector | None) -> tuple[nn.Module, Group | None]:
    """Return the model, invariant under translations if the sector allows, and those."""
    lattice = lattice_of(system, table.kind)
    grid = Grid(tuple(lattice.size), tuple(lattice.periodic))
    stride = tuple(table.patch) if table.kind == "vit" else (1,) * len(grid.size)
    if len(stride) != len(grid.size) or np.mod(grid.size, stride).any():
        raise InputError(f"model.patch needs one divisor of each length in {list(grid.size)}.")
    table.require_whole_heads()
    invariances = None
    if sector is not None and sector.momentum is not None:
        symmetry = lattice_group(lattice, with_point_group=False)
        strides = symmetry.group[np.flatnonzero(~(symmetry.shifts % stride).any(axis=1))]
        invariances = strides if sectors.admits(sector, system, strides) else None
    shared = table.dtype == "complex", invariances is not None
    if table.kind == "vit":
        return ViT(grid, stride, table.width, table.depth, table.heads, *shared), invariances
    return CNN(grid, table.width, table.depth, *shared), invariances
