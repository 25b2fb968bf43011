"""Which files a folder or a glob stands for."""

import os
from pathlib import Path

import datasets
import pytest
from helpers import cli, decoded, run, write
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
