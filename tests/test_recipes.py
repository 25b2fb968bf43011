"""Weights, metadata, the table of sources, and finished outputs as sources."""

import json
import os
import random
import re
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
from chats import answer, user
from helpers import cli, contents, decoded, documents, jsonl, make_texts, run, write, write_parquet
from hypothesis import given, settings
from hypothesis import strategies as st
from recipes import described, lines, make_recipe, web_records
from test_resume import encoded, ends_within, stop_after  # noqa: F401

import pretok
from pretok import ConfigError, PretokError
from pretok.ordering import spread_order

pytestmark = pytest.mark.usefixtures("in_process")


def weighted(*paths, **more):
    return [{"path": path, "weight": 1, **more} for path in paths]


def test_a_whole_recipe():
    manifest = run(**(recipe := make_recipe()))
    web, train = web_records(1600), described()
    for source, counts in zip(recipe["input"], manifest["sources"], strict=True):
        own = pretok.open("out", source=counts["label"])
        assert (len(own), own.num_tokens) == (counts["documents"], counts["tokens"])
        assert 0 <= source["weight"] * recipe["max_tokens"] - counts["tokens"] < 200
        found = counts["counts"]
        assert found["read"] == found["written"] + found["empty"] + found["bad"] + found["filtered"]
        held_out = described("out", "validation", counts["label"])
        assert {each["source"] for _, each in held_out} == {counts["label"]}
        assert len(held_out) == len(dict(held_out).keys() - dict(train)) == counts["validation_documents"]
    for text, found in described(source="web"):
        record = web[2 * (found["row"] - 1) + found["file"].endswith(".jsonl")]
        assert (text, found["id"], found["url"]) == (record["text"], str(record["id"]), record["url"])
        assert record["score"]
    for text, found in described(source="code"):
        assert (text.split()[0], found["file"]) == (f"3.{found['row'] - 1}", "code.jsonl")
    loader = pretok.Loader("out", 16, split="validation", source="books", shuffle=False)
    assert sum(batch.loss_mask.sum() for batch in loader) == manifest["sources"][1]["validation_tokens"] - 1
    books = Counter(text for text, _ in described(source="books"))
    assert set(books.values()) == {2, 3} and 2 < manifest["sources"][1]["epochs"] < 3
    assert all(text.startswith("Book ") for text in books)
    assert [shard["source"] for shard in manifest["splits"]["validation"]["shards"]] == ["web", "books", "code"]
    assert len({each["source"] for _, each in train[:30]}) == 3
    assert len({pq.read_schema(path) for path in Path("out").glob("*/*.parquet")}) == 1
    cli("verify", "out", "--source")
    assert re.search(r"books +\d+ +11,9\d\d +25.0% +2\.\d+ +\d\.\d\d", cli("inspect", "out").stdout)
    assert re.search(r"source +\w+\n", cli("inspect", "out", "--doc", 3).stdout)

    converted = pretok.convert("out", "new", format="arrow", shuffle=True, seed=5, shard_tokens=5000)
    assert converted["sources"] == manifest["sources"]
    cli("verify", "new", "--source")
    assert sorted(described("new"), key=str) == sorted(train, key=str) and described("new") != train
    assert len(pretok.open("new", "validation", "books")) == manifest["sources"][1]["validation_documents"]


@pytest.mark.parametrize(
    ("extra", "trials"),
    [({}, [2]), pytest.param({"pack": 64, "format": "arrow"}, range(12), marks=pytest.mark.heavy)],
)
def test_the_same_bytes_whatever_happens(encoded, extra, trials):  # noqa: F811
    recipe, rng = make_recipe() | extra, random.Random(0)
    run(**recipe, output="clean", workers=1)
    for trial in trials:
        output = f"out{trial}"
        for files in [*(rng.randrange(1, 330) for _ in range(2)), 10**6]:
            if ends_within(files, **recipe, output=output, workers=1 + 3 * trial):
                break
            unsynced = [path for path in Path(output).glob(".pretok/*") if path.name != "plan.json"]
            for path in rng.sample(sorted(unsynced), min(len(unsynced), trial % 3 * 5)):
                path.write_bytes(bytes(path.stat().st_size))
        assert contents(output, "**/*") == contents("clean", "**/*")


def test_a_mix_is_encoded_once_and_little_beyond_its_shares(encoded):  # noqa: F811
    recipe = make_recipe()
    encoded.clear()
    stop_after(220, **recipe)
    manifest = run(**recipe)
    assert manifest["counts"]["read"] <= sum(encoded) < 1.3 * manifest["counts"]["read"] < 1300
    os.utime("web/b.jsonl", (1, 1))
    assert run(**recipe) == manifest
    write("web/b.jsonl", Path("web/b.jsonl").read_bytes().replace(b"example.org", b"example.com"))
    with pytest.raises(ConfigError, match=r"b\.jsonl has changed"):
        run(**recipe)
    recipe["input"][0]["weight"] = 0.5
    with pytest.raises(ConfigError, match="weights was"):
        run(**recipe)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(5, 60), st.integers(1, 5), st.integers(1, 3)), min_size=1, max_size=3),
    st.integers(600, 3000),
    st.integers(0, 9),
)
def test_shares_and_repeats_are_those_of_plain_python(load, sources, max_tokens, seed):
    pools = [make_texts(count, number, words=12) for number, (count, _, _) in enumerate(sources)]
    length = lambda texts: sum(len(load("gpt2").encode(text)) + 1 for text in texts)  # noqa: E731
    shares = [max_tokens * weight // sum(each[1] for each in sources) for _, weight, _ in sources]
    config = [
        {"path": write(f"{n}.jsonl", jsonl(pool)), "weight": weight, "max_epochs": epochs}
        for n, (pool, (_, weight, epochs)) in enumerate(zip(pools, sources, strict=True))
    ]
    shutil.rmtree("out", ignore_errors=True)
    if any(length(pool) * each[2] < share for pool, each, share in zip(pools, sources, shares, strict=True)):
        with pytest.raises(PretokError, match="would fit"):
            run(config, max_tokens=max_tokens, seed=seed)
        return
    run(config, max_tokens=max_tokens, seed=seed)
    found = Counter(decoded())
    assert found.keys() <= {text for pool in pools for text in pool}
    for pool, share in zip(pools, shares, strict=True):
        assert {found[text] for text in pool} <= {share // length(pool), -(-share // length(pool))}
        assert 0 <= share - length(text for text in pool for _ in range(found[text])) < max(map(length, zip(pool)))


def test_a_share_comes_from_all_over_its_source():
    for language in range(10):
        write(f"in/{language}.jsonl", jsonl(make_texts(600, language)))
    taken = []
    for seed in (0, 1):
        run(weighted("in"), f"out{seed}", max_tokens=17_000, seed=seed)
        taken.append(set(texts := decoded(f"out{seed}")))
        languages = Counter(text[0] for text in texts)
        assert len(languages) == 10 and max(languages.values()) < len(texts) / 5
    assert len(taken[0] & taken[1]) < len(taken[0]) / 3


def test_any_first_few_of_the_order_are_spread_evenly():
    for count in (1, 2, 7, 1000):
        assert sorted(spread_order(count, 0)) == list(range(count))
    assert set(Counter(spread_order(1000, 3)[:100] // 100).values()) <= set(range(8, 13))
    assert len({spread_order(5, seed)[0] for seed in range(50)}) == 5


def test_a_small_source_says_what_would_fit():
    sources = weighted(write("a.jsonl", jsonl(make_texts(900))), write("b.jsonl", jsonl(make_texts(50))))
    with pytest.raises(PretokError, match=r"b\.jsonl has .* its share is 10,000") as refusal:
        run(sources, max_tokens=20_000)
    tokens, epochs = re.search(r"max_tokens=(\d+).* input.1.max_epochs=([\d.]+)", str(refusal.value)).groups()
    write("config.yaml", json.dumps({"input": sources, "tokenizer": "gpt2", "output": "out", "max_tokens": 20_000}))
    dry = cli("run", "config.yaml", "--dry-run", code=1)
    assert f"max_tokens={tokens} " in dry.stderr and "50.0%" in dry.stdout
    assert run(sources, max_tokens=tokens)["sources"][1]["documents"] == 50
    sources[1]["max_epochs"] = epochs
    assert run(sources, "repeated", max_tokens=20_000)["sources"][1]["documents"] > 150


def test_a_plain_max_tokens_that_is_not_filled_says_so(capfd):
    run(write("a.jsonl", jsonl(make_texts(9))), max_tokens="1M")
    assert "does not fill max_tokens" in capfd.readouterr().err


def test_a_drawn_bad_record_is_named_by_its_line_in_the_file():
    texts = [7 if n % 50 == 49 else text for n, text in enumerate(make_texts(3000))]
    run(weighted(write("a.jsonl", jsonl(texts))), max_tokens=30_000, on_error="skip")
    places = [json.loads(line)["line"] for line in Path("out/skipped.jsonl").read_text().splitlines()]
    assert max(places) > 1500 and all(place % 50 == 0 for place in places)


@pytest.mark.parametrize(
    ("sources", "more", "message"),
    [
        ([{"weight": 1}, {}], {"max_tokens": 9}, "input.1 has no weight"),
        ([{"weight": 1}], {}, "need max_tokens"),
        ([{"weight": 0}], {"max_tokens": 9}, "above 0"),
        ([{"max_epochs": 2}], {}, "needs a weight"),
        ([{"weight": 1}], {"max_tokens": 9, "shuffle": False}, "does not go with weights"),
        ([{"label": "a"}, {"label": "a"}], {}, "two sources have the label"),
    ],
)
def test_recipes_that_make_no_sense(sources, more, message):
    with pytest.raises(ConfigError, match=message):
        run([{"path": "a.jsonl"} | each for each in sources], **more)


def test_rows_count_through_a_divided_file_and_types_are_made_alike(small_tasks):
    records = web_records(900)
    for n, record in enumerate(records):
        record |= {"late": None if n < 700 else "x", "score": n if n < 800 else 0.5, "id": n + (1 << 60)}
    write_parquet("b.parquet", more := make_texts(500, 2), row_group_size=30)
    sources = [{"path": write("a.jsonl", b"\n" + lines(records)), "keep": ["late", "score", "id"]}]
    run([*sources, {"path": "b.parquet", "keep": True}], shard_tokens=9000)
    table = pa.concat_tables(map(pq.read_table, sorted(Path("out/train").glob("*.parquet"))))
    assert table["row"].to_pylist() == [*range(2, 902), *range(1, len(more) + 1)]
    assert table.select(["id", "late", "score"]).to_pylist()[:900] == [
        {name: record[name] for name in ("id", "late", "score")} for record in records
    ]
    cli("verify", "out")


def test_sources_without_labels_need_no_sidecar():
    paths = [write(f"{n}.jsonl", jsonl(make_texts(20, n))) for n in range(2)]
    manifest = run([*paths, paths[0]])
    assert [each["label"] for each in manifest["sources"]] == [*paths, "0.jsonl (2)"]
    assert [ids.tolist() for ids in pretok.open("out", source=paths[1])] == documents()[20:40]
    with pytest.raises(PretokError, match="give the sources `keep`"):
        pretok.open("out").metadata(0)
    with pytest.raises(ConfigError, match=r"did you mean '1\.jsonl'"):
        pretok.open("out", source="1.json")


def merge(sources, output="out", **more):
    return pretok.run({"input": sources, "output": output, **more}, quiet=True)


def test_merging_gives_the_bytes_of_one_run():
    paths = [write(f"{n}.jsonl", jsonl(make_texts(300, n))) for n in range(3)]
    config = {"validation": 0.1, "shard_tokens": 7000}
    direct = run(paths, "direct", **config)
    run(paths[0], "a", format="llmc", validation=0.1)
    run(paths[1], "b", format="arrow", validation=0.1, shard_tokens=999)
    run(paths[2], "c", validation=0.1)
    with servers.serving(servers.Disk) as server:
        assert merge(["a", f"{server.url}/b", "c"], shard_tokens=7000)["counts"] == direct["counts"]
    run(["a", paths[1], "c"], "both", **config)
    assert contents("out") == contents("both") == contents("direct")


def test_an_output_is_filtered_and_split_anew():
    records = web_records(400)
    run({"path": write("a.jsonl", lines(records)), "keep": ["score", "id"], "label": "web"}, "a", shard_tokens=5000)
    manifest = merge({"path": "a", "where": "score > 2 and source == 'web'", "keep": ["id"]}, validation=0.2)
    found = sorted(
        (each["id"], text, *each) for split in ("train", "validation") for text, each in described("out", split)
    )
    assert found == [
        (each["id"], each["text"], "source", "file", "row", "id") for each in records if each["score"] > 2
    ]
    assert manifest["counts"]["filtered"] == 240 and 15 < len(pretok.open("out", "validation", "web")) < 50
    merge({"path": "out", "split": "validation"}, "held-out")
    assert documents("held-out") == documents("out", "validation")


def test_no_text_of_an_output_is_in_both_splits(capfd):
    run(text := write("a.jsonl", jsonl(make_texts(400))), "direct", validation=0.2)
    run(text, "none")
    run(text, "less", validation=0.1)
    run(["none", "less", text], validation=0.2)
    assert sorted(decoded("out", "validation")) == sorted(3 * decoded("direct", "validation"))
    assert run(["less", text], "unasked")["settings"]["validation"] == 0
    assert documents("unasked", "validation") == documents("less", "validation")
    assert "set validation=0.1" in capfd.readouterr().err
    pretok.convert("none", "packed", pack=32)
    with pytest.raises(ConfigError, match="pieces of one document"):
        merge("packed", "refused", validation=0.1)


def test_outputs_that_do_not_go_together(load):
    text = write("a.jsonl", jsonl(make_texts(9)))
    run(text, "gpt2")
    run(text, "llama", tokenizer="llama3")
    run(write("c.jsonl", jsonl([[user("a"), answer("b")]], "messages")), "chat", tokenizer="llama3", chat=True)
    for sources, more, message in [
        (["gpt2", "llama"], {}, "different tokenizers"),
        (["gpt2"], {"tokenizer": "llama3"}, "different tokenizers"),
        ([text, "llama"], {"tokenizer": "gpt2"}, "different tokenizers"),
        (["llama", "chat"], {}, "holds chat"),
        ([text, "gpt2"], {}, "tokenizer is missing"),
        ({"path": "gpt2", "where": "a > 1"}, {}, "made without `keep`"),
        ({"path": "gpt2", "text": "{a}"}, {}, "`text` does not go with it"),
        ({"path": "gpt2", "split": "test"}, {}, "no documents in a split"),
        ("g*/**", {"tokenizer": "gpt2"}, "a source of its own"),
    ]:
        with pytest.raises(ConfigError, match=message):
            merge(sources, **more)
    assert not os.path.exists("out")
    assert merge(["chat", "chat"])["counts"]["trained_tokens"] == 2 * pretok.open("chat").loss_mask(0).sum()
