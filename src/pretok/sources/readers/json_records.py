"""JSON Lines, and a JSON array of records."""

import functools
import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from pretok.config import Source, Wanted
from pretok.documents import Offsets, Texts, offsets_of, repair, take
from pretok.sources.fields.values import kind_of, with_nulls
from pretok.sources.files import BATCH_BYTES, BadFile, Extent, Fields, Records, no_field, stands_apart, too_large
from pretok.sources.kernels import KERNELS, joined, padded
from pretok.sources.readers import json_fields
from pretok.sources.readers.json_array import array_items
from pretok.sources.readers.json_parsing import check_is_object, decode_lines, parse_line, path_in
from pretok.sources.streams import TextStream, whole_lines
from pretok.tokenizer.chat.messages import Conversation, matters_beside, with_fields

MOST_RECORDS = 1024  # in a batch of records that come one at a time


def field_of(record: Any, field: Wanted, chat: bool) -> Any:
    """A record's value, with None for a null on the way to it. A ValueError says what is wrong."""
    check_is_object(record)
    if not field:
        return None
    if isinstance(field, tuple):
        found = {name: field_of(record, name, True) for name in field}
        values = {name: each.messages if isinstance(each, Conversation) else each for name, each in found.items()}
        return with_fields(
            values, [(key, record[key]) for key in filter(matters_beside, record) if key not in field]
        )
    value: Any = record
    beside = []
    for name in path_in(record, field):
        if value is None:
            break
        if not isinstance(value, dict) or name not in value:
            raise ValueError(no_field(field, list(value if isinstance(value, dict) else record)))
        if chat and len(value) > 1:
            beside += [(key, value[key]) for key in filter(matters_beside, value) if key != name]
        value = value[name]
    if isinstance(value, bytes):
        value = value.decode()
    if not (chat or isinstance(value, str | None)):
        hint = "; for conversations, set `chat: true`" if isinstance(value, list) else ""
        raise ValueError(f"{field!r} is {kind_of(value)}, not text{hint}")
    return with_fields(value, beside) if beside else value


def batch_of(
    records: Iterable[Any], get: Callable[[Any], Any], chat: bool, batch: Records, most_bytes: float = math.inf
) -> Records:
    """Fill a batch with the value of each record, one at a time, noting the bad and the repaired."""
    values = []
    for index, record in enumerate(records):
        try:
            value = get(record)
            try:
                data = msgspec.json.encode(value, enc_hook=repr) if chat else (value or "").encode()
            except UnicodeEncodeError:
                mended = json.loads(text := repair(json.dumps(value, ensure_ascii=False, default=repr)))
                value = Conversation(*mended) if isinstance(value, Conversation) else mended
                data = (text if chat else mended).encode()
                batch.repaired.append(index)
        except ValueError as error:
            batch.bad[index], value, data = str(error), None, b""
        values.append(value if chat else data)
        if (most_bytes := most_bytes - len(data)) <= 0:
            break
    batch.values = values if chat else Texts.from_bytes(values)
    return batch


def record_batches(records: Iterator[Any], source: Source, chat: bool, unit: str = "row") -> Iterator[Records]:
    """Batches of about BATCH_BYTES at most. Of each record, only what the source needs is kept in memory."""
    get, names, done = functools.partial(field_of, field=source.wanted, chat=chat), source.columns, 0
    while True:
        some: Iterator[Any] = itertools.islice(records, MOST_RECORDS)
        seen: list[Any] = []
        some = json_fields.noting(some, names, seen) if names else some
        batch = batch_of(some, get, chat, Records(None, (), 0, 0, unit), BATCH_BYTES)
        if not len(batch.values):
            return
        batch.places = range(done + 1, (done := done + len(batch.values)) + 1)
        batch.end, batch.fields = done, json_fields.of_records(seen, names) if names else None
        yield batch


def _text_decoder(field: str) -> tuple[Any, Callable[[Any], Any]]:
    """A decoder that skips other fields, and what takes the text from its result."""
    shape: Any = str | None
    names = field.split(".")
    for depth, name in reversed(list(enumerate(names))):
        # A key with the dots in it fails here, so that `field_of` decides.
        dotted = [("dotted", None, None)] if len(names) > 1 and not depth else []
        rename = {"value": name, "dotted": field}
        shape = msgspec.defstruct("Record", [("value", shape), *dotted], rename=rename, gc=False)
    return msgspec.json.Decoder(shape), operator.attrgetter(".".join(["value"] * len(names)))


@functools.cache
def _line_readers(field: Wanted, chat: bool) -> tuple[Any, Callable[[Any], Any], Callable[[bytes], Any]]:
    """A fast decoder, what takes the value from its result, and a lenient reader."""
    whole = msgspec.json.Decoder(), functools.partial(field_of, field=field, chat=True)
    decoder, value_of = whole if chat else _text_decoder(str(field))

    def lenient(line: bytes) -> Any:
        try:
            return value_of(decoder.decode(line))
        except ValueError, RecursionError:
            pass  # Python's json takes NaN and lone surrogates, as it writes them, and explains the rest.
        if len(line) > BATCH_BYTES and isinstance(field, str):  # Parsing all of it would take ten times its size.
            names = _keys_of(line)
            if names and not {field, field.split(".")[0]} & set(names):
                raise ValueError(no_field(field, names))
        return field_of(parse_line(line), field, chat)

    return decoder, value_of, lenient


def _keys_of(line: bytes) -> list[str]:
    try:
        return list(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
    except ValueError, RecursionError:
        return []


def read_json(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    blocks = TextStream(extent, source.encoding, lambda data: data.find(b"\n") + 1)
    if extent.file.type == "json":  # Only the start of the file tells lines from an array.
        whole = TextStream(Extent(extent.file), source.encoding)
        rest = itertools.dropwhile(lambda block: not block.strip(), whole)
        if re.match(rb"\s*\[", head := next(rest, b"")):
            items = array_items(itertools.chain([head], rest))
            return iter(()) if extent.start else _read_array(items, whole, source, chat)
    return _read_lines(blocks, source, chat)


def _read_lines(blocks: TextStream, source: Source, chat: bool) -> Iterator[Records]:
    done = 0
    try:
        for text, size, ended in whole_lines(blocks, lambda block: block.rfind(b"\n")):
            if not ended and _is_cut_short(text[:size]):
                raise BadFile("the file ends within a record: it is cut short", done + 1)
            batch = Records(None, (), done, blocks.take_stored(), "line")
            field = source.wanted or json_fields.longest_in(text[: text.find(b"\n", 0, size)], source.fields)
            around = _fill_by_kernel(batch, text, size, str(field)) if ended and not chat else None
            if around is None:
                _fill(batch, text[:size], field, chat)
            if names := source.columns:
                spared = None if around is None else _fields_around(batch, text, around, str(field), names)
                batch.fields = spared or json_fields.of_lines(text[:size], names)
            done = batch.end
            yield batch
    except OverflowError:
        raise too_large(done + 1) from None


def _fields_around(
    batch: Records, text: bytes, around: Offsets, field: str, names: tuple[str, ...]
) -> Fields | None:
    """Parse the lines without the texts that the kernel has taken, which are most of their bytes."""
    if not stands_apart(field, names) or (field in names and (batch.bad or batch.repaired)):
        return None
    rest = b"".join([text[start:stop] for start, stop in itertools.batched(around.tolist(), 2, strict=True)])
    fields = json_fields.of_lines(rest, names)
    if field in names:
        valid = np.array([value is not None for value in fields.columns[field]], np.bool_)
        fields.columns[field] = with_nulls(batch.values.to_arrow(pa.large_string()), valid)
    return fields


def _fill(batch: Records, text: bytes, field: Wanted, chat: bool) -> None:
    """Give a batch the records of some lines, which come after its `end`."""
    decoder, value_of, lenient = _line_readers(field, chat)
    done = batch.end
    try:
        records = map(value_of, itertools.chain.from_iterable(decode_lines(text, decoder)))
        batch.values = list(records) if chat else Texts.from_bytes(map(str.encode, records))
        batch.end += len(batch.values)
        batch.places = range(done + 1, batch.end + 1)
    except ValueError, TypeError, RecursionError:  # a blank line, a null, or something bad
        lines = text.removesuffix(b"\n").split(b"\n")
        batch.end += len(lines)
        batch.places = [place for place, line in enumerate(lines, done + 1) if line.strip()]
        batch_of(list(filter(bytes.strip, lines)), _remembering_causes(lenient), chat, batch)


@functools.cache
def _path(field: str) -> tuple[bytes, Offsets]:
    """A field as the kernel takes it: its bytes, and where each of its dotted parts starts."""
    name = field.encode()
    return name, offsets_of(np.array([len(part) + 1 for part in name.split(b".")]))


def _fill_by_kernel(batch: Records, text: bytes, size: int, field: str) -> Offsets | None:
    """The same, several times as fast, if the lines are UTF-8. Those that the kernel leaves are read by `_fill`.

    Returns where the stretches between the texts start and stop, or None if it has read nothing.
    """
    out, done = padded(size), batch.end
    if (count := KERNELS.call("count_lines", text, size, out)) < 0:
        return None
    offsets, ends, around = (np.empty(items * (count + 1), np.int64) for items in (1, 1, 2))
    unsure = KERNELS.call("json_texts", text, size, *_path(field), out, offsets, ends, around)
    batch.values, batch.end = Texts(out[: offsets[-1]], offsets), done + count
    batch.places = range(done + 1, batch.end + 1)
    if not unsure:
        return around
    rows, ends, rest = np.flatnonzero(ends[1:] < 0), np.abs(ends), Records(None, (), 0, 0)
    _fill(rest, take(np.frombuffer(text, np.uint8), ends, rows).tobytes(), field, chat=False)
    read = rows[np.array(rest.places, np.int64) - 1]  # The other lines are blank.
    origins = np.arange(count)  # where each line's text is, once the two kinds are joined
    origins[rows], origins[read] = -1, count + np.arange(len(read))
    kept, both = np.flatnonzero(origins >= 0), joined([batch.values, rest.values])
    batch.values = Texts(take(both.data, both.offsets, origins[kept]), offsets_of(both.lengths[origins[kept]]))
    batch.places, indices = (done + 1 + kept).tolist(), kept.searchsorted(read).tolist()
    batch.bad = {indices[index]: cause for index, cause in rest.bad.items()}
    batch.repaired = [indices[index] for index in rest.repaired]
    return around


def _remembering_causes(read: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
    """Explaining a bad line is slow, and a small compressed file can repeat one millions of times."""
    causes: dict[bytes, str] = {}

    def remembering(line: bytes) -> Any:
        if line not in causes:
            try:
                return read(line)
            except ValueError as error:
                causes[line] = str(error)
        raise ValueError(causes[line])

    return remembering


def _is_cut_short(line: bytes) -> bool:
    """Whether a file's last line, which has no line end, is the start of a record and not all of it."""
    text = line.decode(errors="replace").strip()
    try:
        json.JSONDecoder(strict=False).raw_decode(text)
    except ValueError, RecursionError:
        return text.startswith(("{", "\0"))  # A download may have had its room set aside, as zeros.
    return False


def _read_array(items: Iterator[Any], blocks: TextStream, source: Source, chat: bool) -> Iterator[Records]:
    for batch in record_batches(items, source, chat, "item"):
        batch.stored = blocks.take_stored()
        yield batch
