"""Builds CUDA sources for real cards. Their compiler is stricter than the emulator's."""

import re
import subprocess

from benchmarks.gpu import cuda_compiler
from vmc.kernels.cuda import compiler


def assert_assembles(size, has_steps, folder):
    cuda_compiler.toolkit()
    # These lanes share nothing but shuffles, so they can have no race.
    assert not re.search(r"\.shared|\bbar\.|\batom\.", compiler.ptx(size.program(has_steps)))
    assemble(size.program(has_steps), folder)


def assemble(program, folder):
    ptxas, ptx = cuda_compiler.toolkit() / "bin" / "ptxas", compiler.ptx(program)
    (folder / "kernels.ptx").write_text(ptx)
    for architecture in ("sm_80", "sm_90"):
        subprocess.run([ptxas, f"-arch={architecture}", "kernels.ptx"], cwd=folder, check=True)
