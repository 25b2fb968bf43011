"""The fields that `where`, `text` and `keep` need, from JSON Lines or from records that are Python's objects."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import msgspec

from pretok.sources.files import ABSENT, BATCH_BYTES, Fields
from pretok.sources.readers.json_parsing import check_is_object, decode_lines, parse_line, path_in


@functools.cache
def _outer_keys(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(key for name in names for key in (name, name.partition(".")[0]))


@functools.cache
def _decoder(names: tuple[str, ...]) -> Any:
    """It skips the other fields."""
    return msgspec.json.Decoder(TypedDict("Record", dict.fromkeys(_outer_keys(names), Any), total=False))  # type: ignore[operator]


def of_lines(text: bytes, names: tuple[str, ...]) -> Fields:
    """For the lines that are not blank."""
    decoder, broken = _decoder(names), {}

    @functools.cache
    def lines() -> list[bytes]:
        return list(filter(bytes.strip, text.split(b"\n")))

    def lenient(row: int, line: bytes) -> Any:
        with contextlib.suppress(ValueError, RecursionError):
            return decoder.decode(line)
        try:
            return parse_line(line)
        except ValueError as error:
            broken[row] = str(error)
            return {}

    def whole(row: int) -> Any:
        try:
            return dict(parse_line(lines()[row]).items())
        except ValueError, AttributeError:
            return {}

    try:
        records = list(itertools.chain.from_iterable(decode_lines(text, decoder)))
    except ValueError, RecursionError:
        records = list(itertools.starmap(lenient, enumerate(lines())))
    fields = of_records(records, names)
    return dataclasses.replace(fields, broken=fields.broken | broken, record=whole)


def longest_in(line: bytes, names: tuple[str, ...]) -> str:
    try:
        columns = of_records([_decoder(names).decode(line)], names).columns
    except ValueError, RecursionError:
        return names[0]
    return max(names, key=lambda name: len(text) if isinstance(text := columns[name][0], str) else -1)


def noting(records: Iterator[Any], names: tuple[str, ...], seen: list[Any]) -> Iterator[Any]:
    """Pass records on, and note their keys and the needed values. It stops once those would fill a batch."""
    keys, room = _outer_keys(names), BATCH_BYTES
    for record in records:
        if isinstance(record, dict):
            seen.append(dict.fromkeys(record) | (needed := {key: record[key] for key in keys if key in record}))
            room -= sum(len(value if isinstance(value, str) else str(value)) for value in needed.values())
        else:
            seen.append(record)
        yield record
        if room <= 0:
            return


def of_records(records: list[Any], names: Sequence[str]) -> Fields:
    broken: dict[int, str] = {}
    if set(map(type, records)) != {dict}:
        for row, record in enumerate(records):
            try:
                check_is_object(record)
            except ValueError as error:
                broken[row], records[row] = str(error), {}
    return Fields({name: _column(records, name, broken) for name in names}, broken, "json", records.__getitem__)


def _column(records: list[Any], name: str, broken: dict[int, str]) -> list[Any]:
    if "." not in name:
        return [record.get(name, ABSENT) for record in records]
    values = []
    for row, value in enumerate(records):
        try:
            for key in path_in(value, name):
                value = value.get(key, ABSENT) if isinstance(value, dict) else None if value is None else ABSENT
        except ValueError as error:
            broken[row], value = str(error), None
        values.append(value)
    return values
