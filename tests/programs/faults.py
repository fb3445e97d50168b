"""Rank 1 alone stops, raises or exits at step 3."""

import sys

import vmc
from vmc.algorithms.driver import Budget, Observer, train
from vmc.job import entry

comm = vmc.start()


class Fault(Observer):
    def after_step(self, state, metrics):
        if comm.rank != 1 or state.step != 3:
            return False
        if sys.argv[2] == "raise":
            raise RuntimeError("the disk is on fire")
        if sys.argv[2] == "exit":
            sys.exit(0)
        return True


plan = entry.prepare(sys.argv[1])
with comm.world.aborting():
    state = train(plan.algorithm, plan.algorithm.init(plan.psi), Budget(10**6), [Fault()])
print(f"stopped at {state.step}")
