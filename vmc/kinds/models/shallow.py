"""The kinds of model for spins that have no depth: RBMs and the Jastrow state."""

from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from pydantic import Field

from vmc.config.fields import Positive
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.kinds.known_states import KnownState
from vmc.kinds.models.base import DType, ModelKind, Problem
from vmc.models.jastrow import Jastrow
from vmc.models.rbm import RBM
from vmc.models.symmetric_rbm import SymmetricRBM, cancelling_units
from vmc.parallel.costs import Work
from vmc.spaces.groups import Group
from vmc.spaces.levels import LevelSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems import sectors
from vmc.systems.base import System
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.psi import Params, Wavefunction

Density = Annotated[Positive, Field(le=1e6)]

_SPREAD_OF_PHASES = 0.3
# Units beyond those of a search's winner start at this share of their usual size.
_SHARE_OF_NEW_UNITS = 0.3


class SpinModelKind(ModelKind[SpinSystem]):
    """What the models of spins on basis states share."""

    dtype: DType
    """Of the parameters, or of a network's output. It is `real` where that is known to do."""

    @classmethod
    def suits(cls, system: System) -> bool:
        """Return whether the system has discrete sites without fermionic signs."""
        return isinstance(system, SpinSystem)


class JastrowKind(SpinModelKind):
    """A coupling for each pair of spins."""

    is_as_traced: ClassVar = True
    has_layers: ClassVar = False

    init_scale: Positive

    @classmethod
    def is_even(cls, given: Model) -> bool:
        """A Jastrow state has no odd term."""
        return True

    def module(self, problem: Problem[SpinSystem]) -> nn.Module:
        return Jastrow(jnp.float64 if self.dtype == "real" else jnp.complex128, self.init_scale)

    def invariances(self, problem: Problem[SpinSystem]) -> Group | None:
        """Return the flip of all spins, if the sector has it."""
        return _spin_flip(problem)


def _spin_flip(problem: Problem[SpinSystem]) -> Group | None:
    if problem.sector is None or not problem.sector.spin_flip or problem.system.unary_levels:
        return None
    flip = Group.trivial(problem.system.space.size).with_spin_flip()
    if not sectors.admits(problem.sector, problem.system, flip):
        raise InputError(
            f"model.spin_flip = {problem.sector.spin_flip} leaves nothing of a model without "
            "biases. Use an rbm with bias = true."
        )
    return flip


class RBMKind(SpinModelKind):
    """A restricted Boltzmann machine."""

    is_as_traced: ClassVar = True
    has_layers: ClassVar = False

    alpha: Density
    """Hidden units for each site."""
    bias: bool
    """Whether it has biases. Without, it is even under a flip of all spins."""
    init_scale: Positive
    """The spread of the initial parameters."""

    @classmethod
    def is_even(cls, given: Model) -> bool:
        """Only the biases are odd."""
        return not given.get("bias", True)

    def module(self, problem: Problem[SpinSystem]) -> nn.Module:
        dtype = jnp.float64 if self.dtype == "real" else jnp.complex128
        alpha = rbm_density(int(self.alpha * problem.system.space.size), problem.system)
        return RBM(alpha, dtype, self.bias, self.init_scale)

    def invariances(self, problem: Problem[SpinSystem]) -> Group | None:
        """Return the flip of all spins, if the sector has it and there are no biases."""
        return None if self.bias else _spin_flip(problem)

    def work(self, problem: Problem[SpinSystem], flops: float, precision: str) -> Work:
        has_kernels = isinstance(problem.system.space, SpinSpace | LevelSpace)
        return _of_units(self, self.alpha, problem) if has_kernels else Work(model_flops=flops)

    def holding(self, state: KnownState, psi: Wavefunction, problem: Problem[SpinSystem]) -> Params:
        """A product state is all in the visible biases."""
        if state.slopes is None:
            return super().holding(state, psi, problem)
        own = psi.params.get("model", psi.params)
        n_inputs, n_units = own["Dense"]["kernel"].shape
        weights = cancelling_units(n_inputs + self.bias, n_units, np.random.default_rng(0))
        found: Params = {"Dense": {"kernel": weights[:n_inputs]}}
        if self.bias:
            found["Dense"]["bias"], found["visible_bias"] = weights[-1], state.slopes + 0j
        return {"model": found} if "model" in psi.params else found

    def after_search(self, psi: Wavefunction, won: Params) -> Wavefunction:
        """The winner is a narrow RBM, and may have left a plateau on which a new one would stay."""
        (own, structure), found = jax.tree.flatten(psi.params), jax.tree.leaves(won)
        if not (self.bias and self.dtype == "complex") or psi.ansatz.n_levels > 1:
            return psi
        if any(new.shape[-1] < old.shape[-1] for new, old in zip(own, found, strict=True)):
            return psi
        widened = [
            (_SHARE_OF_NEW_UNITS * new).at[..., : old.shape[-1]].set(old)
            for new, old in zip(own, found, strict=True)
        ]
        return psi.replace(params=jax.tree.unflatten(structure, widened))

    def initial(self, params: Params, problem: Problem[SpinSystem], seed: int) -> Params:
        """Turn each spin about z, so that amplitudes of the wrong sign can go around 0."""
        has_phases = self.dtype == "complex" and self.bias and not problem.is_positive
        if problem.sector is not None or not has_phases:
            return params
        bias = params["visible_bias"]
        # The whole phase of a large system must stay within reach of a few steps.
        spread = min(_SPREAD_OF_PHASES, bias.size**-0.5)
        angles = spread * np.random.default_rng(seed).normal(size=bias.shape)
        return params | {"visible_bias": bias + 1j * angles}


class SymmetricRBMKind(SpinModelKind):
    """A restricted Boltzmann machine whose units are the images of a few filters."""

    is_as_traced: ClassVar = True
    has_layers: ClassVar = False
    shares_translations: ClassVar = True
    alpha: Density
    init_scale: Positive

    def invariances(self, problem: Problem[SpinSystem]) -> Group | None:
        """Return the sector's permutations, or else its translations, if it lets psi keep them."""
        if (sector := problem.sector) is None:
            return None
        groups = sector.group[sector.group.spin_signs > 0], sector.group[: sector.n_translations]
        return next((g for g in groups if sectors.admits(sector, problem.system, g)), None)

    def module(self, problem: Problem[SpinSystem]) -> SymmetricRBM:
        size, levels = problem.system.space.size, problem.system.unary_levels
        group = self.invariances(problem) or Group.trivial(size)
        n_filters = max(round(self.alpha * size / len(group)), 1)
        dtype = jnp.float64 if self.dtype == "real" else jnp.complex128
        group = levels.on_unary(group) if levels else group
        return SymmetricRBM(group, n_filters, dtype, self.init_scale)

    def work(self, problem: Problem[SpinSystem], flops: float, precision: str) -> Work:
        return _of_units(self, self.alpha, problem)

    def holding(self, state: KnownState, psi: Wavefunction, problem: Problem[SpinSystem]) -> Params:
        """A product state is all in the visible biases."""
        if state.slopes is None:
            return super().holding(state, psi, problem)
        model, rng = self.module(problem), np.random.default_rng(0)
        weights = cancelling_units(len(state.slopes) + 1, model.n_filters, rng)
        visible = np.bincount(model.orbits, state.slopes) / np.bincount(model.orbits)
        found = {"filters": weights[:-1], "bias": weights[-1], "visible_bias": visible + 0j}
        return {"model": found} if "model" in psi.params else found


def rbm_density(n_units: int, system: SpinSystem) -> float:
    """Return the alpha at which an RBM has so many units, whatever spins code a site."""
    width = system.unary_levels.width if system.unary_levels else 1
    return (n_units + 0.5) / (system.space.size * width)


def _of_units(kind: SpinModelKind, alpha: float, problem: Problem[SpinSystem]) -> Work:
    """A kernel passes once over the units. What it does beside them takes as long as 24."""
    has_phases = kind.dtype == "complex" or not (problem.is_positive or problem.sector is None)
    return Work(hidden_units=(alpha * problem.system.space.size + 24) * (2.5 if has_phases else 1))
