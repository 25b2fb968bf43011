"""A preset's built-in chat format. Structure is inserted as ids, so content never becomes a control token."""

import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.config import ChatConfig
from pretok.documents import LOSS_MASK, Documents, Texts, offsets_of
from pretok.tokenizer.chat.encoder import Batch, ChatEncoder, TextEncoder
from pretok.tokenizer.chat.messages import ROLES, Chat, Message

# A message's content, the index of the ids before it (those after it come next), and whether it is trained.
Turn = tuple[str, int, bool]


class BuiltIn(ChatEncoder[list[Turn]]):
    for_template = False

    def __init__(self, tokenizer: TextEncoder, config: ChatConfig, bos: int | None, eos: int | None) -> None:
        super().__init__(tokenizer, config, eos)
        assert tokenizer.rules.chat
        self.format = tokenizer.rules.chat
        self.frames: list[list[int]] = [[] if marker is None else [marker] for marker in (bos, eos)]
        self.known: dict[tuple[Any, ...], int] = {}
        self.adding = threading.Lock()

    def _parse(self, chat: Chat, trained: list[bool]) -> list[Turn]:
        turns: list[Turn] = []
        strip = self.format.strip_content
        for message, is_trained in zip(chat.messages, trained, strict=True):
            kind = message.role, message.ipython, message.eot
            frame = self.known.get(kind) or self.known.setdefault(kind, self._add_frame(message))
            turns.append((message.content.strip() if strip else message.content, frame, is_trained))
        return turns

    def _add_frame(self, message: Message) -> int:
        """Add the ids before and after such a message, and return their index."""
        special, role, ends_turn = self.tokenizer.special_tokens, message.role, True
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
        with self.adding:
            self.frames += head, tail
            return len(self.frames) - 2

    def _encode(self, conversations: Sequence[list[Turn]]) -> Batch:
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
        notes, joined = np.bitwise_or.reduceat(notes, firsts[:-1]), Texts(texts.data, texts.offsets[firsts])
        return Batch(documents, notes, joined, np.zeros(len(documents), np.bool_), {})

    def _encode_one(self, conversation: list[Turn]) -> Documents:
        return self._in_order(conversation, self.tokenizer.encode)

    def _reference_ids(self, conversation: list[Turn]) -> list[int]:
        return list(self._in_order(conversation, self.tokenizer.encode_reference).ids.tolist())

    def _in_order(self, turns: list[Turn], encode: Callable[[str], NDArray[np.uint32]]) -> Documents:
        """The obvious way, message by message. For one conversation, it is also the faster one."""
        pieces: list[Any] = [self.frames[0]]
        trained = [False]
        for content, frame, is_trained in turns:
            pieces += self.frames[frame], encode(content), self.frames[frame + 1]
            trained += [is_trained] * 3
        row = Documents.from_lists([*pieces, self.frames[1]])
        mask = np.array([*trained, False], np.uint8).repeat(row.lengths)
        return Documents(row.ids, row.offsets[[0, -1]], {LOSS_MASK: mask})


TEMPLATE = """\
{%- if tools %}{{ raise_exception('This format has no place for tools') }}{% endif %}
{{- BOS }}
{%- for message in messages %}
    {%- if message.tool_calls %}{{ raise_exception('This format has no place for tool calls') }}{% endif %}
    {%- set role = ROLES.get(message.role, message.role) %}
    {%- set ends_turn = message.eot if message.eot is boolean else role != 'tool' or TOOL_ENDS_TURN %}
    {{- BEFORE_ROLE + (TOOL_ROLE if role == 'tool' else role) + AFTER_ROLE }}
    {{- PYTHON_TAG if message.ipython else '' }}
    {{- message.content | trim if STRIP_CONTENT else message.content }}
    {{- END_OF_TURN if ends_turn else END_OF_MESSAGE }}
{%- endfor %}
{{- BEFORE_ROLE + 'assistant' + AFTER_ROLE if add_generation_prompt else EOS }}
"""


def as_template(tokenizer: TextEncoder) -> str:
    """The format as a chat template, for serving a model that was trained on it."""
    rules, format = tokenizer.rules, tokenizer.rules.chat
    assert format
    values = {name: "".join(value) if isinstance(value, tuple) else value for name, value in vars(format).items()}
    values |= {"bos": rules.bos if rules.adds_bos else "", "eos": rules.eos, "roles": ROLES}
    return (
        "".join(f"{{%- set {name.upper()} = {json.dumps(value)} %}}\n" for name, value in values.items()) + TEMPLATE
    )
