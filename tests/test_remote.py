"""Input from the Hub, the web and S3, through their real clients."""

import io
import itertools
import json
import os
import random
import threading
import types
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import AWKWARD, cli, decoded, jsonl, make_texts, run, write, write_arrow
from servers import Proxy, Web, commit_of, serving
from test_sources import zstd

from pretok import ConfigError, PretokError, urls
from pretok.fs import network
from pretok.fs.folders import folder_at
from pretok.sources import remote, streams, tasks

TEXTS = [*AWKWARD, *make_texts(3000)]
HALVES = TEXTS[:1000], TEXTS[1000:]


def parquet(texts, compression="snappy", **columns):
    file = io.BytesIO()
    pq.write_table(pa.table({"text": texts, **columns}), file, row_group_size=400, compression=compression)
    return file.getvalue()


def card(*configs):
    return f"---\n{json.dumps({'configs': configs})}\n---\n".encode()


def from_hub(*arguments, name="org/data", tokenizer="gpt2", code=0):
    return cli("run", f"input.dataset={name}", f"tokenizer={tokenizer}", "output=out", *arguments, code=code)


@pytest.fixture
def web():
    with serving(Web, headers={"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}) as server:
        yield server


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


def test_hub_urls_fetch_only_the_column(hub, web):
    hub.cdn = web
    noise = [random.Random(n).randbytes(2000) for n in range(len(TEXTS))]
    hub.repos["org/data"] = [{"a/x.parquet": parquet(TEXTS, noise=noise), "README.md": b"", ".gitattributes": b""}]
    cli("run", "input=hf://datasets/org/data", "tokenizer=gpt2", "output=out")
    assert decoded() == TEXTS and web.sent < 1_500_000


def test_credentials_stay_out_of_manifests_and_messages(hub):
    hub.repos["org/data"] = [{"a.jsonl": jsonl(TEXTS), "bad.jsonl": b"{"}]
    base = hub.url.replace("//", "//user:hunter2@") + "/datasets/org/data/resolve/main"
    for name, code in [("missing", 2), ("bad", 1), ("a", 0)]:
        done = cli("run", f"input={base}/{name}.jsonl?token=hunter2", "tokenizer=gpt2", "output=out", code=code)
        assert "hunter2" not in done.stdout + done.stderr
    assert decoded() == TEXTS and "hunter2" not in Path("out/manifest.json").read_text()


@pytest.fixture
def impatient(monkeypatch, in_process):
    monkeypatch.setattr(network, "RETRY_WAITS", (0,) * 4)
    monkeypatch.setattr(tasks, "SMALLEST_REMOTE", 200_000)
    monkeypatch.setattr(streams, "REMOTE_READ", 50_000)
    monkeypatch.setattr(remote, "BLOCK", 50_000)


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


def test_a_file_listed_twice_is_read_twice_as_datasets_reads_it(hub):
    hub.repos["org/data"] = [{"a.jsonl.zst": zstd.compress(jsonl("a")), "b.jsonl.zst": zstd.compress(jsonl("b"))}]
    from_hub(f"input.data_files=[{'a.jsonl.zst, ' * 33}b.jsonl.zst]")
    assert decoded() == [*"a" * 33, "b"]


def resolves(hub, name):
    return sum("/resolve/" in path and path.endswith(name) for _, path in hub.asked)


@pytest.mark.parametrize("redirects", [False, True])
def test_the_hub_is_asked_once_for_a_small_file(hub, web, redirects):
    arrow = Path(write_arrow("a.arrow", pa.table({"text": TEXTS}), pa.ipc.new_file, rows=500)).read_bytes()
    files = {"a.arrow": arrow, "b.jsonl": jsonl(TEXTS), "c.parquet": parquet(TEXTS, more=TEXTS)}
    hub.repos["org/data"], hub.cdn = [files], redirects and web
    cli("run", "input=hf://datasets/org/data", "tokenizer=gpt2", "output=out")
    assert decoded() == TEXTS * 3 and [resolves(hub, name) for name in files] == [1, 1, 1]


@pytest.mark.heavy
@pytest.mark.parametrize("redirects", [False, True])
@pytest.mark.parametrize(("name", "megabytes"), [("a.parquet", 100), ("a.parquet", 280), ("a.jsonl", 280)])
def test_the_hub_is_asked_once_for_64_mb(hub, web, redirects, name, megabytes):
    texts, noise = make_texts(100 * megabytes, words=5), random.Random(0).randbytes(5000).hex()
    if name == "a.parquet":
        data = parquet(texts, noise=[f"{n}{noise}" for n in range(len(texts))], compression="none")
    else:
        data = "".join(json.dumps({"text": text, "noise": noise}) + "\n" for text in texts).encode()
    hub.repos["org/data"], hub.cdn = [{name: data}], redirects and web
    from_hub()
    assert decoded() == texts and resolves(hub, name) <= -(-len(data) // 64_000_000)
    assert web.sent < len(data) * (0.1 if name == "a.parquet" else 1.1)


def test_a_redirect_that_expires_is_asked_for_again(hub, web, impatient):
    hub.repos["org/data"], hub.cdn, count = [{"a.parquet": parquet(TEXTS)}], web, itertools.count()
    web.trouble = lambda *_: 403 if next(count) == 3 else None
    run(f"{hub.url}/datasets/org/data/resolve/main/a.parquet")
    assert decoded() == TEXTS and next(count) > 4


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://host/my data.jsonl?token=SECRET", "http://host/my data.jsonl"),
        ("https://host/a.jsonl?name=UTF-8''a b&sig=SECRET#SECRET", "https://host/a.jsonl"),
        ("ftp://me:SE/C?R#ET@host:21/a@b", "ftp://host:21/a@b"),
        ("http://host/a.jsonl;jsessionid=SECRET", "http://host/a.jsonl"),
        ("http://me:p@ss/SECRET@host/a;b.jsonl", "http://host/a;b.jsonl"),
        ("ftp://me:p@ss/SECRET@host:21/a", "ftp://host:21/a"),
        ("https://me:SECRET@host:80/data@v1/a", "https://host:80/data@v1/a"),
        ("sftp://me@home:SE CR@ET@host/a", "sftp://host/a"),
        ("zip://a.txt::https://me:SECRET@host/a.zip?SECRET", "zip://a.txt::https://host/a.zip"),
        ("abfs://box@account.dfs.core.windows.net/a?sig=SECRET", "abfs://box@account.dfs.core.windows.net/a"),
        *((url, url) for url in ["s3://b/?/day=1/*", "hf://datasets/a/b@v1/c", "hdfs://[::1]:80/a@b", "a?b=c"]),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert urls.redact(url) == shown


@pytest.mark.parametrize("name", ["my data.jsonl?token=hunter2", "my data.jsonl?as=UTF-8''a b&key=hunter2"])
def test_secrets_stay_out_whatever_fails(web, impatient, capsys, name):
    web.files["/my data.jsonl"], url = jsonl(TEXTS) + b"bad\n", f"{web.url}/{name}"
    loop = (302, {"Location": "/my%20data.jsonl?hunter2"})
    for trouble, methods in itertools.product([403, 500, "drop", loop], [["GET"], ["GET", "HEAD"]]):
        web.trouble = lambda method, _: trouble if method in methods else None  # noqa: B023
        with pytest.raises(PretokError, match=r"my data\.jsonl") as caught:
            run(url)
        assert "hunter2" not in str(caught.value)
    web.trouble = lambda *_: None
    run(url, on_error="skip")
    written = Path("out/manifest.json").read_text() + Path("out/skipped.jsonl").read_text()
    assert decoded() == TEXTS and "hunter2" not in written + capsys.readouterr().err


@pytest.mark.parametrize(
    "path",
    ["http:/host/a?token=hunter2", "host/a.jsonl?token=hunter2", "http:/me:hunter2@host/a", "host/a;id=hunter2"],
)
def test_a_mistyped_url_is_not_echoed(in_process, path):
    with pytest.raises(ConfigError, match="host/a") as caught:
        run(path)
    assert "hunter2" not in str(caught.value)


def test_a_login_without_a_clear_end_is_sent_nowhere(web, impatient):
    host = web.url.removeprefix("http://")
    with pytest.raises(ConfigError, match="%2F") as caught:
        run(f"http://me:p@{host}/hunter2@{host}/a.jsonl")
    assert "hunter2" not in str(caught.value) and not web.asked


@pytest.mark.parametrize(
    ("query", "is_same"),
    [("skip={}", False), ("sp={}", False), ("policy={}", False), ("sig=a&skip={}", False), ("sig=a&ske={}", True)],
)
def test_only_a_signature_is_left_out_of_a_version(query, is_same):
    first, second = (urls.Url.parse(f"http://host/a?{query.format(n)}").version for n in (1, 2))
    assert (first == second) == is_same


@pytest.mark.parametrize("status", [403, 404])
def test_a_signed_link_in_data_files_is_not_dropped(web, impatient, status):
    web.files["/a.jsonl"] = jsonl("a")
    web.trouble = lambda _, path: status if "b.jsonl" in path else None
    good, bad = (f"{web.url}/{name}.jsonl?sig=hunter2" for name in "ab")
    for files in ([good, bad], [bad]):
        with pytest.raises(ConfigError, match=r"nothing matches http.*/b\.jsonl; check"):
            run({"dataset": "json", "data_files": files})
    run({"dataset": "json", "data_files": good})
    assert decoded() == ["a"]


def test_a_changed_web_file_is_not_complete(web, impatient):
    web.files = {"/a.jsonl": jsonl("a"), "/a.jsonl?rev=2": jsonl("b")}
    run(f"{web.url}/a.jsonl?rev=1&X-Amz-Signature=1")
    web.asked.clear()
    run(f"{web.url}/a.jsonl?rev=1&X-Amz-Signature=2")
    assert [method for method, _ in web.asked] == ["HEAD"]
    run(f"{web.url}/a.jsonl?rev=1&unheard_of_signature=3")
    with pytest.raises(ConfigError, match="has changed"):
        run(f"{web.url}/a.jsonl?rev=2")
    web.files["/a.jsonl"], web.headers = jsonl("c"), {"Last-Modified": "Tue, 02 Jan 2024 00:00:00 GMT"}
    with pytest.raises(ConfigError, match="has changed"):
        run(f"{web.url}/a.jsonl?rev=1")


def test_a_web_file_without_a_stamp_is_compared(web, impatient):
    web.files, web.headers = {"/a.jsonl": jsonl("a")}, {}
    assert run(f"{web.url}/a.jsonl") == run(f"{web.url}/a.jsonl")
    web.files["/a.jsonl"] = jsonl("b")
    with pytest.raises(ConfigError, match="has changed"):
        run(f"{web.url}/a.jsonl")


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize(("name", "make"), [("/a.jsonl", jsonl), ("/a.parquet", parquet)])
def test_a_web_file_that_changes_during_the_run(web, impatient, name, make, grows):
    def change(method, _):
        if method == "GET" and grows:
            web.files[name] = make(TEXTS * 2)
        elif method == "GET":
            web.headers = {"Last-Modified": "Tue, 02 Jan 2024 00:00:00 GMT"}

    web.files[name], web.trouble = make(TEXTS), change
    with pytest.raises(PretokError, match="changed during the run"):
        run(web.url + name)


@pytest.mark.parametrize("ranges", [False, True])
@pytest.mark.parametrize(("name", "make"), [("/a.jsonl", jsonl), ("/a.parquet", parquet)])
def test_a_download_goes_on_where_it_broke(web, impatient, name, make, ranges):
    web.files[name], web.ranges, count = make(TEXTS), ranges, itertools.count()
    web.trouble = lambda method, _: "drop" if method == "GET" and next(count) < 2 else None
    run(web.url + name)
    assert decoded() == TEXTS


def test_a_stream_has_no_time_limit_but_silence_has(web):
    fs, _ = network.filesystem(web.url)
    timeout = fs.client_kwargs["timeout"]
    assert (timeout.total, timeout.sock_read) == (None, network.SILENCE)


def test_proxies_are_used(web, impatient, monkeypatch):
    web.files["/a.jsonl"] = jsonl(TEXTS)
    for name in ("http_proxy", "no_proxy"):
        monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv(name, web.url if name == "http_proxy" else "")
    with serving(Web) as empty:
        run(f"{empty.url}/a.jsonl")
    assert decoded() == TEXTS


def test_a_rate_limit_is_waited_out(web, impatient, monkeypatch):
    slept, count = [], itertools.count()
    monkeypatch.setattr(network, "time", types.SimpleNamespace(sleep=slept.append, time=lambda: 0))
    asks = [
        {"Retry-After": "7"},
        {"Retry-After": "Thu, 01 Jan 1970 00:00:08 GMT"},
        {"RateLimit": '"a";r=0;t=8'},
    ] * 2
    web.files["/a.jsonl"] = jsonl(TEXTS)
    web.trouble = lambda method, _: (429, asks[n]) if method == "GET" and (n := next(count)) < 6 else None
    run(f"{web.url}/a.jsonl")
    assert decoded() == TEXTS and slept == [7, 8, 9] * 2
    web.trouble = lambda *_: (429, asks[0])
    with pytest.raises(PretokError, match="answered 429 Too Many Requests"):
        run(f"{web.url}/a.jsonl")
    assert slept[6:] == [7] * network.MOST_PAUSES


@pytest.fixture
def ftp(tmp_path):
    from pyftpdlib import authorizers, handlers, servers

    class Handler(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()

        def ftp_RETR(self, file):
            server.on_read()
            return super().ftp_RETR(file)

    def serve():
        while not stop.is_set():
            server.serve_forever(0.02, blocking=False, handle_exit=False)
        server.close_all()

    Handler.authorizer.add_user("me", "hunter2", str(tmp_path))
    server, stop = servers.FTPServer(("127.0.0.1", 0), Handler), threading.Event()
    server.url, server.on_read = f"ftp://me:hunter2@127.0.0.1:{server.address[1]}", lambda: None
    (thread := threading.Thread(target=serve)).start()
    yield server
    stop.set()
    thread.join()


def test_ftp_keeps_its_host_and_gets_the_checks(ftp, impatient):
    write("in/a.jsonl", jsonl("ab"))
    write("in/b/c.parquet", parquet(["c"]))
    manifest = run([f"{ftp.url}/in", f"{ftp.url}/in/*.jsonl", f"{ftp.url}/in/a.jsonl"])
    assert decoded() == list("abcabab") and "hunter2" not in json.dumps(manifest)
    assert manifest["inputs"][0]["files"][0]["name"] == ftp.url.replace("me:hunter2@", "") + "/in/a.jsonl"
    os.utime(write("in/a.jsonl", jsonl("xy")), (1e9, 1e9))
    with pytest.raises(ConfigError, match="has changed"):
        run([f"{ftp.url}/in", f"{ftp.url}/in/*.jsonl", f"{ftp.url}/in/a.jsonl"])
    ftp.on_read = lambda: write("in/a.jsonl", jsonl("xyz"))
    with pytest.raises(PretokError, match="changed during the run"):
        run(f"{ftp.url}/in/a.jsonl", "other")


def test_splits_and_tables_on_s3(s3, impatient):
    for name in ("in/train/a.parquet", "in/test/a.parquet", "table/day=1/a.parquet", "table/_delta_log/0.json"):
        s3.client.put_object(Bucket=s3.bucket, Key=name, Body=parquet([name]))
    for path in ("table", "table/day=1", "*/day=1/*.parquet", "table/**/*.parquet"):
        with pytest.raises(ConfigError, match="table is a table of Delta Lake"):
            run(f"{s3.root}/{path}")
    with pytest.raises(ConfigError, match="several splits"):
        run(f"{s3.root}/in/*/*.parquet")
    run({"path": f"{s3.root}/in/", "split": "train"})
    assert decoded() == ["in/train/a.parquet"]


@pytest.mark.parametrize("refusal", [None, 400, 501])
def test_a_store_without_create_only_puts(s3, impatient, monkeypatch, refusal):
    def answer(self, body, forward=Proxy.answer):
        is_conditional = "If-None-Match" in self.headers
        del self.headers["If-None-Match"]
        return (refusal, {}, b"") if refusal and is_conditional else forward(self, body)

    monkeypatch.setattr(Proxy, "answer", answer)
    folder = folder_at(f"{s3.root}/out")
    assert [folder.claim("plan", data) for data in (b"first", b"second")] == [b"first"] * 2


@pytest.mark.heavy
@pytest.mark.parametrize("stored", ["List(Json())", "string"])
def test_messages_as_json_from_the_hub(hub, stored):
    messages = [{"role": "user", "content": "Why?", "id": 1}, {"role": "assistant", "content": "The moon."}]
    value = json.dumps(messages) if stored == "string" else [json.dumps(each) for each in messages]
    feature = {"name": "messages", **({"dtype": "string"} if stored == "string" else {"list": "json"})}
    readme = f"---\n{json.dumps({'dataset_info': {'features': [feature]}})}\n---\n".encode()
    pq.write_table(pa.table({"messages": [value]}), "a.parquet")
    hub.repos["org/data"] = [{"README.md": readme, "train.parquet": Path("a.parquet").read_bytes()}]
    from_hub("chat=true", tokenizer="llama3")
    manifest = json.loads(Path("out/manifest.json").read_bytes())
    assert (manifest["inputs"][0]["files"][0]["type"], manifest["counts"]["written"]) == ("parquet", 1)


@pytest.mark.heavy
def test_a_dataset_that_is_streamed_spares_the_hub_too(hub):
    readme = card({"config_name": "default", "data_files": "a.parquet", "columns": ["text"]})
    texts = [f"{n} " + "tide " * 1000 for n in range(6000)]
    hub.repos["org/data"] = [{"README.md": readme, "a.parquet": parquet(texts, "none")}]
    from_hub()
    assert decoded() == texts and resolves(hub, "a.parquet") <= 4  # for 15 row groups
