// The encoder of a transformer with factored attention, in one launch: see vmc/models/vit.py.
//
// Its cells are the patches. A configuration has whole tiles of 16 of them, and each warp keeps
// TILES tiles of the residual stream in its registers. Only the values of the attention pass
// through shared memory. Each head has its own run of HEAD_WIDTH columns, a multiple of 8.
//
// The matrices and the biases come multiplied by a power of two, which `unscale` takes out again.
#include "inputs.cuh"

constexpr int CELL_TILES = (N_CELLS + 15) / 16, WARPS = GROUP * CELL_TILES / TILES;
constexpr int BLOCKS = WIDTH / 16, VALUE_WIDTH = N_HEADS * HEAD_WIDTH;
constexpr int VALUE_BLOCKS = VALUE_WIDTH / 16, HIDDEN_BLOCKS = HIDDEN_WIDTH / 16;
// flax's own.
constexpr float EPSILON = 1e-6f;

using Values = SharedRows<VALUE_WIDTH>;
using Stream = Block[TILES][BLOCKS];
using Normalised = Factor[TILES][BLOCKS];

// A half of a layer: h += outer(f(inner(norm(h)))), with so many blocks of columns in between.
template <int INNER_BLOCKS>
struct Branch {
  static constexpr int N_NUMBERS = 3 * WIDTH + 16 * INNER_BLOCKS;
  static constexpr int N_FACTORS = 2 * INNER_BLOCKS * BLOCKS;

  const float* numbers;           // the norm's gain and shift, the outer bias, and the inner bias
  const unsigned short* factors;  // right ones, [inner and outer, INNER_BLOCKS, BLOCKS]

  __device__ Branch(const float* all_numbers, const unsigned short* all_factors, int layer)
      : numbers(all_numbers + layer * N_NUMBERS),
        factors(all_factors + layer * N_FACTORS * PIECES * 256) {}

  // Fills x with norm(h), and adds the outer bias to h.
  __device__ __forceinline__ void begin(Normalised& x, Stream& h, float unscale) const {
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      float means[2] = {}, inverse_spreads[2] = {};
      UNROLLED for (int block = 0; block < BLOCKS; block++) FOR_EACH_QUARTER(lower, right) {
        means[lower] += h[tile][block].at[right][lower].x + h[tile][block].at[right][lower].y;
      }
      UNROLLED for (int lower = 0; lower < 2; lower++) {
        const float mean = means[lower] = sum_over_lanes(means[lower], 1, 4) * (1.f / N_CHANNELS);
        float squares = 0;
        UNROLLED for (int column = 0; column < WIDTH; column += 8) {
          const float2 pair = h[tile][column / 16].at[column / 8 % 2][lower];
          const int left = N_CHANNELS - column - column_in_block(0);
          if (left > 0) squares += (pair.x - mean) * (pair.x - mean);
          if (left > 1) squares += (pair.y - mean) * (pair.y - mean);
        }
        const float variance = sum_over_lanes(squares, 1, 4) * (1.f / N_CHANNELS);
        inverse_spreads[lower] = unscale * rsqrtf(unscale * unscale * variance + EPSILON);
      }
      UNROLLED for (int block = 0; block < BLOCKS; block++) {
        const Block gain = in_each_row(numbers + 16 * block);
        Block normed = in_each_row(numbers + WIDTH + 16 * block);
        FOR_EACH_QUARTER(lower, right) {
          const float2 pair = h[tile][block].at[right][lower], factor = gain.at[right][lower];
          normed.at[right][lower].x += (pair.x - means[lower]) * inverse_spreads[lower] * factor.x;
          normed.at[right][lower].y += (pair.y - means[lower]) * inverse_spreads[lower] * factor.y;
        }
        x[tile][block] = left_factor(normed);
        h[tile][block] += in_each_row(numbers + 2 * WIDTH + 16 * block);
      }
    }
  }

  // Computes one block of the columns in between.
  __device__ __forceinline__ void inner(Block (&sums)[TILES], const Normalised& x, int which) const {
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      sums[tile] = in_each_row(numbers + 3 * WIDTH + 16 * which);
    }
    UNROLLED for (int block = 0; block < BLOCKS; block++) {
      const Factor weights = factor_from(factors, which * BLOCKS + block);
      UNROLLED for (int tile = 0; tile < TILES; tile++) {
        add_product(sums[tile], x[tile][block], weights);
      }
    }
  }

  // Adds what one block of the columns in between gives, after a function of each entry.
  template <class Function>
  __device__ __forceinline__ void add_outer(Stream& h, const Block (&sums)[TILES], int which,
                                            Function function) const {
    Factor y[TILES];
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      y[tile] = left_factor(each_of(sums[tile], function));
    }
    UNROLLED for (int block = 0; block < BLOCKS; block++) {
      const Factor weights = factor_from(factors, (INNER_BLOCKS + which) * BLOCKS + block);
      UNROLLED for (int tile = 0; tile < TILES; tile++) {
        add_product(h[tile][block], y[tile], weights);
      }
    }
  }
};

// The configuration within the group that one of this warp's tiles belongs to, and its place in it.
__device__ inline int member_of(int tile) { return (warp() * TILES + tile) / CELL_TILES; }
__device__ inline int place_of(int tile) { return (warp() * TILES + tile) % CELL_TILES; }

// flax's approximation, 0.5 x (1 + tanh u), as x / (1 + exp(-2u)).
__device__ inline float gelu(float x) {
  return __fdividef(x, 1 + __expf(x * (-1.595769122f - 0.071354816f * x * x)));
}

// `weights` are left factors, [N_HEADS, CELL_TILES, CELL_TILES].
__device__ __forceinline__ void add_attention(Stream& h, const Branch<VALUE_BLOCKS>& branch,
                                              const unsigned short* weights, float unscale) {
  const auto unscaled = [&](float x) { return unscale * x; };
  Normalised x;
  branch.begin(x, h, unscale);
  __syncthreads();
#pragma unroll 1
  for (int block = 0; block < VALUE_BLOCKS; block++) {
    Block values[TILES];
    branch.inner(values, x, block);
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      Values::write(16 * (warp() * TILES + tile), 16 * block, each_of(values[tile], unscaled));
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int block = 0; block < VALUE_BLOCKS; block++) {
    Block mixed[TILES] = {};
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      UNROLLED for (int other = 0; other < CELL_TILES; other++) {
        const int row = 16 * (member_of(tile) * CELL_TILES + other) + lane() % 16;
        const Factor values = Values::read<true>(row, 16 * block);
        UNROLLED for (int right = 0; right < 2; right++) {
          const int head = (16 * block + 8 * right) / HEAD_WIDTH;
          const int index = (head * CELL_TILES + place_of(tile)) * CELL_TILES + other;
          add_half_product(mixed[tile], right, factor_from(weights, index), values);
        }
      }
    }
    branch.add_outer(h, mixed, block, unscaled);
  }
}

__device__ __forceinline__ void add_perceptron(Stream& h, const Branch<HIDDEN_BLOCKS>& branch,
                                               float unscale) {
  Normalised x;
  branch.begin(x, h, unscale);
#pragma unroll 2
  for (int block = 0; block < HIDDEN_BLOCKS; block++) {
    Block hidden[TILES];
    branch.inner(hidden, x, block);
    branch.add_outer(h, hidden, block, [&](float x) { return gelu(unscale * x); });
  }
}

// embedding: right factors [INPUT_BLOCKS, BLOCKS]; starts [16 CELL_TILES, WIDTH], its bias in each
// cell; sums [configurations, CELL_TILES, WIDTH], of the last layer over the cells of a tile.
extern "C" __global__ void __launch_bounds__(LANES * WARPS) transformer_sums(
    INPUT_PARAMETERS, const unsigned short* embedding, const float* starts,
    const float* attention_numbers, const unsigned short* attention_factors,
    const unsigned short* attention_weights, const float* perceptron_numbers,
    const unsigned short* perceptron_factors, const float* unscales, float* sums) {
  const Inputs inputs = INPUT_ARGUMENTS;
  const float unscale = *unscales;
  Stream h;
  UNROLLED for (int tile = 0; tile < TILES; tile++) {
    const int configuration = blockIdx.x * GROUP + member_of(tile), top = 16 * place_of(tile);
    UNROLLED for (int block = 0; block < BLOCKS; block++) FOR_EACH_QUARTER(lower, right) {
      const float* row = starts + (top + row_in_block(lower)) * WIDTH + 16 * block;
      h[tile][block].at[right][lower] = __ldg((const float2*)(row + column_in_block(right)));
    }
    UNROLLED for (int k = 0; k < INPUT_BLOCKS; k++) {
      Block patch;
      FOR_EACH_QUARTER(lower, right) {
        const int cell = top + row_in_block(lower), input = 16 * k + column_in_block(right);
        patch.at[right][lower] = inputs.pair(configuration, cell, input);
      }
      UNROLLED for (int block = 0; block < BLOCKS; block++) {
        add_product(h[tile][block], left_factor(patch), factor_from(embedding, k * BLOCKS + block));
      }
    }
  }

#pragma unroll 1
  for (int layer = 0; layer < DEPTH; layer++) {
    const int first_weight = layer * N_HEADS * CELL_TILES * CELL_TILES * PIECES * 256;
    add_attention(h, {attention_numbers, attention_factors, layer},
                  attention_weights + first_weight, unscale);
    add_perceptron(h, {perceptron_numbers, perceptron_factors, layer}, unscale);
  }

  UNROLLED for (int tile = 0; tile < TILES; tile++) {
    const long long configuration = blockIdx.x * GROUP + member_of(tile);
    const int n_rows = N_CELLS - 16 * place_of(tile);
    UNROLLED for (int column = 0; column < WIDTH; column += 8) {
      float2 sum = {0, 0};
      UNROLLED for (int lower = 0; lower < 2; lower++) {
        const float2 pair = h[tile][column / 16].at[column / 8 % 2][lower];
        if (row_in_block(lower) < n_rows) sum = {sum.x + pair.x, sum.y + pair.y};
      }
      sum = {unscale * sum_over_lanes(sum.x, 4, LANES), unscale * sum_over_lanes(sum.y, 4, LANES)};
      if (lane() < 4 && configuration < inputs.count()) {
        float* of_tile = sums + (configuration * CELL_TILES + place_of(tile)) * WIDTH;
        *(float2*)(of_tile + column + column_in_block(0)) = sum;
      }
    }
  }
}
