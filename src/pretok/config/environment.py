"""Environment variables in paths."""

import glob
import hashlib
import os
import re
from collections.abc import Callable
from typing import Any

from pretok.errors import ConfigError

VARIABLE = re.compile(r"\$(?:\{(?P<braced>[^}]*\}?)|(?P<bare>[A-Za-z_]\w*))", re.ASCII)


class ExpandedUrl(str):
    """A URL with parts from the environment. Any of them may be a secret."""

    typed: str
    variables: dict[str, str]


def map_strings(function: Callable[[str], str], value: Any) -> Any:
    """A value with a function applied to each string in it, through any lists and dicts."""
    if isinstance(value, dict):
        return {name: map_strings(function, item) for name, item in value.items()}
    if isinstance(value, list):
        return [map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def url_variables(value: object) -> dict[str, str]:
    """The variables of all the URLs in a value, a list or a dict."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {name: text for item in items for name, text in url_variables(item).items()}
    return value.variables if isinstance(value, ExpandedUrl) else {}


def hide(text: str, variables: dict[str, str]) -> str:
    """Put the name of each variable in place of its value, with a short hash that tells one value from another."""
    names = {value.strip("/"): name for name, value in variables.items() if value.strip("/")}

    def placeholder(found: re.Match[str]) -> str:
        return f"${{{names[found[0]]}={hashlib.sha256(os.fsencode(found[0])).hexdigest()[:8]}}}"

    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), placeholder, text) if names else text


def expand(path: str, key: str) -> str:
    """Replace each `${NAME}` and `$NAME` by its value."""
    expanded, done, variables = "", 0, {}
    for match in VARIABLE.finditer(path):
        expanded, done = expanded + path[done : match.start()], match.end()
        if match["bare"] and _is_literal(expanded, match["bare"]):
            expanded += match[0]
            continue
        if not match["bare"] and not re.fullmatch(r"\w+\}", match["braced"]):
            raise ConfigError(
                f"{key}: write an environment variable as ${{NAME}}, with only its name in the braces"
            )
        name = match["bare"] or match["braced"][:-1]
        if not (value := os.environ.get(name)):
            raise ConfigError(f"{key}: the environment variable {name} is empty or not set; export it first")
        expanded += value
        variables[name] = value
    expanded += path[done:]
    if not variables or "://" not in expanded:
        return expanded
    url = ExpandedUrl(expanded)
    # The query may hold a secret. It is dropped now, as `redact` would not know `${BASE}/a?key=...` for a URL.
    url.typed, url.variables = path.partition("?")[0] if expanded.startswith("http") else path, variables
    return url


def _is_literal(before: str, name: str) -> bool:
    """Whether a `$NAME` without braces is just a part of a file's name, a password or a query."""
    if "://" in before:
        return name not in os.environ and ("?" in before or not before.endswith("/"))
    start = os.path.expanduser(f"{before}${name}")
    return any(glob.glob(pattern + "*", recursive=True) for pattern in {glob.escape(start), start})
