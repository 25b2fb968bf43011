"""Reads a YAML config, and applies KEY=VALUE overrides to it."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from pretok.errors import ConfigError

log = logging.getLogger(__name__)
MAX_BYTES = 16 << 20
# What a plain value stands for, when an override reaches into it: `input.field=body` after `input=data`.
SHORTHANDS = {"input": "path", "tokenizer": "preset"}


class _Loader(yaml.SafeLoader):
    """Leaves scalars as typed (a folder may be called 007 or no), and refuses a key that is given twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for name, _ in node.value:
            if str(name.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name.value!r} is given twice", problem_mark=name.start_mark)
            seen.add(str(name.value))
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_config(config: str | os.PathLike[str] | Mapping[str, Any] | None, overrides: Iterable[str] = ()) -> Any:
    given = dict(config or {}) if config is None or isinstance(config, Mapping) else _read_file(os.fspath(config))
    has_input = False
    for override in overrides:
        path, equals, value = override.partition("=")
        if path == "input" and has_input:
            log.warning("Only the last input= counts; for several sources, write 'input=[first, second]'.")
        has_input |= path == "input"
        if not equals or not path:
            raise ConfigError(f"expected KEY=VALUE, but got {override!r}")
        given = _set(given, path.split("."), parse_value(value), None, path)
    return given


def parse_value(value: str) -> Any:
    """A value from the command line: YAML if it is null, a list, a mapping or quoted, and otherwise text."""
    if value.lower() in ("", "null"):
        return None
    if value[0] + value[-1] not in ("[]", "{}", '""', "''") or os.path.exists(value):
        return value
    try:
        return yaml.load(value, _Loader)
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"cannot read {value!r} as YAML: {error.problem}") from None


def _read_file(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a config; is it the input?")
        given = yaml.load(data, _Loader)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; put quotes around a value that starts with *" if "alias" in str(error) else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}, byte {error.position}: {error.reason}; save the config as UTF-8") from None
    if not isinstance(given, dict | None):
        raise ConfigError(f"{path} must hold keys and values, such as 'input: data'")
    return given or {}


def _set(target: Any, path: list[str], value: Any, shorthand: str | None, whole: str) -> Any:
    if not path:
        return value
    word, rest = path[0], path[1:]
    if isinstance(target, list) and not word.isdecimal():  # `input.field` is every source's field
        return [_set(item, path, value, shorthand, whole) for item in target]
    if word.isdecimal():
        items = list(target) if isinstance(target, list) else [target]
        if int(word) >= len(items):
            raise ConfigError(f"{whole}: the list has {len(items)} items, counted from 0")
        items[int(word)] = _set(items[int(word)], rest, value, shorthand, whole)
        return items
    if not isinstance(target, Mapping):
        target = {shorthand: target} if shorthand and target is not None else {}
    return {**target, word: _set(target.get(word), rest, value, SHORTHANDS.get(word), whole)}
