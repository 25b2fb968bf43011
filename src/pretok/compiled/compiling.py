"""Makes one object file of a module's kernels. It runs in a process of its own, which native.py starts."""

import importlib
import json

import llvmlite.binding as llvm
from numba import cfunc, types

from pretok.compiled.intrinsics import OPTIONS, SEPARATE
from pretok.compiled.memory import BufferType
from pretok.compiled.target import target_machine


def main() -> None:
    """Read the module's name from standard input. Print the number of each entry's C arguments, and the code."""
    signatures, counts = importlib.import_module(input()).SIGNATURES, {}
    machine, module = target_machine(), llvm.parse_assembly("")
    for entry, kinds in signatures.items():
        name, function = entry.__name__, cfunc(types.int64(*kinds), **OPTIONS)(entry)
        counts[name] = sum(2 if isinstance(kind, BufferType) else 1 for kind in kinds)
        part = llvm.parse_assembly(function.inspect_llvm())
        part.get_function(function.native_name).name = f"pretok_{name}"
        module.link_in(part)
    # Once nothing else can call a kernel, LLVM sees that none raises, and drops the calls into Numba.
    for function in module.functions:
        if not function.is_declaration and not function.name.startswith("pretok_"):
            function.linkage = "internal"
            if any(f"{len(name)}{name}B" in function.name for name in SEPARATE):  # as Numba mangles a name
                function.add_function_attribute("noinline")
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    needed = [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
    assert not needed, f"the kernels must run without Numba, but call {needed}"
    print(f"object code: {(json.dumps(counts).encode() + bytes(1) + machine.emit_object(module)).hex()}.")
