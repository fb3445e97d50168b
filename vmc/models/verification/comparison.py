"""Compares a model's CUDA kernels with its JAX form, on random parameters of the same size.

`python -m vmc.models.verification.comparison SIZE` does so in a process of its own, since a
kernel that faults leaves its process without a GPU. SIZE is from `as_json`.
"""

import dataclasses
import functools
import itertools
import json
import sys
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cuda.pairs import PairSize
from vmc.kernels.cuda.sizes import ModelSize
from vmc.kernels.cuda.tensor_cores import NetworkSize
from vmc.kernels.cuda.updates import CudaUpdates
from vmc.kernels.updates import Moves, Updates, Walkers
from vmc.models.fused import FusedUpdates
from vmc.models.pairs.compiled import CudaPairUpdates
from vmc.models.verification import networks
from vmc.models.verification.cases import (
    N_FLIPS,
    N_WALKERS,
    CompiledRule,
    case_of,
    parameters_to_try,
)
from vmc.parallel.devices import FULL_PRECISION
from vmc.samplers.rules import Conditions, TunedRule
from vmc.spaces.base import probe_states
from vmc.wavefunction.autodiff.capture import irregular_like
from vmc.wavefunction.autodiff.jacobian import kernels_rows
from vmc.wavefunction.psi import Ansatz, Wavefunction

# Far above the rounding of the largest models, and far below any slip in a formula.
TOLERANCE = 1e-8
_N_PROPOSALS = 24

Size = ModelSize | NetworkSize
_SIZES: dict[str, Any] = {
    each.__name__: each for each in (*ModelSize.__subclasses__(), *NetworkSize.__subclasses__())
}


class Exercise(NamedTuple):
    """What one back end gives."""

    chains: Walkers
    """After two sweeps."""
    ratios: Array
    slopes: Array
    """Of log psi along one direction, or 0 unless a kernel gives derivatives."""


def size_of_kernels(psi: Wavefunction) -> Size | None:
    """Return the size for which psi would compile CUDA kernels, if it takes any."""
    compiled = CudaUpdates | CudaPairUpdates | FusedUpdates
    return psi.ask_updates(lambda found: found.size if isinstance(found, compiled) else None)


def largest_error(size: ModelSize) -> float:
    """Return the worst relative error of a ratio or a slope, or infinity if the walkers differ."""
    model, space, cases = case_of(size, rng := np.random.default_rng(0))
    walkers = probe_states(space, N_WALKERS)
    x, powers = space.levels.unary(walkers), jnp.resize(jnp.array([2.0, 1.3]), (N_WALKERS,))
    keys = jax.random.split(jax.random.key(0), (2, N_WALKERS))
    wanted = jnp.asarray(rng.random((N_WALKERS, N_FLIPS)) < 0.8)

    def exercise(
        psi: Wavefunction, rule: CompiledRule, flips: np.ndarray, updates: Updates
    ) -> Exercise:
        noise = jax.vmap(jax.vmap(lambda key: rule.noise(key, _N_PROPOSALS)))(keys)
        if isinstance(rule, TunedRule):
            tuning = jnp.tile(jnp.array(rule.initial_tuning), (N_WALKERS, 1))
            rule = rule.under(Conditions(psi.log_model, powers, tuning))
        first, moves = jnp.asarray(x), Moves(rule, powers)
        start = updates.start(first), Walkers(first, rule.start(first), jnp.zeros(len(x), int))
        (_, chains), _ = jax.lax.scan(
            lambda carry, noise: (updates.sweep(*carry, moves, noise), None), start, noise
        )
        ratios = updates.ratios(start[0], first, jnp.asarray(flips), wanted)
        slopes = _slopes(psi, walkers, updates) if isinstance(size, PairSize) else jnp.zeros(1)
        return Exercise(chains, ratios, slopes)

    variables = jax.jit(model.init)(jax.random.key(0), walkers[:1])
    ansatz = Ansatz(model, "complex", 256, "cuda", levels=space.levels)
    psi = Wavefunction(ansatz, variables.pop("params"), variables)
    assert cast(ModelSize, size_of_kernels(psi)).programs == size.programs
    reference = psi.with_kernels("jax")

    @functools.partial(jax.jit, static_argnums=1)
    def run(psi: Wavefunction, case: int) -> Exercise:
        return psi.with_updates(
            functools.partial(exercise, psi, *cases[case]), cases[case][0].n_flips
        )

    errors = []
    for case, params in itertools.product(range(len(cases)), parameters_to_try(size, psi.params)):
        both = [run(each.replace(params=params), case) for each in (psi, reference)]
        found, expected = jax.device_get(both)
        if not jax.tree.all(jax.tree.map(np.array_equal, found.chains, expected.chains)):
            return np.inf
        pairs = zip(found[1:], expected[1:], strict=True)
        errors += [np.max(np.abs(own - other) / (np.abs(other) + 1e-3)) for own, other in pairs]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def _slopes(psi: Wavefunction, x: Array, updates: Updates) -> Array:
    """Return the slope of log psi along one direction, by a kernel if there is one."""
    direction = irregular_like(psi.params, 2)
    if updates.derivatives is None:
        return jax.jvp(lambda p: psi.replace(params=p).log_model(x), [psi.params], [direction])[1]
    found = kernels_rows(psi, updates.derivatives(psi.levels.unary(x)))
    return found @ jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(direction)])


def as_json(size: Size) -> str:
    """Return the argument of `main`."""
    return json.dumps([type(size).__name__, dataclasses.asdict(size)])


def main(text: str) -> None:
    """Exit with 0 if the kernels agree, and else with the reason as the last line."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", FULL_PRECISION)
    name, fields = json.loads(text)
    fields = {key: tuple(each) if isinstance(each, list) else each for key, each in fields.items()}
    if not isinstance(size := _SIZES[name](**fields), ModelSize):
        errors = networks.largest_errors(size)
        found = ", and by ".join(f"{error:.1e} in {name}" for name, error in errors.items())
        if not all(error <= networks.TOLERANCES[name] for name, error in errors.items()):
            sys.exit(f"their ratios differ from those of the JAX form by {found}")
        print(f"Ratios differ by {found}")
        return
    error = largest_error(size)
    if error == np.inf:
        sys.exit("they draw other samples than the JAX form, or give ratios that are not finite")
    if error > TOLERANCE:
        sys.exit(f"their ratios differ from those of the JAX form by {error:.1e}")
    print(f"The same samples, and ratios within {error:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
