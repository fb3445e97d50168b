"""The one loop: sample, evaluate, reduce, precondition, update."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from vmc.algorithms.schedules import Progress, Schedule
from vmc.measure.final import Subject
from vmc.objectives.base import Objective
from vmc.parallel.shard import Shard
from vmc.preconditioners.base import Bounded, Controls, Preconditioner
from vmc.preconditioners.sr import SR
from vmc.preconditioners.trust import halvings_needed, trusted_fraction
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains, Stream
from vmc.stats import Stats
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Params, Wavefunction

Metrics = dict[str, Any]

# A wild sample makes a step far longer than the last. An instability builds up over many steps.
_SUSPECT_GROWTH, _CHECK_EVERY = 1.5, 16


SAMPLE_METRICS = ("local_energies", "weights")
"""The metrics with a value for each sample, [members, chains, length]. Any other metric is a
number, a vector over the members, or a matrix over pairs of states, for each system if there are
several. A member that is not in the step has NaN."""


def loss_name(metrics: Mapping[str, Any]) -> str:
    """Return the name of the metric that a run minimises."""
    return next(name for name in ("loss", "cost", "energy") if name in metrics)


def total_loss(metrics: Mapping[str, Any]) -> float:
    """Return one number for all members."""
    name = loss_name(metrics)
    losses = metrics.get("scaled_energy", metrics.get(f"member_{name}", metrics[name]))
    return float(np.nansum(losses))


class Cursor(NamedTuple):
    """Where a fit is in its data."""

    epoch: int = 0
    position: int = 0
    n_rows: int = 0
    """Those that there were when the epoch began."""


class Recovery(NamedTuple):
    """What is kept against steps that are not finite."""

    earlier_params: Params
    """The parameters before the last update."""
    caution: float = 0.0
    """Rises by 1 with each failed step, by less with a halved one, and fades with good ones."""
    n_retries: int = 0


class TrainState(struct.PyTreeNode):
    """All that a step reads and writes. Only `chains` differs between the ranks."""

    step: int
    """Steps finished."""
    psi: Wavefunction
    chains: SamplerState
    preconditioner: Any
    optimizer: optax.OptState
    recovery: Recovery
    seconds: float = 0.0
    """The time spent on those steps, over all restarts."""
    cursor: Cursor | None = None


class Outcome(NamedTuple):
    """What a step gives back, the same on all ranks but for the chains."""

    state: TrainState
    metrics: Metrics
    is_finite: bool
    """If false, the new state must not be used."""


def _losses(name: str, members: list[Stats], batch: Batch, n_states: int) -> Metrics:
    """Return each member's loss, and the first state's as the mean over the batch's systems."""
    first = members[: len(members) // n_states]
    losses: Metrics = {
        name: sum(m.mean for m in first) / len(first),
        f"{name}_error": math.hypot(*(m.error for m in first)) / len(first),
        f"{name}_variance": sum(m.variance for m in first) / len(first),
    }
    if members[1:] or batch.has_system is not None:
        for suffix, figure in (("", "mean"), ("_variance", "variance")):
            each: Any = np.reshape([getattr(m, figure) for m in members], (n_states, -1))
            losses[f"member_{name}{suffix}"] = np.ravel(batch.over_all_systems(each))
    return losses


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


class Loop:
    """Advances a train state. It knows nothing of files, logs or when to stop.

    The three phases are compiled apart, so that each can be timed, and so that the two
    that hold no collective can come from JAX's compilation cache.

    Args:
        least_ess: If set, a step is cut until it leaves this share of the effective sample size.
    """

    def __init__(
        self,
        chains: Chains,
        objective: Objective,
        preconditioner: Preconditioner,
        optimizer: optax.GradientTransformation,
        schedules: Mapping[str, Schedule],
        least_ess: float | None = None,
    ) -> None:
        self.chains, self.objective, self.schedules = chains, objective, schedules
        self.preconditioner, self.optimizer = preconditioner, optimizer
        self._least_ess, self._n_rows = least_ess, chains.sampler.n_chains
        self.local_values = jax.jit(objective.local_values)
        self.update = jax.jit(self._update)
        self._memories = jax.jit(lambda psi: (preconditioner.init(psi), optimizer.init(psi.params)))

    def init(self, psi: Wavefunction, chains: SamplerState | None = None) -> TrainState:
        """Return the state before the first step, with new, burnt-in chains unless given some."""
        if chains is None:
            chains = self.chains.burn_in(psi, self.chains.scatter())
        preconditioner, optimizer = self._memories(psi)
        return TrainState(0, psi, chains, preconditioner, optimizer, Recovery(psi.params))

    def controls(self, progress: Progress) -> dict[str, float]:
        """Return each schedule's value."""
        return {name: float(schedule(progress)) for name, schedule in self.schedules.items()}

    def advance(self, state: TrainState, controls: Controls) -> Outcome:
        """Take one step. Its metrics describe the parameters before the update."""
        times = [time.perf_counter()]

        def timed(result: Any) -> Any:
            jax.block_until_ready(result)
            times.append(time.perf_counter())
            return result

        step = state.step + 1
        # A retry must not draw the samples that have just failed.
        state, batch = timed(self._draw(state, step + state.recovery.n_retries))
        values = timed(self.local_values(state.psi, batch))
        new, report = timed(self.update(state, batch, values, controls))
        (values, weights), is_finite, scalars = jax.device_get(report)
        members = self._statistics(values, weights)
        metrics = {
            "step": step,
            **_losses(self.objective.name, members, batch, state.psi.ansatz.n_states),
            "local_energies": values[:, : self._n_rows],
            "weights": weights[:, : self._n_rows],
            **{key: value if value.ndim else value.item() for key, value in scalars.items()},
            **controls,
            "sampling_seconds": times[1] - times[0],
            "local_energy_seconds": times[2] - times[1],
            "update_seconds": times[3] - times[2],
            "step_seconds": time.perf_counter() - times[0],
        }
        recovery = state.recovery._replace(earlier_params=state.psi.params)
        new = new.replace(step=step, recovery=recovery, seconds=state.seconds, cursor=state.cursor)
        is_finite = is_finite and all(math.isfinite(member.variance) for member in members)
        return Outcome(new, metrics, bool(is_finite))

    def subject(self, state: TrainState) -> Subject:
        """Return what a measurement takes of a state."""
        subject = Subject(state.psi, self.chains, state.chains, is_settled=state.cursor is None)
        local_values = {"energy": "energies", "cost": "costs"}.get(self.objective.name)
        return subject._replace(**{local_values: self.local_values}) if local_values else subject

    def _draw(self, state: TrainState, index: int) -> tuple[TrainState, Batch]:
        chains, batch = self.chains.sample(state.psi, state.chains, Stream.TRAINING, index)
        return state.replace(chains=chains), batch

    def _statistics(self, values: np.ndarray, weights: np.ndarray) -> list[Stats]:
        return self.chains.real_statistics(values, weights)

    def _update(
        self, state: TrainState, batch: Batch, values: Array, controls: Controls
    ) -> tuple[TrainState, Any]:
        psi, comm = state.psi, self.chains.comm
        if isinstance(self.preconditioner, SR):
            batch = self.preconditioner.with_derivatives(psi, batch, comm)
        force = self.objective.force(psi, batch, values, comm, controls)
        direction, memory, metrics = self.preconditioner.update(
            state.preconditioner, psi, batch, force, controls, comm
        )
        direction, optimizer = self.optimizer.update(direction, state.optimizer, psi.params)
        change = optax.tree.scale(-controls["learning_rate"], direction)
        change, memory, cuts = self._cut(
            state, change, memory, batch, metrics.get("planned_length")
        )
        if "halvings" in cuts:
            cuts["overshoot"] = comm.max(_overshoot(state, force.gradient, change))
        params = optax.tree.add(psi.params, change)
        new = state.replace(
            psi=psi.with_next_state(batch.rows).replace(params=params),
            preconditioner=memory,
            optimizer=optimizer,
        )

        is_real = Shard(self.chains.sampler.n_chains, comm.rank, comm.size).is_real
        gradient_norm = optax.tree.norm(force.gradient)
        leaves = jax.tree.leaves((params, memory, optimizer, gradient_norm))
        is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()
        own = (
            (is_real * state.chains.acceptance).sum(),
            jnp.sum(is_real, dtype=float),
            1.0 - is_finite,
        )
        (values, weights), (accepted, n_chains, faults) = comm.concatenate(
            ((values, batch.weights), jax.tree.map(lambda a: a.reshape(1, 1), own)), axis=1
        )
        metrics |= cuts | (force.metrics or {})
        metrics |= self.chains.means(state.chains.metrics())
        metrics |= {"acceptance": accepted.sum() / n_chains.sum(), "gradient_norm": gradient_norm}
        return new, ((values, weights), faults.sum() == 0, metrics)

    def _cut(
        self, state: TrainState, change: Params, memory: Any, batch: Batch, planned: Array | None
    ) -> tuple[Params, Any, Metrics]:
        """Shorten a step by what it really does to psi on the batch."""
        psi, comm, method = state.psi, self.chains.comm, self.preconditioner
        metrics: Metrics = {}
        if self._least_ess is not None:
            metrics["step_fraction"] = trusted_fraction(psi, change, batch, self._least_ess, comm)
            change = optax.tree.scale(metrics["step_fraction"], change)
        # The rows of a fit are not samples of psi, so they do not measure how far it moves.
        if self.objective.name == "energy" and isinstance(method, Bounded) and planned is not None:
            planned *= metrics.get("step_fraction", 1.0)
            # The ranks may round differently, and must not decide differently.
            planned, is_due = comm.max((planned, _needs_a_check(state, change).astype(float)))
            halvings, length = jax.lax.cond(
                is_due > 0,
                lambda: halvings_needed(psi, change, batch, planned, comm),
                lambda: (0, jnp.nan),
            )
            change = optax.tree.scale(0.5**halvings, change)
            memory = method.shortened(memory, 0.5**halvings)
            metrics |= {"halvings": halvings, "step_length": length}
        return change, memory, metrics
