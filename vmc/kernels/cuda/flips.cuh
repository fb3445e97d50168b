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
};

// Counts of open moves: in the lanes before this one, in this one, and in all.
struct Tally {
  int before, here, total;
};

// The moves that are open to this walker. Each lane keeps a run of the words.
class OpenMoves {
  const Bits* toggles;
  Bits* words;
  int n_words, n_keepers, first, end;

  __device__ Bits after_flips(int word, int i, int j) const {
    const Index row_i = i < 0 ? N_SITES : i, row_j = j < 0 ? N_SITES : j;
    return words[word] ^ toggles[row_i * n_words + word] ^ toggles[row_j * n_words + word];
  }

  __device__ int nth_here(int n) const {
    int word = first;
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

  // Counts the moves that would be open after flips at the sites i and j.
  __device__ Tally tally(int i, int j) const {
    int here = 0;
    for (int word = first; word < end; word++) here += __popcll(after_flips(word, i, j));
    int so_far = here;
    for (int distance = 1; distance < n_keepers; distance *= 2) {
      const int earlier = from_lane(so_far, max(lane() - distance, 0));
      if (lane() >= distance) so_far += earlier;
    }
    return {so_far - here, here, from_lane(so_far, n_keepers - 1)};
  }

  __device__ int nth(int n, Tally open) const {
    const bool is_here = open.before <= n && n < open.before + open.here;
    return from_lane(is_here ? nth_here(n - open.before) : 0, first_lane_with(is_here));
  }

  __device__ void flip(int i, int j) {
    for (int word = first; word < end; word++) words[word] = after_flips(word, i, j);
  }
};

// The ratio of two zeros is NaN. A walker that started on a node must walk off it.
__device__ inline double odds_or_one(Amplitude proposed, Amplitude current, double power) {
  const double found = odds(proposed, current, power);
  return isnan(found) ? 1 : found;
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
  Tally open = moves.tally(-1, -1);
  Amplitude current = model.amplitude(NO_FLIP, NO_FLIP);
  long long accepted = sweep.old_accepted[walker()];

  for (Index proposal = 0; proposal < n_proposals && open.total > 0; proposal++) {
    const int move = moves.nth(min(int(noise[2 * proposal] * open.total), open.total - 1), open);
    const int i = sweep.sites[2 * move], j = sweep.sites[2 * move + 1];
    const int a = spins.row(i), b = spins.row(j);
    const Tally open_after = moves.tally(i, j);
    const Amplitude proposed = model.amplitude(a, b);
    double probability = odds_or_one(proposed, current, power);
    probability *= double(open.total) / max(open_after.total, 1);
    // Lanes may round differently, so one decides for all.
    if (from_lane(int(noise[2 * proposal + 1] < probability), 0)) {
      model.accept(a, b);
      current = proposed;
      spins.flip(i);
      spins.flip(j);
      moves.flip(i, j);
      open = open_after;
      accepted++;
    }
  }
  if (lane() == 0) sweep.accepted[warp_of_launch()] = accepted;
}
