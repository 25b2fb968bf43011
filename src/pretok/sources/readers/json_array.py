"""The items of a JSON array, read one at a time, so that the file may have any size."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from pretok.sources import files
from pretok.sources.files import BadFile, not_utf8, too_large

SPACE = re.compile(r"[ \t\r\n]*")
UNFINISHED = re.compile(r'.{0,16}\Z|"(?:[^"\\]++|\\.)*+\\?\Z', re.DOTALL)  # the start of a word or a string


def array_items(blocks: Iterator[bytes]) -> Iterator[Any]:
    window = _Window(blocks)
    window.take("[")
    if window.peek() == "]":
        window.take("]")
    else:
        yield window.value()
        while window.take(",]") == ",":
            yield window.value()
    if window.peek():
        raise window.invalid("more follows the array; each line of JSON Lines must be an object", window.at)


class _Window:
    """The part of the file that is in memory, and how far it has been parsed."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.texts, self.decode = codecs.iterdecode(blocks, "utf-8"), json.JSONDecoder().raw_decode
        self.text, self.at = "", 0
        self.line, self.column = 1, 1  # where the text starts

    def peek(self) -> str:
        """The next character that is not whitespace. At the end of the file there is none."""
        while True:
            self.at = SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def take(self, expected: str) -> str:
        if not (found := self.peek()) or found not in expected:
            problem = f"Expecting {' or '.join(map(repr, expected))}" if found else "the file is cut short"
            raise self.invalid(problem, self.at)
        self.at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self.decode(self.text, self.at)
            except json.JSONDecodeError as error:
                if not (UNFINISHED.match(self.text, error.pos) and self._read_more()):
                    raise self.invalid(error.msg, error.pos) from None
            else:
                if len(self.text) - end > 2 or not self._read_more():  # A number such as 1e+5 may go on.
                    self.at = end
                    return value

    def invalid(self, problem: str, at: int) -> BadFile:
        line, column = self._place(at)
        return BadFile(f"invalid JSON ({problem}, column {column})", line)

    def _place(self, at: int) -> tuple[int, int]:
        breaks = self.text.count("\n", 0, at)
        return self.line + breaks, at - self.text.rfind("\n", 0, at) if breaks else self.column + at

    def _read_more(self) -> bool:
        """Drop what is parsed, and at least double the rest, which keeps the time for a long item linear."""
        if (left := len(self.text) - self.at) > files.MAX_DOCUMENT_BYTES:
            raise too_large(self._place(self.at)[0])
        more, size = [], 0
        try:
            for text in self.texts:
                more.append(text)
                if (size := size + len(text)) >= min(left, files.MAX_DOCUMENT_BYTES - left):
                    break
        except UnicodeDecodeError as error:
            breaks = sum(text.count("\n") for text in (self.text, *more)) + error.object.count(
                b"\n", 0, error.start
            )
            raise BadFile(not_utf8(error), self.line + breaks) from None
        if more:
            self.line, self.column = self._place(self.at)
            self.text, self.at = "".join([self.text[self.at :], *more]), 0
        return bool(more)
