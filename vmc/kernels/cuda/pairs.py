"""What the CUDA kernels of a pair product are compiled for, and how they fill a card."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax

from vmc.kernels.cuda.compiler import Program
from vmc.kernels.cuda.launch import LANES, LaunchWork
from vmc.kernels.cuda.sizes import ModelSize

_MOST_WARPS_IN_A_BLOCK = 32
_STATIC_SHARED_BYTES = 48 * 2**10
# An H100 holds about half as many of a pass's warps at once.
_WARPS_OF_A_PASS = 4096
# Each slice has sums of its own to clear and to add up.
_FEWEST_TERMS_IN_A_SLICE = 3
# Beside its column, a pivot takes about so many instructions: the search, a division and barriers.
_STEPS_OF_A_PIVOT = 60
# The lanes of a warp read these entries from several banks or lines, one after the other.
_STEPS_OF_A_SCATTERED_READ = 2


@dataclass(frozen=True)
class PairSize(ModelSize):
    """Its `n_images` counts the terms. They shape a launch, but are no part of a program."""

    model = "pairs"
    takes_steps = False

    _: KW_ONLY
    tableau: tuple[int, int]
    """Its rows and columns."""
    n_occupied: int
    rank: int
    """The size of the block of one hop, or of one exchange of spins."""
    most_hops: int
    is_pfaffian: bool
    total_spin: float | None
    n_fermions: tuple[int, ...]
    """Of each species. The last two serve to build a model of this size, for the check."""

    @property
    def programs(self) -> list[Program]:
        return [self.program(), self.program_of_sums]

    @property
    def n_warps(self) -> int:
        """A thread for each column of each tableau, as far as a block has threads."""
        return min(math.ceil(self.n_images * self.tableau[1] / LANES), _MOST_WARPS_IN_A_BLOCK)

    def scratch(self, n_walkers: int) -> list[jax.ShapeDtypeStruct]:
        shape = n_walkers, self.n_images, self.tableau[0], self.rank * self.most_hops
        return [jax.ShapeDtypeStruct(shape, self.dtype)]

    @property
    def _constants(self) -> dict[str, int]:
        names = "N_UNITS", "N_ROWS", "N_COLUMNS", "RANK", "MOST_HOPS", "IS_PFAFFIAN"
        values = self.n_units, *self.tableau, self.rank, self.most_hops, self.is_pfaffian
        return dict(zip(names, values, strict=True))

    def _steps(self, n_moves: int, n_accepted: float) -> dict[str, Any]:
        n_rows, n_columns = self.tableau
        n_rounds = math.ceil(self.n_images * n_columns / (LANES * self.n_warps))
        # A move waits for its sites, its slots and its entries. An update reads 8 rows at a time.
        waits = (6 + self.n_units / 8) * n_moves + n_rounds * (4 + n_rows / 8) * n_accepted
        n_bytes = 2 * (1 + n_accepted) * self.n_images * n_rows * n_columns * self.dtype.itemsize
        return {"memory_steps": waits, "n_bytes": n_bytes}

    @property
    def fits_in_a_block(self) -> bool:
        """Whether the pass has a thread for each occupied column, and room for its lists."""
        has_threads = 0 < self._warps_of_sums <= _MOST_WARPS_IN_A_BLOCK
        return has_threads and self._bytes_of_lists <= _STATIC_SHARED_BYTES

    @property
    def program_of_sums(self) -> Program:
        """The pass over the terms."""
        further = ("SIZE", self.n_occupied), ("IN_SHARED", int(self._fits_in_shared_memory))
        return Program("tableaus", (*self.program().constants, *further))

    def n_slices(self, n_walkers: int) -> int:
        """Return into how many blocks a pass cuts each walker's terms."""
        wanted = _WARPS_OF_A_PASS / (n_walkers * self._warps_of_sums)
        return math.ceil(min(wanted, self.n_images / _FEWEST_TERMS_IN_A_SLICE))

    def scratch_of_sums(self, n_walkers: int) -> jax.ShapeDtypeStruct:
        """Return the buffer for the upper rows of tableaus that shared memory cannot hold."""
        n_entries = n_walkers * self.n_slices(n_walkers) * self._upper_entries
        return jax.ShapeDtypeStruct((1 if self._fits_in_shared_memory else n_entries,), self.dtype)

    def work_of_sums(
        self, n_walkers: int, n_moves: int, n_slopes: int, has_tables: bool
    ) -> LaunchWork:
        """Return the work of a pass. About half of an operator's moves are wanted."""
        size, (n_rows, n_columns), n_warps = self.n_occupied, self.tableau, self._warps_of_sums
        n_slices = self.n_slices(n_walkers)
        steps: float = n_warps * size * ((2 + self.is_pfaffian) * size + _STEPS_OF_A_PIVOT)
        if n_moves or has_tables:
            steps += math.ceil((n_columns - size) / LANES) * size**2
        reads_of_a_move = 2 * self.rank * size + 2 * self.n_units
        reads: float = math.ceil(n_moves / 2 / LANES) * reads_of_a_move
        reads += has_tables * (n_rows - size) * n_columns / LANES * 2 * size
        reads += n_warps * size * (1 + 3 * bool(n_slopes))
        steps += _STEPS_OF_A_SCATTERED_READ * reads
        # The slopes of all blocks do not stay in the cache. A term changes some of their rows.
        entries = 2 * bool(n_slopes) * size * n_columns + has_tables * n_rows * n_columns
        entries += bool(n_moves) * (self.n_sites + self.n_units)
        entries += 4 * self._upper_entries * (not self._fits_in_shared_memory)
        n_terms = self.n_images / n_slices
        return LaunchWork(
            n_walkers * n_slices,
            n_warps,
            shared_steps=n_terms * steps * (1 + self.is_complex),
            n_bytes=(n_terms * entries + 3 * n_slopes) * self.dtype.itemsize,
        )

    @property
    def _warps_of_sums(self) -> int:
        return math.ceil(self.n_occupied / LANES)

    @property
    def _upper_entries(self) -> int:
        return self.n_occupied * (self.tableau[1] | 1)

    @property
    def _bytes_of_lists(self) -> int:
        """A bound on what `shared` in tableaus.cu has beside the upper rows."""
        return (self.n_occupied + 1) * self.dtype.itemsize + 4 * (
            sum(self.tableau) + self.n_occupied + 64
        )

    @property
    def _fits_in_shared_memory(self) -> bool:
        return (
            self._upper_entries * self.dtype.itemsize + self._bytes_of_lists <= _STATIC_SHARED_BYTES
        )
