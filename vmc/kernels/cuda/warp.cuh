// One walker belongs to one block. Except for a pair product, that is a single warp of 32 lanes.
//
// In such a warp, no lane ever reads memory that another has written. Lanes talk through the two
// functions `from_lane` and `first_lane_with` alone, so they have no race, and need no barrier. All
// lanes must reach each of those calls together.
#pragma once
#include "numbers.cuh"

using Index = long long;

constexpr int LANES = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % LANES; }
__device__ inline Index walker() { return blockIdx.x; }
__device__ inline Index warp_of_launch() { return (walker() * blockDim.x + threadIdx.x) / LANES; }

// Returns the value that the lane `source` has passed.
__device__ inline int from_lane(int value, int source) {
  return __shfl_sync(ALL_LANES, value, source);
}
__device__ inline double from_lane(double value, int source) {
  return __shfl_sync(ALL_LANES, value, source);
}
__device__ inline Complex from_lane(Complex value, int source) {
  const double re = from_lane(value.re, source);
  return {re, from_lane(value.im, source)};
}
__device__ inline Amplitude from_lane(Amplitude value, int source) {
  const Number mantissa = from_lane(value.mantissa, source);
  return {mantissa, from_lane(value.exponent, source)};
}

__device__ inline int first_lane_with(bool condition) {
  return __ffs(__ballot_sync(ALL_LANES, condition)) - 1;
}
