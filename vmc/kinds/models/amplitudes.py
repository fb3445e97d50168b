"""The kind of model that lists all amplitudes."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.kinds.known_states import KnownState
from vmc.kinds.models.base import BuiltModel, DType, ModelKind, Problem
from vmc.models.table import AmplitudeTable, Listing
from vmc.spaces.base import Continuum
from vmc.systems.base import System
from vmc.wavefunction.psi import Params, Wavefunction

MOST_AMPLITUDES = 2**20


class AmplitudesKind(ModelKind[System]):
    """One parameter for each basis state, which holds any state of a small system."""

    has_layers: ClassVar = False
    can_lose_amplitudes: ClassVar = False
    dtype: DType

    @classmethod
    def suits(cls, system: System) -> bool:
        is_pure = not system.is_density_matrix and system.n_systems == 1
        return is_pure and not isinstance(system.space, Continuum)

    @classmethod
    def check(cls, given: Model, system: System) -> None:
        if system.space.n_states > MOST_AMPLITUDES:
            raise InputError(f"model.kind: amplitudes are limited to {MOST_AMPLITUDES:,} states.")

    def module(self, problem: Problem[System]) -> nn.Module:
        dtype = jnp.float64 if self.dtype == "real" else jnp.complex128
        return AmplitudeTable(Listing(problem.system.space), dtype)

    def build(self, problem: Problem[System]) -> BuiltModel:
        """The parameters are the amplitudes themselves, without a sign rule or a code."""
        if problem.sector is not None:
            raise InputError("model.symmetry: amplitudes take no projection. Remove its keys.")
        return BuiltModel(self.module(problem))

    def holding(self, state: KnownState, psi: Wavefunction, problem: Problem[System]) -> Params:
        amplitudes = state.amplitudes(problem.system.space.all_states())
        return {"amplitudes": jnp.asarray(np.asarray(amplitudes, complex))}
