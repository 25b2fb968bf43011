"""`pretok inspect`: an output's counts, sizes and document lengths."""

from typing import Any

import msgspec
import numpy as np

from pretok.fs.folders import Folder
from pretok.shards.corpus import Corpus
from pretok.shards.manifest import Manifest


def statistics(folder: Folder, manifest: Manifest, only_split: str | None = None) -> dict[str, Any]:
    splits = {}
    for name in [only_split] if only_split else manifest.splits:
        corpus, split = Corpus(folder, manifest, name), manifest.splits[name]
        counts, shortest, longest = np.zeros(64, np.int64), split.tokens, 0
        for lengths in corpus.lengths():
            counts += np.bincount(np.frexp(lengths)[1], minlength=64)  # by each length's number of bits
            shortest, longest = min(shortest, int(lengths.min())), max(longest, int(lengths.max()))
        powers = range(shortest.bit_length(), longest.bit_length() + 1) if longest else ()
        splits[name] = {
            "documents": split.documents,
            "tokens": split.tokens,
            "shards": len(split.shards),
            "bytes": split.bytes,
            "shortest": shortest,
            "longest": longest,
            "histogram": [{"from": 1 << n - 1, "to": (1 << n) - 1, "documents": int(counts[n])} for n in powers],
        }
        if (length := manifest.row_length) and split.rows:
            splits[name] |= {"rows": split.rows, "fill": split.tokens / (split.rows * length)}
    facts = {name: getattr(manifest, name) for name in ("format", "dtype", "bos_id", "eos_id", "counts")}
    return facts | {
        "tokenizer": manifest.tokenizer["name"],
        "bytes_per_token": manifest.bytes_per_token,
        "sources": msgspec.to_builtins(manifest.sources),
        "splits": splits,
    }
