"""The engine's states as plain NetKet states."""

import os
from typing import Any

import jax.numpy as jnp
import netket as nk
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.errors import InputError
from vmc.job.entry import load
from vmc.netket.sampling import with_walkers
from vmc.netket.signs import HeisenbergState, heisenberg_bonds
from vmc.netket.states import MCState, plain, recast
from vmc.samplers.rules import SpinMoves
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import is_constrained, netket_hilbert
from vmc.spaces.sites import Levels
from vmc.spaces.spins import DiagonalSpace
from vmc.state import VariationalState


class Signed(nn.Module):
    """A model times a sign rule, with the model's own variables."""

    unsigned: nn.Module
    angles: tuple[float, ...]
    levels: Levels

    def setup(self) -> None:
        """Add no level to the variables."""
        nn.share_scope(self, self.unsigned)

    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [..., sites]."""
        phases = (self.levels.tops - self.levels.of(x)) @ jnp.array(self.angles)
        return self.unsigned(x) + 1j * phases


def _sampler(ours: Any) -> Any:
    hilbert, rule = netket_hilbert(ours.space), getattr(ours, "rule", None)
    if rule is None:
        return nk.sampler.ExactSampler(hilbert)
    counts = {"n_chains": ours.n_chains, "sweep_size": ours.sweep_size}
    if not is_constrained(hilbert):
        return nk.sampler.MetropolisLocal(hilbert, **counts)
    if isinstance(rule, SpinMoves):
        return nk.sampler.MetropolisExchange(hilbert, clusters=rule.sites.tolist(), **counts)
    raise InputError(f"NetKet has no general rule for {hilbert}. Give to_netket a sampler.")


def to_netket(
    source: Any, *, sampler: nk.sampler.Sampler = None, sign_rule: bool | None = None
) -> nk.vqs.MCState:
    """Return an `nk.vqs.MCState` with the same wave function, for use in one process.

    Args:
        source: A run's folder or checkpoint, a `vmc.VariationalState`, or a state of vmc.netket.
        sampler: A NetKet sampler; by default one like the run's.
        sign_rule: Whether psi includes the run's sign rule. If it is left out, psi does, and so is
            in the physical basis; a Heisenberg model's state then also undoes the sign rule of
            NetKet's `Heisenberg`.
    """
    if isinstance(source, MCState):
        state = plain(source)
        if sampler is not None:
            state.sampler = sampler
        return state
    ours = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(ours, VariationalState):
        raise InputError(f"to_netket takes a run's folder or a state, not a {type(ours).__name__}.")
    psi, engines = ours._psi, ours._chains.sampler
    if isinstance(engines.space, DiagonalSpace):
        raise InputError("to_netket takes wave functions, and this run holds a density matrix.")
    if isinstance(engines.space, FermionSpace) and not engines.space.double_occupancy:
        raise InputError(
            "NetKet's space would allow the double occupancy that this run bans. Use vmc.load."
        )
    model, signs = psi.ansatz.model, psi.ansatz.sign_rule
    if sign_rule is not False and signs is not None:
        model = Signed(model, tuple(np.angle(signs).tolist()), psi.levels)
    state = nk.vqs.MCState(
        sampler or _sampler(engines),
        model,
        variables=psi.variables,
        n_samples=engines.n_samples,
        seed=0,
    )
    if sampler is None and hasattr(engines, "rule"):
        state.sampler_state = with_walkers(state.sampler_state, ours.sample()[:, -1])
    return recast(state, HeisenbergState) if sign_rule is None and _is_isotropic(ours) else state


def _is_isotropic(ours: VariationalState) -> bool:
    """For other models, zz - xx - yy may be just what is meant."""
    if ours.hamiltonian is None:
        return ours._psi.ansatz.sign_rule is not None
    bonds = heisenberg_bonds(ours.hamiltonian)
    return bool(bonds) and not any(is_turned for _, is_turned in bonds.values())
