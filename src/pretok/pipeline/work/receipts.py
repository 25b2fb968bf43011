"""A receipt says what became of the records of one part."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pretok.pipeline.work.blocks import Block


class Fate(enum.IntEnum):
    """What became of a record, as bits. It has exactly one of the first four, UNTRAINED or FILTERED."""

    TRAIN, VALIDATION, EMPTY, BAD, REPAIRED, SLICED, TRUNCATED, UNTRAINED = (1 << bit for bit in range(8))
    SPELLS_SPECIAL, REASONING_DROPPED, FILTERED = 1 << 8, 1 << 9, 1 << 10


def tally(fates: NDArray[Any]) -> dict[int, int]:
    return {fate: count for fate, count in enumerate(np.bincount(fates).tolist()) if count}


def named_counts(fates: Mapping[int, int]) -> dict[str, int]:
    """A tally, as a manifest has it."""

    def having(bits: int) -> int:
        return sum(count for fate, count in fates.items() if fate & bits)

    named = {fate.name.lower(): having(fate) for fate in Fate if fate >= Fate.EMPTY}
    return {"read": sum(fates.values()), "written": having(Fate.TRAIN | Fate.VALIDATION), **named}


class Problem(Struct):
    extent: int  # within the task
    cause: str
    place: int | None = None  # counted from the extent's start
    unit: str = "line"


class Skipped(Struct, array_like=True):
    """Some bad records that have one cause. They wait on disk, as a small file can hold millions."""

    extent: int
    cause: str
    unit: str
    places: list[int]
    rows: list[int]  # within the part


class Receipt(Struct):
    digest: str  # of the records as they were read
    last: bool  # of its task
    stored: float  # bytes of input, for the progress bar
    lines: int  # of the last extent, so far
    text_bytes: int
    trained_tokens: int
    fates: dict[int, int]  # how many records had each
    blocks: dict[str, Block]  # by split
    checksums: dict[str, str]  # of the part's files, by kind
    failure: Problem | None  # what stopped the task; such a receipt is never saved
    rows: tuple[bytes, bytes, bytes] | None  # each record's fate, size and trained tokens, for max_tokens to cut
    lines_before: int | None = None  # of a drawn task, if the worker could tell

    @property
    def tokens(self) -> int:
        return sum(block.tokens for block in self.blocks.values())

    @property
    def train_tokens(self) -> int:
        return self.blocks["train"].tokens if "train" in self.blocks else 0

    @property
    def has_skipped(self) -> bool:
        return any(fate & Fate.BAD for fate in self.fates)

    def has_same_input(self, other: Receipt) -> bool:
        same = (self.digest, self.last, self.lines) == (other.digest, other.last, other.lines)
        return same and not self.failure and not other.failure
