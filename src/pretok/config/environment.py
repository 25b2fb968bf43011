"""Environment variables in paths."""

import glob
import os
import re

from pretok.errors import ConfigError

VARIABLE = re.compile(r"\$(?:\{(?P<braced>[^}]*\}?)|(?P<bare>[A-Za-z_]\w*))", re.ASCII)


class ExpandedUrl(str):
    """A URL with parts from the environment. Any of them may be a secret."""

    typed: str
    variables: list[tuple[str, str]]

    def hide(self, url: str) -> str:
        """This URL, or one found under it, with `${NAME}` in place of each value."""
        hidden = ""
        for name, value in self.variables:
            before, found, after = url.partition(value.rstrip("/") or value)
            if found:
                hidden, url = f"{hidden}{before}${{{name}}}", after
        return hidden + url


def expand(path: str, key: str) -> str:
    """Replace each `${NAME}` and `$NAME` by its value."""
    expanded, done, variables = "", 0, []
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
        variables.append((name, value))
    expanded += path[done:]
    if not variables or "://" not in expanded:
        return expanded
    url = ExpandedUrl(expanded)
    url.typed, url.variables = path, variables
    return url


def _is_literal(before: str, name: str) -> bool:
    """Whether a `$NAME` without braces is just a part of a file's name, a password or a query."""
    if "://" in before:
        return name not in os.environ and ("?" in before or not before.endswith("/"))
    start = os.path.expanduser(f"{before}${name}")
    return any(glob.glob(pattern + "*", recursive=True) for pattern in {glob.escape(start), start})
