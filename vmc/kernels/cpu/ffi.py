"""Call a Numba function from inside jit, on XLA's own buffers.

The function is compiled to a handler of XLA's foreign function interface, so a call
costs no copy and never enters Python. The offsets below are those of
`xla/ffi/api/c_api.h`, in 8-byte words; they hold for every version 0.x of that header.
"""

import ctypes
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from vmc.parallel import devices
from vmc.parallel.communicator import PyTree

_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 9, 14
_BUFFER_DATA, _BUFFER_DIMENSIONS = 3, 5
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_QUERY = 1, 3, 1
_METADATA_VERSION, _METADATA_TRAITS = 3, 4

_WORD = ir.IntType(64)

jitable = register_jitable(error_model="numpy", forceinline=True, _nrt=False)
"""Marks a kernel or its helper. It must not raise, as XLA would never hear of it, nor allocate."""
shared = register_jitable(error_model="numpy", _nrt=False)
"""Marks a helper that is long enough to be called, which compiles faster than its copies."""


@functools.cache
def _interface_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    text = header.read_text() if header.exists() else ""
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", text)))


Intrinsic = tuple[Signature, Callable[..., object]]
"""What Numba asks of an intrinsic: its types, and a function that emits its code."""


def available() -> bool:
    """Whether the device is a CPU, with the interface that this module speaks."""
    return not devices.planned().is_gpu and _interface_version()[:1] == (0,)


def call(
    kernel: Callable[..., None],
    arguments: tuple[PyTree, ...],
    updated: tuple[PyTree, ...] = (),
    results: tuple[PyTree, ...] = (),
) -> tuple[PyTree, ...]:
    """Run `kernel(*arguments, *updated, *results)` and return `(*updated, *results)`.

    Each entry is an array or a tuple of arrays; in `results`, their shapes and dtypes.
    The kernel may write to `updated`, and must fill `results`.
    """
    inputs = jax.tree.leaves((arguments, updated))
    outputs, structure = jax.tree.flatten((*updated, *results))
    n_read = len(jax.tree.leaves(arguments))
    name, _ = _registered(kernel, json.dumps([n_read, _layout((*arguments, *updated, *results))]))
    bound = jax.ffi.ffi_call(
        name,
        [jax.ShapeDtypeStruct(output.shape, output.dtype) for output in outputs],
        input_output_aliases={i: i - n_read for i in range(n_read, len(inputs))},
        vmap_method="sequential",
    )
    return jax.tree.unflatten(structure, bound(*inputs))


def _layout(entry: PyTree) -> PyTree:
    if isinstance(entry, tuple):
        return [_layout(member) for member in entry]
    return f"{entry.dtype}:{entry.ndim}"


@functools.cache
def _registered(kernel: Callable[..., None], signature: str) -> tuple[str, object]:
    major, minor = _interface_version()
    version = major | minor << 32

    def handler(frame: int) -> int:
        if not _answer_metadata_query(frame, version):
            kernel(*_arrays(frame, signature))
        return 0

    # Numba names its cache files after the function, and watches only the file that defines
    # it. A name that covers all the sources keeps stale code out, and keeps ranks that
    # compile different kernels at once from writing one file.
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    identity = (kernel.__module__, signature, version, binding.get_host_cpu_features().flatten())
    digest = hashlib.sha256(sources + repr(identity).encode()).hexdigest()[:16]
    name = handler.__qualname__ = f"vmc_{kernel.__name__}_{digest}"
    compile_handler = functools.partial(numba.cfunc, "int64(int64)", error_model="numpy")
    try:
        compiled = compile_handler(cache=True)(handler)
    except (OSError, RuntimeError):  # No folder can hold the cache.
        compiled = compile_handler()(handler)
    pointer = ctypes.cast(compiled.address, ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(pointer), platform="cpu")
    return name, compiled  # The machine code lives as long as this object.


def _slot(builder: ir.IRBuilder, address: ir.Value, word: int, kind: ir.Type = _WORD) -> ir.Value:
    return builder.inttoptr(builder.add(address, _WORD(8 * word)), kind.as_pointer())


@intrinsic
def _answer_metadata_query(
    typing_context: object, frame: types.Type, version: types.Type
) -> Intrinsic | None:
    """XLA first calls a handler without buffers, to ask which version it speaks."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        half = ir.IntType(32)
        answered = cgutils.alloca_once_value(builder, cgutils.false_bit)
        extension = builder.load(_slot(builder, values[0], _FRAME_EXTENSION))
        with builder.if_then(builder.icmp_unsigned("!=", extension, _WORD(0))):
            kind = builder.load(_slot(builder, extension, _EXTENSION_TYPE, half))
            with builder.if_then(builder.icmp_unsigned("==", kind, half(_METADATA_QUERY))):
                metadata = builder.load(_slot(builder, extension, _EXTENSION_METADATA))
                builder.store(values[1], _slot(builder, metadata, _METADATA_VERSION))
                builder.store(half(0), _slot(builder, metadata, _METADATA_TRAITS, half))
                builder.store(cgutils.true_bit, answered)
        return builder.load(answered)

    return types.boolean(types.int64, types.int64), generate


@intrinsic(prefer_literal=True)
def _arrays(typing_context: object, frame: types.Type, layout: types.Type) -> Intrinsic | None:
    """View the buffers of a call frame as a tuple of arrays, arguments first."""
    if not isinstance(layout, types.StringLiteral):
        return None
    n_read, entries = json.loads(layout.literal_value)

    def type_of(entry: PyTree) -> types.Type:
        if isinstance(entry, list):
            return types.Tuple([type_of(member) for member in entry])
        dtype, rank = entry.split(":")
        return types.Array(numba.from_dtype(np.dtype(dtype)), int(rank), "C")

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        positions = itertools.count()

        def read(address: ir.Value, word: int) -> ir.Value:
            return builder.load(_slot(builder, address, word))

        def view(kind: types.Type) -> ir.Value:
            if not isinstance(kind, types.Array):
                return context.make_tuple(builder, kind, [view(member) for member in kind])
            position = next(positions)
            if position < n_read:
                buffer = read(read(values[0], _FRAME_ARGUMENTS), position)
            else:
                buffer = read(read(values[0], _FRAME_RESULTS), position - n_read)
            shape = [read(read(buffer, _BUFFER_DIMENSIONS), axis) for axis in range(kind.ndim)]
            item = context.get_data_type(kind.dtype)
            strides = [_WORD(context.get_abi_sizeof(item))]
            for length in reversed(shape[1:]):
                strides.insert(0, builder.mul(strides[0], length))
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(read(buffer, _BUFFER_DATA), item.as_pointer())
            populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)
            return array._getvalue()

        return view(signature.return_type)

    return type_of(entries)(types.int64, layout), generate
