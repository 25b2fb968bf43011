"""Whether a run can write where it must. Nothing here writes, so the dry run makes the same checks."""

import contextlib
import errno
import os
import tempfile
import uuid
from collections import Counter
from pathlib import Path

from pretok.errors import ConfigError, PretokError
from pretok.fs.folders import LocalFolder
from pretok.pipeline.job import Job
from pretok.pipeline.output import ownership, replacing
from pretok.shards import formats
from pretok.shards.manifest import MANIFEST, PLAN, SPLITS
from pretok.sources.files import File


def check_places(job: Job, files: list[File]) -> None:
    """The run can write where it must, and no input is in its way."""
    output = job.output
    # Work is saved under the names of its files, so two tasks would take each other's parts.
    for (_, name), count in Counter((file.source, file.name) for file in files).items():
        if count > 1:
            raise ConfigError(f"input: one source lists {name} twice; to repeat a file, give it as another source")
    _check_inputs_are_safe(job, files)
    _check_is_writable(job.work.url)
    if isinstance(output, LocalFolder):
        for folder in filter(os.path.isdir, map(output.path, SPLITS)):  # Old shards are removed from them.
            _check_is_writable(folder)
        for folder in (output.url, str(output.scratch), *map(output.path, job.splits)):
            _check_is_writable(folder)
            if os.path.exists(folder) and not _is_one_filesystem(folder, output.url):
                raise ConfigError(
                    f"output: {folder} is on another disk than {output}, and shards cannot be renamed across "
                    "disks; set output to a folder on that disk, or link the whole output there"
                )


def _check_is_writable(folder: str) -> None:
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if os.path.lexists(path))
    try:
        with contextlib.suppress(FileNotFoundError):
            os.stat(folder)  # Its name may be too long.
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise PretokError(f"cannot write in {nearest}: {error.strerror}") from None


def _is_one_filesystem(folder: str, other: str) -> bool:
    """Two mounts of one device count as two. Linux says so before it looks for the file to rename."""
    missing = uuid.uuid4().hex
    try:
        os.rename(os.path.join(folder, missing), os.path.join(other, missing))
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
    return os.stat(folder).st_dev == os.stat(other).st_dev


def _check_inputs_are_safe(job: Job, files: list[File]) -> None:
    def place(url: str) -> str:
        path = url.removeprefix("file://")
        return path.partition("://")[2] or os.path.realpath(path)

    output = job.output
    if not output.list() and not os.path.exists(job.work.url):
        return
    others = [name for layout in formats.BY_NAME.values() for name in layout.other_names]
    names = {MANIFEST, *others, *ownership.written_files(output), *ownership.recognised_files(output)}
    ours = {place(output.path(name)) for name in names}
    private = (job.work.url, os.path.dirname(output.path(PLAN)), output.path(replacing.STAGING))
    within = tuple(f"{place(folder)}/" for folder in private)
    for file in files:
        if (found := place(file.url)) in ours or found.startswith(within):
            raise ConfigError(
                f"input: writing {output} would remove or replace {file.name}; "
                "choose another output, or move the input out of it"
            )
