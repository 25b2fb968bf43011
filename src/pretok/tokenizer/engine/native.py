"""Has the kernels compiled once for each machine, and loads them without importing Numba.

Importing Numba and loading its own cache would take every worker longer than a small job takes.
That cache also misses changes in the files that a function calls; this one is keyed by all of them.
"""

import ctypes
import functools
import logging
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import xxhash

from pretok import interpreters
from pretok.errors import PretokError
from pretok.fs.cache import cached
from pretok.tokenizer.engine.target import processor, target_machine

log = logging.getLogger(__name__)
# How many arguments each takes.
ENTRIES = {"encode": 20, "encode_short": 5, "find_unnormalized": 5, "unmerged_hash": 3, "decode": 8}
ENGINE = Path(__file__).parent


@functools.cache
def source_hash(folder: Path = ENGINE.parent) -> str:
    """Changes with the code in a folder: by default, all code that has a part in any tokenizer's tables."""
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py"))))


def call(name: str, *arguments: Any) -> int:
    """Call a kernel with integers and contiguous arrays."""
    flat: list[int] = []
    for argument in arguments:
        flat += (argument.ctypes.data, len(argument)) if isinstance(argument, np.ndarray) else (argument,)
    return int(entries()[name](*flat))


@functools.cache
def entries() -> dict[str, Any]:
    machine = target_machine()
    key = [source_hash(ENGINE), llvmlite.__version__, machine.triple, *processor(), os.getenv("NUMBA_BOUNDSCHECK")]
    owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    owner.add_object_file(llvm.ObjectFileRef.from_data(cached("kernels", repr(key), _compile)))
    owner.finalize_object()
    # Every argument is 64 bits wide, and ctypes converts both integers and bytes fastest as pointers.
    functions = {
        name: ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count)(
            owner.get_function_address(f"pretok_{name}")
        )
        for name, count in ENTRIES.items()
    }
    return functions | {"the owner of their memory": owner}


def _compile() -> bytes:
    """In another process, because Numba's settings are global and the caller may use Numba too.

    Numba would optimize each kernel again in each of its callers. Once, for the whole, is quicker and as good.
    """
    log.warning("Compiling the encoder for this machine. This happens once, and takes some seconds.")
    command = interpreters.command(f"{__package__}.compiling", "main")
    settings = os.environ | {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0"}
    try:
        done = subprocess.run(command, env=settings, capture_output=True, errors="replace")
    except OSError as error:
        raise PretokError(f"cannot start {command[0]!r} to compile the encoder: {error.strerror}") from None
    if not (code := re.search(r"object code: (\w+)\.", done.stdout)):
        raise PretokError(f"cannot compile the encoder (exit code {done.returncode}):\n{done.stderr[-4000:]}")
    return bytes.fromhex(code[1])
