"""The data files of llm.c and modded-nanogpt."""

import re
import struct

import numpy as np

from pretok.shards.formats.base import shell_word
from pretok.shards.formats.flat import Flat
from pretok.shards.manifest import Manifest, Plan, filled


class Llmc(Flat):
    holds_mask, delimiter_first = False, True
    HEADER_BYTES = 1024

    def header(self, tokens: int, plan: Plan) -> bytes:
        magic, version = (20240520, 1) if plan.dtype == "uint16" else (20240801, 7)
        return struct.pack("<3i", magic, version, tokens).ljust(self.HEADER_BYTES, b"\0")

    def objection(self, plan: Plan) -> str | None:
        most = ((1 << 31) - 1 - self.HEADER_BYTES) // np.dtype(plan.dtype).itemsize
        if plan.settings["shard_tokens"] > most:
            return f"llm.c reads shards under 2 GiB; set shard_tokens to at most {most}"
        return "llm.c expects a delimiter before each document; set bos: true" if plan.bos_id is None else None

    def usage(self, folder: str, manifest: Manifest) -> str:
        if manifest.dtype == "uint16":
            trainer, flags = "llm.c", {"train": "-i", "validation": "-j"}
        else:  # Its C programs read only uint16.
            trainer, flags = "llm.c's train_llama3.py", {"train": "--input_bin", "validation": "--input_val_bin"}
        # The trainer expands the pattern itself. These brackets mean the same to C's glob and to Python's.
        literal = re.sub(r"[*?[]", r"[\g<0>]", folder).replace("\\", r"[\\]")
        splits = filled(manifest.splits)
        words = [
            f"{flag} {shell_word(f'{literal}/{name}/*.bin')}" for name, flag in flags.items() if name in splits
        ]
        smallest = min(
            (shard for split in splits.values() for shard in split.shards), key=lambda shard: shard.tokens
        )
        return (
            f"For {trainer}: {' '.join(words)}\nIts loader needs ranks x batch x length to be under the"
            f" {smallest.tokens:,} tokens of {smallest.path}; otherwise convert with another shard_tokens."
        )


FORMAT = Llmc()
