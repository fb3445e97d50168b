// The Metropolis sweep that all models share. It draws the moves of `SpinMoves.propose`.
//
// A model supplies two methods, where a and b are the rows (see vmc/kernels/flips.py) of the spins to
// flip. All lanes call them together, and lane 0's result counts.
//
//   amplitude(a, b)  psi of the new configuration, up to a constant
//   accept(a, b)     takes the move
//
// N_SITES, the number of spins, is defined when the kernel is compiled.
#pragma once
#include "warp.cuh"

using Spin = signed char;
using Bits = unsigned long long;

constexpr int NO_FLIP = 2 * N_SITES;

// The site is -1 for no flip.
__device__ inline int row_of(const Spin* spins, int site) {
  return site < 0 ? NO_FLIP : 2 * site + (spins[site] > 0);
}

// How much the spin changes.
__device__ inline double step_of(int row) { return row == NO_FLIP ? 0 : row % 2 ? -2 : 2; }

// The arguments of a sweep. The first axis is the walkers', unless it says otherwise.
struct Sweep {
  const int* counts;     // proposals, and words of bits with one bit for each move
  const int* sites;      // [moves, 2]
  const Bits* toggles;   // [sites + 1, words]: the moves that a flip opens or closes
  const double* powers;  // the chain samples |psi|^power
  const double* noise;   // [walkers, proposals, 2]: picks a move, and accepts it
  const Spin* old_spins;
  const Bits* old_open_moves;
  const long long* old_accepted;
  Spin* spins;  // The results have a row for each warp.
  Bits* open_moves;
  long long* accepted;
};

// The spins that a move flips.
struct Sites {
  int i = -1, j = -1, k = -1, l = -1;
};

// This walker's spins. Lane l keeps the sites l, l + 32, and so on.
class Spins {
  Spin* spins;

 public:
  __device__ Spins(const Spin* old_spins, Spin* all) : spins(all + warp_of_launch() * N_SITES) {
    for (int site = lane(); site < N_SITES; site += LANES) {
      spins[site] = old_spins[walker() * N_SITES + site];
    }
  }

  __device__ int row(int site) const {
    if (site < 0) return NO_FLIP;
    return from_lane(site % LANES == lane() ? row_of(spins, site) : 0, site % LANES);
  }

  __device__ void flip(int site) {
    if (site >= 0 && site % LANES == lane()) spins[site] = -spins[site];
  }

  __device__ void flip(Sites sites) { flip(sites.i), flip(sites.j), flip(sites.k), flip(sites.l); }
};

// Counts of open moves: in the lanes before this one, in this one, and in all.
struct Tally {
  int before, here, total;
};

// The words of the moves among which one is picked: by default, all.
struct Words {
  int first = 0, end = 0x7fffffff;
};

// The moves that are open to this walker. Each lane keeps a run of the words.
class OpenMoves {
  const Bits* toggles;
  Bits* words;
  int n_words, n_keepers, first, end;

  __device__ Bits toggled(int word, Index site) const {
    return site < 0 ? 0 : toggles[site * n_words + word];
  }

  __device__ Bits after_flips(int word, Sites sites) const {
    const Bits of_first_two = toggled(word, sites.i) ^ toggled(word, sites.j);
    return words[word] ^ of_first_two ^ toggled(word, sites.k) ^ toggled(word, sites.l);
  }

  __device__ int nth_here(int n, Words among) const {
    int word = max(first, among.first);
    while (n >= __popcll(words[word])) n -= __popcll(words[word++]);
    Bits bits = words[word];
    int position = 0;
    for (int half = 32; half > 0; half /= 2) {
      const int below = __popcll(bits & ((Bits(1) << half) - 1));
      if (n >= below) n -= below, bits >>= half, position += half;
    }
    return 64 * word + position;
  }

 public:
  __device__ OpenMoves(const Sweep& sweep) : toggles(sweep.toggles), n_words(sweep.counts[1]) {
    const int run = (n_words + LANES - 1) / LANES;
    n_keepers = (n_words + run - 1) / run;
    first = lane() * run;
    end = min(first + run, n_words);
    words = sweep.open_moves + warp_of_launch() * n_words;
    for (int word = first; word < end; word++) {
      words[word] = sweep.old_open_moves[walker() * n_words + word];
    }
  }

  // Counts the moves that would be open after some flips.
  __device__ Tally tally(Sites sites, Words among = {}) const {
    int here = 0;
    for (int word = max(first, among.first); word < min(end, among.end); word++) {
      here += __popcll(after_flips(word, sites));
    }
    int so_far = here;
    for (int distance = 1; distance < n_keepers; distance *= 2) {
      const int earlier = from_lane(so_far, max(lane() - distance, 0));
      if (lane() >= distance) so_far += earlier;
    }
    return {so_far - here, here, from_lane(so_far, n_keepers - 1)};
  }

  // Returns the open move that a uniform number picks.
  __device__ int nth(double lot, Tally open, Words among = {}) const {
    const int n = min(int(lot * open.total), open.total - 1);
    const bool is_here = open.before <= n && n < open.before + open.here;
    return from_lane(is_here ? nth_here(n - open.before, among) : 0, first_lane_with(is_here));
  }

  __device__ void flip(Sites sites) {
    for (int word = first; word < end; word++) words[word] = after_flips(word, sites);
  }
};

// The ratio of two zeros is NaN. A walker that started on a node must walk off it.
__device__ inline double odds_or_one(Amplitude proposed, Amplitude current, double power) {
  const double found = odds(proposed, current, power);
  return isnan(found) ? 1 : found;
}

// Lanes may round differently, so one decides for all.
__device__ inline bool is_accepted(double lot, double odds, Tally open, Tally open_after) {
  return from_lane(int(lot < odds * (double(open.total) / max(open_after.total, 1))), 0);
}

// The arguments of a call for ratios, for this walker.
struct Flips {
  int count, width;
  const int* sites;  // [count, width], padded with -1
  const Spin* spins;
  const bool* wanted;
  Number* ratios;

  // `counts` has the flips, their width, and whether each walker has a table of its own.
  __device__ Flips(const int* counts, const int* sites, const Spin* spins, const bool* wanted,
                   Number* ratios)
      : count(counts[0]), width(counts[1]), sites(sites + counts[2] * walker() * count * width),
        spins(spins + walker() * N_SITES), wanted(wanted + walker() * count),
        ratios(ratios + walker() * count) {}

  __device__ int row(Index flip, int k) const { return row_of(spins, sites[flip * width + k]); }
};

template <class Model>
__device__ __forceinline__ void run_sweep(Model& model, const Sweep& sweep) {
  const int n_proposals = sweep.counts[0];
  const double power = sweep.powers[walker()];
  const double* noise = sweep.noise + walker() * n_proposals * 2;
  Spins spins(sweep.old_spins, sweep.spins);
  OpenMoves moves(sweep);
  Tally open = moves.tally({});
  Amplitude current = model.amplitude(NO_FLIP, NO_FLIP);
  long long accepted = sweep.old_accepted[walker()];

  for (Index proposal = 0; proposal < n_proposals && open.total > 0; proposal++) {
    const int move = moves.nth(noise[2 * proposal], open);
    const Sites sites = {sweep.sites[2 * move], sweep.sites[2 * move + 1]};
    const int a = spins.row(sites.i), b = spins.row(sites.j);
    const Tally open_after = moves.tally(sites);
    const Amplitude proposed = model.amplitude(a, b);
    const double odds = odds_or_one(proposed, current, power);
    if (is_accepted(noise[2 * proposal + 1], odds, open, open_after)) {
      model.accept(a, b);
      current = proposed;
      spins.flip(sites);
      moves.flip(sites);
      open = open_after;
      accepted++;
    }
  }
  if (lane() == 0) sweep.accepted[warp_of_launch()] = accepted;
}
