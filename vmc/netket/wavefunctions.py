"""A NetKet state's model as the engine's wave function."""

import dataclasses
import functools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
from flax import linen as nn
from flax import nnx
from jax import Array

from vmc.kernels.backends import choose_kernels
from vmc.models.jastrow import Jastrow
from vmc.models.nnx_bridge import tap_layers
from vmc.models.rbm import RBM
from vmc.models.verification.trust import with_trusted_kernels
from vmc.netket import private
from vmc.parallel.world import world
from vmc.spaces.base import probe_states
from vmc.spaces.foreign import NetKetSpace, has_spins
from vmc.spaces.sites import SPINS
from vmc.wavefunction.autodiff.capture import verified_layers
from vmc.wavefunction.fast_paths import FastPaths, Variables, fast_paths
from vmc.wavefunction.footprint import Footprint
from vmc.wavefunction.inspection import examine, outline, widened
from vmc.wavefunction.psi import Ansatz, Mode, Wavefunction

_STATE = "netket"
_MOST_MODELS_KEPT = 64


class _Model:
    """Stands in for a linen module. NetKet alone changes the model's state."""

    def __init__(self, state: nk.vqs.MCState) -> None:
        model, self._dtype = state.model, _sample_dtype(state)
        self._apply, self._first = private.apply_function(state), _variables(state)
        self._graph = nnx.graphdef(model) if isinstance(model, nnx.Module) else None
        self.label = type(model).__name__

    def init(self, key: Array, x: Array) -> Variables:
        return self._first

    def apply(self, variables: Variables, x: Array, mutable: list[str]) -> tuple[Array, Variables]:
        x, params, rest = x.astype(self._dtype), variables["params"], variables[_STATE]
        if self._graph is None:
            log_psi = self._apply({"params": params, **rest}, x)
        else:
            module = nnx.merge(self._graph, params, rest["model_state"])
            tap_layers(module, lambda path: tuple(map(str, path)))
            log_psi = module(x)
        # A model that ends in `squeeze` drops the axis of a batch of one.
        return jnp.atleast_1d(log_psi), {}


class _KnownModel(_Model):
    """One of NetKet's models that the engine has too, with the same parameters."""

    def __init__(self, state: nk.vqs.MCState, twin: nn.Module) -> None:
        super().__init__(state)
        self._twin = twin

    def fast_paths(self) -> FastPaths:
        return fast_paths(self._twin)


def _model(state: nk.vqs.MCState) -> Any:
    model = state.model
    if type(model) is nk.models.RBM and model.activation is nk.nn.activation.log_cosh:
        return _KnownModel(state, RBM())
    return _KnownModel(state, Jastrow()) if type(model) is nk.models.Jastrow else _Model(state)


def _variables(state: nk.vqs.MCState) -> Variables:
    return {"params": widened(state.parameters), _STATE: state.model_state}


class Inspected:
    """What is found out about a model once, since each new `Ansatz` is compiled anew."""

    def __init__(self, state: nk.vqs.MCState) -> None:
        model, self._space = _model(state), NetKetSpace(state.hilbert)
        self._first = _variables(state)
        self.footprint: Footprint = outline(model, self._space).footprint
        leaves = jax.tree.leaves(state.parameters)
        ansatz = Ansatz(
            model,
            examine(model, self._first, self._space),
            state.chunk_size or self.footprint.default_chunk_size,
            choose_kernels(None),
            levels=SPINS if has_spins(state.hilbert) else None,
            precision="mixed" if all(jnp.finfo(a.dtype).bits < 64 for a in leaves) else "double",
            most_gradients=self.footprint.most_gradients,
        )
        psi, notes = with_trusted_kernels(wavefunction(state, ansatz), world())
        if notes and world().is_root:
            print(*notes, sep="\n", file=sys.stderr)
        self.ansatz = psi.ansatz
        self.for_curvature = functools.cache(self._for_curvature)

    def _for_curvature(
        self, mode: Mode | None, wants_layers: bool, chunk_size: int | None
    ) -> Ansatz:
        """Return the ansatz in double precision, which a solve needs. A given mode is checked."""
        model = self.ansatz.model
        mode = examine(model, self._first, self._space, mode) if mode else self.ansatz.mode
        ansatz = dataclasses.replace(
            self.ansatz,
            mode=mode,
            precision="double",
            chunk_size=chunk_size or self.ansatz.chunk_size,
        )
        if not wants_layers and isinstance(model, _KnownModel):
            return ansatz
        psi = Wavefunction(ansatz, self._first["params"], {_STATE: self._first[_STATE]})
        layers = verified_layers(psi, probe_states(self._space, 7))
        return dataclasses.replace(ansatz, layers=layers)


_inspected: dict[object, Inspected] = {}


def inspected(state: nk.vqs.MCState) -> Inspected:
    """Check a state's model, or return what an earlier check found."""
    leaves, structure = jax.tree.flatten(state.variables)
    dtype = _sample_dtype(state)
    shapes = tuple((jnp.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
    key = private.apply_function(state), state.hilbert, state.chunk_size, dtype, structure, shapes
    if key not in _inspected:
        if len(_inspected) >= _MOST_MODELS_KEPT:
            del _inspected[next(iter(_inspected))]
        _inspected[key] = Inspected(state)
    return _inspected[key]


def wavefunction(state: nk.vqs.MCState, ansatz: Ansatz | None = None) -> Wavefunction:
    """Return the state's present wave function."""
    variables = _variables(state)
    return Wavefunction(ansatz or inspected(state).ansatz, variables.pop("params"), variables)


def _sample_dtype(state: nk.vqs.MCState) -> Any:
    if hasattr(state, "sampler"):
        return state.sampler.dtype
    return jax.eval_shape(state.hilbert.random_state, jax.random.key(0)).dtype
