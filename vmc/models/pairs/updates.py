"""Fast updates of a pair product, or of a sum of its images.

Each term of the sum keeps a tableau: its matrix after the exchange step of `exchanged` on the
occupied rows and columns. A move then multiplies the term by the determinant or the Pfaffian of a
block of at most 4 x 4 entries, and is accepted by one more step, on that block.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.flips import PAIR, Proposal, flipped, image_rows, in_pairs, table_rows
from vmc.kernels.updates import FastUpdates
from vmc.models.determinants import signed_log
from vmc.models.pairs.factor import CorrelationFactor, after_flip
from vmc.models.pairs.pairing import Pairing
from vmc.spaces.fermions import hop_signs
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import Images
from vmc.wavefunction.psi import Params

# Under a sublattice, a term can vanish on a periodic configuration, and then has no tableau.
_TRACE_OF_DISORDER = 1e-10
# As counted in steps that were compiled for an H100.
_COPIES_OF_THE_TABLEAUS = 4


class PairTerms(NamedTuple):
    """Term k picks its entries from matrices[layers[k]], by way of its maps of the modes."""

    matrices: Array
    layers: np.ndarray
    row_maps: np.ndarray
    column_maps: np.ndarray
    settings: np.ndarray
    """The size of the occupied block, and whether the value is its Pfaffian."""


class PairSteps(NamedTuple):
    """What a move does."""

    factors: Array
    """`CorrelationFactor.steps`"""
    image_rows: np.ndarray
    """The row of flips that each term's factor sees, [terms, rows]."""
    entering: np.ndarray
    leaving: np.ndarray
    """`Pairing.toggles`"""
    settings: np.ndarray


class Places(NamedTuple):
    """Where some walkers stand."""

    rows: Array
    """The rows of the matrices, the occupied ones first: [n, rows]."""
    columns: Array
    scales: Array
    """Each term's weight times its factor, up to a constant of the walker: [n, terms]."""


class Cache(NamedTuple):
    """What some walkers keep."""

    tables: Array
    """[n, terms, rows, columns]"""
    shares: Array
    """Each term's part of psi, [n, terms]."""
    fields: Array
    slots: Array
    """The row or the column of the tableaus that each variable has, [n, variables]."""


class Move(NamedTuple):
    """One or more hops or exchanges, as the tableaus see them."""

    flip_rows: Array
    entering: Array
    leaving: Array
    rows: Array
    columns: Array
    sign: Array
    """0 if the flips would leave the sector."""


def exchanged(table: Array, rows: Array, columns: Array) -> Array:
    """[[P, Q], [R, S]] -> [[P^-1, -P^-1 Q], [R P^-1, S - R P^-1 Q]], for P = table[rows, columns].

    The table is [terms, rows, columns]. A solve with P loses fewer digits than its inverse would.
    """
    own = table[:, rows]
    panel = jnp.linalg.solve(own[:, :, columns], (-own).at[:, :, columns].set(jnp.eye(len(rows))))
    # The ratios of a term that vanishes are lost, but the other terms must not be.
    panel = jnp.where(jnp.isfinite(panel), panel, 0)
    return (table.at[:, :, columns].set(0) + table[:, :, columns] @ panel).at[:, rows].set(panel)


def trues_first(chosen: Array) -> Array:
    """Return the places of each row [n, m] in order: those that are chosen, and then the others."""
    # Counting is several times faster than a sort.
    places, counts = jnp.arange(chosen.shape[1], dtype=jnp.int32), chosen.cumsum(1, jnp.int32)
    ranks = jnp.where(chosen, counts - 1, counts[:, -1:] + places - counts)
    return jax.vmap(lambda own: places.at[own].set(places, unique_indices=True))(ranks)


def _block_value(b: Array, is_pfaffian: bool) -> Array:
    """Return the determinant or the Pfaffian of [r, r, ...]."""
    if not is_pfaffian:
        return b[0, 0] if len(b) == 1 else b[0, 0] * b[1, 1] - b[0, 1] * b[1, 0]
    return b[0, 1] if len(b) == 2 else b[0, 1] * b[2, 3] - b[0, 2] * b[1, 3] + b[0, 3] * b[1, 2]


class PairUpdates(FastUpdates):
    """The terms are the images of each rotation.

    Args:
        parts: From parameters to `Pairing.layers` and the factor.
    """

    def __init__(
        self,
        pairing: Pairing,
        parts: Callable[[Params], tuple[Array, CorrelationFactor]],
        params: Params,
        images: Images,
    ) -> None:
        self.pairing, self.params, self._parts = pairing, params, parts
        group = images.group or Group.trivial(pairing.space.size)
        weights, n_rotations = jnp.asarray(images.weights), len(pairing.rotations[0])
        elements, rotations = np.divmod(np.arange(len(group) * n_rotations), n_rotations)
        self.group = group[elements]
        row_maps, column_maps, is_transposed, signs = pairing.image_maps(self.group)
        self._has_transposes = bool(is_transposed.any())
        self._weights = weights[elements] * signs * pairing.rotations[1][rotations]

        matrices, factor = self.matrices_and_factor(params)
        self.dtype = jnp.result_type(matrices, weights)
        self.factor = CorrelationFactor(*(part.astype(self.dtype) for part in factor))
        if len(pairing.sublattice.permutations) > 1:
            noise = np.random.default_rng(0).normal(size=matrices.shape[1:])
            noise = noise - noise.T if pairing.is_pfaffian else noise
            matrices += _TRACE_OF_DISORDER * jnp.abs(matrices).max() * noise
        layers, rows, columns = (
            each.astype(np.int32) for each in (rotations + is_transposed, row_maps, column_maps)
        )
        settings = np.array([pairing.size, pairing.is_pfaffian], np.int32)
        self.terms = PairTerms(matrices.astype(self.dtype), layers, rows, columns, settings)
        seen = np.ascontiguousarray(image_rows(self.group).T)
        self.steps = PairSteps(self.factor.steps(), seen, *pairing.toggles, settings)

    def matrices_and_factor(self, params: Params) -> tuple[Array, CorrelationFactor]:
        """Return the `PairTerms.matrices` and the factor, for any parameters."""
        layers, factor = self._parts(params)
        return jnp.concatenate([layers, layers.mT]) if self._has_transposes else layers, factor

    def places(self, x: Array) -> tuple[Places, Array]:
        """Return the places, and the log of the constant that their scales lack."""
        occupations = self.pairing.occupations(x)
        rows, columns = map(trues_first, occupations)
        logs = self.factor.log(self.group.images(x))
        peak = logs.real.max(axis=1)
        scales = self._weights * jnp.exp(logs - peak[:, None])
        return Places(rows, columns, scales), peak

    def fields(self, x: Array) -> Array:
        """Return the fields of each term's factor."""
        return self.factor.fields(self.group.images(x))

    @staticmethod
    def slots(places: Places) -> Array:
        """Return the slots of new tableaus."""
        return jnp.hstack([jnp.argsort(places.rows), jnp.argsort(places.columns)]).astype(jnp.int32)

    @property
    def walker_bytes(self) -> int:
        """The most that `start` and the kernels hold for one walker."""
        n_rows, n_columns = self.pairing.shape
        return _COPIES_OF_THE_TABLEAUS * len(self.group) * n_rows * n_columns * self.dtype.itemsize

    def start(self, x: Array) -> Cache:
        """Return the tableaus of the walkers x, which are unary spins."""
        (places, _), terms, size = self.places(x), self.terms, self.pairing.size
        rows = jnp.asarray(terms.row_maps)[:, places.rows].swapaxes(0, 1)
        columns = jnp.asarray(terms.column_maps)[:, places.columns].swapaxes(0, 1)
        tables = terms.matrices[terms.layers[:, None, None], rows[..., None], columns[:, :, None]]
        logs = self.pairing.log_values(tables[..., :size, :size])
        values = jnp.exp(logs - logs.real.max(axis=1, keepdims=True))
        values = places.scales * (values if self.dtype.kind == "c" else values.real)
        occupied = jnp.arange(size)
        return Cache(
            jax.vmap(exchanged, (0, None, None))(tables, occupied, occupied),
            values / values.sum(axis=1, keepdims=True),
            self.fields(x),
            self.slots(places),
        )

    def move(self, slots: Array, x: Array, sites: Array) -> Move:
        """Return the moves that flip `sites` [n, m, k] of the walkers x, in `paired` order."""
        pairing, shape = self.pairing, sites.shape
        flip_rows = table_rows(x, sites.reshape(len(x), -1)).reshape(shape)
        hops, of_hops = (each.reshape(len(x), -1, PAIR) for each in (sites, flip_rows))
        entering, leaving = (
            jnp.asarray(table)[of_hops].max(axis=2).reshape(*shape[:2], -1)
            for table in pairing.toggles
        )
        species = hops // pairing.n_sites
        is_inside = (of_hops.sum(axis=2) % 2 == 1) & (species[..., 0] == species[..., 1])
        signs = (is_inside & (hops >= 0).all(axis=2)).astype(int)
        if not pairing.is_of_spins:
            signs *= hop_signs(1 * (x > 0), jnp.maximum(hops, 0))
            # The step gives the columns' ratios with a minus.
            signs *= 1 if pairing.is_pfaffian else 1 - 2 * species[..., 0]
        sign = signs.reshape(*shape[:2], -1)[..., 0]
        if shape[2] > PAIR:
            # Each end of the first hop that lies within the second has changed what that passes.
            first, second = sites[..., :PAIR, None], sites[..., None, PAIR:]
            n_passed = (first < second).sum(axis=(2, 3))
            of_the_second = signs[:, 1::2] * (1 - 2 * (n_passed % 2))
            sign *= jnp.where((second < 0).all(axis=(2, 3)), 1, of_the_second)
        rows, columns = (jax.vmap(jnp.take)(slots, jnp.maximum(v, 0)) for v in (entering, leaving))
        return Move(flip_rows, entering, leaving, rows, columns, sign)

    def propose(self, cache: Cache, x: Array, proposal: Proposal) -> tuple[Array, Cache]:
        """Take a change pair by pair, each of a spin that rises and one that falls."""
        assert proposal.sites is not None
        sites = paired(x, proposal.sites[:, None])[:, 0]
        ratio = jnp.ones(len(x), self.dtype)
        for pair in jnp.split(sites, sites.shape[1] // PAIR, axis=1):
            move = jax.tree.map(lambda a: a[:, 0], self.move(cache.slots, x, pair[:, None]))
            change, cache = jax.vmap(self._after)(cache, move, (pair >= 0).any(axis=1))
            ratio, x = ratio * change, flipped(x, pair)
        return signed_log(ratio), cache

    def _after(self, cache: Cache, move: Move, is_real: Array) -> tuple[Array, Cache]:
        """Return one walker's ratio and cache after a move, or after padding."""
        block = jnp.moveaxis(cache.tables[:, move.rows[:, None], move.columns], 0, -1)
        shares, fields = cache.shares * _block_value(block, self.pairing.is_pfaffian), cache.fields
        for row in move.flip_rows:
            seen = jnp.asarray(self.steps.image_rows)[:, row]
            ratio, fields = after_flip(fields, self.steps.factors, seen)
            shares *= ratio
        slots = cache.slots.at[move.entering].set(move.columns).at[move.leaving].set(move.rows)
        total, tables = shares.sum(), exchanged(cache.tables, move.rows, move.columns)
        after = (
            jnp.where(move.sign == 0, 0, move.sign * total),
            Cache(tables, shares / jnp.where(total == 0, 1, total), fields, slots),
        )
        return jax.tree.map(lambda new, old: jnp.where(is_real, new, old), after, (1, cache))


def paired(x: Array, sites: Array) -> Array:
    """Order flips [n, m, k] as pairs of a rising and a falling spin, with the padding last."""
    if (sites := in_pairs(sites)).shape[2] == PAIR:
        return sites
    is_up = table_rows(x, sites.reshape(len(x), -1)).reshape(sites.shape) % 2
    is_alike = (is_up[..., None] == is_up[..., None, :]) & (sites[..., None, :] >= 0)
    places = 2 * (is_alike & (sites[..., None, :] < sites[..., None])).sum(axis=3) + is_up
    is_there = places[..., None, :] == np.arange(sites.shape[2])[:, None]
    return jnp.where(is_there, sites[..., None, :], -1).max(axis=3)
