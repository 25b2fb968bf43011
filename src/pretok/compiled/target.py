"""The processor that the kernels are compiled for."""

import os
from typing import Any

import llvmlite.binding as llvm


def processor() -> tuple[str, str]:
    """Its name and features: this machine's, unless Numba's variables say otherwise."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor(), opt=3, jit=True)
