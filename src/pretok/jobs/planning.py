"""From a config to a plan: the tokenizer, the markers and the files, all pinned."""

from collections.abc import Mapping
from typing import Any

from pretok.config import Config, Source, given_keys, settings
from pretok.config.environment import hide, map_strings, url_variables
from pretok.errors import ConfigError, PretokError
from pretok.shards import formats
from pretok.shards.manifest import FORMAT_VERSION, Input, InputFile, Manifest, Plan, from_json, to_json
from pretok.sources.files import File
from pretok.sources.finding.discovery import find_files
from pretok.sources.hub import resolve_dataset
from pretok.sources.readers import parquet
from pretok.sources.tasks import LARGEST, SMALLEST, SMALLEST_REMOTE
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.chat.template import Template
from pretok.tokenizer.loading import load_tokenizer
from pretok.urls import redact

SMALLEST_DRAWN = 1 << 10  # bytes in a weighted source's task
MOST_DRAWN = 1 << 16  # tasks that the driver lists of such a source, unless they are of the largest size


def describe_tokenizer(tokenizer: Tokenizer, template: Template | None) -> dict[str, Any]:
    return {
        "name": tokenizer.name,
        "config": given_keys(tokenizer.config),
        "hub_id": tokenizer.rules.hub_id,
        "bos_id": tokenizer.bos_id,
        "eos_id": tokenizer.eos_id,
        "adds_bos": tokenizer.rules.adds_bos,
        **tokenizer.identity(),
        **(template.identity() if template else {}),
    }


def tokenizer_of(manifest: Manifest) -> Tokenizer:
    """The tokenizer that an output was made with."""
    recorded = manifest.tokenizer
    tokenizer = load_tokenizer(recorded["config"], recorded["slicing"]["max_run"])
    if tokenizer.identity()["vocabulary_sha256"] != recorded["vocabulary_sha256"]:
        raise PretokError(f"the vocabulary of {tokenizer.name} is no longer the one that the output was made with")
    return tokenizer


def markers(config: Config, tokenizer: dict[str, Any]) -> tuple[int | None, int | None]:
    """The ids before and after each document."""
    before, after, adds_bos = tokenizer["bos_id"], tokenizer["eos_id"], tokenizer["adds_bos"]
    bos, eos = adds_bos, True
    if formats.BY_NAME[config.format].delimiter_first:
        before, bos, eos = before if adds_bos else after, True, False
    if "chat_template_sha256" in tokenizer:  # A template writes its own markers.
        bos = eos = False
    bos, eos = bos if config.bos is None else config.bos, eos if config.eos is None else config.eos
    for key, wanted, id_ in (("eos", eos, after), ("bos", bos, before)):
        if wanted and id_ is None:
            naming = "" if "preset" in tokenizer["config"] else f"tokenizer.{key}_token, or "
            raise ConfigError(f"{tokenizer['name']} has no known {key} token; set {naming}{key}: false")
    return before if bos else None, after if eos else None


def make_plan(config: Config, tokenizer: dict[str, Any]) -> Plan:
    """A plan that has no inputs yet."""
    layout, (bos_id, eos_id) = formats.BY_NAME[config.format], markers(config, tokenizer)
    plan = Plan(
        format_version=FORMAT_VERSION,
        format=config.format,
        dtype=layout.dtype(tokenizer["vocab_size"]),
        bos_id=bos_id,
        eos_id=eos_id,
        loss_mask=config.chat is not None,
        settings=settings(config),
        tokenizer=tokenizer,
        inputs=[],
    )
    for is_needed, ability, lack, way_out in (
        (plan.loss_mask, "holds_mask", "cannot hold chat's loss mask", ""),
        (
            config.pack,
            "holds_rows",
            "cannot be packed, as its trainers would ignore the rows",
            ", or set pack=null",
        ),
    ):
        if is_needed and not getattr(layout, ability):
            able = ", ".join(name for name, each in formats.BY_NAME.items() if getattr(each, ability))
            raise ConfigError(f"format: {config.format} {lack}; choose from {able}" + way_out)
    if config.attention_mask and config.format != "arrow":
        raise ConfigError("attention_mask is a column of `format: arrow`")
    if config.chat and config.pack and config.pack.method == "concatenate":
        raise ConfigError("pack: concatenate would cut conversations across rows; use best_fit")
    if objection := layout.objection(plan):
        raise ConfigError(f"format: {objection}")
    as_read_back: Plan = from_json(to_json(plan), Plan)
    return as_read_back


def task_bytes(files: list[File], share: int) -> int:
    """How much a weighted source draws at a time. A token takes 2 to 4 bytes, so a share needs 32 tasks or more."""
    usual = max(SMALLEST_REMOTE if files[0].is_remote else SMALLEST, share // 512)
    least = sum(file.size for file in files) // MOST_DRAWN
    if files[0].type == "parquet":  # A smaller task would mostly have no row group that starts within it.
        least = max(least, parquet.row_group_bytes(files[0]))
    return min(max(min(share // 16, usual), least, SMALLEST_DRAWN), LARGEST)


def described(source: Source) -> dict[str, Any]:
    """A source as the manifest records it."""
    return dict(map_strings(redact, {key: value for key, value in given_keys(source).items() if key != "rows"}))


def resolve_inputs(
    sources: tuple[Source, ...], earlier: list[Input], known: Mapping[int, list[File]]
) -> tuple[list[Source], list[File], list[Input]]:
    """The sources as workers need them, their files, and both as the manifest records them.

    Some sources' files are `known` already.
    """
    pinned, files, inputs = [], [], []
    for index, source in enumerate(sources):
        recorded = described(source)
        variables = map_strings(redact, url_variables(vars(source)))
        if index in known:
            found = known[index]
        elif source.path:
            found = find_files(source, index)
        else:
            commit = next((each.commit for each in earlier if each.source == recorded), None)
            source, found = resolve_dataset(source, index, commit)
        found = [file._replace(name=hide(file.name, variables)) for file in found] if variables else found
        pinned.append(source)
        files += found
        listed = [
            InputFile(file.name, file.size, file.stamp, file.type, file.compression, file.divisible)
            for file in found
        ]
        inputs.append(Input(recorded, source.revision, listed))
    return pinned, files, inputs
