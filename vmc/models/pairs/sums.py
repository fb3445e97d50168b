"""All that a pair product's updates need, from the two kernels that a back end has.

One is a sweep. The other is a pass that builds the tableaus of a walker one after the other, and
sums over them. Both take an exchange of spins, or up to two hops of fermions. Longer changes are
left to the JAX form.
"""

import abc
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from vmc.kernels.flips import PAIR, OpenMoves, Swaps
from vmc.kernels.updates import JaxUpdates, Moves, Walkers
from vmc.models.determinants import signed_log
from vmc.models.pairs.updates import Cache, PairUpdates, Places, paired, trues_first
from vmc.parallel import devices
from vmc.parallel.communicator import PyTree
from vmc.wavefunction.psi import Params

Shape = jax.ShapeDtypeStruct


class WantedMoves(NamedTuple):
    """The moves whose ratios a pass takes, with the parts of a `Move` that it reads."""

    counts: Array
    order: Array
    """Each walker's moves, the wanted ones first."""
    flip_rows: Array
    rows: Array
    columns: Array
    of_sites: Array
    of_units: Array
    """The `present_fields` of each term."""

    @property
    def has_any(self) -> bool:
        """False for the stand-ins that a pass gets if it takes no ratios."""
        return self.of_sites.size > 1


class Sums(NamedTuple):
    """What a pass gives. A kernel may cut a walker's terms into slices, and sum each by itself."""

    values: Array
    exponents: Array
    """A term is its value times 2 to this power, [n, terms]."""
    units: Array
    """The power of 2 in which a slice has summed, [n, slices]."""
    ratios: Array
    """The sum of the terms after each move, but for its sign: [n, slices, moves]."""
    slopes: Array
    """The derivative of the sum by `PairTerms.matrices`, [n, slices, ...]."""
    tables: Array

    @property
    def peak(self) -> Array:
        """Each walker's largest exponent, [n, 1]."""
        return self.exponents.max(axis=1, keepdims=True)

    @property
    def terms(self) -> Array:
        """The terms over 2 to the `peak`."""
        return self.values * jnp.exp2(self.exponents - self.peak)

    @property
    def shares(self) -> Array:
        """Each term's part of psi."""
        return self.terms / self.terms.sum(axis=1, keepdims=True)

    def over_psi(self, by_slice: Array) -> Array:
        """Add up [n, slices, ...], and divide by the sum of the terms."""
        factors = jnp.exp2(self.units - self.peak) / self.terms.sum(axis=1, keepdims=True)
        return (jnp.expand_dims(factors, range(2, by_slice.ndim)) * by_slice).sum(axis=1)


@dataclass(frozen=True)
class CompiledPairUpdates(abc.ABC):
    """All that follows from a back end's two kernels. Only a sweep keeps all tableaus."""

    form: PairUpdates
    usable: bool = True

    @abc.abstractmethod
    def _sums(self, places: Places, moves: WantedMoves, has_slopes: bool, has_tables: bool) -> Sums:
        """Run the pass. What is not asked for has an axis of length 1 for the walkers."""

    @abc.abstractmethod
    def _sweep(
        self, cache: Cache, chains: Walkers, tables: Swaps, powers: Array, noise: Array
    ) -> tuple[Cache, Walkers]:
        """Run the sweep, whose noise holds the kinds. The shares then no longer sum to 1."""

    @property
    def most_flips(self) -> int:
        """The flips of the longest change that the kernels take."""
        return PAIR * self.form.pairing.most_hops

    @property
    def most_walkers(self) -> int:
        """On a CPU, the tableaus of the chains that are swept together should stay in its cache."""
        return max(self._fitting // (1 if devices.planned().is_gpu else 4), 1)

    def start(self, x: Array) -> Cache:
        form, (places, _) = self.form, self.form.places(x)
        sums = self._sums(places, self._no_moves(len(x)), has_slopes=False, has_tables=True)
        return Cache(sums.tables, sums.shares, form.fields(x), form.slots(places))

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        rule, powers = moves
        if isinstance(rule.tables, Swaps):
            noise = noise.at[..., 1].set(rule.kinds(noise))
            cache, chains = self._sweep(cache, chains, rule.tables, powers, noise)
        elif isinstance(rule.tables, OpenMoves):
            tables, noise = Swaps.of_one_kind(rule.tables), jnp.insert(noise, 1, 0, axis=2)
            chains = chains._replace(memo=(chains.memo, jnp.zeros((len(noise), 1), int)))
            cache, chains = self._sweep(cache, chains, tables, powers, noise)
            chains = chains._replace(memo=chains.memo[0])
        else:
            return self._in_jax.sweep(cache, chains, moves, noise)
        return cache._replace(shares=cache.shares / cache.shares.sum(1, keepdims=True)), chains

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        if flips.shape[2] > self.most_flips:
            return self._in_jax.ratios(cache, x, flips, wanted).astype(complex)
        return self._ratios_and_sums(x, flips, wanted, has_slopes=False)[0]

    def ratios_and_derivatives(self, x: Array, flips: Array, wanted: Array) -> tuple[Array, PyTree]:
        """Return `ratios` for up to `most_flips`, and `derivatives`, from the same tableaus."""
        ratios, sums = self._ratios_and_sums(x, flips, wanted, has_slopes=True)
        return ratios, self._by_parameters(x, sums)

    def derivatives(self, x: Array) -> PyTree:
        """Return O."""
        return self._by_parameters(x, self._without_moves(x, has_slopes=True)[0])

    def log_amplitudes(self, x: Array) -> Array:
        """Return the model's own output for unary spins."""
        sums, log_scale = self._without_moves(x, has_slopes=False)
        log_scale += math.log(2) * sums.peak[:, 0]
        return signed_log(sums.terms.sum(axis=1)) + log_scale + self.form.pairing.log_order(x)

    def log_terms(self, x: Array) -> Array:
        """Return the logarithm of each image's part in psi, summed over its rotations."""
        sums, log_scale = self._without_moves(x, has_slopes=False)
        logs = signed_log(sums.values) + math.log(2) * sums.exponents + log_scale[:, None]
        n_rotations = len(self.form.pairing.rotations[0])
        return logs if n_rotations == 1 else logsumexp(logs.reshape(len(x), -1, n_rotations), -1)

    @property
    def _fitting(self) -> int:
        return devices.planned().activation_bytes // self.form.walker_bytes

    @property
    def _in_jax(self) -> JaxUpdates:
        return JaxUpdates(self.form, max(self._fitting, 4))

    def _without_moves(self, x: Array, has_slopes: bool) -> tuple[Sums, Array]:
        places, log_scale = self.form.places(x)
        return self._sums(places, self._no_moves(len(x)), has_slopes, has_tables=False), log_scale

    def _no_moves(self, n_walkers: int) -> WantedMoves:
        shapes = (n_walkers,), (1, 1), *[(1, 1, 1)] * 3
        fields = jnp.zeros((1, 1, 1), self.form.dtype)
        return WantedMoves._make(
            [*(jnp.zeros(shape, jnp.int32) for shape in shapes), fields, fields]
        )

    def _ratios_and_sums(
        self, x: Array, flips: Array, wanted: Array, has_slopes: bool
    ) -> tuple[Array, Sums]:
        form, (places, _) = self.form, self.form.places(x)
        flips = paired(x, jnp.broadcast_to(flips, (*wanted.shape, flips.shape[2])))
        move = form.move(form.slots(places), x, flips)
        wanted &= move.sign != 0
        lists = wanted.sum(axis=1), trues_first(wanted), move.flip_rows, move.rows, move.columns
        fields = form.factor.present_fields(form.group.images(x))
        moves = WantedMoves._make([*(each.astype(jnp.int32) for each in lists), *fields])
        sums = self._sums(places, moves, has_slopes, has_tables=False)
        return jnp.where(wanted, move.sign * sums.over_psi(sums.ratios), 0), sums

    def _by_parameters(self, x: Array, sums: Sums) -> PyTree:
        """The chain rule, from the slopes of the matrices and the terms' shares."""
        form = self.form

        def tangent(params: Params, slopes: Array, shares: Array, images: Array) -> Array:
            matrices, factor = form.matrices_and_factor(params)
            return (slopes * matrices).sum() + shares @ factor.log(images)

        def of_one(*arguments: Array) -> PyTree:
            value, transpose = jax.vjp(lambda params: tangent(params, *arguments), form.params)
            return transpose(jnp.ones_like(value))[0]

        return jax.vmap(of_one)(sums.over_psi(sums.slopes), sums.shares, form.group.images(x))

    def _shapes(
        self,
        places: Places,
        moves: WantedMoves,
        n_slices: int,
        has_slopes: bool,
        tables: tuple[int, ...],
    ) -> Sums:
        (n, n_terms), dtype = places.scales.shape, self.form.dtype
        slopes = (n, n_slices, *self.form.terms.matrices.shape) if has_slopes else (1,) * 5
        return Sums._make(
            [
                Shape((n, n_terms), dtype),
                Shape((n, n_terms), float),
                Shape((n, n_slices), float),
                Shape((n, n_slices, moves.order.shape[1]), dtype),
                Shape(slopes, dtype),
                Shape(tables, dtype),
            ]
        )
