"""The compiled byte-pair encoder. docs/encoder.md explains it, and why it is exact.

`kernels/` is the code that Numba compiles. The modules here prepare its tables and call it.
"""
