"""Checks on a model before it is used, and the settings that follow from what they find."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.errors import InputError
from vmc.parallel import devices
from vmc.parallel.communicator import PyTree
from vmc.parallel.compiling import jit_for_one_call
from vmc.spaces.base import Space, like_states, probe_states
from vmc.wavefunction.autodiff.capture import irregular_like
from vmc.wavefunction.fast_paths import PSI_ITSELF, Variables, fast_paths
from vmc.wavefunction.footprint import Footprint, count_operations, count_work, peak_bytes
from vmc.wavefunction.precision import Precision
from vmc.wavefunction.psi import Mode, Params

# An odd count that is unlikely to equal a width in the model.
N_PROBES = 7


class Outline(NamedTuple):
    """What tracing tells about a model, before any parameter exists."""

    variables: Variables
    """Shapes and dtypes."""
    has_complex_output: bool
    footprint: Footprint

    @property
    def n_parameters(self) -> int:
        """The number of parameters, counting a complex one once."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))

    def likely_mode(self, has_phases: bool) -> Mode:
        """Return the model's mode, unless running it shows otherwise: see `examine`."""
        are_complex = [*map(jnp.iscomplexobj, jax.tree.leaves(self.variables["params"]))]
        if not (self.has_complex_output and (has_phases or any(are_complex))):
            return "real"
        return "holomorphic" if all(are_complex) else "complex"


def widened(params: Params) -> Params:
    """Return parameters in double precision."""
    return jax.tree.map(lambda p: jnp.asarray(p, jnp.result_type(p, jnp.float64)), params)


def initial_variables(model: nn.Module, key: Array, x: Array) -> dict[str, PyTree]:
    """Return a model's variables, with the parameters in double precision."""
    variables = dict(nn.meta.unbox(model.init(key, x)))
    return variables | {"params": widened(variables.get("params"))}


def outline(model: nn.Module, space: Space, precision: Precision = "double") -> Outline:
    """Trace a model, and refuse it if it does not map [n, sites] to [n]."""
    name = name_of(model)
    (one,) = like_states(space, 1)

    def traced(n: int) -> tuple[PyTree, PyTree]:
        x = jax.ShapeDtypeStruct((n, *one.shape), one.dtype)
        variables = jax.eval_shape(lambda x: initial_variables(model, jax.random.key(0), x), x)
        if "batch_stats" in variables:
            raise _coupling_error(name)
        apply = functools.partial(model.apply, mutable=list(variables.keys() - {"params"}))
        program, (output, state) = jax.make_jaxpr(apply, return_shape=True)(variables, x)
        if _shapes(state) != _shapes({key: variables[key] for key in state}):
            raise InputError(
                f"The state of the model {name} changes its shape with each call. Use `sow` on the "
                'collection "intermediates" only.'
            )
        if getattr(output, "shape", None) != (n,):
            found = f"shape {output.shape}" if hasattr(output, "shape") else type(output).__name__
            raise InputError(
                f"The model {name} returned {found} for an input of shape {x.shape}. It must "
                f"return one log-amplitude for each configuration: shape ({n},)."
            )
        return (variables, output), program.jaxpr

    try:
        (variables, output), many = traced(N_PROBES)
        _, single = traced(1)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model {name} fails on a batch of configurations of {space.size} sites: "
            f"{type(error).__name__}: {str(error).splitlines()[0]}"
        ) from error
    # The difference leaves out what is computed from the parameters alone.
    work = (count_work(many) - count_work(single)) / (N_PROBES - 1)
    flops, n_bytes = np.maximum(work, 1).tolist()
    peaks = n_bytes, n_bytes
    if devices.planned().is_gpu:
        # A derivative keeps most intermediates, and a narrow model's have half the size.
        share = 1.0 if precision == "double" else 0.5
        alive = share * (peak_bytes(many, N_PROBES) / N_PROBES)
        peaks = max(alive, _bytes_of_fast_updates(model, variables)), share * n_bytes
    parameter_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(variables))
    footprint = Footprint(flops, *peaks, count_operations(many), parameter_bytes)
    return Outline(variables, jnp.iscomplexobj(output), footprint)


def _bytes_of_fast_updates(model: nn.Module, variables: Variables) -> int:
    """Return what the fast updates hold for one walker, or 0 if that is little."""
    paths, found = fast_paths(model), [0]

    def ask(variables: Variables) -> None:
        if updates := paths.updates and paths.updates(variables, PSI_ITSELF):
            found.append(updates.walker_bytes)

    jax.eval_shape(ask, variables)
    return max(found)


def name_of(model: object) -> str:
    """Return what messages call a model."""
    return getattr(model, "label", type(model).__name__)


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.shape, tree)


def _coupling_error(name: str) -> InputError:
    return InputError(
        f"The output or state of the model {name} depends on the others in its "
        "batch, so results would depend on the rank count and the chunk size. Remove batch "
        "normalisation, and any sum or mean over the first axis."
    )


def examine(
    model: nn.Module, variables: Variables, space: Space, wanted: Mode | None = None
) -> Mode:
    """Run a model on a few configurations, refuse it if unfit, and return its mode."""
    name, x = name_of(model), probe_states(space, N_PROBES)
    are_complex = [*map(jnp.iscomplexobj, jax.tree.leaves(variables["params"]))]
    all_complex, any_complex = all(are_complex), any(are_complex)
    state = list(variables.keys() - {"params"})

    @jit_for_one_call
    def probe(variables: Variables, x: Array) -> tuple[Array, ...]:
        def log_psi(params: Params, x: Array = x) -> PyTree:
            return model.apply(variables | {"params": params}, x, mutable=state)[0]

        states = [model.apply(variables, rows, mutable=state)[1] for rows in (x, x[1:3])]
        alike = jax.tree.map(lambda a, b: a.shape == b.shape and jnp.allclose(a, b), *states)

        # Initial values, such as zeros, can hide what the model does elsewhere.
        params = jax.tree.map(jnp.add, variables["params"], irregular_like(variables["params"], 1))
        is_alike = jnp.array(jax.tree.leaves(alike), bool).all()
        values = is_alike, log_psi(variables["params"]), log_psi(params), log_psi(params, x[::-3])
        if not jnp.iscomplexobj(values[1]):
            return *values, jnp.zeros(len(x)), jnp.zeros(len(x))
        tangent = irregular_like(params, 2)
        if not all_complex:
            return *values, 1j * jax.jvp(log_psi, [params], [tangent])[1], jnp.zeros(len(x))
        _, slope = jax.linearize(log_psi, params)
        return *values, 1j * slope(tangent), slope(jax.tree.map(lambda t: 1j * t, tangent))

    found = map(np.asarray, probe(variables, x))
    state_ignores_batch, initial, together, apart, turned_after, turned_before = found
    if not state_ignores_batch:
        raise _coupling_error(name)
    if np.isnan(initial).any() or (initial.real == np.inf).any():
        raise InputError(f"The model {name} gives NaN or infinity with its initial parameters.")
    tolerance = 1e3 * np.finfo(together.dtype).eps ** 0.8
    with np.errstate(all="ignore"):
        # Where symmetry makes psi vanish, its logarithm is that of rounding errors.
        relevance = np.exp(np.minimum(apart.real - np.nanmax(together.real) + 10, 0))
        mismatch = np.abs(np.expm1(together[::-3] - apart)) * relevance
        if (mismatch > tolerance * (1 + np.abs(apart))).any():
            raise _coupling_error(name)
    mode: Mode = "real"
    if np.iscomplexobj(together):
        # The Cauchy-Riemann equations, along a random direction.
        is_large = together.real > together.real.max() - 15
        known = np.isfinite(turned_after + turned_before) & is_large
        defect = np.linalg.norm((turned_after - turned_before)[known])
        holomorphic = all_complex and defect < tolerance * np.linalg.norm(turned_after[known])
        # A phase of 0 or pi, as of a real determinant, has no derivative.
        has_only_signs = not any_complex and known.any() and not turned_after[known].real.any()
        has_only_signs &= bool(np.all(np.abs(np.sin(together[known].imag)) < tolerance))
        mode = "real" if has_only_signs else "holomorphic" if holomorphic else "complex"
    if wanted in (None, mode, "complex"):
        return wanted or mode
    reason = "it is not holomorphic in complex parameters" if wanted != "real" else "it is complex"
    raise InputError(f"The mode '{wanted}' is wrong for the model {name}: {reason}. Use '{mode}'.")
