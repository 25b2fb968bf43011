"""The kinds of value that keys take. Each check turns what was typed into its value, or refuses it."""

import codecs
import datetime
import json
import os
import re
import reprlib
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pretok.config.environment import expand
from pretok.errors import ConfigError, suggest
from pretok.urls import redact

JsonSchema = dict[str, Any]
SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
TEXT: JsonSchema = {"type": ["string", "number"]}  # An editor takes `007` for a number; pretok leaves it as typed.


@dataclass(frozen=True)
class Check[Value]:
    """Called with a value and the name of its key."""

    function: Callable[[Any, str], Value]
    schema: JsonSchema  # of what it accepts

    def __call__(self, value: Any, key: str) -> Value:
        return self.function(value, key)


def accepts[Value](*schemas: JsonSchema) -> Callable[[Callable[[Any, str], Value]], Check[Value]]:
    return lambda function: Check(function, schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)})


def list_of(schema: JsonSchema) -> JsonSchema:
    return {"type": "array", "items": schema}


def mapping_of(schema: JsonSchema) -> JsonSchema:
    return {"type": "object", "additionalProperties": schema}


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        scheme, mark, _ = x.partition("://")
        return repr(f"{scheme[:80]}{mark}..." if mark or len(x) > 80 else x)


brief = _Brief().repr  # A value for a message: short, and without the secrets that a URL may hold.


def wrong(key: str, expected: str, value: Any) -> ConfigError:
    return ConfigError(
        f"{key}: expected {expected}, but got {brief(redact(value) if isinstance(value, str) else value)}"
    )


def _word(value: Any) -> str:
    """A scalar in lowercase. A list or mapping gives "", as it may be too large to turn into text."""
    return "" if isinstance(value, Collection) and not isinstance(value, str) else str(value).lower()


def items(value: Any, key: str) -> list[Any]:
    """The items of a list whose order matters. A single value is a list of one."""
    if isinstance(value, set | frozenset) and len(value) > 1:
        raise ConfigError(f"{key}: the order matters, and a set has none; give a list")
    return list(value) if isinstance(value, list | tuple | Set) else [value]


@accepts(TEXT)
def text(value: Any, key: str) -> str:
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fsdecode(value)
    raise wrong(key, "some text", value)


@accepts(TEXT)
def identifier(value: Any, key: str) -> str:
    """Text that the system or a server must be able to take as a name."""
    found = text(value, key)
    if bad := re.search("[\0\ud800-\udc7f\udd00-\udfff]", found):  # Other surrogates stand for undecodable bytes.
        raise ConfigError(
            f"{key}: a name or path cannot hold {bad[0]!r}; in YAML, put a backslash in single quotes"
        )
    return found


@accepts(TEXT)
def path(value: Any, key: str) -> str:
    return expand(identifier(value, key), key)


@accepts(TEXT, list_of(TEXT))
def roles(value: Any, key: str) -> tuple[str, ...]:
    if isinstance(value, Set):
        return tuple(sorted(text(role, key) for role in value))
    return tuple(text(role, key) for role in items(value, key))


@accepts({"type": "boolean"}, {"enum": list(TRUTH)})
def flag(value: Any, key: str) -> bool:
    if (truth := TRUTH.get(_word(value))) is None:
        raise wrong(key, "true or false", value)
    return truth


@accepts({"type": "string", "format": "date"})
def date(value: Any, key: str) -> str:
    try:
        return str(datetime.date.fromisoformat(_word(value)))
    except ValueError:
        raise wrong(key, "a date such as 2026-01-31", value) from None


@accepts({"type": "object"})
def variables(value: Any, key: str) -> dict[str, Any]:
    """A config's scalars come as text, and to a template the text `false` is true. So they are read here."""

    def typed(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {str(name): typed(each) for name, each in item.items()}
        if isinstance(item, list | tuple):
            return list(map(typed, item))
        if not isinstance(item, str | int | float | None):
            raise wrong(key, "values that JSON can hold", item)
        is_number = isinstance(item, str) and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", item)
        return json.loads(str(item)) if is_number else TRUTH.get(_word(item), item)

    if not isinstance(value, Mapping):
        raise wrong(key, "names and values, such as {enable_thinking: false}", value)
    if taken := sorted(value.keys() & {"messages", "tools", "add_generation_prompt"}):
        raise ConfigError(f"{key}: pretok itself gives {taken[0]!r} to the template; remove it")
    return dict(typed(value))


def count(least: int) -> Check[int]:
    @accepts({"type": "integer", "minimum": least}, {"type": "string", "pattern": r"^\d[\d_,. eE+]*[kmbgtKMBGT]?$"})
    def check(value: Any, key: str) -> int:
        digits = re.sub(r"_|[, ](?=\d{3}(?!\d))", "", _word(value))
        if match := re.fullmatch(r"(\d{1,30}(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbgt]?)", digits):
            number = Decimal(match[1]) * SUFFIXES[match[2]]
            # To much of the world 250.000 is a quarter of a million, so it is not read as 250.
            if number == int(number) and least <= number < 2**64 and not re.fullmatch(r"\d+\.000", digits):
                return int(number)
        raise wrong(key, f"a whole number of at least {least} (250000, 1e8 and 100M all work)", value)

    return check


def _decimal(value: Any) -> float | None:
    match = re.fullmatch(r"((?:\d{1,30}(?:\.\d*)?|\.\d+)(?:e-\d{1,3})?) ?(%?)", _word(value))
    return float(Decimal(match[1]) / (100 if match[2] else 1)) if match else None


@accepts({"type": "number", "minimum": 0, "exclusiveMaximum": 1}, {"type": "string", "pattern": r"^[\d.eE-]+ ?%?$"})
def share(value: Any, key: str) -> float:
    if (number := _decimal(value)) is None or number >= 1:
        raise wrong(key, "a share from 0 up to 1, such as 0.01", value)
    return number


@accepts({"type": "number", "exclusiveMinimum": 0}, {"type": "string", "pattern": r"^[\d.eE-]+ ?%?$"})
def amount(value: Any, key: str) -> float:
    if not (number := _decimal(value)):
        raise wrong(key, "a number above 0, such as 2, 0.6 or 60%", value)
    return number


def one_of(*choices: str) -> Check[str]:
    @accepts({"enum": list(choices)})
    def check(value: Any, key: str) -> str:
        if (choice := _word(value)) not in choices:
            raise ConfigError(f"{key}: unknown value {brief(value)}; {suggest(choice, choices)}")
        return choice

    return check


@accepts(TEXT)
def encoding(value: Any, key: str) -> str | None:
    name = identifier(value, key)
    try:
        "".encode(name)
    except LookupError, UnicodeError:
        raise wrong(key, "a text encoding, such as latin-1 or utf-16", value) from None
    name = codecs.lookup(name).name
    return None if name in ("utf-8", "utf-8-sig") else name


@accepts(TEXT)
def separator(value: Any, key: str) -> str:
    """Escapes are replaced here, because shells and unquoted YAML leave them as they were typed."""
    return re.sub(r"\\([nrtf0])", lambda escape: "\n\r\t\f\0"["nrtf0".index(escape[1])], text(value, key))


@accepts(TEXT, list_of(TEXT), mapping_of(count(0).schema))
def special_tokens(value: Any, key: str) -> tuple[str, ...] | dict[str, int]:
    if isinstance(value, Mapping):
        return {text(name, key): count(0)(id_, f"{key}.{name}") for name, id_ in value.items()}
    return tuple(text(name, key) for name in items(value, key))


@accepts(TEXT, list_of(TEXT))
def allowed_special(value: Any, key: str) -> str | tuple[str, ...] | None:
    names = tuple(sorted({text(name, key) for name in (value if isinstance(value, Set) else items(value, key))}))
    if len(names) == 1 and names[0].lower() in ("all", "none"):
        return "all" if names[0].lower() == "all" else None
    return names or None


@accepts(flag.schema, TEXT, list_of(TEXT))
def kept_fields(value: Any, key: str) -> list[str] | None:
    if _word(value) in TRUTH:
        return [] if flag(value, key) else None
    return list(dict.fromkeys(text(name, key) for name in items(value, key)))


@accepts(TEXT, list_of(TEXT))
def paths(value: Any, key: str) -> list[str]:
    return [path(item, key) for item in items(value, key)]


@accepts(paths.schema, mapping_of(paths.schema))
def data_files(value: Any, key: str) -> list[str] | dict[str, list[str]]:
    if isinstance(value, Mapping):
        return {split: paths(files, key) for split, files in value.items()}
    return paths(value, key)
