// A whole residual network of convolutions in one launch: see convolutions.py for its formula.
//
// A block of warps takes GROUP configurations, whose cells are the rows of one matrix. Each warp
// keeps TILES x 16 rows of the residual stream in its registers, or one of their SLICES of columns.
// A layer's input lies in shared memory, from which a table of neighbours gathers any window.
//
// Every sum runs in one order, wherever a configuration lies in its batch.
#include "inputs.cuh"

constexpr int ROWS = GROUP * N_CELLS, ROW_WARPS = (ROWS + 16 * TILES - 1) / (16 * TILES);
constexpr int PADDED_ROWS = ROW_WARPS * TILES * 16, WARPS = ROW_WARPS * SLICES;
constexpr int BLOCKS = WIDTH / 16, OWN_BLOCKS = BLOCKS / SLICES;
// What lies beyond an open boundary.
constexpr int EMPTY_ROW = PADDED_ROWS;

using Layer = SharedRows<WIDTH>;
using Stream = Block[TILES][OWN_BLOCKS];

struct Network {
  const int* sources;             // [N_TAPS, PADDED_ROWS]: each row's neighbours
  const unsigned short* kernels;  // right factors, [layers, N_TAPS, blocks in, BLOCKS]
  const float* starts;            // [N_CELLS, WIDTH]: the first layer's bias in each cell
  const float* biases;            // [2 DEPTH, WIDTH]
  const float* scales;            // after the first layer, before each later one, and at the end
};

__device__ inline int top_of(int tile) { return 16 * (warp() / SLICES * TILES + tile); }
__device__ inline int left_of(int block) { return 16 * (warp() % SLICES * OWN_BLOCKS + block); }

#define FOR_EACH_BLOCK(tile, block)                 \
  UNROLLED for (int tile = 0; tile < TILES; tile++) \
      UNROLLED for (int block = 0; block < OWN_BLOCKS; block++)

// `activation` in vmc/models/convolutions.py, with t = 2u - 1.
__device__ inline float activation(float x) {
  const float u = __saturatef(0.25f * x + 0.5f);
  return x * u * u * (3 - 2 * u);
}

template <int BLOCKS_IN>
__device__ __forceinline__ void add_convolution(Stream& sums, const Network& network, int first) {
#pragma unroll(WIDTH * PIECES <= 64 ? 9 : 1)
  for (int tap = 0; tap < N_TAPS; tap++) {
    int rows[TILES];
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      rows[tile] = __ldg(network.sources + tap * PADDED_ROWS + top_of(tile) + lane() % 16);
    }
    UNROLLED for (int k = 0; k < BLOCKS_IN; k++) {
      Factor weights[OWN_BLOCKS];
      UNROLLED for (int block = 0; block < OWN_BLOCKS; block++) {
        const int index = first + (tap * BLOCKS_IN + k) * BLOCKS + left_of(block) / 16;
        weights[block] = factor_from(network.kernels, index);
      }
      UNROLLED for (int tile = 0; tile < TILES; tile++) {
        const Factor window = Layer::read<false>(rows[tile], 16 * k);
        UNROLLED for (int block = 0; block < OWN_BLOCKS; block++) {
          add_product(sums[tile][block], window, weights[block]);
        }
      }
    }
  }
}

// Adds one of the layers after the first, which count from 0, for the input `from`.
__device__ __forceinline__ void add_layer(Stream& sums, const Stream& from, const Network& network,
                                          int layer) {
  const float scale = network.scales[1 + layer];
  __syncthreads();
  FOR_EACH_BLOCK(tile, block) {
    const auto activated = [&](float x) { return activation(scale * x); };
    Layer::write(top_of(tile), left_of(block), each_of(from[tile][block], activated));
    sums[tile][block] += in_each_row(network.biases + layer * WIDTH + left_of(block));
  }
  __syncthreads();
  add_convolution<BLOCKS>(sums, network, (INPUT_BLOCKS + layer * BLOCKS) * N_TAPS * BLOCKS);
}

__device__ __forceinline__ void run(Stream& h, const Network& network, const Inputs& inputs) {
  for (int row = threadIdx.x; row < ROWS; row += LANES * WARPS) {
    const int configuration = blockIdx.x * GROUP + row / N_CELLS;
    UNROLLED for (int input = 0; input < 16 * INPUT_BLOCKS; input += 2) {
      Layer::write(row, input, inputs.pair(configuration, row % N_CELLS, input));
    }
  }
  for (int column = 2 * threadIdx.x; column < WIDTH; column += 2 * LANES * WARPS) {
    Layer::write(EMPTY_ROW, column, float2{0, 0});
  }
  FOR_EACH_BLOCK(tile, block) FOR_EACH_QUARTER(lower, right) {
    const int cell = (top_of(tile) + row_in_block(lower)) % N_CELLS;
    const float* start = network.starts + cell * WIDTH + left_of(block) + column_in_block(right);
    h[tile][block].at[right][lower] = __ldg((const float2*)start);
  }
  __syncthreads();
  add_convolution<INPUT_BLOCKS>(h, network, 0);

  const auto scale_by = [&](float scale) {
    FOR_EACH_BLOCK(tile, block) {
      h[tile][block] = each_of(h[tile][block], [&](float x) { return scale * x; });
    }
  };
  scale_by(network.scales[0]);
#pragma unroll 1
  for (int layer = 0; layer < 2 * DEPTH; layer += 2) {
    Stream inner = {};
    add_layer(inner, h, network, layer);
    add_layer(h, inner, network, layer + 1);
  }
  scale_by(network.scales[2 * DEPTH + 1]);
}

// exp(peak) (re + i im)
struct Sum {
  float peak, re, im;
};

// Returns this lane's share of a row's sum. Its quad has one peak.
__device__ inline Sum share_of_row(const Block (&h)[OWN_BLOCKS], int lower, const float* head) {
  const auto each_pair = [&](auto use) {
    UNROLLED for (int block = 0; block < OWN_BLOCKS; block++) {
      UNROLLED for (int right = 0; right < 2; right++) {
        const int column = left_of(block) + column_in_block(right);
        if (column < N_CHANNELS) use(h[block].at[right][lower], column);
      }
    }
  };
  Sum sum = {0, 0, 0};
#if SUMS_AMPLITUDES
  const auto each_exponent = [&](auto use) {
    each_pair([&](float2 pair, int column) {
      use(pair.x, IS_COMPLEX ? pair.y : 0);
      if (!IS_COMPLEX && column + 1 < N_CHANNELS) use(pair.y, 0);
    });
  };
  sum.peak = -3e38f;
  each_exponent([&](float re, float) { sum.peak = fmaxf(sum.peak, re); });
  sum.peak = max_over_lanes(sum.peak, 1, 4);
  each_exponent([&](float re, float im) {
    float sine = 0, cosine = 1;
    if (IS_COMPLEX && PIECES == 1) __sincosf(im, &sine, &cosine);
    if (IS_COMPLEX && PIECES == 2) sincospif(im * 0.318309886f, &sine, &cosine);
    // An overflow to minus infinity must give NaN, not 0.
    const float size = __expf(re - sum.peak) + 0 * re;
    sum.re += size * cosine, sum.im += size * sine;
  });
#else
  each_pair([&](float2 pair, int column) {
    const float x = activation(pair.x), y = activation(pair.y);
    sum.re += x * head[column] + y * head[column + 1];
    if (IS_COMPLEX) sum.im += x * head[WIDTH + column] + y * head[WIDTH + column + 1];
  });
#endif
  return sum;
}

#define NETWORK_PARAMETERS                                                                     \
  const int *sources, const unsigned short *kernels, const float *starts, const float *biases, \
      const float *scales
#define NETWORK_ARGUMENTS Network{sources, kernels, starts, biases, scales}

// head [2, WIDTH]; sums [configurations, 3], as a `Sum` over all cells and channels.
extern "C" __global__ void __launch_bounds__(LANES * WARPS)
    convolutions_sums(INPUT_PARAMETERS, NETWORK_PARAMETERS, const float* head, double* sums) {
  const Inputs inputs = INPUT_ARGUMENTS;
  Stream h;
  run(h, NETWORK_ARGUMENTS, inputs);

  Sum* by_row = (Sum*)shared_words;
  __syncthreads();
  UNROLLED for (int tile = 0; tile < TILES; tile++) {
    UNROLLED for (int lower = 0; lower < 2; lower++) {
      Sum sum = share_of_row(h[tile], lower, head);
      sum = {sum.peak, sum_over_lanes(sum.re, 1, 4), sum_over_lanes(sum.im, 1, 4)};
      const int row = top_of(tile) + row_in_block(lower);
      if (lane() % 4 == 0) by_row[row * SLICES + warp() % SLICES] = sum;
    }
  }
  __syncthreads();
  for (int member = warp(); member < GROUP; member += WARPS) {
    const Sum* terms = by_row + member * N_CELLS * SLICES;
    float peak = terms[0].peak;
    if (SUMS_AMPLITUDES) {
      for (int i = lane(); i < N_CELLS * SLICES; i += LANES) peak = fmaxf(peak, terms[i].peak);
      peak = max_over_lanes(peak, 1, LANES);
    }
    double re = 0, im = 0;
    for (int i = lane(); i < N_CELLS * SLICES; i += LANES) {
      const float factor = SUMS_AMPLITUDES ? __expf(terms[i].peak - peak) : 1;
      re += factor * terms[i].re, im += factor * terms[i].im;
    }
    re = sum_over_lanes(re, 1, LANES), im = sum_over_lanes(im, 1, LANES);
    const long long configuration = blockIdx.x * GROUP + member;
    if (lane() < 3 && configuration < inputs.count()) {
      sums[3 * configuration + lane()] = lane() == 0 ? peak : lane() == 1 ? re : im;
    }
  }
}

// features [configurations, N_CELLS, WIDTH]
extern "C" __global__ void __launch_bounds__(LANES * WARPS)
    convolutions_features(INPUT_PARAMETERS, NETWORK_PARAMETERS, float* features) {
  const Inputs inputs = INPUT_ARGUMENTS;
  Stream h;
  run(h, NETWORK_ARGUMENTS, inputs);
  FOR_EACH_BLOCK(tile, block) FOR_EACH_QUARTER(lower, right) {
    const int row = top_of(tile) + row_in_block(lower);
    if (row < ROWS && blockIdx.x * GROUP + row / N_CELLS < inputs.count()) {
      float* of_row = features + ((long long)blockIdx.x * ROWS + row) * WIDTH;
      *(float2*)(of_row + left_of(block) + column_in_block(right)) = h[tile][block].at[right][lower];
    }
  }
}
