"""From a model to a wave function with its first parameters."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.errors import InputError
from vmc.kernels.backends import Kernels
from vmc.parallel.communicator import PyTree
from vmc.spaces.base import Space, levels_of, probe_states
from vmc.wavefunction.autodiff.capture import verified_layers
from vmc.wavefunction.footprint import Footprint
from vmc.wavefunction.inspection import N_PROBES, examine, initial_variables, name_of
from vmc.wavefunction.precision import Precision
from vmc.wavefunction.psi import Ansatz, Mode, Wavefunction


def with_more_states(psi: Wavefunction, space: Space, key: Array, n_levels: int) -> Wavefunction:
    """Return `n_levels` wave functions of one ansatz, each with parameters of its own."""
    if n_levels == 1:
        return psi
    x = probe_states(space, N_PROBES)[:1]

    def drawing(model: nn.Module) -> PyTree:
        return jax.jit(lambda key: initial_variables(model, key, x)["params"])

    aimed, plain = psi.ansatz.paths.for_state, drawing(psi.ansatz.model)
    others = [
        (drawing(aimed(index)) if aimed else plain)(jax.random.fold_in(key, index))
        for index in range(1, n_levels)
    ]
    params = jax.tree.map(lambda *leaves: jnp.stack(leaves), psi.params, *others)
    return psi.replace(ansatz=dataclasses.replace(psi.ansatz, n_levels=n_levels), params=params)


def initial_wavefunction(
    model: nn.Module,
    space: Space,
    key: Array,
    *,
    footprint: Footprint,
    kernels: Kernels,
    chunk_size: int | None = None,
    mode: Mode | None = None,
    sign_rule: np.ndarray | None = None,
    precision: Precision = "double",
    wants_layers: bool = False,
) -> Wavefunction:
    """Draw a model's parameters, check it, and return it as a wave function."""
    if sign_rule is not None and levels_of(space) is None:
        raise InputError("A sign rule is for spins, bosons and fermions on sites.")
    x = probe_states(space, N_PROBES)[:1]
    variables = jax.jit(lambda key: initial_variables(model, key, x))(key)
    if not jax.tree.leaves(variables["params"]):
        raise InputError(f"The model {name_of(model)} has no parameters to optimise.")
    ansatz = Ansatz(
        model,
        examine(model, variables, space, mode),
        chunk_size or footprint.default_chunk_size,
        kernels,
        sign_rule,
        levels=levels_of(space),
        most_gradients=footprint.most_gradients,
    )
    psi = Wavefunction(ansatz, variables.pop("params"), variables)
    layers = verified_layers(psi, probe_states(space, N_PROBES)) if wants_layers else ()
    return psi.replace(ansatz=dataclasses.replace(ansatz, layers=layers, precision=precision))
