// What a move does to one term of a pair product. See vmc/models/pairs/updates.py.
//
// N_ROWS and N_COLUMNS are those of a tableau. A move has up to MOST_HOPS hops, each of which adds
// RANK rows to its block. They, IS_PFAFFIAN and N_UNITS are defined when a kernel is compiled. The
// number of terms is not, so one program serves every group.
#pragma once
#include "swaps.cuh"

#define UNROLLED _Pragma("unroll")

__device__ constexpr int whole_vectors(int length) { return (length + 7) / 8 * 8; }
constexpr int N_FLIP_ROWS = NO_FLIP + 1, FIRST_UNIT = whole_vectors(N_FLIP_ROWS);
constexpr int N_FIELDS = FIRST_UNIT + whole_vectors(N_UNITS), N_ENTRIES = N_ROWS * N_COLUMNS;

// It is 0 for 0: the ratios of a term that vanishes are lost, but the other terms must not be.
__device__ inline Number inverse(Number z) {
  const double square = squared_modulus(z);
  return (square > 0 ? 1 / square : 0) * conjugate(z);
}

constexpr int MOST_RANK = MOST_HOPS * RANK;

__device__ inline bool has_two_hops(FlipRows flips) { return MOST_HOPS > 1 && flips.c != NO_FLIP; }

// Returns the determinant or the Pfaffian of the block of R rows with the entries `at(i, j)`.
template <int R, class Entries>
__device__ inline Number block_value(Entries at) {
  if (R == 1) return at(0, 0);
  if (!IS_PFAFFIAN) return at(0, 0) * at(1, 1) + -1.0 * (at(0, 1) * at(1, 0));
  if (R == 2) return at(0, 1);
  return at(0, 1) * at(2, 3) + -1.0 * (at(0, 2) * at(1, 3)) + at(0, 3) * at(1, 2);
}

template <class Entries>
__device__ inline Number block_value(FlipRows flips, Entries at) {
  return has_two_hops(flips) ? block_value<MOST_RANK>(at) : block_value<RANK>(at);
}

// What a move does to the correlation factor of one term. See vmc/models/pairs/factor.py.
struct Factor {
  const Number* steps;  // [fields, rows of flips], so that lanes with other flips read side by side
  FlipRows seen;        // by this term's image

  __device__ Factor(const Number* steps, const int* image_rows, FlipRows flips)
      : steps(steps), seen{image_rows[flips.a], image_rows[flips.b], NO_FLIP, NO_FLIP} {
    if (has_two_hops(flips)) seen.c = image_rows[flips.c], seen.d = image_rows[flips.d];
  }

  __device__ Number of_first_hop(int field) const {
    return steps[field * N_FLIP_ROWS + seen.a] * steps[field * N_FLIP_ROWS + seen.b];
  }

  // Returns what the move multiplies a field by.
  __device__ Number step(int field) const {
    if (!has_two_hops(seen)) return of_first_hop(field);
    const Number* own = steps + field * N_FLIP_ROWS;
    return of_first_hop(field) * own[seen.c] * own[seen.d];
  }

  // Returns the ratio, from each flip's own field `of_row(row)` and from those of the units.
  template <class Fields>
  __device__ Number ratio(Fields of_row, const Number* units) const {
    Number product = of_row(seen.a) * of_row(seen.b) * steps[seen.b * N_FLIP_ROWS + seen.a];
    if (has_two_hops(seen)) {
      product = product * of_row(seen.c) * of_row(seen.d) * steps[seen.d * N_FLIP_ROWS + seen.c];
      product = product * of_first_hop(seen.c) * of_first_hop(seen.d);
    }
    for (int j = 0; j < N_UNITS; j++) {
      product = product * (1.0 + units[j] * (-1.0 + step(FIRST_UNIT + j)));
    }
    return product;
  }
};
