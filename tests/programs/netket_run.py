"""Runs through vmc.netket.run, in the working directory. The last rank alone causes the trouble."""

import os
import signal
import sys

import vmc.netket

# isort: split
import netket as nk

from oracles import flat

comm = vmc.start()
is_last = comm.rank == comm.size - 1
SPINS = nk.hilbert.Spin(0.5, 4)


def new_driver(h=0.7):
    sampler = nk.sampler.MetropolisLocal(SPINS, n_chains=16, sweep_size=5)
    state = vmc.netket.MCState(sampler, nk.models.RBM(), n_samples=64, seed=0)
    return nk.driver.VMC(
        nk.operator.Ising(SPINS, nk.graph.Chain(4), h=h),
        nk.optimizer.Momentum(0.01),
        variational_state=state,
        preconditioner=vmc.netket.SR(momentum=0.5),
    )


def trouble(step, log_data, driver):
    if is_last and step == 3:
        if "raise" in sys.argv:
            raise RuntimeError("the disk is on fire")
        if "signal" in sys.argv:
            os.kill(os.getpid(), signal.SIGUSR1)
    return True


if "stops" in sys.argv:
    driver, log = new_driver(), nk.logging.RuntimeLog()
    stop = [lambda step, *_: step < 3] * is_last
    vmc.netket.run(driver, 100, out=[log, nk.logging.JsonLog(f"rank{comm.rank}")], callback=stop)
    assert driver.step_count == len(log["Energy"].iters) == 3
    vmc.netket.run(driver, 10**6, callback=nk.callbacks.Timeout(0.2 if is_last else 1000))
    assert len(set(comm.world.gather(driver.step_count))) == 1
    print("stopped")
    if is_last:
        driver.state.expect(driver._ham)
else:
    driver = new_driver()
    callbacks = [trouble, vmc.netket.Checkpoint("saved", every=3)]
    vmc.netket.run(driver, 8, out="log", callback=callbacks)
    if comm.rank == 0:
        print(driver.step_count, *flat(driver.state.parameters))
