"""Prints what the ranks decide on device buffers, where CPUs stand in for cards."""

import sys

import vmc

comm = vmc.start()

from vmc.parallel import device_buffers, library

device_buffers._tell_mpi4jax = lambda is_direct: None
CRASH = [sys.executable, "-c", "import ctypes; ctypes.string_at(8)"]
ON_A_CPU = "import vmc.parallel.device_buffers as d; d._tell_mpi4jax = bool; d.main()"


def report(case, transport=comm.transport):
    found = device_buffers.obstacle(transport, comm.world)
    print(f"{case}: {found}; {device_buffers.are_in_use()}", flush=True)


class WrongOnOneRank:
    max, gather, alltoall = comm.transport.max, comm.transport.gather, comm.transport.alltoall

    def sum(self, buffer):
        return comm.transport.sum(buffer) + comm.rank


report("asked")
library.is_cuda_aware = lambda: True
device_buffers.TRIAL = CRASH
report("crashing")
device_buffers.TRIAL = [sys.executable, "-c", ON_A_CPU]
report("sound")
device_buffers.TRIAL = [sys.executable, "-c", ""]
report("wrong", WrongOnOneRank())
comm.world.from_root(lambda: open(device_buffers._mark(), "w").close())
report("marked")
