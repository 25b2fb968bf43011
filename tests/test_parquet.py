"""Parquet's batches stay small, however rows and pages differ in size."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_texts, run

from pretok.config import Source
from pretok.errors import PretokError
from pretok.sources.files import Extent
from pretok.sources.finding.discovery import find_files
from pretok.sources.readers import parquet_pages
from pretok.sources.reading import read


def batches(field="text", chat=False):
    source = Source(path="a.parquet", field=field)
    return [batch.values for batch in read(Extent(find_files(source, 0)[0]), source, chat)]


def test_batches_run_across_row_groups():
    texts = make_texts(4000)
    pq.write_table(pa.table({"text": texts}), "a.parquet", row_group_size=100)
    assert list(map(len, batches())) == [4000]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
def test_huge_pages_give_the_same_rows(monkeypatch, codec, dictionary, version):
    monkeypatch.setattr(parquet_pages, "LARGEST_PAGE", 100_000)
    monkeypatch.setattr(parquet_pages, "BATCH_BYTES", 1 << 16)
    long = make_texts(40, words=3000)
    texts = [*make_texts(2100, words=2), None, "", *long, *long[:3], None, "last"]
    chats = [
        (text and [{"role": "user", "content": text}, {"role": "assistant", "content": "b"}]) or None
        for text in texts
    ]
    table = pa.table({"page": [{"text": text} for text in texts], "messages": chats})
    options = {"compression": codec, "use_dictionary": dictionary, "data_page_version": version}
    pq.write_table(table, "a.parquet", data_page_size=1000, write_page_checksum=True, **options)
    assert [str(text, "utf-8") for batch in batches("page.text") for text in batch] == [
        text or "" for text in texts
    ]
    assert [chat or None for batch in batches("messages", chat=True) for chat in batch] == chats


def test_a_huge_page_is_held_to_its_checksum(monkeypatch):
    monkeypatch.setattr(parquet_pages, "LARGEST_PAGE", 1000)
    pq.write_table(pa.table({"text": ["tide " * 9999]}), "a.parquet", compression="none", write_page_checksum=True)
    with open("a.parquet", "r+b") as file:
        file.seek(20_000)
        file.write(b"x")
    with pytest.raises(PretokError, match="checksum"):
        batches()


READ_ALL = """
import test_parquet as t
source = t.Source(path="a.parquet", field="text")
print(sum(len(batch.values.bytes()) for batch in t.read(t.Extent(t.find_files(source, 0)[0]), source, False)))
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["default", "plain", "small pages", "large pages", "repeated", "categorical"])
def test_long_rows_after_short_ones_need_little_memory(kind, request):
    short, long = make_texts(40_000, words=2), "the tide rises. " * 62_500
    if kind in ("repeated", "categorical"):
        column = pa.DictionaryArray.from_arrays([*range(40_000), *[40_000] * 1000], [*short, long])
    else:
        column = pa.array([*short, *(f"{n} {long}" for n in range(1000))])
    rows = {"small pages": 8, "large pages": 96}.get(kind)  # in a page; 96 is nearly the most that is read whole
    options = {"use_dictionary": kind not in ("plain", "large pages"), "write_batch_size": rows}
    pq.write_table(pa.table({"text": column}), "a.parquet", store_schema=kind != "repeated", **options)
    code = f"import sys; sys.path.append({str(request.path.parent)!r})" + READ_ALL
    size, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert size > 1e9 and kilobytes < 300_000  # The tokenizer needs the rest of a worker's 400 MB.


def test_damage_past_max_tokens_has_no_effect():
    table = pa.table({"text": ["one two"] * 3000})
    pq.write_table(table, "a.parquet", row_group_size=1000, write_page_checksum=True, use_dictionary=False)
    with open("a.parquet", "r+b") as file:
        file.seek(pq.read_metadata("a.parquet").row_group(2).column(0).data_page_offset + 200)
        file.write(b"damage")
    assert run("a.parquet", max_tokens=30)["counts"]["written"] == 10
    with pytest.raises(PretokError, match="corrupt"):
        run("a.parquet", "whole")
