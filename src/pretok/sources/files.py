"""Input files, extents of them, and the batches that readers make of extents."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.config import Source, conditions
from pretok.documents import Texts
from pretok.errors import PretokError

BATCH_BYTES = 2 << 20
MAX_DOCUMENT_BYTES = 256 << 20
SHARD_TYPES = SHARD, HELD_OUT_SHARD = "shard", "validation shard"  # the types of a finished output's files
# The usual names of fields in data for fine-tuning.
CONVERSATIONS = ("conversations", "conversation", "dialog", "dialogue", "chat", "turns")
QUESTIONS = ("instruction", "prompt", "question", "query", "problem", "input", "inputs", "user")
ANSWERS = ("output", "completion", "response", "solution", "answer", "target", "targets", "assistant")


class File(NamedTuple):
    """One file of a source, or one share of a dataset that only `datasets` can read."""

    source: int  # its place in the config's input
    name: str  # as the user wrote it, without credentials
    url: str  # an absolute path or a URL
    size: int
    stamp: str  # changes when the content does
    type: str
    compression: str | None = None
    divisible: bool = False  # whether it can be read from the middle
    shard: int = 0  # its number, among the shards of a streamed dataset or of an output

    @property
    def is_remote(self) -> bool:
        return "://" in self.url


class Extent(NamedTuple):
    """The records of a file that start from one byte up to another, or up to its end."""

    file: File
    start: int = 0
    stop: int | None = None

    @property
    def end(self) -> int:
        return self.file.size if self.stop is None else self.stop

    @property
    def size(self) -> int:
        return self.end - self.start


ABSENT: Any = msgspec.UNSET  # in place of a field that a record lacks
# A table's column has one type. In JSON each record has its own. In CSV a text may stand for a number or a null.
Typing = Literal["table", "json", "csv"]


@dataclass
class Fields:
    """A source's `columns`, for one batch. Each is an Arrow array, or from JSON it may be a list."""

    columns: dict[str, Any]
    broken: dict[int, str] = field(default_factory=dict)  # why a record has no fields at all, by index
    typing: Typing = "table"
    record: Callable[[int], Any] = lambda _: {}  # gives a whole record, to tell what it has in place of a field


@dataclass
class Records:
    """Records in order, bad ones included: these have an empty value."""

    values: Any  # Texts, or for chat a list of what `read_chat` takes
    places: Sequence[int]  # each record's line or row, counted from 1 at the extent's start
    end: int  # lines or rows of the extent so far
    stored: float  # bytes of the file that the batch accounts for
    unit: str = "row"
    bad: dict[int, str] = field(default_factory=dict)  # what is wrong, by index
    repaired: list[int] = field(default_factory=list)
    extents: Sequence[int] = ()  # each record's extent within its task, from `join_small`
    filtered: NDArray[np.bool_] | None = None  # the records that `where` leaves out; they have an empty value too
    kept: pa.Table | None = None  # with `keep`: each record's `row`, counted from the extent's start, and fields
    fields: Fields | None = None  # from a reader; `reading.read` uses them up

    def content(self) -> Texts:
        """Each record as bytes, for its weight and its digest."""
        if isinstance(self.values, Texts):
            return self.values
        return Texts.from_bytes(map(msgspec.json.Encoder(enc_hook=repr).encode, self.values))

    def before(self, row: int) -> Records:
        return self.divide(row)[0]

    def divide(self, row: int) -> tuple[Records, Records]:
        """The records before a row, and the others."""

        def between(first: int, last: int, end: int) -> Records:
            return replace(
                self,
                values=self.values[first:last],
                places=self.places[first:last],
                extents=self.extents[first:last],
                end=end,
                stored=self.stored * (last - first) / max(len(self.values), 1),
                bad={index - first: cause for index, cause in self.bad.items() if first <= index < last},
                repaired=[index - first for index in self.repaired if first <= index < last],
                filtered=None if self.filtered is None else self.filtered[first:last],
                kept=None if self.kept is None else self.kept[first:last],
            )

        return between(0, row, int(self.places[row - 1]) if row else 0), between(row, len(self.values), self.end)


class BadFile(PretokError):
    """A file that cannot be read as what it should be. Trying again would not help."""

    def __init__(self, message: str, place: int | None = None, unit: str = "line") -> None:
        super().__init__(message)
        self.place, self.unit = place, unit


def too_large(place: int, unit: str = "line") -> BadFile:
    hint = "if the file holds many documents, read it as text and say what divides them with `separator`"
    return BadFile(f"a document is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB; {hint}", place, unit)


def not_utf8(error: UnicodeDecodeError) -> str:
    byte = f"0x{error.object[error.start]:02x}"
    return f"not UTF-8 (the byte {byte}); if the file has another encoding, name it with `encoding`"


def no_field(name: str, present: Sequence[str], way_out: str | None = None) -> str:
    names = ", ".join(repr(name[:40]) for name in present[:20]) or "none"
    chat = name == "text" and {"messages", "conversations"} & set(present)
    choose = "choose one with `field`" + (", and set `chat`" if chat else "")
    way_out = way_out or (name == "messages" and _for_chat(present)) or choose
    return f"no field {name!r} (its fields: {names}); {way_out}"


def way_out(source: Source, name: str) -> str | None:
    """What to do about a missing field, unless it is one of those that the source wants as values."""
    if name in source.fields:
        return "`text` needs it" if source.text else None
    if name in conditions.fields(source.where):
        return "`where` needs it, or if it is meant as a text, put it in quotes"
    return "correct it in `keep`"


def _for_chat(present: Sequence[str]) -> str | None:
    """The setting that makes conversations of records with these fields."""
    found = {name.lower(): name for name in present}
    if listed := [found[name] for name in CONVERSATIONS if name in found]:
        return f"set `field: {listed[0]}`"
    questions, answers = ([found[name] for name in names if name in found] for names in (QUESTIONS, ANSWERS))
    if not (questions and answers):
        return None
    more = [found[name] for name in ("input", "context") if name in found and found[name] != questions[0]]
    user = "\\n".join(f"{{{name}}}" for name in [questions[0], *more])
    return f'set `messages: {{user: "{user}", assistant: "{{{answers[0]}}}"}}`'


def stands_apart(name: str, names: Iterable[str]) -> bool:
    """Whether a field neither holds one of the others nor lies within one."""
    return not any(name.startswith(f"{other}.") or other.startswith(f"{name}.") for other in names)


def two_fields(name: str) -> str:
    return f"{name!r} names both a field with a dot in its name and a nested field; rename or remove one of them"


def local_stamp(status: os.stat_result) -> str:
    return str(status.st_mtime_ns)
