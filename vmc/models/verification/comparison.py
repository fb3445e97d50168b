"""Compares a model's CUDA kernels with its JAX form, on random parameters of the same size.

`python -m vmc.models.verification.comparison SIZE` does so in a process of its own, since a
kernel that faults leaves its process without a GPU. SIZE is a `ModelSize` in JSON.
"""

import functools
import itertools
import json
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.updates import CudaUpdates, ModelSize
from vmc.kernels.flips import Changes
from vmc.kernels.updates import Moves, Updates, Walkers
from vmc.models.jastrow import Jastrow
from vmc.models.projection import Projected, Projector
from vmc.models.rbm import RBM
from vmc.samplers.rules import FlipRule, SpinMoves
from vmc.samplers.steps import StepMoves
from vmc.spaces.groups import Group
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.psi import Ansatz, Params, Wavefunction

# Far above the rounding of the largest models, and far below any slip in a formula.
TOLERANCE = 1e-8
_N_WALKERS, _N_PROPOSALS, _N_FLIPS, _N_EXCHANGES = 12, 24, 40, 200
# Beyond what an RBM's tables hold, so that the kernels take their other path.
_LARGE_BIAS = 60.0


class Findings(NamedTuple):
    """What one back end gives."""

    chains: Walkers
    """After two sweeps."""
    ratios: Array


def size_of_kernels(psi: Wavefunction) -> ModelSize | None:
    """Return the size for which psi would compile CUDA kernels, if it takes any."""
    return psi.ask_updates(lambda found: found.size if isinstance(found, CudaUpdates) else None)


def _model(size: ModelSize, rng: np.random.Generator) -> nn.Module:
    # Ratios of order 1, so that some moves are accepted and some are not.
    scale = 0.3 / max(size.n_sites, size.n_units) ** 0.5
    if size.model == "jastrow":
        return Jastrow(size.dtype, scale)
    rbm = RBM((size.n_units + 0.5) / size.n_sites, size.dtype, init_scale=scale)
    if size.n_images == 1:
        return rbm
    # The kernels do not need the images to form a group.
    permutations = np.array([rng.permutation(size.n_sites) for _ in range(size.n_images)])
    images = Group(permutations, rng.choice(np.array([-1, 1], np.int8), size.n_images))
    phases = np.exp(1j * rng.uniform(-1, 1, size.n_images) * size.is_complex)
    return Projected(rbm, Projector(images, phases))


def _with_large_biases(params: Params) -> Params:
    def raised(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        is_hidden_bias = path[-1].key == "bias"
        return leaf.at[0].set(-_LARGE_BIAS).at[-1].set(_LARGE_BIAS) if is_hidden_bias else leaf

    return jax.tree.map_with_path(raised, params)


def largest_error(size: ModelSize) -> float:
    """Return the worst relative error of a ratio, or infinity if the walkers differ."""
    rng, n_sites = np.random.default_rng(0), size.n_sites
    x = rng.choice(np.array([-1, 1], np.int8), (_N_WALKERS, n_sites))
    pairs = rng.integers(n_sites, size=(_N_EXCHANGES, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    rule = FlipRule(SpinSpace(n_sites), pairs)
    lists = [rng.permutation(n_sites)[: rng.integers(1, 6)] for _ in range(_N_FLIPS)]
    long = Changes.of([[(i, int(rng.integers(-1, 2))) for i in each] for each in lists])
    powers = jnp.resize(jnp.array([2.0, 1.3]), (_N_WALKERS,))
    noise = jnp.asarray(rng.random((2, _N_WALKERS, _N_PROPOSALS, 2)))
    pair_flips = rule.sites[rng.integers(len(rule.sites), size=(1, _N_FLIPS))]
    long_flips = long.sites[rng.integers(_N_FLIPS, size=(_N_WALKERS, _N_FLIPS))]
    cases = (rule, pair_flips), (StepMoves(SpinSpace(n_sites), long), long_flips)
    wanted = jnp.asarray(rng.random((_N_WALKERS, _N_FLIPS)) < 0.8)

    def exercise(rule: SpinMoves | StepMoves, flips: np.ndarray, updates: Updates) -> Findings:
        first, moves = jnp.asarray(x), Moves(rule, powers)
        start = updates.start(first), Walkers(first, rule.start(first), jnp.zeros(len(x), int))
        (_, chains), _ = jax.lax.scan(
            lambda carry, noise: (updates.sweep(*carry, moves, noise), None), start, noise
        )
        return Findings(chains, updates.ratios(start[0], first, jnp.asarray(flips), wanted))

    model = _model(size, rng)
    variables = jax.jit(model.init)(jax.random.key(0), x[:1])
    psi = Wavefunction(Ansatz(model, "complex", 256, "cuda"), variables.pop("params"), variables)
    assert size_of_kernels(psi) == size
    reference = psi.with_kernels("jax")

    @functools.partial(jax.jit, static_argnums=1)
    def run(psi: Wavefunction, case: int) -> Findings:
        return psi.with_updates(functools.partial(exercise, *cases[case]), cases[case][0].n_flips)

    errors = []
    for case, params in itertools.product((0, 1), (psi.params, _with_large_biases(psi.params))):
        both = [run(each.replace(params=params), case) for each in (psi, reference)]
        found, expected = jax.device_get(both)
        if not all(map(np.array_equal, found.chains, expected.chains)):
            return np.inf
        errors.append(np.abs(found.ratios - expected.ratios) / (np.abs(expected.ratios) + 1e-3))
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def main(size: str) -> None:
    """Exit with 0 if the kernels agree, and else with the reason as the last line."""
    jax.config.update("jax_enable_x64", True)
    error = largest_error(ModelSize(*json.loads(size)))
    if error == np.inf:
        sys.exit("they draw other samples than the JAX form, or give ratios that are not finite")
    if error > TOLERANCE:
        sys.exit(f"their ratios differ from those of the JAX form by {error:.1e}")
    print(f"The same samples, and ratios within {error:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
