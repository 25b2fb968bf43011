"""The vector operations that only the encoder needs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pretok.compiled.intrinsics import FOUR_LONGS, LONG, WORD, call_llvm, everywhere, integer_operation, operation
from pretok.compiled.memory import Buffer
from pretok.tokenizer.engine.layout import LANE_WEIGHTS, MIX_KEY, MIX_WORD, VECTOR_LANES


@integer_operation
def least(builder: Any, words: Buffer, index: Any, count: Any) -> Any:
    """The least of `count` uint32, a multiple of VECTOR_LANES."""
    lanes = ir.VectorType(WORD, VECTOR_LANES)
    best = cgutils.alloca_once_value(builder, words.load(index, lanes))
    with cgutils.for_range_slice(builder, LONG(VECTOR_LANES), count, LONG(VECTOR_LANES)) as (offset, _):
        more = words.load(builder.add(index, offset), lanes)
        builder.store(call_llvm(builder, f"llvm.umin.v{VECTOR_LANES}i32", lanes, builder.load(best), more), best)
    reduced = call_llvm(builder, f"llvm.vector.reduce.umin.v{VECTOR_LANES}i32", WORD, builder.load(best))
    return builder.zext(reduced, LONG)


@integer_operation
def fold(builder: Any, vector: Any) -> Any:
    """A hash of a vector, good in its top bits."""
    return call_llvm(builder, "llvm.vector.reduce.add.v4i64", LONG, builder.mul(vector, FOUR_LONGS(list(MIX_KEY))))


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
    top = builder.lshr(mixed, everywhere(builder, builder.sub(LONG(32), bits), words))
    builder.store(builder.mul(top, everywhere(builder, scale, words)), slots.at(at, words), align=1)


@operation(types.void)
def fill(builder: Any, target: Buffer, at: Any, value: Any) -> None:
    """Set VECTOR_LANES items."""
    lanes = ir.VectorType(target.item, VECTOR_LANES)
    builder.store(everywhere(builder, value, lanes), target.at(at, lanes), align=1)
