"""A toy algorithm, with a memory and a metric of its own."""

import jax
import optax

from vmc.algorithms.base import Algorithm, Outcome
from vmc.config.fields import Positive, Share
from vmc.job.plan.algorithms import AlgorithmKind
from vmc.objectives.energy import Energy
from vmc.samplers.chains import Stream


class HeavyBall(Algorithm):
    def __init__(self, chains, energy, table):
        super().__init__(chains, schedules={})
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
        psi = psi.replace(params=optax.tree.add_scale(psi.params, -self.table.rate, velocity))
        metrics = self.losses(chains.real_statistics(values, batch.weights), batch)
        metrics["speed"] = float(optax.tree.norm(velocity))
        return Outcome(
            state.replace(psi=psi, chains=walkers, memory={"velocity": velocity}), metrics
        )


class HeavyBallKind(AlgorithmKind):
    """Follows the gradient with inertia."""

    rate: Positive = 0.02
    inertia: Share = 0.5

    def build(self, system, chains, table, rule):
        return HeavyBall(chains, Energy(system.hamiltonian), self)
