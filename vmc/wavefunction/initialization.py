"""From a model to a wave function with its first parameters."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.errors import InputError
from vmc.kernels.backends import Kernels
from vmc.parallel.communicator import PyTree
from vmc.parallel.compiling import jit_for_one_call
from vmc.spaces.base import Space, levels_of, like_states, probe_states
from vmc.wavefunction.autodiff.capture import own_layers, verified_layers
from vmc.wavefunction.inspection import N_PROBES, Outline, examine, initial_variables, name_of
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
    return psi.with_ansatz(n_levels=n_levels).replace(params=params)


def outlined(
    model: nn.Module,
    space: Space,
    shapes: Outline,
    kernels: Kernels,
    *,
    mode: Mode | None = None,
    wants_layers: bool = False,
    chunk_size: int | None = None,
    **fields: Any,
) -> Wavefunction:
    """Return a wave function of shapes alone, with further `fields` of its `Ansatz`.

    Its mode and its layers are those that tracing suggests, until it is `checked`.
    """
    if fields.get("sign_rule") is not None and levels_of(space) is None:
        raise InputError("A sign rule is for spins, bosons and fermions on sites.")
    if not shapes.n_parameters:
        raise InputError(f"The model {name_of(model)} has no parameters to optimise.")
    footprint, variables = shapes.footprint, dict(shapes.variables)
    sizes = chunk_size or footprint.default_chunk_size, kernels
    fields |= {"levels": levels_of(space), "most_gradients": footprint.most_gradients}
    ansatz = Ansatz(model, mode or shapes.likely_mode(has_phases=True), *sizes, **fields)
    psi = Wavefunction(ansatz, variables.pop("params"), variables)
    layers = own_layers(psi, like_states(space, 1)[0]) if wants_layers else ()
    return psi.with_ansatz(layers=layers)


def drawn(shapes: Wavefunction, space: Space, key: Array) -> Wavefunction:
    """Draw the parameters."""
    model, x = shapes.ansatz.model, probe_states(space, N_PROBES)[:1]
    variables = jit_for_one_call(functools.partial(initial_variables, model))(key, x)
    return Wavefunction(shapes.ansatz, variables.pop("params"), variables)


def checked(psi: Wavefunction, space: Space, mode: Mode | None = None) -> Wavefunction:
    """Run the model, and return it with its true mode and layers. A wrong `mode` is refused."""
    psi = psi.with_ansatz(mode=examine(psi.ansatz.model, psi.variables, space, mode))
    if not psi.ansatz.layers:
        return psi
    x = probe_states(space, N_PROBES)
    return psi.with_ansatz(layers=verified_layers(psi.in_precision("double"), x))
