"""The job of `pretok run`: texts or conversations become documents."""

import functools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pretok.config import Config, Source
from pretok.documents import Documents, Texts
from pretok.errors import PretokError, printable, suggest
from pretok.jobs.planning import describe_tokenizer, make_plan, resolve_inputs
from pretok.pipeline.job import EncodedRecords, Job
from pretok.pipeline.output import changes, ownership
from pretok.pipeline.output.replacing import staged_plan
from pretok.pipeline.work.receipts import Fate
from pretok.shards.manifest import SPLITS, Input, Manifest
from pretok.sources import reading
from pretok.sources.files import Extent, File, Records
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.backends import Unencodable
from pretok.tokenizer.chat.encoder import USUAL_ROLES, ChatEncoder
from pretok.tokenizer.chat.template import Template
from pretok.tokenizer.loading import load_tokenizer

log = logging.getLogger(__name__)


# The fates that go with the tokenizer's notes.
NOTED = np.array([0, Fate.SLICED, Fate.SPELLS_SPECIAL, Fate.SLICED | Fate.SPELLS_SPECIAL])


@dataclass
class TextJob(Job):
    sources: list[Source]
    tokenizer: Tokenizer
    template: Template | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """An iterable dataset stays in the driver: it may not pickle, and no worker reads it."""
        kept = [each.files[0].type == "iterable" for each in self.plan.inputs]
        sources = [
            replace(source, rows=None) if stays else source
            for source, stays in zip(self.sources, kept, strict=True)
        ]
        return TextJob, (
            replace(self.config, input=()),
            self.plan,
            self.output,
            self.work,
            sources,
            self.tokenizer,
            self.template,
        )

    @functools.cached_property
    def chat(self) -> ChatEncoder[Any] | None:
        options, plan = self.config.chat, self.plan
        return self.tokenizer.chat_encoder(options, self.template, plan.bos_id, plan.eos_id) if options else None

    @functools.cached_property
    def allowed(self) -> frozenset[int]:
        return self.tokenizer.allowed_ids(self.config.allowed_special or ())

    @property
    def uses_threads(self) -> bool:
        return bool(self.tokenizer.definition) and not self.config.chat

    def preload(self) -> None:
        reading.warm_up()
        self.tokenizer.encode_texts([])

    def warm_up(self) -> None:
        """Compile, build tables and check the chat format once, before any worker needs them."""
        self.preload()
        _ = self.allowed
        if self.template:
            _ = self.tokenizer.token_texts
        for role in sorted(self.chat.trained_roles.difference(USUAL_ROLES)) if self.chat else ():
            log.warning(
                "chat.train_on: %r is no usual role; unless the data has it, %s", role, suggest(role, USUAL_ROLES)
            )

    def environment(self) -> dict[str, Any]:
        return super().environment() | self.tokenizer.backend.identity()

    def amend(self, manifest: Manifest, files_read: int) -> None:
        if manifest.cut_at_max_tokens:
            (only,) = manifest.inputs
            manifest.inputs = [Input(only.source, only.commit, only.files[:files_read])]

    def read(self, extent: Extent) -> Iterator[Records]:
        return reading.read(extent, self.sources[extent.file.source], self.plan.loss_mask, bool(self.allowed))

    def encode(self, batch: Records) -> EncodedRecords:
        fates = np.full(len(batch.values), Fate.EMPTY, np.uint16)
        sizes = np.zeros(len(fates), np.uint32)
        trained = np.zeros(len(fates), np.uint32) if self.chat else None
        rows, documents, texts, facts = (
            self._texts(batch) if trained is None else self._conversations(batch, trained)
        )
        sizes[rows] = texts.lengths
        held_out = self._held_out(texts)
        fates[rows] = np.where(held_out, Fate.VALIDATION, Fate.TRAIN) | facts
        fates[batch.repaired] |= np.uint16(Fate.REPAIRED)
        if batch.filtered is not None:
            fates[batch.filtered] = Fate.FILTERED
        fates[list(batch.bad)] = Fate.BAD
        if not (kept := documents.lengths > 0).all():  # A normalizer left nothing, and there are no markers.
            fates[rows[~kept]] = Fate.EMPTY
        if trained is not None:
            kept = trained[rows] > 0
            fates[rows[~kept]], sizes[rows[~kept]] = Fate.UNTRAINED | facts[~kept], 0
        documents = documents.astype(self.plan.dtype)
        chosen = zip(SPLITS, (kept & ~held_out, kept & held_out), strict=True)
        splits = {
            name: documents if mask.all() else documents.take(np.flatnonzero(mask))
            for name, mask in chosen
            if mask.any()
        }
        return EncodedRecords(splits, fates, sizes, trained)

    def _texts(self, batch: Records) -> tuple[NDArray[Any], Documents, Texts, NDArray[Any]]:
        """The rows that have text, and for each its ids, its text and its further fate."""
        rows, texts = np.flatnonzero(batch.values.lengths), batch.values.without_empty()
        try:
            documents, notes = self.tokenizer.encode_texts(
                [texts], self.plan.bos_id, self.plan.eos_id, self.allowed
            )
        except Unencodable:
            for index, row in enumerate(rows.tolist()):
                try:
                    self.tokenizer.encode_texts([texts[index : index + 1]], allowed=self.allowed)
                except Unencodable as error:
                    batch.bad[row] = str(error)
            batch.values = batch.values.without(batch.bad)
            return self._texts(batch)
        return rows, documents, texts, NOTED[notes]

    def _conversations(
        self, batch: Records, trained: NDArray[np.uint32]
    ) -> tuple[NDArray[Any], Documents, Texts, NDArray[Any]]:
        """Like `_texts`. It also fills in how many tokens of each record are trained."""
        assert self.chat
        chat = self.chat.encode(batch.values, batch.bad)
        trained[chat.rows] = chat.trained
        facts = chat.truncated * int(Fate.TRUNCATED) | chat.drops_reasoning * int(Fate.REASONING_DROPPED)
        return chat.rows, chat.documents, chat.texts, NOTED[chat.notes] | facts

    def _held_out(self, texts: Texts) -> NDArray[np.bool_]:
        if not self.config.validation:
            return np.zeros(len(texts), np.bool_)
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))
        return hashes < np.uint64(math.floor(self.config.validation * 2**64))


def prepare(config: Config, overwrite: bool) -> tuple[TextJob, list[File]]:
    """Check and pin everything, writing nothing."""

    tokenizer = load_tokenizer(config.tokenizer, config.max_run)
    template = tokenizer.chat_template(config.chat) if config.chat else None
    plan = make_plan(config, describe_tokenizer(tokenizer, template))
    output, work = ownership.folders(config)
    try:
        ownership.check_is_ours(output)
        earlier = [] if overwrite else [staged_plan(output, plan), ownership.earlier_plan(output)]
    except OSError as error:
        raise PretokError(f"cannot read {output}: {error.strerror}") from None
    pinned = [source for each in earlier if each for source in each.inputs]
    sources, files, plan.inputs = resolve_inputs(config.input, pinned)
    for index, source in enumerate(sources):
        reading.check_fields(source, [file for file in files if file.source == index], bool(config.chat))
    begun = next(filter(None, earlier), plan)
    if template and template.date and not changes.in_settings(begun, plan):
        template = template._replace(date=begun.tokenizer["chat_date"])
        plan.tokenizer |= template.identity()
    job = TextJob(config, plan, output, work, sources, tokenizer, template)
    names = {id_: f"{printable(name)} ({id_})" for name, id_ in tokenizer.special_tokens.items()}
    bos, eos = ("none" if id_ is None else names[id_] for id_ in (plan.bos_id, plan.eos_id))
    log.info("Tokenizer %s; bos: %s; eos: %s", printable(tokenizer.name), bos, eos)
    job.warm_up()
    return job, files
