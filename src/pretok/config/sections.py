"""How a key is declared. A section is a dataclass whose fields are made by `key`."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pretok.config.checks import Check, JsonSchema, brief, wrong
from pretok.config.environment import ExpandedUrl, map_strings
from pretok.errors import ConfigError, suggest


class Shapes(enum.Enum):
    """Whether a key shapes the output, and so must be the same when a run resumes."""

    YES = enum.auto()  # Its value is recorded and compared.
    INDIRECTLY = enum.auto()  # What it leads to is compared instead: the files, the vocabulary, the format.
    NO = enum.auto()


class Key(NamedTuple):
    check: Check[Any]
    help: str
    default: Any
    shown: str  # the default, as the help and the docs give it
    shapes: Shapes
    nullable: bool  # whether null is a value of its own, and not just the default


def key(
    check: Check[Any],
    help: str,
    default: Any = None,
    *,
    shown: str | None = None,
    shapes: Shapes = Shapes.YES,
    nullable: bool = False,
) -> Any:
    declared = Key(check, help, default, shown or str(default).lower(), shapes, nullable)
    return dataclasses.field(default=default, metadata={"key": declared})


def keys_of(kind: Any) -> dict[str, Key]:
    return {field.name: field.metadata["key"] for field in dataclasses.fields(kind) if field.metadata}


def section[Section](kind: type[Section], given: Any, name: str) -> Section:
    """Check a mapping against a section's keys."""
    if not isinstance(given, Mapping):
        raise wrong(name or "the config", "keys and values", given)
    keys, values = keys_of(kind), {}
    for word, value in given.items():
        path = f"{name}.{word}" if name else str(word)
        if word not in keys:
            raise ConfigError(f"unknown key {brief(path)}; {suggest(str(word), keys)}")
        if value is not None or keys[word].nullable:
            values[word] = value if value is None else keys[word].check(value, path)
    return kind(**values)


def section_schema(kind: Any) -> JsonSchema:
    properties = {
        name: {"description": f"{key.help} Default: {key.shown}.", "anyOf": [key.check.schema, {"type": "null"}]}
        for name, key in keys_of(kind).items()
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}


def given_keys(values: Any) -> dict[str, Any]:
    """A section as a manifest records it: the keys that are set, with a URL's variables not expanded."""
    given = {name: value for name, value in vars(values).items() if value is not None}
    return dict(map_strings(lambda text: text.typed if isinstance(text, ExpandedUrl) else text, given))


def shaping_keys(kind: Any) -> list[str]:
    return [name for name, key in keys_of(kind).items() if key.shapes is Shapes.YES]


def only(values: Any, name: str, kind: str, allowed: Iterable[str]) -> None:
    """Refuse any key that is set beside `kind` and is not among those allowed with it."""
    if stray := sorted(given_keys(values).keys() - {kind, *allowed}):
        raise ConfigError(f"{name}: {stray[0]!r} does not go with {kind!r}")
