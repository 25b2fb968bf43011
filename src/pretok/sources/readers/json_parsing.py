"""Lines of JSON as Python's objects, and the way to a field within one."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from pretok.sources.fields.values import kind_of
from pretok.sources.files import not_utf8, two_fields

LINES_AT_ONCE = 1024  # few enough that their objects stay in the processor's cache


def decode_lines(text: bytes, decoder: Any) -> Iterator[list[Any]]:
    """The records of lines that are one record each. Anything else is a ValueError.

    msgspec takes any whitespace between records. But no JSON value holds a `}` and then a `{`, so where
    lines meet in that way and there are as many records as lines, each line is a record.
    """
    data = np.frombuffer(text, np.uint8)
    breaks = np.flatnonzero(data[:-1] == ord("\n"))
    before = data[breaks - 1 - (data[breaks - 1] == ord("\r"))]
    if (before != ord("}")).any() or (data[breaks + 1] != ord("{")).any():
        raise ValueError
    edges = np.concatenate([[0], breaks, [len(data)]])
    for first in range(0, len(edges) - 1, LINES_AT_ONCE):
        some = edges[first : first + LINES_AT_ONCE + 1]
        if len(records := decoder.decode_lines(data.data[some[0] : some[-1]])) != len(some) - 1:
            raise ValueError
        yield records


def parse_line(line: bytes) -> Any:
    """Slow, but lenient. A ValueError says what is wrong."""
    try:
        return json.loads(line.decode().lstrip("\ufeff"))
    except UnicodeDecodeError as error:
        raise ValueError(not_utf8(error)) from None
    except RecursionError:
        raise ValueError("invalid JSON (nested too deeply)") from None
    except json.JSONDecodeError as error:
        hint = "each record must be on one line that ends in a line feed"
        if b"\0" in line[:4]:
            hint = "if the file is UTF-16, say so with `encoding`"
        raise ValueError(f"invalid JSON ({error.msg}, column {error.colno}); {hint}") from None


def check_is_object(record: Any) -> None:
    if not isinstance(record, dict):
        raise ValueError(f"the record is {kind_of(record)}, not an object")


def path_in(record: dict[str, Any], field: str) -> list[str]:
    """The keys that lead to a field. A dot is part of a key if the record has such a key."""
    path = field.split(".")
    if len(path) > 1 and field in record:
        nested: Any = record
        for name in path:
            nested = nested.get(name) if isinstance(nested, dict) else None
        if nested is None:
            return [field]
        if record[field] is not None:
            raise ValueError(two_fields(field))
    return path
