"""`pretok run`. The workers' parent starts before anything heavy is imported here, so that both load at once."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pretok.config import Config, check_config, usable_cpus
from pretok.config.file import read_config
from pretok.errors import PretokError, printable
from pretok.executors.local import Processes
from pretok.executors.scheduler import Executor
from pretok.pipeline.progress import logging_to_stderr

if TYPE_CHECKING:
    from pretok.jobs.dry_run import Estimate
    from pretok.pipeline.job import TextJob
    from pretok.shards.manifest import Manifest
    from pretok.sources.files import File

log = logging.getLogger(__name__)


def run(
    config: str | os.PathLike[str] | Mapping[str, Any], overwrite: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Tokenize a corpus, or go on with it, and return the manifest. `config` is a YAML file or a dict."""
    with logging_to_stderr(quiet):
        return as_dict(run_checked(check_config(read_config(config)), overwrite)[0])


def as_dict(manifest: "Manifest") -> dict[str, Any]:
    import msgspec

    return dict(msgspec.to_builtins(manifest))


def run_checked(config: Config, overwrite: bool) -> tuple["Manifest", bool]:
    with executor_for(config) as executor:
        from pretok.pipeline.lifecycle import execute

        job, files = prepare(config, overwrite)
        return execute(job, files, executor, overwrite)


def dry_run(config: Config, overwrite: bool, quiet: bool) -> "Estimate":
    from pretok.executors.cluster import check_address
    from pretok.jobs.dry_run import estimate
    from pretok.pipeline.lifecycle import rehearse

    if config.ray:
        check_address(config.ray)
    with logging_to_stderr(quiet):
        job, files = prepare(config, overwrite)
        # Workers only read here, where a file was touched. `workers` may be a cluster's.
        with contextlib.closing(Processes(min(config.workers or usable_cpus(), usable_cpus()))) as executor:
            rehearse(job, files, executor, overwrite)
        return estimate(job, files)


@contextlib.contextmanager
def executor_for(config: Config) -> Iterator[Executor]:
    from pretok.executors.cluster import Ray

    with contextlib.closing(
        Ray(config.ray) if config.ray else Processes(config.workers or usable_cpus())
    ) as executor:
        yield executor


def prepare(config: Config, overwrite: bool) -> tuple["TextJob", list["File"]]:
    """Check and pin everything, writing nothing."""
    from pretok.jobs.planning import describe_tokenizer, make_plan, resolve_inputs
    from pretok.pipeline.job import TextJob
    from pretok.pipeline.output import ownership
    from pretok.pipeline.output.replacing import staged_plan
    from pretok.pipeline.work import Work
    from pretok.tokenizer.loading import load_tokenizer

    tokenizer = load_tokenizer(config.tokenizer, config.max_run)
    plan = make_plan(config, describe_tokenizer(tokenizer))
    output, work = ownership.folders(config)
    try:
        ownership.check_is_ours(output)
        earlier = [] if overwrite else [staged_plan(output, plan), ownership.earlier_plan(output)]
    except OSError as error:
        raise PretokError(f"cannot read {output}: {error.strerror}") from None
    pinned = [source for each in earlier if each for source in each.inputs]
    sources, files, plan.inputs = resolve_inputs(config.input, pinned)
    job = TextJob(config, plan, output, Work(work, plan), sources, tokenizer)
    names = {id_: f"{printable(name)} ({id_})" for name, id_ in tokenizer.special_tokens.items()}
    bos, eos = ("none" if id_ is None else names[id_] for id_ in (plan.bos_id, plan.eos_id))
    log.info("Tokenizer %s; bos: %s; eos: %s", printable(tokenizer.name), bos, eos)
    job.warm_up()
    return job, files
