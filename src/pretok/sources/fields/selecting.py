"""Applies a source's `where`, `text` and `keep` to the fields that a reader has given with a batch."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pretok.config import Source, conditions
from pretok.documents import Texts
from pretok.errors import ConfigError, printable
from pretok.sources.fields.composing import fill_places
from pretok.sources.fields.filtering import evaluate
from pretok.sources.fields.keeping import kept_table
from pretok.sources.fields.values import plain
from pretok.sources.files import ABSENT, Fields, Records, no_field, way_out

log = logging.getLogger(__name__)


def select(batch: Records, source: Source, numbers: Sequence[int]) -> None:
    """A record is bad if it cannot be tested. If it is left out, nothing else that is wrong with it counts."""
    fields, batch.fields = batch.fields or Fields({}), None
    columns, absent, invalid = _usable(fields)
    wanted = np.ones(len(batch.values), np.bool_)

    def faults(names: Iterable[str], optional: Iterable[str] = ()) -> dict[int, str]:
        found: dict[int, str] = {}
        for name in reversed(list(names)):
            lacking = [] if name in optional else absent[name]
            found |= {row: _lacks(fields.record(row), name, source) for row in lacking if wanted[row]}
            found |= {row: f"{name!r} is not UTF-8" for row in invalid[name] if wanted[row]}
        return found

    untested = dict(fields.broken)
    if source.where:
        met, problems = evaluate(source.where, columns, len(wanted), fields.typing)
        tested, optional = conditions.fields(source.where), conditions.optional_fields(source.where)
        untested = problems | faults(tested, optional) | untested
        wanted[list(untested)] = False
        batch.filtered = wanted & ~met
        wanted &= met
    if source.text:  # What the reader gave as values, and found wrong with them, is replaced.
        batch.values, unfit, batch.repaired = fill_places(source.text, columns, wanted)
        batch.bad = unfit | faults(source.fields)
    bad = faults(source.keep or (), optional=source.keep or ()) | batch.bad
    batch.bad = {row: cause for row, cause in bad.items() if wanted[row]} | untested
    wanted[list(batch.bad)] = False
    batch.repaired = [row for row in batch.repaired if wanted[row]]
    if isinstance(batch.values, Texts):
        batch.values = batch.values.keeping(wanted)
    else:
        batch.values = [value if is_wanted else None for value, is_wanted in zip(batch.values, wanted, strict=True)]
    if source.keep is not None:
        batch.kept = kept_table(numbers, {name: columns[name] for name in source.keep})


def _usable(fields: Fields) -> tuple[dict[str, Any], dict[str, list[int]], dict[str, list[int]]]:
    """The columns; and for each, the rows that lack it and the rows where it is not UTF-8. Both become null."""
    columns: dict[str, Any] = {}
    absent: dict[str, list[int]] = {name: [] for name in fields.columns}
    invalid = dict(absent)
    for name, column in fields.columns.items():
        if fields.typing != "json":
            column, invalid[name] = plain(column)
        elif isinstance(column, list) and type(ABSENT) in set(map(type, column)):
            absent[name] = [row for row, value in enumerate(column) if value is ABSENT]
            column = [None if value is ABSENT else value for value in column]
        columns[name] = column
    return columns, absent, invalid


def check_first_records(source: Source, batches: Iterable[Fields], origin: str) -> None:
    """A record may lack a field that is kept, or is tested for None. If all of these do, it may be misspelt."""
    unseen = list(dict.fromkeys([*(source.keep or ()), *conditions.optional_fields(source.where)]))
    count, example = 0, None
    for fields in batches if unseen else ():
        rows = [row for row in range(len(fields.columns[unseen[0]])) if row not in fields.broken]
        if not (unseen := [name for name in unseen if not any(_has(fields, row, name) for row in rows)]):
            return
        count, example = count + len(rows), example or (fields.record(rows[0]) if rows else None)
    for name in unseen if example else ():
        is_kept = name in (source.keep or ())
        advice = "correct it in `keep`" if is_kept else "`where` takes it for None"
        message = f"{origin}: the first {count:,} records have {no_field(name, _names_near(example, name), advice)}"
        if is_kept:
            raise ConfigError(f"input.keep: {message}")
        log.warning("%s.", printable(message))


def _has(fields: Fields, row: int, name: str) -> bool:
    if (value := fields.columns[name][row]) is None:  # The null may be that of an object on the way.
        return bool({name, name.rpartition(".")[2]} & set(_names_near(fields.record(row), name)))
    return value is not ABSENT


def _names_near(record: Any, name: str) -> list[str]:
    """The keys of the innermost object on the way to a field."""
    for key in name.split("."):
        if isinstance(inner := record.get(key), dict) and inner:
            record = inner
        else:
            break
    return list(map(str, record))


def _lacks(record: Any, name: str, source: Source) -> str:
    shown = name if name.replace(".", "_").isidentifier() else f"`{name}`"
    if source.text and name in source.fields:
        advice = f"to leave out such records, set `where` to: {shown} is not None"
    else:
        advice = f"if only some records have it, start with: {shown} is not None and ..."
    return no_field(name, _names_near(record, name), f"{way_out(source, name)}; {advice}")
