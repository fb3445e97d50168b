"""Runs the CUDA kernels on the CPU, in place of their launch on a card."""

import ctypes
import functools
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from benchmarks.gpu import cuda_compiler
from vmc.kernels.cuda import launch
from vmc.models.verification import trust

_HEADER = Path(__file__).parent / "tensor_cores.h"
# As a float it is NaN, and as an index -1: a kernel that reads it, or leaves it, gives nonsense.
_POISON, _GUARD_BYTES = 0xFF, 4096
_ONE_AT_A_TIME = threading.Lock()


def as_cpp(source):
    """Replace each statement of PTX by a call of the function that has its name."""

    def call(statement):
        operands = re.findall(r'"[=+]?[a-z]"\(([^()]*(?:\([^()]*\)[^()]*)*)\)', statement[2])
        return f"emulator::{statement[1].replace('.', '_')}({', '.join(operands)});"

    return re.sub(r'asm(?: volatile)?\("([\w.]+) [^"]*"([^;]*);', call, source)


@functools.cache
def _library(program):
    kernels = re.findall(r"__launch_bounds__\([^)]*\)\s+(\w+)\(", program.path.read_text())
    exports = "".join(f"EXPORT({kernel})\n" for kernel in kernels)
    flags = ["-std=c++20", "-O2", "-march=native", "-shared", "-fPIC", "-w", "-fno-strict-aliasing"]
    # Each library keeps its own fibres, even where two have kernels of one name.
    flags += ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-fcf-protection=none"]
    with tempfile.TemporaryDirectory() as folder:
        for source in program.path.parent.glob("*.cu*"):
            Path(folder, source.name).write_text(as_cpp(source.read_text()))
        subprocess.run(
            ["g++", *program.options, *flags, "-include", _HEADER, "-xc++", "-", "-o", "all.so"],
            input=f'#include "{folder}/{program.path.name}"\n{exports}'.encode(),
            cwd=folder,
            check=True,
        )
        return ctypes.CDLL(f"{folder}/all.so")


def _guarded(n_bytes):
    return np.full(n_bytes + 2 * _GUARD_BYTES, _POISON, np.uint8)


def emulated_launch(program, kernel, work, arguments, results):
    library = _library(program)
    signature, run = library[f"signature_of_{kernel}"], library[f"launch_{kernel}"]
    signature.restype = run.restype = ctypes.c_char_p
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
            fault = run((ctypes.c_int * 3)(*work[:3]), pointers, _POISON)
        assert not fault, fault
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
