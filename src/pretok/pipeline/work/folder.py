"""The work folder: blocks of documents, and small records of what has been done."""

import contextlib
import itertools
import math
import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from pretok.documents import Documents
from pretok.fs import mounts
from pretok.fs.cache import seal, unseal
from pretok.fs.folders import LocalFolder, checksum
from pretok.fs.sinks import Sink
from pretok.pipeline.work import names
from pretok.pipeline.work.blocks import Block, read_block
from pretok.pipeline.work.names import Part
from pretok.pipeline.work.receipts import Receipt, Skipped
from pretok.sources.tasks import Task

MOST_NEARBY = 256  # files of parts on this machine's own disk; a lost machine costs that many
LEAST_FREE_BYTES = 4 << 30  # to be left on that disk


class Position(NamedTuple):
    """How much comes before some point of the input."""

    documents: Counter[str]  # by split
    train_tokens: int = 0
    is_exact: bool = True  # After a missing receipt, the true numbers may be higher.

    def after(self, receipt: Receipt) -> Position:
        documents = Counter({split: block.documents for split, block in receipt.blocks.items()})
        return Position(self.documents + documents, self.train_tokens + receipt.train_tokens, self.is_exact)


class SavedPart(NamedTuple):
    part: Part
    receipt: Receipt
    start: Position
    end: Position
    is_cut: bool  # whether it fills the share of a weighted source


class SavedTask(NamedTuple):
    task: Task
    parts: list[SavedPart]
    start: Position

    @property
    def unbroken(self) -> list[SavedPart]:
        """Its parts before the first that is missing."""
        return [saved for number, saved in enumerate(self.parts) if saved.part.number == number]

    @property
    def is_whole(self) -> bool:
        return any(saved.receipt.last for saved in self.unbroken)


class Work(LocalFolder):
    """Little here is synced to disk, so nothing here is trusted after a crash until its checksum agrees."""

    def __init__(self, path: str) -> None:
        super().__init__(path, path, path)
        self.nearby: LocalFolder | None = None

    def keep_parts_nearby(self) -> None:
        """If this folder is on a network filesystem, let parts wait on this machine's own disk instead.

        Their ids then cross the network only once, in a shard. All workers must be on this machine.
        """
        if mounts.is_on_network(self.url) and mounts.is_on_local_disk(parent := tempfile.gettempdir()):
            path = os.path.join(parent, f"pretok-{os.getuid()}-{checksum(os.fsencode(self.url))}")
            self.nearby = LocalFolder(path, path, path)

    def _own_nearby(self) -> LocalFolder | None:
        """Anybody may create a folder of that name in the temporary folder."""
        with contextlib.suppress(OSError):
            return self.nearby if self.nearby and os.lstat(self.nearby.url).st_uid == os.getuid() else None
        return None

    def path(self, name: str) -> str:
        nearby = self._own_nearby() if name else None
        return nearby.path(name) if nearby and nearby.size(name) is not None else super().path(name)

    def create_part(self, name: str) -> contextlib.AbstractContextManager[Sink]:
        if self.nearby:
            self.remove(name)  # A damaged one must not hide the new one.
            os.makedirs(self.nearby.url, 0o700, exist_ok=True)
        nearby = self._own_nearby()
        if (
            nearby
            and len(os.listdir(nearby.url)) < MOST_NEARBY
            and shutil.disk_usage(nearby.url).free > LEAST_FREE_BYTES
        ):
            return nearby.create(name, durable=False)
        return self.create(name, durable=False)

    def save(self, name: str, record: Any, durable: bool = False) -> None:
        self.write(name, seal(msgspec.msgpack.encode(record)), durable)

    def load[Record](self, name: str, kind: type[Record]) -> Record | None:
        """None if the record is missing or damaged."""
        try:
            data = unseal(self.read(name))
        except FileNotFoundError:
            return None
        return None if data is None else msgspec.msgpack.decode(data, type=kind)

    def is_intact(self, name: str, expected_checksum: str) -> bool:
        return bool(self.size(name)) and checksum(self.map(name)) == expected_checksum

    def documents(self, block: Block) -> Documents:
        return read_block(block, self.map(block.file))

    def skipped_records(self, part: Part) -> Iterator[Skipped]:
        with open(self.path(part.file(names.SKIPPED)), "rb") as file:
            yield from map(msgspec.json.Decoder(Skipped).decode, file)

    def receipts(self, task: Task, first: int = 0) -> Iterator[Receipt]:
        """A task's receipts, up to the first that is not there yet."""
        key = task.key
        for number in itertools.count(first):
            if not (receipt := self.load(Part(key, number).receipt, Receipt)):
                return
            yield receipt
            if receipt.last:
                return

    def walk(self, tasks: Iterable[Task], shares: Sequence[int | None] = ()) -> Iterator[SavedTask]:
        """Each task with all the receipts that it has, and where in the input their documents lie.

        With `shares`, it leaves out what follows the part that fills a source's share. That part counts whole.
        """
        numbers = defaultdict(set)
        for part in filter(None, map(names.part_of, self._names())):
            numbers[part.task].add(part.number)
        position, source, end = Position(Counter()), -1, math.inf
        for task in tasks:
            if shares and task.source != source:
                source, end = task.source, position.train_tokens + (shares[task.source] or 1)
            if position.train_tokens >= end:
                continue
            saved, key = SavedTask(task, [], position), task.key
            for number in sorted(numbers.pop(key, ())):
                if position.train_tokens < end and (
                    receipt := self.load((part := Part(key, number)).receipt, Receipt)
                ):
                    start = position if number == len(saved.parts) else position._replace(is_exact=False)
                    position = start.after(receipt)
                    saved.parts.append(SavedPart(part, receipt, start, position, position.train_tokens >= end))
            if position.is_exact and not saved.is_whole and position.train_tokens < end:
                position = position._replace(is_exact=False)
            yield saved

    def shard_records(self, split: str) -> dict[int, str]:
        """The name of each shard's record. It is this version's where there are two."""
        found: dict[int, str] = {}
        for name in self._names():
            if (shard := names.shard_of(name)) and shard[0] == split:
                found[shard[1]] = name if name == names.shard(*shard) else found.get(shard[1], name)
        return found

    def keep_only(
        self, part: Callable[[Part], bool] = lambda _: False, shuffle: bool = False, records: Iterable[str] = ()
    ) -> None:
        """Remove all work, except for the parts that pass a test, the shuffle if asked, and these records."""
        kept = set(records)
        for name in [name for name in self._names() if names.is_work(name) and name not in kept]:
            found = names.part_of(name)
            if not (part(found) if found else shuffle and names.is_of_shuffle(name)):
                self.remove(name)
        if nearby := self._own_nearby():
            nearby.remove("")

    def _names(self) -> Iterator[str]:
        for folder in filter(None, (self, self._own_nearby())):
            with contextlib.suppress(FileNotFoundError), os.scandir(folder.url) as entries:
                yield from (entry.name for entry in entries)
