"""Makes one object file of all the kernels."""

import llvmlite.binding as llvm

from pretok.tokenizer.engine.kernels.entries import compile_all
from pretok.tokenizer.engine.native import source_hash, target_machine


def object_code() -> bytes:
    """Nothing, if the kernels cannot run without Numba (with bounds checks)."""
    machine, module = target_machine(), llvm.parse_assembly("")
    for name, function in compile_all().items():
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


def main() -> None:
    print(f"{source_hash()} {object_code().hex()}.")
