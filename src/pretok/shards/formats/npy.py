"""NumPy's own file format."""

import struct

import numpy as np

from pretok.shards.formats.flat import Flat
from pretok.shards.manifest import Manifest, Plan


class Npy(Flat):
    suffix, holds_rows = ".npy", True

    def header(self, tokens: int, plan: Plan) -> bytes:
        # Written out, so that the bytes do not depend on NumPy's version.
        fields = f"{{'descr': '{np.dtype(plan.dtype).str}', 'fortran_order': False, 'shape': ({tokens},), }}"
        return b"\x93NUMPY\x01\x00" + struct.pack("<H", 118) + fields.ljust(117).encode() + b"\n"

    def usage(self, folder: str, manifest: Manifest) -> str:
        return f"Read it with pretok.open({folder!r}), pretok.Loader, or numpy.load on each shard."


FORMAT = Npy()
