// The sweep for moves of any length between any levels. It draws those of `StepMoves.propose`.
//
// The spins are the unary code of the sites: see vmc/spaces/sites.py. A model takes a long change
// pair by pair, and is taken back in the same way if the change is not kept.
#pragma once
#include "flips.cuh"

// `MAX_FAST_FLIPS` in vmc/kernels/flips.py
constexpr int MOST_FLIPS = 16;

// The arguments of such a sweep. The first axis is the walkers', unless it says otherwise.
struct StepSweep {
  const int* counts;     // proposals, moves, the entries of a move, and the spins of a site
  const int* sites;      // [moves, entries]
  const int* steps;      // [moves, entries]
  const int* tops;       // [sites]: the highest level
  const double* powers;  // the chain samples |psi|^power
  const double* noise;   // [walkers, proposals, 2]: picks a move, and accepts it
  const Spin* old_spins;
  const long long* old_accepted;
  Spin* spins;
  long long* accepted;
};

// Lists the rows of a move, and returns their number; 0 if it would leave the levels.
__device__ inline int list_rows(const StepSweep& sweep, const Spins& spins, Index move, int* rows) {
  const int n_entries = sweep.counts[2], width = sweep.counts[3];
  int count = 0;
  for (; count < n_entries; count++) {
    const int site = sweep.sites[move * n_entries + count];
    const int step = sweep.steps[move * n_entries + count];
    if (site < 0) break;
    int place = step - (step > 0);
    for (int k = 0; k < width && step != 0; k++) place += spins.row(site * width + k) % 2;
    if (place < 0 || place >= sweep.tops[site]) return 0;
    rows[count] = spins.row(site * width + place);
  }
  if (count % 2) rows[count] = NO_FLIP;
  return count;
}

// Takes the first rows, or with back = 1 undoes them.
template <class Model>
__device__ __forceinline__ void travel(Model& model, const int* rows, int n_rows, int back) {
#pragma unroll 1
  for (int k = 0; k < n_rows; k += 2) model.accept(rows[k] ^ back, rows[k + 1] ^ back);
}

template <class Model>
__device__ __forceinline__ void run_sweep(Model& model, const StepSweep& sweep) {
  const int n_proposals = sweep.counts[0], n_moves = sweep.counts[1];
  const double* noise = sweep.noise + walker() * n_proposals * 2;
  Spins spins(sweep.old_spins, sweep.spins);
  Amplitude current = model.amplitude(NO_FLIP, NO_FLIP);
  long long accepted = sweep.old_accepted[walker()];
  int rows[MOST_FLIPS];

  for (Index proposal = 0; proposal < n_proposals; proposal++) {
    const int move = min(int(noise[2 * proposal] * n_moves), n_moves - 1);
    const int count = list_rows(sweep, spins, move, rows), last = (count - 1) / 2 * 2;
    if (count == 0) continue;
    travel(model, rows, last, 0);
    const Amplitude proposed = model.amplitude(rows[last], rows[last + 1]);
    const double probability = odds_or_one(proposed, current, sweep.powers[walker()]);
    // Lanes may round differently, so one decides for all.
    if (from_lane(int(noise[2 * proposal + 1] < probability), 0)) {
      model.accept(rows[last], rows[last + 1]);
      current = proposed;
      for (int k = 0; k < count; k++) spins.flip(rows[k] / 2);
      accepted++;
    } else {
      travel(model, rows, last, 1);
    }
  }
  if (lane() == 0) sweep.accepted[walker()] = accepted;
}

// Returns the amplitude after a flip of any width, and leaves the model as it was.
template <class Model>
__device__ __forceinline__ Amplitude amplitude_after(Model& model, const Flips& flips, int flip) {
  int rows[MOST_FLIPS], last = 0;
  for (int k = 0; k < flips.width; k++) {
    rows[k] = flips.row(flip, k);
    if (rows[k] != NO_FLIP) last = k / 2 * 2;
  }
  travel(model, rows, last, 0);
  const Amplitude found = model.amplitude(rows[last], rows[last + 1]);
  travel(model, rows, last, 1);
  return found;
}

// A program has one of the two sweeps, so that the usual one pays nothing for the other.
#if HAS_STEPS
#define SWEEP_PARAMETERS                                                                        \
  const int *counts, const int *sites, const int *steps, const int *tops, const double *powers, \
      const double *noise, const Spin *old_spins, const long long *old_accepted, Spin *spins,   \
      long long *accepted
#define SWEEP_ARGUMENTS \
  StepSweep{counts, sites, steps, tops, powers, noise, old_spins, old_accepted, spins, accepted}
#else
#define SWEEP_PARAMETERS                                                             \
  const int *counts, const int *sites, const Bits *toggles, const double *powers,    \
      const double *noise, const Spin *old_spins, const Bits *old_open_moves,        \
      const long long *old_accepted, Spin *spins, Bits *open_moves, long long *accepted
#define SWEEP_ARGUMENTS                                                                  \
  Sweep{counts, sites, toggles, powers, noise, old_spins, old_open_moves, old_accepted, \
        spins, open_moves, accepted}
#endif
