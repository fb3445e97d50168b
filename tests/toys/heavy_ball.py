"""A toy algorithm, with a memory and a metric of its own."""

from math import isfinite

import jax
import optax

from vmc.algorithms.base import Algorithm, Outcome
from vmc.config.fields import Positive, Share
from vmc.job.plan.algorithms import AlgorithmKind
from vmc.kinds import objectives
from vmc.samplers.chains import Stream


class HeavyBall(Algorithm):
    def __init__(self, chains, energy, table):
        super().__init__(chains, schedules={"learning_rate": lambda progress: table.rate})
        self.table, self.local_values = table, jax.jit(energy.local_values)
        self.force = jax.jit(lambda *batch: energy.force(*batch, chains.comm, {}))

    def memory(self, psi):
        return {"velocity": optax.tree.zeros_like(psi.params)}

    def step(self, state, controls, index):
        psi, chains = state.psi, self.chains
        walkers, batch = chains.sample(psi, state.chains, Stream.TRAINING, index)
        values = self.local_values(psi, batch)
        gradient = self.force(psi, batch, values).gradient
        velocity = optax.tree.add_scale(gradient, self.table.inertia, state.memory["velocity"])
        # After a step that is not finite, the driver tries again with a lower learning rate.
        params = optax.tree.add_scale(psi.params, -controls["learning_rate"], velocity)
        metrics = self.losses(chains.real_statistics(values, batch.weights), batch)
        metrics["speed"] = float(optax.tree.norm(velocity))
        changes = {"psi": psi.replace(params=params), "memory": {"velocity": velocity}}
        return Outcome(
            state.replace(chains=walkers, **changes), metrics, isfinite(metrics["speed"])
        )


class HeavyBallKind(AlgorithmKind):
    """Follows the gradient with inertia."""

    rate: Positive = 0.02
    inertia: Share = 0.5

    def build(self, system, chains, table, rule):
        return HeavyBall(chains, objectives.energy(system, table), self)
