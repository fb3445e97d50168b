// The sweep of a pair product. A block keeps one walker's tableaus, with a thread for each column.
//
// Each of its warps runs the chain on a copy of its own. They get the same amplitudes, so they take
// the same moves. A barrier stands between each write of the cache and another thread's read.
#include "pairs.cuh"

constexpr int MOST_THREADS = 1024, N_VARIABLES = N_ROWS + N_COLUMNS;

__shared__ Number sums_of_warps[MOST_THREADS / LANES];

__device__ inline Number sum_over_block(Number part) {
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    part = part + from_lane(part, lane() ^ distance);
  }
  if (lane() == 0) sums_of_warps[threadIdx.x / LANES] = part;
  __syncthreads();
  Number total = number(0);
  for (int warp = 0; warp < blockDim.x / LANES; warp++) total = total + sums_of_warps[warp];
  __syncthreads();
  return total;
}

// Replaces the last column of [P | b] by P^-1 b, by Gauss-Jordan.
template <int R>
__device__ inline void solve(Number (&system)[R][R + 1]) {
  UNROLLED for (int a = 0; a < R; a++) {
    UNROLLED for (int b = a + 1; b < R; b++) {
      const bool is_larger = larger_part(system[b][a]) > larger_part(system[a][a]);
      UNROLLED for (int j = a; j <= R; j++) {
        const Number upper = system[a][j], lower = system[b][j];
        system[a][j] = is_larger ? lower : upper, system[b][j] = is_larger ? upper : lower;
      }
    }
    const Number scale = inverse(system[a][a]);
    UNROLLED for (int j = a + 1; j <= R; j++) {
      system[a][j] = scale * system[a][j];
      UNROLLED for (int b = 0; b < R; b++) {
        if (b != a) system[b][j] = system[b][j] + -1.0 * (system[b][a] * system[a][j]);
      }
    }
  }
}

// The rows and the columns of a move.
struct Block {
  int rows[MOST_RANK], columns[MOST_RANK];
};

// The exchange step for one column of a tableau. `taken` holds the block's old columns, [rows, R].
template <int R>
__device__ inline void exchange(Number* __restrict__ table, const Number* __restrict__ taken,
                                const Block& block, int column) {
  bool is_in_the_block = false;
  UNROLLED for (int a = 0; a < R; a++) is_in_the_block |= column == block.columns[a];
  Number system[R][R + 1];
  UNROLLED for (int a = 0; a < R; a++) {
    UNROLLED for (int b = 0; b < R; b++) system[a][b] = taken[block.rows[a] * R + b];
    system[a][R] = is_in_the_block ? number(column == block.columns[a])
                                      : -1.0 * table[block.rows[a] * N_COLUMNS + column];
  }
  solve<R>(system);
  _Pragma("unroll 8") for (int row = 0; row < N_ROWS; row++) {
    Number total = is_in_the_block ? number(0) : table[row * N_COLUMNS + column];
    UNROLLED for (int a = 0; a < R; a++) total = total + taken[row * R + a] * system[a][R];
    table[row * N_COLUMNS + column] = total;
  }
  UNROLLED for (int a = 0; a < R; a++) table[block.rows[a] * N_COLUMNS + column] = system[a][R];
}

// One walker's cache, after the arrays of `PairSteps`.
struct Terms {
  Index count;
  const Number* steps;
  const int *image_rows, *entering, *leaving;
  Number *tables, *shares, *fields;
  int* slots;
  Number* taken;

  __device__ Factor factor(Index term, FlipRows flips) const {
    return {steps, image_rows + term * N_FLIP_ROWS, flips};
  }

  // Returns the slot of a block's row or column i. Those of a second hop come last.
  __device__ int& slot(const int* variables, FlipRows flips, int i) const {
    const int a = i < RANK ? flips.a : flips.c, b = i < RANK ? flips.b : flips.d;
    return slots[max(variables[a * RANK + i % RANK], variables[b * RANK + i % RANK])];
  }

  __device__ Block block_of(FlipRows flips) const {
    Block block = {};
    UNROLLED for (int i = 0; i < MOST_RANK; i++) {
      if (flips.a == NO_FLIP || (i >= RANK && !has_two_hops(flips))) continue;
      block.rows[i] = slot(entering, flips, i), block.columns[i] = slot(leaving, flips, i);
    }
    return block;
  }

  // Returns a term's share of psi after a move, up to a sign that all terms have in common.
  __device__ Number share_after(Index term, const Block& block, FlipRows flips) const {
    const Number *table = tables + term * N_ENTRIES, *own = fields + term * N_FIELDS;
    auto at = [&](int i, int j) { return table[block.rows[i] * N_COLUMNS + block.columns[j]]; };
    const Number ratio = factor(term, flips).ratio([&](int row) { return own[row]; }, own + FIRST_UNIT);
    return shares[term] * block_value(flips, at) * ratio;
  }

  __device__ Amplitude amplitude(FlipRows flips) const {
    Number part = number(0);
    const Block block = block_of(flips);
    for (Index term = threadIdx.x; term < count; term += blockDim.x) {
      part = part + (flips.a == NO_FLIP ? shares[term] : share_after(term, block, flips));
    }
    return {sum_over_block(part), 0};
  }

  __device__ void accept(FlipRows flips) const {
    has_two_hops(flips) ? accept_block<MOST_RANK>(flips) : accept_block<RANK>(flips);
  }

  template <int R>
  __device__ void accept_block(FlipRows flips) const {
    const Block block = block_of(flips);
    for (Index term = threadIdx.x; term < count; term += blockDim.x) {
      shares[term] = share_after(term, block, flips);
    }
    for (Index row = threadIdx.x; row < count * N_ROWS; row += blockDim.x) {
      UNROLLED for (int i = 0; i < R; i++) taken[row * R + i] = tables[row * N_COLUMNS + block.columns[i]];
    }
    __syncthreads();
    for (Index column = threadIdx.x; column < count * N_COLUMNS; column += blockDim.x) {
      const Index term = column / N_COLUMNS;
      exchange<R>(tables + term * N_ENTRIES, taken + term * N_ROWS * R, block, column % N_COLUMNS);
    }
    for (Index field = threadIdx.x; field < count * N_FIELDS; field += blockDim.x) {
      const int j = field % N_FIELDS;
      const Number old = fields[field], moved = old * factor(field / N_FIELDS, flips).step(j);
      fields[field] = j < FIRST_UNIT ? moved : moved * inverse(1.0 + (moved + -1.0 * old));
    }
    UNROLLED for (int i = 0; i < R; i++) {
      if (threadIdx.x != i) continue;
      slot(entering, flips, i) = block.columns[i], slot(leaving, flips, i) = block.rows[i];
    }
    __syncthreads();
  }
};

// Copies this walker's row of an array [walkers, length], and returns the copy.
template <class T>
__device__ T* own_copy(const T* __restrict__ from, T* __restrict__ to, Index length) {
  const Index first = walker() * length;
  for (Index k = first + threadIdx.x; k < first + length; k += blockDim.x) to[k] = from[k];
  return to + first;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) pairs_sweep(
    const int* n_terms, const Number* steps, const int* image_rows, const int* entering,
    const int* leaving, const Number* old_tables, const Number* old_shares,
    const Number* old_fields, const int* old_slots, const int* counts, const int* hops,
    const Bits* toggles, const int* partners, const int* kinds, const double* powers,
    const double* noise, const Spin* old_spins, const Bits* old_open_hops,
    const long long* old_n_taken, const long long* old_accepted, Spin* spins, Bits* open_hops,
    long long* n_taken, long long* accepted, Number* tables, Number* shares, Number* fields,
    int* slots, Number* taken) {
  const Index count = *n_terms;
  Terms model = {count, steps, image_rows, entering, leaving,
                 own_copy(old_tables, tables, count * N_ENTRIES),
                 own_copy(old_shares, shares, count),
                 own_copy(old_fields, fields, count * N_FIELDS),
                 own_copy(old_slots, slots, N_VARIABLES),
                 taken + walker() * count * N_ROWS * MOST_RANK};
  __syncthreads();
  const Sweep sweep = {counts, hops, toggles, powers, noise, old_spins, old_open_hops, old_accepted,
                       spins, open_hops, accepted};
  run_sweep(model, sweep, Swaps{partners, kinds, old_n_taken, n_taken});
}
