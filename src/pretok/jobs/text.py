"""Texts or conversations become documents."""

import functools
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretok.config import ChatConfig
from pretok.documents import Documents, Texts
from pretok.errors import suggest
from pretok.pipeline.work.receipts import Fate
from pretok.sources.files import Records
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.backends import Unencodable
from pretok.tokenizer.chat.encoder import USUAL_ROLES, ChatEncoder
from pretok.tokenizer.chat.template import Template

log = logging.getLogger(__name__)
# The fates that go with the tokenizer's notes.
NOTED = np.array([0, Fate.SLICED, Fate.SPELLS_SPECIAL, Fate.SLICED | Fate.SPELLS_SPECIAL])


class RecordDocuments(NamedTuple):
    """The records of a batch that have a document. All fields have an entry for each of those."""

    rows: NDArray[Any]
    documents: Documents
    texts: Texts  # what the choice of a split depends on
    sizes: NDArray[Any]  # bytes of text
    facts: NDArray[Any]  # further bits of its fate
    trained: NDArray[Any] | None = None  # tokens, where there is a loss mask


@dataclass
class TextEncoder:
    tokenizer: Tokenizer
    template: Template | None
    options: ChatConfig | None
    allowed_special: str | tuple[str, ...] | None
    bos_id: int | None
    eos_id: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what the properties have cached."""
        return TextEncoder, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @functools.cached_property
    def chat(self) -> ChatEncoder[Any] | None:
        options = self.options
        return self.tokenizer.chat_encoder(options, self.template, self.bos_id, self.eos_id) if options else None

    @functools.cached_property
    def allowed(self) -> frozenset[int]:
        return self.tokenizer.allowed_ids(self.allowed_special or ())

    @property
    def uses_threads(self) -> bool:
        return bool(self.tokenizer.definition) and not self.options

    def preload(self) -> None:
        self.tokenizer.encode_texts([])

    def check(self) -> None:
        """Build the tables and check the chat format once, before any worker needs them."""
        _ = self.allowed
        if self.template:
            _ = self.tokenizer.token_texts
        for role in sorted(self.chat.trained_roles.difference(USUAL_ROLES)) if self.chat else ():
            log.warning(
                "chat.train_on: %r is no usual role; unless the data has it, %s", role, suggest(role, USUAL_ROLES)
            )

    def encode(self, batch: Records) -> RecordDocuments:
        """May add to `batch.bad`."""
        if not self.chat:
            return self._texts(batch)
        chat = self.chat.encode(batch.values, batch.bad)
        facts = chat.truncated * int(Fate.TRUNCATED) | chat.drops_reasoning * int(Fate.REASONING_DROPPED)
        return RecordDocuments(
            chat.rows, chat.documents, chat.texts, chat.texts.lengths, NOTED[chat.notes] | facts, chat.trained
        )

    def _texts(self, batch: Records) -> RecordDocuments:
        rows, texts = np.flatnonzero(batch.values.lengths), batch.values.without_empty()
        try:
            documents, notes = self.tokenizer.encode_texts([texts], self.bos_id, self.eos_id, self.allowed)
        except Unencodable:
            for index, row in enumerate(rows.tolist()):
                try:
                    self.tokenizer.encode_texts([texts[index : index + 1]], allowed=self.allowed)
                except Unencodable as error:
                    batch.bad[row] = str(error)
            batch.values = batch.values.without(batch.bad)
            return self._texts(batch)
        return RecordDocuments(rows, documents, texts, texts.lengths, NOTED[notes])
