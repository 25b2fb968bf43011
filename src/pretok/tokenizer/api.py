"""The tokenizer as users call it."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from pretok.config import ChatConfig, TokenizerConfig, keys
from pretok.documents import Texts, holds_text, repair, to_arrow
from pretok.errors import ConfigError, suggest
from pretok.fs.cache import cached
from pretok.tokenizer import reference
from pretok.tokenizer.backends import Backend, Tiktoken
from pretok.tokenizer.chat.built_in import BuiltIn
from pretok.tokenizer.chat.encoder import ChatEncoder
from pretok.tokenizer.chat.messages import with_fields
from pretok.tokenizer.chat.template import Template, find_template, stamps
from pretok.tokenizer.engine.encoder import Encoded, Encoder, Slicing, decode
from pretok.tokenizer.engine.layout import NO_MARKER, PADDING, SHORT_TEXT
from pretok.tokenizer.engine.native import source_hash
from pretok.tokenizer.presets import Rules

STRINGS_AT_ONCE = 256
FEW_IDS = 500
KEPT_CHATS = 8
NO_MARKERS: tuple[Any, Any] = (None, None)
NONE: frozenset[int] = frozenset()
Allowed = Literal["all"] | Collection[str]


class Tokenizer:
    """Made by `pretok.load_tokenizer`. It pickles, and threads may share it."""

    def __init__(
        self,
        name: str,
        backend: Backend,
        rules: Rules,
        vocab_size: int,
        max_run: int | None,
        config: TokenizerConfig,
    ) -> None:
        special_tokens = self.special_tokens = backend.special_tokens
        self.name, self.backend, self.rules = name, backend, rules
        self.vocab_size, self.max_run, self.config = vocab_size, max_run, config
        for key, token in (("bos_token", rules.bos), ("eos_token", rules.eos)):
            if token and token not in special_tokens:
                hint = suggest(token, special_tokens) if special_tokens else "add it to special_tokens"
                raise ConfigError(f"tokenizer.{key}: {name} has no special token {token!r}; {hint}")
        self.bos_id, self.eos_id, self.pad_id = (
            special_tokens.get(n or "") for n in (rules.bos, rules.eos, rules.pad)
        )
        self.stop_ids = [special_tokens[token] for token in (rules.eos, *rules.stops) if token]
        self.slicing: Slicing = max_run, rules.max_chunk if max_run else None
        self.definition = None if isinstance(found := backend.for_engine(), str) else found
        self._idle: list[Encoder] = []
        self._chats: dict[str, ChatEncoder[Any]] = {}  # by the options of `encode_chat`

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.name, self.backend, self.rules, self.vocab_size, self.max_run, self.config)

    def __repr__(self) -> str:
        return f"<Tokenizer {self.name}, {self.vocab_size} ids>"

    def identity(self) -> dict[str, Any]:
        """All that decides the ids of a text."""
        slicing = dict(zip(("max_run", "max_chunk"), self.slicing, strict=True))
        sizes = {"vocab_size": self.vocab_size, "special_tokens": self.special_tokens}
        return self.backend.identity() | sizes | {"slicing": slicing}

    def encode(
        self,
        text: str,
        bos: bool = False,
        eos: bool = False,
        allowed_special: Allowed = (),
    ) -> NDArray[np.uint32]:
        """The ids of one text. Text that spells a special token is ordinary text unless it is allowed."""
        if not isinstance(text, str):
            raise TypeError(f"encode takes a string, not {type(text).__name__}; for many, call encode_batch")
        before, after = self._markers(bos, eos) if bos or eos else NO_MARKERS
        allowed = self.allowed_ids(allowed_special) if allowed_special else NONE
        if self.definition and len(text) <= SHORT_TEXT:
            try:
                data = str.encode(text)
            except UnicodeEncodeError:
                return self.encode(repair(text), bos, eos, allowed_special)
            if len(data) <= SHORT_TEXT:
                encoder = self._take_encoder(allowed)
                ids = encoder.encode_short(data, before if bos else NO_MARKER, after if eos else NO_MARKER)
                self._idle.append(encoder)
                if ids is not None:
                    return ids
        return self.encode_texts([Texts.from_strings([text])], before, after, allowed)[0].ids.copy()

    def encode_batch(
        self, texts: Iterable[str] | pa.Array, bos: bool = False, eos: bool = False, allowed_special: Allowed = ()
    ) -> pa.Array:
        """The ids of each text, as an Arrow list array. An Arrow null stays a null."""
        if isinstance(texts, str | bytes):
            raise TypeError("encode_batch takes many texts; for one, call encode")
        if not isinstance(texts, pa.Array | pa.ChunkedArray):
            strings = list(texts)
            starts = range(0, len(strings), STRINGS_AT_ONCE)
            try:
                batches = [Texts.from_strings(strings[start : start + STRINGS_AT_ONCE]) for start in starts]
            except TypeError:
                at, other = next(each for each in enumerate(strings) if not isinstance(each[1], str))
                raise TypeError(f"encode_batch takes strings, but text {at} is {type(other).__name__}") from None
            return self.encode_texts(batches, *self._markers(bos, eos), self.allowed_ids(allowed_special))[
                0
            ].to_arrow()
        if not holds_text(texts.type):
            raise TypeError(f"encode_batch takes strings, not {texts.type}")
        batches = [Texts.from_arrow(chunk) for chunk in getattr(texts, "chunks", [texts])]
        for index, batch in enumerate(batches):
            for row, error in batch.invalid().items():
                raise ValueError(f"text {sum(map(len, batches[:index])) + row} is not UTF-8: {error}")
        encoded = self.encode_texts(batches, *self._markers(bos, eos), self.allowed_ids(allowed_special))[0]
        if not texts.null_count:
            return encoded.to_arrow()
        nulls = pa.chunked_array(texts.is_null()).combine_chunks()
        return pa.LargeListArray.from_arrays(to_arrow(encoded.offsets), to_arrow(encoded.ids), mask=nulls)

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_length: int | None = None,
        headers: bool = True,
        train_on: Collection[str] = ("assistant",),
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template: str | os.PathLike[str] | None = None,
        variables: Mapping[str, Any] | None = None,
        date: str | None = None,
    ) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
        """A conversation's ids, and a mask that is 1 where the model is trained. `chat` has the same options."""
        options = {"max_length": max_length, "headers": headers, "train_on": train_on}
        options |= {"template": template, "variables": variables, "date": date}  # type: ignore[dict-item]
        if not (chat := self._chats.get(key := repr([options, template and stamps(template)]))):
            config = keys.chat(options, "chat")
            assert config
            found = self.chat_template(config)
            markers = NO_MARKERS if found else (self.bos_id if self.rules.adds_bos else None, self.eos_id)
            chat = self.chat_encoder(config, found, *markers)
            self._chats = dict(list(self._chats.items())[-KEPT_CHATS:]) | {key: chat}
        return chat.encode_one(with_fields(messages, [("tools", tools)]))

    def chat_template(self, config: ChatConfig) -> Template | None:
        """None stands for a preset's built-in format."""
        return find_template(self.name, self.config, self.rules, config)

    def chat_encoder(
        self, config: ChatConfig, template: Template | None, bos: int | None, eos: int | None
    ) -> ChatEncoder[Any]:
        if not template:
            return BuiltIn(self, config, bos, eos)
        from pretok.tokenizer.chat.templated import Templated  # Importing Jinja takes time.

        return Templated(self, config, bos, eos, template)

    def encode_texts(
        self,
        batches: Sequence[Texts],
        bos: int | None = None,
        eos: int | None = None,
        allowed: frozenset[int] = NONE,
    ) -> Encoded:
        """What the other methods and the pipeline stand on. The texts must be valid UTF-8."""
        if not self.definition:
            texts = [str(text, "utf-8") for batch in batches for text in batch]
            documents, notes = self.backend.encode(texts, self.slicing, allowed)
            return documents.marked(bos, eos), notes
        encoder = self._take_encoder(allowed)
        encoded = encoder.encode(batches, bos, eos)
        self._idle.append(encoder)
        return encoded

    def _take_encoder(self, allowed: frozenset[int]) -> Encoder:
        """One for this thread alone. Give it back to `_idle`, with what its cache has learnt."""
        try:
            encoder = self._idle.pop()
        except IndexError:
            assert self.definition
            encoder = Encoder(self.definition, self.backend, self.slicing)
        if encoder.allowed != allowed:
            encoder.allow(allowed)
        return encoder

    def allowed_ids(self, names: Allowed) -> frozenset[int]:
        if names == "all":
            return self._special_ids
        try:
            return frozenset(self.special_tokens[name] for name in ([names] if isinstance(names, str) else names))
        except KeyError as error:
            hint = suggest(name := str(error.args[0]), self.special_tokens)
            raise ConfigError(f"allowed_special: {self.name} has no special token {name!r}; {hint}") from None

    @functools.cached_property
    def _special_ids(self) -> frozenset[int]:
        return frozenset(self.special_tokens.values())

    def encode_reference(self, text: str, allowed_special: Allowed = ()) -> NDArray[np.uint32]:
        """The ids by tiktoken or tokenizers, with none of our compiled code."""
        return self.backend.encode([repair(text)], self.slicing, self.allowed_ids(allowed_special))[0].ids

    def trace(self, text: str) -> list[list[list[bytes]]]:
        """For each pretoken of a text, its parts after each merge, by the slow and obvious algorithm."""
        import regex

        if not isinstance(backend := self.backend, Tiktoken):
            raise ConfigError(f"{self.name} is a Hugging Face tokenizer; only presets and rank files are traced")
        traced: list[list[list[bytes]]] = []
        with contextlib.suppress(regex.error):
            for segment in backend.segments(repair(text), self.slicing, NONE):
                if isinstance(segment, int):
                    traced.append([[self.tokens[segment]]])
                elif segment:
                    pretokens = (
                        found[0].encode()
                        for found in regex.finditer(
                            backend.pattern, segment, regex.V1 if "&&" in backend.pattern else 0
                        )
                    )
                    traced += (reference.trace(pretoken, backend.vocabulary.ranks) for pretoken in pretokens)
        if [token for steps in traced for token in steps[-1]] != self.decode_tokens(self.encode(text)):
            raise ConfigError("cannot trace this text: Python's regex package splits it otherwise than tiktoken")
        return traced

    def decode(self, ids: ArrayLike, skip_special: bool = False, stop_at_eos: bool = False) -> str:
        """The text of ids. Bytes that are no whole character become U+FFFD."""
        return str(self._decode(ids, skip_special, stop_at_eos), "utf-8", "replace")

    def decode_bytes(self, ids: ArrayLike, skip_special: bool = False, stop_at_eos: bool = False) -> bytes:
        return bytes(self._decode(ids, skip_special, stop_at_eos))

    def decode_tokens(self, ids: ArrayLike, skip_special: bool = False, stop_at_eos: bool = False) -> list[bytes]:
        return [self.tokens[id_] for id_ in self._select(ids, skip_special, stop_at_eos).tolist()]

    def id_to_token(self, id_: int) -> bytes:
        return self.decode_tokens([id_])[0]

    def token_to_id(self, token: str | bytes) -> int:
        """The id of a special token's name, or of a text that is exactly one token."""
        if isinstance(token, str) and token in self.special_tokens:
            return self.special_tokens[token]
        if (id_ := self._ids.get(token.encode() if isinstance(token, str) else token)) is None:
            raise ValueError(f"{token!r} is not a token of {self.name}")
        return id_

    @functools.cached_property
    def tokens(self) -> dict[int, bytes]:
        """The bytes of every id. A special token that stands for a text has that text."""
        return {id_: name.encode() for name, id_ in self.special_tokens.items()} | self._ordinary

    @functools.cached_property
    def _ordinary(self) -> dict[int, bytes]:
        return self.backend.tokens()

    @functools.cached_property
    def _ids(self) -> dict[bytes, int]:
        return {token: id_ for id_, token in self.tokens.items()}

    @functools.cached_property
    def token_texts(self) -> Texts:
        """`tokens` as arrays. They are cached, which spares each worker loading the library's tokenizer."""

        def make() -> bytes:
            return msgspec.msgpack.encode([self.tokens.get(id_, b"") for id_ in range(self.vocab_size)])

        key = ascii([source_hash(), self.backend.sha256, self.special_tokens, self.vocab_size])
        return Texts.from_bytes([*msgspec.msgpack.decode(cached("tokens", key, make)), bytes(PADDING)])

    @functools.cached_property
    def _is_special(self) -> NDArray[np.bool_]:
        special = np.zeros(self.vocab_size, np.bool_)
        special[[id_ for id_ in self.special_tokens.values() if id_ not in self._ordinary]] = True
        return special

    @functools.cached_property
    def _is_known(self) -> NDArray[np.bool_]:
        known = np.zeros(self.vocab_size, np.bool_)
        known[list(self.tokens)] = True
        return known

    def _markers(self, bos: bool, eos: bool) -> tuple[Any, Any]:
        for name, wanted, id_ in (("bos", bos, self.bos_id), ("eos", eos, self.eos_id)):
            if wanted and id_ is None:
                raise ConfigError(f"{self.name} has no {name} token")
        return self.bos_id if bos else None, self.eos_id if eos else None

    def _select(self, given: ArrayLike, skip_special: bool, stop_at_eos: bool) -> NDArray[Any]:
        ids = np.asarray(given.values if isinstance(given, pa.Scalar) else given)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TypeError(f"expected a flat sequence of integers, not {ids.dtype} of shape {ids.shape}")
        if not ids.size:
            return np.empty(0, np.int64)
        if stop_at_eos and (ends := np.flatnonzero(ids == self.eos_id)).size:
            ids = ids[: ends[0]]
        gapless = len(self.tokens) == self.vocab_size
        if ids.size and (
            ids.min() < 0 or ids.max() >= self.vocab_size or not (gapless or self._is_known[ids].all())
        ):
            at, unknown = next((at, id_) for at, id_ in enumerate(ids.tolist()) if id_ not in self.tokens)
            raise ValueError(f"{self.name} has no token with the id {unknown} (at position {at})")
        return ids[~self._is_special[ids]] if skip_special else ids

    def _decode(self, given: ArrayLike, skip_special: bool, stop_at_eos: bool) -> Any:
        if (
            isinstance(self.backend, Tiktoken)
            and isinstance(given, list)
            and len(given) < FEW_IDS
            and not (skip_special or stop_at_eos)
        ):
            try:  # For a few ids, this is over before NumPy has begun.
                return b"".join(map(self.tokens.__getitem__, given))
            except KeyError, TypeError:
                pass  # What is wrong is said below.
        ids = self._select(given, skip_special, stop_at_eos)
        if (text := self.backend.decode(ids)) is not None:
            return text.encode()
        return decode(ids, self.token_texts).data
