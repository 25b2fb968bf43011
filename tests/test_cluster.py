"""Ray, and S3 as the output, give the bytes of a local run."""

import gzip
import itertools
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import cli, command, contents, jsonl, make_texts, run, write, write_parquet
from recipes import make_recipe
from test_resume import wait_for

import pretok

pytestmark = pytest.mark.cluster


@pytest.fixture
def job():
    texts = make_texts(10_000, words=200)
    write("in/a.jsonl.gz", gzip.compress(jsonl(texts * 6), 1))
    write_parquet("in/b.parquet", texts * 6, row_group_size=2000, use_dictionary=False)
    write("in/c.jsonl", jsonl(texts * 4) + b"bad\n")
    return ["run", "input=in", "tokenizer=gpt2", "shard_tokens=4M", "validation=0.01", "on_error=skip"]


def write_recipe():
    """It uses every key, and runs for some seconds."""
    write("recipe.yaml", json.dumps(make_recipe(scale=6, words=600) | {"pack": 512}))
    cli("run", "recipe.yaml", "output=recipe", "workers=1")


def test_a_recipe_to_s3_and_through_kills(s3):
    write_recipe()
    rng = random.Random(0)
    for place in (["output=out"], [f"output={s3.root}/out", "work_dir=work"]):
        for workers in (2, 5, 3, 4):
            driver = psutil.Popen(command("run", "recipe.yaml", *place, f"workers={workers}"))
            time.sleep(rng.uniform(0.5, 2))
            driver.kill()
            driver.wait()
        cli("run", "recipe.yaml", *place)
    assert contents("out", "**/*") == objects(s3, "out") == contents("recipe", "**/*")


def test_appending_on_s3_and_merging_from_there(s3):
    config = {"input": {"path": "in", "keep": True}, "format": "arrow", "shard_tokens": 9000, "append": True}
    for seed in range(2):
        write(f"in/{seed}.jsonl", jsonl(make_texts(300, seed)))
        for output in ("local", f"{s3.root}/out"):
            run(**config, output=output, work_dir="work")
    assert objects(s3, "out") == contents("local", "**/*")
    for output, source in {"a": "local", "b": f"{s3.root}/out"}.items():
        run({"path": source, "weight": 1, "where": "row > 9"}, output, max_tokens=9000)
    assert contents("a") == contents("b")


def objects(s3, prefix):
    listed = s3.client.list_objects_v2(Bucket=s3.bucket, Prefix=f"{prefix}/").get("Contents", [])
    return {
        each["Key"].removeprefix(f"{prefix}/"): s3.client.get_object(Bucket=s3.bucket, Key=each["Key"])[
            "Body"
        ].read()
        for each in listed
    }


@pytest.mark.parametrize("shuffled", ["shuffle=false", "shuffle=true"])
def test_s3_output_through_errors_and_a_kill(s3, job, shuffled):
    cli(*job, shuffled, "output=local")
    local, count = contents("local", "**/*"), itertools.count()
    arguments = [*job, shuffled, f"output={s3.root}/out", "work_dir=work"]
    s3.trouble = lambda *_: 500 if next(count) % 11 == 5 else None
    driver = psutil.Popen(command(*arguments))
    wait_for(lambda: list(Path("work").glob("*/*shard-train-1")))
    driver.kill()
    driver.wait()
    assert all(data == local[name] for name, data in objects(s3, "out").items() if name != ".pretok/plan.json")
    changed = [word.replace("=4M", "=1M").replace("=work", "=elsewhere") for word in arguments]
    assert "shard_tokens was" in cli(*changed, code=2).stderr
    assert "finished shards" in cli(*arguments).stderr
    assert objects(s3, "out") == local and not os.listdir("work")
    assert "already complete" in cli(*arguments).stdout


def test_s3_output_with_the_other_commands(s3, job, monkeypatch):
    url = f"{s3.root}/out"
    twins = [psutil.Popen(command(*job, f"output={url}", f"work_dir=work{n}")) for n in range(2)]
    assert [twin.wait() for twin in twins] == [0, 0]
    cli(*job, "output=local")
    assert objects(s3, "out") == contents("local", "**/*")
    cli("verify", url, "--source")
    assert cli("inspect", url).stdout == cli("inspect", "local").stdout
    assert "a new folder" in cli("convert", url, url.replace("s3:", "s3a:"), "--overwrite", code=2).stderr
    cli("convert", url, f"{s3.root}/arrow", "format=arrow")
    cli("convert", f"{s3.root}/arrow", "back", "format=npy")
    assert contents("back") == contents("local")
    assert pretok.open(url)[-1].tolist() == pretok.open("local")[-1].tolist()
    s3.client.delete_object(Bucket=s3.bucket, Key="out/train/shard-00001.npy")
    assert "shard-00001.npy: missing" in cli("verify", url, code=1).stdout
    cli(*job, f"output={url}", "format=raw", "max_tokens=1000", "--overwrite")
    assert {name for name in objects(s3, "out") if "train" in name} == {
        "train/shard-00000.bin",
        "train/shard-00000.index",
    }
    s3.client.put_object(Bucket=s3.bucket, Key="mine/notes.txt", Body=b"")
    assert "did not write" in cli(*job, f"output={s3.root}/mine", code=2).stderr
    assert "no such bucket" in cli(*job, "output=s3://mistyped/out", "--dry-run", code=2).stderr


def test_s3_output_stays_until_it_is_replaced(s3, in_process, small_tasks):
    url, texts = f"{s3.root}/out[1]", make_texts(600)
    config = {"shard_tokens": 9000, "work_dir": "work"}
    run(write("old.jsonl", jsonl(make_texts(900, seed=1))), url, format="arrow", **config)
    old = objects(s3, "out[1]")
    with pytest.raises(pretok.PretokError, match="line 601"):
        run(write("new.jsonl", jsonl(texts) + b"bad\n"), url, overwrite=True, **config)
    assert old.items() < objects(s3, "out[1]").items()
    with pytest.raises(pretok.ConfigError, match="would remove or replace"):
        run(f"{url}/train/shard-00000.arrow", url, overwrite=True, **config)
    s3.trouble = lambda method, path: 403 if method == "PUT" and "%5D/train/shard-00001.npy" in path else None
    with pytest.raises(pretok.PretokError, match="shard-00001"):
        run("new.jsonl", url, on_error="skip", **config)
    assert "manifest.json" not in objects(s3, "out[1]")
    s3.trouble = lambda *_: None
    run("new.jsonl", url, on_error="skip", **config)
    run("new.jsonl", "local", on_error="skip", **config)
    assert objects(s3, "out[1]") == contents("local", "**/*") and not os.listdir("work")


def test_ray(job):
    """The scenarios run in a network namespace of their own; scripts/loopback_ray.py says why."""
    scripts = Path(__file__).parents[1] / "scripts"
    scenarios = [sys.executable, "-m", "pytest", "-x", "-q", "-m", "", "-n", "0", "-p", "no:cacheprovider"]
    scenarios.append(Path(__file__).with_name("ray_scenarios.py"))
    cli(*job, "output=plain")
    cli(*job, "output=shuffled", "shuffle=true")
    write_recipe()
    path = os.pathsep.join(map(str, [scripts, Path(__file__).parent, Path(pretok.__file__).parents[1]]))
    environment = os.environ | {"PYTHONPATH": path, "JOB": " ".join(job), "JOB_FOLDER": os.getcwd()}
    subprocess.run(
        [sys.executable, scripts / "loopback_ray.py", *scenarios], env=environment, check=True, timeout=900
    )
