"""From a config to a plan: the tokenizer, the markers and the files, all pinned."""

from typing import Any

from pretok.config import Config, Source, given_keys, settings
from pretok.config.environment import hide, map_strings, url_variables
from pretok.errors import ConfigError, PretokError
from pretok.shards import formats
from pretok.shards.manifest import FORMAT_VERSION, Input, InputFile, Manifest, Plan, from_json, to_json
from pretok.sources.files import File
from pretok.sources.finding.discovery import find_files
from pretok.sources.hub import resolve_dataset
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.chat.template import Template
from pretok.tokenizer.loading import load_tokenizer
from pretok.urls import redact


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
    if plan.loss_mask and not layout.holds_mask:
        able = ", ".join(name for name, each in formats.BY_NAME.items() if each.holds_mask)
        raise ConfigError(f"format: {config.format} cannot hold chat's loss mask; choose from {able}")
    if objection := layout.objection(plan):
        raise ConfigError(f"format: {objection}")
    as_read_back: Plan = from_json(to_json(plan), Plan)
    return as_read_back


def resolve_inputs(
    sources: tuple[Source, ...], earlier: list[Input]
) -> tuple[list[Source], list[File], list[Input]]:
    """The sources as workers need them, their files, and both as the manifest records them."""
    pinned, files, inputs = [], [], []
    for index, source in enumerate(sources):
        described = map_strings(redact, {key: value for key, value in given_keys(source).items() if key != "rows"})
        variables = map_strings(redact, url_variables(vars(source)))
        if source.path:
            found = find_files(source, index)
        else:
            commit = next((each.commit for each in earlier if each.source == described), None)
            source, found = resolve_dataset(source, index, commit)
        found = [file._replace(name=hide(file.name, variables)) for file in found] if variables else found
        pinned.append(source)
        files += found
        listed = [
            InputFile(file.name, file.size, file.stamp, file.type, file.compression, file.divisible)
            for file in found
        ]
        inputs.append(Input(described, source.revision, listed))
    return pinned, files, inputs
