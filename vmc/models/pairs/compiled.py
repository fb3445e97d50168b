"""The updates of a pair product on the Numba and the CUDA kernels.

The kernels take hops and exchanges. Longer changes are left to the JAX form.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from vmc.kernels.cpu import LANES
from vmc.kernels.cuda.sizes import ModelSize, PairSize
from vmc.kernels.cuda.updates import CudaUpdates
from vmc.kernels.flips import PAIR, OpenMoves, in_pairs
from vmc.kernels.padding import round_up
from vmc.kernels.updates import JaxUpdates, Moves, Updates, Walkers
from vmc.models.determinants import signed_log
from vmc.models.pairs.updates import Cache, PairUpdates
from vmc.parallel import devices
from vmc.parallel.communicator import PyTree
from vmc.wavefunction.psi import Params

Shape = jax.ShapeDtypeStruct


@dataclass(frozen=True)
class _CompiledPairUpdates:
    form: PairUpdates
    usable: bool = True

    @property
    def most_walkers(self) -> int:
        """On a CPU, the tableaus of the chains that are swept together should stay in its cache."""
        return max(devices.planned().activation_bytes // (4 * self.form.walker_bytes), 1)

    @property
    def _in_jax(self) -> JaxUpdates:
        return JaxUpdates(self.form, 4 * self.most_walkers)


class NumbaPairUpdates(_CompiledPairUpdates):
    """Only a sweep keeps all tableaus. The other kernels build one after the other."""

    def start(self, x: Array) -> Cache:
        """Return the cache, with tableaus that are padded to whole vectors."""
        from vmc.kernels.cpu import ffi, pairs

        form, (places, _) = self.form, self.form.places(x)
        shares = Shape(places.scales.shape, form.dtype)
        out = Shape(shares.shape + self._table.shape, form.dtype), shares, self._exponents
        found, _ = ffi.call(pairs.pair_tables, (form.terms, places), results=(out, self._room))
        return Cache(found[0], found[1], form.fields(x), form.slots(places))

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        from vmc.kernels.cpu import ffi, pairs

        if (flips := in_pairs(flips)).shape[2] > PAIR:
            return self._in_jax.ratios(cache, x, flips, wanted).astype(complex)
        form, (places, _) = self.form, self.form.places(x)
        move = form.move(form.slots(places), x, jnp.broadcast_to(flips, (*wanted.shape, PAIR)))
        moves = form.fields(x), move.flip_rows, move.rows, move.columns, wanted & (move.sign != 0)
        out = Shape(wanted.shape, form.dtype), self._table, Shape((wanted.shape[1] + 1,), int)
        arguments = form.terms, form.steps, places, moves
        found, _ = ffi.call(pairs.pair_ratios, arguments, results=(out, self._room))
        return move.sign * found[0]

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        from vmc.kernels.cpu import ffi, pairs

        if not isinstance(moves.rule.tables, OpenMoves):
            return self._in_jax.sweep(cache, chains, moves, noise)
        block = jnp.zeros((2, self.form.steps.entering.shape[1]), int)
        room = cache.shares[0], block, *(jnp.zeros_like(each) for each in self._room[:2])
        listed = *map(jnp.asarray, moves.rule.tables), moves.powers, noise
        kept, chains = ffi.call(
            pairs.pair_sweep, (self.form.steps, listed), updated=((*cache, *room), chains)
        )
        cache = Cache(*kept[: len(cache)])
        return cache._replace(shares=cache.shares / cache.shares.sum(1, keepdims=True)), chains

    def log_amplitudes(self, x: Array) -> Array:
        """Return the model's own output for unary spins."""
        return self._inverted(x, with_slopes=False)[0]

    def log_terms(self, x: Array) -> Array:
        """Return the logarithm of each image's part in psi, summed over its rotations."""
        from vmc.kernels.cpu import ffi, pairs

        form, (places, peak), size = self.form, self.form.places(x), self.form.pairing.size
        block, shape = Shape((size, round_up(size, LANES)), form.dtype), places.scales.shape
        out = Shape(shape, form.dtype), Shape(shape, float), block
        found, _ = ffi.call(pairs.pair_terms, (form.terms, places), results=(out, self._room))
        logs = signed_log(found[0]) + math.log(2) * found[1] + peak[:, None]
        return logsumexp(logs.reshape(len(x), -1, len(form.pairing.rotations[0])), axis=-1)

    def derivatives(self, x: Array) -> PyTree:
        """Return O, by the chain rule from the slopes of the matrices and the terms' shares."""
        form = self.form

        def tangent(params: Params, slopes: Array, shares: Array, images: Array) -> Array:
            matrices, factor = form.matrices_and_factor(params)
            return (slopes * matrices).sum() + shares @ factor.log(images)

        def of_one(*arguments: Array) -> PyTree:
            value, transpose = jax.vjp(lambda params: tangent(params, *arguments), form.params)
            return transpose(jnp.ones_like(value))[0]

        _, shares, slopes = self._inverted(x, with_slopes=True)
        return jax.vmap(of_one)(slopes, shares, form.group.images(x))

    def _inverted(self, x: Array, with_slopes: bool) -> tuple[Array, Array, Array]:
        from vmc.kernels.cpu import ffi, pairs

        form, (places, peak), size = self.form, self.form.places(x), self.form.pairing.size
        out = (
            Shape((len(x),), form.dtype),
            Shape((len(x),), float),
            Shape(places.scales.shape, form.dtype),
            Shape((len(x) * with_slopes, *form.terms.matrices.shape), form.dtype),
            Shape((len(form.group), size, round_up(size, LANES)), form.dtype),
            self._exponents,
        )
        found, _ = ffi.call(pairs.pair_derivatives, (form.terms, places), results=(out, self._room))
        sums, exponents, shares, slopes = found[:4]
        logs = signed_log(sums) + math.log(2) * exponents + peak + form.pairing.log_order(x)
        return logs, shares, slopes

    @property
    def _table(self) -> Shape:
        n_rows, n_columns = self.form.pairing.shape
        return Shape((n_rows, round_up(n_columns, LANES)), self.form.dtype)

    @property
    def _exponents(self) -> Shape:
        return Shape((len(self.form.group),), float)

    @property
    def _room(self) -> tuple[Shape, ...]:
        """The scratch of `vmc.kernels.cpu.tableau.filled`, and a list of the columns."""
        (n_rows, width), size = self._table.shape, max(self.form.pairing.size, 4)
        lists = (Shape((length,), int) for length in (size, size, 2, width))
        return Shape((n_rows, size), self.form.dtype), *lists


class CudaPairUpdates(_CompiledPairUpdates):
    """A lane follows its own terms through a sweep. The tableaus start from NVIDIA's solvers."""

    derivatives = None

    @property
    def size(self) -> ModelSize:
        form, pairing = self.form, self.form.pairing
        rank = form.steps.entering.shape[1]
        spin = -1 if pairing.total_spin is None else round(2 * pairing.total_spin)
        shape = (*pairing.shape, rank, int(pairing.is_pfaffian), spin, *pairing.fermions.counts)
        sizes = pairing.space.size, len(form.factor.bias), len(form.group)
        return PairSize(form.dtype.kind == "c", *sizes, shape)

    def start(self, x: Array) -> Cache:
        return self.form.start(x)

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        if (flips := in_pairs(flips)).shape[2] > PAIR:
            return self._in_jax.ratios(cache, x, flips, wanted)
        sign = self.form.move(cache.slots, x, jnp.broadcast_to(flips, (*wanted.shape, PAIR))).sign
        return sign * self._kernels.ratios(self._by_lane(cache), x, flips, wanted & (sign != 0))

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        if not isinstance(moves.rule.tables, OpenMoves):
            return self._in_jax.sweep(cache, chains, moves, noise)
        kept, chains = self._kernels.sweep(self._by_lane(cache), chains, moves, noise)
        tables, shares, fields, slots = (jnp.moveaxis(each, -1, 1) for each in kept)
        shares /= shares.sum(axis=1, keepdims=True)
        return Cache(tables, shares, fields, slots[:, 0]), chains

    @property
    def _kernels(self) -> CudaUpdates:
        return CudaUpdates(self.size, tuple(map(jnp.asarray, self.form.steps[:4])), self.start)

    @staticmethod
    def _by_lane(cache: Cache) -> tuple[Array, ...]:
        """Put the terms last, so that the lanes read side by side. Each gets its own slots."""
        slots = jnp.broadcast_to(cache.slots[:, None], (len(cache.slots), 32, cache.slots.shape[1]))
        return tuple(jnp.moveaxis(each, 1, -1) for each in (*cache[:3], slots))


class PairUpdatesWithKernels(PairUpdates):
    """The JAX form, which also offers the other two."""

    def numba_form(self) -> Updates:
        return NumbaPairUpdates(self)

    def cuda_form(self) -> Updates:
        return CudaPairUpdates(self)
