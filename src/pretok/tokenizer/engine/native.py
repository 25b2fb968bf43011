"""Compiles the kernels once for each machine, and loads them without importing Numba.

Importing Numba and loading its own cache would take every worker longer than a small job takes.
That cache also misses changes in the files that a function calls; this one is keyed by all of them.
"""

import contextlib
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
from pretok.cache import cached

log = logging.getLogger(__name__)
# How many arguments each takes.
ENTRIES = {"stage": 10, "rewrite_breaks": 8, "encode": 19, "encode_short": 5, "whole_hash": 3, "spell": 8}


@functools.cache
def source_hash() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sources))


def processor() -> tuple[str, str]:
    """The name and the features to compile for: this machine's, unless Numba's variables say otherwise."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def call(name: str, *arguments: Any) -> int:
    """Call a kernel with integers and contiguous arrays."""
    flat: list[int] = []
    for argument in arguments:
        flat += (argument.ctypes.data, len(argument)) if isinstance(argument, np.ndarray) else (argument,)
    return int(entries()[name](*flat))


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor(), opt=3, jit=True)


@functools.cache
def entries() -> dict[str, Any]:
    machine = target_machine()
    key = [source_hash(), llvmlite.__version__, machine.triple, *processor(), os.getenv("NUMBA_BOUNDSCHECK")]
    owner: Any
    if code := cached("kernels", repr(key), _compile):
        owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        owner.add_object_file(llvm.ObjectFileRef.from_data(code))
        owner.finalize_object()
        addresses = {name: owner.get_function_address(f"pretok_{name}") for name in ENTRIES}
    else:
        from pretok.tokenizer.engine.kernels.entries import compile_all

        owner = compile_all()
        addresses = {name: owner[name].address for name in ENTRIES}
    # Every argument is 64 bits wide, and ctypes converts both integers and bytes fastest as pointers.
    functions = {
        name: ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count)(addresses[name])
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
    with contextlib.suppress(OSError):
        printed = subprocess.run(command, env=settings, capture_output=True, errors="replace").stdout
        if code := re.search(rf"{source_hash()} (\w*)\.", printed):
            return bytes.fromhex(code[1])
    from pretok.tokenizer.engine.compiling import object_code  # Here it works too, or its error shows.

    return object_code()
