"""Things that go wrong on the last rank alone, and that all ranks must answer together."""

import sys

import vmc
from vmc.job import entry

comm = vmc.start()

import jax
import numpy as np
import pytest

from vmc.algorithms.driver import Budget, Observer, train
from vmc.errors import VmcError

plan = entry.prepare(sys.argv[1])
loop, is_last = plan.algorithm, comm.rank == comm.size - 1
start = loop.init(plan.psi)


class Rows(Observer, list):
    def after_step(self, state, metrics):
        self.append(metrics)


def digests(state):
    return set(
        comm.world.gather(repr(jax.tree.map(np.ndarray.tolist, jax.device_get(state.psi.params))))
    )


def drifted(factor):
    params = jax.tree.map(lambda p: p * (factor if is_last else 1), plan.psi.params)
    return start.replace(step=9, psi=plan.psi.replace(params=params))


assert len(digests(drifted(1 + 1e-9))) == 2
state = train(loop, drifted(1 + 1e-9), Budget(20), [rows := Rows()])
assert [row["step"] for row in rows if row["realigned"]] == [10]
assert len(digests(state)) == 1
with pytest.raises(VmcError, match=f"parameters of rank {comm.size - 1} differ"):
    train(loop, drifted(1.5), Budget(20))


class Full(Observer):
    def after_step(self, state, metrics):
        if is_last and state.step == 2:
            raise vmc.OutputError("no room")


with pytest.raises(vmc.OutputError, match="no room"):
    train(loop, start, Budget(20), [Full()])

calls, local_values = [], loop.local_values


def once_not_finite(psi, batch):
    calls.append(None)
    return local_values(psi, batch) * (np.nan if is_last and len(calls) == 3 else 1)


loop.local_values = once_not_finite
state = train(loop, start, Budget(4), [rows := Rows()])
assert [row["retries"] for row in rows] == [0, 0, 1, 0]
assert len(digests(state)) == 1


class Forget(Observer):
    def after_step(self, state, metrics):
        if is_last and state.step == 1:
            jax.clear_caches()


assert len(digests(train(loop, start, Budget(2), [Forget()]))) == 1
print("checked")
