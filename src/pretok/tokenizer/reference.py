"""Slow, obvious versions of what the compiled encoder does. The tests hold the two equal."""

import itertools
import re
from collections.abc import Iterator, Mapping

NEVER = 1 << 62


def slices(text: str, max_run: int | None, max_chunk: int | None = None) -> Iterator[str]:
    """The parts of a document that are encoded separately."""
    if max_run is None:
        yield text
        return
    step = max_chunk or len(text) or 1
    for chunk in (text[start : start + step] for start in range(0, len(text), step)):
        cuts = [0]
        for run in re.finditer(r"\s+|\S+", chunk):  # \s is str.isspace here
            cuts += range(run.start() + max_run, run.end(), max_run)
        yield from (chunk[start:stop] for start, stop in itertools.pairwise([*cuts, len(chunk)]))


def merge_steps(piece: bytes, ranks: Mapping[bytes, int]) -> Iterator[list[bytes]]:
    """A piece's parts: at first single bytes, then after each merge of the lowest-ranked neighbours."""
    parts = [piece[index : index + 1] for index in range(len(piece))]
    while True:
        yield parts
        candidates = [ranks.get(left + right, NEVER) for left, right in itertools.pairwise(parts)]
        if (best := min(candidates, default=NEVER)) == NEVER:
            return
        index = candidates.index(best)
        parts = [*parts[:index], parts[index] + parts[index + 1], *parts[index + 2 :]]


def trace(piece: bytes, ranks: Mapping[bytes, int]) -> list[list[bytes]]:
    """The steps that end in a piece's tokens. A piece that is a token is that token, merges or not."""
    steps = list(merge_steps(piece, ranks))
    return [*steps, [piece]] if piece in ranks and len(steps[-1]) > 1 else steps


def last_merge(token: bytes, ranks: Mapping[bytes, int]) -> list[bytes] | None:
    """The two parts that merging joins into a token, or None if merging never arrives at it."""
    return next((parts for parts in merge_steps(token, ranks) if len(parts) == 2), None)
