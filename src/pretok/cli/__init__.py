"""The commands, and what they print."""

from pretok.cli.commands import main

__all__ = ["main"]
