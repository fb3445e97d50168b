"""Minimising a loss: sample, evaluate, reduce, precondition, update."""

import dataclasses
import math
import time
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from vmc.algorithms.base import Algorithm, Outcome, TrainState
from vmc.algorithms.schedules import Schedule
from vmc.measure.final import Subject
from vmc.objectives.base import Objective
from vmc.objectives.lowest_states import LowestStates
from vmc.parallel.communicator import PyTree
from vmc.parallel.shard import Shard
from vmc.preconditioners.base import Preconditioner, StateByState, Step
from vmc.preconditioners.trust import halvings_needed, trusted_fraction
from vmc.samplers.chains import Chains, Stream
from vmc.stats import Metrics, Stats
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls
from vmc.wavefunction.psi import Params, Wavefunction

T = TypeVar("T")

# A wild sample makes a step far longer than the last. An instability builds up over many steps.
_SUSPECT_GROWTH, _CHECK_EVERY = 1.5, 16


class UpdateRule(NamedTuple):
    """From a gradient F to the step -learning_rate transformation(preconditioner(F))."""

    preconditioner: Preconditioner
    transformation: optax.GradientTransformation
    schedules: Mapping[str, Schedule]
    least_ess: float | None = None
    """If set, a step is cut until it leaves this share of the effective sample size."""


class Descent(Algorithm):
    """Lowers the mean of an objective's local values, on batches from its chains.

    The three phases are compiled apart, so that each can be timed, and so that the two
    that hold no collective can come from JAX's compilation cache.
    """

    def __init__(self, chains: Chains, objective: Objective, rule: UpdateRule) -> None:
        super().__init__(chains, rule.schedules)
        self.objective, self.rule, self.loss_name = objective, rule, objective.name
        self.n_rows = chains.sampler.n_chains
        self.local_values = jax.jit(objective.local_values)
        self.update = jax.jit(self._update)
        self._memory = jax.jit(
            lambda psi: {
                "preconditioner": rule.preconditioner.init(psi),
                "optimizer": rule.transformation.init(psi.params),
            }
        )

    def memory(self, psi: Wavefunction) -> dict[str, PyTree]:
        """Return that of the preconditioner and of the transformation."""
        return self._memory(psi)

    def draw(self, state: TrainState, index: int) -> tuple[TrainState, Batch]:
        """Return the next batch, and the state that has moved past it."""
        chains, batch = self.chains.sample(state.psi, state.chains, Stream.TRAINING, index)
        return state.replace(chains=chains), batch

    def statistics(self, values: np.ndarray, weights: np.ndarray) -> list[Stats]:
        """Summarise each member's local values from all ranks, [members, chains, length]."""
        return self.chains.real_statistics(values, weights)

    def step(self, state: TrainState, controls: Controls, index: int) -> Outcome:
        """Go through the three phases."""
        times = [time.perf_counter()]

        def timed(result: T) -> T:
            jax.block_until_ready(result)
            times.append(time.perf_counter())
            return result

        state, batch = timed(self.draw(state, index))
        values = timed(self.local_values(state.psi, batch))
        (psi, memory), report = timed(self.update(state, batch, values, controls))
        (values, weights), is_finite, scalars = jax.device_get(report)
        members = self.statistics(values, weights)
        phases = "sampling_seconds", "local_energy_seconds", "update_seconds"
        metrics = {
            **self.losses(members, batch, psi.ansatz.n_levels),
            "local_energies": values[:, : self.n_rows],
            "weights": weights[:, : self.n_rows],
            **{key: value if value.ndim else value.item() for key, value in scalars.items()},
            **dict(zip(phases, np.diff(times).tolist(), strict=True)),
        }
        is_finite = bool(is_finite) and all(math.isfinite(each.variance) for each in members)
        return Outcome(state.replace(psi=psi, memory=memory), metrics, is_finite)

    def subject(self, state: TrainState) -> Subject:
        """Lend the measurement the local values that are compiled already."""
        return super().subject(state)._replace(compiled={self.loss_name: self.local_values})

    def of_one_state(self) -> "Descent":
        """Return the descent to the lowest state alone."""
        objective, method = self.objective, self.rule.preconditioner
        if not (isinstance(objective, LowestStates) and isinstance(method, StateByState)):
            return self
        sampler, _ = self.chains.sampler.of_member(self.chains.scatter(), 0)
        chains = Chains(sampler, self.chains.seed, self.chains.comm)
        energy = dataclasses.replace(objective.energy, member_weights=None)
        return Descent(chains, energy, self.rule._replace(preconditioner=method.of_one))

    def _update(
        self, state: TrainState, batch: Batch, values: Array, controls: Controls
    ) -> tuple[tuple[Wavefunction, PyTree], PyTree]:
        psi, comm, rule = state.psi, self.chains.comm, self.rule
        batch = rule.preconditioner.prepared(psi, batch, comm)
        force = self.objective.force(psi, batch, values, comm, controls)
        direction, curvature, metrics = rule.preconditioner.update(
            state.memory["preconditioner"], Step(psi, batch, force, controls, comm)
        )
        direction, moments = rule.transformation.update(
            direction, state.memory["optimizer"], psi.params
        )
        change = optax.tree.scale(-controls["learning_rate"], direction)
        change, cuts = self._cut(state, change, batch, metrics.get("planned_length"))
        if "halvings" in cuts:
            curvature = rule.preconditioner.shortened(curvature, 0.5 ** cuts["halvings"])
            cuts["overshoot"] = comm.max(_overshoot(state, force.gradient, change))
        psi = psi.with_next_state(batch.rows).replace(params=optax.tree.add(psi.params, change))
        memory = {"preconditioner": curvature, "optimizer": moments}

        is_real = Shard(self.chains.sampler.n_chains, comm.rank, comm.size).is_real
        gradient_norm = optax.tree.norm(force.gradient)
        leaves = jax.tree.leaves((psi.params, memory, gradient_norm))
        is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()
        counts = (is_real * state.chains.acceptance).sum(), 1.0 - is_finite
        (values, weights), (accepted, faults) = comm.concatenate(
            ((values, batch.weights), jax.tree.map(lambda a: a.reshape(1, 1), counts)), axis=1
        )
        metrics |= cuts | (force.metrics or {}) | self.chains.means(state.chains.metrics())
        metrics["acceptance"] = accepted.sum() / self.chains.sampler.n_chains
        metrics["gradient_norm"] = gradient_norm
        return (psi, memory), ((values, weights), faults.sum() == 0, metrics)

    def _cut(
        self, state: TrainState, change: Params, batch: Batch, planned: Array | None
    ) -> tuple[Params, Metrics]:
        """Shorten a step by what it really does to psi on the batch."""
        psi, comm = state.psi, self.chains.comm
        metrics: Metrics = {}
        if (least_ess := self.rule.least_ess) is not None:
            metrics["step_fraction"] = trusted_fraction(psi, change, batch, least_ess, comm)
            change = optax.tree.scale(metrics["step_fraction"], change)
        # Only the batches of an energy are samples of psi, which measure how far it moves.
        if self.loss_name == "energy" and planned is not None:
            planned *= metrics.get("step_fraction", 1.0)
            # The ranks may round differently, and must not decide differently.
            planned, is_due = comm.max((planned, _needs_a_check(state, change).astype(float)))
            halvings, length = jax.lax.cond(
                is_due > 0,
                lambda: halvings_needed(psi, change, batch, planned, comm),
                lambda: (0, jnp.nan),
            )
            change = optax.tree.scale(0.5**halvings, change)
            metrics |= {"halvings": halvings, "step_length": length}
        return change, metrics


def _needs_a_check(state: TrainState, change: Params) -> Array:
    """Return whether to measure a step. On every step, that could cost half as much again."""
    last_change = optax.tree.sub(state.psi.params, state.recovery.earlier_params)
    has_grown = optax.tree.norm(change) > _SUSPECT_GROWTH * optax.tree.norm(last_change)
    return has_grown | (state.recovery.caution > 0) | (state.step % _CHECK_EVERY == 0)


def _overshoot(state: TrainState, gradient: Params, change: Params) -> Array:
    """Return the slope of the loss along the last step, over the fall that this one expects.

    It is below 0 on the way down a valley, and about 1 where steps jump from side to side.
    """
    last_change = optax.tree.sub(state.psi.params, state.recovery.earlier_params)
    rise, fall = (optax.tree.vdot(gradient, each).real for each in (last_change, change))
    return jnp.where(fall < 0, -rise / fall, 0.0)
