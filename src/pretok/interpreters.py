"""Running a function of pretok's in a new interpreter."""

import sys
from pathlib import Path


def command(module: str, function: str, *arguments: str) -> list[str]:
    """It imports what this interpreter would, and starts with garbage collection off."""
    paths, home = list(map(str, sys.path)), str(Path(__file__).parents[1])
    if home not in paths:  # A relative path may have led here, from another working directory.
        paths.insert(0, home)
    call = f"{module}.{function}(*{arguments!r})"
    code = f"import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; import {module}; {call}"
    return [sys.executable or "", "-P", "-c", code, *paths]
