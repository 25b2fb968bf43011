"""Local files of every type."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from compression import zstd
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import AWKWARD, cli, decoded, jsonl, make_texts, run, write, write_arrow, write_parquet

from pretok import ConfigError, PretokError
from pretok.config import Source
from pretok.sources import files, streams
from pretok.sources.readers import columnar, json_array, json_records

pytestmark = pytest.mark.usefixtures("in_process", "small_tasks")
TEXTS = [*AWKWARD, *make_texts(400)]
TABLE = pa.table({"text": TEXTS})
COMPRESS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 1000)
    monkeypatch.setattr(streams, "COMPRESSED_READ", 700)


def delimited(header=("id", "text"), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([header, *enumerate(TEXTS)])
    return file.getvalue()


def two_streams(compress):
    return compress(jsonl(TEXTS)[:50_000]) + compress(jsonl(TEXTS)[50_000:])


def long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


def saved_to_disk(wrap=lambda dataset: dataset):
    wrap(datasets.Dataset(TABLE)).save_to_disk("saved", max_shard_size=20_000)
    return "saved"


def typed(kind):
    return lambda: write_arrow("a.arrow", pa.table({"text": pa.array(TEXTS, kind)}), rows=90)


def nested_parquet():
    pq.write_table(pa.table({"a": [{"n": 1, "b": {"text": text}} for text in TEXTS]}), "a.parquet")
    return {"path": "a.parquet", "field": "a.b.text"}


SAME_CORPUS = {
    "parquet": lambda: write_parquet("a.PARQUET", TEXTS, row_group_size=30),
    "nested parquet": nested_parquet,
    "arrow file": lambda: write_arrow("a.feather", TABLE, pa.ipc.new_file, rows=70, compression="lz4"),
    "arrow of one batch": lambda: write_arrow("a.arrow", TABLE),
    "save_to_disk": saved_to_disk,
    "dict of one split": lambda: saved_to_disk(lambda dataset: datasets.DatasetDict(train=dataset)),
    **{str(kind): typed(kind) for kind in (pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view())},
    "dictionary": typed(pa.dictionary(pa.int32(), pa.string())),
    "jsonl": lambda: write("a.JSONL", jsonl(TEXTS)),
    "untidy jsonl": lambda: write("a.jsonl", b"\xef\xbb\xbf" + jsonl(TEXTS).replace(b"\n", b"\r\n \r\n").strip()),
    "odd unused fields": lambda: write("a.ndjson", jsonl(TEXTS).replace(b'"id": 3', b'"x": [NaN], "id": 3')),
    "nested jsonl": lambda: {"path": write("a.jsonl", jsonl([{"b": text} for text in TEXTS], "a")), "field": "a.b"},
    "dotted key": lambda: {"path": write("a.jsonl", jsonl(TEXTS, "a.b")), "field": "a.b"},
    "utf-16": lambda: {"path": write("a.jsonl", jsonl(TEXTS).decode().encode("utf-16")), "encoding": "utf-16"},
    **{end: lambda end=end: write(f"a.json.{end.upper()}", two_streams(COMPRESS[end])) for end in COMPRESS},
    "zstd --long": lambda: write("a.jsonl.zst", long_window(jsonl(TEXTS))),
    "json lines": lambda: write("a.json", jsonl(TEXTS)),
    "json array": lambda: write("a.json", "\n" + json.dumps([{"text": text} for text in TEXTS], indent=1)),
    "no extension": lambda: {"path": write("data", jsonl(TEXTS)), "type": "jsonl"},
    "text files": lambda: [write(f"a [1]/{n}.txt", text) for n, text in enumerate(TEXTS)] and "a [1]",
    "separator": lambda: {"path": write("a.txt", "<sep>".join([*TEXTS, "\n"])), "separator": "<sep>"},
    "overlapping separator": lambda: {"path": write("a.txt", "\n--\n".join(TEXTS)), "separator": "\n--\n"},
    "csv": lambda: write("a.csv", delimited()),
    "tsv": lambda: write("a.tsv.gz", gzip.compress(delimited(delimiter="\t").encode())),
    "spreadsheet": lambda: write("a.csv", "﻿Report;\r\n;\r\n" + delimited(("ID", " Text"), delimiter=";") + ";\r\n"),
}


@pytest.mark.parametrize("name", SAME_CORPUS)
def test_one_corpus_in_every_form(name):
    assert run(SAME_CORPUS[name]())["counts"]["read"] == len(TEXTS)
    assert decoded() == TEXTS


@pytest.mark.parametrize(("separator", "between"), [("\n", "\r\n\r\n"), ("\n\n", "\n\n\n"), ("\n\n", "\r\n\r\n")])
def test_line_ends_between_documents(separator, between):
    texts = make_texts(400)
    run({"path": write("a.txt", between + between.join(texts) + between[-1]), "separator": separator})
    assert decoded() == texts


BAD_LINES = {
    b"{broken": "invalid JSON",
    b'{"text": "a"}{"text": "b"}': "invalid JSON",
    b'{"text": "\xff"}': "not UTF-8 .*`encoding`",
    b'{"other": 1}': "no field 'text'",
    b'{"text": 5}': "'text' is a number, not text",
    b"null": "the record is null",
}


@pytest.mark.parametrize(("line", "cause"), BAD_LINES.items())
def test_a_bad_line_stops_the_run(line, cause):
    with pytest.raises(PretokError, match=f"a.jsonl, line {len(TEXTS) + 2}: {cause}"):
        run(write("a.jsonl", jsonl(TEXTS) + b"\n" + line + b"\n" + jsonl(TEXTS)))


def test_skipping():
    write("in/a.jsonl", jsonl(TEXTS) + b"\n".join(BAD_LINES) + b'\n{"text": null}\n{"text": "a\\ud800"}')
    write_parquet("in/b.parquet", [text.encode() for text in TEXTS] + [b"\xc3", b"ok"], row_group_size=50)
    write("in/c.csv", b'id,text\n1,"two\nlines"\n2,a,b\n3,\xe9\n')
    write("in/d.txt", b"one\ntwo \xe9")
    counts = run("in", on_error="skip")["counts"]
    assert decoded() == [*TEXTS, "a�", *TEXTS, "ok", "two\nlines"]
    assert (counts["bad"], counts["empty"], counts["repaired"]) == (10, 1, 1)
    assert counts["read"] == counts["written"] + counts["empty"] + counts["bad"]
    log = [json.loads(line) for line in Path("out/skipped.jsonl").read_bytes().splitlines()]
    assert [(entry["file"][3], entry.get("line") or entry["row"]) for entry in log] == [
        *(("a", len(TEXTS) + n) for n in range(1, 7)),
        *[("b", len(TEXTS) + 1), ("c", 4), ("c", 5), ("d", 2)],
    ]


def test_small_files_keep_their_names_and_lines():
    for n in range(6):
        write(f"in/{n}.jsonl", jsonl([f"{n}"] * n) + b"[]\n" * (n > 2) + jsonl(["a\ud800"]))
    with pytest.raises(PretokError, match=r"3\.jsonl, line 4: the record is a list"):
        run("in")
    assert run("in", on_error="skip")["counts"]["repaired"] == 6
    log = map(json.loads, Path("out/skipped.jsonl").read_bytes().splitlines())
    assert [(entry["file"], entry["line"]) for entry in log] == [(f"in/{n}.jsonl", n + 1) for n in (3, 4, 5)]


def cut(path, keep=lambda data: data[: len(data) // 2]):
    return write(path, keep(Path(path).read_bytes()))


def cut_between_batches():
    stream = pa.BufferReader(Path(write_arrow("a.arrow", TABLE, rows=100)).read_bytes())
    pa.ipc.open_stream(stream).read_next_batch()
    return cut("a.arrow", lambda data: data[: stream.tell()])


def second_stream_damaged(end):
    return write(f"a.jsonl.{end}", COMPRESS[end](jsonl(TEXTS)) + b"??" + COMPRESS[end](jsonl(TEXTS[:2]))[2:])


BAD_FILES = {
    **{
        f"cut {end}": (lambda end=end: cut(write(f"a.jsonl.{end}", COMPRESS[end](jsonl(TEXTS)))), "cut short")
        for end in COMPRESS
    },
    **{f"damaged {end}": (lambda end=end: second_stream_damaged(end), "corrupt") for end in COMPRESS},
    "empty gzip": (lambda: write("a.jsonl.gz", b""), "cut short"),
    "cut jsonl": (lambda: cut(write("a.jsonl", jsonl(TEXTS)), lambda data: data[:-9]), "line 408: .*cut short"),
    "cut parquet": (lambda: cut(write_parquet("a.parquet", TEXTS)), "cut short"),
    "empty parquet": (lambda: write("a.parquet", b""), "cut short"),
    "cut arrow file": (lambda: cut(write_arrow("a.arrow", TABLE, pa.ipc.new_file)), "cut short"),
    "cut arrow stream": (cut_between_batches, "cut short"),
    "joined arrow streams": (lambda: cut(write_arrow("a.arrow", TABLE), lambda data: data * 2), "bytes follow"),
    "cut array": (lambda: write("a.json", '[{"text": "a"},\n{"te'), "line 2: invalid JSON"),
    "unclosed quote": (lambda: write("a.csv", 'text\na\n"b\nc\n'), "line 3: a quote is not closed"),
    "no header": (lambda: write("a.csv", "a,b\nc,d\n"), "no field 'text' .its fields: 'a', 'b'"),
    "utf-16 csv": (lambda: write("a.csv", "text\na".encode("utf-16")), "`encoding`"),
    "wrong encoding": (lambda: {"path": write("a.txt", "a\né"), "encoding": "ascii"}, "line 2: not ascii"),
    "misspelt column": (lambda: {"path": write_parquet("a.parquet", TEXTS), "field": "txt"}, "no field 'txt'"),
    "numbers": (lambda: {"path": write_parquet("a.parquet", TEXTS), "field": "id"}, "holds int64, not text"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_fails_even_when_skipping(name):
    make, cause = BAD_FILES[name]
    with pytest.raises(PretokError, match=rf"a\.\w+.*{cause}"):
        run(make(), on_error="skip")
    assert not Path("out/manifest.json").exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda text: write("a.txt", text),
        lambda text: write("a.jsonl", jsonl(["a", text, "b"])),
        lambda text: write("a.jsonl.gz", gzip.compress(jsonl([text]))),
        lambda text: write("a.json", json.dumps([{"text": text}])),
        lambda text: write("a.csv", f"text\n{text}"),
        lambda text: write_parquet("a.parquet", [text]),
    ],
)
def test_the_limit_on_a_document(make, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 50_000)
    with pytest.raises(PretokError, match=r"over the limit .* `separator`"):
        run(make("word " * 200_000), on_error="skip")


def test_markers_in_a_text_file_may_be_allowed():
    run(write("a.txt", "a\n<|endoftext|>\nb"), allowed_special="all")
    assert decoded() == ["a\n\nb"]


def test_dataset_objects():
    dataset = datasets.Dataset(TABLE).shuffle(seed=1)
    iterable = dataset.to_iterable_dataset(3).map(lambda row: {"body": row["text"].upper()})
    run(dataset)
    run({"dataset": iterable, "field": "body"}, "upper")
    assert decoded() == list(dataset["text"]) and decoded("upper") == [text.upper() for text in decoded()]
    with pytest.raises(ConfigError, match="cannot be resumed"):
        run({"dataset": iterable, "field": "body"}, "upper")


def test_an_ascii_locale():
    write("données/a.jsonl.gz", gzip.compress(jsonl(TEXTS)))
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    cli("run", "input=données", "tokenizer=gpt2", "output=sortie é", "workers=8", env=locale)
    assert decoded("sortie é") == TEXTS
    cli("verify", "sortie é", "--source", env=locale)


def test_a_record_is_a_line_even_where_the_counts_agree(in_process):
    write("in.jsonl", '{"text": "a"}{"text": "b"}\n{"text": "c", "more": {}\n}\n{"text": "d"}\n')
    assert run("in.jsonl", on_error="skip")["counts"]["bad"] == 3 and decoded() == ["d"]


@pytest.mark.parametrize(
    ("name", "data", "keys", "expected"),
    [
        ("a.tsv", 'id\ttext\n1\t"open\n2\tinch 5"\n', {"quoted": False}, ['"open', 'inch 5"']),
        ("a.tsv", 'id\ttext\n1\t"open\n2\tinch 5"\n', {"quoted": True}, ["open\n2\tinch 5"]),
        ("a.csv", 'id, text\n1, "a, b"\n  \n2, c\n', {}, ["a, b", "c"]),
        ("a.csv", 'id, text\n1,"a, b"\n2, c\n', {}, ["a, b", "c"]),
        ("a.csv", "id,text\n1, a\n2, c\n", {}, [" a", " c"]),
        ("a.txt", "a\n---\nb\n---", {"separator": "\n---\n"}, ["a", "b"]),
        ("a.txt", "a\fb", {"separator": "\\f"}, ["a", "b"]),
        ("a.txt", "End with <|endoftext|>\n<s>x</s>\n<s>y</s>", {}, ["End with <|endoftext|>\n<s>x</s>\n<s>y</s>"]),
        ("a.txt", "a\n<|endoftext|>\nb", {"separator": "<|endoftext|>"}, ["a\n", "\nb"]),
        ("a.txt", "a\n<|endoftext|>\nb", {"separator": "\\0"}, ["a\n<|endoftext|>\nb"]),
        (
            "a.txt",
            "Add '<eos>', as the <eos> token ends it.\n<eos>\n",
            {},
            ["Add '<eos>', as the <eos> token ends it.\n<eos>\n"],
        ),
        ("a.txt", "<s>\n<w>a</w>\n</s>\n<s>\n</s>\n", {}, ["<s>\n<w>a</w>\n</s>\n<s>\n</s>\n"]),
        ("a.csv", "My export\n\ntext\na\nb\n", {}, ["a", "b"]),
        ("a.txt", "PAR1 BZh9 PK ustar", {}, ["PAR1 BZh9 PK ustar"]),
        ("a.csv", ",kind,text\n0,image,foo\n1,text,bar\n", {}, ["foo", "bar"]),
        ("a.csv", '"first\nname",text\na,b\n', {}, ["b"]),
        ("a.csv", 'text;"long\ntext\nname"\na;b\n', {}, ["a"]),
        ("a.csv", 'id,"full\r\ntext"\r\n1,b\r\n', {"field": "full\ntext"}, ["b"]),
        ("a.csv", "sep=;\r\ntext\r\na, b\r\n", {}, ["a, b"]),
        ("a.csv", '\ufeff"sep=^"\nid^text\n1^a, b\n', {}, ["a, b"]),
        ("a.csv", "Made on Jan 4, 2027\n\nid,text,more\n1,a,b\n", {}, ["a"]),
        ("notice.2024.jsonl", jsonl("a"), {}, ["a"]),
    ],
)
def test_files_as_people_write_them(name, data, keys, expected):
    write(f"in/{name}", data)
    run({"path": "in", **keys})
    assert decoded() == expected


@pytest.mark.parametrize(
    ("name", "data", "keys", "message"),
    [
        ("a.tsv", 'id\ttext\n1\t"open\n2\tinch 5"\n', {}, "line 2: a quote joins lines"),
        ("a.csv", "id,body,kind\n1,a,text\n2,b,html\n", {}, "no field 'text'"),
        ("a.csv", "id,text,more\n1,a,b\n2,hal", {}, "line 3: .* cut short"),
        ("a.jsonl", '{"text": "a"}\n{"score": NaN, "text": "hal', {}, "line 2: .* cut short"),
        ("a.jsonl", '{"text": "a"}\n{"text": "hal\0\0\0', {}, "line 2: .* cut short"),
        ("a.jsonl", gzip.compress(jsonl("ab")), {}, "is compressed"),
        ("a.txt", "a\r\n<|endoftext|>\r\nb", {}, "line 2: .* set `separator` to '<.endoftext.>'"),
        ("a.txt", "a.<|end_of_text|>\nb.<|end_of_text|>", {}, "line 2: .* `separator`"),
        ("a.txt", "<|endoftext|>One.\n<|endoftext|>Two.\n", {}, "line 2: .* `separator`"),
        ("a.txt", "One.<|endoftext|>Two. <|endoftext|> Three.", {}, "line 1: .* `separator`"),
        ("a.txt", "a\n\nb\n<|endoftext|>\nc", {"separator": "\n\n"}, "line 4: .* `separator`"),
        ("a.txt", "a\n<|endoftext|>\nc", {"separator": "\n"}, "line 2: .* `separator`"),
        ("a.csv", "kind,body,\nimage,,\ntext,foo,x\ntext,bar,y\n", {}, "no field 'text'"),
        pytest.param("a.json", json.dumps({"data": ["a"] * 500_000}), {}, "its fields: 'data'", id="one object"),
        ("a.txt", "a\n </s>\nb", {}, "line 2: </s> seems to divide"),
        ("a.txt", "some text".encode("utf-16-le"), {}, "utf-16-le, not UTF-8"),
        ("a.csv", ",kind,body\n0,image,foo\n1,text,bar\n", {}, "no field 'text' .its fields: '', 'kind', 'body'"),
        ("a.csv", ",body\n0,text\n1,bar\n", {}, "no field 'text'"),
        ("a.csv", "body\nfoo\ntext\nbar\n", {}, "no field 'text'"),
        ("a.csv", "kind,body\n0,text,foo\n1,image,bar\n", {}, "no field 'text'"),
        ("a.csv", "id;body\n1;a, text, b\n2;c, d, e\n", {}, "no field 'text' .its fields: 'id', 'body'"),
        ("a.csv", 'id,body\n1,"a\ntext\nb"\n', {}, "no field 'text'"),
        ("a.csv", 'text,"note\na,b\n', {}, "line 1: a quote is not closed"),
        ("a.json", '[{"text": "a"}]\n[{"text": "b"}]', {}, "line 2: .*more follows the array"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', {}, "line 2: .*cut short"),
        ("a.json", b'[{"text": "a"},\n{"text": "\xff"}]', {}, "line 2: not UTF-8"),
        ("a.txt", "a\rb\r", {"separator": "\n"}, "carriage return"),
    ],
)
def test_what_skipping_must_not_hide(name, data, keys, message):
    with pytest.raises(PretokError, match=message):
        run({"path": write(name, data), **keys}, on_error="skip")


def tar(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add(write("inner.txt", data))
    return file.getvalue()


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("inner.txt", data)
    return file.getvalue()


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "a.csv", "a.parquet", "a.arrow", "a.jsonl.gz"])
@pytest.mark.parametrize(
    ("make", "cause"), [(str, "Git LFS pointer"), (tar, "tar archive"), (zipped, "zip archive")]
)
def test_a_file_of_another_kind_is_named(name, make, cause):
    with pytest.raises(PretokError, match=f"{name}.*{cause}"):
        run(write(name, make(POINTER)), on_error="skip")


@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_a_compressed_tar_is_named(encoding):
    with pytest.raises(PretokError, match="tar archive"):
        run({"path": write("a.xz", lzma.compress(tar("text"))), "type": "text", "encoding": encoding})


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    return {"path": "a.parquet"}


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: {"path": write("a.jsonl", "\n".join(map(json.dumps, rows)))},
        lambda rows: {"path": write("a.json", json.dumps(rows))},
        as_parquet,
        lambda rows: {"dataset": datasets.Dataset.from_list(rows)},
        lambda rows: {"dataset": datasets.Dataset.from_list(rows).to_iterable_dataset()},
    ],
)
def test_a_dotted_field_must_name_one_thing(save):
    run({**save([{"a.b": "dotted", "a": {"c": "other"}}]), "field": "a.b"})
    assert decoded() == ["dotted"]
    with pytest.raises(PretokError, match="names both"):
        run({**save([{"a.b": "dotted", "a": {"b": "nested"}}]), "field": "a.b"}, "both")


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_an_array_is_the_same_wherever_its_blocks_end(size):
    def items(data):
        return list(json_array.array_items(data[at : at + size] for at in range(0, len(data), size)))

    given = [-1.5e-300, {"a": ["😀\\" * 30 + '"', None, -float("inf")]}, "],[" * 20, 1234567, [], True]
    for options in ({}, {"ensure_ascii": False, "indent": 40}):
        assert items(json.dumps(given, **options).encode()) == given
    assert items(b" [ ] ") == []
    with pytest.raises(files.BadFile, match="column 13") as raised:
        items(b'[1,\n22, {"a": 1 "b": 2}]')
    assert raised.value.place == 2


def test_a_fault_in_an_array_is_found_without_reading_on():
    blocks = iter([b'[{"a": 1 "text": "a long enough text"},', b"1]"])
    with pytest.raises(files.BadFile, match="invalid JSON"):
        list(json_array.array_items(blocks))
    assert list(blocks) == [b"1]"]


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary(pa.int32(), pa.string()), "chat", "records"])
def test_batches_stay_small_when_long_rows_follow_short_ones(kind):
    texts = ["a", None] * 300 + ["b" * (1 << 20)] * 8
    source = Source(field="a")
    if kind == "records":
        batches = json_records.record_batches(({"a": text} for text in texts), source, False)
    else:
        column = pa.array([[{"content": text}] for text in texts]) if kind == "chat" else pa.array(texts, kind)
        batches = columnar.to_batches([(pa.record_batch({"a": column}), 1)], source, kind == "chat")
    batches = list(batches)
    assert [place for batch in batches for place in batch.places] == list(range(1, 609))
    for batch in batches:  # The whole buffer counts, since a slice keeps it alive.
        assert len(str(batch.values) if kind == "chat" else batch.values.data) < 2 * files.BATCH_BYTES
