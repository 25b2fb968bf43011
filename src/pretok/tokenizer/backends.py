"""The libraries that define what is right. They run a tokenizer that the engine does not know, and check it."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import tiktoken
from numpy.typing import NDArray

from pretok.documents import Documents, offsets_of
from pretok.errors import PretokError
from pretok.tokenizer import reference
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.characters import classes_hash
from pretok.tokenizer.engine.definition import BPE, AddedToken, Definition, Library, Step
from pretok.tokenizer.engine.encoder import Encoded, Slicing, fits
from pretok.tokenizer.engine.tables import trie_fits
from pretok.tokenizer.splitters import SPLITTERS
from pretok.tokenizer.vocabulary import Vocabulary

Segment = str | int | None  # text that is encoded on its own, an added token's id, or None where a slice ends


class Unencodable(PretokError):
    """A library fails on a text."""


@dataclass
class Backend(Library):
    special_tokens: dict[str, int]

    @abstractmethod
    def for_engine(self) -> Definition | str:
        """The tokenizer as the engine takes it, or why it does not."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides the ids."""

    @abstractmethod
    def tokens(self) -> dict[int, bytes]:
        """The text that each ordinary id stands for."""

    @abstractmethod
    def encode_segments(self, texts: list[str], allowed: frozenset[int]) -> list[Any]:
        """The ids of each text, by the library."""

    def segments(self, text: str, slicing: Slicing, allowed: frozenset[int]) -> Iterator[Segment]:
        first, *others = reference.slices(text, *slicing)
        yield first
        yield from (segment for other in others for segment in (None, other))

    def decode(self, ids: NDArray[Any]) -> str | None:
        """The text, where that is not just the tokens joined."""
        return None

    def encode(self, texts: Sequence[str], slicing: Slicing, allowed: frozenset[int]) -> Encoded:
        documents = [list(self.segments(text, slicing, allowed)) for text in texts]
        segments = [segment for document in documents for segment in document]
        encoded = iter(self.encode_segments([each for each in segments if isinstance(each, str)], allowed))
        joined = Documents.from_lists(
            [next(encoded) if isinstance(each, str) else [] if each is None else [each] for each in segments]
        )
        firsts = offsets_of(np.array(list(map(len, documents)), np.int64))
        spells = reference.searcher(tuple(name for name, id_ in self.special_tokens.items() if id_ not in allowed))
        notes = [
            (None in document) * layout.SLICED | spells(text) * layout.SPELLS_SPECIAL
            for text, document in zip(texts, documents, strict=True)
        ]
        return Documents(joined.ids, joined.offsets[firsts]), np.array(notes, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, part.name) for part in fields(self))


@dataclass
class Tiktoken(Backend):
    vocabulary: Vocabulary
    pattern: str
    replacements: dict[str, str]  # made before slicing
    added_tokens: dict[str, int]  # found after it

    @property
    def version(self) -> str:
        return f"tiktoken {tiktoken.__version__}"

    @property
    def sha256(self) -> str:
        return self.vocabulary.sha256

    @functools.cached_property
    def encoding(self) -> tiktoken.Encoding:
        ranks = self.vocabulary.ranks
        return tiktoken.Encoding("pretok", pat_str=self.pattern, mergeable_ranks=ranks, special_tokens={})

    def for_engine(self) -> Definition | str:
        if self.pattern not in SPLITTERS:
            return "it does not know this pattern"
        special = tuple(AddedToken(name, id_, special=True) for name, id_ in self.special_tokens.items())
        added = tuple(itertools.starmap(AddedToken, self.added_tokens.items()))
        steps = (
            Step(layout.REPLACE, special),
            Step(layout.REPLACE, (), self.replacements),
            Step(layout.SLICE),
            Step(layout.REPLACE, added),
        )
        size = max([self.vocabulary.size, *self.special_tokens.values()])
        if not fits(size, len(self.vocabulary.data)) or not trie_fits(steps):
            return "the vocabulary is too large"
        return Definition.of(steps, SPLITTERS[self.pattern])

    def bpe(self) -> BPE:
        ranks = self.vocabulary.ranks
        merges = [(ranks[left], ranks[right], rank, rank) for left, right, rank in self.vocabulary.merges()]
        return BPE(ranks, np.array(merges, np.int64).reshape(-1, 4), ignore_merges=True)

    def matches(self, regex: str, text: str) -> str:
        ranks = {bytes([byte]): byte for byte in range(256)}
        probe = tiktoken.Encoding("probe", pat_str=regex, mergeable_ranks=ranks, special_tokens={})
        return bytes(probe.encode_ordinary(text)).decode()  # Encoding drops whatever the pattern does not match.

    def identity(self) -> dict[str, Any]:
        return {"vocabulary_sha256": self.sha256, "pattern": self.pattern, "unicode_classes": classes_hash(self)}

    def tokens(self) -> dict[int, bytes]:
        added = {id_: content.encode() for content, id_ in self.added_tokens.items()}
        return {rank: token for token, rank in self.vocabulary.ranks.items()} | added

    def segments(self, text: str, slicing: Slicing, allowed: frozenset[int]) -> Iterator[Segment]:
        special = {name: id_ for name, id_ in self.special_tokens.items() if id_ in allowed} if allowed else {}
        for stretch in reference.split_at_tokens(text, special):
            if isinstance(stretch, int):
                yield stretch
                continue
            for old, new in self.replacements.items():
                stretch = stretch.replace(old, new)
            for each in super().segments(stretch, slicing, allowed):
                yield from reference.split_at_tokens(each, self.added_tokens) if isinstance(each, str) else [each]

    @functools.cached_property
    def _lengths(self) -> NDArray[np.int64]:
        lengths = np.zeros(self.vocabulary.size, np.int64)
        lengths[list(self.vocabulary.ranks.values())] = list(map(len, self.vocabulary.ranks))
        return lengths

    def encode_segments(self, texts: list[str], allowed: frozenset[int]) -> list[Any]:
        try:
            encoded = [self.encoding.encode_to_numpy(text, disallowed_special=()) for text in texts]
        except KeyboardInterrupt, SystemExit:
            raise
        except BaseException as error:  # A panic in tiktoken is no Exception.
            raise Unencodable(
                f"tiktoken failed ({error}); the pattern must not match empty text, and long runs need max_run"
            ) from None
        for text, ids in zip(texts, encoded, strict=True) if self.pattern not in SPLITTERS else ():
            if self._lengths[ids].sum() != len(text.encode()):  # tiktoken drops what the pattern does not match.
                raise Unencodable(f"the pattern does not match all of {text[:60]!r}, so text would be lost")
        return encoded
