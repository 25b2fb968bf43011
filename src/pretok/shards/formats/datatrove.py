"""datatrove's tokenized files, which nanotron reads too."""

import numpy as np

from pretok.documents import Offsets
from pretok.shards.formats.flat import Flat
from pretok.shards.manifest import Manifest, Plan


class Datatrove(Flat):
    suffix, index_suffix, mask_suffix = ".ds", ".ds.index", ".ds.loss"
    holds_mask = False  # Its readers ignore .ds.loss, and would train on prompts. Older outputs have that file.
    table_suffixes = (".ds.metadata",)

    def tables(self, ends: Offsets, plan: Plan) -> dict[str, bytes]:
        tokens, name = int(ends[-1]), plan.tokenizer["hub_id"] or plan.tokenizer["name"]
        thousands, digits = divmod(len(str(tokens)) - 1, 3)
        metric = f"{tokens / 1000**thousands:.{2 - digits}f} {['', *'kMGTPE'][thousands]}T"
        return {".ds.metadata": f"{name}|{np.dtype(plan.dtype).itemsize}\n{tokens}\n{metric}".encode()}

    def usage(self, folder: str, manifest: Manifest) -> str:
        size = np.dtype(manifest.dtype).itemsize
        return f"DatatroveFolderDataset({f'{folder}/train'!r}, seq_len=..., token_size={size})"


FORMAT = Datatrove()
