"""A source's `where`, `text` and `keep`, as far as the readers go."""

import csv
import datetime
import decimal
import json
import random
from compression import zstd
from pathlib import Path
from types import SimpleNamespace

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cli, decoded, make_texts, run, write, write_arrow
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import Web, serving
from test_remote import card, parquet

from pretok import ConfigError, PretokError
from pretok.config import check_config, conditions
from pretok.jobs.planning import resolve_inputs
from pretok.sources import reading, streams
from pretok.sources.fields.filtering import meets
from pretok.sources.files import BadFile, Extent
from pretok.sources.joining import join_small
from pretok.sources.readers import json_records
from pretok.sources.readers import parquet as parquet_reader

pytestmark = pytest.mark.usefixtures("in_process")


def sources_of(source, chat=False):
    return check_config({"input": source, "tokenizer": "gpt2", "output": "out", "chat": chat}).input


def batches_of(source, chat=False, parts=1):
    """Of each extent, with the lines or rows that come before it."""
    (source,), (file,), _ = resolve_inputs(sources_of(source, chat), [], {})
    reading.check_fields(source, [file], chat)
    starts, before = sorted({file.size * n // parts for n in range(parts if file.divisible else 1)}), 0
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        batches = list(join_small((0, each) for each in reading.read(Extent(file, start, stop), source, chat)))
        yield from ((batch, before) for batch in batches)
        before += batches[-1].end if batches else 0


def read(source, chat=False, parts=1):
    """Each record's fate or value, the causes of the bad ones, and what is kept."""
    found = SimpleNamespace(values=[], bad=[], kept=[])
    for batch, before in batches_of(source, chat, parts):
        for row, value in enumerate(batch.values):
            is_filtered = batch.filtered is not None and batch.filtered[row]
            assert bool(value) + is_filtered + (row in batch.bad) <= 1
            value = value if chat else str(value, "utf-8")
            found.values.append("BAD" if row in batch.bad else "FILTERED" if is_filtered else value or "EMPTY")
        found.bad += [cause for _, cause in sorted(batch.bad.items())]
        if batch.kept is not None:
            batch.kept.validate(full=True)
            found.kept += [each | {"row": each["row"] + before} for each in batch.kept.to_pylist()]
            found.types = dict(zip(batch.kept.schema.names, batch.kept.schema.types, strict=True))
    return found


def lines(*records):
    return write("a.jsonl", "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in records))


def as_parquet(table, **options):
    pq.write_table(pa.table(table), "a.parquet", **options)
    return "a.parquet"


def as_csv(path, records):
    flat = [{name: each[name] for name in NAMES[:-1]} | {"meta.lang": lang(each)} for each in records]
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, "excel-tab" if path == "a.tsv" else "excel").writerows([flat[0], *map(dict.values, flat)])
    return {"path": path, "quoted": True}


def lang(record):
    return record["meta"] and record["meta"]["lang"]


NAMES = ["text", "title", "n", "score", "good", "meta"]
TYPES = [pa.string(), pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.struct({"lang": pa.string()})]
WORDS = st.none() | st.text('ab é潮",\n', max_size=6)
RECORD = st.fixed_dictionaries(
    {
        "text": WORDS,
        "title": WORDS,
        "n": st.none() | st.integers(-3, 3),
        "score": st.sampled_from([None, -1.5, 0.1, 2.0, 3.25]),
        "good": st.none() | st.booleans(),
        "meta": st.none() | st.fixed_dictionaries({"lang": st.sampled_from([None, "en", "de"])}),
    }
).filter(lambda record: record["title"] or record["text"] or record["n"] is not None)  # or CSV has no row


def table_of(records):
    return pa.Table.from_pylist(records, pa.schema(zip(NAMES, TYPES, strict=True)))


KINDS = {
    "parquet": lambda records: {"path": as_parquet(table_of(records), row_group_size=4)},
    "arrow": lambda records: {"path": write_arrow(f"{random.random()}.arrow", table_of(records), rows=3)},
    "jsonl": lambda records: {"path": lines(*records)},
    "zst": lambda records: {"path": write("a.jsonl.zst", zstd.compress(Path(lines(*records)).read_bytes()))},
    "json": lambda records: {"path": write("a.json", json.dumps(records, indent=1))},
    "csv": lambda records: as_csv("a.csv", records),
    "tsv": lambda records: as_csv("a.tsv", records),
    "dataset": lambda records: {"dataset": datasets.Dataset(table_of(records))},
    "iterable": lambda records: {"dataset": datasets.Dataset(table_of(records)).to_iterable_dataset()},
}
CONDITIONS = {
    None: lambda r: True,
    "score >= 2": lambda r: r.score is not None and r.score >= 2,
    "not score > 0.1": lambda r: r.score is None or r.score <= 0.1,
    "-2 < n <= 1 or good": lambda r: r.n in (-1, 0, 1) or r.good,
    "n != 1 and not good": lambda r: r.n not in (1, None) and not r.good,
    "n not in [1, -2]": lambda r: r.n not in (1, -2, None),
    "n < score": lambda r: None not in (r.n, r.score) and r.n < r.score,
    "meta.lang in ('en', 'fr') or meta.lang is None": lambda r: r.lang != "de",
    "good == False and title is not None": lambda r: r.good is False and r.title is not None,
    "'é' not in text": lambda r: r.text is not None and "é" not in r.text,
    "title in text or 'b' > title": lambda r: r.title is not None and (r.title < "b" or r.title in (r.text or "")),
}
TEXTS = {
    None: "{0.text}",
    "{title}\n\n{text}": "{0.title}\n\n{0.text}",
    "{{{n}}} {meta.lang}": "{{{0.n}}} {0.lang}",
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(
    st.lists(RECORD, min_size=1, max_size=9),
    st.sampled_from(list(CONDITIONS)),
    st.sampled_from(list(TEXTS)),
    st.sampled_from([None, [], ["n", "meta.lang"], ["text", "good", "score"]]),
)
def test_records_are_those_of_obvious_python(monkeypatch, kind, records, where, text, keep):
    monkeypatch.setattr(streams, "BATCH_BYTES", 300)
    records = [*records, dict.fromkeys(NAMES) | {"text": "last", "meta": {"lang": "en"}}]
    values, kept, is_csv = [], [], kind in ("csv", "tsv")
    for row, record in enumerate(records, 1):
        fields = record | {"lang": lang(record), "meta.lang": lang(record)}
        cells = {name: "" if value is None else str(value) for name, value in fields.items()}
        made, blank = (TEXTS[text].format(SimpleNamespace(**each)) for each in (cells, dict.fromkeys(cells, "")))
        tested = {name: None if is_csv and value == "" else value for name, value in fields.items()}
        is_met = CONDITIONS[where](SimpleNamespace(**tested))
        values.append("FILTERED" if not is_met else "EMPTY" if made == blank else made)
        kept.append({"row": row} | {name: (cells if is_csv else fields)[name] for name in keep or ()})
    found = read(KINDS[kind](records) | {"where": where, "text": text, "keep": keep == [] or keep}, parts=3)
    assert (found.values, found.kept) == (values, [] if keep is None else kept)


def test_a_run_counts_every_record():
    good, low = {"title": "T", "text": "a", "n": 2}, {"n": 0}
    lines(good, low, good | {"title": None, "text": ""}, "{", good | {"n": "2"}, good | {"text": 7})
    run({"path": "a.jsonl", "where": "n > 1", "text": "{title}: {text}"}, on_error="skip")
    counts = json.loads(Path("out/manifest.json").read_bytes())["counts"]
    assert [counts[name] for name in ("read", "written", "empty", "bad", "filtered")] == [6, 2, 1, 2, 1]
    assert decoded() == ["T: a", "T: 7"]


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("a = 1", "write `==`"),
        ("a > 1 AND b > 1", "write `and`"),
        ("a > 1 && b", "write `and`"),
        ("(a > 1) | b", "write `or`"),
        ("!a", "write `not`"),
        ("a IS NULL", "write `is None`"),
        ("a == None", "`field is None`"),
        ("a is 1", "only with None"),
        ("a LIKE 'b%'", '"part" in field'),
        ("a.startswith('b')", "no functions"),
        ("__import__('os').system('true')", "no functions"),
        ("a['b'] == 1", "with a dot"),
        ("word-count > 1", "backticks"),
        ("class == 1", "backticks"),
        ("'a' == 'b'", "needs a field"),
        ("a == 'b' or 'c'", "field in"),
        ("a in 'en'", "a field or a list"),
        ("a in [1, 'b']", "only one of the two"),
        ("a > 2024-01-31", "date in quotes"),
        ("a == 'b", "not closed"),
        ("a > 1 # and b", "comment"),
        pytest.param("not " * 40 + "a", "too deeply", id="deep"),
        pytest.param("not " * 20_000 + "a", "too deeply", id="deeper than Python's parser goes"),
        pytest.param("a or " * 30_000 + "a", "characters", id="long"),
    ],
)
def test_a_condition_that_is_refused_says_how_to_spell_it(where, advice):
    with pytest.raises(ConfigError, match=r"input\.where: cannot understand") as caught:
        sources_of({"path": "a", "where": where})
    assert advice in str(caught.value)


def test_names_of_fields():
    where = "`word count` > like\n and a.b.c == '`x` AND #' or `class` or not like"
    assert conditions.fields(where) == ("word count", "like", "a.b.c", "class")


def test_a_text_needs_a_place():
    with pytest.raises(ConfigError, match="takes no field"):
        sources_of({"path": "a", "text": "body {{x}}"})


DAYS = [datetime.datetime(2024, 1, day, 12) for day in (1, 2, 3)]
TYPED = pa.table(
    {
        "text": ["a", "b", "c"],
        "single": pa.array([0.1, 0.5, None], pa.float32()),
        "price": [decimal.Decimal("0.10"), decimal.Decimal("0.20"), None],
        "big": pa.array([2**63 + 1, 2**63, None], pa.uint64()),
        "day": [day.date() for day in DAYS],
        "at": pa.array([*DAYS[:2], None], pa.timestamp("ns", "Asia/Tokyo")),
        "tags": [["x", None], [], None],
        "coded": pa.array(["x", "y", None]).dictionary_encode(),
        "view": pa.array(["x", "y", None], pa.string_view()),
        "raw": [b"x", b"\xff", None],
        "a.b": [1, 2, 3],
    }
)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("single > 0.1", "ab"),  # As a float32, 0.1 is a little more.
        ("price == 0.1", "a"),
        ("price in [0.2, 3]", "b"),
        ("big > 9223372036854775808", "a"),
        ("day >= '2024-01-02'", "bc"),
        ("day in ['2024-01-03']", "c"),
        ("at == '2024-01-02T21:00+09:00'", "b"),
        ("at > day", "ab"),
        ("'x' in tags", "a"),
        ("'x' not in tags", "b"),
        ("coded != 'x'", "b"),
        ("view == coded", "ab"),
        ("raw == 'x'", "a"),
        ("a.b == 2", "b"),
    ],
)
def test_types_of_columns(where, expected):
    for path in (as_parquet(TYPED), write_arrow("a.arrow", TYPED)):
        assert "".join(read({"path": path, "where": where}).values).replace("FILTERED", "") == expected
    assert meets(where, pa.concat_tables([TYPED, TYPED])).tolist() == [text in expected for text in "abcabc"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("scor > 1", r"no field 'scor' \(its fields: 'text', 'single'"),
        ("single == '1'", "the field 'single', which is a number"),
        ("coded > 1", "the field 'coded', which is text"),
        ("coded in [1]", "the field 'coded', which is text"),
        ("big", "the field 'big', which is a number"),
        ("1 in tags", "the field 'tags', which is a list"),
        ("day > 'Monday'", "the field 'day'.*write a date as"),
    ],
)
def test_a_column_that_is_missing_or_of_another_type_stops_the_run(where, message):
    with pytest.raises(PretokError, match=f"a.parquet.*{message}"):
        run({"path": as_parquet(TYPED), "where": where}, on_error="skip")
    with pytest.raises(BadFile, match=message):
        meets(where, TYPED)


def test_kept_columns_have_plain_types():
    names = TYPED.schema.names
    for path in (as_parquet(TYPED), write_arrow("a.arrow", TYPED)):
        found = read({"path": path, "keep": names})
        assert found.kept == [{"row": row} | each for row, each in enumerate(TYPED.to_pylist(), 1)]
        changed = {name: found.types[name] for name in names if found.types[name] != TYPED[name].type}
        changed.pop("at", None)  # Parquet itself stores no zone.
        texts = dict.fromkeys(["text", "coded", "view"], pa.large_string())
        assert changed == texts | {"tags": pa.large_list(pa.large_string()), "raw": pa.large_binary()}


def test_endless_dates_and_polars_categories():
    columns = {
        "until": pa.array([2**62, -(2**62)], pa.timestamp("ms")),
        "kind": TYPED["view"][:2].dictionary_encode(),
    }
    assert meets("until > '2024-01-01' and kind is not None", pa.table(columns)).tolist() == [True, False]


def test_text_that_is_not_utf8_is_bad_unless_it_is_left_out():
    broken = pa.array([b"\xff", b"b", b"c", b"\xff"]).view(pa.string())
    path = as_parquet({"text": broken, "url": broken.take([1, 0, 1, 0]), "n": [1, 1, 1, 0]})
    found = read({"path": path, "where": "n > 0", "keep": "url"})
    assert found.values == ["BAD", "BAD", "c", "FILTERED"] and found.bad[1] == "'url' is not UTF-8"
    assert [each["url"] for each in found.kept] == ["b", None, "b", None]


def test_kept_json_values():
    first = {"flag": True, "n": 1, "x": 1, "list": [[1], None], "object": {"é": 1}, "huge": 2**70, "mixed": 1}
    second = {"flag": None, "n": -(2**63), "x": 0.5, "list": [], "mixed": "\ud800", "row": 7, "row_": 8}
    path = lines(first | {"text": "a"}, "", second | {"text": "b"}, "[")
    found = read({"path": path, "keep": list(first | second)})
    assert {name: [each[name] for each in found.kept] for name in found.types} == {
        "row": [1, 3, 4],
        "flag": [True, None, None],
        "n": [1, -(2**63), None],
        "x": [1.0, 0.5, None],
        "list": [[[1], None], [], None],
        "object": ['{"é": 1}', None, None],
        "huge": [str(2**70), None, None],
        "mixed": ["1", "\ufffd", None],
        "row__": [None, 7, None],
        "row_": [None, 8, None],
    }


def test_json_records_that_lack_a_field():
    path = lines({"text": "a", "n": 1}, {"text": "b"}, {"n": 0}, {"n": 1}, {"text": "c", "n": "1"}, [1])
    found = read({"path": path, "where": "n > 0"})
    assert found.values == ["a", "BAD", "FILTERED", "BAD", "BAD", "BAD"]
    causes = ["n is not None and", "no field 'text'", "the field 'n', which is text ('1')", "not an object"]
    assert all(part in cause for part, cause in zip(causes, found.bad, strict=True))
    assert read({"path": path, "where": "n is not None and n > 0"}).values[:3] == ["a", "FILTERED", "FILTERED"]
    found = read({"path": path, "text": "{n} {text}"})
    assert found.values[:2] == ["1 a", "BAD"] and "set `where` to: n is not None" in found.bad[0]


@pytest.mark.parametrize("keys", [{"keep": ["n", "a.text"]}, {"text": "{n}{a.text}"}, {"keep": "a"}])
def test_the_kernel_makes_no_difference_to_damaged_lines(monkeypatch, keys):
    monkeypatch.setattr(streams, "BATCH_BYTES", 100)
    rng, sound = random.Random(0), b'{"n": 1, "a": {"text": "x\\ty"}, "b": "z"}'
    changes = [(b"x", b"\\ud800"), (b"x", b"\xff"), (b'"z"', b"NaN"), (b'"x\\ty"', b"null"), (b"x\\ty", b"")]
    changes += [(b"1", b"0"), (b'"n"', b'"m"'), (b"text", b"t"), (b'"b"', b'"a"'), (b"}", b""), (sound, b" ")]
    data = b"\n".join([sound, *(sound.replace(*rng.choice(changes), rng.randrange(2)) for _ in range(500)), b""])
    source = {"path": write("a.jsonl", data), "where": "n > 0", **keys}
    source["field"] = None if "text" in keys else "a.text"
    found = read(source)
    monkeypatch.setattr(json_records, "_fill_by_kernel", lambda *_: None)
    assert found == read(source) and {"BAD", "FILTERED"} < set(found.values)


def test_places_take_text_and_numbers():
    path = lines(*({"a": value, "b": "long enough"} for value in (1.5, None, "\ud800", True, ["x"])))
    found = read({"path": path, "text": "{a}|{b}"})
    assert found.values == ["1.5|long enough", "|long enough", "\ufffd|long enough", "BAD", "BAD"]
    assert found.bad == ["'a' is neither text nor a number"] * 2
    with pytest.raises(BadFile, match="'day' holds date32"):
        read({"path": as_parquet(TYPED), "text": "{day} {text}"})


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "json", "csv", "dataset", "iterable"])
@pytest.mark.parametrize("name", ["titel", "meta.lagn"])
def test_a_misspelt_kept_field_is_refused(kind, name):
    records = [dict.fromkeys(NAMES) | {"text": "a", "meta": meta} for meta in ({"lang": "en"}, None)]
    with pytest.raises(PretokError, match=f"no field '{name}' .its fields: .*(title|lang).*correct it in `keep`"):
        run(KINDS[kind](records) | {"keep": name}, on_error="skip")


def test_a_misspelt_field_that_is_tested_for_none_gets_a_warning(caplog):
    assert read({"path": lines({"text": "a", "spam": 1}), "where": "spma is None"}).values == ["a"]
    assert "no field 'spma'" in caplog.text


def test_csv_cells():
    path = write("a.csv", 'text,n,ok\n"a\nb", 007 ,TRUE\n\nc,,1\nd,many,1\ne,1e3,0\nf,9\n')
    found = read({"path": path, "where": "n > 5 and ok", "keep": "n"})
    assert found.values == ["a\nb", "FILTERED", "BAD", "FILTERED", "BAD"]
    assert "the field 'n', which is text ('many')" in found.bad[0]
    assert [list(each.values()) for each in found.kept] == [[1, " 007 "], [2, ""], [3, "many"], [4, "1e3"], [5, ""]]


def test_a_text_file_has_only_rows():
    source = {"path": write("a.txt", "a\nb\n\nc\n"), "separator": "\n\n"}
    found = read(source | {"keep": True, "text": "<{text}>"}, parts=2)
    assert (found.values, found.kept) == (["<a\nb>", "<c>"], [{"row": 1}, {"row": 4}])
    for keys in ({"where": "n > 1"}, {"keep": "id"}, {"text": "{title}"}):
        with pytest.raises(ConfigError, match="is a text file, which has no fields"):
            run(source | keys)


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "json", "csv", "dataset", "iterable"])
def test_chat_from_columns(kind):
    records = [dict.fromkeys(NAMES) | {"title": "Q", "text": f"A{n}", "n": n} for n in range(2)]
    keys = {"messages": {"user": "{title}", "assistant": "{text}"}, "where": "n > 0", "keep": "text"}
    found = read(KINDS[kind](records) | keys, chat=True)
    assert found.values == ["FILTERED", [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A1"}]]
    assert found.kept == [{"row": 1, "text": "A0"}, {"row": 2, "text": "A1"}]


def test_conversations():
    talk = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "The moon."}]
    records = [{"messages": talk, "n": n} for n in range(600)]
    for path in (lines(*records), as_parquet(pa.Table.from_pylist(records))):
        found = read({"path": path, "where": "n >= 550", "keep": "n"}, chat=True)
        assert found.values == ["FILTERED"] * 550 + [talk] * 50
        assert found.kept == [{"row": n + 1, "n": n} for n in range(600)]


def test_a_divided_batch_keeps_its_columns_in_step():
    path = lines(*({"text": "a", "n": n} for n in range(3)))
    ((batch, _),) = batches_of({"path": path, "where": "n != 1", "keep": "n"})
    first, rest = batch.divide(1)
    assert (first.filtered.tolist(), rest.filtered.tolist()) == ([False], [True, False])
    assert (first.kept["n"].to_pylist(), rest.kept["n"].to_pylist()) == ([0], [1, 2])


def test_parquet_columns_whose_pages_end_at_different_rows(monkeypatch):
    monkeypatch.setattr(parquet_reader, "BATCH_BYTES", 3000)
    texts, urls = make_texts(500), make_texts(500, 1, words=20)
    path = as_parquet({"text": texts, "url": urls}, data_page_size=999, write_batch_size=7, use_dictionary=False)
    found = read({"path": path, "keep": "url", "where": "'tide' in text"})
    assert found.values == [text if "tide" in text else "FILTERED" for text in texts]
    assert [each["url"] for each in found.kept] == urls


CORPUS = make_texts(1000)
WANTED = [f"{n}: {text}" for n, text in enumerate(CORPUS) if n % 4 == 3]
KEYS = {"where": "score > 2", "text": "{id}: {text}", "keep": "url"}


def wide_parquet():
    noise = [random.Random(n).randbytes(4000) for n in range(1000)]
    return parquet(CORPUS, id=range(1000), noise=noise, score=[0.0, 1, 2, 3] * 250, url=list(map(str, range(1000))))


def test_only_the_needed_columns_are_fetched():
    with serving(Web, files={"/a.parquet": wide_parquet()}) as web:
        run({"path": f"{web.url}/a.parquet", **KEYS})
    assert decoded() == WANTED and web.sent < 400_000


def from_hub(hub, files):
    hub.repos["org/data"] = [files]
    config = {"input": {"dataset": "org/data", **KEYS}, "tokenizer": "gpt2", "output": "out", "workers": 1}
    cli("run", write("config.yaml", json.dumps(config)))
    return json.loads(Path("out/manifest.json").read_bytes())["inputs"][0]["files"][0]["type"]


def test_numeric_features_leave_a_hub_dataset_to_our_readers(hub):
    types = {"text": "string", "id": "int64", "noise": "binary", "score": "float64", "url": "string"}
    info = {"dataset_info": {"features": [{"name": name, "dtype": kind} for name, kind in types.items()]}}
    files = {"README.md": f"---\n{json.dumps(info)}\n---\n".encode(), "train.parquet": wide_parquet()}
    with serving(Web) as hub.cdn:
        assert from_hub(hub, files) == "parquet"
    assert decoded() == WANTED and hub.cdn.sent < 1_500_000


def test_a_streamed_csv_dataset(hub):
    readme = card({"config_name": "default", "data_files": "a.csv", "column_names": ["id", "text", "score", "url"]})
    assert from_hub(hub, {"README.md": readme, "a.csv": b"007,NA,10,a\n2,b,,b\n3,c,1.5,\n,d,3,d\n"}) == "streamed"
    assert decoded() == ["007: NA", ": d"]
