"""The calls that read a task, again if the network fails."""

import contextlib
import itertools

from pretok.errors import PretokError
from pretok.fs.network import with_retries
from pretok.pipeline.encode import Receipt, parts
from pretok.pipeline.job import Job
from pretok.sources.reading import Unreachable
from pretok.sources.tasks import Task


def encode_task(job: Job, task: Task) -> list[Receipt]:
    """All of a task's receipts. Another try goes on after the last whole part."""
    if task.extents[0].file.type == "streamed":
        with contextlib.suppress(Unreachable):
            return with_retries(lambda: list(parts(job, task, may_retry=True)))
    return list(parts(job, task))


def digest_task(job: Job, task: Task, most: int | None = None) -> list[str]:
    """The digests that a task's parts would have now. A failure of the network must not pass for a change."""

    def digests() -> list[str]:
        return [each.digest for each in itertools.islice(parts(job, task, encoding=False, may_retry=True), most)]

    try:
        return with_retries(digests) if task.extents[0].file.type == "streamed" else digests()
    except Unreachable as error:
        raise PretokError(f"{task}: {error}; run again to resume") from None
