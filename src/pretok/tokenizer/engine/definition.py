"""A tokenizer as the engine takes it: steps that rewrite the text, a splitter, and merges."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from numpy.typing import NDArray

from pretok.tokenizer.engine.layout import CONTRACTIONS_ALONE, REPLACE


class AddedToken(Struct, frozen=True, array_like=True):
    """A token that is found by its spelling, before the text is split."""

    content: str
    id: int
    special: bool = False  # Such a token stays text unless it is allowed.
    lstrip: bool = False  # whether it swallows the whitespace on its left
    rstrip: bool = False


class Step(Struct, frozen=True):
    """`kind` is one of the steps in layout.py. Only REPLACE has the other fields."""

    kind: int
    tokens: tuple[AddedToken, ...] = ()
    strings: dict[str, str] = {}  # Each is replaced by one that is no longer, of at most four bytes.


class Splitter(Struct, frozen=True):
    """What tells the known patterns apart. The defaults are Llama 3's."""

    digits: int = 3  # The most in a pretoken. 0 is any number, with a space before them.
    lines: bool = True  # Whitespace is split after its last newline, and punctuation takes the newlines after it.
    cased: bool = False  # A capital that follows a lowercase letter starts a new word.
    contractions: int = CONTRACTIONS_ALONE
    slashes: bool = False  # Punctuation takes slashes along with newlines.
    trailing_space: bool = False  # Whitespace at the end of the text stays whole.
    marks_are_letters: bool = False
    symbols: str | None = None  # if that is not all but letters, numbers and whitespace
    ideographs: str | None = None  # A run of these is never joined with other characters.
    isolated: int = 0  # classes that an earlier split has set apart
    library_digits: bool = False  # Numbers are what the library's Digits step takes for one.
    punctuation_leads: bool = False  # One ASCII punctuation mark takes the ASCII letters after it.
    # With no pattern at all, merging starts from characters. `word_starts` splits before each space.
    sentencepiece: bool = False
    word_starts: bool = False


class Definition(Struct, frozen=True):
    steps: tuple[Step, ...]
    splitter: Splitter

    @classmethod
    def of(cls, steps: Iterable[Step], splitter: Splitter) -> Definition:
        """Without the steps that have nothing to search for."""
        return cls(tuple(step for step in steps if step.kind != REPLACE or step.tokens or step.strings), splitter)


class BPE(NamedTuple):
    """The part of a tokenizer that is large. It is needed only until its tables are in the cache."""

    tokens: dict[bytes, int]
    merges: NDArray[Any]  # rows of left, right and merged id, and a priority; the lowest merges first
    ignore_merges: bool  # whether a pretoken that is a token is that token, even if no merges lead to it
    fallback_ids: Iterable[int] = ()  # SentencePiece's, for the bytes of a character that is no token


class Library(ABC):
    """What the engine asks of the library that defines a tokenizer. Libraries follow different Unicode versions."""

    @property
    @abstractmethod
    def version(self) -> str:
        """With the library's name."""

    @property
    @abstractmethod
    def sha256(self) -> str:
        """Of the vocabulary and merges."""

    @abstractmethod
    def bpe(self) -> BPE: ...

    @abstractmethod
    def matches(self, regex: str, text: str) -> str:
        """All that a regex matches in a text."""

    def digits(self, text: str) -> str:
        raise NotImplementedError

    def nfc(self, text: bytes) -> bytes:
        raise NotImplementedError
