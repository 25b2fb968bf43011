"""Kernels: functions that Numba compiles to machine code, once for each machine.

`native.py` loads and calls them. `intrinsics.py` and `memory.py` are what they are written with.
"""
