// The sweep of a pair product. A block keeps one walker's tableaus, with a thread for each column.
//
// Each of its warps runs the chain on a copy of its own. They get the same amplitudes, so they take
// the same moves. A barrier stands between each write of the cache and another thread's read.
#include "pairs.cuh"
#include "steps.cuh"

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
__device__ inline void solve(Number (&system)[RANK][RANK + 1]) {
  UNROLLED for (int a = 0; a < RANK; a++) {
    UNROLLED for (int b = a + 1; b < RANK; b++) {
      const bool is_larger = larger_part(system[b][a]) > larger_part(system[a][a]);
      UNROLLED for (int j = a; j <= RANK; j++) {
        const Number upper = system[a][j], lower = system[b][j];
        system[a][j] = is_larger ? lower : upper, system[b][j] = is_larger ? upper : lower;
      }
    }
    const Number scale = inverse(system[a][a]);
    UNROLLED for (int j = a + 1; j <= RANK; j++) {
      system[a][j] = scale * system[a][j];
      UNROLLED for (int b = 0; b < RANK; b++) {
        if (b != a) system[b][j] = system[b][j] + -1.0 * (system[b][a] * system[a][j]);
      }
    }
  }
}

// The rows and the columns of a move.
struct Block {
  int rows[RANK], columns[RANK];
};

// The exchange step for one column of a tableau. `taken` holds the block's old columns, [rows, RANK].
__device__ inline void exchange(Number* __restrict__ table, const Number* __restrict__ taken,
                                const Block& block, int column) {
  bool is_in_the_block = false;
  UNROLLED for (int a = 0; a < RANK; a++) is_in_the_block |= column == block.columns[a];
  Number system[RANK][RANK + 1];
  UNROLLED for (int a = 0; a < RANK; a++) {
    UNROLLED for (int b = 0; b < RANK; b++) system[a][b] = taken[block.rows[a] * RANK + b];
    system[a][RANK] = is_in_the_block ? number(column == block.columns[a])
                                      : -1.0 * table[block.rows[a] * N_COLUMNS + column];
  }
  solve(system);
  _Pragma("unroll 8") for (int row = 0; row < N_ROWS; row++) {
    Number total = is_in_the_block ? number(0) : table[row * N_COLUMNS + column];
    UNROLLED for (int a = 0; a < RANK; a++) total = total + taken[row * RANK + a] * system[a][RANK];
    table[row * N_COLUMNS + column] = total;
  }
  UNROLLED for (int a = 0; a < RANK; a++) table[block.rows[a] * N_COLUMNS + column] = system[a][RANK];
}

// One walker's cache, after the arrays of `PairSteps`.
struct Terms {
  Index count;
  const Number* steps;
  const int *image_rows, *entering, *leaving;
  Number *tables, *shares, *fields;
  int* slots;
  Number* taken;

  __device__ Factor factor(Index term) const { return {steps, image_rows + term * N_FLIP_ROWS}; }
  __device__ int& slot(const int* variables, int a, int b, int i) const {
    return slots[max(variables[a * RANK + i], variables[b * RANK + i])];
  }

  __device__ Block block_of(int a, int b) const {
    Block block;
    UNROLLED for (int i = 0; i < RANK; i++) {
      block.rows[i] = slot(entering, a, b, i), block.columns[i] = slot(leaving, a, b, i);
    }
    return block;
  }

  // Returns a term's share of psi after a move, up to a sign that all terms have in common.
  __device__ Number share_after(Index term, const Block& block, int a, int b) const {
    const Number *table = tables + term * N_ENTRIES, *own = fields + term * N_FIELDS;
    auto at = [&](int i, int j) { return table[block.rows[i] * N_COLUMNS + block.columns[j]]; };
    const Factor of_term = factor(term);
    const Number of_flips = own[of_term.seen[a]] * own[of_term.seen[b]];
    return shares[term] * block_value(at) * of_term.ratio(of_flips, own + FIRST_UNIT, a, b);
  }

  __device__ Amplitude amplitude(int a, int b) const {
    Number part = number(0);
    const Block block = a == NO_FLIP ? Block{} : block_of(a, b);
    for (Index term = threadIdx.x; term < count; term += blockDim.x) {
      part = part + (a == NO_FLIP ? shares[term] : share_after(term, block, a, b));
    }
    return {sum_over_block(part), 0};
  }

  __device__ void accept(int a, int b) const {
    const Block block = block_of(a, b);
    for (Index term = threadIdx.x; term < count; term += blockDim.x) {
      shares[term] = share_after(term, block, a, b);
    }
    for (Index row = threadIdx.x; row < count * N_ROWS; row += blockDim.x) {
      UNROLLED for (int i = 0; i < RANK; i++) {
        taken[row * RANK + i] = tables[row * N_COLUMNS + block.columns[i]];
      }
    }
    __syncthreads();
    for (Index column = threadIdx.x; column < count * N_COLUMNS; column += blockDim.x) {
      const Index term = column / N_COLUMNS;
      exchange(tables + term * N_ENTRIES, taken + term * N_ROWS * RANK, block, column % N_COLUMNS);
    }
    for (Index field = threadIdx.x; field < count * N_FIELDS; field += blockDim.x) {
      const int j = field % N_FIELDS;
      const Number old = fields[field], moved = old * factor(field / N_FIELDS).step(j, a, b);
      fields[field] = j < FIRST_UNIT ? moved : moved * inverse(1.0 + (moved + -1.0 * old));
    }
    UNROLLED for (int i = 0; i < RANK; i++) {
      if (threadIdx.x != i) continue;
      slot(entering, a, b, i) = block.columns[i], slot(leaving, a, b, i) = block.rows[i];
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
    const Number* old_fields, const int* old_slots, SWEEP_PARAMETERS, Number* tables,
    Number* shares, Number* fields, int* slots, Number* taken) {
  const Index count = *n_terms;
  Terms model = {count, steps, image_rows, entering, leaving,
                 own_copy(old_tables, tables, count * N_ENTRIES),
                 own_copy(old_shares, shares, count),
                 own_copy(old_fields, fields, count * N_FIELDS),
                 own_copy(old_slots, slots, N_VARIABLES),
                 taken + walker() * count * N_ROWS * RANK};
  __syncthreads();
  run_sweep(model, SWEEP_ARGUMENTS);
}
