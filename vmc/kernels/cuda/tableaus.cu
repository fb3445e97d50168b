// One pass over the terms of a pair product. See `Sums` in vmc/models/pairs/sums.py.
//
// A block takes a slice of one walker's terms, one after the other. Of a term's tableau
//
//     [[P^-1, -P^-1 Q], [R P^-1, S - R P^-1 Q]]
//
// it holds the upper SIZE rows, in shared memory if IN_SHARED. An entry below is summed when needed.
#include "pairs.cuh"

constexpr int N_WARPS = (SIZE + LANES - 1) / LANES, N_THREADS = N_WARPS * LANES;
// An odd stride spreads a column over the banks of the shared memory.
constexpr int STRIDE = N_COLUMNS | 1;
// Sums are kept in a unit of so many bits above a term, so that few later terms call for another.
constexpr double HEADROOM = 64;

// A barrier stands between each write of it and another thread's read.
__shared__ struct {
  Number upper[IN_SHARED ? SIZE * STRIDE : 1], pivot_column[SIZE];
  int row_sources[N_ROWS], column_sources[N_COLUMNS], pivots[SIZE], bids[N_WARPS];
  int pivot_rank, pivot_turn;
} shared;

// Returns the thread with about the largest number, among those that are candidates.
__device__ inline int largest_of_block(Number z, bool is_candidate) {
  // The low bits of a bid name its thread.
  constexpr int THREAD = 1023;
  const int size = int(__double_as_longlong(larger_part(z)) >> 32) & 0x7fffffff;
  int best = is_candidate ? (size & ~THREAD) | int(threadIdx.x) : -1;
  UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) {
    best = max(best, from_lane(best, lane() ^ distance));
  }
  if (lane() == 0) shared.bids[threadIdx.x / LANES] = best;
  __syncthreads();
  UNROLLED for (int warp = 0; warp < N_WARPS; warp++) best = max(best, shared.bids[warp]);
  return best & THREAD;
}

// Swaps the first entry with another. Registers cannot be indexed by a variable.
__device__ inline void bring_to_front(Number (&own)[SIZE], int place) {
  const Number first = own[0];
  UNROLLED for (int a = 1; a < SIZE; a++) {
    own[0] = a == place ? own[a] : own[0], own[a] = a == place ? first : own[a];
  }
}

struct Tableau {
  const Number *matrix, *transposed;
  Number* upper;

  __device__ Number source(int row, int column) const {
    return matrix[shared.row_sources[row] * N_COLUMNS + shared.column_sources[column]];
  }

  // Writes P^-1, and returns the determinant or the Pfaffian of P.
  //
  // Thread j keeps column j in its registers. Each step of Gauss-Jordan takes the first of them, and
  // moves all up by one. A Pfaffian takes the entry (a, b) of a skew P, and then (b, a).
  __device__ Amplitude invert() const {
    const int j = threadIdx.x;
    Number own[SIZE];
    UNROLLED for (int a = 0; a < SIZE; a++) own[a] = j < SIZE ? source(a, j) : number(0);
    // The steps that take row j and column j, and the columns to the left that are not yet taken.
    int turn = j, taken_at = -1, rank = j;
    Amplitude value = one();
    _Pragma("unroll 1") for (int step = 0; step < SIZE; step++) {
      const bool is_first_of_two = IS_PFAFFIAN && step % 2 == 0;
      const bool suits = !IS_PFAFFIAN || (is_first_of_two ? turn != step : turn == step - 1);
      const int pivot = largest_of_block(own[0], j < SIZE && taken_at < 0 && suits);
      if (j == pivot) {
        UNROLLED for (int a = 0; a < SIZE; a++) shared.pivot_column[a] = own[a], own[a] = number(0);
        shared.pivots[step] = j, shared.pivot_rank = rank, shared.pivot_turn = turn;
        own[0] = number(-1), taken_at = step;
      }
      __syncthreads();
      const Number entry = shared.pivot_column[0], scaled = -1.0 * (own[0] * inverse(entry));
      UNROLLED for (int a = 1; a < SIZE; a++) own[a - 1] = own[a] + shared.pivot_column[a] * scaled;
      own[SIZE - 1] = scaled;

      const double sign = shared.pivot_rank % 2 ? -1 : 1;
      value = normalised(value * Amplitude{sign * (is_first_of_two ? number(1) : entry), 0});
      rank -= pivot < j;
      if (is_first_of_two) {
        bring_to_front(own, shared.pivot_turn - step - 1);
        turn = j == pivot ? step + 1 : turn == step + 1 ? shared.pivot_turn : turn;
      }
    }
    if (j < SIZE) {
      const int column = IS_PFAFFIAN ? shared.pivots[taken_at ^ 1] : taken_at;
      UNROLLED for (int a = 0; a < SIZE; a++) upper[shared.pivots[a] * STRIDE + column] = own[a];
    }
    __syncthreads();
    return value;
  }

  // Writes -P^-1 Q.
  __device__ void extend() const {
    for (int j = SIZE + threadIdx.x; j < N_COLUMNS; j += N_THREADS) {
      Number own[SIZE];
      UNROLLED for (int a = 0; a < SIZE; a++) own[a] = number(0);
      _Pragma("unroll 2") for (int b = 0; b < SIZE; b++) {
        const Number factor = -1.0 * source(b, j);
        UNROLLED for (int a = 0; a < SIZE; a++) own[a] = own[a] + upper[a * STRIDE + b] * factor;
      }
      UNROLLED for (int a = 0; a < SIZE; a++) upper[a * STRIDE + j] = own[a];
    }
    __syncthreads();
  }

  __device__ Number entry(int row, int column) const {
    if (row < SIZE) return upper[row * STRIDE + column];
    // In the transpose, lanes with other rows read side by side.
    const Number* sources = transposed + shared.row_sources[row];
    Number total = column < SIZE ? number(0) : source(row, column);
    _Pragma("unroll 8") for (int a = 0; a < SIZE; a++) {
      total = total + sources[shared.column_sources[a] * N_ROWS] * upper[a * STRIDE + column];
    }
    return total;
  }

  // Adds a multiple of d log value / d matrix.
  __device__ void add_slopes(Number* slopes, Number weight) const {
    if (threadIdx.x >= SIZE) return;
    const int b = threadIdx.x;
    for (int a = 0; a < SIZE; a++) {
      Number& slope = slopes[shared.row_sources[a] * N_COLUMNS + shared.column_sources[b]];
      slope = slope + (IS_PFAFFIAN ? 0.5 : 1.0) * (weight * upper[b * STRIDE + a]);
    }
  }
};

#define FOR_THIS_THREAD(k, count) for (int k = threadIdx.x; k < (count); k += N_THREADS)

// `counts` has the terms, the slices, the flips, a walker's slopes or 0, 1 to write the tables, and
// the hops of the longest move. The arrays are those of `PairTerms`, `PairSteps`, `Places`,
// `WantedMoves` and `Sums`.
extern "C" __global__ void __launch_bounds__(N_THREADS) tableaus_sums(
    const int* counts, const Number* matrices, const Number* transposes, const int* layers,
    const int* row_maps, const int* column_maps, const Number* steps, const int* image_rows,
    const int* rows, const int* columns, const Number* scales, const int* n_wanted, const int* order,
    const int* flip_rows, const int* block_rows, const int* block_columns, const Number* of_sites,
    const Number* of_units, Number* values, double* exponents, double* units, Number* ratios,
    Number* slopes, Number* tables, Number* scratch) {
  const int n_terms = counts[0], n_slices = counts[1], n_flips = counts[2], n_slopes = counts[3];
  const bool writes_tables = counts[4];
  const int n_hops = counts[5];
  const Index block = blockIdx.x, own_walker = block / n_slices, first_flip = own_walker * n_flips;
  const int n_moves = n_wanted[own_walker];
  ratios += block * n_flips, slopes += block * n_slopes;
  FOR_THIS_THREAD(k, n_flips) ratios[k] = number(0);
  FOR_THIS_THREAD(k, n_slopes) slopes[k] = number(0);

  double unit = zero().exponent;
  for (Index term = block % n_slices; term < n_terms; term += n_slices) {
    const Index index = own_walker * n_terms + term, layer = Index(layers[term]) * N_ENTRIES;
    FOR_THIS_THREAD(a, N_ROWS) {
      shared.row_sources[a] = row_maps[term * N_ROWS + rows[own_walker * N_ROWS + a]];
    }
    FOR_THIS_THREAD(b, N_COLUMNS) {
      shared.column_sources[b] = column_maps[term * N_COLUMNS + columns[own_walker * N_COLUMNS + b]];
    }
    __syncthreads();
    const Tableau tableau = {matrices + layer, transposes + layer,
                             IN_SHARED ? shared.upper : scratch + block * SIZE * STRIDE};
    const Amplitude value = normalised(tableau.invert() * Amplitude{scales[index], 0});
    if (threadIdx.x == 0) values[index] = value.mantissa, exponents[index] = value.exponent;
    if (value.exponent > unit) {
      const double shrinking = power_of_two(unit - value.exponent - HEADROOM);
      FOR_THIS_THREAD(k, n_flips) ratios[k] = shrinking * ratios[k];
      FOR_THIS_THREAD(k, n_slopes) slopes[k] = shrinking * slopes[k];
      unit = value.exponent + HEADROOM;
      __syncthreads();
    }
    const Number weight = power_of_two(value.exponent - unit) * value.mantissa;
    if (n_slopes) tableau.add_slopes(slopes + layer, weight);
    if (n_moves || writes_tables) tableau.extend();

    FOR_THIS_THREAD(k, n_moves) {
      const int flip = order[first_flip + k];
      const Index first_hop = (first_flip + flip) * n_hops;
      const int* listed = flip_rows + 2 * first_hop;
      FlipRows flips = {listed[0], listed[1], NO_FLIP, NO_FLIP};
      if (n_hops > 1) flips.c = listed[2], flips.d = listed[3];
      const Number of_pairs = block_value(flips, [&](int i, int j) {
        return tableau.entry(block_rows[first_hop * RANK + i], block_columns[first_hop * RANK + j]);
      });
      const Number* sites = of_sites + index * N_SITES;
      const Number* hidden = of_units + index * whole_vectors(N_UNITS);
      const Factor factor(steps, image_rows + term * N_FLIP_ROWS, flips);
      const Number of_factor = factor.ratio([&](int row) { return sites[row / 2]; }, hidden);
      ratios[flip] = ratios[flip] + weight * of_pairs * of_factor;
    }
    FOR_THIS_THREAD(k, writes_tables ? N_ENTRIES : 0) {
      tables[index * N_ENTRIES + k] = tableau.entry(k / N_COLUMNS, k % N_COLUMNS);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) units[block] = unit;
}
