// The configurations that a network is run on: each symmetric image of each walker, after its flips.
//
// Each of the N_CELLS cells has N_INPUTS spins. Both are defined when the kernel is compiled.
#pragma once
#include "tensor_cores.cuh"

constexpr int N_SPINS = N_CELLS * N_INPUTS, INPUT_BLOCKS = (N_INPUTS + 15) / 16;

struct Inputs {
  const int* counts;         // walkers, images, and the flips of a walker
  const signed char* spins;  // [walkers, N_SPINS]
  const int* flips;          // [walkers, flips], padded with -1
  const int* permutations;   // [images, N_SPINS]
  const signed char* signs;  // [images]

  // Configurations count by walker, and then by image.
  __device__ int count() const { return counts[0] * counts[1]; }

  // Returns two inputs of a cell, and 0 for any that is only padding.
  __device__ float2 pair(int configuration, int cell, int first) const {
    return {spin(configuration, cell, first), spin(configuration, cell, first + 1)};
  }

  __device__ float spin(int configuration, int cell, int input) const {
    if (input >= N_INPUTS || cell >= N_CELLS || configuration >= count()) return 0;
    const long long walker = configuration / counts[1], image = configuration % counts[1];
    const int site = permutations[image * N_SPINS + cell * N_INPUTS + input];
    bool is_flipped = false;
    for (int k = 0; k < counts[2]; k++) is_flipped |= flips[walker * counts[2] + k] == site;
    return (is_flipped ? -1 : 1) * signs[image] * spins[walker * N_SPINS + site];
  }
};

#define INPUT_PARAMETERS                                                                  \
  const int *counts, const signed char *spins, const int *flips, const int *permutations, \
      const signed char *signs
#define INPUT_ARGUMENTS Inputs{counts, spins, flips, permutations, signs}
