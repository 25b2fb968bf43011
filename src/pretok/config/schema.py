"""The keys, described for editors and for `pretok run --help`."""

from pretok.config.checks import JsonSchema
from pretok.config.keys import ChatConfig, Config, PackConfig, Source, TokenizerConfig
from pretok.config.sections import keys_of, section_schema

SECTIONS = {"": Config, "input.": Source, "tokenizer.": TokenizerConfig, "chat.": ChatConfig, "pack.": PackConfig}


def json_schema() -> JsonSchema:
    """No key is required in it, since the command line may add what a file lacks."""
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "pretok config"}
    return heading | section_schema(Config)


def help_rows() -> list[tuple[str, str]]:
    """Each key as the command line spells it, with its meaning and its default."""
    return [
        (prefix + name, key.help.replace("`", "") + ("" if key.shown == "none" else f" [{key.shown}]"))
        for prefix, kind in SECTIONS.items()
        for name, key in keys_of(kind).items()
    ]
