"""Estimates a job's tokens, disk and time from a sample of its input, encoded in this process."""

import itertools
import math
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from pretok.config import usable_cpus
from pretok.documents import Documents
from pretok.errors import PretokError
from pretok.pipeline.counting.account import shortfall
from pretok.pipeline.counting.ledger import NOTHING_TRAINED
from pretok.pipeline.job import EncodedRecords, Job
from pretok.pipeline.trial import first_bad, sample
from pretok.pipeline.work.receipts import named_counts, tally
from pretok.shards import formats
from pretok.shards.manifest import SourceCounts
from pretok.sources.files import HELD_OUT_SHARD, SHARD_TYPES, Extent, File
from pretok.sources.tasks import plan_tasks

STRATA, FEWEST_STRATA = 24, 6  # stretches of the input, and of one source, each sampled from its start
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
    sources: list[SourceCounts]
    shortfalls: list[str]  # about the weighted sources that seem too small


def estimate(job: Job, files: list[File]) -> Estimate:
    config, plan = job.config, job.plan
    # A finished output's shard would be checked as a whole, before its first document.
    divided = [file._replace(divisible=True) if file.type in SHARD_TYPES else file for file in files]
    samples = [
        _Sample(job, index, list(own)) for index, own in itertools.groupby(divided, lambda file: file.source)
    ]
    if not any(each.found["tokens"] for each in samples):
        untrained = any(each.found["untrained"] for each in samples)
        kinds = "empty, bad or filtered" if any(each.found["filtered"] for each in samples) else "empty or bad"
        raise PretokError(NOTHING_TRAINED if untrained else f"no tokens: every record in the sample is {kinds}")
    sources = [each.counts() for each in samples]
    splits = sum(each.tokens for each in sources), sum(each.validation_tokens for each in sources)
    documents = sum(each.documents + each.validation_documents for each in sources)
    disk = formats.BY_NAME[plan.format].disk_bytes(sum(splits), documents, plan)
    shards = sum(math.ceil(tokens / config.shard_tokens) for tokens in splits)
    workers = len(list(itertools.islice(plan_tasks(files), config.workers or usable_cpus())))
    in_flight = disk if config.shuffle else min(disk, (workers + 1) * disk / max(shards, 1))
    seconds = sum(each.found["seconds"] * min(each.epochs, 1) for each in samples) * WRITING ** (1 + config.shuffle)
    known = not any(file.type in ("iterable", "streamed") or (file.is_remote and not file.size) for file in files)
    # The source that allows the fewest tokens comes first.
    short = (
        sorted(samples, key=lambda each: job.max_epochs(each.index) / each.epochs)
        if plan.is_weighted and known
        else []
    )
    return Estimate(
        sum(each.sampled for each in samples),
        documents,
        sum(splits),
        shards,
        disk,
        disk + in_flight,
        seconds / workers,
        workers,
        known,
        next((each.example for each in samples if each.example), None),
        sources,
        [problem for each in short if (problem := shortfall(job, each.index, round(each.found["train tokens"])))],
    )


class _Sample:
    """Samples one source. `found` is what all of it would give."""

    def __init__(self, job: Job, index: int, files: list[File]) -> None:
        self.job, self.index, self.sampled = job, index, 0
        self.example: Documents | None = None
        self.has_own_validation = files[0].type == HELD_OUT_SHARD
        self.found: dict[str, float] = defaultdict(float)
        extents = [extent for task in plan_tasks(files) for extent in task.extents]
        total, most = sum(extent.size for extent in extents), max(STRATA // len(job.labels), FEWEST_STRATA)
        before = itertools.accumulate((extent.size for extent in extents), initial=0)
        keyed = itertools.groupby(
            zip(extents, before, strict=False),
            lambda item: (item[0].file.type == HELD_OUT_SHARD, item[1] * most // max(total, 1)),
        )
        strata = [[extent for extent, _ in group] for _, group in keyed]
        self.limit = math.inf if job.plan.is_weighted else job.config.max_tokens or math.inf
        covered = taken = 0
        for stratum in strata:
            size = sum(extent.size for extent in stratum)
            taken += size
            covered += size * self._add(stratum, size, len(strata) * len(job.labels))
            if self.found["train tokens"] > self.limit:
                break
        for name in self.found:
            self.found[name] *= taken / covered if covered else 1
        self.part = taken / total if total else 1.0  # of the source, that `found` stands for

    def _add(self, stratum: list[Extent], size: int, strata: int) -> bool:
        """False if it has no records of its own, as within one large row group."""
        found: Counter[str] = Counter()
        start, stored = time.perf_counter(), 0.0
        for extent, batch, encoded in sample(self.job, stratum):
            if encoded.splits and not self.example:
                self.example = next(iter(encoded.splits.values()))[:1]
                _check_first_document(encoded, self.limit)
            found.update(named_counts(tally(encoded.fates)), text_bytes=int(encoded.sizes.sum()))
            for split, documents in encoded.splits.items():
                found.update({f"{split} documents": len(documents), f"{split} tokens": len(documents.ids)})
                found.update(tokens=len(documents.ids))
            stored += batch.stored
            beyond_cut = self.found["train tokens"] + found["train tokens"] > self.limit
            if batch.bad and self.job.config.on_error == "fail" and not beyond_cut:
                raise PretokError(first_bad(extent, batch))
            elapsed = time.perf_counter() - start
            if beyond_cut or found["text_bytes"] * strata > SAMPLE_BYTES or elapsed * strata > SAMPLE_SECONDS:
                break
        self.sampled += found["text_bytes"]
        for name, value in (*found.items(), ("seconds", time.perf_counter() - start)) if stored else ():
            self.found[name] += value * size / stored
        return bool(stored)

    @property
    def epochs(self) -> float:
        """How often what was found is gone through."""
        share, tokens = self.job.shares[self.index], self.found["train tokens"]
        if not (share and tokens):
            return 1.0
        return share / tokens if self.job.plan.is_weighted else min(share / tokens, 1)

    def counts(self) -> SourceCounts:
        once = {name: round(value * min(self.epochs, 1)) for name, value in self.found.items()}
        if self.has_own_validation and not self.job.plan.is_weighted:  # It comes before the cut.
            once |= {name: round(value) for name, value in self.found.items() if name.startswith("validation")}
        return SourceCounts(
            self.job.labels[self.index],
            round(self.found["train documents"] * self.epochs),
            round(self.found["train tokens"] * self.epochs),
            self.epochs * self.part,
            once.get("validation documents", 0),
            once.get("validation tokens", 0),
            {name: once.get(name, 0) for name in (*named_counts({}), "text_bytes")},
        )


def _check_first_document(encoded: EncodedRecords, max_tokens: float) -> None:
    if (train := encoded.splits.get("train")) and train.offsets[1] > max_tokens:
        raise PretokError("no tokens: the first document is longer than max_tokens")
