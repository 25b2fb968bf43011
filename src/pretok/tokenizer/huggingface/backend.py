"""A tokenizer.json, run by the `tokenizers` library."""

import functools
import itertools
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pretok.documents import offsets_of, steps
from pretok.tokenizer.backends import Backend, Segment, Unencodable
from pretok.tokenizer.engine.definition import BPE, Definition
from pretok.tokenizer.engine.encoder import Slicing
from pretok.tokenizer.huggingface import library
from pretok.tokenizer.huggingface.library import Json
from pretok.tokenizer.huggingface.recognition import NFC, recognise
from pretok.tokenizer.vocabulary import byte_alphabet

# The library takes up to 200 bytes of memory for each character, so it gets a long document in parts.
PART_CHARACTERS = 1 << 17
MOST_CHARACTERS = 1 << 21  # that it gets at once, where a document cannot be divided
CONTEXT = 1 << 10
SPLIT_AT_SPACES = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "Metaspace", "ByteLevel", "Split")
BETWEEN_WORDS = re.compile(r"(?<=\S)\s")


class Contents(msgspec.Struct):
    """What is known once a tokenizer.json has been read. That is slow, so this is kept in the cache."""

    sha256: str
    amendments: Json  # sections of the file that the folder's other files change
    added_tokens: dict[str, int]
    definition: Definition | str  # or why the engine cannot run it


@dataclass
class HuggingFace(Backend):
    data: bytes = field(repr=False)  # tokenizer.json
    contents: Contents

    @property
    def version(self) -> str:
        return f"tokenizers {library.VERSION}"

    @property
    def sha256(self) -> str:
        return self.contents.sha256

    @functools.cached_property
    def file(self) -> Json:
        return library.parse(self.data) | self.contents.amendments

    @functools.cached_property
    def loaded(self) -> Any:
        return library.load(self.file)

    def for_engine(self) -> Definition | str:
        return self.contents.definition

    def bpe(self) -> BPE:
        return recognise(self.file, self.contents.added_tokens)[1]

    def matches(self, regex: str, text: str) -> str:
        return library.bytes_left(library.probe(None, library.keeping(regex)), text).decode()

    def digits(self, text: str) -> str:
        """With each character twice in a row, only digits end up alone."""
        probe = library.probe(None, {"type": "Digits", "individual_digits": True}, library.keeping(r"\A.\z"))
        return library.bytes_left(probe, "".join(char * 2 for char in text)).decode()

    @functools.cached_property
    def _normalizer(self) -> Any:
        return library.probe(NFC)

    def nfc(self, text: bytes) -> bytes:
        return library.bytes_left(self._normalizer, text.decode())

    def identity(self) -> dict[str, Any]:
        return {"vocabulary_sha256": self.sha256, "pattern": None, "library": self.version}

    def tokens(self) -> dict[int, bytes]:
        added = {id_: name for name, id_ in self.contents.added_tokens.items()}
        byte_level = b"ByteLevel" in msgspec.json.encode(self.file.get("decoder"))
        as_latin = {ord(char): byte for byte, char in byte_alphabet().items()}

        def text_of(name: str) -> bytes:
            if byte_level:
                return name.translate(as_latin).encode("latin-1", "replace")
            return bytes.fromhex(name[3:5]) if re.fullmatch("<0x..>", name) else name.replace("▁", " ").encode()

        ordinary = {id_: text_of(name) for name, id_ in self.loaded.get_vocab().items() if id_ not in added}
        plain = {token["content"] for token in self.file["added_tokens"] if not token["special"]}
        return ordinary | {
            id_: name.encode() if byte_level else text_of(name) for id_, name in added.items() if name in plain
        }

    @functools.cached_property
    def _variants(self) -> dict[frozenset[int], Any]:
        return {}

    def _allowing(self, allowed: frozenset[int]) -> Any:
        """The library's tokenizer, which can find no special tokens in text but these."""
        if (variant := self._variants.get(allowed)) is not None:
            return variant
        ids, model = self.contents.added_tokens, self.file["model"]
        added = [
            token | {"special": token["special"] and ids.get(token["content"]) not in allowed}
            for token in self.file["added_tokens"]
        ]
        if is_unigram := bytes(memoryview(model["vocab"])[:1]) == b"[":
            # It holds its special tokens as pieces too, so they get names that no text spells.
            names = {token["content"]: token["content"] + uuid.uuid4().hex for token in added if token["special"]}
            added = [token | {"content": names.get(token["content"], token["content"])} for token in added]
            model = model | {
                "vocab": [(names.get(name, name), score) for name, score in msgspec.json.decode(model["vocab"])]
            }
        changes = {"added_tokens": added, "model": model, "post_processor": None}
        variant = library.load(self.file | changes) if allowed or is_unigram else self.loaded
        self._variants = {allowed: variant}
        return variant

    def encode_segments(self, texts: list[str], allowed: frozenset[int]) -> list[Any]:
        offsets, loaded = offsets_of(np.array(list(map(len, texts)), np.int64)), self._allowing(allowed)
        return [
            ids
            for first, last in steps(offsets, 4 * PART_CHARACTERS)
            for ids in library.encode(loaded, texts[first:last])
        ]

    def segments(self, text: str, slicing: Slicing, allowed: frozenset[int]) -> Iterator[Segment]:
        for each in super().segments(text, slicing, allowed):
            yield from (
                self._parts(each, allowed) if isinstance(each, str) and len(each) > MOST_CHARACTERS // 4 else [each]
            )

    def _parts(self, text: str, allowed: frozenset[int]) -> Iterator[str]:
        """Divide a text between two words, where the pre-tokenizer splits it and the library confirms it."""
        splitting = (
            part for part in library.parts_of(self.file.get("pre_tokenizer")) if part["type"] in SPLIT_AT_SPACES
        )
        can_divide = any(part.get("split", True) and part.get("use_regex", True) for part in splitting)
        start = 0
        while can_divide and len(text) - start > 2 * PART_CHARACTERS:
            spaces = (found.start() for found in BETWEEN_WORDS.finditer(text, start + PART_CHARACTERS))
            for at in itertools.islice(spaces, 64):
                left, right = text[at - CONTEXT : at], text[at : at + CONTEXT]
                *apart, whole = map(list, library.encode(self._allowing(allowed), [left, right, left + right]))
                if at - start <= MOST_CHARACTERS and apart[0] + apart[1] == whole:
                    break
            else:
                break
            yield text[start:at]
            start = at
        if len(text) - start > MOST_CHARACTERS:
            raise Unencodable(
                f"the tokenizers library would have to take over {MOST_CHARACTERS:,} characters at once, which is"
                " the limit for its memory; divide the document"
            )
        yield text[start:]

    def decode(self, ids: NDArray[Any]) -> str | None:
        if (self.file.get("decoder") or {}).get("type") == "ByteLevel":
            return None
        return str(self.loaded.decode(ids.tolist(), skip_special_tokens=False))
