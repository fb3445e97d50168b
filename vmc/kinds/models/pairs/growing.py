"""From the state of pair backflow on one lattice to a start on a larger one.

The network sees only a site's surroundings, so it serves as it is. All that belongs to a pair of
sites is taken from the pair that lies alike on the earlier lattice, and is 0 beyond its reach.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from vmc.models.pairs.backflow import PairBackflow
from vmc.systems.lattices import Lattice
from vmc.wavefunction.psi import Params

# The new RBM must not disturb what the Jastrow factor has taken over.
_SHARE_OF_A_NEW_RBM = 0.1


class Placed(NamedTuple):
    """A model with its lattice and its parameters."""

    model: PairBackflow
    lattice: Lattice
    params: Params


class _Correspondence(NamedTuple):
    """For each pair of sites, [sites, sites]: the earlier pair, and the share of it that is due."""

    first: np.ndarray
    second: np.ndarray
    shares: np.ndarray
    n_earlier: int

    def carried(self, matrix: np.ndarray) -> np.ndarray:
        """Return a matrix over the modes of any number of species, for the new lattice."""
        count = len(matrix) // self.n_earlier
        blocks = matrix.reshape(count, self.n_earlier, count, self.n_earlier, -1)
        new = blocks[:, self.first, :, self.second] * self.shares[:, :, None, None, None]
        size = count * len(self.shares)
        return new.transpose(2, 0, 3, 1, 4).reshape(size, size, *matrix.shape[2:])


def lattice_of(stored: Params, like: Lattice) -> Lattice:
    """Return the lattice of a stored model, without its twist."""
    periods, wraps = np.asarray(stored["periods"]).tolist(), np.asarray(stored["wraps"]).tolist()
    return dataclasses.replace(like, extent=periods, periodic=wraps, twist=None)


def starts_from(earlier: Placed, new: Placed) -> list[Params]:
    """Return its network on the new start's pairs, and if they can be carried, on its own."""
    pairs, old = _correspondence(earlier.lattice, new.lattice), earlier.params
    network = {key: old[key] for key in ("trunk", "readout", "offsets", "decay")}
    shape, old_shape = (each.model.product.correlations for each in (new, earlier))
    product = dict(new.params["product"])
    if _shapes(old["product"]) != _shapes(_outline(earlier)) or shape.pairing.n_unpaired:
        return [new.params | network]

    if "jastrow" in product:
        couplings, kernel, bias = map(np.asarray, old_shape.factor(old["product"]))
        # To second order in the spins, an RBM is a Jastrow factor.
        couplings = couplings + kernel / np.cosh(bias) ** 2 @ kernel.T
        product["jastrow"] = shape.tying.nearest(pairs.carried(couplings))
    if "filters" in product:
        product["filters"] = _SHARE_OF_A_NEW_RBM * product["filters"]
    f = np.asarray(old_shape.pairing.tying.matrix(old["product"]["pairs"]))
    carried = product | {"pairs": shape.pairing.tying.nearest(pairs.carried(f))}

    bonds, w = new.model.geometry.bonds, np.zeros_like(new.params["bonds"], old["bonds"].dtype)
    np.add.at(w, bonds, pairs.carried(old["bonds"][earlier.model.geometry.bonds]))
    is_reached = pairs.carried(np.ones(earlier.model.geometry.bonds.shape)) > 0
    w /= np.maximum(np.bincount(bonds.ravel(), is_reached.ravel()), 1)[:, None]
    return [
        new.params | network | {"product": carried, "bonds": w},
        new.params | network | {"product": product},
    ]


def _shapes(params: Params) -> Params:
    return jax.tree.map(np.shape, params)


def _outline(placed: Placed) -> Params:
    product = placed.model.product
    x = np.zeros((1, product.correlations.pairing.space.size), np.int8)
    return jax.eval_shape(product.init, jax.random.key(0), x)["params"]


def _correspondence(earlier: Lattice, lattice: Lattice) -> _Correspondence:
    size, n_in_a_cell = lattice.n_sites, len(lattice.cell.sites)
    cells, places = np.divmod(np.arange(size), n_in_a_cell)
    homes = n_in_a_cell * earlier.torus.index(lattice.torus.points[cells]) + places
    pairs = np.indices((size, size)).reshape(2, -1).T
    first, ways = homes[pairs[:, 0]], lattice.paths(pairs).displacements
    second = earlier.sites_at(earlier.positions[first] + ways)
    shortest = earlier.paths(np.column_stack([first, second])).displacements
    is_alike = (second >= 0) & np.isclose(*np.linalg.norm([ways, shortest], axis=2))
    # Half way around the earlier lattice, one pair stood for several.
    keys = pairs[:, 0] * earlier.n_sites + np.maximum(second, 0)
    shares = is_alike / np.maximum(np.bincount(keys, is_alike)[keys], 1)
    first, second, shares = (each.reshape(size, size) for each in (first, second, shares))
    return _Correspondence(first, second, shares, earlier.n_sites)
