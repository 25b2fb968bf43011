import errno
import fcntl
import itertools
import mmap
import os
import random
import resource
from pathlib import Path

import pytest

from pretok.fs import sinks
from pretok.fs.folders import LocalFolder, checksum

BLOCK = sinks.BLOCK_BYTES
DATA = random.Random(0).randbytes(3 * BLOCK + 5)


def refuse(descriptor, command, flags):
    if flags:
        raise OSError(errno.EINVAL, "no direct writes here")


@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, len(DATA)])
@pytest.mark.parametrize("direct_writes", ["work", "are refused", "are short"])
def test_a_durable_file_is_whole(monkeypatch, size, direct_writes):
    if direct_writes == "are refused":
        monkeypatch.setattr(fcntl, "fcntl", refuse)
    if direct_writes == "are short":
        monkeypatch.setattr(os, "write", lambda descriptor, data, write=os.write: write(descriptor, data[:8192]))
    cuts = sorted([0, size, *random.Random(size).choices(range(size + 1), k=9)])
    with LocalFolder(".", ".", ".").create("file") as sink:
        for start, stop in itertools.pairwise(cuts):
            sink.write(DATA[start:stop])
    assert Path("file").read_bytes() == DATA[:size]
    assert (sink.size, sink.checksum) == (size, checksum(DATA[:size]))


def test_whole_blocks_go_past_the_page_cache(monkeypatch):
    try:
        with open(os.open("probe", os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb", buffering=0) as probe:
            probe.write(mmap.mmap(-1, BLOCK))
    except AttributeError, OSError:
        pytest.skip("this filesystem has no direct writes")
    direct, write = [], os.write

    def watched(descriptor, data):
        written = write(descriptor, data)
        direct.append(written if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT else 0)
        return written

    monkeypatch.setattr(os, "write", watched)
    LocalFolder(".", ".", ".").write("file", DATA)
    assert direct == [BLOCK] * 3 and Path("file").read_bytes() == DATA


@pytest.mark.parametrize("room", [BLOCK, BLOCK + 4096, BLOCK + 7, len(DATA) - 1])
def test_a_file_that_does_not_fit_leaves_nothing(room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            LocalFolder(".", ".", ".").write("file", DATA)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not os.listdir()


def test_a_failure_that_only_the_background_flush_sees(monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fail_once(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(OSError, match="Input/output"):
        LocalFolder(".", ".", ".").write("file", DATA)
    assert not os.listdir()
