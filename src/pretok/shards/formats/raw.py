"""Bare ids, for nanoGPT and OLMo-core."""

from pretok.shards.formats.flat import Flat
from pretok.shards.manifest import Manifest


class Raw(Flat):
    holds_mask = False

    def usage(self, folder: str, manifest: Manifest) -> str:
        first = next(shard.path for split in manifest.splits.values() for shard in split.shards)
        several = any(len(split.shards) > 1 for split in manifest.splits.values())
        note = "\nnanoGPT takes one file a split: convert with a larger shard_tokens." if several else ""
        if manifest.dtype != "uint16":
            note = "\nnanoGPT reads uint16: change the dtype in its get_batch." + note
        return f"np.memmap({f'{folder}/{first}'!r}, dtype=np.{manifest.dtype}, mode='r'){note}"


FORMAT = Raw()
