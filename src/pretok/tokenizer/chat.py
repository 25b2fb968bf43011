"""Conversations to ids and a loss mask. Structure is inserted as ids, so content never becomes a control token."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pretok.config import ChatConfig
from pretok.documents import Documents, Texts, offsets_of
from pretok.errors import ConfigError

if TYPE_CHECKING:
    from pretok.tokenizer.api import Tokenizer

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
USUAL_ROLES = ("system", "user", "assistant", "tool", "ipython", *SHAREGPT_ROLES)


class Message(msgspec.Struct, gc=False):
    """A message in either spelling. Parquet gives a null for each key that only other messages have."""

    role: str | None = None
    content: str | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    value: str | None = None
    masked: bool | None = None
    ipython: bool | None = None
    eot: bool | None = None


# A message's content, the index of the ids before it (those after it come next), and whether it is trained.
Turn = tuple[str, int, bool]


class EncodedChat(NamedTuple):
    documents: Documents
    sliced: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    untrained: NDArray[np.bool_]
    texts: Texts  # each conversation's contents, joined


class ChatEncoder:
    def __init__(self, tokenizer: "Tokenizer", config: ChatConfig, bos: int | None, eos: int | None) -> None:
        if not tokenizer.rules.chat:
            raise ConfigError(f"chat: {tokenizer.name} has no chat format; the Llama presets and zhinao have one")
        self.tokenizer, self.format, self.config, self.eos = tokenizer, tokenizer.rules.chat, config, eos
        self.frames: list[list[int]] = [[] if marker is None else [marker] for marker in (bos, eos)]
        names = (name.strip() for names in config.train_on for name in names.split(","))
        self.trained_roles = {role for name in names for role in (name, SHAREGPT_ROLES.get(name, name))}
        self.known: dict[tuple[Any, ...], tuple[int, bool]] = {}

    def parse(self, messages: Any) -> list[Turn]:
        """Check a conversation. A ValueError says what is wrong."""
        try:
            checked = msgspec.convert(messages, list[Message])
        except msgspec.ValidationError as error:
            raise ValueError(f"not a list of messages: {error}") from None
        turns: list[Turn] = []
        strip = self.format.strip_content
        for message in checked:
            kind = message.role, message.sender, message.ipython, message.eot
            frame, trained = self.known.get(kind) or self.known.setdefault(kind, self._add_frame(message))
            if (content := message.value if message.content is None else message.content) is None:
                raise ValueError(f"message {len(turns) + 1} has no content")
            masked = message.masked
            turns.append((content.strip() if strip else content, frame, trained if masked is None else not masked))
        return turns

    def _add_frame(self, message: Message) -> tuple[int, bool]:
        """Add the ids before and after such a message. Returns their index, and whether its role is trained."""
        special, sender = self.tokenizer.special_tokens, (message.sender or "").strip()
        if not (role := (message.role or "").strip() or SHAREGPT_ROLES.get(sender, sender)):
            raise ValueError("a message has no role")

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
        tail = (
            needed(self.format.end_of_message, "eot: false")
            if message.eot is False
            else ids(*self.format.end_of_turn)
        )
        self.frames += head, tail
        return len(self.frames) - 2, role in self.trained_roles

    def encode(self, conversations: Sequence[Sequence[Turn]]) -> EncodedChat:
        turns = [turn for conversation in conversations for turn in conversation]
        texts = Texts.from_strings([turn[0] for turn in turns])
        frames = np.array([turn[1] for turn in turns], np.int64)
        trained = np.array([turn[2] for turn in turns], np.uint8)
        contents, sliced = self.tokenizer.encode_texts([texts])
        firsts = offsets_of(np.array(list(map(len, conversations)), np.int64))  # each conversation's first turn

        # A conversation is a row of pieces from one pool: bos, three for each message, and eos.
        pool = Documents.join([Documents.from_lists(self.frames), contents])
        pieces = np.column_stack([frames, len(self.frames) + np.arange(len(turns)), frames + 1]).ravel()
        edges = 3 * np.column_stack([firsts[:-1], firsts[1:]]).ravel()
        row = pool.take(np.insert(pieces, edges, np.tile([0, 1], len(conversations))))
        mask = np.repeat(np.insert(np.repeat(trained, 3), edges, 0), row.lengths)
        documents = Documents(row.ids, row.offsets[3 * firsts + 2 * np.arange(len(firsts))], mask)

        truncated = documents.lengths > (self.config.max_length or len(documents.ids))
        if truncated.any():
            documents = self._truncate(documents, truncated)
        assert documents.mask is not None
        untrained = np.ones(len(documents), np.bool_)
        if len(documents):
            untrained = np.maximum.reduceat(documents.mask, documents.offsets[:-1]) == 0
        any_sliced = np.diff(offsets_of(sliced)[firsts]) > 0
        return EncodedChat(documents, any_sliced, truncated, untrained, Texts(texts.data, texts.offsets[firsts]))

    def encode_one(self, turns: Sequence[Turn], encode: Callable[[str], NDArray[np.uint32]]) -> Documents:
        """The obvious way, message by message. For one conversation, it is also the faster one."""
        pieces: list[Any] = [self.frames[0]]
        trained = [False]
        for content, frame, is_trained in turns:
            pieces += self.frames[frame], encode(content), self.frames[frame + 1]
            trained += [is_trained] * 3
        row = Documents.from_lists([*pieces, self.frames[1]])
        mask = np.array([*trained, False], np.uint8).repeat(row.lengths)
        whole = Documents(row.ids, row.offsets[[0, -1]], mask)
        fits = len(mask) <= (self.config.max_length or len(mask))
        return whole if fits else self._truncate(whole, np.array([True]))

    def encode_reference(self, messages: Any) -> list[int]:
        """One conversation's ids by the reference encoder. No ids, if it is empty or bad."""
        try:
            turns = self.parse(messages)
        except ValueError:
            return []
        return list(self.encode_one(turns, self.tokenizer.encode_reference).ids.tolist()) if turns else []

    def _truncate(self, documents: Documents, truncated: NDArray[np.bool_]) -> Documents:
        starts = documents.offsets[:-1]
        kept = documents.between(starts, starts + np.minimum(documents.lengths, self.config.max_length or 0))
        assert kept.mask is not None
        ids, mask, last = kept.ids.copy(), kept.mask.copy(), kept.offsets[1:][truncated] - 1
        if self.eos is not None:
            ids[last], mask[last] = self.eos, 0
        return Documents(ids, kept.offsets, mask)
