"""Random models whose kernels have a given size, with moves that reach all their paths."""

from typing import NamedTuple

import jax
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.pairs import PairSize
from vmc.kernels.cuda.sizes import JastrowSize, ModelSize, RBMSize
from vmc.kernels.flips import PAIR, Changes
from vmc.models.jastrow import Jastrow
from vmc.models.pairs.compiled import size_of
from vmc.models.pairs.model import PairCorrelations, PairProduct, PairStart
from vmc.models.pairs.pairing import Form, Pairing, Sublattice
from vmc.models.projection import Projected, Projector
from vmc.models.rbm import RBM
from vmc.samplers.rules import ExchangeRule, FlipRule, SpinMoves
from vmc.samplers.steps import StepMoves
from vmc.samplers.swaps import SwapRule
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.groups import Group
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.psi import Params

N_WALKERS, N_FLIPS, _N_EXCHANGES = 12, 40, 200
# Beyond what an RBM's tables hold, so that the kernels take their other path.
_LARGE_BIAS = 60.0
# One program serves any number. With so many, a pass has several slices of several terms.
_IMAGES_OF_PAIRS = 7

CompiledRule = SpinMoves | StepMoves | SwapRule


class Case(NamedTuple):
    """What both back ends are given."""

    model: nn.Module
    space: SpinSpace | FermionSpace
    moves: list[tuple[CompiledRule, np.ndarray]]
    """Rules, each with some flips whose ratios are compared."""


def case_of(size: ModelSize, rng: np.random.Generator) -> Case:
    """Return a case for any kernels."""
    # Ratios of order 1, so that some moves are accepted and some are not.
    scale = 0.3 / max(size.n_sites, size.n_units) ** 0.5
    if isinstance(size, PairSize):
        return _of_pairs(size, scale, rng)
    space, model = SpinSpace(size.n_sites), _network(size, scale, rng)
    rule = FlipRule(space, _bonds(size.n_sites, rng))
    lists = [rng.permutation(size.n_sites)[: rng.integers(1, 6)] for _ in range(N_FLIPS)]
    long = Changes.of([[(i, int(rng.integers(-1, 2))) for i in each] for each in lists])
    long_flips = long.sites[rng.integers(N_FLIPS, size=(N_WALKERS, N_FLIPS))]
    return Case(model, space, [_with_flips(rule, rng), (StepMoves(space, long), long_flips)])


def _bonds(n_sites: int, rng: np.random.Generator) -> np.ndarray:
    pairs = rng.integers(n_sites, size=(_N_EXCHANGES, 2))
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _with_flips(rule: SpinMoves, rng: np.random.Generator) -> tuple[SpinMoves, np.ndarray]:
    return rule, rule.sites[rng.integers(len(rule.sites), size=(1, N_FLIPS))]


def _phases(size: ModelSize, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(1j * rng.uniform(-1, 1, count) * size.is_complex)


def _network(size: ModelSize, scale: float, rng: np.random.Generator) -> nn.Module:
    if isinstance(size, JastrowSize):
        return Jastrow(size.dtype, scale)
    rbm = RBM((size.n_units + 0.5) / size.n_sites, size.dtype, init_scale=scale)
    if size.n_images == 1:
        return rbm
    # The kernels do not need the images to form a group.
    permutations = np.array([rng.permutation(size.n_sites) for _ in range(size.n_images)])
    images = Group(permutations, rng.choice(np.array([-1, 1], np.int8), size.n_images))
    return Projected(rbm, Projector(images, _phases(size, size.n_images, rng)))


def pair_size(
    space: SpinSpace | FermionSpace,
    n_units: int,
    form: Form = "antiparallel",
    total_spin: float | None = None,
    is_complex: bool = False,
) -> PairSize:
    """Return the size of a pair product's kernels."""
    none = Sublattice.none(getattr(space, "n_orbitals", space.size))
    return size_of(Pairing(space, form, none, total_spin), n_units, is_complex)


def _of_pairs(size: PairSize, scale: float, rng: np.random.Generator) -> Case:
    counts, spin = size.n_fermions, size.total_spin
    is_of_spins = size.most_hops == 1
    n_sites = size.n_sites // (1 if is_of_spins else len(counts))
    space: SpinSpace | FermionSpace = FermionSpace(n_sites, counts)
    if is_of_spins:
        space = SpinSpace(n_sites, (counts[1] - counts[0]) / 2)
    is_general = size.is_pfaffian and spin is None
    pairing = Pairing(
        space, "general" if is_general else "antiparallel", Sublattice.none(n_sites), spin
    )
    n_pairs, n_images = pairing.tying.n_parameters, _IMAGES_OF_PAIRS
    start = PairStart(np.zeros(n_pairs), np.ones(n_pairs))
    model = PairProduct(PairCorrelations(pairing, True, size.n_units), start, size.dtype, scale)
    orders = np.array([rng.permutation(n_sites) for _ in range(n_images)])
    orders = np.hstack([orders + first for first in range(0, space.size, n_sites)])
    images, n_fermions = Group(orders, np.ones(n_images, np.int8)), getattr(space, "n_fermions", 0)
    projector = Projector(images, _phases(size, n_images, rng), None, space.levels, n_fermions)
    projected, bonds = Projected(model, projector), _bonds(n_sites, rng)
    if isinstance(space, SpinSpace):
        return Case(projected, space, [_with_flips(ExchangeRule(space, bonds), rng)])
    flips = np.array([rng.permutation(max(space.size, 4))[:4] for _ in range(N_FLIPS)])
    flips[::2, PAIR:] = -1
    flips = np.where(flips < space.size, flips, -1)[None]
    # With few bonds, some sites are further neighbours.
    return Case(projected, space, [(SwapRule(space, bonds[:n_sites]), flips)])


def parameters_to_try(size: ModelSize, params: Params) -> list[Params]:
    """Return the parameters, and for an RBM also some that its tables cannot hold."""
    if not isinstance(size, RBMSize):
        return [params]

    def raised(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        is_hidden_bias = path[-1].key == "bias"
        return leaf.at[0].set(-_LARGE_BIAS).at[-1].set(_LARGE_BIAS) if is_hidden_bias else leaf

    return [params, jax.tree.map_with_path(raised, params)]
