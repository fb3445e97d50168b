// Products of 16 x 16 blocks on the tensor cores, in float16 with sums in float32. They need sm_80.
//
// PIECES is defined when the kernel is compiled. With 1, each factor is rounded to float16. With 2,
// it is the sum of two such numbers, and three products give the accuracy of float32.
//
// A block is spread over a warp. Lane 4g + t holds the columns 2t and 2t + 1 of the row g, in each
// quarter of 8 x 8. All lanes must reach each of these calls together.
#pragma once

constexpr int LANES = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % LANES; }
__device__ inline int warp() { return threadIdx.x / LANES; }

// The row and the first column of this lane's pair, in the upper or lower and left or right half.
__device__ inline int row_in_block(int lower) { return lane() / 4 + 8 * lower; }
__device__ inline int column_in_block(int right) { return 2 * (lane() % 4) + 8 * right; }

#define UNROLLED _Pragma("unroll")
#define FOR_EACH_QUARTER(lower, right) \
  UNROLLED for (int right = 0; right < 2; right++) UNROLLED for (int lower = 0; lower < 2; lower++)

// In float32, by [right][lower].
struct Block {
  float2 at[2][2];
};

// In float16, with a pair in each word. A left factor has its quarters in the order of a `Block`.
// A right factor is transposed, and has the two of its left half first.
struct Factor {
  uint4 piece[PIECES];
};

// A number beyond the range of float16 becomes infinite, and so shows in the result.
__device__ inline unsigned rounded(float2 pair) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair.y), "f"(pair.x));
  return word;
}

__device__ inline float widened(unsigned short half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

// Returns the pair in float16, and leaves in it what that misses.
__device__ inline unsigned take_piece(float2& pair) {
  const unsigned word = rounded(pair);
  pair = {pair.x - widened(word & 0xffff), pair.y - widened(word >> 16)};
  return word;
}

__device__ inline Factor left_factor(Block block) {
  Factor factor;
  UNROLLED for (int p = 0; p < PIECES; p++) {
    factor.piece[p] = {take_piece(block.at[0][0]), take_piece(block.at[0][1]),
                       take_piece(block.at[1][0]), take_piece(block.at[1][1])};
  }
  return factor;
}

// Reads one of the factors that `vmc.kernels.cuda.tensor_cores` lays out.
__device__ inline Factor factor_from(const unsigned short* table, int index) {
  Factor factor;
  UNROLLED for (int p = 0; p < PIECES; p++) {
    factor.piece[p] = __ldg((const uint4*)table + (index * PIECES + p) * LANES + lane());
  }
  return factor;
}

// Reads 16 numbers, as a block that has them in each row.
__device__ inline Block in_each_row(const float* numbers) {
  Block block;
  FOR_EACH_QUARTER(lower, right) {
    block.at[right][lower] = __ldg((const float2*)(numbers + column_in_block(right)));
  }
  return block;
}

template <class Function>
__device__ inline Block each_of(Block block, Function function) {
  FOR_EACH_QUARTER(lower, right) {
    float2& pair = block.at[right][lower];
    pair = {function(pair.x), function(pair.y)};
  }
  return block;
}

__device__ inline void operator+=(Block& sums, const Block& terms) {
  FOR_EACH_QUARTER(lower, right) {
    sums.at[right][lower].x += terms.at[right][lower].x;
    sums.at[right][lower].y += terms.at[right][lower].y;
  }
}

__device__ inline void mma(float2 (&c)[2], uint4 a, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0].x), "+f"(c[0].y), "+f"(c[1].x), "+f"(c[1].y)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// Adds the left or the right half of a b.
__device__ inline void add_half_product(Block& sums, int right, const Factor& a, const Factor& b) {
  // Tensor cores truncate as they add. Over a long sum that would cost float32 its last digits.
  float2 terms[2] = {};
  UNROLLED for (int i = PIECES - 1; i >= 0; i--) {
    UNROLLED for (int j = PIECES - 1 - i; j >= 0; j--) {
      const uint4 words = b.piece[j];
      mma(PIECES == 1 ? sums.at[right] : terms, a.piece[i], right ? words.z : words.x,
          right ? words.w : words.y);
    }
  }
  if (PIECES == 1) return;
  UNROLLED for (int lower = 0; lower < 2; lower++) {
    sums.at[right][lower].x += terms[lower].x;
    sums.at[right][lower].y += terms[lower].y;
  }
}

__device__ inline void add_product(Block& sums, const Factor& a, const Factor& b) {
  add_half_product(sums, 0, a, b);
  add_half_product(sums, 1, a, b);
}

// The memory that the warps of a launch's block share. `__syncthreads` must stand between a write
// and another warp's read or write.
extern __shared__ __align__(16) unsigned shared_words[];

// A matrix in it, in float16. The pieces of a row lie side by side.
template <int COLUMNS>
struct SharedRows {
  // The 4 spare words spread eight consecutive rows over all banks.
  static constexpr int WORDS_IN_A_ROW = PIECES * COLUMNS / 2 + 4;

  __device__ static void write(int row, int column, float2 pair) {
    UNROLLED for (int p = 0; p < PIECES; p++) {
      shared_words[row * WORDS_IN_A_ROW + (p * COLUMNS + column) / 2] = take_piece(pair);
    }
  }

  __device__ static void write(int top, int left, const Block& block) {
    FOR_EACH_QUARTER(lower, right) {
      write(top + row_in_block(lower), left + column_in_block(right), block.at[right][lower]);
    }
  }

  // Lanes l and l + 16 name the block's row l. So any rows can be gathered, at no cost.
  template <bool IS_RIGHT_FACTOR>
  __device__ static Factor read(int row, int left) {
    const unsigned start = __cvta_generic_to_shared(shared_words) + 16 * (lane() / 16);
    Factor factor;
    UNROLLED for (int p = 0; p < PIECES; p++) {
      const unsigned address = start + 4 * WORDS_IN_A_ROW * row + 2 * (p * COLUMNS + left);
      uint4& words = factor.piece[p];
      if (IS_RIGHT_FACTOR) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(address));
      } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(address));
      }
    }
    return factor;
  }
};

// Sums over the lanes that differ in the bits from `first` up to `end`. All of them get the result.
template <class Number>
__device__ inline Number sum_over_lanes(Number value, int first, int end) {
  UNROLLED for (int bit = first; bit < end; bit *= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, bit);
  }
  return value;
}

__device__ inline float max_over_lanes(float value, int first, int end) {
  UNROLLED for (int bit = first; bit < end; bit *= 2) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, bit));
  }
  return value;
}
