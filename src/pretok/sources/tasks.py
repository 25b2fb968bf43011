"""Divides files into tasks. A task depends on the files up to it alone, never on the workers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import xxhash

from pretok.config import FILE_TYPES
from pretok.ordering import spread_order
from pretok.shards.manifest import Plan
from pretok.sources.files import HELD_OUT_SHARD, Extent, File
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
    def source(self) -> int:
        return self.extents[0].file.source

    @property
    def stays_here(self) -> bool:
        """An iterable may hold anything, so it is read where it is and never sent to a worker."""
        return self.extents[0].file.type == "iterable"

    def __str__(self) -> str:
        first = self.extents[0]
        if len(self.extents) > 1:
            return f"{first.file.name} to {self.extents[-1].file.name}"
        return first.file.name + (f" from byte {first.start}" if first.start else "")


def plan_tasks(files: Iterable[File], task_bytes: int = 0) -> Iterator[Task]:
    """Tasks start small, so that a small job keeps all workers busy, and grow, so that a large one has few.

    They grow no larger than a five-hundredth of the input before them, so that even 200 workers end together.
    With `task_bytes`, all have about that size.
    """
    done = grouped = 0
    group: list[Extent] = []

    def target(file: File) -> int:
        smallest = SMALLEST_REMOTE if file.is_remote else SMALLEST
        return task_bytes or min(max(1 << (done >> 10).bit_length(), smallest), LARGEST)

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
        on_hub = is_on_hub(file.url) and not task_bytes
        while file.divisible and start + (step := LARGEST if on_hub else target(file)) * (1 + on_hub) < file.size:
            yield Task((Extent(file, start, start + step),))
            start, done = start + step, done + step
        yield Task((Extent(file, start),))
        done += file.size - start
    if group:
        yield Task(tuple(group))


def drawn_tasks(files: list[File], task_bytes: int, seed: object) -> Iterator[Task]:
    """A weighted source's tasks in a random order, of which the first few are spread over all its files.

    A finished output's validation shards are drawn at the same pace as the others, so no share goes without.
    """
    ranked = []
    for is_held_out in (True, False):
        tasks = list(
            plan_tasks((file for file in files if (file.type == HELD_OUT_SHARD) == is_held_out), task_bytes)
        )
        order = spread_order(len(tasks), seed).tolist()
        ranked += [(rank / len(tasks), tasks[number]) for rank, number in enumerate(order)]
    return (task for _, task in sorted(ranked, key=lambda each: each[0]))


def task_queues(plan: Plan, files: list[File]) -> list[Iterator[Task]]:
    """All tasks in one queue or, with weights, a queue for each source, which is left once its share is full."""
    if not plan.is_weighted:
        return [plan_tasks(files)]
    return [
        drawn_tasks([file for file in files if file.source == index], each.task_bytes, (each.seed, index))
        for index, each in enumerate(plan.inputs)
    ]


def all_tasks(plan: Plan, files: list[File]) -> Iterator[Task]:
    return (task for queue in task_queues(plan, files) for task in queue)
