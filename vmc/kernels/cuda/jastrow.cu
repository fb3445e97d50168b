// The Jastrow state, log psi = x W x / 2. See vmc/models/jastrow.py.
//
// A walker's cache is the field h = W x. Both have one more site, with zeros, which the row for
// no flip reads.
#include "steps.cuh"

constexpr int N_FIELDS = N_SITES + 1;

__device__ inline Number coupling(const Number* couplings, int row, int other) {
  return couplings[Index(row / 2) * N_FIELDS + other / 2];
}

// Lane l keeps the fields l, l + 32, and so on.
class Jastrow {
  const Number* couplings;
  Number* fields;
  // Of psi, which counts as 1 at the start.
  Number logarithm = number(0);

  __device__ Number field(int site) const {
    return from_lane(site % LANES == lane() ? fields[site] : number(0), site % LANES);
  }

  __device__ Number logarithm_after(int a, int b) const {
    const Number field_a = field(a / 2);
    const Number field_b = field(b / 2) + step_of(a) * coupling(couplings, a, b);
    return logarithm + step_of(a) * field_a + step_of(b) * field_b;
  }

 public:
  __device__ Jastrow(const Number* couplings, const Number* old_fields, Number* fields)
      : couplings(couplings), fields(fields) {
    for (int site = lane(); site < N_FIELDS; site += LANES) fields[site] = old_fields[site];
  }

  __device__ Amplitude amplitude(int a, int b) const {
    return from_logarithm(logarithm_after(a, b));
  }

  __device__ void accept(int a, int b) {
    logarithm = logarithm_after(a, b);
    const Number* from_a = couplings + Index(a / 2) * N_FIELDS;
    const Number* from_b = couplings + Index(b / 2) * N_FIELDS;
    for (int site = lane(); site < N_FIELDS; site += LANES) {
      fields[site] = fields[site] + step_of(a) * from_a[site] + step_of(b) * from_b[site];
    }
  }
};

extern "C" __global__ void __launch_bounds__(LANES) jastrow_sweep(
    const Number* couplings, const Number* old_fields, SWEEP_PARAMETERS, Number* fields) {
  Jastrow model(couplings, old_fields + walker() * N_FIELDS, fields + walker() * N_FIELDS);
  run_sweep(model, SWEEP_ARGUMENTS);
}

// Fills `ratios` [walkers, flips] with psi(x') / psi(x) where `wanted`, and with 0 elsewhere.
extern "C" __global__ void __launch_bounds__(LANES) jastrow_ratios(
    const Number* couplings, const Number* fields, const int* counts, const int* sites,
    const Spin* spins, const bool* wanted, Number* ratios) {
  const Flips flips(counts, sites, spins, wanted, ratios);
  fields += walker() * N_FIELDS;
  // A ratio takes a few look-ups, so each lane has flips of its own.
  for (int flip = lane(); flip < flips.count; flip += LANES) {
    Number change = number(0);
    for (int k = 0; k < flips.width; k++) {
      const int row = flips.row(flip, k);
      Number field = fields[row / 2];
      for (int earlier = 0; earlier < k; earlier++) {
        const int other = flips.row(flip, earlier);
        field = field + step_of(other) * coupling(couplings, other, row);
      }
      change = change + step_of(row) * field;
    }
    flips.ratios[flip] = flips.wanted[flip] ? ratio(from_logarithm(change), one()) : number(0);
  }
}
