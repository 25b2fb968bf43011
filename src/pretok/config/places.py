"""Strings with places for a record's fields, such as "{instruction}\\n{input}". A brace is written twice."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from pretok.config.checks import TEXT, accepts, items, list_of, mapping_of, text, wrong
from pretok.errors import ConfigError

PLACE = re.compile(r"(\{\{|\}\})|\{([^{}]+)\}")


@functools.cache
def split(string: str) -> tuple[str, ...]:
    """Plain text and the names of fields, in turn."""
    parts = [""]
    for index, part in enumerate(PLACE.split(string)):
        if part and index % 3 == 2:
            parts += part.strip(), ""
        elif part:
            parts[-1] += part[0] if index % 3 else part
    return tuple(parts)


@accepts(mapping_of(TEXT), list_of(mapping_of(TEXT)))
def messages(value: Any, key: str) -> list[dict[str, str]]:
    """A list with one role in each item, so that the order is kept wherever it is stored."""
    found = []
    for each in items(value, key):
        if not isinstance(each, Mapping):
            raise wrong(key, 'roles with their texts, such as {user: "{question}", assistant: "{answer}"}', each)
        for role, string in each.items():
            found.append({text(role, key): _text(string, f"{key}.{role}")})
    if not fields(found):
        raise ConfigError(f'{key}: no message takes a field; write its name in braces, as in "{{question}}"')
    return found


@accepts(TEXT)
def string(value: Any, key: str) -> str:
    if re.search("[\ud800-\udfff]", found := _text(value, key)):
        raise wrong(key, "valid Unicode", found)
    if not names(found):
        advice = 'write its name in braces, as in "{title}: {body}", or name a single field with `field`'
        raise ConfigError(f"{key}: the text takes no field; {advice}")
    return found


def _text(value: Any, key: str) -> str:
    if isinstance(value, Mapping):
        raise ConfigError(f"{key}: put quotes around a text that starts with a brace")
    found = text(value, key)
    return found if "\n" in found else found.replace("\\n", "\n")  # Shells and unquoted YAML leave it as typed.


def names(string: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(split(string)[1::2]))


def fields(messages: list[dict[str, str]]) -> tuple[str, ...]:
    strings = (string for message in messages for string in message.values())
    return tuple(dict.fromkeys(name for string in strings for name in names(string)))
