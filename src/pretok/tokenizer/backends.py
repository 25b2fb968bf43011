"""The encoders behind a tokenizer: ours for the patterns that it knows, and tiktoken for any other."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import tiktoken
import xxhash
from numpy.typing import NDArray

from pretok.documents import Documents, Texts, offsets_of
from pretok.errors import PretokError
from pretok.tokenizer import presets
from pretok.tokenizer.engine import encoder, layout
from pretok.tokenizer.engine.tables import character_classes
from pretok.tokenizer.vocabulary import Vocabulary

Encoded = tuple[Documents, NDArray[np.bool_]]  # and which documents were sliced
Slicing = tuple[int | None, int | None]  # max_run and max_chunk
SCANNERS = {
    presets.GPT2_PATTERN: layout.GPT2,
    presets.CL100K_PATTERN: layout.CL100K,
    presets.LLAMA3_PATTERN: layout.LLAMA3,
    presets.O200K_PATTERN: layout.O200K,
    presets.ZHINAO_PATTERN: layout.SINGLE_DIGITS,
}


class Unencodable(PretokError):
    """A pattern of the user's own fails on a text."""


@dataclass
class Backend(ABC):
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides the ids."""

    @abstractmethod
    def tokens(self) -> dict[int, bytes]:
        """The text that each ordinary id stands for."""

    @abstractmethod
    def encode_slices(self, slices: list[str]) -> Documents:
        """Encode each text whole, with the library that defines the tokenizer."""

    def rewrite(self, text: str) -> str:
        """What the tokenizer makes of a text before it is sliced."""
        return text

    def decode(self, ids: NDArray[Any]) -> str | None:
        """The text, where that is not just the tokens joined."""
        return None

    def encode(self, batches: Sequence[Texts], slicing: Slicing, bos: int | None, eos: int | None) -> Encoded:
        slices: list[str] = []
        counts: list[int] = []
        for texts in batches:
            if slicing[0] is None:
                slices += (str(text, "utf-8") for text in texts)
                counts += [1] * len(texts)
                continue
            staged = encoder.stage(texts, *slicing)[0].tobytes()
            for document in staged.split(bytes([layout.DOCUMENT_END]))[:-1]:
                parts = document.split(bytes([layout.SLICE_END]))
                slices += map(bytes.decode, parts)
                counts.append(len(parts))
        encoded, each = self.encode_slices(slices), np.array(counts, np.int64)
        return Documents(encoded.ids, encoded.offsets[offsets_of(each)]).marked(bos, eos), each > 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, part.name) for part in fields(self) if part.init)


@dataclass
class Tiktoken(Backend):
    vocabulary: Vocabulary
    pattern: str

    @functools.cached_property
    def encoding(self) -> tiktoken.Encoding:
        ranks = self.vocabulary.ranks
        return tiktoken.Encoding("pretok", pat_str=self.pattern, mergeable_ranks=ranks, special_tokens={})

    @functools.cached_property
    def _lengths(self) -> NDArray[np.int64]:
        lengths = np.zeros(self.vocabulary.size, np.int64)
        lengths[list(self.vocabulary.ranks.values())] = list(map(len, self.vocabulary.ranks))
        return lengths

    def identity(self) -> dict[str, Any]:
        classes = xxhash.xxh3_64_hexdigest(character_classes())
        return {
            "vocabulary_sha256": self.vocabulary.sha256,
            "pattern": self.pattern,
            "unicode_classes": classes,
        }

    def split_spaces(self, text: str) -> list[str]:
        """Text and space tokens, in turn."""
        return [text]

    def tokens(self) -> dict[int, bytes]:
        return {rank: token for token, rank in self.vocabulary.ranks.items()}

    def encode_slices(self, slices: list[str]) -> Documents:
        try:
            encoded = Documents.from_lists(
                [self.encoding.encode_to_numpy(text, disallowed_special=()) for text in slices]
            )
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in tiktoken is no Exception.
            raise Unencodable(
                f"tiktoken failed ({error}); the pattern must not match empty text, and long runs need max_run"
            ) from None
        kept = np.diff(offsets_of(self._lengths[encoded.ids])[encoded.offsets])
        for text, size in zip(slices, kept.tolist(), strict=True):
            if size != len(text.encode()):  # tiktoken drops whatever the pattern does not match.
                raise Unencodable(f"the pattern does not match all of {text[:60]!r}, so text would be lost")
        return encoded


@dataclass
class Compiled(Tiktoken):
    """Our encoder, which gives the ids that tiktoken gives."""

    space_ids: dict[bytes, int]  # Zhinao's, and otherwise empty
    idle: list[encoder.Encoder] = field(default_factory=list, init=False)

    def take(self) -> encoder.Encoder:
        """An encoder for this thread alone. Give it back to `idle`, with what its cache has learnt."""
        try:
            return self.idle.pop()
        except IndexError:
            return encoder.Encoder(self.vocabulary, self.scanner, self.space_ids)

    @property
    def scanner(self) -> int:
        return layout.ZHINAO if self.space_ids else SCANNERS[self.pattern]

    def tokens(self) -> dict[int, bytes]:
        return super().tokens() | {id_: spaces for spaces, id_ in self.space_ids.items()}

    def encode(self, batches: Sequence[Texts], slicing: Slicing, bos: int | None, eos: int | None) -> Encoded:
        if self.space_ids:
            batches = [encoder.rewrite_breaks(texts) for texts in batches]
        taken = self.take()
        encoded = taken.encode(batches, *slicing, bos, eos)
        self.idle.append(taken)
        return encoded

    def rewrite(self, text: str) -> str:
        return text.replace("[br]", "\n").replace("<br>", "\n") if self.space_ids else text

    def split_spaces(self, text: str) -> list[str]:
        return re.split("( {8}| {2,4})", text) if self.space_ids else [text]

    def encode_slices(self, slices: list[str]) -> Documents:
        def plain(text: str) -> Documents:
            return Tiktoken.encode_slices(self, [text])

        def ids(text: str) -> list[int]:
            found = []
            for index, part in enumerate(self.split_spaces(text)):
                found += [self.space_ids[part.encode()]] if index % 2 else plain(part).ids.tolist()
            return found

        return Documents.from_lists([ids(text) for text in slices])
