"""What a config may say, and how it is read. Nothing here imports more than the standard library and PyYAML."""

from pretok.config.checks import count
from pretok.config.cpus import usable_cpus
from pretok.config.keys import (
    AUTO,
    FILE_TYPES,
    FORMATS,
    ChatConfig,
    Config,
    Source,
    TokenizerConfig,
    Wanted,
    chat,
    check_config,
    settings,
    tokenizer,
)
from pretok.config.sections import given_keys

__all__ = [
    "AUTO",
    "FILE_TYPES",
    "FORMATS",
    "ChatConfig",
    "Config",
    "Source",
    "TokenizerConfig",
    "Wanted",
    "chat",
    "check_config",
    "count",
    "given_keys",
    "settings",
    "tokenizer",
    "usable_cpus",
]
