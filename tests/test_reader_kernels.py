"""The readers' kernels against Python and pyarrow, on seeded random input, good and damaged."""

import csv
import io
import itertools
import json
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_texts, write

from pretok.config import Source
from pretok.documents import Texts
from pretok.sources import streams
from pretok.sources.files import BadFile, Extent
from pretok.sources.finding.discovery import find_files
from pretok.sources.kernels import PADDING, are_utf8, padded
from pretok.sources.readers import delimited, json_records, parquet, parquet_pages, parquet_text
from pretok.sources.reading import read

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
LETTERS = [*'ab  ""\\/,;\t\n\n\r\0\x1f\x7f{}[]:é潮😀\u2028\uffff', "\r\n", "x" * 29, "the tide " * 7]


def text(rng):
    return "".join(rng.choices(LETTERS, k=rng.choice([0, 1, 3, 10, 60])))


def damaged(rng, data, junk):
    at = rng.randint(0, len(data))
    return data[:at] + rng.choice([b"", *junk]) + data[at + rng.choice([0, 0, 1, 1, 2, 5]) :]


def outcome(path, **keys):
    """Each record's place, text and notes; then the lines in all, or the error."""
    source, records = Source(path=path, **{"field": "text", **keys}), []
    try:
        for batch in read(Extent(find_files(source, 0)[0]), source, False):
            for row, value in enumerate(batch.values):
                records.append((batch.places[row], bytes(value), batch.bad.get(row), row in batch.repaired))
    except BadFile as error:
        return records, (str(error), error.place)
    return records, batch.end


def test_utf8():
    edges = [0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xEF]
    edges += [0xF0, 0xF1, 0xF4, 0xF5, 0xFF]
    rng = random.Random(0)
    for start, end in itertools.product(itertools.product(edges, repeat=2), [b"", b"a", b"\x80", b"\xbf\x80"] * 4):
        data = b"a" * rng.choice([0, *range(55, 66), 120]) + bytes(start) + end + b"a" * rng.choice([0, 1, 70])
        cut = rng.randint(0, len(data))
        texts = Texts.from_bytes([b"\xe2", data[:cut], data[cut:], b"\x80"])[1:3]
        assert are_utf8(texts) == (not texts.invalid()), data
    assert are_utf8(Texts.from_strings(["".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))]))


def snappy(rng):
    """Elements of every kind, some of which no compressor writes, and how many bytes they give."""
    data, size = bytearray(b"\0a"), 1
    for _ in range(rng.choice([1, 30, 1000])):
        kind, length = rng.choice([0, 1, 1, 2, 2, 3]), rng.randint(1, 64)
        distance = rng.randint(1, min(size, rng.choice([3, 40, 2047, 65535] if kind > 1 else [3, 40, 2047])))
        if kind == 0:
            extra = rng.randint(int(length > 60), 4) if length > 50 else 0
            data += bytes([(59 + extra if extra else length - 1) << 2]) + (length - 1).to_bytes(4, "little")[:extra]
            data += rng.randbytes(length)
        elif kind == 1:
            length = rng.randint(4, 11)
            data += bytes([distance >> 8 << 5 | length - 4 << 2 | 1, distance & 255])
        else:
            data += bytes([length - 1 << 2 | kind]) + distance.to_bytes(2 * kind - 2, "little")
        size += length
    return bytes(data), size


def test_snappy():
    rng = random.Random(0)
    for number in range(400 * ROUNDS):
        data, size = snappy(rng)
        data = damaged(rng, data, [rng.randbytes(1), b"\xff" * 5, b"\x01\0"]) if number % 2 else data
        try:
            expected = pa.decompress(parquet_pages._as_varint(size) + data, size, "snappy", asbytes=True)
        except OSError:
            expected = None
        ends = parquet_pages.unsnap(data + rng.randbytes(PADDING), 0, out := padded(size), 0)
        assert (out[:size].tobytes() if ends == (len(data), size) else None) == expected


def by_pyarrow(monkeypatch, path, **keys):
    with monkeypatch.context() as patch:
        patch.setattr(parquet_text, "STREAMABLE", ())
        return outcome(path, **keys)


def write_random_parquet(rng, **options):
    pool = [text(rng) for _ in range(rng.choice([1, 5, 300]))]
    nulls, is_unique, is_nested = rng.choice([0, 0, 0.1, 1]), rng.random() < 0.5, rng.random() < 0.3
    texts = [None if rng.random() < nulls else rng.choice(pool) + str(n) * is_unique for n in range(400)]
    table = pa.table({"text": texts}, pa.schema([pa.field("text", pa.string(), nullable=bool(nulls))]))
    if is_nested:
        mask = pa.array([rng.random() < nulls for _ in texts])
        table = pa.table({"a": pa.StructArray.from_arrays([pa.array(texts, pa.string())], ["text"], mask=mask)})
    choices = {
        "compression": ["none", "snappy", "snappy", "zstd", "gzip", "brotli"],
        "use_dictionary": [False, True],
        "data_page_version": ["1.0", "2.0"],
        "version": ["1.0", "2.6"],
        "data_page_size": [100, None],
        "dictionary_pagesize_limit": [3000, None],
        "write_batch_size": [7, None],
        "row_group_size": [150, None],
    }
    pq.write_table(table, "a.parquet", **{key: rng.choice(values) for key, values in choices.items()}, **options)
    return {"field": "a.text" if is_nested else "text"}


def test_parquet(monkeypatch):
    monkeypatch.setattr(parquet_text, "BATCH_BYTES", 5000)
    monkeypatch.setattr(parquet_text, "SHARED_PAGE", 20_000)
    rng = random.Random(0)
    for _ in range(100 * ROUNDS):
        keys = write_random_parquet(rng, write_page_checksum=rng.random() < 0.5)
        expected = by_pyarrow(monkeypatch, "a.parquet", **keys)
        with monkeypatch.context() as patch:
            patch.delattr(parquet._Reader, "read")
            assert outcome("a.parquet", **keys) == expected and expected[1] == 400


def test_damaged_parquet(monkeypatch):
    rng = random.Random(0)
    for _ in range(150 * ROUNDS):
        keys = write_random_parquet(rng, write_page_checksum=rng.random() < 0.3, write_statistics=False)
        whole, footer = outcome("a.parquet", **keys), pq.read_metadata("a.parquet").serialized_size + 8
        with open("a.parquet", "r+b") as file:
            file.seek(rng.randrange(4, min(file.seek(0, io.SEEK_END) - footer, rng.choice([40, 1 << 30]))))
            file.write(rng.randbytes(1))
        ours, theirs = outcome("a.parquet", **keys), by_pyarrow(monkeypatch, "a.parquet", **keys)
        # Some damage to a header changes no row. How many rows come before an error depends on the batches.
        assert ours in (theirs, whole) or type(ours[1]) is type(theirs[1]) is tuple


def test_pyarrow_goes_on_where_the_kernels_stop(monkeypatch):
    monkeypatch.setattr(parquet_text, "MOST_VALUES", 200)
    texts = [*make_texts(300, words=200), *make_texts(3000, words=1)]
    pq.write_table(
        pa.table({"text": texts}), "a.parquet", use_dictionary=False, data_page_size=9000, write_batch_size=9
    )
    assert [record[1].decode() for record in outcome("a.parquet")[0]] == texts


def json_value(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4)
    if kind < 3:
        return json.dumps(
            text(rng) + rng.choice(["", "", "", "\u0080\u07ff\u0800"]), ensure_ascii=rng.random() < 0.5
        )
    if kind == 3:
        return rng.choice(["null", "true", "false", "0", "-0", "12", "-1.5", "1e9", "2.5E-3", "1e+999", "9" * 30])
    if kind == 4:
        return "[" + ", ".join(json_value(rng, depth + 1) for _ in range(rng.randrange(3))) + "]"
    return json_object(rng, depth + 1, rng.choice([[], ["text"], ["a", "text"]]))


def json_object(rng, depth, path):
    names = rng.choices(
        ["id", "é", "", "texts", "tex", "id", "b", "text", "a", "a.text", "te\\u0078t"], k=rng.randrange(3)
    )
    items = [(name, json_value(rng, depth)) for name in names]
    if path:
        items.append((path[0], json_object(rng, depth + 1, path[1:]) if path[1:] else json_value(rng, 3)))
    rng.shuffle(items)
    space = rng.choice(["", "", " ", "\t\r "])
    return (
        space
        + "{"
        + f"{space},{space}".join(f'"{name}"{space}:{space}{value}' for name, value in items)
        + "}"
        + space
    )


JSON_JUNK = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \n\t\0\x0b-+.0eun'),
    b"NaN",
    b"\xef\xbb\xbf",
    b"\\u12",
    b"\\u00E9",
]
JSON_JUNK += [
    b"\\ud800",
    b"\\udc00",
    b"\\ud83d\\u0041",
    b"\\\\",
    b"\\/",
    b"}{",
    b'"x":' + b"[" * 70 + b"]" * 70 + b",",
]


@pytest.mark.parametrize("field", ["text", "a.text"])
def test_json_lines(monkeypatch, field):
    monkeypatch.setattr(streams, "BATCH_BYTES", 20_000)
    rng, lines = random.Random(0), []
    for number in range(10_000 * ROUNDS):
        line = json_object(rng, 0, field.split(".")).encode()
        line = damaged(rng, line, JSON_JUNK) if number % 2 else line
        lines.append(line if number % 1000 < 50 else line.decode(errors="ignore").encode())
    write("a.jsonl", b"\n".join(lines) + b"\n")
    ours = outcome("a.jsonl", field=field)
    monkeypatch.setattr(json_records, "_fill_by_kernel", lambda *_: None)
    assert ours == outcome("a.jsonl", field=field) and len(ours[0]) > 9000


@pytest.mark.parametrize("escaped", [False, True])
def test_ordinary_json_lines_need_no_python(monkeypatch, escaped):
    monkeypatch.delattr(json_records, "_fill")
    rng = random.Random(0)
    texts = [text(rng) for _ in range(1000)]
    records = (
        {"id": -1.5e-7, "meta": {"text": [{}, [], None, True, False]}, "text": each or None} for each in texts
    )
    write("a.jsonl", "".join(json.dumps(record, ensure_ascii=escaped) + "\r\n" for record in records))
    assert [record[1].decode() for record in outcome("a.jsonl")[0]] == texts


def random_csv(rng):
    delimiter, width, file = rng.choice(",,;\t\t"), rng.randint(1, 3), io.StringIO()
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r"])
    rows = [rng.sample(["text", "a", "b"][:width], width)]
    rows += [[text(rng) for _ in range(width)] + [""] * (rng.random() < 0.1) for _ in range(60)]
    for row in rows:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        file.write(line.getvalue()[:-2] + end * rng.choice([1] * 9 + [2]))
    data, mark = file.getvalue().encode(), delimiter.encode()
    data = data.replace(mark, mark + b" ") if rng.random() < 0.2 else data
    for _ in range(rng.choice([0, 1, 3])):
        data = damaged(
            rng, data, [b'"', b"\n", b"\r", b"\n \n", mark, b" ", b"\xff", b'\n"a\nb"\n', b'\n1\t"a\n2\tb"\n']
        )
    return data


def test_csv(monkeypatch):
    monkeypatch.setattr(delimited, "DECODED_BYTES", 50)
    monkeypatch.setattr(delimited, "MOST_ROWS", 20)
    rng = random.Random(0)
    for _ in range(400 * ROUNDS):
        monkeypatch.setattr(streams, "BATCH_BYTES", rng.choice([100, 1000, 1 << 20]))
        path, quoted = write("a.csv", random_csv(rng)), rng.choice([None, None, True, False])
        ours = outcome(path, quoted=quoted)
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "KERNEL_DELIMITERS", "")
            assert ours == outcome(path, quoted=quoted)
