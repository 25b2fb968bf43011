"""The command line. Whatever needs NumPy or PyYAML is imported within a command, so that `--help` is quick."""

import gc
import io
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pretok
from pretok.config import check_config
from pretok.config.schema import help_rows, json_schema
from pretok.errors import ConfigError, PretokError, Resumable, printable
from pretok.logs import logging_to_stderr
from pretok.units import metric, plural

if TYPE_CHECKING:
    from pretok.fs.folders import Folder
    from pretok.shards.manifest import Manifest

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Start afresh. The old output stays until the new one is complete."
)
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors.")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # A run that stopped before it had begun its new output has left nothing to go on with.
        advice = "\nTo keep any work done so far, leave out --overwrite; put it back if pretok then asks for it."
        caution = advice if "--overwrite" in ctx.args else ""
        try:
            return super().invoke(ctx)
        except PretokError as error:
            click.echo(f"Error: {error}" + (caution if isinstance(error, Resumable) else ""), err=True)
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted. Running again resumes." + caution, err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(pretok.__version__, prog_name="pretok")
def commands() -> None:
    """Turn a text corpus into token shards for pretraining language models."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads spin while NumPy loads, and we use none.
    gc.set_threshold(100_000)  # Collecting among what imports make takes time, and finds nothing.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands()
    finally:
        gc.freeze()  # This spares the collections at exit, too.


def _run_and_report(output: str, quiet: bool, job: Callable[[], tuple[Any, bool]]) -> None:
    start = time.monotonic()
    with logging_to_stderr(quiet):
        manifest, worked = job()
    from pretok.cli import reports
    from pretok.fs.folders import folder_at

    if not quiet:
        click.echo(reports.summary(folder_at(output), manifest, time.monotonic() - start if worked else None))
    elif manifest.counts["bad"]:
        click.echo(f"Bad records skipped: {manifest.counts['bad']:,}; see skipped.jsonl.", err=True)


def _read_output(place: str) -> tuple[Folder, Manifest]:
    from pretok.fs.folders import folder_at
    from pretok.shards.manifest import read_manifest

    return (folder := folder_at(place)), read_manifest(folder)


class _TakesKeys(click.Command):
    """Suggests `input=x` to someone who types `--input x`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)  # The parser uses them up.
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            key = error.option_name.lstrip("-").replace("-", "_")
            if key not in dict(help_rows()):
                raise
            words = [part for word in typed for part in (word.split("=", 1) if word.startswith("-") else [word])]
            value = [*words, "-"][words.index(error.option_name) + 1]
            value = "VALUE" if value.startswith("-") or "=" in value or "://" in value else printable(value)
            raise click.UsageError(f"{key} is a key, not an option: write {key}={value}", ctx) from None


class _ListsKeys(_TakesKeys):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Keys, with their defaults"):
            formatter.write_dl(help_rows())


@commands.command(cls=_ListsKeys)
@click.argument("arguments", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
@overwrite_option
@click.option("--append", is_flag=True, help="Add the input's new files to a finished output, as new shards.")
@click.option("--dry-run", "is_dry", is_flag=True, help="Check everything and estimate the job, writing nothing.")
@quiet_option
def run(arguments: tuple[str, ...], overwrite: bool, append: bool, is_dry: bool, quiet: bool) -> None:
    """Tokenize a corpus. Run again, it resumes.

    \b
    pretok run config.yaml workers=8
    pretok run input=data tokenizer=gpt2 output=out
    """
    from pretok.config.file import read_config
    from pretok.jobs.run import run_checked

    has_file = bool(arguments) and ("=" not in arguments[0] or os.path.isfile(arguments[0]))
    config = check_config(read_config(arguments[0] if has_file else None, arguments[has_file:]))
    if not is_dry:
        _run_and_report(config.output, quiet, lambda: run_checked(config, overwrite, append, may_fork=True))
        return
    from pretok.cli import reports
    from pretok.jobs.dry_run import dry_run

    estimate, tokenizer = dry_run(config, overwrite, append, quiet)
    click.echo(reports.expectations(estimate, tokenizer) if estimate else "Dry run: there are no new files.")
    if estimate and estimate.shortfalls:
        raise PretokError("by this estimate, " + "\nAlso, ".join(estimate.shortfalls))


@commands.command(cls=_TakesKeys)
@click.argument("out")
@click.argument("new")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@overwrite_option
@quiet_option
def convert(out: str, new: str, settings: tuple[str, ...], overwrite: bool, quiet: bool) -> None:
    """Write OUT again with another format or shard_tokens, shuffled or packed."""
    from pretok.config.file import read_config
    from pretok.jobs.convert import convert_checked

    _run_and_report(
        new, quiet, lambda: convert_checked(out, new, read_config(None, settings), overwrite, may_fork=True)
    )


@commands.command()
@click.argument("out")
@click.option("--doc", type=int, help="Show this document, counted from 0, token by token.")
@click.option("--split", help="Show only this split. With --doc, the default is train.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(out: str, doc: int | None, split: str | None, as_json: bool) -> None:
    """Show counts, sizes and document lengths of an output."""
    from pretok.cli import reports
    from pretok.jobs.inspect import statistics
    from pretok.shards.corpus import Corpus, check_sizes

    folder, manifest = _read_output(out)
    check_sizes(folder, manifest.files())
    if doc is None:
        facts = statistics(folder, manifest, split)
        click.echo(json.dumps(facts, indent=1) if as_json else reports.inspection(manifest, facts))
        return
    documents = Corpus(folder, manifest, split or "train")
    try:
        ids, mask = documents[doc], documents.loss_mask(doc) if manifest.loss_mask else None
    except IndexError as error:
        raise ConfigError(f"--doc: {error}") from None
    origin = documents.metadata(doc) if manifest.has_metadata else {}
    if as_json:
        shown = {"ids": ids.tolist()} | ({} if mask is None else {"loss_mask": mask.tolist()})
        click.echo(json.dumps(shown | ({"metadata": origin} if origin else {}), default=str))
    else:
        from pretok.jobs.planning import tokenizer_of

        click.echo(
            reports.provenance(origin) + reports.token_by_token(tokenizer_of(manifest), ids, mask, shorten=True)
        )


@commands.command()
@click.argument("out")
@click.option("--source", is_flag=True, help="Also encode a sample of the input with the reference encoder.")
def verify(out: str, source: bool) -> None:
    """Check every file of an output against its manifest."""
    from pretok.jobs.verify import file_problems

    folder, manifest = _read_output(out)
    problems, sample = list(file_problems(folder, manifest)), ""
    if source and not problems:
        from pretok.jobs.verify_source import source_problems

        sampled, problems = source_problems(folder, manifest)
        sample = f", and {plural(sampled, 'sampled document')} as the reference encoder has them"
    if problems:
        click.echo("\n".join(map(printable, problems)))
        raise PretokError(f"{folder} has {plural(len(problems), 'problem')}")
    size = metric(sum(file.bytes for file in manifest.files()), "B")
    click.echo(f"OK: {plural(len(list(manifest.files())), 'file')}, {size}{sample}")


def _tokenizer(name: str) -> Any:

    from pretok.config.file import parse_value

    return pretok.load_tokenizer(parse_value(name))


@commands.command()
@click.argument("tokenizer")
@click.argument("text", required=False)
@click.option("--trace", is_flag=True, help="Show each merge step.")
@click.option("--json", "as_json", is_flag=True, help="Print only the ids, as JSON.")
def encode(tokenizer: str, text: str | None, trace: bool, as_json: bool) -> None:
    """Show the tokens and ids of TEXT, or of stdin.

    TOKENIZER is a preset, a folder, a Hub id, or a mapping as in a config.
    """
    from pretok.cli import reports

    loaded = _tokenizer(tokenizer)
    try:
        text = (sys.stdin.buffer.read() if text is None else os.fsencode(text)).decode()
    except UnicodeDecodeError as error:
        raise PretokError(f"the text is not UTF-8, at byte {error.start}") from None
    if trace and not as_json:
        for line in reports.merge_trace(loaded, text):
            click.echo(line)
    ids = loaded.encode(text)
    click.echo(json.dumps(ids.tolist()) if as_json else reports.token_by_token(loaded, ids))


@commands.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""

    click.echo(json.dumps(json_schema(), indent=1))


@commands.command()
def presets() -> None:
    """List the presets."""
    from pretok.cli import reports

    click.echo(reports.preset_table())


@commands.command()
@click.argument("tokenizer")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--to", required=True, type=click.Choice(["llama2c", "tiktoken", "merges", "hf"]), help="hf is a folder."
)
def export(tokenizer: str, file: Path, to: str) -> None:
    """Write a vocabulary for other programs."""
    from pretok.tokenizer.export import export

    export(_tokenizer(tokenizer), file, to)
    click.echo(f"Wrote {printable(str(file))}")
