"""JSON Lines, and a JSON array of records."""

import functools
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from pretok.config import Source
from pretok.documents import Texts, repair
from pretok.sources.files import BadFile, Batch, Span, no_field, not_utf8, too_large
from pretok.sources.streams import Blocks, split_at, split_records

MAX_ARRAY_BYTES = 1 << 30
ARRAY_BATCH = 256
LINES_AT_ONCE = 1024  # few enough that their objects stay in the processor's cache
JSON_NAMES = {dict: "an object", list: "a list", bool: "true or false", int: "a number", float: "a number"}


def field_of(record: Any, field: str, chat: bool) -> Any:
    """A record's value, with None for a null on the way to it. A ValueError says what is wrong."""
    if not isinstance(record, dict):
        raise ValueError(f"the record is {_kind(record)}, not an object")
    value = record
    for name in [field] if field in record else field.split("."):
        if value is None:
            break
        if not isinstance(value, dict) or name not in value:
            raise ValueError(no_field(field, list(value if isinstance(value, dict) else record)))
        value = value[name]
    if isinstance(value, bytes):
        return value.decode()
    if not (chat or isinstance(value, str | None)):
        hint = "; for conversations, set `chat: true`" if isinstance(value, list) else ""
        raise ValueError(f"{field!r} is {_kind(value)}, not text{hint}")
    return value


def _kind(value: Any) -> str:
    return "null" if value is None else JSON_NAMES.get(type(value), type(value).__name__)


def batch_of(records: Sequence[Any], get: Callable[[Any], Any], chat: bool, batch: Batch) -> Batch:
    """Fill a batch with the value of each record, one at a time, noting the bad and the repaired."""
    values = []
    for index, record in enumerate(records):
        try:
            value = get(record)
            try:
                data = msgspec.json.encode(value, enc_hook=repr) if chat else (value or "").encode()
            except UnicodeEncodeError:
                value = json.loads(repair(json.dumps(value, ensure_ascii=False)))
                data = b"" if chat else value.encode()
                batch.repaired.append(index)
        except ValueError as error:
            batch.bad[index], value, data = str(error), None, b""
        values.append(value if chat else data)
    batch.values = values if chat else Texts.from_bytes(values)
    return batch


@functools.cache
def _line_readers(field: str, chat: bool) -> tuple[Any, Callable[[Any], Any], Callable[[bytes], Any]]:
    """A fast decoder that skips other fields, what takes the value from its result, and a lenient reader."""
    shape: Any = Any if chat else str | None
    names = field.split(".")
    for name in reversed(names):
        shape = msgspec.defstruct("Record", [("value", shape)], rename={"value": name}, gc=False)
    decoder, value_of = msgspec.json.Decoder(shape), operator.attrgetter(".".join(["value"] * len(names)))

    def lenient(line: bytes) -> Any:
        try:
            return value_of(decoder.decode(line))
        except (ValueError, RecursionError):
            pass  # Python's json takes NaN and lone surrogates, as it writes them, and explains the rest.
        try:
            return field_of(json.loads(line.decode().lstrip("\ufeff")), field, chat)
        except UnicodeDecodeError as error:
            raise ValueError(not_utf8(error)) from None
        except RecursionError:
            raise ValueError("invalid JSON (nested too deeply)") from None
        except json.JSONDecodeError as error:
            hint = "each record must be on one line that ends in a line feed"
            if b"\0" in line[:4]:
                hint = "if the file is UTF-16, say so with `encoding`"
            raise ValueError(f"invalid JSON ({error.msg}, column {error.colno}); {hint}") from None

    return decoder, value_of, lenient


def read_json(span: Span, source: Source, chat: bool) -> Iterator[Batch]:
    blocks = Blocks(span, source.encoding, lambda data: data.find(b"\n") + 1)
    if span.file.type == "json":  # Only the start of the file tells lines from an array.
        whole = Blocks(Span(span.file), source.encoding)
        rest = itertools.dropwhile(lambda block: not block.strip(), whole)
        if re.match(rb"\s*\[", head := next(rest, b"")):
            return iter(()) if span.start else _read_array(itertools.chain([head], rest), span, source, chat)
    return _read_lines(blocks, str(source.field), chat)


def _read_lines(blocks: Blocks, field: str, chat: bool) -> Iterator[Batch]:
    decoder, value_of, lenient = _line_readers(field, chat)
    done = 0
    try:
        for (text,), ended in split_records(blocks, lambda data: split_at(data, data.rfind(b"\n"))):
            if not ended and _is_cut_short(text):
                raise BadFile("the file ends within a record: it is cut short", done + 1)
            batch = Batch(None, (), done, blocks.take_stored(), "line")
            try:
                records = map(value_of, itertools.chain.from_iterable(_decode_lines(text, decoder)))
                batch.values = list(records) if chat else Texts.from_bytes(map(str.encode, records))
                batch.end += len(batch.values)
                batch.places = range(done + 1, batch.end + 1)
            except (ValueError, TypeError, RecursionError):  # a blank line, a null, or something bad
                lines = text.removesuffix(b"\n").split(b"\n")
                batch.end += len(lines)
                batch.places = [place for place, line in enumerate(lines, done + 1) if line.strip()]
                batch_of(list(filter(bytes.strip, lines)), lenient, chat, batch)
            done = batch.end
            yield batch
    except OverflowError:
        raise too_large(done + 1) from None


def _decode_lines(text: bytes, decoder: Any) -> Iterator[list[Any]]:
    """The records of lines that are one record each. Anything else is a ValueError.

    msgspec takes any whitespace between records. But no JSON value holds a `}` and then a `{`, so where
    lines meet in that way and there are as many records as lines, each line is a record.
    """
    data = np.frombuffer(text, np.uint8)
    breaks = np.flatnonzero(data[:-1] == ord("\n"))
    before = data[breaks - 1 - (data[breaks - 1] == ord("\r"))]
    if (before != ord("}")).any() or (data[breaks + 1] != ord("{")).any():
        raise ValueError
    edges = np.r_[0, breaks, len(data)]
    for first in range(0, len(edges) - 1, LINES_AT_ONCE):
        some = edges[first : first + LINES_AT_ONCE + 1]
        if len(records := decoder.decode_lines(data.data[some[0] : some[-1]])) != len(some) - 1:
            raise ValueError
        yield records


def _is_cut_short(line: bytes) -> bool:
    """Whether a file's last line, which has no line end, is the start of a record and not all of it."""
    text = line.decode(errors="replace").strip()
    try:
        json.JSONDecoder(strict=False).raw_decode(text)
    except (ValueError, RecursionError):
        return text.startswith(("{", "\0"))  # A download may have had its room set aside, as zeros.
    return False


def _read_array(blocks: Iterator[bytes], span: Span, source: Source, chat: bool) -> Iterator[Batch]:
    data = bytearray()
    for block in blocks:
        data += block
        if max(len(data), span.file.size) > MAX_ARRAY_BYTES:
            raise BadFile(f"a JSON array is read whole, up to {MAX_ARRAY_BYTES >> 30} GiB; save it as JSON Lines")
    try:
        records = json.loads(data.decode())
    except UnicodeDecodeError as error:
        raise BadFile(not_utf8(error), data.count(b"\n", 0, error.start) + 1) from None
    except json.JSONDecodeError as error:
        raise BadFile(f"invalid JSON ({error.msg}, column {error.colno})", error.lineno) from None
    del data
    get = functools.partial(field_of, field=str(source.field), chat=chat)
    for start in range(0, len(records), ARRAY_BATCH):
        some = records[start : start + ARRAY_BATCH]
        end, stored = start + len(some), span.file.size * len(some) / len(records)
        yield batch_of(some, get, chat, Batch(None, range(start + 1, end + 1), end, stored, "item"))
