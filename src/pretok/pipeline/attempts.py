"""The calls that read a task, again if the network fails."""

import contextlib
import itertools
import time

from pretok import storage
from pretok.pipeline.job import Job
from pretok.pipeline.parts import Receipt, parts
from pretok.sources.reading import Unreachable
from pretok.sources.tasks import Task


def encode_task(job: Job, task: Task) -> list[Receipt]:
    """All of a task's receipts. Another try goes on after the last whole part."""
    for wait in storage.RETRY_WAITS:
        with contextlib.suppress(Unreachable):
            return list(parts(job, task, may_retry=True))
        time.sleep(wait)
    return list(parts(job, task))


def digest_task(job: Job, task: Task, most: int | None = None) -> list[str]:
    """The digests that a task's parts would have now."""
    return [receipt.digest for receipt in itertools.islice(parts(job, task, encoding=False), most)]
