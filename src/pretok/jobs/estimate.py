"""Estimates a job's tokens, disk and time from a sample of its input, encoded in this process."""

import itertools
import time
from collections import Counter
from typing import NamedTuple

from pretok.config import usable_cpus
from pretok.documents import Documents
from pretok.errors import PretokError
from pretok.pipeline.job import EncodedRecords, Job
from pretok.pipeline.ledger import NOTHING_TRAINED
from pretok.pipeline.trial import first_bad, sample
from pretok.pipeline.work.receipts import Fate
from pretok.shards import formats
from pretok.sources.files import File
from pretok.sources.tasks import plan_tasks

STRATA = 24  # stretches of the input, each sampled from its start
SAMPLE_BYTES = 96 << 20
SAMPLE_SECONDS = 12.0
WRITING = 1.3  # time with assembling and writing, over that of reading and encoding, on the benchmark's corpus


class Estimate(NamedTuple):
    sampled_bytes: int
    documents: float
    tokens: float
    shards: int
    disk: float
    peak_disk: float
    seconds: float
    workers: int
    is_whole: bool  # False if some input does not tell its size
    example: Documents | None  # the first one


def estimate(job: Job, files: list[File]) -> Estimate:
    config, tasks = job.config, list(plan_tasks(files))
    extents = [extent for task in tasks for extent in task.extents]
    total = sum(extent.size for extent in extents)
    before = itertools.accumulate((extent.size for extent in extents), initial=0)
    keyed = itertools.groupby(
        zip(extents, before, strict=False),
        lambda item: (item[0].file.source, item[1] * STRATA // max(total, 1)),
    )
    strata = [[extent for extent, _ in group] for _, group in keyed]
    whole: Counter[str] = Counter()
    sampled = covered = taken = untrained = 0
    example = None
    for stratum in strata:
        found: Counter[str] = Counter()
        start, stored = time.perf_counter(), 0.0
        for extent, batch, encoded in sample(job, stratum):
            if encoded.splits and not example:
                example = next(iter(encoded.splits.values()))[:1]
                _check_first_document(encoded, config.max_tokens)
            found.update(text=int(encoded.sizes.sum()), documents=sum(map(len, encoded.splits.values())))
            found.update(tokens=sum(len(documents.ids) for documents in encoded.splits.values()))
            untrained += bool((encoded.fates & int(Fate.UNTRAINED)).any())
            stored += batch.stored
            beyond_cut = config.max_tokens and whole["tokens"] + found["tokens"] > config.max_tokens
            if batch.bad and config.on_error == "fail" and not beyond_cut:
                raise PretokError(first_bad(extent, batch))
            elapsed = time.perf_counter() - start
            if beyond_cut or found["text"] * len(strata) > SAMPLE_BYTES or elapsed * len(strata) > SAMPLE_SECONDS:
                break
        sampled, size = sampled + found["text"], sum(extent.size for extent in stratum)
        found["microseconds"] = round((time.perf_counter() - start) * 1e6)
        taken += size
        if stored:  # A stretch within one large row group has no records of its own.
            whole.update({name: round(value * size / stored) for name, value in found.items()})
            covered += size
        if config.max_tokens and whole["tokens"] * (1 - config.validation) > config.max_tokens:
            break
    if not sampled:
        raise PretokError(NOTHING_TRAINED if untrained else "no tokens: every record in the sample is empty or bad")
    scale = taken / max(covered, 1)
    if config.max_tokens and whole["tokens"]:
        scale = min(scale, config.max_tokens / (1 - config.validation) / whole["tokens"])
    tokens, documents, plan = whole["tokens"] * scale, whole["documents"] * scale, job.plan
    disk = formats.BY_NAME[plan.format].disk_bytes(tokens, documents, plan)
    shards = sum(
        -int(-tokens * share // config.shard_tokens) for share in (config.validation, 1 - config.validation)
    )
    workers = min(config.workers or usable_cpus(), len(tasks))
    in_flight = disk if config.shuffle else min(disk, (workers + 1) * disk / max(shards, 1))
    seconds = whole["microseconds"] / 1e6 * scale * WRITING ** (1 + config.shuffle) / workers
    known = not any(file.type in ("iterable", "streamed") or (file.is_remote and not file.size) for file in files)
    return Estimate(sampled, documents, tokens, shards, disk, disk + in_flight, seconds, workers, known, example)


def _check_first_document(encoded: EncodedRecords, max_tokens: int | None) -> None:
    if max_tokens and (train := encoded.splits.get("train")) and train.offsets[1] > max_tokens:
        raise PretokError("no tokens: the first document is longer than max_tokens")
