"""The line that a run prints goes through a real shell, and the trainer then reads the right data."""

import argparse
import glob
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import documents, jsonl, make_texts, run, write

from pretok.cli.reports import summary
from pretok.fs.cache import cache_folder
from pretok.fs.folders import folder_at
from pretok.jobs.verify import file_problems
from pretok.shards.manifest import read_manifest

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.filterwarnings("ignore::UserWarning")]
AWKWARD = "my 'new' \"data\" $5 `x` \\ é"
FOLDERS = [AWKWARD, "~/out", "-out", "no\xa0break\ttab"]
any_folder = pytest.mark.parametrize("folder", [*FOLDERS, "a[1]*?"])


@pytest.fixture(autouse=True)
def corpus(in_scratch_folder, load, monkeypatch, tmp_path):
    monkeypatch.setenv("PRETOK_CACHE", str(cache_folder()))
    load("gpt2")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("in.jsonl", jsonl(make_texts(200)))


def printed(folder, start):
    """The rest of the line that has these words."""
    return summary(folder_at(folder), read_manifest(folder_at(folder)), 1.0).split(start)[1].split("\n")[0]


def through_a_shell(line):
    return os.fsdecode(subprocess.check_output(["bash", "-ec", f"printf '%s\\0' {line}"])).split("\0")[:-1]


def megatron_datasets(folder, samples):
    """As Megatron's pretrain_gpt.py builds them from its arguments."""
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list
    from megatron.core.tokenizers import MegatronTokenizer

    parser = argparse.ArgumentParser()
    parser.add_argument("--split")
    for flag in ("--data-path", "--train-data-path", "--valid-data-path"):
        parser.add_argument(flag, nargs="*")
    given = parser.parse_args(through_a_shell(printed(folder, "For Megatron: ")))
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=32,
        blend=get_blend_from_list(given.data_path),
        blend_per_split=[*map(get_blend_from_list, (given.train_data_path, given.valid_data_path, None))],
        split=given.split,
        tokenizer=MegatronTokenizer.from_pretrained(metadata_path={"library": "null-text"}, vocab_size=200_000),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [samples, 20, 20], lambda: True, config).build()


@pytest.mark.trainers
@any_folder
@pytest.mark.parametrize(("shard_tokens", "validation"), [("1M", 0), (900, 0), (900, 0.2)])
def test_megatron(folder, shard_tokens, validation):
    manifest = run("in.jsonl", folder, format="megatron", shard_tokens=shard_tokens, validation=validation)
    train, valid, _ = megatron_datasets(folder, 1000)
    assert len(train) >= 1000 and (len(valid) >= 20 if validation else valid is None)
    assert all(len(train[sample]["tokens"]) == 32 for sample in range(len(train)))
    if len(shards := manifest["splits"]["train"]["shards"]) > 1:
        tokens = np.array([shard["tokens"] for shard in shards])
        assert np.bincount(train.dataset_index) == pytest.approx(tokens / tokens.sum() * len(train), abs=2)
    assert not list(
        file_problems(folder_at(folder), read_manifest(folder_at(folder)))
    )  # Megatron left its cache there.


@pytest.mark.trainers
@pytest.mark.parametrize("samples", [10, 1000, 100_000])
def test_megatron_with_a_last_shard_shorter_than_a_sequence(samples):
    write("in.jsonl", jsonl(["a " * 998] * 3 + ["end"]))
    assert run("in.jsonl", format="megatron", shard_tokens=1000)["splits"]["train"]["shards"][-1]["tokens"] == 2
    assert len(megatron_datasets("out", samples)[0]) >= samples


@pytest.mark.trainers
def test_megatron_with_thousands_of_shards():
    write("in.jsonl", jsonl(make_texts(2000, words=3)))
    run("in.jsonl", AWKWARD, format="megatron", shard_tokens=1)
    arguments = through_a_shell(printed(AWKWARD, "\npretok "))
    subprocess.run([sys.executable, "-m", "pretok", *arguments], check=True)
    assert documents(arguments[2]) == documents(AWKWARD)
    assert len(megatron_datasets(arguments[2], 1000)[0]) >= 1000


@any_folder
@pytest.mark.parametrize(
    ("tokenizer", "trainer", "flags"),
    [("gpt2", "llm.c", ["-i", "-j"]), ("llama3", "llm.c's train_llama3.py", ["--input_bin", "--input_val_bin"])],
)
def test_llmc(folder, tokenizer, trainer, flags):
    manifest = run("in.jsonl", folder, format="llmc", tokenizer=tokenizer, shard_tokens=5000, validation=0.2)
    words = through_a_shell(printed(folder, f"For {trainer}: "))
    assert words[::2] == flags
    for pattern, split in zip(words[1::2], manifest["splits"].values(), strict=True):
        expected = [Path(folder_at(folder).path(shard["path"])) for shard in split["shards"]]
        assert [Path(path).absolute() for path in sorted(glob.glob(pattern))] == expected


@pytest.mark.trainers
@pytest.mark.parametrize("folder", FOLDERS)  # Its reader takes any folder's name for a glob.
def test_datatrove(folder):
    from datatrove.utils.dataset import DatatroveFolderDataset

    run("in.jsonl", folder, format="datatrove", tokenizer="llama3")
    arguments = printed(folder, "DatatroveFolderDataset").replace("...", "4")
    dataset = eval("reader" + arguments, {"reader": DatatroveFolderDataset})
    assert dataset[0]["input_ids"].tolist() == documents(folder)[0][:5]


@any_folder
def test_python_lines(folder):
    import datasets

    run("in.jsonl", folder, format="raw")
    expected = documents(folder)
    assert np.array_equal(eval("np.memmap" + printed(folder, "np.memmap")), np.concatenate(expected))
    run("in.jsonl", folder, format="arrow", overwrite=True)
    rows = eval("load" + printed(folder, "datasets.load_from_disk"), {"load": datasets.load_from_disk})
    assert list(rows["input_ids"]) == expected

    rows.map(lambda row: {"length": len(row["input_ids"])})
    assert list(Path(folder).expanduser().glob("train/cache-*.arrow"))
    assert not list(file_problems(folder_at(folder), read_manifest(folder_at(folder))))
