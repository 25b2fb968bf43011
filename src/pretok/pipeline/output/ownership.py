"""Who may write to an output folder, and what pretok may remove from it."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from pretok.config import Config
from pretok.errors import ConfigError, PretokError
from pretok.fs import locks
from pretok.fs.cache import cache_folder
from pretok.fs.folders import PRIVATE, Folder, LocalFolder, checksum, folder_at
from pretok.pipeline.work import names
from pretok.pipeline.work.folder import Work
from pretok.shards import formats
from pretok.shards.manifest import (
    MANIFEST,
    PLAN,
    SKIPPED,
    SPLITS,
    Plan,
    from_json,
    is_output,
    read_manifest,
)


def folders(config: Config) -> tuple[Folder, Work]:
    """The output, and its work folder."""
    output = folder_at(config.output)
    if config.work_dir and "://" in config.work_dir:
        raise ConfigError("work_dir must be on a real filesystem, not behind a URL")
    if not config.work_dir and isinstance(output, LocalFolder):
        return output, Work(output.path(PRIVATE))
    if not config.work_dir and config.ray:
        raise ConfigError("on Ray, an output behind a URL needs work_dir: a folder that all nodes share")
    parent = os.path.abspath(os.path.expanduser(config.work_dir or cache_folder()))
    identity = output.url if isinstance(output, LocalFolder) else output.name
    work = os.path.join(parent, f"{PRIVATE}-{checksum(os.fsencode(identity))}")
    return folder_at(config.output, scratch=work), Work(work)


def check_is_ours(output: Folder) -> None:
    if isinstance(output, LocalFolder) and os.path.lexists(output.url) and not os.path.isdir(output.url):
        raise ConfigError(f"output: {output} is a file, not a folder")
    others = sorted(name for name in output.list() if not name.startswith(".") and name != "lost+found")
    if others and not is_output(output):
        why = f"{MANIFEST} is damaged, or another program's" if MANIFEST in others else others[0]
        raise ConfigError(f"output: {output} holds files that pretok did not write ({why}); choose another folder")


def earlier_plan(output: Folder) -> Plan | None:
    """The manifest of a finished run, or the plan of an unfinished one, unless it is damaged."""
    with contextlib.suppress(PretokError):
        return read_manifest(output) if output.size(MANIFEST) is not None else read_plan(output, PLAN)
    return None


def read_plan(folder: Folder, name: str) -> Plan | None:
    try:
        plan: Plan = from_json(folder.read(name), Plan)
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError:
        raise PretokError(f"{folder}/{name} is damaged; start afresh with --overwrite") from None
    return plan


def lock_file(output: Folder) -> Path:
    assert output.scratch
    return Path(output.scratch, names.LOCK)


@contextlib.contextmanager
def opened(output: Folder, work: Work, lock: bool = True) -> Iterator[None]:
    """Keep other runs out, and make the folders that a run needs. They go again at the end, if they are empty."""
    private, was_there = {str(output.scratch), work.url}, os.path.exists(output.url)
    try:
        with locks.lock(lock_file(output)) if lock else contextlib.nullcontext():
            for folder in private:
                os.makedirs(folder, exist_ok=True)
                _clear(folder, lambda name: name.endswith(".tmp"))
            try:
                yield
            finally:
                for folder in private:
                    _clear(folder, lambda name: name.endswith(".node"))
    finally:
        for folder in [*private, *([output.url] if isinstance(output, LocalFolder) and not was_there else [])]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def _clear(folder: str, is_doomed: Callable[[str], bool]) -> None:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if is_doomed(entry.name):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(entry.path)


def remove_traces(output: Folder, work: Work) -> None:
    """Remove all that only an unfinished run needs."""
    work.keep_parts_nearby()  # A run that died while tidying up may have left some there.
    work.keep_only()
    output.remove(PLAN)
    for folder in {work.url, output.scratch or work.url}:
        _clear(folder, lambda name: name != names.LOCK)
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def written_files(output: Folder) -> list[str]:
    """What pretok has written to an output, but for the manifest."""
    with contextlib.suppress(PretokError):
        return [file.path for file in read_manifest(output).files()]
    return recognised_files(output)


def recognised_files(output: Folder) -> list[str]:
    """The files of a run that left no manifest, by their names."""
    found = [
        f"{split}/{name}" for split in SPLITS for name in output.list(split) if formats.SHARD_FILE.fullmatch(name)
    ]
    for layout in formats.BY_NAME.values():
        if any(name.endswith(layout.suffix) for name in found):
            found += layout.other_names
    return [*found, SKIPPED]


def remove_files(output: Folder, paths: Collection[str]) -> None:
    for name in paths:
        output.remove(name)
    for split in SPLITS if isinstance(output, LocalFolder) else ():
        with contextlib.suppress(OSError):
            os.rmdir(output.path(split))
