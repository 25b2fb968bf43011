"""`pretok run`. The workers' parent starts before anything heavy is imported here, so that both load at once."""

import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pretok.config import Config, check_config, usable_cpus
from pretok.config.file import read_config
from pretok.errors import ConfigError
from pretok.executors.local import Processes
from pretok.executors.scheduler import Executor
from pretok.logs import logging_to_stderr

if TYPE_CHECKING:
    from pretok.shards.manifest import Manifest


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overwrite: bool = False,
    quiet: bool = False,
    append: bool = False,
) -> dict[str, Any]:
    """Tokenize a corpus, or go on with it, and return the manifest. `config` is a YAML file or a dict."""
    with logging_to_stderr(quiet):
        return as_dict(run_checked(check_config(read_config(config)), overwrite, append)[0])


def as_dict(manifest: Manifest) -> dict[str, Any]:
    import msgspec

    return dict(msgspec.to_builtins(manifest))


def run_checked(config: Config, overwrite: bool, append: bool, may_fork: bool = False) -> tuple[Manifest, bool]:
    with executor_for(config, may_fork) as executor:
        from pretok.jobs.preparing import prepare
        from pretok.pipeline import lifecycle

        job, files = prepare(config, overwrite, append := is_appending(config, overwrite, append))
        return (
            lifecycle.append(job, files, executor) if append else lifecycle.execute(job, files, executor, overwrite)
        )


def is_appending(config: Config, overwrite: bool, append: bool) -> bool:
    """Until there is a finished output, --append is a run like any other."""
    from pretok.fs.folders import folder_at
    from pretok.shards.manifest import MANIFEST

    if append and overwrite:
        raise ConfigError("--append keeps the old shards, and --overwrite replaces them; choose one")
    if append and config.max_tokens:
        raise ConfigError(
            "--append does not go with max_tokens or weights, as new files would change the old shards"
        )
    return append and folder_at(config.output).size(MANIFEST) is not None


def executor_for(config: Config, may_fork: bool = False) -> contextlib.closing[Executor]:
    from pretok.executors.cluster import Ray

    return contextlib.closing(
        Ray(config.ray) if config.ray else local_workers(config.workers or usable_cpus(), may_fork)
    )


def local_workers(count: int, may_fork: bool = False) -> Executor:
    return Processes(count, ("pyarrow.parquet", "pretok.jobs.preparing", "pretok.pipeline.lifecycle"), may_fork)
