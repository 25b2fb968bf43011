"""Reads tools and calls in any common spelling, and gives them the one that chat templates take: OpenAI's."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Json = dict[str, Any]
NULLABLE = ("default", "const")


class Call(NamedTuple):
    name: str
    arguments: Json
    spelled: str | None  # the arguments, if they came as a JSON string
    beside: Json  # such as its `id`


def from_json(value: Any) -> Any:
    """What a JSON string holds. Anything else comes back as it is, for the caller to take or refuse."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value


def read_tools(value: Any) -> list[Json]:
    tools = _functions(value, "a tool")
    for function in (tool["function"] for tool in tools):
        if "parameters" not in function and function.get("input_schema"):  # Anthropic's
            function["parameters"] = function.pop("input_schema")
        if "parameters" in function:
            function["parameters"] = _without_nulls(from_json(function["parameters"]))
    return tools


def _without_nulls(schema: Any) -> Any:
    """Data that has been in a table has the keys of all rows, as nulls. In a JSON Schema, few keys may be null."""
    if not isinstance(schema, dict):
        return list(map(_without_nulls, schema)) if isinstance(schema, list) else schema
    return {
        key: item if key in NULLABLE else _without_nulls(item)
        for key, item in schema.items()
        if item is not None or key in NULLABLE
    }


def as_before_tables(calls: Iterable[Call], tools: list[Json]) -> Iterator[Call]:
    """A table also gives a call the arguments of all others as nulls, and makes its integers floats if any is one.

    The tool's schema tells what the call was.
    """
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}
    for call in calls:
        schema = schemas.get(call.name)
        if isinstance(schema, dict) and isinstance(known := schema.get("properties"), dict):
            arguments = {key: item for key, item in call.arguments.items() if item is not None or key in known}
            for key, item in arguments.items():
                is_whole = type(item) is float and item.is_integer()
                if is_whole and isinstance(known.get(key), dict) and known[key].get("type") == "integer":
                    arguments[key] = int(item)
            call = call._replace(arguments=arguments)
        yield call


def read_calls(value: Any) -> list[Call]:
    calls = []
    for call in _functions(value, "a call"):
        function = call.pop("function")
        name, keys = function.pop("name"), [key for key in ("arguments", "parameters") if key in function]
        given = function.pop(keys[0]) if keys else None
        if not isinstance(arguments := {} if given in (None, "") else from_json(given), dict):
            raise ValueError(f"has a call of {name[:40]!r} whose arguments are not a JSON object")
        if unknown := [key for key, item in function.items() if item is not None]:
            raise ValueError(f"has a call of {name[:40]!r} with {unknown[0]!r}; only `arguments` can be written")
        calls.append(Call(name, arguments, given if given and isinstance(given, str) else None, call))
    return calls


def _functions(value: Any, what: str) -> list[Json]:
    """New dicts like {"type": "function", "function": {"name": ...}}, from one or many, bare or as JSON."""
    functions = []
    for given in map(from_json, listed if isinstance(listed := from_json(value), list | tuple) else [listed]):
        outer = {key: item for key, item in given.items() if item is not None} if isinstance(given, dict) else {}
        if "function" not in outer:
            beside = {key: outer.pop(key) for key in ("type", "id") if key in outer}
            outer = {"type": "function", **beside, "function": outer}
        if not isinstance(function := from_json(outer["function"]), dict) or type(function.get("name")) is not str:
            raise ValueError(f"has {what} that is not a JSON object with a `name`")
        functions.append(outer | {"function": dict(function)})
    return functions
