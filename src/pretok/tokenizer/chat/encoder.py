"""What is the same for a built-in format and for a template: which messages are trained, and `max_length`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pretok.config import ChatConfig
from pretok.documents import LOSS_MASK, Documents, Texts
from pretok.tokenizer.backends import Backend
from pretok.tokenizer.chat.messages import ROLES, Chat, read_chat, role_of
from pretok.tokenizer.engine.encoder import Encoded, Slicing
from pretok.tokenizer.presets import Rules

USUAL_ROLES = tuple(ROLES)
LAST = "last"  # in `train_on`: the assistant's last message


class TextEncoder(Protocol):
    """What chat needs of a tokenizer."""

    name: str
    rules: Rules
    special_tokens: dict[str, int]
    backend: Backend
    slicing: Slicing

    @property
    def token_texts(self) -> Texts: ...
    def encode(self, text: str) -> NDArray[np.uint32]: ...
    def encode_reference(self, text: str, allowed_special: Literal["all"] = ...) -> NDArray[np.uint32]: ...
    def encode_texts(self, batches: Sequence[Texts], *, allowed: frozenset[int] = ...) -> Encoded: ...


class Batch(NamedTuple):
    """Some conversations at their full length."""

    documents: Documents
    notes: NDArray[np.uint8]  # the tokenizer's, on any of its messages
    texts: Texts  # each conversation's contents, joined
    drops_reasoning: NDArray[np.bool_]
    bad: dict[int, str]  # those whose ids are not to be used, with the cause


class EncodedChat(NamedTuple):
    """The conversations that are neither empty nor bad."""

    rows: NDArray[np.int64]
    documents: Documents
    notes: NDArray[np.uint8]
    texts: Texts
    drops_reasoning: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    trained: NDArray[np.uint32]  # how many tokens


class ChatEncoder[Parsed](ABC):
    for_template: ClassVar[bool]
    usual = frozenset(ROLES.values())

    def __init__(self, tokenizer: TextEncoder, config: ChatConfig, eos: int | None) -> None:
        self.tokenizer, self.config, self.eos = tokenizer, config, eos
        named = {role_of(name) for names in config.train_on for name in names.split(",")}
        self.trained_roles, self.trains_last = named - {LAST}, LAST in named
        self.by_role = dict.fromkeys(self.usual, False) | dict.fromkeys(self.trained_roles, True)

    @abstractmethod
    def _parse(self, chat: Chat, trained: list[bool]) -> Parsed:
        """All that is done for each conversation on its own. `trained` has a flag for each message."""

    @abstractmethod
    def _encode(self, conversations: Sequence[Parsed]) -> Batch: ...

    @abstractmethod
    def _reference_ids(self, conversation: Parsed) -> list[int]:
        """With none of our compiled code."""

    def _encode_one(self, conversation: Parsed) -> Documents:
        batch = self._encode([conversation])
        if batch.bad:
            raise ValueError(batch.bad[0])
        return batch.documents

    def parse(self, conversation: Any) -> Parsed | None:
        """Take a conversation as `read_chat` does. None if it is empty; a ValueError says what is wrong."""
        if conversation is None or not (chat := read_chat(conversation, self.for_template)).messages:
            return None
        messages, by_role = chat.messages, self.by_role
        trained: list[Any] = [by_role.get(each.role) if each.trained is None else each.trained for each in messages]
        if None in trained:
            index = trained.index(None)
            raise ValueError(
                f"message {index + 1} has the unknown role {messages[index].role[:40]!r}; rename it to system,"
                " user, assistant or tool, or keep it by naming it in `chat.train_on` or setting its `masked`"
            )
        if self.trains_last:
            for index in [index for index, message in enumerate(messages) if message.role == "assistant"][-1:]:
                trained[index] = messages[index].trained is not False
        return self._parse(chat, trained)

    def encode(self, conversations: Sequence[Any], bad: dict[int, str]) -> EncodedChat:
        """Adds to `bad` the cause for each conversation that is refused."""
        parsed = {}
        for row, conversation in enumerate(conversations):
            try:
                if (one := self.parse(conversation)) is not None:
                    parsed[row] = one
            except ValueError as error:
                bad[row] = str(error)
        while (batch := self._encode(list(parsed.values()))).bad:
            rows = list(parsed)
            for index, cause in batch.bad.items():
                bad[rows[index]] = cause
                del parsed[rows[index]]
        documents, truncated = self._truncate(batch.documents)
        trained, has_ids = np.zeros(len(documents), np.uint32), documents.lengths > 0
        trained[has_ids] = np.add.reduceat(
            documents.per_token[LOSS_MASK], documents.offsets[:-1][has_ids], dtype=np.uint32
        )
        kept = np.array(list(parsed), np.int64)
        return EncodedChat(kept, documents, batch.notes, batch.texts, batch.drops_reasoning, truncated, trained)

    def encode_one(self, conversation: Any) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
        if (parsed := self.parse(conversation)) is None:
            raise ValueError("the conversation has no messages")
        documents = self._truncate(self._encode_one(parsed))[0]
        return documents.ids, documents.per_token[LOSS_MASK]

    def encode_reference(self, conversation: Any) -> list[int]:
        """One conversation's ids by the reference encoder. No ids, if a run leaves it out."""
        if not self.encode([conversation], {}).trained.any():
            return []
        parsed: Any = self.parse(conversation)
        ids = self._reference_ids(parsed)
        if len(ids) > (limit := self.config.max_length or len(ids)):
            ids = ids[:limit] if self.eos is None else [*ids[: limit - 1], self.eos]
        return ids

    def _truncate(self, documents: Documents) -> tuple[Documents, NDArray[np.bool_]]:
        limit, starts = self.config.max_length or len(documents.ids), documents.offsets[:-1]
        truncated = documents.lengths > limit
        if len(documents.ids) <= limit or not truncated.any():
            return documents, truncated
        kept = documents.between(starts, starts + np.minimum(documents.lengths, limit))
        ids, mask, last = kept.ids.copy(), kept.per_token[LOSS_MASK].copy(), kept.offsets[1:][truncated] - 1
        if self.eos is not None:
            ids[last], mask[last] = self.eos, 0
        return Documents(ids, kept.offsets, {LOSS_MASK: mask}), truncated
