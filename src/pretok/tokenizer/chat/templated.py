"""Conversations to ids and a loss mask, by a chat template."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pretok.config import ChatConfig
from pretok.documents import LOSS_MASK, Documents, Texts, offsets_of, repair
from pretok.errors import ConfigError, suggest
from pretok.tokenizer.backends import Unencodable
from pretok.tokenizer.chat.dialect import Dialect
from pretok.tokenizer.chat.encoder import Batch, ChatEncoder, TextEncoder
from pretok.tokenizer.chat.guarding import GUARD, Guard
from pretok.tokenizer.chat.layout import lay_out
from pretok.tokenizer.chat.masks import loss_mask
from pretok.tokenizer.chat.messages import Chat
from pretok.tokenizer.chat.sandbox import Program
from pretok.tokenizer.chat.template import Template
from pretok.tokenizer.engine.layout import SPELLS_SPECIAL

REWRITES = (
    lambda text: text,
    lambda text: text.replace("▁".encode(), b" "),
    lambda text: unicodedata.normalize("NFC", text.decode()).encode(),
)


class Parsed(NamedTuple):
    pieces: list[str]  # untrained and trained in turn
    guarded: str | None  # the whole text, if a message spells a special token
    contents: str
    drops_reasoning: bool


class Templated(ChatEncoder[Parsed]):
    for_template = True

    def __init__(
        self, tokenizer: TextEncoder, config: ChatConfig, bos: int | None, eos: int | None, template: Template
    ) -> None:
        super().__init__(tokenizer, config, eos)
        names = {id_: name for name, id_ in tokenizer.special_tokens.items()}
        self.markers = ["" if id_ is None else names[id_] for id_ in (bos, eos)]
        self.allowed, self.guard = frozenset(names), Guard(tokenizer.backend, tokenizer.slicing)
        programs = [
            Program(each, template.variables, template.date)
            for each in (template.source, template.for_tools)
            if each
        ]
        self.dialect = functools.cache(lambda has_tools: Dialect(programs[-1 if has_tools else 0], has_tools))
        if unused := sorted(set(config.variables or ()) - (used := programs[0].names | programs[-1].names)):
            raise ConfigError(
                f"chat.variables: the template does not use {unused[0]!r}; {suggest(unused[0], sorted(used))}"
            )

    def _parse(self, chat: Chat, trained: list[bool]) -> Parsed:
        contents, others = [], list[object](chat.tools or ())
        for number, message in enumerate(chat.messages, 1):
            if message.ipython or message.eot is False:
                raise ValueError(f"message {number} has `ipython` or `eot`, which only built-in formats can honour")
            contents.append(message.content)
            rest = message.calls, message.reasoning, message.name, message.call_id
            if any(rest) or message.role not in self.usual:
                others.append((message.role, rest))
        joined = "".join(contents)
        is_guarded = self.guard.is_needed(joined) or (others and self.guard.is_needed(str(others)))
        dialect = self.dialect(bool(chat.tools))
        pieces, drops = lay_out(dialect, self._guarded(chat) if is_guarded else chat, trained, *self.markers)
        if is_guarded:
            return Parsed([piece.replace(GUARD, "") for piece in pieces], "".join(pieces), joined, drops)
        return Parsed(pieces, None, joined, drops)

    def _guarded(self, chat: Chat) -> Chat:
        guarded: Chat = self.guard.guarded(chat)
        for message in guarded.messages:
            if GUARD in message.content:  # A spelling may run from one part into the next.
                message.parts = None
        return guarded

    def _encode(self, conversations: Sequence[Parsed]) -> Batch:
        pieces = Texts.from_strings([piece for each in conversations for piece in each.pieces])
        firsts = offsets_of(np.array([len(each.pieces) for each in conversations], np.int64))
        texts, bad = Texts(pieces.data, pieces.offsets[firsts]), {}
        apart = [index for index, each in enumerate(conversations) if each.guarded is not None]
        try:
            documents, notes = self.tokenizer.encode_texts(
                [texts.without(apart) if apart else texts], allowed=self.allowed
            )
        except Unencodable:
            apart, notes = list(range(len(texts))), np.zeros(len(texts), np.uint8)
            documents = Documents.from_lists([])
        if apart:
            order, singly = np.arange(len(texts)), []
            for index in apart:
                notes[index] |= SPELLS_SPECIAL * (conversations[index].guarded is not None)
                try:
                    singly.append(self._reference_ids(conversations[index]))
                except Unencodable as error:
                    singly.append([])
                    bad[index] = str(error)
            order[apart] = len(documents) + np.arange(len(apart))
            documents = Documents.join([documents, Documents.from_lists(singly)]).take(order)
        mask, unmatched = loss_mask(documents, pieces, firsts, self.tokenizer.token_texts, REWRITES)
        cause = "the tokenizer changes or drops some of this text, so it is not certain which tokens to train"
        return Batch(
            Documents(documents.ids, documents.offsets, {LOSS_MASK: mask}),
            notes,
            Texts.from_strings([each.contents for each in conversations]),
            np.array([each.drops_reasoning for each in conversations], np.bool_),
            dict.fromkeys(unmatched, cause) | bad,
        )

    def _reference_ids(self, conversation: Parsed) -> list[int]:
        if conversation.guarded is not None:
            return list(self.guard.encode(conversation.guarded).tolist())
        return list(self.tokenizer.encode_reference(repair("".join(conversation.pieces)), "all").tolist())
