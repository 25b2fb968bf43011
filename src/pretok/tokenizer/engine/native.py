"""Compiles the kernels once for each machine, and loads them without importing Numba.

Importing Numba and loading its own cache would take every worker longer than a small job takes.
That cache also misses changes in the files that a function calls; this one is keyed by all of them.
"""

import ctypes
import functools
import logging
import os
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import xxhash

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


@functools.cache
def entries() -> dict[str, Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    cpu, features = processor()
    machine = target.create_target_machine(cpu, features, opt=3, jit=True)
    key = [source_hash(), llvmlite.__version__, target.triple, cpu, features, os.getenv("NUMBA_BOUNDSCHECK")]
    owner: Any
    if code := cached("kernels", repr(key), lambda: object_code(machine)):
        owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        owner.add_object_file(llvm.ObjectFileRef.from_data(code))
        owner.finalize_object()
        addresses = {name: owner.get_function_address(f"pretok_{name}") for name in ENTRIES}
    else:
        owner = _compiled()
        addresses = {name: owner[name].address for name in ENTRIES}
    # Every argument is 64 bits wide, and ctypes converts both integers and bytes fastest as pointers.
    functions = {
        name: ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count)(addresses[name])
        for name, count in ENTRIES.items()
    }
    return functions | {"the owner of their memory": owner}


@functools.cache
def _compiled() -> dict[str, Any]:
    log.warning("Compiling the encoder for this machine. This happens once, and takes some seconds.")
    from pretok.tokenizer.engine.kernels.entries import compile_all

    return compile_all()


def object_code(machine: Any) -> bytes:
    """The kernels as an object file, or nothing if they cannot run without Numba (with bounds checks)."""
    module = llvm.parse_assembly("")
    for name, function in _compiled().items():
        part = llvm.parse_assembly(function.inspect_llvm())
        part.get_function(function.native_name).name = f"pretok_{name}"
        module.link_in(part)
    # Once nothing else can call a kernel, LLVM sees that none raises, and drops the calls into Numba.
    for function in module.functions:
        if not function.is_declaration and not function.name.startswith("pretok_"):
            function.linkage = "internal"
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    if any(function.is_declaration and not function.name.startswith("llvm.") for function in module.functions):
        return b""
    return bytes(machine.emit_object(module))
