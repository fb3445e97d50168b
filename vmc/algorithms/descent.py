"""Minimising a loss: sample, evaluate, reduce, precondition, update."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from vmc.algorithms.base import Algorithm, Outcome, Recovery, TrainState
from vmc.algorithms.rounding import Rounding
from vmc.algorithms.schedules import Progress, Schedule
from vmc.measure.final import Subject
from vmc.objectives.base import Objective
from vmc.objectives.energy import EnergiesOf, compiled_local_values, energies_and_derivatives
from vmc.objectives.lowest_states import LowestStates
from vmc.operators.rows import Rows
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator, PyTree
from vmc.parallel.compiling import Call
from vmc.parallel.shard import Shard
from vmc.preconditioners.base import Preconditioner, StateByState, Step
from vmc.preconditioners.trust import halvings_needed, trusted_fraction
from vmc.samplers.chains import Chains, Stream
from vmc.stats import Metrics, Stats
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls
from vmc.wavefunction.psi import Ansatz, Params, Wavefunction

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
    is_half: bool = False
    """Whether steps sample and take local values in half precision, while `Rounding` allows."""


class _Clock:
    """Times the phases of a step by waiting for each, or else gives NaN for them."""

    def __init__(self, waits: bool) -> None:
        self._waits, self._last = waits, time.perf_counter()
        self.seconds: list[float] = []

    def timed(self, result: T) -> T:
        if self._waits:
            jax.block_until_ready(result)
        before, self._last = self._last, time.perf_counter()
        self.seconds.append(self._last - before if self._waits else math.nan)
        return result


class Descent(Algorithm):
    """Lowers the mean of an objective's local values, on batches from its chains.

    The three phases are compiled apart, so that each can be timed, and so that the two
    that hold no collective can come from JAX's compilation cache.
    """

    timed_every = 16
    """A GPU would stand idle while the host waits for a phase, so only these steps time theirs."""

    def __init__(self, chains: Chains, objective: Objective, rule: UpdateRule) -> None:
        super().__init__(chains, rule.schedules)
        self.objective, self.rule, self.loss_name = objective, rule, objective.name
        self.local_values = compiled_local_values(objective)
        self.update = jax.jit(self._update)
        self._is_joint: dict[Ansatz, bool] = {}
        self._memory = jax.jit(
            lambda psi: {
                "preconditioner": rule.preconditioner.init(psi),
                "optimizer": rule.transformation.init(psi.params),
            }
        )

    def memory(self, psi: Wavefunction) -> dict[str, PyTree]:
        """Return the memory of the preconditioner and of the transformation."""
        return self._memory(psi) | ({"rounding": Rounding()} if self.rule.is_half else {})

    def draw(self, state: TrainState, index: int) -> tuple[TrainState, Batch]:
        """Return the next batch, and the state that has moved past it."""
        chains, batch = self.chains.sample(state.psi, state.chains, Stream.TRAINING, index)
        return state.replace(chains=chains), batch

    def evaluate(self, psi: Wavefunction, batch: Batch) -> tuple[Batch, Array]:
        """Return the batch, with any derivatives that come at little cost, and its local values."""
        return _with_batch(batch, self._evaluation(psi, batch)())

    def calls(self, psi: Wavefunction) -> Iterator[Call]:
        """Yield the sampling, the local values and the update."""
        if not self.moves_its_chains:
            return
        chains, comm = self.chains.scatter(), self.chains.comm
        sampled = psi.in_precision("half") if self.rule.is_half else psi
        yield (sampling := self.chains.sampling(sampled, chains, Stream.TRAINING, 0))
        chains, batch = sampling.results
        yield (evaluation := self._evaluation(sampled, batch))
        batch, values = _with_batch(batch, evaluation.results)
        memory = jax.eval_shape(functools.partial(Descent.memory, self), psi)
        state = TrainState(0, psi, chains, memory, Recovery(psi.params))
        yield Call(self.update, (state, batch, values, self.controls(Progress(0, 0)), comm))

    def _evaluation(self, psi: Wavefunction, batch: Batch) -> Call:
        energies = self.local_values
        hamiltonian = energies.hamiltonian if isinstance(energies, EnergiesOf) else None
        if psi.ansatz not in self._is_joint:
            self._is_joint[psi.ansatz] = (
                isinstance(hamiltonian, Rows)
                and psi.has_joint_derivatives(hamiltonian.changes)
                and self.rule.preconditioner.takes_derivatives(psi, batch)
            )
        if self._is_joint[psi.ansatz]:
            return Call(energies_and_derivatives, (hamiltonian, psi, batch))
        return Call(energies, (psi, batch))

    def statistics(self, values: np.ndarray, weights: np.ndarray) -> list[Stats]:
        """Summarise each member over all ranks, from this rank's [members, chains, length]."""
        return self.chains.real_statistics(values, weights)

    def step(self, state: TrainState, controls: Controls, index: int) -> Outcome:
        rounding, comm = state.memory.get("rounding"), self.chains.comm
        is_half = rounding is not None and rounding.is_on(state)
        sampled = state.psi.in_precision("half") if is_half else state.psi
        clock = _Clock(not devices.planned().is_gpu or state.step % self.timed_every == 0)
        drawn, batch = clock.timed(self.draw(state.replace(psi=sampled), index))
        batch, values = clock.timed(self.evaluate(sampled, batch))
        state = drawn.replace(psi=state.psi)
        (psi, memory), report = clock.timed(self.update(state, batch, values, controls, comm))
        values, weights, (is_finite, scalars) = jax.device_get((values, batch.weights, report))
        members = self.statistics(values, weights)
        phases = "sampling_seconds", "local_energy_seconds", "update_seconds"
        metrics = {
            **self.losses(members, batch, psi.ansatz.n_levels),
            "local_energies": values,
            "weights": weights,
            **{key: value if value.ndim else value.item() for key, value in scalars.items()},
            **dict(zip(phases, clock.seconds, strict=True)),
        }
        if rounding is not None:
            after = rounding._replace(is_left=np.asarray(True))
            if is_half:
                noise = functools.partial(self._rounding_variance, state.psi, batch, values)
                after = rounding.after(state.step, members[0].variance, noise, comm.world)
            metrics |= after.metrics(before=rounding, is_half=is_half)
            memory |= {"rounding": after}
        is_finite = bool(is_finite) and all(math.isfinite(each.variance) for each in members)
        return Outcome(state.replace(psi=psi, memory=memory), metrics, is_finite)

    def _rounding_variance(self, psi: Wavefunction, batch: Batch, rounded: np.ndarray) -> float:
        """Return the variance of what half precision has added to a batch's local values."""
        added = rounded - self.local_values(psi, batch)
        (noise,) = self.chains.real_statistics(added, batch.weights)
        return noise.variance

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
        self, state: TrainState, batch: Batch, values: Array, controls: Controls, comm: Communicator
    ) -> tuple[tuple[Wavefunction, PyTree], PyTree]:
        psi, rule = state.psi, self.rule
        batch, values = rule.preconditioner.prepared(psi, batch, values, comm)
        force = self.objective.force(psi, batch, values, comm, controls)
        direction, remembered, metrics = rule.preconditioner.update(
            state.memory["preconditioner"], Step(psi, batch, force, controls, comm)
        )
        direction, moments = rule.transformation.update(
            direction, state.memory["optimizer"], psi.params
        )
        change = psi.allowed(optax.tree.scale(-controls["learning_rate"], direction))
        change, cuts = self._cut(state, change, batch, metrics.get("planned_length"), comm)
        shared = {}
        if "halvings" in cuts:
            remembered = rule.preconditioner.shortened(remembered, 0.5 ** cuts["halvings"])
            shared["overshoot"] = _overshoot(state, force.gradient, change) / comm.size
        psi = psi.with_next_state(batch.rows).replace(params=optax.tree.add(psi.params, change))
        memory = {"preconditioner": remembered, "optimizer": moments}

        gradient_norm = optax.tree.norm(force.gradient)
        leaves = jax.tree.leaves((psi.params, memory, gradient_norm))
        is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()
        of_chains = state.chains.metrics() | {"acceptance": state.chains.acceptance[:, None]}
        shard = comm.shard(self.chains.sampler.n_chains)
        # One sum serves them all. The ranks may round differently, and must not decide differently.
        shared |= {name: _share(rows, shard) for name, rows in of_chains.items()}
        faults, means = comm.sum((1.0 - is_finite, shared))
        metrics |= cuts | (force.metrics or {}) | means | {"gradient_norm": gradient_norm}
        return (psi, memory), (faults == 0, metrics)

    def _cut(
        self,
        state: TrainState,
        change: Params,
        batch: Batch,
        planned: Array | None,
        comm: Communicator,
    ) -> tuple[Params, Metrics]:
        """Shorten a step by what it really does to psi on the batch."""
        psi = state.psi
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


def _with_batch(batch: Batch, evaluated: tuple[Batch, Array] | Array) -> tuple[Batch, Array]:
    return evaluated if isinstance(evaluated, tuple) else (batch, evaluated)


def _share(rows: Array, shard: Shard) -> Array:
    """Return this rank's part in the mean of [chains, members..., k] over chains and members."""
    by_chain = rows.reshape(shard.size, -1, rows.shape[-1]).mean(axis=1, dtype=float)
    return jnp.squeeze(shard.is_real @ by_chain / shard.total)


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
