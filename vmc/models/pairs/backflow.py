"""Pair backflow: a pair product whose pairs depend on the whole configuration.

    f(a, b) = f_ab + exp(-kappa |r_a - r_b|) sum_k W_k(a, b) y_k(a) y_k(b) / sqrt(features)

for occupied modes a and b. A residual network gives the features y, and W repeats with the
lattice. W starts at 0, so the state starts as its pair product.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.convolutions import FusedConvolutions
from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.kernels.flips import flipped
from vmc.kernels.padding import pad_to
from vmc.models.convolutions import ResidualUpdates
from vmc.models.pairs.model import PairProduct
from vmc.models.pairs.pairing import Pairing
from vmc.models.resnet import Trunk
from vmc.spaces.fermions import permutation_signs, positions
from vmc.spaces.grid import Grid
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables
from vmc.wavefunction.psi import Params

# kappa is its softplus: about 1 for each nearest bond.
_FIRST_DECAY = 0.55


@dataclass(frozen=True, eq=False)
class PairGeometry:
    """Where the rows and the columns of the pairs lie on a lattice."""

    pairing: Pairing
    grid: Grid
    distances: np.ndarray
    """In nearest bonds, [sites, sites]."""
    phases: np.ndarray
    """One for each site, by which a pair has the momentum that a twist asks for."""

    @cached_property
    def by_cell(self) -> np.ndarray:
        """The modes in the order of the network's inputs, [cells, modes of a cell]."""
        n_cells, n_species = self.grid.n_cells, len(self.pairing.fermions.counts)
        modes = np.arange(self.pairing.space.size).reshape(n_species, n_cells, -1)
        return modes.swapaxes(0, 1).reshape(n_cells, -1)

    @cached_property
    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The modes of the rows and of the columns. Those of unpaired fermions are left out."""
        modes = np.arange(self.pairing.space.size)
        rows, columns = (modes, modes) if self.pairing.is_pfaffian else np.split(modes, 2)
        return rows, columns

    @cached_property
    def bonds(self) -> np.ndarray:
        """Numbers from 0 for the pairs, equal for those that a translation relates."""
        n_places, displacements = self.by_cell.shape[1], self.grid.displacements()
        (cells, places), (other_cells, other_places) = (
            np.divmod(np.argsort(self.by_cell, axis=None)[each], n_places) for each in self.modes
        )
        numbers = displacements[np.ix_(cells, other_cells)] * n_places + places[:, None]
        numbers = numbers * n_places + other_places
        return np.unique(numbers, return_inverse=True)[1].reshape(numbers.shape).astype(np.int32)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The length of each of the `bonds`."""
        lengths = np.zeros(self.bonds.max() + 1)
        sites = (each % self.pairing.n_sites for each in self.modes)
        lengths[self.bonds] = self.distances[np.ix_(*sites)]
        return lengths


class PairBackflow(nn.Module):
    """Every pair changes with each move, so there is no fast update."""

    product: PairProduct
    trunk: Trunk
    geometry: PairGeometry
    n_features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for occupations [n, modes], and -inf outside the sector."""
        geometry, grid, n_places = self.geometry, self.geometry.grid, self.geometry.by_cell.shape[1]
        # With these, the parameters can start a run on another lattice.
        self.variable("lattice", "periods", jnp.asarray, grid.torus.matrix)
        self.variable("lattice", "wraps", jnp.asarray, grid.periodic)
        outputs, draw = n_places * self.n_features, nn.initializers
        shape_of_w = len(geometry.lengths), self.n_features
        params = {
            "readout": self.param(
                "readout", draw.lecun_normal(), (self.trunk.width, outputs), float
            ),
            "offsets": self.param("offsets", draw.ones, (outputs,), float),
            "bonds": self.param("bonds", draw.zeros, shape_of_w, self.product.param_dtype),
            "decay": self.param("decay", draw.constant(_FIRST_DECAY), (), float),
        }
        spins = geometry.pairing.space.levels.unary(x)
        features = self.trunk(spins[:, geometry.by_cell.ravel()])
        return self.product(x, self.block(params, features, spins))

    @nn.nowrap
    def block(self, params: Params, features: Array, spins: Array) -> Array:
        """Return what the network adds to the occupied pairs, [n, size, size]."""
        geometry, pairing = self.geometry, self.geometry.pairing
        y = features.astype(params["readout"].dtype) @ params["readout"] + params["offsets"]
        y = y.reshape(len(y), -1, self.n_features)
        envelope = jnp.exp(-jax.nn.softplus(params["decay"]) * geometry.lengths.astype(y.dtype))
        w = params["bonds"] * envelope[:, None] / self.n_features**0.5
        rows, columns = pairing.picked(spins)
        places = np.argsort(geometry.by_cell, axis=None).astype(np.int32)
        of_rows, of_columns = (
            jax.vmap(lambda y, own: y.at[own].get(mode="clip"))(y, _at(places[modes], chosen))
            for modes, chosen in zip(geometry.modes, (rows, columns), strict=True)
        )
        # The orbital of an unpaired fermion takes a further W, which is 0.
        bonds = pad_to(jnp.asarray(geometry.bonds), *pairing.shape, value=len(w))
        w = jnp.pad(w, ((0, 1), (0, 0))).at[bonds[rows[:, :, None], columns[:, None]]]
        block = (of_rows[:, :, None] * w.get(mode="clip") * of_columns[:, None]).sum(axis=3)
        block *= _at(np.resize(geometry.phases, len(geometry.modes[0])), rows)[:, :, None]
        return block - block.mT if pairing.is_pfaffian else block

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates, knows_its_sites=True)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> ResidualUpdates:
        """Return ratios whose trunk runs in a GPU's kernel."""
        params, geometry, space = variables["params"], self.geometry, self.geometry.pairing.fermions

        def head(network: FusedConvolutions, inputs: NetworkInputs) -> Array:
            group, walkers = inputs.images, flipped(inputs.spins, inputs.flips)
            by_cell = Group(group.permutations[:, geometry.by_cell.ravel()], group.spin_signs)
            features = network.features(inputs._replace(images=by_cell))
            spins = jax.lax.collapse(group.images(walkers), 0, 2)
            logs = self.product.log_psi(
                params["product"],
                space.levels.from_unary(spins),
                self.block(params, features, spins),
            )
            if images.group is None:
                return logs
            signs = permutation_signs(group.permutations, positions(walkers > 0, space.n_fermions))
            return logs + 1j * np.pi * (signs.ravel() < 0)

        updates = self.trunk.updates({"params": params["trunk"]}, images, head)
        of_features = geometry.grid.n_cells * self.trunk.width + 2 * space.size * self.n_features
        n_bytes = 4 * of_features + 64 * geometry.pairing.size**2
        return dataclasses.replace(updates, bytes_of_a_head=n_bytes)


def _at(table: np.ndarray, indices: Array) -> Array:
    return jnp.asarray(table).at[indices].get(mode="clip")
