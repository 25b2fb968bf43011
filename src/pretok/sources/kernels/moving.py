"""Moving short runs of bytes, without a branch on their length."""

from typing import Any

from numba import types
from numba.core import cgutils

from pretok.compiled.intrinsics import (
    BYTE,
    FOUR_LONGS,
    LONG,
    WORD,
    inlined,
    integer_operation,
    load,
    operation,
    store,
)
from pretok.compiled.memory import Array, Buffer


@inlined
def copy_64(target: Array, to: int, source: Array, at: int) -> None:
    first, second = load(source, at), load(source, at + 32)
    store(target, to, first)
    store(target, to + 32, second)


@integer_operation
def word_at(builder: Any, data: Buffer, at: Any) -> Any:
    """Four bytes, the lowest first."""
    return builder.zext(data.load(at, WORD), LONG)


@operation(types.void)
def copy_32_of_either(
    builder: Any, target: Buffer, to: Any, is_first: Any, first: Buffer, at: Any, second: Buffer, other_at: Any
) -> None:
    source = builder.select(is_first, first.at(at, FOUR_LONGS), second.at(other_at, FOUR_LONGS))
    source.set_metadata("unpredictable", builder.module.add_metadata([]))  # or LLVM would make it a branch
    builder.store(builder.load(source, align=1), target.at(to, FOUR_LONGS), align=1)


@operation(types.void)
def move(builder: Any, data: Buffer, to: Any, at: Any, count: Any) -> None:
    """Copy bytes within a buffer. The two ranges may overlap."""
    cgutils.raw_memmove(builder, data.at(to, BYTE, count), data.at(at, BYTE, count), count, 1)
