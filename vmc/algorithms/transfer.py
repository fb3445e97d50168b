"""Brings a model to a state that is known by its amplitudes, by steps of Gauss-Newton."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.algorithms.evolution import ORTHOGONAL
from vmc.algorithms.velocities import jacobian_for, moved, norm_of_rows
from vmc.io.trees import filled_from, named_arrays
from vmc.parallel.communicator import Communicator
from vmc.phase import Page, Phase, Report
from vmc.preconditioners.least_squares import LeastSquares
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains, Stream, all_rows, own_chains
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

LogAmplitudes = Callable[[Array], Array]
"""From configurations [n, sites] to log psi [n], with any sign rule."""

_MOST_STEPS, _PATIENCE = 400, 25
# The angle of a step, within which a model is about linear in its parameters.
_LONGEST_STEP = 0.25
_LEAST_GAIN = 0.97


def _log_ratios(wanted: LogAmplitudes, psi: Wavefunction, batch: Batch) -> Array:
    own = psi.log_amplitudes(batch.rows) + jnp.log(psi.sign(batch.rows) + 0j)
    return jnp.where(batch.weights > 0, (wanted(batch.rows) - own).reshape(batch.weights.shape), 0)


@functools.partial(jax.jit, static_argnums=0)
def _angle(wanted: LogAmplitudes, psi: Wavefunction, batch: Batch, comm: Communicator) -> Array:
    logs = _log_ratios(wanted, psi, batch)
    ratios = jnp.exp(logs - comm.max(jnp.where(batch.weights > 0, logs.real, -jnp.inf).max()))
    apart = batch.mean(jnp.abs(batch.centre(ratios, comm)) ** 2, comm)
    return jnp.arctan2(jnp.sqrt(apart), jnp.abs(batch.mean(ratios, comm))).squeeze()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _closer(
    wanted: LogAmplitudes, solver: LeastSquares, psi: Wavefunction, batch: Batch, comm: Communicator
) -> Wavefunction:
    logs = _log_ratios(wanted, psi, batch)
    # Phases count from their mean, so that few are cut at pi. A zero is approached by degrees.
    phases = jnp.exp(1j * logs.imag)
    logs = jnp.maximum(logs.real, -50) + 1j * jnp.angle(phases * batch.mean(phases, comm).conj())
    jacobian = jacobian_for(solver, psi, batch, comm)
    change = solver.solution(jacobian, jacobian.rows(batch.centre(logs, comm)))
    length = norm_of_rows(jacobian.times(change), comm)
    return moved(psi, jnp.minimum(1, _LONGEST_STEP / length) * change)


class Approach(NamedTuple):
    """How a transfer stands."""

    psi: Wavefunction
    chains: SamplerState
    closest: Wavefunction
    angle: float = ORTHOGONAL
    """Between `closest` and the wanted state."""
    step: int = 0
    last_step: int = _PATIENCE + 1
    """The step at which to give up, unless the angle falls further."""


@dataclass(frozen=True)
class Transfer(Phase[Approach]):
    """Steps of Gauss-Newton on log psi, until the angle is `close_enough` or stops falling."""

    wanted: LogAmplitudes
    psi: Wavefunction
    chains: Chains
    solver: LeastSquares
    close_enough: float
    name = "transfer"

    def init(self) -> Approach:
        return Approach(self.psi, self.chains.burn_in(self.psi, self.chains.scatter()), self.psi)

    def is_over(self, state: Approach) -> bool:
        return state.angle <= self.close_enough or state.step > min(state.last_step, _MOST_STEPS)

    def step(self, state: Approach, seconds_left: float) -> tuple[Approach, Report]:
        psi, comm = state.psi, self.chains.comm
        walkers, batch = self.chains.sample(psi, state.chains, Stream.TRANSFER, state.step)
        found = float(_angle(self.wanted, psi, batch, comm))
        (angle,) = comm.world.largest(found if math.isfinite(found) else math.inf)
        # Far from the wanted state, the angle shows no progress.
        if angle < _LEAST_GAIN * state.angle or state.angle > 1:
            state = state._replace(last_step=state.step + _PATIENCE + 1)
        if angle < state.angle:
            state = state._replace(closest=psi, angle=angle)
        state = state._replace(chains=walkers, step=state.step + 1)
        if angle == math.inf:
            state = state._replace(last_step=0)
        if not self.is_over(state):
            state = state._replace(psi=_closer(self.wanted, self.solver, psi, batch, comm))
        line = f"Fitting the start, after {state.step} steps: at an angle of {state.angle:.2g}"
        return state, Report(line, _MOST_STEPS - state.step, "the worst case")

    def page(self, state: Approach) -> Page:
        chains = all_rows(state.chains, self.chains)
        arrays = named_arrays({"psi": state.psi, "closest": state.closest, "chains": chains})
        return Page(state[3:], arrays)

    def restored(self, page: Page) -> Approach:
        psi, closest = (filled_from(page.arrays, self.psi, name) for name in ("psi", "closest"))
        return Approach(psi, own_chains(page.arrays, self.chains)[0], closest, *page.notes)
