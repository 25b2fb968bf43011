"""Megatron's indexed dataset."""

import struct

import numpy as np

from pretok.documents import Offsets, offsets_of
from pretok.shards.formats.base import shell_word
from pretok.shards.formats.flat import Flat
from pretok.shards.manifest import Manifest, Plan, Split, filled

MAX_SHARDS = 250  # Megatron keeps three files open for each, and a process usually may have 1,024.


class Megatron(Flat):
    holds_mask, table_suffixes = False, (".idx",)

    def disk_bytes(self, tokens: float, documents: float, plan: Plan) -> float:
        return super().disk_bytes(tokens, documents, plan) + 20 * documents

    def dtype(self, vocab_size: int) -> str:
        return "uint16" if vocab_size < 65_500 else "int32"

    def tables(self, ends: Offsets, plan: Plan) -> dict[str, bytes]:
        lengths, code = np.diff(ends, prepend=0), 8 if plan.dtype == "uint16" else 4
        starts = offsets_of(lengths)[:-1] * np.dtype(plan.dtype).itemsize
        head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(ends), len(ends) + 1)
        return {
            ".idx": b"".join(
                [head, lengths.astype("<i4").data, starts.data, np.arange(len(ends) + 1, dtype="<i8").data]
            )
        }

    def usage(self, folder: str, manifest: Manifest) -> str:
        splits = filled(manifest.splits)
        if (shards := sum(len(split.shards) for split in splits.values())) > MAX_SHARDS:
            # Two shards in a row hold more than shard_tokens, so this makes at most about 200.
            size = 10 ** len(str(sum(split.tokens for split in splits.values()) // 100))
            return (
                f"Megatron would run out of open files with {shards:,} shards. Make fewer, which is quick:\n"
                f"pretok convert {shell_word(folder)} {shell_word(folder + '-merged')} shard_tokens={size}"
            )
        if "validation" in splits:  # Megatron refuses --split beside these flags, and needs it beside the other.
            flags = {"train": "--train-data-path", "validation": "--valid-data-path"}
        else:
            flags = {"train": "--split 100,0,0 --data-path"}
        return "For Megatron: " + " ".join(
            f"{flag} {self._blend(folder, splits[name])}" for name, flag in flags.items() if name in splits
        )

    def _blend(self, folder: str, split: Split) -> str:
        """Given several shards without weights, Megatron stops after one epoch, and fails on a short shard."""
        prefixes = [shell_word(f"{folder}/{shard.path.removesuffix(self.suffix)}") for shard in split.shards]
        if len(prefixes) == 1:
            return prefixes[0]
        return " ".join(f"{shard.tokens} {prefix}" for shard, prefix in zip(split.shards, prefixes, strict=True))


FORMAT = Megatron()
