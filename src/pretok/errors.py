"""The errors that users see, and what makes a message safe to show."""

from collections.abc import Iterable


class PretokError(Exception):
    """A job or a check failed. The message is complete without a traceback."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(printable(line) for line in message.split("\n")))


class ConfigError(PretokError, ValueError):
    """What was asked for is wrong, whatever the data holds."""

    exit_code = 2


class Resumable(PretokError):
    """A run stopped, but its work so far is kept, and running again goes on from it."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on or hide."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    import difflib

    names = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(names[:20])}" + (", ..." if len(names) > 20 else "")


def missing_extra(need: str, extra: str) -> ConfigError:
    return ConfigError(f"{need} needs the {extra!r} extra: in pretok's folder, run pip install '.[{extra}]'")
