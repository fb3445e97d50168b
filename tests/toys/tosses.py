"""A toy phase after training, with a state for each chain and a result of its own."""

import os
import signal

import jax
import numpy as np

from vmc.algorithms.follow_up import FollowUp, FollowUpState
from vmc.config.fields import Count
from vmc.job.plan.follow_ups import FollowUpKind
from vmc.phase import Report


class Tosses(FollowUp):
    def __init__(self, name, subject, n_tosses):
        super().__init__(name, subject, subject.chains.sampler.n_chains)
        self.n_tosses = n_tosses
        self.shard = self.chains.comm.shard(self.n_rows)

    def init(self):
        return FollowUpState({"widest": np.zeros(())}, {"places": np.zeros(self.shard.size)})

    def is_over(self, state):
        return state.step == self.n_tosses

    def advance(self, state, key):
        # The test's way to have the job stopped in the middle of this phase.
        if os.environ.get("STOP_AT_TOSS") == str(state.step):
            signal.raise_signal(signal.SIGTERM)
        tosses = jax.random.rademacher(key, [self.shard.total])
        places = state.sharded["places"] + np.asarray(tosses)[self.shard.indices]
        widest = np.maximum(state.replicated["widest"], self.mean_square(places))
        new = state._replace(replicated={"widest": widest}, sharded={"places": places})
        return new, Report(f"Toss {state.step}", self.n_tosses - state.step)

    def mean_square(self, places):
        own = np.sum(places[self.shard.is_real] ** 2, keepdims=True)
        return float(self.chains.total(own)[0]) / self.shard.total

    def result(self, state):
        last = self.mean_square(state.sharded["places"])
        return {"mean_square": last, "widest": float(state.replicated["widest"])}


class TossesKind(FollowUpKind):
    """Each chain takes a random walk on a line."""

    n_tosses: Count = 20

    def build(self, name, trained):
        return Tosses(name, trained.subject, self.n_tosses)
