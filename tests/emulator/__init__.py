"""Runs the CUDA kernels on the CPU, in place of their launch on a card."""

import ctypes
import functools
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from benchmarks import cuda_compiler
from vmc.kernels.cuda import launch
from vmc.models.verification import trust

_HEADER = Path(__file__).parent / "warp.h"
# As a float it is NaN, and as an index -1: a kernel that reads it, or leaves it, gives nonsense.
_POISON, _GUARD_BYTES = 0xFF, 4096
_ONE_AT_A_TIME = threading.Lock()


@functools.cache
def _library(program):
    exports = "".join(f"EXPORT({program.model}_{kernel})\n" for kernel in ("sweep", "ratios"))
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-O2", "-march=native", "-shared", "-fPIC", "-w"]
        # Each library keeps its own fibres, even where two have kernels of one name.
        flags += ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-fcf-protection=none"]
        subprocess.run(
            [
                "g++",
                *program.options,
                *flags,
                "-include",
                _HEADER,
                "-xc++",
                "-",
                "-o",
                "kernels.so",
            ],
            input=f'#include "{program.path}"\n{exports}'.encode(),
            cwd=folder,
            check=True,
        )
        return ctypes.CDLL(f"{folder}/kernels.so")


def _guarded(n_bytes):
    return np.full(n_bytes + 2 * _GUARD_BYTES, _POISON, np.uint8)


def emulated_launch(program, kernel, n_walkers, arguments, results):
    library = _library(program)
    signature, run = library[f"signature_of_{kernel}"], library[f"launch_{kernel}"]
    signature.restype, run.restype = ctypes.c_char_p, ctypes.c_bool
    buffers = [("in", a) for a in arguments] + [("out", r) for r in results]
    called_with = [f"{way}:{b.dtype.kind}{b.dtype.itemsize}" for way, b in buffers]
    assert signature().decode().split() == called_with, f"{kernel} takes other parameters"
    inside = slice(_GUARD_BYTES, -_GUARD_BYTES)

    def on_host(*arguments):
        memory = [_guarded(b.size * b.dtype.itemsize) for _, b in buffers]
        for block, argument in zip(memory, arguments, strict=False):
            block[inside] = np.frombuffer(np.asarray(argument).tobytes(), np.uint8)
        pointers = (ctypes.c_void_p * len(memory))(*(b[inside].ctypes.data for b in memory))
        with _ONE_AT_A_TIME:
            assert run(n_walkers, pointers), "some lanes missed a shuffle"
        for block in memory:
            assert (np.delete(block, inside) == _POISON).all(), "a write beyond a buffer"
        written = zip(memory[len(arguments) :], results, strict=True)
        return [block[inside].view(r.dtype).reshape(r.shape) for block, r in written]

    return jax.pure_callback(on_host, list(results), *arguments, vmap_method="sequential")


@contextmanager
def emulating():
    """Within the block, this process and those that it starts to check kernels have a card."""
    cuda_compiler.toolkit()
    comparison = [sys.executable, "-m", "emulator", trust.COMPARISON[-1]]
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(launch, "available", return_value=True))
        stack.enter_context(mock.patch.object(launch, "launch", emulated_launch))
        stack.enter_context(mock.patch.object(trust, "COMPARISON", comparison))
        yield
