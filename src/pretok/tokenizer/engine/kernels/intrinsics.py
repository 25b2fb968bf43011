"""The few operations that Numba lacks, as portable LLVM vector code, and how kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from pretok.tokenizer.engine.kernels.memory import Buffer, BufferType
from pretok.tokenizer.engine.layout import LANE_WEIGHTS, MIX_KEY, MIX_WORD, VECTOR_LANES, Array

Function = TypeVar("Function", bound=Callable[..., Any])
BIT, BYTE, WORD, LONG = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FOUR_LONGS = ir.VectorType(LONG, 4)
OPTIONS = {"error_model": "numpy", "_nrt": False}  # kernels neither raise nor allocate


def kernel(function: Function) -> Function:
    return cast(Function, njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function))


def inlined(function: Function) -> Function:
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


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _everywhere(builder: Any, value: Any, lanes: Any) -> Any:
    first = builder.insert_element(lanes(None), builder.trunc(value, lanes.element), WORD(0))
    return builder.shuffle_vector(first, lanes(None), ir.VectorType(WORD, lanes.count)(None))


@integer_operation
def between(builder: Any, text: Buffer, index: Any, low: Any, high: Any) -> Any:
    """Bit k is set where low <= text[index + k] <= high, for 64 bytes."""
    lanes = ir.VectorType(BYTE, 64)
    above = builder.sub(text.load(index, lanes), _everywhere(builder, low, lanes))
    reach = _everywhere(builder, builder.sub(high, low), lanes)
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
    packed = _call(
        builder, "llvm.experimental.vector.compress.v64i8", lanes, lanes(list(range(64))), chosen, lanes(None)
    )
    for first in (0, 32):
        with builder.if_then(builder.icmp_signed(">=", builder.ctpop(bits), LONG(first)), likely=not first):
            some = builder.zext(builder.shuffle_vector(packed, packed, half(list(range(first, first + 32)))), half)
            target = words.at(builder.add(at, LONG(first)), half)
            builder.store(builder.add(some, _everywhere(builder, base, half)), target, align=1)


@operation(types.void)
def widen_eight(builder: Any, words: Buffer, at: Any, source: Buffer, index: Any, base: Any) -> None:
    """Store eight bytes as uint32, each plus `base`."""
    lanes = ir.VectorType(WORD, 8)
    wide = builder.zext(source.load(index, ir.VectorType(BYTE, 8)), lanes)
    builder.store(builder.add(wide, _everywhere(builder, base, lanes)), words.at(at, lanes), align=1)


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


@integer_operation
def least(builder: Any, words: Buffer, index: Any, count: Any) -> Any:
    """The least of `count` uint32, a multiple of VECTOR_LANES."""
    lanes = ir.VectorType(WORD, VECTOR_LANES)
    best = cgutils.alloca_once_value(builder, words.load(index, lanes))
    with cgutils.for_range_slice(builder, LONG(VECTOR_LANES), count, LONG(VECTOR_LANES)) as (offset, _):
        more = words.load(builder.add(index, offset), lanes)
        builder.store(_call(builder, f"llvm.umin.v{VECTOR_LANES}i32", lanes, builder.load(best), more), best)
    reduced = _call(builder, f"llvm.vector.reduce.umin.v{VECTOR_LANES}i32", WORD, builder.load(best))
    return builder.zext(reduced, LONG)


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


@integer_operation
def fold(builder: Any, vector: Any) -> Any:
    """A hash of a vector, good in its top bits."""
    return _call(builder, "llvm.vector.reduce.add.v4i64", LONG, builder.mul(vector, FOUR_LONGS(list(MIX_KEY))))


@operation(types.void)
def hash_eight(builder: Any, slots: Buffer, at: Any, vectors: Buffer, index: Any, bits: Any, scale: Any) -> None:
    """For eight vectors in a row, store a hash of so many bits, times `scale`, as uint32.

    A vector's 16-bit lanes are weighted and summed. The steps are those that x86 has instructions for.
    """
    wide, words = ir.VectorType(WORD, 16), ir.VectorType(WORD, 8)

    def add(left: Any, right: Any, lanes: list[int], distance: int) -> Any:
        picks = (words([lane + offset for lane in lanes]) for offset in (0, distance))
        return builder.add(*(builder.shuffle_vector(left, right, pick) for pick in picks))

    sums = []
    for number in range(8):
        lanes = vectors.load(builder.add(index, LONG(4 * number)), ir.VectorType(ir.IntType(16), 16))
        products = builder.mul(builder.sext(lanes, wide), wide(list(LANE_WEIGHTS)))
        sums.append(add(products, products, list(range(0, 16, 2)), 1))
    for _ in range(2):  # within each half of a vector
        sums = [add(sums[n], sums[n + 1], [0, 2, 8, 10, 4, 6, 12, 14], 1) for n in range(0, len(sums), 2)]
    mixed = builder.mul(add(sums[0], sums[1], [0, 1, 2, 3, 8, 9, 10, 11], 4), words(MIX_WORD))
    top = builder.lshr(mixed, _everywhere(builder, builder.sub(LONG(32), bits), words))
    builder.store(builder.mul(top, _everywhere(builder, scale, words)), slots.at(at, words), align=1)


@operation(types.void)
def prefetch(builder: Any, array: Buffer, index: Any) -> None:
    read, keep_close, data = WORD(0), WORD(3), WORD(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), array.at(index, BYTE), read, keep_close, data)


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


@operation(types.void)
def fill(builder: Any, target: Buffer, at: Any, value: Any) -> None:
    """Set VECTOR_LANES items."""
    lanes = ir.VectorType(target.item, VECTOR_LANES)
    builder.store(_everywhere(builder, value, lanes), target.at(at, lanes), align=1)
