"""A source's `where`."""

from typing import Any

from pretok.config.checks import TEXT, accepts, text


@accepts(TEXT)
def condition(value: Any, key: str) -> str:
    return text(value, key)
