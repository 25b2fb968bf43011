"""Folders, local or behind an fsspec URL, in which a file appears only when it is whole."""

import contextlib
import errno
import functools
import os
import posixpath
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pretok.errors import ConfigError, PretokError
from pretok.fs.network import explain, filesystem, may_pass, with_retries
from pretok.fs.sinks import DurableSink, Sink
from pretok.fs.uploads import Upload
from pretok.urls import Url, is_s3, redact

PRIVATE = ".pretok"  # the folder, within an output, of a run that has not finished


def checksum(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


class Folder(ABC):
    def __init__(self, name: str, url: str, scratch: str | None) -> None:
        self.name, self.url, self.scratch = name, url, scratch

    def __str__(self) -> str:
        return self.name

    def path(self, name: str) -> str:
        return posixpath.join(self.url, name)

    def write(self, name: str, data: Any, durable: bool = True) -> Sink:
        with self.create(name, durable) as sink:
            sink.write(data)
        return sink

    @contextlib.contextmanager
    def create(self, name: str, durable: bool = True) -> Iterator[Sink]:
        """Write a file under a temporary name, and give it its real name only if all goes well."""
        assert self.scratch
        temporary = os.path.join(self.scratch, f"{uuid.uuid4().hex}.tmp")
        durable = durable and isinstance(self, LocalFolder)
        try:
            with open(temporary, "wb") as file:
                yield (sink := DurableSink(file) if durable else Sink(file))
                sink.finish()
            self._publish(temporary, name, durable)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise

    @abstractmethod
    def _publish(self, temporary: str, name: str, durable: bool) -> None: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def map(self, name: str) -> NDArray[np.uint8]:
        """A file's bytes: mapped if it is local, and otherwise fetched."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    @abstractmethod
    def list(self, name: str = "") -> dict[str, int]:
        """What a folder within this one holds, with sizes. Nothing, if there is no such folder."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file or an empty folder, if it is there."""

    @abstractmethod
    def move(self, name: str, to: str) -> None:
        """Rename a file, replacing any file called `to`. Does nothing if the file has been moved already."""

    def sync(self, *folders: str) -> None:  # noqa: B027
        """Make sure that the names in some folders within this one have reached the disk."""


class LocalFolder(Folder):
    def _publish(self, temporary: str, name: str, durable: bool) -> None:
        if "/" in name:
            os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        os.replace(temporary, self.path(name))
        if durable:
            self.sync(*{posixpath.dirname(name), ""})

    def sync(self, *folders: str) -> None:
        for folder in filter(os.path.isdir, map(self.path, folders)):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def move(self, name: str, to: str) -> None:
        if self.size(name) is not None:
            os.makedirs(os.path.dirname(self.path(to)), exist_ok=True)
            os.replace(self.path(name), self.path(to))

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read()

    def map(self, name: str) -> NDArray[np.uint8]:
        # Unlike Python's, Arrow's mapping outlives its descriptor, so any number of shards can be open.
        with pa.memory_map(os.fsencode(self.path(name))) as file:
            return np.frombuffer(file.read_buffer(), np.uint8)

    def size(self, name: str) -> int | None:
        try:
            return os.path.getsize(self.path(name))
        except FileNotFoundError, NotADirectoryError:
            return None

    def list(self, name: str = "") -> dict[str, int]:
        names = os.listdir(self.path(name)) if os.path.isdir(self.path(name)) else []
        return {each: self.size(posixpath.join(name, each)) or 0 for each in names}

    def remove(self, name: str) -> None:
        if os.path.isdir(self.path(name)):
            with contextlib.suppress(OSError):
                os.rmdir(self.path(name))
        else:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(self.path(name))


class DiscardingFolder(LocalFolder):
    """Keeps nothing that is written to it. Its sinks still tell each file's size and checksum."""

    def __init__(self) -> None:
        super().__init__(os.devnull, os.devnull, None)

    @contextlib.contextmanager
    def create(self, name: str, durable: bool = True) -> Iterator[Sink]:
        with open(os.devnull, "wb") as file:
            yield Sink(file)


class RemoteFolder(Folder):
    def path(self, name: str) -> str:
        query = Url.parse(self.url).query if "?" in self.url else ""  # It may hold a token for the whole folder.
        return posixpath.join(self.url.removesuffix(query), name) + query

    def _do[Result](self, action: Callable[[Any, str], Result], name: str) -> Result:
        return self.attempt(lambda: action(*filesystem(self.path(name))), name)

    def attempt[Result](self, action: Callable[[], Result], name: str, patience: int = 1) -> Result:
        """Do something with a file, again if the network fails. An error names the file, and shows no secret."""
        try:
            return with_retries(action, patience)
        except PretokError:
            raise
        except Exception as error:  # Each filesystem has errors of its own.
            reply = getattr(error.__cause__, "response", None)
            if isinstance(reply, dict) and reply.get("Error", {}).get("Code") == "NoSuchBucket":
                raise ConfigError(f"{self}: there is no such bucket") from None
            if isinstance(error, FileNotFoundError) and not may_pass(error):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{self}/{name}") from None
            raise PretokError(f"cannot reach {self}/{name}: {explain(error, self.url)}") from None

    @contextlib.contextmanager
    def create(self, name: str, durable: bool = True) -> Iterator[Sink]:
        if not is_s3(self.url):  # Some other filesystems would show a file while it is being written.
            with super().create(name, durable) as sink:
                yield sink
            return
        with contextlib.closing(Upload(functools.partial(self._do, name=name))) as upload:
            yield Sink(upload)
            upload.complete()

    def _publish(self, temporary: str, name: str, durable: bool) -> None:
        self._do(lambda fs, path: fs.put_file(temporary, self._with_parent(fs, path)), name)
        os.unlink(temporary)

    @staticmethod
    def _with_parent(fs: Any, path: str) -> str:
        if not fs.async_impl:  # Object stores have no folders.
            fs.makedirs(posixpath.dirname(path), exist_ok=True)
        return path

    def claim(self, name: str, data: bytes) -> bytes:
        """Write a file unless it exists, in one step where the store can, and return what it then holds."""

        def put(fs: Any, path: str, **mode: str) -> None:
            fs.pipe_file(self._with_parent(fs, path), data, **mode)

        if self.size(name) is None:  # Some stores ignore the condition, and others refuse it.
            with contextlib.suppress(PretokError):
                self._do(functools.partial(put, mode="create"), name)
        if self.size(name) is None:
            self._do(put, name)
        return self.read(name)

    def read(self, name: str) -> bytes:
        return bytes(self._do(lambda fs, path: fs.cat_file(path), name))

    def map(self, name: str) -> NDArray[np.uint8]:
        return np.frombuffer(self.read(name), np.uint8)

    def size(self, name: str) -> int | None:
        try:
            return int(self._do(lambda fs, path: fs.size(path), name))
        except FileNotFoundError:
            return None

    def list(self, name: str = "") -> dict[str, int]:
        try:
            found = self._do(
                lambda fs, path: [each for each in fs.ls(path, detail=True) if each["name"] != path], name
            )
        except FileNotFoundError:
            return {}
        return {posixpath.basename(each["name"]): each["size"] for each in found if not each["name"].endswith("/")}

    def remove(self, name: str) -> None:
        def remove(fs: Any, path: str) -> None:
            if fs.isfile(path):
                fs.rm_file(path)

        with contextlib.suppress(FileNotFoundError):
            self._do(remove, name)

    def move(self, name: str, to: str) -> None:
        def move(fs: Any, path: str) -> None:
            target = self._with_parent(fs, path.removesuffix(name) + to)
            if fs.async_impl:  # `mv` would take a bracket in the name for a glob.
                fs.cp_file(path, target)
                fs.rm_file(path)
            else:
                fs.mv(path, target)

        if self.size(name) is not None:
            self.remove(to)  # SFTP cannot rename onto an existing file.
            with contextlib.suppress(FileNotFoundError):  # An earlier try moved it, but its reply was lost.
                self._do(move, name)


def folder_at(place: str | os.PathLike[str], scratch: str | None = None) -> Folder:
    """`scratch` is where a remote folder's files are written before they are uploaded."""
    name = os.fspath(place).removeprefix("file://")
    if "://" in name:
        return RemoteFolder(redact(name).rstrip("/"), name.rstrip("/"), scratch)
    path = os.path.abspath(os.path.expanduser(name))
    return LocalFolder(os.path.normpath(name), path, os.path.join(path, PRIVATE))
