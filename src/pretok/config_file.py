"""The earlier home of `pretok.config.file`."""

from pretok.config.file import parse_value, read_config

__all__ = ["parse_value", "read_config"]
