"""Which files a folder or a glob stands for."""

import gzip
import os
from pathlib import Path

import datasets
import pytest
from helpers import cli, decoded, run, write, write_parquet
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
    ],
)
def test_names_that_do_not_set_train_against_another_split(names):
    expected = named_files(*names)
    run("in")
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


@pytest.mark.parametrize("path", ["in", "in/**", "in/**/*.txt", "in/*/*.txt", "in/**/**/?.txt"])
def test_links_do_not_repeat_a_file(path):
    expected = named_files("2024/a.txt", "2025/b.txt")
    for target, link in [(".", "self"), (".", "again"), ("2025", "0latest"), ("a.txt", "2024/0.txt")]:
        os.symlink(target, f"in/{link}")
    os.link("in/2024/a.txt", "in/2025/c.txt")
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
