"""Slow, obvious versions of what the compiled encoder does. The tests hold the two equal."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

NEVER = 1 << 62


def slices(text: str, max_run: int | None, max_chunk: int | None = None) -> Iterator[str]:
    """The parts of a document that are encoded separately."""
    if max_run is None or len(text) <= min(max_run, max_chunk or max_run):
        yield text
        return
    step, longer = max_chunk or len(text), min(max_run, len(text)) + 1
    for chunk in (text[start : start + step] for start in range(0, len(text), step)):
        cuts = [0]
        for run in re.finditer(rf"(?<!\s)\s{{{longer},}}|(?<!\S)\S{{{longer},}}", chunk):  # \s is str.isspace here
            cuts += range(run.start() + max_run, run.end(), max_run)
        yield from (chunk[start:stop] for start, stop in itertools.pairwise([*cuts, len(chunk)]))


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})")


def split_at_tokens(text: str, tokens: Mapping[str, int]) -> list[str | int]:
    """The ids of the added tokens in a text, leftmost and then longest, and the text between them."""
    if not (present := [name for name in tokens if name in text]):
        return [text]
    return [tokens[part] if index % 2 else part for index, part in enumerate(_any_of(present).split(text))]


@functools.lru_cache(maxsize=4)
def searcher(names: tuple[str, ...]) -> Callable[[str], bool]:
    """A function that tells whether a text spells any of these."""
    starts, pattern = {name[:2] for name in names}, _any_of(names)
    return lambda text: any(start in text for start in starts) and bool(pattern.search(text))


def merge_steps(pretoken: bytes, ranks: Mapping[bytes, int]) -> Iterator[list[bytes]]:
    """A pretoken's parts: at first single bytes, then after each merge of the lowest-ranked neighbours."""
    parts = [pretoken[index : index + 1] for index in range(len(pretoken))]
    while True:
        yield parts
        candidates = [ranks.get(left + right, NEVER) for left, right in itertools.pairwise(parts)]
        if (best := min(candidates, default=NEVER)) == NEVER:
            return
        index = candidates.index(best)
        parts = [*parts[:index], parts[index] + parts[index + 1], *parts[index + 2 :]]


def trace(pretoken: bytes, ranks: Mapping[bytes, int]) -> list[list[bytes]]:
    """The steps that end in a pretoken's tokens. A pretoken that is a token is that token, merges or not."""
    steps = list(merge_steps(pretoken, ranks))
    return [*steps, [pretoken]] if pretoken in ranks and len(steps[-1]) > 1 else steps


def last_merge(token: bytes, ranks: Mapping[bytes, int]) -> list[bytes] | None:
    """The two parts that merging joins into a token, or None if merging never arrives at it."""
    return next((parts for parts in merge_steps(token, ranks) if len(parts) == 2), None)
