"""Which files a folder or a glob stands for."""

import gzip
import os
from pathlib import Path

import datasets
import pytest
from helpers import cli, decoded, jsonl, run, write, write_parquet
from test_sources import saved_to_disk

from pretok import ConfigError, PretokError

pytestmark = pytest.mark.usefixtures("in_process", "small_tasks")


def test_folders_and_globs(caplog):
    for name in [
        "b/10.txt",
        "b/9.txt",
        "a2.txt",
        "a10.txt",
        "README.txt",
        ".hidden.txt",
        ".git/x.txt",
        "notes.pdf",
    ]:
        write(f"in [x]/{name}", name)
    write("in [x]/dataset_info.json", "{}")
    os.symlink(".", "in [x]/loop")
    expected = ["a2.txt", "a10.txt", "b/9.txt", "b/10.txt"]
    for output in ("in [x]/out", "in [x]/out2"):
        run("in [x]", output, format="arrow")
        assert decoded(output) == expected
    os.unlink("in [x]/loop")
    run(["in [x]/b/*", "in [x]/**", "in [x]/README.txt"])
    assert decoded() == [*expected[2:], *expected, "README.txt"]
    assert "notes.pdf" in cli("run", "input=in [x]", "tokenizer=gpt2", "output=again", "--quiet").stderr


def test_saved_datasets_are_whole_and_unambiguous():
    saved_to_disk(lambda dataset: datasets.DatasetDict(train=dataset, test=dataset))
    with pytest.raises(ConfigError, match="choose from saved/train, saved/test"):
        run("saved")
    next(Path("saved/train").glob("data-00001*")).unlink()
    with pytest.raises(PretokError, match=r"data-00001.* is missing"):
        run("saved/train")


def test_a_file_that_may_be_data_is_not_passed_over_in_silence(capsys):
    for name in ("a.txt", "notice.txt", "README.md"):
        write(f"in/{name}", name)
    run("in")
    assert decoded() == ["a.txt"] and capsys.readouterr().err.endswith(": in/notice.txt\n")


def named_files(*names):
    return [write(f"in/{name}", f"in/{name}") for name in names]


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("data/train-00000-of-00001.txt", "data/test-00000-of-00001.txt"),
        ("train-00000-of-00001.txt", "unsupervised-00000-of-00001.txt"),
        ("wiki.train.txt", "wiki.valid.txt"),
        ("Training_set/a.txt", "dev/a.txt"),
        ("train/lib/test/a.txt", "test/lib/train/a.txt"),
        ("training_data/train1.txt", "training_data/eval1.txt"),
        ("split=train/a.txt", "split=test/a.txt"),
        ("train.txt", "val/a.txt"),
    ],
)
def test_train_beside_another_split(train, other):
    both = named_files(train, other)
    for path in ("in", "in/**/*.txt"):
        with pytest.raises(ConfigError, match=r"several splits(.|\n)*input.split=train"):
            run(path)
    run({"path": "in", "split": "train"})
    assert decoded() == both[:1]
    run({"path": "in", "split": "all"}, "all")
    assert sorted(decoded("all")) == sorted(both)


@pytest.mark.parametrize(
    "names",
    [
        ("a.txt", "test/b.txt"),
        ("contest.txt", "trains.txt"),
        ("train/a.txt", "train/test/b.txt"),
        ("dev.txt", "test.txt"),
        ("the great train robbery.txt", "the turing test.txt"),
        ("r1/train.py", "r2/tests/test_x.py"),
        ("r1/data.py", "r1/model.py", "r1/test.py", "r1/train.py", "r2/main.py"),
        ("train_a-00000-of-00001.txt", "train_b-00000-of-00001.txt"),
    ],
)
def test_names_that_do_not_set_train_against_another_split(names):
    expected = named_files(*names)
    run({"path": "in", "type": "text"})
    assert decoded() == expected


def test_choosing_a_split(capsys):
    named_files("train.txt", "dev.txt", "extra.txt")
    run({"path": "in", "split": "validation"})
    assert decoded() == ["in/dev.txt"] and "in/extra.txt" in capsys.readouterr().err
    for path, split in [("in", "test"), ("in/dev.txt", "train"), ("in/extra.txt", "test")]:
        with pytest.raises(ConfigError, match=f"show the split '{split}'"):
            run({"path": path, "split": split}, "other")
    saved_to_disk(lambda dataset: datasets.DatasetDict(a=dataset, b=dataset.select([1])))
    assert run({"path": "saved", "split": "b"}, "b")["counts"]["read"] == 1


def test_a_shard_shows_its_whole_prefix():
    named_files(*(f"{split}-00000-of-00001.txt" for split in ("train_sft", "train_gen", "test_sft")))
    for split in (None, "train"):
        with pytest.raises(ConfigError, match=r"test_sft .*train_gen .*train_sft "):
            run({"path": "in", "split": split})
    run({"path": "in", "split": "train_sft"})
    assert decoded() == ["in/train_sft-00000-of-00001.txt"]


@pytest.mark.parametrize("names", [("a/news_train", "b/wiki_test"), ("a/train", "a/test", *"bcdef")])
def test_files_of_records_are_splits_on_less_evidence(names):
    for name in names:
        write(f"in/{name}.jsonl", jsonl("a"))
    with pytest.raises(ConfigError, match="`all` to read every file"):
        run("in")


@pytest.mark.parametrize(
    "names", [("the great train robbery", "the turing test", "emma"), ("train", "test", "emma", "ulysses")]
)
def test_a_split_does_not_drop_most_of_a_corpus(names):
    named_files(*(f"{name}.txt" for name in names))
    with pytest.raises(ConfigError, match=r"would leave out .* such as in/emma\.txt"):
        run({"path": "in", "split": "train"})


def test_hard_links_are_files_of_their_own():
    os.link(write("in/a.txt", "a"), "in/b.txt")
    run("in")
    assert decoded() == ["a", "a"]


@pytest.mark.parametrize("twin", ["00.json.gz", "00.parquet", "00.txt"])
def test_names_that_differ_only_in_type(twin):
    write("in/00.jsonl", jsonl("a"))
    write(f"in/{twin}", "")
    with pytest.raises(ConfigError, match=r"may hold the same.*use a glob"):
        run("in")
    run("in/*.jsonl")
    assert decoded() == ["a"]


def test_datasets_get_the_checks_of_a_folder():
    write("lake/_delta_log/0.json", "{}")
    write_parquet("lake/a.parquet", ["a"])
    write("twins/00.jsonl.gz", gzip.compress(jsonl("a")))
    for name in ("twins/00", "splits/train", "splits/test", "links/2024/a"):
        write(f"{name}.jsonl", jsonl("a"))
    os.symlink("links", "linked")
    os.symlink("a.jsonl", "links/2024/b.jsonl")
    for dataset, files, message in [
        ("lake", None, "Delta Lake"),
        ("parquet", "lake/*.parquet", "Delta Lake"),
        ("twins", None, "may hold the same"),
        ("json", "splits/*.jsonl", "several splits"),
        ("json", "links/*/*.jsonl", "several links"),
        ("json", ["twins/00.jsonl", "twnis/*.jsonl"], r"nothing matches twnis/\*"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run({"dataset": dataset, "data_files": files})
    write("twins/README.md", "---\nconfigs: [{config_name: default, data_files: '00.*'}]\n---\n")
    listed = {"dataset": "json", "data_files": ["splits/train.jsonl", "splits/test.jsonl"]}
    run([listed, {"dataset": "twins"}, {"dataset": "splits"}, {"dataset": "linked", "data_files": "2024/a*"}])
    assert decoded() == ["a"] * 6


@pytest.mark.parametrize("path", ["in", "in/**", "in/**/*.txt", "in/*/*.txt", "in/**/**/?.txt"])
def test_links_do_not_repeat_a_file(path):
    expected = named_files("2024/a.txt", "2025/b.txt")
    for target, link in [(".", "self"), (".", "again"), ("2025", "0latest"), ("a.txt", "2024/0.txt")]:
        os.symlink(target, f"in/{link}")
    assert [file["name"] for file in run(path)["inputs"][0]["files"]] == expected == decoded()


def test_a_file_beside_its_compressed_copy():
    write("in/00.txt", "a")
    write("in/00.txt.gz", gzip.compress(b"a"))
    with pytest.raises(ConfigError, match=r"in/00\.txt and in/00\.txt\.gz may hold the same"):
        run("in")
    run("in/*.gz")
    assert decoded() == ["a"]


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Delta Lake", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_tables_are_refused(kind, mark):
    write(f"lake/t/{mark}", "{}")
    name = write_parquet("lake/t/data/a.parquet", ["a"])
    for path in ("lake", "lake/t", "lake/t/data", "lake/**/*.parquet", "lake/t/data/*"):
        with pytest.raises(ConfigError, match=f"lake/t is a table of {kind}"):
            run(path)
    run(name)
    assert decoded() == ["a"]
