"""What a format must do."""

import bisect
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretok.documents import LOSS_MASK, Documents
from pretok.errors import PretokError
from pretok.fs.arrays import RemoteArray
from pretok.fs.folders import Folder
from pretok.shards import metadata
from pretok.shards.manifest import MANIFEST, Manifest, Plan, Shard, Split

Contents = Mapping[str, NDArray[np.uint8]]  # a shard's files, by path


class Size(NamedTuple):
    """Of a chunk."""

    bytes: int  # from the end of the chunk before it; known only where it is needed to find a remote chunk
    tokens: int
    documents: int
    rows: int  # if it is packed


class Chunk(NamedTuple):
    """Whole documents as they lie in a shard, with nothing copied. In a remote chunk, arrays are `RemoteArray`s."""

    ids: NDArray[Any]
    ends: NDArray[Any]
    labels: NDArray[Any] | None  # a byte mask, or Arrow's labels
    rows: NDArray[Any] | None = None  # if it is packed: how many documents there are up to each row's end

    @property
    def size(self) -> Size:
        return Size(0, len(self.ids), len(self.ends), 0 if self.rows is None else len(self.rows))

    def tokens(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
        """Some ids, and their loss mask."""
        return np.asarray(self.ids[start:stop]), self.mask(start, stop)

    def ends_between(self, start: int, stop: int) -> tuple[int, list[int]]:
        """The document that holds token `start`, and its end and the later ends, up to `stop`."""
        if isinstance(self.ends, RemoteArray):
            return self.ends.between(start, stop, len(self.ids))
        ends = self.ends.data  # For a single value, bisect is quicker than NumPy.
        low = bisect.bisect_right(ends, start)
        return low, ends[low : bisect.bisect_right(ends, stop)].tolist()

    def mask(self, start: int, stop: int) -> NDArray[np.uint8] | None:
        if self.labels is None:
            return None
        labels = np.asarray(self.labels[start:stop])
        return labels if labels.itemsize == 1 else (labels >= 0).view(np.uint8)

    def documents(self) -> Documents:
        mask = self.mask(0, len(self.ids))
        return Documents(self.ids, np.append(0, self.ends), {} if mask is None else {LOSS_MASK: mask})


def misdescribed(shard: Shard, plan: Plan, cause: str) -> PretokError:
    return PretokError(
        f"{shard.path}: not the {plan.format} shard of {plan.dtype} that {MANIFEST} describes ({cause})"
    )


def shell_word(text: str) -> str:
    """Quote text for a shell, with nothing in it that a terminal would act on."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


class Format(ABC):
    suffix: str  # of the file with the ids
    other_names: tuple[str, ...] = ()  # all the paths that `other_files` may give
    holds_mask = True  # whether its trainers read a loss mask
    holds_rows = False  # whether they keep to packed rows
    is_globbed = True  # whether its trainers treat every file with the suffix as a shard
    delimiter_first = False  # whether by default a document has one id before it, and none after

    def dtype(self, vocab_size: int) -> Any:
        return "uint16" if vocab_size <= 1 << 16 else "uint32"

    def suffixes(self, loss_mask: bool, is_packed: bool) -> list[str]:
        """The suffixes of all the files of a shard, but for its metadata."""
        return [self.suffix]

    @abstractmethod
    def disk_bytes(self, tokens: float, documents: float, plan: Plan) -> float:
        """About how much room so many tokens and documents take."""

    def objection(self, plan: Plan) -> str | None:
        """Why this format's trainer would misread or reject such an output, or None if it would not."""
        return None

    @abstractmethod
    def write(self, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int, plan: Plan) -> Shard:
        """Write a shard, whose bytes must not depend on how its documents are batched.

        If `tokens` is 0, the number is not known yet. The folder is then local, and `batches` can be read twice.
        """

    def check(self, shard: Shard, plan: Plan) -> None:
        """Refuse an entry of a manifest that cannot be a shard of this format."""
        stem = shard.path.removesuffix(self.suffix)
        suffixes = self.suffixes(plan.loss_mask, bool(plan.row_length)) + [metadata.SUFFIX] * plan.has_metadata
        if {file.path for file in shard.files} != {stem + suffix for suffix in suffixes}:
            raise misdescribed(shard, plan, "it has other files")

    @abstractmethod
    def parse(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        """Raises a ValueError, LookupError or OSError if the contents are something else."""

    def read(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        self.check(shard, plan)
        try:
            chunks = self.parse(contents, shard, plan)
        except (ValueError, LookupError, OSError) as error:
            raise misdescribed(shard, plan, str(error)) from None
        documents, tokens = sum(len(chunk.ends) for chunk in chunks), sum(len(chunk.ids) for chunk in chunks)
        if (documents, tokens) != (shard.documents, shard.tokens):
            raise misdescribed(shard, plan, f"it has {documents} documents and {tokens} tokens")
        if (rows := sum(chunk.size.rows for chunk in chunks)) != shard.rows:
            raise misdescribed(shard, plan, f"it has {rows} rows")
        return chunks

    def survey(self, remote: Mapping[str, Any], shard: Shard, plan: Plan) -> NDArray[np.int64]:
        """A row with the `Size` of each chunk of a shard whose files are `RemoteArray`s."""
        self.check(shard, plan)
        return np.array([Size(shard.bytes, shard.tokens, shard.documents, shard.rows)])

    def locate(self, remote: Mapping[str, Any], shard: Shard, plan: Plan, end: int, size: Size) -> Chunk:
        """The chunk of such a shard that ends at byte `end`, with none of its tokens fetched."""
        return self.parse(remote, shard, plan)[0]

    def faults(self, contents: Contents, shard: Shard, plan: Plan) -> list[str]:
        """The paths of files whose headers or tables disagree with the documents."""
        return []

    def other_files(self, splits: Mapping[str, Split]) -> dict[str, bytes]:
        return {}

    @abstractmethod
    def usage(self, folder: str, manifest: Manifest) -> str:
        """What to paste into the trainer."""
