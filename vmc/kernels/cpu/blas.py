"""SciPy's BLAS and LAPACK, for kernels. They work in place on the blocks of a larger matrix."""

from collections.abc import Sequence

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import get_cython_function_address, intrinsic

from vmc.kernels.cpu.ffi import Intrinsic

_ROUTINES = {
    "gemm": ("blas", "dgemm", "zgemm"),
    "herk": ("blas", "dsyrk", "zherk"),
    "potrf": ("lapack", "dpotrf", "zpotrf"),
    "trsm": ("blas", "dtrsm", "ztrsm"),
}
_BYTES = ir.IntType(8).as_pointer()

# Cached machine code finds them by name, as their addresses differ in each process.
for _library, *_names in _ROUTINES.values():
    for _name in _names:
        _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
        binding.add_symbol(f"vmc_{_name}", _address)


@intrinsic(prefer_literal=True)
def fortran(
    typing_context: object, routine: types.Type, like: types.Type, arguments: types.Type
) -> Intrinsic | None:
    """Call the routine for the dtype of the array `like`, with a tuple of arguments.

    Each goes by reference. A whole number serves as a letter too, and an array is its start.
    Fortran reads columns, so it sees the transpose of each matrix.
    """
    if not isinstance(routine, types.StringLiteral):
        return None
    name = _ROUTINES[routine.literal_value][1 + (like.dtype == types.complex128)]

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        def reference(kind: types.Type, value: ir.Value) -> ir.Value:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            # A complex number starts with its real part, so it serves as a real one too.
            wanted = types.int32 if isinstance(kind, types.Integer) else types.complex128
            return cgutils.alloca_once_value(builder, context.cast(builder, value, kind, wanted))

        members = cgutils.unpack_tuple(builder, values[2])
        pointers = [builder.bitcast(p, _BYTES) for p in map(reference, arguments, members)]
        kind = ir.FunctionType(ir.VoidType(), [_BYTES] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, kind, f"vmc_{name}"), pointers)
        return context.get_dummy_value()

    return types.none(routine, like, arguments), generate


PLAIN, ADJOINT, UPPER, LEFT = map(ord, "NCUL")
"""Letters. Fortran's upper triangle is the lower one of an array."""
