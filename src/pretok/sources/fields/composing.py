"""Puts a record's fields in their places: in a source's `messages`, or in its `text`."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.config import places
from pretok.documents import Texts, holds_text, repair
from pretok.sources.files import BadFile, Records
from pretok.tokenizer.chat.messages import Conversation, role_of, with_fields


def compose(batch: Records, messages: list[dict[str, str]]) -> Records:
    """A reader gives the fields by name, in place of each record's messages."""
    for row, value in enumerate(batch.values):
        record, beside = value if isinstance(value, Conversation) else (value or {}, [])
        batch.values[row] = None
        try:
            if any(each not in (None, "") for each in record.values()):
                made = [one for each in messages for role in each for one in _messages(role, each[role], record)]
                batch.values[row] = with_fields(made, beside)
        except ValueError as error:
            batch.bad[row] = str(error)
    return batch


def _messages(role: str, string: str, record: Mapping[str, Any]) -> Sequence[Any]:
    parts = list(places.split(string))
    names, values = parts[1::2], [record[name] for name in parts[1::2]]
    if parts[::2] == ["", ""] and isinstance(values[0], list):  # as in TRL's conversational `prompt`
        return values[0] if role_of(role) == "assistant" else list(map(_as_prompt, values[0]))
    parts[1::2] = map(_placed, names, values)
    if role_of(role) == "system" and not "".join(parts).strip():
        return []
    if names and values.count(None) == len(values):
        raise ValueError(f"{names[0]!r} is null, so the {role}'s message has no content")
    return [{"role": role, "content": "".join(parts)}]


def _as_prompt(message: Any) -> Any:
    """Earlier answers within a prompt are not trained."""
    role = isinstance(message, dict) and role_of(str(message.get("role") or message.get("from")))
    return message | {"masked": True} if role == "assistant" else message


def _placed(name: str, value: Any) -> str:
    """What a field's value becomes in its place."""
    if type(value) not in (str, int, float, type(None)):
        raise ValueError(f"{name!r} is neither text nor a number")
    return "" if value is None else str(value)


def fill_places(
    string: str, columns: Mapping[str, Any], wanted: NDArray[np.bool_]
) -> tuple[Texts, dict[int, str], list[int]]:
    """The texts of a `text`, what is wrong with some records, and those that were repaired."""
    import pyarrow.compute as pc

    bad: dict[int, str] = {}
    repaired: set[int] = set()
    texts = {name: _as_texts(name, columns[name], bad, repaired) for name in places.names(string)}
    parts = [texts[part].to_arrow() if n % 2 else _scalar(part) for n, part in enumerate(places.split(string))]
    whole = Texts.from_arrow(pc.binary_join_element_wise(*parts, _scalar("")))
    return whole.keeping(wanted & np.any([each.lengths for each in texts.values()], 0)), bad, sorted(repaired)


@functools.cache
def _scalar(text: str) -> pa.Scalar:
    return Texts.from_strings([text]).to_arrow()[0]


def _as_texts(name: str, column: Any, bad: dict[int, str], repaired: set[int]) -> Texts:
    if not isinstance(column, list):
        if holds_text(column.type):
            return Texts.from_arrow(column)
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            raise BadFile(f"{name!r} holds {column.type}, but `text` takes only text and numbers")
        column = column.to_pylist()
    with contextlib.suppress(TypeError, UnicodeEncodeError):
        return Texts.from_bytes(map(str.encode, column))
    texts = []
    for row, value in enumerate(column):
        try:
            text = value.decode() if isinstance(value, bytes) else _placed(name, value)
        except ValueError as error:
            text = ""
            bad.setdefault(row, f"{name!r} is not UTF-8" if isinstance(error, UnicodeError) else str(error))
        texts.append(text if text.isascii() else repair(text))
        if texts[-1] != text:
            repaired.add(row)
    return Texts.from_strings(texts)
