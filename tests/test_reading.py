"""Reading outputs by range, from a disk or a URL."""

import itertools
import os
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
from helpers import documents
from outputs import KINDS, edit_manifest, make, masked_documents

import pretok
from pretok import PretokError
from pretok.config import FORMATS
from pretok.documents import LOSS_MASK
from pretok.fs import arrays, ranges
from pretok.fs.folders import folder_at
from pretok.fs.memo import Memo
from pretok.jobs.verify import file_problems
from pretok.shards.manifest import read_manifest
from pretok.shards.reading import ShardReader

pytestmark = pytest.mark.usefixtures("in_process")
FIXTURE = Path(__file__).parent / "data/version-1"


def reader_at(place):
    folder = folder_at(place)
    manifest = read_manifest(folder)
    return ShardReader(folder, manifest, manifest.splits["train"].shards[0])


def forget_batches(manifest):
    for shard in manifest["splits"]["train"]["shards"]:
        shard.pop("batches", None)


@pytest.mark.parametrize("format", ["npy", "arrow", "old arrow"])
@pytest.mark.parametrize("kind", KINDS)
def test_any_range_of_documents(site, kind, format):
    make(kind, count=60, format=format.split()[-1], shard_tokens="1M")
    if format == "old arrow":
        edit_manifest("out", forget_batches)
    expected = masked_documents("out")
    for reader in map(reader_at, ["out", f"{site.url}/out"]):
        assert reader.ends().tolist() == np.cumsum([len(ids) for ids, _ in expected]).tolist()
        places = sorted({0, 1, 17, reader.documents_before[1], len(expected)})
        for first, last in itertools.combinations_with_replacement(places, 2):
            found, wanted = reader.documents(first, last), expected[first:last]
            assert found.lengths.tolist() == [len(ids) for ids, _ in wanted]
            assert found.ids.tolist() == [id_ for ids, _ in wanted for id_ in ids]
            if "chat" in kind:
                assert found.per_token[LOSS_MASK].tolist() == [bit for _, mask in wanted for bit in mask]


@pytest.mark.parametrize("format", ["npy", "arrow"])
def test_a_range_fetches_little_more_than_itself(site, format):
    make("text", format=format, shard_tokens="1M")
    reader, site.sent = reader_at(f"{site.url}/out"), 0
    size = reader.documents(40, 70).ids.nbytes
    assert size < site.sent < 1.1 * size


def test_a_local_flat_range_is_not_copied():
    reader = reader_at(make("text"))
    assert np.shares_memory(reader.documents(2, 9).ids, reader.documents(0, 3).ids)


@pytest.mark.parametrize("name", [*FORMATS, "chat", "datatrove-chat"])
def test_old_outputs_open_remotely(site, name):
    shutil.copytree(FIXTURE / name, "out")
    assert masked_documents(f"{site.url}/out") == masked_documents("out")
    assert documents(f"{site.url}/out") == documents("out")


def test_any_fsspec_filesystem(site):
    make("chat", format="arrow")
    fsspec.filesystem("memory").put("out", url := f"memory://{os.getcwd()}", recursive=True)
    assert masked_documents(url) == masked_documents("out")
    fsspec.filesystem("memory").pipe(f"{url}/train/shard-00000.arrow", b"short")
    with pytest.raises(PretokError, match="has 5 bytes"):
        pretok.open(url)[0]


@pytest.mark.parametrize("lengths", [[1] * 500, [1] * 300 + [10**6] + [2] * 300, [2**n for n in range(40)], [7]])
def test_searching_a_remote_index(site, lengths):
    (ends := np.cumsum(lengths)).tofile("index")
    file = ranges.RangedFile(folder_at(site.url), "index", ends.nbytes, str(lengths))
    remote = arrays.RemoteArray(file, 0, file.size, np.int64)
    for low in {0, *(ends - 1).tolist(), *ends[:-1].tolist()}:
        expected = int((ends <= low).sum()), ends[(ends > low) & (ends <= low + 20)].tolist()
        assert remote.between(low, low + 20, int(ends[-1])) == expected


def test_errors_and_dropped_connections_are_outlasted(site):
    make("chat", count=30)
    troubles = itertools.cycle([503, "drop", None, 500, None, None])
    site.trouble = lambda *_: next(troubles)
    assert masked_documents(f"{site.url}/out") == masked_documents("out")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda site, path: os.truncate(path, 130), "has fewer than"),
        (lambda site, path: os.truncate(path, os.path.getsize(path) - 2), r"has \d+ bytes, not"),
        (lambda site, path: os.utime(path, (1, 1)), "has changed"),
        (lambda site, path: os.unlink(path), "404"),
        (lambda site, path: setattr(site, "ranges", False), "ignores the Range header"),
        (lambda site, path: setattr(site, "trouble", lambda *_: 503), "503"),
    ],
)
def test_a_failure_is_named_without_secrets(site, damage, message):
    make("text", count=20)
    corpus = pretok.open(site.url.replace("//", "//me:hunter2@") + "/out?token=hunter3")
    assert corpus[0].tolist() == documents()[0] and site.asked[-1][1].endswith(".npy?token=hunter3")
    damage(site, "out/train/shard-00000.npy")
    with pytest.raises(PretokError, match=message) as raised:
        corpus[1]
    assert "hunter" not in str(raised.value) and raised.value.__cause__ is None


def test_verify_checks_the_list_of_record_batches(site):
    def problems():
        return list(file_problems(folder_at("out"), read_manifest(folder_at("out"))))

    def shift(manifest):
        manifest["splits"]["train"]["shards"][0]["batches"] = (
            "1" + manifest["splits"]["train"]["shards"][0]["batches"]
        )

    make("text", format="arrow")
    assert not problems()
    edit_manifest("out", shift)
    assert problems() == ["train/shard-00000.arrow: its header or table is wrong"]


def test_the_cache_is_bounded_and_keeps_no_failure():
    memo, fetched = Memo(25_000), []
    for key in [1, 2, 1, 3, 1, 2]:
        memo.get(key, lambda key=key: fetched.append(key) or bytes(10_000))
    assert fetched == [1, 2, 3, 2]
    with pytest.raises(ZeroDivisionError):
        memo.get(4, lambda: 1 / 0)
    assert memo.get(4, lambda: b"again") == b"again"


def test_a_failed_request_logs_no_header(site, monkeypatch, caplog):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Authorization": "Bearer secret"}})
    answers = iter([503])
    make("text")
    site.trouble = lambda *_: next(answers, None)
    assert len(pretok.open(f"{site.url}/out")) == 150 and "secret" not in caplog.text
