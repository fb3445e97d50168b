// The sweep whose moves are one or two hops at once. It draws those of `SwapRule.propose`.
//
// A model supplies the two methods of flips.cuh, but for `FlipRows`.
#pragma once
#include "flips.cuh"

// The last two are NO_FLIP unless the move is a swap.
struct FlipRows {
  int a, b, c, d;
};

// What such a sweep takes beside a `Sweep`. Its `counts` go on with the number of kinds, and its
// noise has a proposal's kind between the two lots.
struct Swaps {
  const int* partners;         // [hops, 2]: the other species' hop between the same sites
  const int* kinds;            // [kinds, 3]: the first word of its hops, their end, and 1 to swap
  const long long* old_taken;  // [walkers, kinds]: the accepted moves
  long long* taken;            // a row for each warp
};

template <class Model>
__device__ __forceinline__ void run_sweep(Model& model, const Sweep& sweep, const Swaps& swaps) {
  const int n_proposals = sweep.counts[0], n_kinds = sweep.counts[2];
  const double* noise = sweep.noise + walker() * n_proposals * 3;
  Spins spins(sweep.old_spins, sweep.spins);
  OpenMoves hops(sweep);
  Amplitude current = model.amplitude({NO_FLIP, NO_FLIP, NO_FLIP, NO_FLIP});
  long long accepted = sweep.old_accepted[walker()];
  // Each of the first lanes counts one kind.
  long long taken = lane() < n_kinds ? swaps.old_taken[walker() * n_kinds + lane()] : 0;

  for (Index proposal = 0; proposal < n_proposals; proposal++, noise += 3) {
    const int kind = int(noise[1]);
    const Words reach = {swaps.kinds[3 * kind], swaps.kinds[3 * kind + 1]};
    const Tally open = hops.tally({}, reach);
    if (open.total == 0) continue;
    const int hop = hops.nth(noise[0], open, reach);
    Sites sites = {sweep.sites[2 * hop], sweep.sites[2 * hop + 1]};
    FlipRows rows = {spins.row(sites.i), spins.row(sites.j), NO_FLIP, NO_FLIP};
    if (swaps.kinds[3 * kind + 2]) {
      const int k = swaps.partners[2 * hop], l = swaps.partners[2 * hop + 1];
      const int c = spins.row(k), d = spins.row(l);
      if ((c + d) % 2) sites.k = k, sites.l = l, rows.c = c, rows.d = d;
    }
    const Tally open_after = hops.tally(sites, reach);
    const Amplitude proposed = model.amplitude(rows);
    const double odds = odds_or_one(proposed, current, sweep.powers[walker()]);
    if (is_accepted(noise[2], odds, open, open_after)) {
      model.accept(rows);
      current = proposed;
      spins.flip(sites);
      hops.flip(sites);
      accepted++, taken += lane() == kind;
    }
  }
  if (lane() == 0) sweep.accepted[warp_of_launch()] = accepted;
  if (lane() < n_kinds) swaps.taken[warp_of_launch() * n_kinds + lane()] = taken;
}
