"""The layouts that trainers read. Each is a module with a `FORMAT`, and is named in `config.FORMATS`."""

import re
from importlib import import_module

from pretok.config import FORMATS
from pretok.shards import metadata
from pretok.shards.formats.base import Format

BY_NAME: dict[str, Format] = {name: import_module(f"{__name__}.{name}").FORMAT for name in FORMATS}
_SUFFIXES = sorted(
    {metadata.SUFFIX, *(suffix for layout in BY_NAME.values() for suffix in layout.suffixes(True, True))}
)
SHARD_FILE = re.compile(rf"shard-\d{{5,}}({'|'.join(map(re.escape, _SUFFIXES))})")  # of any format
