"""Input from the Hub, the web and S3, through their real clients."""

import io
import itertools
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import AWKWARD, cli, decoded, jsonl, make_texts, run, write_arrow
from servers import commit_of
from test_sources import zstd

from pretok import PretokError, storage
from pretok.sources import streams, tasks

TEXTS = [*AWKWARD, *make_texts(3000)]
HALVES = TEXTS[:1000], TEXTS[1000:]


def parquet(texts, **columns):
    file = io.BytesIO()
    pq.write_table(pa.table({"text": texts, **columns}), file, row_group_size=400)
    return file.getvalue()


def card(*configs):
    return f"---\n{json.dumps({'configs': configs})}\n---\n".encode()


def from_hub(*arguments, name="org/data", code=0):
    return cli("run", f"input.dataset={name}", "tokenizer=gpt2", "output=out", *arguments, code=code)


REPOSITORIES = {
    "parquet": {f"data/train-{n}.parquet": parquet(half) for n, half in enumerate(HALVES)},
    "jsonl": {f"train-{n}.jsonl.zst": zstd.compress(jsonl(half)) for n, half in enumerate(HALVES)},
    "streamed": {
        "README.md": card({"config_name": "default", "data_files": "*.json", "field": "rows"}),
        **{
            f"{n}.json": json.dumps({"rows": [{"text": text} for text in half]}).encode()
            for n, half in enumerate(HALVES)
        },
    },
}


@pytest.mark.parametrize("kind", REPOSITORIES)
def test_hub_datasets(hub, kind):
    hub.repos["org/data"] = [REPOSITORIES[kind]]
    from_hub()
    (recorded,) = json.loads(Path("out/manifest.json").read_bytes())["inputs"]
    assert decoded() == TEXTS
    assert (recorded["commit"], [file["type"] for file in recorded["files"]]) == (commit_of(0), [kind] * 2)
    assert sum(path.stat().st_size for path in Path(".hf").rglob("*")) < 100_000


def test_a_resumed_dataset_keeps_its_commit(hub):
    hub.repos["org/data"] = [{"train-0.jsonl": jsonl(TEXTS) * 60 + b"bad\n"}]
    assert f"line {60 * len(TEXTS) + 1}" in from_hub("shard_tokens=1M", code=1).stderr
    hub.repos["org/data"].append({"train-0.jsonl": jsonl(["newer"])})
    assert "Resuming" in from_hub("shard_tokens=1M", "on_error=skip").stderr
    assert json.loads(Path("out/manifest.json").read_bytes())["counts"]["written"] == 60 * len(TEXTS)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("org/gated", [], "accept its terms"),
        ("org/missing", [], "no such dataset"),
        ("org/data", [], "Choose a config with `name`"),
        ("org/data", ["input.name=a", "input.split=test"], "set `split` to one of train"),
        ("org/data", ["input.revision=v2"], "no revision 'v2'"),
    ],
)
def test_hub_messages(hub, name, arguments, message):
    configs = ({"config_name": each, "data_files": f"{each}.jsonl"} for each in "ab")
    hub.repos["org/data"] = [{"README.md": card(*configs), "a.jsonl": jsonl("a"), "b.jsonl": jsonl("b")}]
    assert message in from_hub(*arguments, name=name, code=2).stderr


def test_hub_urls_fetch_only_the_column(hub):
    noise = [random.Random(n).randbytes(2000) for n in range(len(TEXTS))]
    hub.repos["org/data"] = [{"a/x.parquet": parquet(TEXTS, noise=noise), "README.md": b"", ".gitattributes": b""}]
    cli("run", "input=hf://datasets/org/data", "tokenizer=gpt2", "output=out")
    assert decoded() == TEXTS and hub.sent < 1_500_000


def test_credentials_stay_out_of_manifests_and_messages(hub):
    hub.repos["org/data"] = [{"a.jsonl": jsonl(TEXTS), "bad.jsonl": b"{"}]
    base = hub.url.replace("//", "//user:hunter2@") + "/datasets/org/data/resolve/main"
    for name, code in [("missing", 2), ("bad", 1), ("a", 0)]:
        done = cli("run", f"input={base}/{name}.jsonl?token=hunter2", "tokenizer=gpt2", "output=out", code=code)
        assert "hunter2" not in done.stdout + done.stderr
    assert decoded() == TEXTS and "hunter2" not in Path("out/manifest.json").read_text()


@pytest.fixture
def impatient(monkeypatch, in_process):
    monkeypatch.setattr(storage, "RETRY_WAITS", (0,) * 4)
    monkeypatch.setattr(tasks, "SMALLEST_REMOTE", 200_000)
    monkeypatch.setattr(streams, "REMOTE_READ", 50_000)


def test_s3(s3, impatient):
    arrow = Path(write_arrow("a.arrow", pa.table({"text": TEXTS}), rows=500)).read_bytes()
    files = {
        "1.parquet": parquet(TEXTS),
        "2.jsonl": jsonl(TEXTS),
        "3.arrow": arrow,
        "x/10.jsonl.zst": zstd.compress(jsonl(TEXTS)),
    }
    for name, data in (files | {"README.md": b"", ".hidden/a.jsonl": b"{"}).items():
        s3.client.put_object(Bucket=s3.bucket, Key=f"in/{name}", Body=data)
    run([f"{s3.root}/in", f"{s3.root}/in/**/*.zst", f"{s3.root}/in/2.jsonl"])
    assert decoded() == TEXTS * 6
    s3.client.put_object(Bucket=s3.bucket, Key="cut.arrow", Body=arrow[:-8])
    with pytest.raises(PretokError, match="cut short"):
        run(f"{s3.root}/cut.arrow", "other")


@pytest.mark.parametrize("trouble", ["drop", 503])
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "a.parquet"])
def test_a_flaky_server_never_costs_a_document(hub, impatient, name, trouble):
    hub.repos["org/data"] = [
        {"a.jsonl": jsonl(TEXTS), "a.jsonl.zst": zstd.compress(jsonl(TEXTS)), "a.parquet": parquet(TEXTS)}
    ]
    url, count = f"{hub.url}/datasets/org/data/resolve/main/{name}", itertools.count()
    hub.trouble = lambda method, _: trouble if method == "GET" else None
    with pytest.raises(PretokError, match=f"{name}: cannot be read"):
        run(url, on_error="skip")
    hub.trouble = lambda method, _: trouble if method == "GET" and next(count) in (0, 1, 4) else None
    run(url, on_error="skip")
    assert decoded() == TEXTS


@pytest.mark.heavy
@pytest.mark.parametrize("kind", REPOSITORIES)
def test_a_flaky_hub_never_costs_a_document(hub, kind):
    hub.repos["org/data"], count = [REPOSITORIES[kind]], itertools.count()

    def trouble(method, path):
        second_file = method == "GET" and "resolve" in path and ("-1." in path or "1.json" in path)
        return ["drop", 503, "drop", None][min(next(count), 3)] if second_file else None

    hub.trouble = trouble
    from_hub("on_error=skip")
    assert decoded() == TEXTS and next(count) > 3


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("a.csv", "1,NA\n2,007\n", {"column_names": ["id", "text"]}),
        ("a.csv", "id^text\n1^NA\n2^007\n", {"sep": "^"}),
        ("a.txt", "\ufeffNA\n007\n", {}),
    ],
)
def test_text_from_the_hub_is_not_altered(hub, name, data, options):
    readme = card({"config_name": "default", "data_files": name, **options})
    hub.repos["org/data"] = [{"README.md": readme, name: data.encode()}]
    from_hub()
    assert decoded() == ["NA", "007"]
