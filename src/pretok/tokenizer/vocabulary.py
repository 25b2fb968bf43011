"""Rank files: a line for each token, with its bytes in base64, a space, and its rank."""

import base64
import binascii
import codecs
import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pretok.errors import ConfigError
from pretok.fs.network import limit_hub_timeout


@dataclass
class Vocabulary:
    """A rank file in its plain form. Parsing takes longer than a small job, so it waits until needed."""

    data: bytes = field(repr=False)
    size: int  # the largest rank plus one

    @classmethod
    def from_ranks(cls, ranks: dict[bytes, int]) -> Vocabulary:
        ordered = sorted(ranks.items(), key=lambda item: item[1])
        lines = (b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ordered)
        return cls(b"".join(lines), ordered[-1][1] + 1)

    @functools.cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @functools.cached_property
    def ranks(self) -> dict[bytes, int]:
        words = self.data.split()
        return dict(zip(map(binascii.a2b_base64, words[::2]), map(int, words[1::2]), strict=True))

    def merges(self) -> Iterator[tuple[bytes, bytes, int]]:
        """Any two tokens that spell a third merge, with its rank as their priority."""
        ranks = self.ranks
        for token, rank in ranks.items():
            for cut in range(1, len(token)):
                if token[:cut] in ranks and token[cut:] in ranks:
                    yield token[:cut], token[cut:], rank

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.data, self.size)


def folder_reader(place: str, revision: str | None = None) -> Callable[[str], bytes | None]:
    """Reads files by name from a folder, from beside a file, or from a model on the Hub. None if one is missing."""
    local = Path(place).expanduser()
    if not local.exists():
        return lambda name: hub_file(place, name, revision)
    folder = local.parent if local.is_file() else local
    return lambda name: read_bytes(folder / name) if (folder / name).exists() else None


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the vocabulary {path}: {error.strerror}") from None


def parse(data: bytes, name: str) -> Vocabulary:
    """Check a rank file from outside, line by line."""
    ranks: dict[bytes, int] = {}
    lines: dict[int, int] = {}  # of each rank
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not (words := line.split()):
            continue
        place = f"{name}, line {number}"
        try:
            token = base64.b64decode(words[0], validate=True)
        except binascii.Error:
            token = b""
        if len(words) != 2 or not token or not words[1].isdigit() or len(words[1]) > 9:
            raise ConfigError(
                f"{place}: expected base64, a space and a rank, but found {line[:40]!r}; "
                "the file is cut short, or is not a tiktoken rank file"
            )
        rank = int(words[1])
        if token in ranks:
            raise ConfigError(f"{place}: the token {token!r} is also on line {lines[ranks[token]]}")
        if rank in lines:
            hint = "; is the file cut short?" if data.endswith(line) else ""
            raise ConfigError(f"{place}: the rank {rank} is also on line {lines[rank]}{hint}")
        ranks[token], lines[rank] = rank, number
    for byte in range(256):
        if bytes([byte]) not in ranks:
            raise ConfigError(f"{name} has no token for the byte 0x{byte:02x}, so it cannot encode all text")
    return Vocabulary.from_ranks(ranks)


def byte_alphabet() -> dict[int, str]:
    """The visible character that stands for each byte in GPT-2's and Hugging Face's vocabularies."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in visible]
    return {byte: chr(byte) for byte in visible} | {byte: chr(256 + n) for n, byte in enumerate(others)}


def hub_file(repository: str, name: str, revision: str | None = None) -> bytes | None:
    """A file of a model on the Hugging Face Hub, or None if there is no such file to be had."""
    from huggingface_hub import errors, hf_hub_download

    limit_hub_timeout()
    try:
        return read_bytes(hf_hub_download(repository, name, revision=revision))
    except errors.EntryNotFoundError:  # Offline, this stands for any file that is not in the Hub's cache.
        return None
    except errors.GatedRepoError:
        problem = "it is gated: accept its terms on the Hub, and log in with `hf auth login`"
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        problem = "there is no such file, folder or Hub model (a private one needs `hf auth login`)"
    except Exception as error:
        problem = str(error).partition("\n")[0]
    raise ConfigError(f"cannot get {name} from {repository}: {problem}")
