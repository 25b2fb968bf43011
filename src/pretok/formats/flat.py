"""Formats that are a header and then ids. Each has an index of document ends beside it."""

import contextlib
import shlex
import struct
from collections.abc import Iterable

import numpy as np

from pretok.documents import Documents, Offsets, offsets_of
from pretok.formats.base import Chunk, Contents, Format
from pretok.manifest import Manifest, Plan, Shard, Stored, filled
from pretok.storage import Folder


class Flat(Format):
    suffix, index_suffix, mask_suffix = ".bin", ".index", ".mask"

    def header(self, tokens: int, plan: Plan) -> bytes:
        return b""

    def tables(self, ends: Offsets, plan: Plan) -> dict[str, bytes]:
        """Further sidecars, by suffix."""
        return {}

    def write(self, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int, plan: Plan) -> Shard:
        ends, done = [], 0
        with contextlib.ExitStack() as files:
            ids = files.enter_context(folder.create(stem + self.suffix))
            mask = files.enter_context(folder.create(stem + self.mask_suffix)) if plan.loss_mask else None
            ids.write(self.header(tokens, plan))
            for batch in batches:
                ids.write(batch.ids)
                if mask:
                    mask.write(batch.mask)
                ends.append(batch.offsets[1:] + done)
                done += len(batch.ids)
        index = np.concatenate(ends)
        del ends
        sinks = {self.index_suffix: folder.write(stem + self.index_suffix, index)} | (
            {self.mask_suffix: mask} if mask else {}
        )
        sinks |= {suffix: folder.write(stem + suffix, table) for suffix, table in self.tables(index, plan).items()}
        sidecars = [Stored.of(stem + suffix, sink) for suffix, sink in sinks.items()]
        return Shard(stem + self.suffix, ids.size, ids.checksum, len(index), done, sidecars)

    def read(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        stem, size = shard.path.removesuffix(self.suffix), shard.tokens * np.dtype(plan.dtype).itemsize
        ids, ends = (
            contents[shard.path][-size:].view(plan.dtype),
            contents[stem + self.index_suffix].view(np.int64),
        )
        return [Chunk(ids, ends, contents[stem + self.mask_suffix] if plan.loss_mask else None)]

    def faults(self, contents: Contents, shard: Shard, plan: Plan) -> list[str]:
        stem, chunk = shard.path.removesuffix(self.suffix), self.read(contents, shard, plan)[0]
        tables = {stem + suffix: table for suffix, table in self.tables(chunk.ends, plan).items()}
        found = [path for path, table in tables.items() if contents[path].tobytes() != table]
        header = contents[shard.path][: -chunk.ids.nbytes].tobytes()
        return found if header == self.header(shard.tokens, plan) else [shard.path, *found]


class Npy(Flat):
    suffix = ".npy"

    def header(self, tokens: int, plan: Plan) -> bytes:
        # Written out, so that the bytes do not depend on NumPy's version.
        fields = f"{{'descr': '{np.dtype(plan.dtype).str}', 'fortran_order': False, 'shape': ({tokens},), }}"
        return b"\x93NUMPY\x01\x00" + struct.pack("<H", 118) + fields.ljust(117).encode() + b"\n"

    def usage(self, folder: str, manifest: Manifest) -> str:
        return f"Read it with pretok.open({folder!r}), pretok.Loader, or numpy.load on each shard."


class Raw(Flat):
    holds_mask = False

    def usage(self, folder: str, manifest: Manifest) -> str:
        first = next(shard.path for split in manifest.splits.values() for shard in split.shards)
        several = any(len(split.shards) > 1 for split in manifest.splits.values())
        note = "\nnanoGPT takes one file a split: convert with a larger shard_tokens." if several else ""
        return f"np.memmap({f'{folder}/{first}'!r}, dtype=np.{manifest.dtype}, mode='r'){note}"


class Megatron(Flat):
    holds_mask = False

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
        # Megatron refuses --data-path beside a path for each split.
        flags = {"train": "--train-data-path", "validation": "--valid-data-path"}
        held_out = "validation" in filled(manifest.splits)
        words = []
        for name, split in filled(manifest.splits).items():
            words.append(flags[name] if held_out else "--data-path")
            if len(split.shards) > 8:
                words.append(f"$(ls {shlex.quote(folder)}/{name}/*.idx | sed 's/.idx$//')")
            else:
                words += [shlex.quote(f"{folder}/{shard.path.removesuffix(self.suffix)}") for shard in split.shards]
        return "For Megatron: " + " ".join(words)


class Datatrove(Flat):
    suffix, index_suffix, mask_suffix = ".ds", ".ds.index", ".ds.loss"

    def tables(self, ends: Offsets, plan: Plan) -> dict[str, bytes]:
        tokens, name = int(ends[-1]), plan.tokenizer["hub_id"] or plan.tokenizer["name"]
        thousands, digits = divmod(len(str(tokens)) - 1, 3)
        metric = f"{tokens / 1000**thousands:.{2 - digits}f} {['', *'kMGTPE'][thousands]}T"
        return {".ds.metadata": f"{name}|{np.dtype(plan.dtype).itemsize}\n{tokens}\n{metric}".encode()}

    def usage(self, folder: str, manifest: Manifest) -> str:
        size = np.dtype(manifest.dtype).itemsize
        return f"DatatroveFolderDataset({f'{folder}/train'!r}, seq_len=..., token_size={size})"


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
        shards = [shard for split in manifest.splits.values() for shard in split.shards]
        smallest = min(shards, key=lambda shard: shard.tokens)
        flags = [
            f"{'-i' if name == 'train' else '-j'} {shlex.quote(f'{folder}/{name}/*.bin')}"
            for name in filled(manifest.splits)
        ]
        return (
            f"For llm.c: {' '.join(flags)}\nIts loader needs ranks x batch x length to be under the"
            f" {smallest.tokens:,} tokens of {smallest.path}; otherwise leave that shard out."
        )
