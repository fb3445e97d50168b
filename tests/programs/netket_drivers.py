"""One update of each of NetKet's drivers equals plain NetKet's on the joined samples.

Usage: netket_drivers.py real|complex:CHUNK_SIZE...
"""

import sys
import warnings

import vmc.netket

# isort: split
import jax
import netket as nk
import netket.experimental as nkx
import numpy as np

from oracles import assert_close, flat
from vmc.algorithms.drift import digest

warnings.filterwarnings("ignore", module="netket")
comm, drawn = vmc.start(), []
N, CHAINS = 4, 7
GRAPH, SPINS = nk.graph.Chain(N), nk.hilbert.Spin(0.5, N)
ISING = nk.operator.Ising(SPINS, GRAPH, h=0.7)
DECAY = [nk.operator.spin.sigmam(SPINS, i) for i in range(N)]
LINDBLADIAN = nk.operator.LocalLiouvillian(ISING.to_local_operator(), DECAY)
CHOLESKY, SGD = nk.optimizer.solver.cholesky, nk.optimizer.Sgd(0.05)


def recording(kind):
    class Recording(kind):
        def sample(self):
            drawn.append(super().sample())
            return drawn[-1]

    return Recording


def replaying(kind):
    class Replaying(kind):
        def sample(self):
            self._samples = drawn.pop(0)
            return self._samples

    return Replaying


def drivers(is_complex):
    """Return, for each case, how to make our driver and NetKet's."""
    qgt = nk.optimizer.qgt.QGTJacobianDense(holomorphic=is_complex)

    def vmc_with(make):
        return lambda s: nk.driver.VMC(ISING, SGD, variational_state=s, preconditioner=make())

    def theirs():
        return nk.optimizer.SR(qgt, CHOLESKY, diag_shift=0.02)

    def tdvp(form):
        options = {"linear_solver": CHOLESKY, "propagation_type": "real" if is_complex else "imag"}
        return lambda s: nkx.TDVP(ISING, s, nkx.dynamics.Heun(0.01), qgt=form, **options)

    def steady(make):
        return lambda s: nk.driver.SteadyState(
            LINDBLADIAN, SGD, variational_state=s, preconditioner=make()
        )

    def ours():
        return vmc.netket.SR(diag_shift=0.02)

    def mixed():
        form = nk.optimizer.qgt.QGTJacobianDense(mode="complex")
        return nk.optimizer.SR(form, CHOLESKY, diag_shift=0.02)

    shifted = nk.optimizer.qgt.QGTJacobianDense(holomorphic=is_complex, diag_shift=0.02)
    return {
        "VMC": [vmc_with(lambda: None)],
        "VMC with NetKet's SR": [vmc_with(theirs)],
        "VMC with our SR": [vmc_with(ours), vmc_with(theirs)],
        "VMC_SR": [lambda s: nk.driver.VMC_SR(ISING, SGD, variational_state=s, diag_shift=0.02)],
        "TDVP": [tdvp(shifted)],
        "TDVP with our QGT": [tdvp(vmc.netket.QGTSampleSpace(diag_shift=0.02)), tdvp(shifted)],
        "SteadyState": [steady(mixed)],
        "SteadyState with our SR": [steady(ours), steady(mixed)],
    }


def compare(name, makers, dtype, chunk_size):
    kind, hilbert = "MCState", SPINS
    model = nk.models.RBM(param_dtype=dtype, kernel_init=jax.nn.initializers.normal(0.3))
    if name.startswith("SteadyState"):
        kind, hilbert = "MCMixedState", LINDBLADIAN.hilbert
        model = nk.models.NDM() if dtype is float else model
    sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=CHAINS)
    options = {"n_samples": 8 * CHAINS, "chunk_size": chunk_size}
    # An old MPI script gives each rank a seed of its own.
    state = recording(getattr(vmc.netket, kind))(sampler, model, seed=comm.rank, **options)
    plain = replaying(getattr(nk.vqs, kind))(sampler, model, variables=state.variables, **options)
    before, length = flat(state.parameters), 0.01 if "TDVP" in name else 1
    makers[0](state).run(length, show_progress=False)
    assert drawn[0].shape == (CHAINS, 8, hilbert.size)
    assert len(np.unique(drawn[0], axis=0)) == CHAINS
    makers[-1](plain).run(length, show_progress=False)
    assert not drawn
    assert_close(flat(state.parameters) - before, flat(plain.parameters) - before)
    assert len(set(comm.world.gather(digest(state.parameters)))) == 1


for setting in sys.argv[1:]:
    dtype, chunk_size = setting.split(":")
    for name, makers in drivers(dtype == "complex").items():
        compare(name, makers, complex if dtype == "complex" else float, int(chunk_size) or None)
        if comm.rank == 0:
            print(f"equal: {name}, {setting}", flush=True)
