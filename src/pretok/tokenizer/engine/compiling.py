"""Makes one object file of all the kernels. It runs in a process of its own, which native.py starts."""

import llvmlite.binding as llvm

from pretok.tokenizer.engine.kernels.entries import compile_all
from pretok.tokenizer.engine.target import target_machine


def main() -> None:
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
    needed = [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
    assert not needed, f"the kernels must run without Numba, but call {needed}"
    print(f"object code: {bytes(machine.emit_object(module)).hex()}.")
