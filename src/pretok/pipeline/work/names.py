"""The names of the work folder's files. They are built and parsed only here.

Each name starts with the version of the work, so no pretok can take another version's files for its own.
"""

import re
from typing import NamedTuple

# Raise this when the same input would give other tasks, parts or documents, or when a record's fields change.
# Records of shards must stay readable, as they are taken over from any version.
VERSION = "v2"
LOCK, PLAN = "lock", "plan.json"
THREADS = f"{VERSION}-threads"  # how many a long task may use, now that other workers have nothing to do
SKIPPED = "skipped"  # the kind of file that lists a part's skipped records; the other kinds are the splits


def full(source: int) -> str:
    """Says that a weighted source has its share, so that its tasks may stop."""
    return f"{VERSION}-full-{source}"


class Part(NamedTuple):
    task: str  # its key
    number: int

    @property
    def receipt(self) -> str:
        return f"{VERSION}-part-{self.task}-{self.number}"

    @property
    def progress(self) -> str:
        """How far an unfinished part has come."""
        return self.file("progress")

    def file(self, kind: str) -> str:
        return f"{self.receipt}.{kind}"


def part_of(name: str) -> Part | None:
    """The part that a receipt or another file belongs to."""
    found = re.fullmatch(rf"{VERSION}-part-(\w+)-(\d+)(\.\w+)?", name)
    return Part(found[1], int(found[2])) if found else None


def shuffle_round(split: str) -> str:
    return f"{VERSION}-shuffle-{split}"


def shuffle_run(split: str, round_: int, number: int) -> str:
    return f"{shuffle_round(split)}-{round_}-{number}"


def run_file(run: str) -> str:
    return f"{run}.run"


def is_of_shuffle(name: str) -> bool:
    """Of a whole split's shuffle. That of one source's validation documents is small, and is not resumed."""
    return bool(re.match(rf"{shuffle_round('')}(train|validation)(-|$)", name))


def shard(split: str, number: int) -> str:
    return f"{VERSION}-shard-{split}-{number}"


def shard_of(name: str) -> tuple[str, int] | None:
    """The split and number of a shard's record, of any version. The first version's names have no prefix."""
    found = re.fullmatch(r"(?:v\d+-shard-)?(train|validation)-(\d+)", name)
    return (found[1], int(found[2])) if found else None


def is_work(name: str) -> bool:
    """All is work but the lock, the plan, and the files by which Ray's nodes show that they share the folder."""
    return name not in (LOCK, PLAN) and not name.endswith(".node")
