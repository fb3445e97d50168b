"""Real and complex SIMD vectors for Numba, so that one kernel serves both.

LLVM splits a vector into the registers that the CPU has. In a complex array, each run of
`LANES` entries holds the real parts of a vector and then its imaginary parts, which
saves the shuffles: `to_lanes` lays an array out so.
"""

import operator
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from vmc.kernels.cpu import LANES
from vmc.kernels.cpu.ffi import Intrinsic, jitable

_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_INDEX = ir.IntType(32)
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_FUSE = ("contract",)

Parts = list[ir.Value]


def to_lanes(array: jax.Array) -> jax.Array:
    """Lay the last axis, a multiple of `LANES` long, out for `load`."""
    if not jnp.iscomplexobj(array):
        return array
    vectors = array.reshape(*array.shape[:-1], -1, LANES)
    planar = jnp.concatenate([vectors.real, vectors.imag], axis=-1).reshape(*array.shape, 2)
    return jax.lax.complex(planar[..., 0], planar[..., 1])


def from_lanes(array: jax.Array) -> jax.Array:
    """Invert `to_lanes`."""
    if not jnp.iscomplexobj(array):
        return array
    planar = jnp.stack([array.real, array.imag], axis=-1).reshape(*array.shape[:-1], -1, 2, LANES)
    return jax.lax.complex(planar[..., 0, :], planar[..., 1, :]).reshape(array.shape)


class Vector(types.Type):
    """`LANES` numbers of type float32, float64 or complex128."""

    def __init__(self, scalar: types.Type) -> None:
        self.scalar = scalar
        self.n_parts = 2 if scalar == types.complex128 else 1
        self.part = ir.VectorType(ir.FloatType(), LANES) if scalar == types.float32 else _FLOATS
        super().__init__(f"Vector({scalar})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, kind: Vector) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.part, kind.n_parts))


_REAL = Vector(types.float64)


def _lowering(emit: Callable[..., object]) -> Callable[..., object]:
    """Let `emit(builder, *values)` see vectors as their parts, and arrays as pointers."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        def opened(kind: types.Type, value: ir.Value) -> ir.Value | Parts:
            if isinstance(kind, Vector):
                return cgutils.unpack_tuple(builder, value, kind.n_parts)
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            return value

        result = emit(builder, *map(opened, signature.args, values))
        if isinstance(signature.return_type, Vector):
            return cgutils.pack_array(builder, result)
        return context.get_dummy_value() if result is None else result

    return generate


def _addresses(builder: ir.IRBuilder, data: ir.Value, index: ir.Value, kind: Vector) -> Parts:
    first = builder.bitcast(builder.gep(data, [index]), kind.part.as_pointer())
    return [builder.gep(first, [_INDEX(part)]) for part in range(kind.n_parts)]


def _integers(value: int) -> ir.Constant:
    return _INTEGERS([value] * LANES)


def _product(builder: ir.IRBuilder, a: Parts, b: Parts) -> Parts:
    def times(left: ir.Value, right: ir.Value) -> ir.Value:
        return builder.fmul(left, right, flags=_FUSE)

    if len(b) == 1:
        return [times(part, b[0]) for part in a]
    return [
        builder.fsub(times(a[0], b[0]), times(a[1], b[1]), flags=_FUSE),
        builder.fadd(times(a[0], b[1]), times(a[1], b[0]), flags=_FUSE),
    ]


def _sum(builder: ir.IRBuilder, a: Parts, b: Parts) -> Parts:
    return [builder.fadd(x, y, flags=_FUSE) for x, y in zip(a, b, strict=False)] + a[len(b) :]


def _difference(builder: ir.IRBuilder, a: Parts, b: Parts) -> Parts:
    return _sum(builder, a, [builder.fneg(part) for part in b])


@intrinsic
def load(typing_context: object, array: types.Type, index: types.Type) -> Intrinsic | None:
    """Return the vector that starts at a flat index of a contiguous array."""
    kind = Vector(array.dtype)

    def emit(builder: ir.IRBuilder, data: ir.Value, index: ir.Value) -> Parts:
        return [builder.load(at, align=4) for at in _addresses(builder, data, index, kind)]

    return kind(array, types.intp), _lowering(emit)


@intrinsic
def load_plain(typing_context: object, array: types.Type, index: types.Type) -> Intrinsic | None:
    """Like `load`, for an array that `to_lanes` has not laid out."""
    kind = Vector(array.dtype)

    def emit(builder: ir.IRBuilder, data: ir.Value, index: ir.Value) -> Parts:
        parts = [builder.load(at, align=4) for at in _addresses(builder, data, index, kind)]
        return parts if len(parts) == 1 else _dealt(builder, parts[0], parts[1], 1)

    return kind(array, types.intp), _lowering(emit)


@intrinsic
def store(
    typing_context: object, array: types.Type, index: types.Type, vector: types.Type
) -> Intrinsic | None:
    """Write a vector at a flat index of a contiguous array."""

    def emit(builder: ir.IRBuilder, data: ir.Value, index: ir.Value, parts: Parts) -> None:
        for part, at in zip(parts, _addresses(builder, data, index, vector), strict=True):
            builder.store(part, at, align=4)

    return types.none(array, types.intp, Vector(array.dtype)), _lowering(emit)


@intrinsic
def store_plain(
    typing_context: object, array: types.Type, index: types.Type, vector: types.Type
) -> Intrinsic | None:
    """Invert `load_plain`."""

    def emit(builder: ir.IRBuilder, data: ir.Value, index: ir.Value, parts: Parts) -> None:
        if len(parts) == 2:
            mixed = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
            masks = (ir.VectorType(_INDEX, LANES)(half) for half in (mixed[:LANES], mixed[LANES:]))
            parts = [builder.shuffle_vector(*parts, mask) for mask in masks]
        for part, at in zip(parts, _addresses(builder, data, index, vector), strict=True):
            builder.store(part, at, align=4)

    return types.none(array, types.intp, Vector(array.dtype)), _lowering(emit)


@intrinsic
def broadcast(typing_context: object, value: types.Type) -> Intrinsic | None:
    """Return a vector with `value` in every lane."""
    kind = Vector(types.unliteral(value))

    def emit(builder: ir.IRBuilder, value: ir.Value) -> Parts:
        numbers = cgutils.unpack_tuple(builder, value, 2) if kind.n_parts == 2 else [value]
        singles = (builder.insert_element(kind.part(None), n, _INDEX(0)) for n in numbers)
        return [_pick(builder, single, [0] * LANES) for single in singles]

    return kind(kind.scalar), _lowering(emit)


@intrinsic
def reciprocal(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return 1 / vector. The square of a complex number's modulus must fit in a float."""

    def emit(builder: ir.IRBuilder, parts: Parts) -> Parts:
        ones = _FLOATS([1.0] * LANES)
        if len(parts) == 1:
            return [builder.fdiv(ones, parts[0])]
        conjugate = [parts[0], builder.fneg(parts[1])]
        return _product(
            builder, conjugate, [builder.fdiv(ones, _product(builder, parts, conjugate)[0])]
        )

    return vector(vector), _lowering(emit)


@intrinsic
def squared_moduli(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return |vector|^2."""

    def emit(builder: ir.IRBuilder, parts: Parts) -> Parts:
        first, *second = (_product(builder, [part], [part]) for part in parts)
        return _sum(builder, first, *second) if second else first

    return _REAL(vector), _lowering(emit)


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _dealt(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, run: int) -> Parts:
    """Deal the lanes of two vectors out to two others in turn, `run` at a time."""
    hands = ([i for i in range(2 * LANES) if i // run % 2 == hand] for hand in range(2))
    return [builder.shuffle_vector(first, second, ir.VectorType(_INDEX, LANES)(h)) for h in hands]


def _folding(
    combine: Callable[..., Parts], vector: types.Type, run: types.Type
) -> Intrinsic | None:
    def emit(builder: ir.IRBuilder, first: Parts, second: Parts, _: object) -> Parts:
        dealt = (
            _dealt(builder, a, b, run.literal_value) for a, b in zip(first, second, strict=True)
        )
        return combine(builder, *map(list, zip(*dealt, strict=True)))

    return (vector(vector, vector, run), _lowering(emit)) if hasattr(run, "literal_value") else None


@intrinsic(prefer_literal=True)
def folded_product(
    typing_context: object, first: types.Type, second: types.Type, run: types.Type
) -> Intrinsic | None:
    """Join two vectors, and multiply neighbouring runs of lanes.

    Runs of 4, 2 and then 1 turn eight vectors into one that holds each one's product of lanes.
    """
    return _folding(_product, first, run)


@intrinsic(prefer_literal=True)
def folded_sum(
    typing_context: object, first: types.Type, second: types.Type, run: types.Type
) -> Intrinsic | None:
    """Like `folded_product`."""
    return _folding(_sum, first, run)


def _larger(builder: ir.IRBuilder, a: Parts, b: Parts) -> Parts:
    return [builder.select(builder.fcmp_ordered(">", a[0], b[0]), a[0], b[0])]


def _across_lanes(combine: Callable[..., Parts]) -> Callable[..., object]:
    def emit(builder: ir.IRBuilder, parts: Parts) -> ir.Value:
        width = LANES
        while width := width // 2:
            low = [_pick(builder, part, range(width)) for part in parts]
            high = [_pick(builder, part, range(width, 2 * width)) for part in parts]
            parts = combine(builder, low, high)
        numbers = [builder.extract_element(part, _INDEX(0)) for part in parts]
        return numbers[0] if len(numbers) == 1 else cgutils.make_anonymous_struct(builder, numbers)

    return _lowering(emit)


@intrinsic
def product_of_lanes(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return the product of a vector's numbers."""
    return vector.scalar(vector), _across_lanes(_product)


@intrinsic
def sum_of_lanes(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return the sum of a vector's numbers."""
    return vector.scalar(vector), _across_lanes(_sum)


@intrinsic
def largest_of_lanes(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return the largest of a real vector's numbers."""
    return types.float64(_REAL), _across_lanes(_larger)


@intrinsic
def binary_exponent(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return floor(log2) of the larger part of each lane; -1023 for zero."""

    def emit(builder: ir.IRBuilder, parts: Parts) -> Parts:
        fields = []
        for part in parts:
            bits = builder.lshr(builder.bitcast(part, _INTEGERS), _integers(_MANTISSA_BITS))
            # A small whole number sits in the low bits of 2^52 plus itself.
            bits = builder.or_(builder.and_(bits, _integers(0x7FF)), _integers(0x433 << 52))
            fields.append(builder.bitcast(bits, _FLOATS))
        (largest,) = _larger(builder, fields[:1], fields[-1:])
        return [builder.fsub(largest, _FLOATS([2.0**52 + _EXPONENT_BIAS] * LANES))]

    return _REAL(vector), _lowering(emit)


@intrinsic
def inverse_powers_of_two(typing_context: object, exponent: types.Type) -> Intrinsic | None:
    """Return 2^-exponent for a vector of whole exponents from -1023 to 1022."""

    def emit(builder: ir.IRBuilder, parts: Parts) -> Parts:
        biased = builder.fsub(_FLOATS([2.0**52 + _EXPONENT_BIAS] * LANES), parts[0])
        bits = builder.shl(builder.bitcast(biased, _INTEGERS), _integers(_MANTISSA_BITS))
        return [builder.bitcast(bits, _FLOATS)]

    return _REAL(_REAL), _lowering(emit)


@intrinsic
def small_powers_of_two(typing_context: object, exponent: types.Type) -> Intrinsic | None:
    """Return 2^exponent for a vector of whole exponents up to 0; zero below a float's range."""

    def emit(builder: ir.IRBuilder, parts: Parts) -> Parts:
        (clipped,) = _larger(builder, parts, [_FLOATS([-float(_EXPONENT_BIAS)] * LANES)])
        biased = builder.fadd(_FLOATS([2.0**52 + _EXPONENT_BIAS] * LANES), clipped)
        bits = builder.shl(builder.bitcast(biased, _INTEGERS), _integers(_MANTISSA_BITS))
        return [builder.bitcast(bits, _FLOATS)]

    return _REAL(_REAL), _lowering(emit)


@intrinsic
def clipped(typing_context: object, vector: types.Type) -> Intrinsic | None:
    """Return real numbers clipped to the range from -1 to 1. NaN stays."""

    def emit(builder: ir.IRBuilder, parts: Parts) -> Parts:
        high = vector.part([1.0] * LANES)
        (x,) = _larger(builder, [vector.part([-1.0] * LANES)], parts)
        return [builder.select(builder.fcmp_ordered("<", high, x), high, x)]

    return vector(vector), _lowering(emit)


@intrinsic
def _float_from_bits(typing_context: object, bits: types.Type) -> Intrinsic | None:
    return types.float64(types.int64), _lowering(lambda b, bits: b.bitcast(bits, ir.DoubleType()))


@intrinsic
def _bits_of_float(typing_context: object, value: types.Type) -> Intrinsic | None:
    return types.int64(types.float64), _lowering(lambda b, value: b.bitcast(value, ir.IntType(64)))


@jitable
def power_of_two(exponent: float) -> float:
    """Return 2^exponent for a whole exponent: zero or infinity outside the range of a float."""
    biased = min(max(int(exponent) + _EXPONENT_BIAS, 0), 0x7FF)
    return _float_from_bits(biased << _MANTISSA_BITS)


@jitable
def exponent_of(number: complex) -> float:
    """Return floor(log2) of the larger part of a number; -1023 for zero."""
    larger = max(abs(number.real), abs(number.imag))
    return float((_bits_of_float(larger) >> _MANTISSA_BITS) - _EXPONENT_BIAS)


def _define(symbol: Callable[..., object], emit: Callable[..., Parts]) -> None:
    """Define `a symbol b` for vectors, where b is real or of a's type."""

    @intrinsic
    def apply(typing_context: object, a: types.Type, b: types.Type) -> Intrinsic | None:
        return a(a, b), _lowering(emit)

    @overload(symbol, jit_options={"forceinline": True})
    def select(a: types.Type, b: types.Type) -> Callable[..., object] | None:
        # Numba demands the same annotations on both.
        def implementation(a: types.Type, b: types.Type) -> Vector:
            return apply(a, b)

        return implementation if isinstance(a, Vector) and b in (a, _REAL) else None


_define(operator.mul, _product)
_define(operator.add, _sum)
_define(operator.sub, _difference)


@intrinsic
def count_bits(typing_context: object, word: types.Type) -> Intrinsic | None:
    """Return the number of set bits of a uint64."""
    return types.int64(types.uint64), _lowering(lambda builder, word: builder.ctpop(word))


@intrinsic
def lowest_bit(typing_context: object, word: types.Type) -> Intrinsic | None:
    """Return the position of the lowest set bit of a uint64."""

    def emit(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
        return builder.cttz(word, cgutils.false_bit)

    return types.int64(types.uint64), _lowering(emit)
