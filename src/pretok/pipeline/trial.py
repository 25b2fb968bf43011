"""Trying each source before the run, so that a wrong `field` shows at once and not after days."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

from pretok.errors import PretokError
from pretok.pipeline.counting.ledger import all_bad
from pretok.pipeline.job import EncodedRecords, Job
from pretok.sources.files import SHARD_TYPES, BadFile, Extent, File, Records
from pretok.sources.reading import Unreachable
from pretok.sources.tasks import plan_tasks

WHOLE_BYTES = 64 << 20  # as stored; a source up to this size is read until its first good record
PLACES = 24  # in a larger one, evenly spread
SAMPLE_BYTES = 24 << 20  # as stored, from all those places


def sample(job: Job, extents: Iterable[Extent]) -> Iterator[tuple[Extent, Records, EncodedRecords]]:
    for extent in extents:
        try:
            for batch in job.read(extent):
                yield extent, batch, job.encode(batch)
        except BadFile as error:
            raise PretokError(_describe(extent, str(error), error.place, error.unit)) from None
        except Unreachable as error:
            raise Unreachable(f"{extent.file.name}: {error}") from None


def _describe(extent: Extent, cause: str, place: int | None, unit: str) -> str:
    where = f", {unit} {place}" + (f" after byte {extent.start}" if extent.start else "") if place else ""
    return f"{extent.file.name}{where}: {cause}"


def first_bad(extent: Extent, batch: Records) -> str:
    return _describe(extent, batch.bad[min(batch.bad)], batch.places[min(batch.bad)], batch.unit)


def try_each_source(job: Job, files: list[File]) -> None:
    """Refuse a source that shows bad records and no good one. The ledger makes sure, at each source's end."""
    for _, group in itertools.groupby(files, lambda file: file.source):
        if (own := list(group))[0].type not in ("iterable", *SHARD_TYPES):
            with contextlib.suppress(Unreachable):  # The run tries again, and says so if that fails.
                _try_source(job, own)


def _try_source(job: Job, files: list[File]) -> None:
    is_small = sum(file.size for file in files) <= WHOLE_BYTES and all(f.size or not f.is_remote for f in files)
    extents = (extent for task in plan_tasks(files) for extent in task.extents)
    bad, example = 0, ""
    for extent, batch, encoded in sample(job, extents) if is_small else _spread_sample(job, list(extents)):
        if encoded.splits or (batch.filtered is not None and batch.filtered.any() and not batch.bad):
            return
        if batch.bad and job.config.on_error == "fail":
            raise PretokError(first_bad(extent, batch))
        example = example or (first_bad(extent, batch) if batch.bad else "")
        bad += len(batch.bad)
    if bad:
        raise PretokError(all_bad(bad, example, "it" if is_small else "a sample of it"))


def _spread_sample(job: Job, extents: list[Extent]) -> Iterator[tuple[Extent, Records, EncodedRecords]]:
    chosen = extents[:: -(-len(extents) // PLACES)]
    for extent in chosen:
        stored = 0.0
        for found in sample(job, [extent]):
            yield found
            if (stored := stored + found[1].stored) * len(chosen) >= SAMPLE_BYTES:
                break
