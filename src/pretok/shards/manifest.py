"""manifest.json: what an output holds and how it was made. docs/format.md describes each field."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from pretok.config import FORMATS
from pretok.errors import PretokError
from pretok.fs.folders import PRIVATE, Folder, checksum
from pretok.fs.sinks import Sink

FORMAT_VERSION = 1
MANIFEST, SKIPPED, PLAN = "manifest.json", "skipped.jsonl", f"{PRIVATE}/plan.json"
SPLITS = ("train", "validation")
VOCABULARY = ("vocabulary_sha256", "pattern", "special_tokens")  # of a plan's tokenizer
Positive = Annotated[int, msgspec.Meta(gt=0)]
Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
COUNTS = ("read", "written", "empty", "bad", "repaired", "sliced", "truncated", "untrained", "text_bytes")


class Stored(Struct):
    """A file of an output."""

    path: str
    bytes: int
    xxh3_64: str

    @classmethod
    def of(cls, path: str, sink: Sink) -> Stored:
        return cls(path, sink.size, sink.checksum)

    def read(self, folder: Folder) -> Any:
        """Its bytes, if they are the ones that were written."""
        if checksum(data := folder.map(self.path)) != self.xxh3_64:
            raise PretokError(f"{folder}/{self.path} does not match its checksum; `pretok verify` lists all damage")
        return data


def joint_checksum(files: Iterable[Stored]) -> str:
    return checksum("".join(file.xxh3_64 for file in files).encode())


class Shard(Stored, omit_defaults=True):
    documents: Positive
    tokens: Positive
    sidecars: list[Stored]
    rows: int = 0  # if it is packed
    cuts: int = 0  # how many more documents it has than it has used up, because packing cut some
    source: str | None = None  # the label of all its documents, where each source has shards of its own
    batches: str = ""  # in `arrow`: "bytes,tokens,documents,rows" of each record batch but the last

    @property
    def files(self) -> list[Stored]:
        return [self, *self.sidecars]


class Split(Struct):
    documents: int
    tokens: int
    shards: list[Shard]

    @property
    def files(self) -> list[Stored]:
        return [file for shard in self.shards for file in shard.files]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files)


def filled(splits: Mapping[str, Split]) -> dict[str, Split]:
    """The splits that have any shards."""
    return {name: split for name, split in splits.items() if split.shards}


class InputFile(Struct, omit_defaults=True):
    name: str
    size: int
    stamp: str
    type: str
    compression: str | None = None
    divisible: bool = False
    append: int = 0  # the number of the --append that added it


class Input(Struct, omit_defaults=True):
    source: dict[str, Any]  # as in the config
    commit: str | None
    files: list[InputFile]
    task_bytes: int = 0  # of a weighted source: the size of the stretches that are drawn from it
    seed: int = 0  # and the seed of their order


class SourceCounts(Struct):
    """What one source has given."""

    label: str
    documents: int  # in the train split, repeats included
    tokens: int
    epochs: float  # how often it was gone through; below 1, this is an estimate
    validation_documents: int
    validation_tokens: int
    counts: dict[str, int]
    parts: int = 0  # how many of the run's parts are in `text_digest`

    @property
    def bytes_per_token(self) -> float:
        once = self.tokens / max(self.epochs, 1) + self.validation_tokens
        return self.counts["text_bytes"] / once if once else 0.0


def summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)


def labels_of(sources: list[dict[str, Any]]) -> list[str]:
    """Each source's label. Where two sources have one path, the second gets a number."""
    labels = [each.get("label") for each in sources]
    for index, each in enumerate(sources):
        name = label = each.get("path") or each.get("dataset") or "input"
        number = 1
        while label in labels:
            label = f"{name} ({(number := number + 1)})"
        labels[index] = labels[index] or label
    return list(map(str, labels))


class Append(Struct):
    """What an output held before one --append."""

    shards: dict[str, int]  # how many, by split
    text_digest: str


class Plan(Struct, kw_only=True):
    """All that shapes an output. A run writes it first, and a resume is checked against it."""

    format_version: int
    format: str
    dtype: Literal["uint16", "uint32", "int32"]
    bos_id: Id | None  # the id before each document
    eos_id: Id | None  # and the one after it
    loss_mask: bool
    settings: dict[str, Any]
    tokenizer: dict[str, Any]
    inputs: list[Input]

    @property
    def row_length(self) -> int | None:
        """None unless the output is packed."""
        return int(pack["length"]) if (pack := self.settings.get("pack")) else None

    @property
    def has_pieces(self) -> bool:
        """Whether some documents may be pieces of longer ones, which lack their bos or eos."""
        return bool(self.row_length or self.settings.get("packed_before"))

    @property
    def has_metadata(self) -> bool:
        return bool(self.settings.get("metadata"))

    @property
    def is_weighted(self) -> bool:
        return any(each.task_bytes for each in self.inputs)

    @property
    def vocabulary(self) -> list[Any]:
        """Outputs that agree in this give the same ids the same meaning."""
        return [self.tokenizer[key] for key in VOCABULARY]


class Manifest(Plan, kw_only=True):
    versions: dict[str, str]
    counts: dict[str, int]
    text_digest: str
    cut_at_max_tokens: bool
    splits: dict[str, Split]
    other_files: list[Stored]
    sources: list[SourceCounts] = []
    appends: list[Append] = []

    def files(self) -> Iterator[Stored]:
        for split in self.splits.values():
            yield from split.files
        yield from self.other_files

    @property
    def bytes_per_token(self) -> float:
        tokens = [each.tokens + each.validation_tokens for each in self.sources]
        return sum(each.bytes_per_token * n for each, n in zip(self.sources, tokens, strict=True)) / max(
            sum(tokens), 1
        )


class _Slicing(Struct):
    max_run: Positive | None


class _Tokenizer(Struct):
    """The keys that pretok needs in `Plan.tokenizer`. That stays a dict, so that a resume compares every key."""

    name: str
    config: dict[str, Any]
    hub_id: str | None
    bos_id: Id | None
    eos_id: Id | None
    adds_bos: bool
    vocabulary_sha256: str
    pattern: Any
    vocab_size: Positive
    special_tokens: dict[str, Id]
    slicing: _Slicing


class _Pack(Struct):
    length: Positive
    method: Literal["best_fit", "concatenate"]


class _Settings(Struct):
    """The keys that pretok needs in `Plan.settings`."""

    shard_tokens: Positive
    bos: bool | None
    eos: bool | None
    max_tokens: Positive | None
    validation: float
    shuffle: bool
    seed: int | None
    chat: dict[str, Any] | None
    pack: _Pack | None = None
    metadata: list[str] | None = None


class _PlanDicts(Struct):
    tokenizer: _Tokenizer
    settings: _Settings


class _Version(Struct):
    """What a manifest of any version has."""

    format_version: int
    versions: dict[str, Any] = {}


def to_json(value: Any) -> bytes:
    # msgspec refuses the lone surrogates that stand for a file name's undecodable bytes, but indents far faster.
    text = json.dumps(plain := msgspec.to_builtins(value))
    return (json.dumps(plain, indent=1) if "\\ud" in text else msgspec.json.format(text, indent=1)).encode() + b"\n"


def from_json(data: bytes, kind: type[Any]) -> Any:
    """Raises a ValueError that names the part that is missing or mistyped."""
    try:
        given = json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if isinstance(value := msgspec.convert(given, kind), Plan):
        msgspec.convert(given, _PlanDicts)
    return value


def is_output(folder: Folder) -> bool:
    """Whether this folder is an output of pretok, finished or not."""
    if folder.size(PLAN) is not None:
        return True
    try:
        return "pretok" in from_json(folder.read(MANIFEST), _Version).versions
    except OSError, ValueError:
        return False


def read_manifest(folder: Folder) -> Manifest:
    try:
        data = folder.read(MANIFEST)
        if (version := from_json(data, _Version).format_version) > FORMAT_VERSION:
            raise PretokError(f"{folder} has format_version {version}, which is newer than this pretok; upgrade it")
        manifest: Manifest = from_json(data, Manifest)
    except FileNotFoundError, NotADirectoryError:
        if folder.size(PLAN) is not None:
            raise PretokError(f"{folder} is unfinished: run the same command again to complete it") from None
        raise PretokError(f"{folder} has no {MANIFEST}: it is unfinished, or not an output of pretok") from None
    except (OSError, ValueError) as error:
        raise PretokError(f"cannot read {folder}/{MANIFEST}: {error}") from None
    if manifest.format not in FORMATS:
        raise PretokError(f"{folder}/{MANIFEST} names the unknown format {manifest.format!r}")
    if missing := [name for name in COUNTS if name not in manifest.counts]:
        raise PretokError(f"{folder}/{MANIFEST} is damaged: its counts lack {missing[0]!r}")
    if not filled(manifest.splits) or manifest.splits.keys() - set(SPLITS):
        raise PretokError(f"{folder}/{MANIFEST} is damaged: it has no shards, or an unknown split")
    for name, split in manifest.splits.items():
        sums = sum(shard.documents for shard in split.shards), sum(shard.tokens for shard in split.shards)
        if sums != (split.documents, split.tokens):
            raise PretokError(f"{folder}/{MANIFEST} is damaged: the shards of {name} do not add up to its totals")
    for file in manifest.files():
        path = PureWindowsPath(file.path)  # It takes both kinds of slash for separators.
        if path.anchor or ".." in path.parts or not file.path.isprintable():
            raise PretokError(f"{folder}/{MANIFEST} names {file.path!r}, a path that leaves the folder")
    if not manifest.sources:  # An older output counted all its sources together.
        train, held_out = (manifest.splits.get(name) or Split(0, 0, []) for name in SPLITS)
        sizes = train.documents, train.tokens, 1.0, held_out.documents, held_out.tokens
        manifest.sources = [
            SourceCounts(", ".join(labels_of([each.source for each in manifest.inputs])), *sizes, manifest.counts)
        ]
    return manifest
