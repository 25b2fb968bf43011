"""Conversations to ids and a loss mask. Structure is inserted as ids, so content never becomes a control token."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pretok.config import ChatConfig
from pretok.documents import LOSS_MASK, Documents, Texts, offsets_of
from pretok.errors import ConfigError
from pretok.tokenizer.chat.messages import ROLES, Message, read_messages, role_of
from pretok.tokenizer.presets import Rules

USUAL_ROLES = tuple(ROLES)

# A message's content, the index of the ids before it (those after it come next), and whether it is trained.
Turn = tuple[str, int, bool]


class TextEncoder(Protocol):
    """What chat needs of a tokenizer."""

    name: str
    rules: Rules
    special_tokens: dict[str, int]

    def encode(self, text: str) -> NDArray[np.uint32]: ...
    def encode_reference(self, text: str) -> NDArray[np.uint32]: ...
    def encode_texts(self, batches: Sequence[Texts]) -> tuple[Documents, NDArray[np.uint8]]: ...


class EncodedChat(NamedTuple):
    documents: Documents
    notes: NDArray[np.uint8]  # the tokenizer's, on any of its messages
    truncated: NDArray[np.bool_]
    untrained: NDArray[np.bool_]
    texts: Texts  # each conversation's contents, joined


class ChatEncoder:
    def __init__(self, tokenizer: TextEncoder, config: ChatConfig, bos: int | None, eos: int | None) -> None:
        if not tokenizer.rules.chat:
            raise ConfigError(f"chat: {tokenizer.name} has no chat format; the Llama presets and zhinao have one")
        self.tokenizer, self.format, self.config, self.eos = tokenizer, tokenizer.rules.chat, config, eos
        self.frames: list[list[int]] = [[] if marker is None else [marker] for marker in (bos, eos)]
        self.trained_roles = {role_of(name) for names in config.train_on for name in names.split(",")}
        self.known: dict[tuple[Any, ...], tuple[int, bool | None]] = {}

    def parse(self, conversation: Any) -> list[Turn]:
        """Check a conversation, given as `read_messages` takes it. A ValueError says what is wrong."""
        turns: list[Turn] = []
        strip = self.format.strip_content
        for message in read_messages(conversation):
            kind = message.role, message.ipython, message.eot
            frame, trained = self.known.get(kind) or self.known.setdefault(kind, self._add_frame(message))
            if message.trained is not None:
                trained = message.trained
            elif trained is None:
                raise ValueError(
                    f"message {len(turns) + 1} has the unknown role {message.role[:40]!r}; rename it to system,"
                    " user, assistant or tool, or keep it by naming it in `chat.train_on` or setting its `masked`"
                )
            turns.append((message.content.strip() if strip else message.content, frame, trained))
        return turns

    def _add_frame(self, message: Message) -> tuple[int, bool | None]:
        """Add the ids before and after such a message.

        Returns their index, and whether its role is trained: None, if nobody can tell.
        """
        special, role, ends_turn = self.tokenizer.special_tokens, message.role, True
        trained = True if role in self.trained_roles else False if role in ROLES else None
        if role == "tool":
            role, ends_turn = self.format.tool_role, self.format.tool_ends_turn
        if message.eot is not None:
            ends_turn = message.eot

        def ids(*names: str) -> list[int]:
            return [id_ for name in names for id_ in ([special[name]] if name in special else plain(name))]

        def plain(text: str) -> list[int]:
            return list(self.tokenizer.encode(text).tolist())

        def needed(name: str, why: str) -> list[int]:
            if name not in special:
                raise ValueError(f"a message with {why} needs {name}, which {self.tokenizer.name} does not have")
            return [special[name]]

        head = (
            ids(*self.format.before_role) + plain(role) + ids(*self.format.after_role)
            if self.config.headers
            else []
        )
        if message.ipython:
            head += needed(self.format.python_tag, "ipython: true")
        tail = ids(*self.format.end_of_turn) if ends_turn else needed(self.format.end_of_message, "eot: false")
        self.frames += head, tail
        return len(self.frames) - 2, trained

    def encode(self, conversations: Sequence[Sequence[Turn]]) -> EncodedChat:
        turns = [turn for conversation in conversations for turn in conversation]
        texts = Texts.from_strings([turn[0] for turn in turns])
        frames = np.array([turn[1] for turn in turns], np.int64)
        trained = np.array([turn[2] for turn in turns], np.uint8)
        contents, notes = self.tokenizer.encode_texts([texts])
        firsts = offsets_of(np.array(list(map(len, conversations)), np.int64))  # each conversation's first turn

        # A conversation is a row of pieces from one pool: bos, three for each message, and eos.
        pool = Documents.join([Documents.from_lists(self.frames), contents])
        pieces = np.column_stack([frames, len(self.frames) + np.arange(len(turns)), frames + 1]).ravel()
        edges = 3 * np.column_stack([firsts[:-1], firsts[1:]]).ravel()
        row = pool.take(np.insert(pieces, edges, np.tile([0, 1], len(conversations))))
        mask = np.repeat(np.insert(np.repeat(trained, 3), edges, 0), row.lengths)
        documents = Documents(row.ids, row.offsets[3 * firsts + 2 * np.arange(len(firsts))], {LOSS_MASK: mask})

        truncated = documents.lengths > (self.config.max_length or len(documents.ids))
        if truncated.any():
            documents = self._truncate(documents, truncated)
        untrained = np.ones(len(documents), np.bool_)
        if len(documents):
            untrained = np.maximum.reduceat(documents.per_token[LOSS_MASK], documents.offsets[:-1]) == 0
        notes = np.bitwise_or.reduceat(notes, firsts[:-1])
        return EncodedChat(documents, notes, truncated, untrained, Texts(texts.data, texts.offsets[firsts]))

    def encode_one(self, turns: Sequence[Turn], encode: Callable[[str], NDArray[np.uint32]]) -> Documents:
        """The obvious way, message by message. For one conversation, it is also the faster one."""
        pieces: list[Any] = [self.frames[0]]
        trained = [False]
        for content, frame, is_trained in turns:
            pieces += self.frames[frame], encode(content), self.frames[frame + 1]
            trained += [is_trained] * 3
        row = Documents.from_lists([*pieces, self.frames[1]])
        mask = np.array([*trained, False], np.uint8).repeat(row.lengths)
        whole = Documents(row.ids, row.offsets[[0, -1]], {LOSS_MASK: mask})
        fits = len(mask) <= (self.config.max_length or len(mask))
        return whole if fits else self._truncate(whole, np.array([True]))

    def encode_reference(self, conversation: Any) -> list[int]:
        """One conversation's ids by the reference encoder. No ids, if it is empty or bad."""
        try:
            turns = self.parse(conversation)
        except ValueError:
            return []
        return list(self.encode_one(turns, self.tokenizer.encode_reference).ids.tolist()) if turns else []

    def _truncate(self, documents: Documents, truncated: NDArray[np.bool_]) -> Documents:
        starts = documents.offsets[:-1]
        kept = documents.between(starts, starts + np.minimum(documents.lengths, self.config.max_length or 0))
        ids, mask, last = kept.ids.copy(), kept.per_token[LOSS_MASK].copy(), kept.offsets[1:][truncated] - 1
        if self.eos is not None:
            ids[last], mask[last] = self.eos, 0
        return Documents(ids, kept.offsets, {LOSS_MASK: mask})
