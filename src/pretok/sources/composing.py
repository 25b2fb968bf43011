"""Makes conversations from a record's fields, by a source's `messages`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pretok.config import places
from pretok.sources.files import Records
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
    for name, value in zip(names, values, strict=True):
        if type(value) not in (str, int, float, type(None)):
            raise ValueError(f"{name!r} is neither text nor a number")
    parts[1::2] = ["" if value is None else str(value) for value in values]
    if role_of(role) == "system" and not "".join(parts).strip():
        return []
    if names and values.count(None) == len(values):
        raise ValueError(f"{names[0]!r} is null, so the {role}'s message has no content")
    return [{"role": role, "content": "".join(parts)}]


def _as_prompt(message: Any) -> Any:
    """Earlier answers within a prompt are not trained."""
    role = isinstance(message, dict) and role_of(str(message.get("role") or message.get("from")))
    return message | {"masked": True} if role == "assistant" else message


def side_by_side(names: Sequence[str], columns: list[Iterator[Records]]) -> Iterator[Records]:
    """The rows of a table whose reader gives one column at a time."""

    def cells(column: Iterator[Records]) -> Iterator[tuple[str, str | None]]:
        for batch in column:
            yield from ((str(text, "utf-8"), batch.bad.get(row)) for row, text in enumerate(batch.values))

    others = list(map(cells, columns[1:]))
    for batch in columns[0]:
        rows = list(zip(cells(iter([batch])), *others, strict=False))
        batch.bad = {row: cause for row, each in enumerate(rows) for _, cause in each if cause}
        batch.values = [
            None if row in batch.bad else {name: text for name, (text, _) in zip(names, each, strict=True)}
            for row, each in enumerate(rows)
        ]
        yield batch
