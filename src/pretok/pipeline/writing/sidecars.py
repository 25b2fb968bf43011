"""Gives the metadata of all shards the same columns and types, so that pandas and DuckDB read it as one table.

These are known only at the end: a field may be null for the first million records, or an integer until it is not.
"""

import logging
from collections.abc import Sequence

import pyarrow as pa

from pretok import tables
from pretok.executors.scheduler import Scheduler, mostly_waits
from pretok.pipeline.job import Job
from pretok.pipeline.work import names
from pretok.shards import metadata
from pretok.shards.manifest import Split, Stored

log = logging.getLogger(__name__)


@mostly_waits
def conform(job: Job, path: str, schema: pa.Schema | None) -> tuple[Stored, pa.Schema]:
    if schema:
        metadata.write(job.output, path, tables.conform(metadata.parse(job.output.map(path)).read(), schema))
    return metadata.describe(job.output, path)


def make_alike(job: Job, scheduler: Scheduler, splits: dict[str, Split], older: Sequence[pa.Schema]) -> None:
    """`older` are the schemas of shards that are not to be changed."""
    shards = {
        names.shard(name, number): shard
        for name, split in splits.items()
        for number, shard in enumerate(split.shards)
    }
    schemas: dict[str, pa.Schema] = {}
    unlike, wanted = list(shards), None
    while unlike:
        calls = ((shards[name].sidecars[-1].path, wanted) for name in unlike)
        for name, (stored, schemas[name]) in zip(unlike, scheduler.map(conform, calls), strict=True):
            if stored != (shard := shards[name]).sidecars[-1]:
                shard.sidecars[-1] = stored
                job.work.save(name, shard, durable=True)
        common = metadata.in_order(tables.common_schema([*older, *schemas.values()]))
        unlike, wanted = [name for name in shards if schemas[name] != common != wanted], common
    if any(schema != wanted for schema in older if shards):
        log.warning("The new metadata has more columns than the old, or wider ones. In DuckDB, set union_by_name.")
