// The PTX instructions of the tensor cores, with their operands in the order of the assembly.
// Each is named as there, with _ for the dots. The layouts are those of NVIDIA's PTX ISA.
#pragma once
#include "threads.h"

namespace emulator {

inline float half_in(unsigned word, int upper) {
  return std::bit_cast<_Float16>((unsigned short)(word >> 16 * upper));
}

inline void cvt_f32_f16(float& value, unsigned short half) { value = half_in(half, 0); }

inline void cvt_rn_f16x2_f32(unsigned& word, float upper, float lower) {
  const auto bits = [](float value) { return std::bit_cast<unsigned short>(_Float16(value)); };
  word = unsigned(bits(upper)) << 16 | bits(lower);
}

// Four matrices of 8 x 8. Lane 8m + r names the row r of matrix m.
inline void load_matrices(std::array<unsigned*, 4> words, unsigned address, bool transposes) {
  const unsigned* addresses = exchange(address);
  if (address % 16 || address + 16 > n_shared_bytes) fault = "ldmatrix reads a stray address";
  if (fault) return;
  const int g = threadIdx.x % LANES / 4, t = threadIdx.x % 4;
  for (int m = 0; m < 4; m++) {
    const auto entry = [&](int row, int column) {
      if (transposes) std::swap(row, column);
      unsigned short bits;
      std::memcpy(&bits, shared_memory + addresses[8 * m + row] + 2 * column, 2);
      return unsigned(bits);
    };
    *words[m] = entry(g, 2 * t) | entry(g, 2 * t + 1) << 16;
  }
}

inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& a, unsigned& b, unsigned& c,
                                                     unsigned& d, unsigned address) {
  load_matrices({&a, &b, &c, &d}, address, false);
}

inline void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned& a, unsigned& b, unsigned& c,
                                                           unsigned& d, unsigned address) {
  load_matrices({&a, &b, &c, &d}, address, true);
}

// C [16, 8] += A [16, 16] B [16, 8]. A card truncates the sum where this rounds it.
inline void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(float& c0, float& c1, float& c2,
                                                              float& c3, unsigned a0, unsigned a1,
                                                              unsigned a2, unsigned a3, unsigned b0,
                                                              unsigned b1) {
  const auto* offered = exchange(std::array{a0, a1, a2, a3, b0, b1});
  // Lane 0 goes on first, and all lanes have gone on before any other warp does.
  static double product[16][8];
  if (threadIdx.x % LANES == 0) {
    double a[16][16], b[16][8];
    for (int lane = 0; lane < LANES; lane++) {
      for (int e = 0; e < 2; e++) {
        const int g = lane / 4, k = 2 * (lane % 4) + e;
        for (int i = 0; i < 4; i++) a[g + 8 * (i % 2)][k + 8 * (i / 2)] = half_in(offered[lane][i], e);
        for (int i = 0; i < 2; i++) b[k + 8 * i][g] = half_in(offered[lane][4 + i], e);
      }
    }
    std::memset(product, 0, sizeof product);
    for (int i = 0; i < 16; i++) {
      for (int k = 0; k < 16; k++) {
        for (int j = 0; j < 8; j++) product[i][j] += a[i][k] * b[k][j];
      }
    }
  }
  const int g = threadIdx.x % LANES / 4, t = threadIdx.x % 4;
  c0 += product[g][2 * t], c1 += product[g][2 * t + 1];
  c2 += product[g + 8][2 * t], c3 += product[g + 8][2 * t + 1];
}

}  // namespace emulator
