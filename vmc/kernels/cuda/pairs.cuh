// What a move does to one term of a pair product. See vmc/models/pairs/updates.py.
//
// N_ROWS and N_COLUMNS are those of a tableau, and RANK is the size of a move's block. They,
// IS_PFAFFIAN and N_UNITS are defined when a kernel is compiled. The number of terms is not, so one
// program serves every group.
#pragma once
#include "flips.cuh"

#define UNROLLED _Pragma("unroll")

__device__ constexpr int whole_vectors(int length) { return (length + 7) / 8 * 8; }
constexpr int N_FLIP_ROWS = NO_FLIP + 1, FIRST_UNIT = whole_vectors(N_FLIP_ROWS);
constexpr int N_FIELDS = FIRST_UNIT + whole_vectors(N_UNITS), N_ENTRIES = N_ROWS * N_COLUMNS;

// It is 0 for 0: the ratios of a term that vanishes are lost, but the other terms must not be.
__device__ inline Number inverse(Number z) {
  const double square = squared_modulus(z);
  return (square > 0 ? 1 / square : 0) * conjugate(z);
}

// Returns the determinant or the Pfaffian of the block with the entries `at(i, j)`.
template <class Entries>
__device__ inline Number block_value(Entries at) {
#if RANK == 1
  return at(0, 0);
#elif !IS_PFAFFIAN
  return at(0, 0) * at(1, 1) + -1.0 * (at(0, 1) * at(1, 0));
#elif RANK == 2
  return at(0, 1);
#else
  return at(0, 1) * at(2, 3) + -1.0 * (at(0, 2) * at(1, 3)) + at(0, 3) * at(1, 2);
#endif
}

// The correlation factor of one term. See vmc/models/pairs/factor.py.
struct Factor {
  const Number* steps;  // [fields, rows of flips], so that lanes with other flips read side by side
  const int* seen;      // the row of flips that this term's image sees

  // Returns what two flips multiply a field by.
  __device__ Number step(int field, int a, int b) const {
    return steps[field * N_FLIP_ROWS + seen[a]] * steps[field * N_FLIP_ROWS + seen[b]];
  }

  // Returns the ratio of two flips, from the product of their own fields and from the units'.
  __device__ Number ratio(Number product, const Number* units, int a, int b) const {
    product = product * steps[seen[b] * N_FLIP_ROWS + seen[a]];
    for (int j = 0; j < N_UNITS; j++) {
      product = product * (1.0 + units[j] * (-1.0 + step(FIRST_UNIT + j, a, b)));
    }
    return product;
  }
};
