"""Small batches, of one file or of several, joined into ones that are worth encoding."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from pretok import tables
from pretok.documents import Texts
from pretok.sources import streams
from pretok.sources.files import Records
from pretok.sources.kernels import joined


def join_small(batches: Iterable[tuple[int, Records]]) -> Iterator[Records]:
    """Each batch comes with the number of its extent. What was read before an error is given before it."""
    pending: list[Records] = []
    total, usual = 0, streams.BATCH_BYTES
    try:
        for extent, batch in batches:
            batch.extents = [extent] * len(batch.values)
            size = batch.values.size + 32 * len(batch.values) if isinstance(batch.values, Texts) else usual
            size += 0 if batch.kept is None else batch.kept.nbytes
            is_large = size >= usual // 4
            if pending and (is_large or total >= usual or batch.unit != pending[0].unit):
                whole, pending, total = _join(pending), [], 0
                yield whole
            if is_large:
                yield batch
            else:
                pending.append(batch)
                total += size
    except Exception:
        if pending:
            yield _join(pending)
        raise
    if pending:
        yield _join(pending)


def _join(batches: list[Records]) -> Records:
    if len(batches) == 1:
        return batches[0]
    starts = itertools.accumulate((len(batch.values) for batch in batches), initial=0)
    placed = list(zip(starts, batches, strict=False))
    filtered = [batch.filtered for batch in batches if batch.filtered is not None]
    kept = [batch.kept for batch in batches if batch.kept is not None]
    return Records(
        joined([batch.values for batch in batches]),
        list(itertools.chain.from_iterable(batch.places for batch in batches)),
        batches[-1].end,
        sum(batch.stored for batch in batches),
        batches[0].unit,
        bad={start + row: cause for start, batch in placed for row, cause in batch.bad.items()},
        repaired=[start + row for start, batch in placed for row in batch.repaired],
        extents=list(itertools.chain.from_iterable(batch.extents for batch in batches)),
        filtered=np.concatenate(filtered) if filtered else None,
        kept=tables.join(kept) if kept else None,
    )
