"""The code that Numba compiles, one stage a file. Imported only to compile it."""
