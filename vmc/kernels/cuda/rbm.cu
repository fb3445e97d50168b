// An RBM, or a weighted sum of its symmetric images. See vmc/models/rbm_updates.py.
//
//   psi(x) = sum_g weights[g] exp(slopes . gx) prod_j (1 + u_gj),    u = exp(2 theta)
//
// A team of lanes shares the hidden units of one image, and the teams take the images in rounds.
// Each kernel computes the units from the spins first, so no cache passes between launches.
//
// N_UNITS, N_IMAGES, TEAM, IN_REGISTERS and HAS_STEPS are defined when the kernel is compiled.
#include "steps.cuh"

constexpr int N_TEAMS = LANES / TEAM;
constexpr int N_ROUNDS = (N_IMAGES + N_TEAMS - 1) / N_TEAMS;
constexpr int UNITS_PER_LANE = (N_UNITS + TEAM - 1) / TEAM;
// In each round, a lane keeps its units and then the image's linear term.
constexpr int SLOTS_PER_ROUND = UNITS_PER_LANE + 1;
constexpr int N_SLOTS = N_ROUNDS * SLOTS_PER_ROUND;
// Where the tables are usable, this many factors 1 + u fit in a double.
constexpr int BLOCK = 8;

// An array stays in registers only if every index is known to the compiler.
#if IN_REGISTERS
#define OVER_SLOTS _Pragma("unroll")
struct Slots {
  Number values[N_SLOTS];
  __device__ Slots(Number*) {}
  __device__ Number& operator[](int slot) { return values[slot]; }
};
#else
#define OVER_SLOTS _Pragma("unroll 1")
struct Slots {
  Number* values;
  // The scratch is [walkers, slots, lanes], so that a warp reads adjacent addresses.
  __device__ Slots(Number* scratch) : values(scratch + walker() * N_SLOTS * LANES + lane()) {}
  __device__ Number& operator[](Index slot) { return values[slot * LANES]; }
};
#endif

struct Tables {
  const Number* kernel;   // [sites, units]
  const Number* biases;   // [units]
  const Number* slopes;   // [sites]
  const Number* factors;  // [rows, units]: what a flip multiplies u by
  const Number* weights;  // [images]
  const int* image_rows;  // [rows, images]
};

// With IS_TABLED, a slot holds u. Otherwise u could overflow: a slot holds 2 theta, and each
// factor costs an exponential.
template <bool IS_TABLED>
class RBM {
  const Tables tables;
  Slots slots;

  // Beyond the last image or unit, a lane repeats that one, and its result is dropped.
  __device__ static int image_in(int round) { return round * N_TEAMS + lane() / TEAM; }
  __device__ static int unit_at(int k) { return k * TEAM + lane() % TEAM; }
  __device__ static Index entry(Index row, int k) {
    return row * N_UNITS + min(unit_at(k), N_UNITS - 1);
  }
  __device__ int row_in(int round, Index row) const {
    return tables.image_rows[row * N_IMAGES + min(image_in(round), N_IMAGES - 1)];
  }
  // For no flip, any site serves: its step is 0.
  __device__ static int site_of(int row) { return min(row / 2, N_SITES - 1); }

  __device__ __forceinline__ Number unit_after(int round, int k, int a, int b) {
    const Number before = slots[round * SLOTS_PER_ROUND + k];
    if (IS_TABLED) return before * tables.factors[entry(a, k)] * tables.factors[entry(b, k)];
    return before + 2 * step_of(a) * tables.kernel[entry(site_of(a), k)] +
           2 * step_of(b) * tables.kernel[entry(site_of(b), k)];
  }

  __device__ __forceinline__ Number linear_after(int round, int a, int b) {
    return slots[round * SLOTS_PER_ROUND + UNITS_PER_LANE] +
           step_of(a) * tables.slopes[site_of(a)] + step_of(b) * tables.slopes[site_of(b)];
  }

  // Returns this lane's factor in the term of its image, whose rows are a and b.
  __device__ __forceinline__ Amplitude share_of_term(int round, int a, int b) {
    Number logarithm = lane() % TEAM == 0 ? linear_after(round, a, b) : number(0);
    Amplitude product = one();
    OVER_SLOTS
    for (int first = 0; first < UNITS_PER_LANE; first += BLOCK) {
#pragma unroll
      for (int offset = 0; offset < BLOCK; offset++) {
        const int k = first + offset;
        if (k >= UNITS_PER_LANE || unit_at(k) >= N_UNITS) continue;
        Number unit = unit_after(round, k, a, b);
        if (!IS_TABLED) {
          // 1 + exp(z) = exp(z) (1 + exp(-z))
          if (real(unit) > 0) logarithm = logarithm + unit, unit = -1.0 * unit;
          unit = exponential(unit);
        }
        product.mantissa = product.mantissa * unit + product.mantissa;
      }
      product = normalised(product);
    }
    return product * from_logarithm(logarithm);
  }

  // Fills a block of this lane's units, and the linear term with the first block.
  __device__ __forceinline__ void start_block(const Spin* spins, int round, int first) {
    Number theta[BLOCK], linear = number(0);
#pragma unroll
    for (int offset = 0; offset < BLOCK; offset++) {
      theta[offset] = tables.biases[entry(0, first + offset)];
    }
    for (int site = 0; site < N_SITES; site++) {
      const int row = row_in(round, row_of(spins, site));
      const double spin = row % 2 ? 1 : -1;
      if (first == 0) linear = linear + spin * tables.slopes[row / 2];
#pragma unroll
      for (int offset = 0; offset < BLOCK; offset++) {
        if (first + offset >= UNITS_PER_LANE) continue;
        theta[offset] = theta[offset] + spin * tables.kernel[entry(row / 2, first + offset)];
      }
    }
#pragma unroll
    for (int offset = 0; offset < BLOCK; offset++) {
      if (first + offset >= UNITS_PER_LANE) continue;
      const Number twice = 2.0 * theta[offset];
      slots[round * SLOTS_PER_ROUND + first + offset] = IS_TABLED ? exponential(twice) : twice;
    }
    if (first == 0) slots[round * SLOTS_PER_ROUND + UNITS_PER_LANE] = linear;
  }

 public:
  __device__ __forceinline__ RBM(const Tables& tables, const Spin* spins, Number* scratch)
      : tables(tables), slots(scratch) {
    OVER_SLOTS
    for (int round = 0; round < N_ROUNDS; round++) {
      OVER_SLOTS
      for (int first = 0; first < UNITS_PER_LANE; first += BLOCK) start_block(spins, round, first);
    }
  }

  __device__ __forceinline__ Amplitude amplitude(int a, int b) {
    Amplitude sum = zero();
    OVER_SLOTS
    for (int round = 0; round < N_ROUNDS; round++) {
      Amplitude term = share_of_term(round, row_in(round, a), row_in(round, b));
      for (int distance = 1; distance < TEAM; distance *= 2) {
        term = term * from_lane(term, lane() ^ distance);
      }
      if (image_in(round) < N_IMAGES) {
        sum = sum + term * Amplitude{tables.weights[image_in(round)], 0};
      }
    }
    for (int distance = TEAM; distance < LANES; distance *= 2) {
      sum = sum + from_lane(sum, lane() ^ distance);
    }
    return normalised(sum);
  }

  __device__ __forceinline__ void accept(int a, int b) {
    OVER_SLOTS
    for (int round = 0; round < N_ROUNDS; round++) {
      const int row_a = row_in(round, a), row_b = row_in(round, b);
      OVER_SLOTS
      for (int k = 0; k < UNITS_PER_LANE; k++) {
        slots[round * SLOTS_PER_ROUND + k] = unit_after(round, k, row_a, row_b);
      }
      slots[round * SLOTS_PER_ROUND + UNITS_PER_LANE] = linear_after(round, row_a, row_b);
    }
  }
};

template <bool IS_TABLED, class Arguments>
__device__ __forceinline__ void sweep_with(const Tables& tables, const Arguments& sweep,
                                           Number* scratch) {
  RBM<IS_TABLED> model(tables, sweep.old_spins + walker() * N_SITES, scratch);
  run_sweep(model, sweep);
}

template <bool IS_TABLED>
__device__ __forceinline__ void ratios_with(const Tables& tables, const Flips& flips,
                                            Number* scratch) {
  RBM<IS_TABLED> model(tables, flips.spins, scratch);
  const Amplitude current = model.amplitude(NO_FLIP, NO_FLIP);
  for (int flip = 0; flip < flips.count; flip++) {
    Number result = number(0);
    if (flips.wanted[flip]) {
#if HAS_STEPS
      result = ratio(amplitude_after(model, flips, flip), current);
#else
      result = ratio(model.amplitude(flips.row(flip, 0), flips.row(flip, 1)), current);
#endif
    }
    if (lane() == 0) flips.ratios[flip] = result;
  }
}

extern "C" __global__ void __launch_bounds__(LANES) rbm_sweep(
    const Number* kernel, const Number* biases, const Number* slopes, const Number* factors,
    const Number* weights, const int* image_rows, const bool* is_tabled, SWEEP_PARAMETERS,
    Number* scratch) {
  const Tables tables{kernel, biases, slopes, factors, weights, image_rows};
  if (*is_tabled) {
    sweep_with<true>(tables, SWEEP_ARGUMENTS, scratch);
  } else {
    sweep_with<false>(tables, SWEEP_ARGUMENTS, scratch);
  }
}

// Fills `ratios` [walkers, flips] with psi(x') / psi(x) where `wanted`, and with 0 elsewhere.
extern "C" __global__ void __launch_bounds__(LANES) rbm_ratios(
    const Number* kernel, const Number* biases, const Number* slopes, const Number* factors,
    const Number* weights, const int* image_rows, const bool* is_tabled, const int* counts,
    const int* sites, const Spin* spins, const bool* wanted, Number* ratios, Number* scratch) {
  const Tables tables{kernel, biases, slopes, factors, weights, image_rows};
  const Flips flips(counts, sites, spins, wanted, ratios);
  if (*is_tabled) {
    ratios_with<true>(tables, flips, scratch);
  } else {
    ratios_with<false>(tables, flips, scratch);
  }
}
