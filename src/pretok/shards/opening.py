"""`pretok.open`: one split of an output, or what one source has given to it."""

import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from pretok.documents import Offsets, from_arrow, offsets_of
from pretok.errors import ConfigError, suggest
from pretok.fs.folders import LocalFolder, folder_at
from pretok.shards import metadata
from pretok.shards.corpus import Corpus, check_sizes
from pretok.shards.manifest import Split, read_manifest


def open(folder: str | os.PathLike[str], split: str = "train", source: str | None = None) -> Corpus | Selection:
    """Open one split of a finished output, which may be behind a URL. `source` is a source's label."""
    corpus = open_shards(folder, split, source)
    return corpus if is_only(corpus, source) else Selection(corpus, _documents_of(corpus, str(source)))


def is_only(corpus: Corpus, source: str | None) -> bool:
    """Whether the shards that `open_shards` gave hold no other source."""
    return _is_all(corpus, source) or all(shard.source for shard in corpus.shards)


def open_shards(folder: str | os.PathLike[str], split: str, source: str | None) -> Corpus:
    """The shards that may hold documents of a source."""
    place = folder_at(folder)
    corpus = Corpus(place, manifest := read_manifest(place), split)
    if not _is_all(corpus, source):
        if source not in _labels(corpus):
            raise ConfigError(f"{place} has no source {source!r}; {suggest(str(source), _labels(corpus))}")
        own = [shard for shard in corpus.shards if shard.source in (None, source)]
        some = Split(sum(shard.documents for shard in own), sum(shard.tokens for shard in own), own)
        corpus = Corpus(place, replace(manifest, splits={split: some}), split)
    if isinstance(place, LocalFolder):  # A remote file is checked when it is read.
        check_sizes(place, corpus.manifest.splits[split].files)
    return corpus


def _is_all(corpus: Corpus, source: str | None) -> bool:
    return source is None or [source] == [each.label for each in corpus.manifest.sources]


def _labels(corpus: Corpus) -> list[str]:
    return corpus.manifest.settings.get("metadata") or [each.label for each in corpus.manifest.sources]


def _documents_of(corpus: Corpus, source: str) -> Offsets:
    import pyarrow.compute as pc

    manifest = corpus.manifest
    if manifest.has_metadata:
        columns = (metadata.read(corpus.folder, shard, ["source"])["source"] for shard in corpus.shards)
        found = (from_arrow(pc.indices_nonzero(pc.equal(each, source)), np.int64) for each in columns)
        return np.concatenate([some + before for some, before in zip(found, corpus.documents_before, strict=False)])
    if manifest.settings["shuffle"] or manifest.has_pieces or manifest.appends:
        raise ConfigError(f"{corpus.folder} does not record each document's source; give its sources a `label`")
    counts = [each.documents if corpus.split == "train" else each.validation_documents for each in manifest.sources]
    return np.arange(*offsets_of(np.array(counts))[_labels(corpus).index(source) :][:2])


class Selection:
    """Some documents of a corpus, read as those of a `Corpus` are. `indices` are their numbers there."""

    def __init__(self, corpus: Corpus, indices: Offsets) -> None:
        self.corpus, self.indices = corpus, indices
        self.manifest, self.dtype, self.vocab_size = corpus.manifest, corpus.dtype, corpus.vocab_size

    @functools.cached_property
    def num_tokens(self) -> int:
        total, before = 0, self.corpus.documents_before
        for lengths, first, last in zip(self.corpus.lengths(), before, before[1:], strict=False):
            total += int(lengths[self.indices[slice(*self.indices.searchsorted([first, last]))] - first].sum())
        return total

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> NDArray[Any]:
        return self.corpus[self.indices[index]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self.corpus.__getitem__, self.indices)

    def loss_mask(self, index: int) -> NDArray[np.uint8]:
        return self.corpus.loss_mask(self.indices[index])

    def metadata(self, index: int) -> dict[str, Any]:
        return self.corpus.metadata(self.indices[index])
