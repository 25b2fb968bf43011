"""Has the kernels compiled once for each machine, and loads them without importing Numba.

Importing Numba and loading its own cache would take every worker longer than a small job takes.
That cache also misses changes in the files that a function calls; this one is keyed by all of them.
"""

import ctypes
import functools
import json
import logging
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import xxhash

from pretok import interpreters
from pretok.compiled.target import processor, target_machine
from pretok.errors import PretokError
from pretok.fs.cache import cached

log = logging.getLogger(__name__)
_OWNERS: list[Any] = []  # of the memory that loaded code is in


@functools.cache
def source_hash(folder: Path) -> str:
    """Changes with the code in a folder."""
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py"))))


@dataclass
class Kernels:
    """The functions in the SIGNATURES of a module. They return an integer, and run without the GIL."""

    module: str
    folder: Path  # holds all code that they are made from, apart from this package
    title: str  # for messages

    def call(self, name: str, *arguments: Any) -> int:
        """Call a kernel with integers, bytes and contiguous arrays."""
        flat: list[int | bytes] = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                flat += argument.ctypes.data, len(argument)
            else:
                flat += (argument, len(argument)) if isinstance(argument, bytes) else (argument,)
        return int(self.entries[name](*flat))

    @functools.cached_property
    def entries(self) -> dict[str, Any]:
        machine, sources = target_machine(), [source_hash(self.folder), source_hash(Path(__file__).parent)]
        key = [*sources, llvmlite.__version__, machine.triple, *processor(), os.getenv("NUMBA_BOUNDSCHECK")]
        counts, _, code = cached("kernels", repr([self.module, *key]), self._compile).partition(bytes(1))
        owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        owner.add_object_file(llvm.ObjectFileRef.from_data(code))
        owner.finalize_object()
        # Every argument is 64 bits wide, and ctypes converts both integers and bytes fastest as pointers.
        functions = {
            name: ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count)(
                owner.get_function_address(f"pretok_{name}")
            )
            for name, count in json.loads(counts).items()
        }
        _OWNERS.append(owner)
        return functions

    def _compile(self) -> bytes:
        """In another process, because Numba's settings are global and the caller may use Numba too.

        Numba would optimize each kernel again in each of its callers. Once, for the whole, is quicker and as good.
        """
        log.warning("Compiling %s for this machine. This happens once, and takes some seconds.", self.title)
        command = interpreters.command(f"{__package__}.compiling", "main")
        settings = os.environ | {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0"}
        try:
            done = subprocess.run(command, input=self.module, env=settings, capture_output=True, errors="replace")
        except OSError as error:
            raise PretokError(f"cannot start {command[0]!r} to compile {self.title}: {error.strerror}") from None
        if not (code := re.search(r"object code: (\w+)\.", done.stdout)):
            raise PretokError(f"cannot compile {self.title} (exit code {done.returncode}):\n{done.stderr[-4000:]}")
        return bytes.fromhex(code[1])
