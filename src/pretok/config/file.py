"""Reads a YAML config, and applies KEY=VALUE overrides to it."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from pretok.config.checks import brief, identifier
from pretok.errors import ConfigError

MAX_BYTES = 16 << 20
MAX_DEPTH = 32
MAX_ALIASED = 4_000_000  # characters that all aliases together may stand for
# What a plain value stands for, when an override reaches into it: `input.field=body` after `input=data`.
SHORTHANDS = {"input": "path", "tokenizer": "name"}


class _YamlLoader(yaml.SafeLoader):
    """Leaves scalars as typed (a folder may be called 007 or no). Refuses a repeated key, and endless nesting."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self.depth = self.aliased = 0
        self.sizes: dict[yaml.Node, tuple[int, int]] = {}  # in characters and levels, with aliases expanded

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        too_deep = f"it is nested more than {MAX_DEPTH} levels deep"
        if self.depth > MAX_DEPTH:
            raise _Refusal(too_deep, event)
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self.sizes[node] = self._size(node)
            return node
        if node not in self.sizes:
            raise _Refusal(f"*{event.anchor} stands for a value that contains it", event)
        characters, levels = self.sizes[node]
        self.aliased += characters
        if self.aliased > MAX_ALIASED:
            raise _Refusal(f"its aliases stand for more than {MAX_ALIASED:,} characters", event)
        if self.depth + levels > MAX_DEPTH:
            raise _Refusal(too_deep, event)
        return node

    def _size(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 2, 0
        children = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes = [self.sizes[child] for child in children]
        return 2 + sum(size for size, _ in sizes), 1 + max((levels for _, levels in sizes), default=0)

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for name, _ in node.value:
            if isinstance(name, yaml.ScalarNode):
                if name.value in seen:
                    raise _Refusal(f"{name.value!r} is given twice", name)
                seen.add(name.value)
        return node


class _Refusal(yaml.MarkedYAMLError):
    def __init__(self, problem: str, where: Any) -> None:
        super().__init__(problem=problem, problem_mark=where.start_mark)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _YamlLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_config(config: str | os.PathLike[str] | Mapping[str, Any] | None, overrides: Iterable[str] = ()) -> Any:
    if config is None or isinstance(config, Mapping):
        given = dict(config or {})
    else:
        given = _read_file(identifier(config, "the config"))
    # `input` goes before `input.field` wherever it was typed, so that it does not undo it.
    for name, value in sorted(_split(overrides).items(), key=lambda override: override[0].count(".")):
        given = _set(given, name.split("."), parse_value(value, name), None, name)
    return given


def _split(overrides: Iterable[str]) -> dict[str, str]:
    """Each override's key and value."""
    values: dict[str, str] = {}
    for override in overrides:
        name, equals, value = override.partition("=")
        if not equals or not name or "://" in name or name.count(".") > MAX_DEPTH:
            raise ConfigError(f"expected KEY=VALUE, but got {brief(override)}")
        if values.setdefault(name, value) != value:
            raise _given_twice(name)
    for name, inner in SHORTHANDS.items():
        if name in values and values.keys() & {f"{name}.{inner}", f"{name}.0", f"{name}.0.{inner}"}:
            raise _given_twice(name)
    return values


def _given_twice(name: str) -> ConfigError:
    way_out = "for several sources, write 'input=[first, second]'" if name == "input" else "keep one"
    return ConfigError(f"{name} is given twice on the command line; {way_out}")


def parse_value(value: str, name: str = "the argument") -> Any:
    """A value from the command line: YAML if it is null, a list, a mapping or quoted, and otherwise text."""
    if value.lower() in ("", "null"):
        return None
    if name.endswith((".where", ".text")) and not (value[0] in "'\"" and value.find(value[0], 1) == len(value) - 1):
        return value  # These have braces and quotes of their own.
    if value[0] + value[-1] not in ("[]", "{}", '""', "''") or os.path.exists(value):
        return value
    return _parse(value, name)


def _parse(data: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(data, _YamlLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{origin}{line}: not valid YAML: {error.problem}{_hint(error)}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{origin}, byte {error.position}: {error.reason}; save the config as UTF-8") from None
    except (ValueError, OverflowError) as error:  # An escape, such as "\U99999999", that is no character.
        raise ConfigError(f"{origin}: not valid YAML: {error}") from None


def _hint(error: yaml.MarkedYAMLError) -> str:
    """The usual cause of a syntax error, if the text shows one."""
    mark: Any = error.problem_mark
    if isinstance(error, _Refusal) or not mark:
        return ""
    if space := re.search(r"(?m)(?:^ *-?|:)\xa0", mark.buffer):
        line = mark.buffer.count("\n", 0, space.end()) + 1
        return f"; line {line} has a no-break space, which must be an ordinary one"
    near = mark.buffer[max(mark.pointer - 2, 0) : mark.pointer + 1]
    return "; put quotes around a value that starts with * or holds ${NAME}" if "*" in near or "${" in near else ""


def _read_file(path: str) -> dict[str, Any]:
    if "://" in path:
        raise ConfigError("the config must be a local file; to tokenize what is at a URL, write input=URL")
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a config; is it the input?")
    if not isinstance(given := _parse(data, path), dict | None):
        raise ConfigError(f"{path} must hold keys and values, such as 'input: data'")
    return given or {}


def _set(target: Any, path: list[str], value: Any, shorthand: str | None, whole: str) -> Any:
    """A copy of `target` with a value set at a path. `whole` is the key as it was typed, for messages."""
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
