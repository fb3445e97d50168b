"""Prints the custom calls of a whole step on the JAX kernels, lowered for CUDA."""

import re
import sys

import vmc
from vmc.job import entry

comm = vmc.start()

import jax

from vmc.algorithms.schedules import Progress
from vmc.samplers.chains import Stream

if comm.name == "mpi4jax":
    # An mpi4jax that was built without CUDA refuses to lower for it, though the rule is the same.
    sys.modules["mpi4jax._src.xla_bridge"].HAS_CUDA_EXT = True
    sys.modules["mpi4jax._src.decorators"]._cuda_mpi_setup_done = True

plan = entry.prepare(sys.argv[1], sys.argv[2:])
loop = plan.algorithm


def step(state):
    chains, batch = loop.chains.sample(state.psi, state.chains, Stream.TRAINING, state.step)
    values = loop.local_values(state.psi, batch)
    return loop.update(
        state.replace(chains=chains), batch, values, loop.controls(Progress(0, 0)), comm
    )


state = loop.init(plan.psi, loop.chains.scatter())
text = jax.jit(step).trace(state).lower(lowering_platforms=("cuda",)).as_text()
if comm.rank == 0:
    print(*sorted(set(re.findall(r"custom_call @(\w+)", text))))
