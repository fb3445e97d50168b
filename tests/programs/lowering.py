"""Compiles a step of all ranks for an H100, and prints its custom calls: CONFIG SETTING..."""

import sys

from benchmarks import launches
from benchmarks.gpu import cuda_compiler
from vmc.job import entry

cuda_compiler.prepare_xla()

with entry.planning_for_card("h100"):
    plan = entry.prepare(sys.argv[1], sys.argv[2:])

    import jax

    # An mpi4jax that was built without CUDA refuses to lower for it, though the rule is the same.
    bridge = sys.modules["mpi4jax._src.xla_bridge"]
    bridge.HAS_CUDA_EXT = sys.modules["mpi4jax._src.decorators"]._cuda_mpi_setup_done = True
    for name, never_called in bridge.mpi_xla_bridge_cpu.ffi_targets.items():
        jax.ffi.register_ffi_target(f"{name}_ffi", never_called, platform="CUDA")

    phases = launches.compile_step(plan).values()

if plan.context.comm.rank == 0:
    print(plan.sharing.solve.method, *sorted({c for p in phases for c in p.program.custom_calls}))
