"""Divides files into tasks. A task depends on the files up to it alone, never on the workers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import xxhash

from pretok.config import FILE_TYPES
from pretok.sources.files import Extent, File
from pretok.urls import is_on_hub

SMALLEST, SMALLEST_REMOTE, LARGEST = 4 << 20, 32 << 20, 128 << 20  # bytes as stored
MOST_FILES, MOST_REMOTE_FILES = 256, 16


class Task(NamedTuple):
    """One extent of a large file, or some whole small files."""

    extents: tuple[Extent, ...]

    @property
    def key(self) -> str:
        places = [(extent.file.source, extent.file.name, extent.start, extent.stop) for extent in self.extents]
        return xxhash.xxh3_128_hexdigest(ascii(places).encode())

    @property
    def stays_here(self) -> bool:
        """An iterable may hold anything, so it is read where it is and never sent to a worker."""
        return self.extents[0].file.type == "iterable"

    def __str__(self) -> str:
        first = self.extents[0]
        if len(self.extents) > 1:
            return f"{first.file.name} to {self.extents[-1].file.name}"
        return first.file.name + (f" from byte {first.start}" if first.start else "")


def plan_tasks(files: Iterable[File]) -> Iterator[Task]:
    """Tasks start small, so that a small job keeps all workers busy, and grow, so that a large one has few.

    They grow no larger than a five-hundredth of the input before them, so that even 200 workers end together.
    """
    done = grouped = 0
    group: list[Extent] = []

    def target(file: File) -> int:
        return min(max(1 << (done >> 10).bit_length(), SMALLEST_REMOTE if file.is_remote else SMALLEST), LARGEST)

    for file in files:
        small = 0 < file.size * (4 if file.compression else 1) < target(file) and file.type in FILE_TYPES
        if group and (not small or file.source != group[0].file.source):
            yield Task(tuple(group))
            group, grouped = [], 0
        if small:
            group.append(Extent(file))
            grouped, done = grouped + file.size * (4 if file.compression else 1), done + file.size
            if grouped >= target(file) or len(group) == (MOST_REMOTE_FILES if file.is_remote else MOST_FILES):
                yield Task(tuple(group))
                group, grouped = [], 0
            continue
        start = 0
        # A task may cost two requests to the Hub, so there each is of the largest size, or takes the rest too.
        on_hub = is_on_hub(file.url)
        while file.divisible and start + (step := LARGEST if on_hub else target(file)) * (1 + on_hub) < file.size:
            yield Task((Extent(file, start, start + step),))
            start, done = start + step, done + step
        yield Task((Extent(file, start),))
        done += file.size - start
    if group:
        yield Task(tuple(group))
