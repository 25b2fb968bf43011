"""The few operations that Numba lacks, as portable LLVM vector code, and how kernels are compiled."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from pretok.compiled.memory import Array, Buffer, BufferType

BIT, BYTE, WORD, LONG = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FOUR_LONGS = ir.VectorType(LONG, 4)
OPTIONS = {"error_model": "numpy", "_nrt": False}  # kernels neither raise nor allocate
SEPARATE: set[str] = set()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function))


def separate[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that is never inlined, so that its loop has the registers to itself and shows in a profile."""
    SEPARATE.add(function.__name__)
    return kernel(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    compiled = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)
    return cast(Function, compiled(function))


class _Vector(types.Type):  # type: ignore[misc]
    """32 bytes in a register."""


VECTOR = _Vector("vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, FOUR_LONGS))


def operation(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic of a function that takes an LLVM builder and the arguments.

    With no `result` type, it has its first argument's.
    """

    def decorate(build: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            arguments = []
            for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True):
                if isinstance(kind, BufferType):
                    value = Buffer(context, builder, kind, value)
                arguments.append(value)
            return build(builder, *arguments)

        def declare(typing_context: Any, *arguments: Any) -> Any:
            return (result or arguments[0])(types.StarArgTuple.from_types(arguments)), generate

        declare.__name__ = build.__name__
        return cast(Callable[..., Any], intrinsic(declare))

    return decorate


integer_operation: Callable[[Callable[..., Any]], Callable[..., int]] = operation(types.int64)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def everywhere(builder: Any, value: Any, lanes: Any) -> Any:
    first = builder.insert_element(lanes(None), builder.trunc(value, lanes.element), WORD(0))
    return builder.shuffle_vector(first, lanes(None), ir.VectorType(WORD, lanes.count)(None))


@integer_operation
def between(builder: Any, text: Buffer, index: Any, low: Any, high: Any) -> Any:
    """Bit k is set where low <= text[index + k] <= high, for 64 bytes."""
    lanes = ir.VectorType(BYTE, 64)
    above = builder.sub(text.load(index, lanes), everywhere(builder, low, lanes))
    reach = everywhere(builder, builder.sub(high, low), lanes)
    return builder.bitcast(builder.icmp_unsigned("<=", above, reach), LONG)


@inlined
def equal(text: Array, index: int, byte: int) -> int:
    return between(text, index, byte, byte)


@integer_operation
def trailing_zeros(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, BIT(0))


@operation(types.void)
def store_set_bits(builder: Any, words: Buffer, at: Any, bits: Any, base: Any) -> None:
    """Store base + k for each set bit k, in order, as uint32. Up to 32 more words are overwritten."""
    lanes, half = ir.VectorType(BYTE, 64), ir.VectorType(WORD, 32)
    chosen = builder.bitcast(bits, ir.VectorType(BIT, 64))
    packed = call_llvm(
        builder, "llvm.experimental.vector.compress.v64i8", lanes, lanes(list(range(64))), chosen, lanes(None)
    )
    for first in (0, 32):
        with builder.if_then(builder.icmp_signed(">=", builder.ctpop(bits), LONG(first)), likely=not first):
            some = builder.zext(builder.shuffle_vector(packed, packed, half(list(range(first, first + 32)))), half)
            target = words.at(builder.add(at, LONG(first)), half)
            builder.store(builder.add(some, everywhere(builder, base, half)), target, align=1)


@operation(types.void)
def widen_eight(builder: Any, words: Buffer, at: Any, source: Buffer, index: Any, base: Any) -> None:
    """Store eight bytes as uint32, each plus `base`."""
    lanes = ir.VectorType(WORD, 8)
    wide = builder.zext(source.load(index, ir.VectorType(BYTE, 8)), lanes)
    builder.store(builder.add(wide, everywhere(builder, base, lanes)), words.at(at, lanes), align=1)


@integer_operation
def count_ones(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@integer_operation
def top_bits(builder: Any, value: Any, count: Any) -> Any:
    return builder.lshr(value, builder.sub(LONG(64), count))


@integer_operation
def times(builder: Any, left: Any, right: Any) -> Any:
    """The product modulo 2**64."""
    return builder.mul(left, right)


@operation(VECTOR)
def load(builder: Any, array: Buffer, index: Any) -> Any:
    return array.load(index, FOUR_LONGS)


@operation(types.void)
def store(builder: Any, array: Buffer, index: Any, vector: Any) -> None:
    builder.store(vector, array.at(index, FOUR_LONGS), align=1)


@operation(VECTOR)
def either(builder: Any, left: Any, right: Any) -> Any:
    return builder.or_(left, right)


@integer_operation
def same(builder: Any, left: Any, right: Any) -> Any:
    """1 if two vectors are equal, else 0. Written as a carry, as LLVM would make a branch of a test."""
    equal_lanes = builder.zext(builder.bitcast(builder.icmp_unsigned("==", left, right), ir.IntType(4)), LONG)
    return builder.lshr(builder.add(equal_lanes, LONG(1)), LONG(4))


@operation(types.void)
def prefetch(builder: Any, array: Buffer, index: Any) -> None:
    read, keep_close, data = WORD(0), WORD(3), WORD(1)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), array.at(index, BYTE), read, keep_close, data)


@operation(types.void)
def copy(builder: Any, target: Buffer, at: Any, source: Buffer, start: Any, count: Any) -> None:
    to, origin = target.at(at, BYTE, count), source.at(start, BYTE, count)
    cgutils.raw_memcpy(builder, to, origin, count, source.itemsize)


@integer_operation
def size_of(builder: Any, buffer: Buffer) -> Any:
    return buffer.size


@operation(None)
def part(builder: Any, buffer: Buffer, start: Any, size: Any) -> Any:
    return cgutils.pack_struct(builder, [buffer.at(start, BYTE, size), size])
