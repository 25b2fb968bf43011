"""pretok turns a text corpus into token shards for pretraining language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pretok.errors import ConfigError, PretokError

if TYPE_CHECKING:
    from pretok.jobs.convert import convert
    from pretok.jobs.run import run
    from pretok.loader.loader import Loader
    from pretok.shards.corpus import Corpus
    from pretok.shards.opening import open
    from pretok.tokenizer.api import Tokenizer
    from pretok.tokenizer.loading import load_tokenizer

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "Corpus",
    "Loader",
    "PretokError",
    "Tokenizer",
    "convert",
    "load_tokenizer",
    "open",
    "run",
]

# Imported on first use, so that a trainer or `pretok --help` pays only for what it calls.
_HOMES = {
    "Corpus": "shards.corpus",
    "Loader": "loader.loader",
    "Tokenizer": "tokenizer.api",
    "convert": "jobs.convert",
    "load_tokenizer": "tokenizer.loading",
    "open": "shards.opening",
    "run": "jobs.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pretok' has no attribute {name!r}")
    return getattr(import_module(f"pretok.{_HOMES[name]}"), name)
