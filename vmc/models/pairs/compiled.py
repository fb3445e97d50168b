"""The updates of a pair product on the Numba and the CUDA kernels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cpu import LANES
from vmc.kernels.cuda import launch
from vmc.kernels.cuda.pairs import PairSize
from vmc.kernels.cuda.updates import CudaUpdates
from vmc.kernels.flips import PAIR, Swaps
from vmc.kernels.padding import round_up
from vmc.kernels.updates import Updates, Walkers
from vmc.models.pairs.pairing import Pairing
from vmc.models.pairs.sums import CompiledPairUpdates, Sums, WantedMoves
from vmc.models.pairs.updates import Cache, PairUpdates, Places

Shape = jax.ShapeDtypeStruct


class NumbaPairUpdates(CompiledPairUpdates):
    """Its tableaus are padded to whole vectors."""

    def _sums(self, places: Places, moves: WantedMoves, has_slopes: bool, has_tables: bool) -> Sums:
        from vmc.kernels.cpu import ffi, pair_sums
        from vmc.kernels.cpu.side_by_side import STRIP

        form, (n_rows, n_columns), size = self.form, self.form.pairing.shape, self.form.pairing.size
        tables = (*places.scales.shape, n_rows, round_up(n_columns, LANES))
        shapes = self._shapes(places, moves, 1, has_slopes, tables if has_tables else (1,) * 4)

        def vectors(*shape: int) -> Shape:
            return Shape((*shape, LANES), form.dtype)

        rank, n_units = moves.rows.shape[2], len(form.factor.bias)
        values = vectors(), Shape((LANES,), float), Shape((LANES,), float)
        matrices, unit_steps = vectors(n_rows, n_columns), vectors(len(form.steps.factors), n_units)
        permuted = matrices, unit_steps, Shape((LANES,), int)
        # An odd width spreads a column over the sets of the cache.
        work = vectors(size + STRIP, (size + n_columns + 2 * STRIP) | 1)
        scratch = vectors(), vectors(rank, rank), vectors(1, n_units), Shape((size,), int)
        asks = np.array([moves.has_any, has_slopes, has_tables])
        arguments = form.terms, form.steps, places, moves, asks
        room = permuted, work, values, values, scratch
        return ffi.call(pair_sums.pair_sums, arguments, results=(shapes, room))[0]

    def _sweep(
        self, cache: Cache, chains: Walkers, tables: Swaps, powers: Array, noise: Array
    ) -> tuple[Cache, Walkers]:
        from vmc.kernels.cpu import ffi, pairs

        block = jnp.zeros((2, 4), int)
        room = cache.shares[0], block, jnp.zeros_like(cache.tables[0, 0, :, :4]), jnp.zeros(4, int)
        listed = *map(jnp.asarray, tables), powers, noise
        kept, chains = ffi.call(
            pairs.pair_sweep, (self.form.steps, listed), updated=((*cache, *room), chains)
        )
        return Cache(*kept[: len(cache)]), chains


def size_of(pairing: Pairing, n_units: int, is_complex: bool, n_terms: int = 1) -> PairSize:
    """Return the size of the CUDA kernels."""
    return PairSize(
        is_complex,
        pairing.space.size,
        n_units,
        n_terms,
        tableau=pairing.shape,
        n_occupied=pairing.size,
        rank=pairing.toggles[0].shape[1],
        most_hops=pairing.most_hops,
        is_pfaffian=pairing.is_pfaffian,
        total_spin=pairing.total_spin,
        n_fermions=pairing.fermions.counts,
    )


class CudaPairUpdates(CompiledPairUpdates):
    """A block of threads takes a walker's sweep, or a slice of its terms."""

    @property
    def size(self) -> PairSize:
        """What the kernels are compiled for."""
        form = self.form
        return size_of(form.pairing, len(form.factor.bias), form.dtype.kind == "c", len(form.group))

    def _sums(self, places: Places, moves: WantedMoves, has_slopes: bool, has_tables: bool) -> Sums:
        size, (matrices, *maps, _), steps = self.size, self.form.terms, self.form.steps
        (n, n_terms), n_moves = places.scales.shape, moves.order.shape[1]
        n_slices, n_slopes = size.n_slices(n), matrices.size * has_slopes
        tables = (n, n_terms, *size.tableau) if has_tables else (1,)
        shapes = self._shapes(places, moves, n_slices, has_slopes, tables)
        n_hops = moves.flip_rows.shape[2] // PAIR
        counts = np.array([n_terms, n_slices, n_moves, n_slopes, has_tables, n_hops], np.int32)
        of_terms = matrices, matrices.mT, *maps, steps.factors.T, steps.image_rows
        arguments = jax.tree.leaves((counts, of_terms, places, moves))
        *found, _ = launch.launch(
            size.program_of_sums,
            "tableaus_sums",
            size.work_of_sums(n, n_moves * moves.has_any, n_slopes, has_tables),
            # An empty array, such as the units of a factor that has none, may get no buffer.
            [jnp.asarray(a) if a.size else jnp.zeros(1, a.dtype) for a in arguments],
            [*jax.tree.leaves(shapes), size.scratch_of_sums(n)],
        )
        return Sums(*found)

    def _sweep(
        self, cache: Cache, chains: Walkers, tables: Swaps, powers: Array, noise: Array
    ) -> tuple[Cache, Walkers]:
        size, steps = self.size, self.form.steps
        own = np.array([size.n_images], np.int32), steps.factors.T, *steps[1:4]
        kept, chains = CudaUpdates(size, own, self.start).swept(
            cache, chains, tables, powers, noise
        )
        return Cache(*kept), chains


class PairUpdatesWithKernels(PairUpdates):
    """The JAX form, which also offers the other two."""

    def numba_form(self) -> Updates:
        return NumbaPairUpdates(self)

    def cuda_form(self) -> Updates | None:
        updates = CudaPairUpdates(self)
        return updates if updates.size.fits_in_a_block else None
