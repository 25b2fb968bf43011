"""The trainers' own readers return our documents."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import documents, jsonl, make_texts, run, write
from test_tokenizers import TEXTS as REAL_TEXTS

import pretok
from pretok.tokenizer.export import export
from pretok.tokenizer.presets import PRESETS

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore::UserWarning")]
both_dtypes = pytest.mark.parametrize("tokenizer", ["gpt2", "llama3"])


@pytest.fixture(autouse=True)
def corpus(in_scratch_folder):
    write("in.jsonl", jsonl(make_texts(400)))


@both_dtypes
def test_megatron(tokenizer):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    from megatron.core.tokenizers import MegatronTokenizer

    manifest = run("in.jsonl", tokenizer=tokenizer, format="megatron", shard_tokens=9000)
    prefixes = [f"out/{shard['path'][:-4]}" for shard in manifest["splits"]["train"]["shards"]]
    readers = [IndexedDataset(prefix) for prefix in prefixes]  # Each unmaps its arrays when it is dropped.
    assert [ids.tolist() for reader in readers for ids in reader[:]] == documents()

    first, builder = readers[0], IndexedDatasetBuilder("theirs.bin", getattr(np, manifest["dtype"]))
    for ids in first[:]:
        builder.add_document(ids, [len(ids)])
    builder.finalize("theirs.idx")
    assert all(
        Path(f"theirs{end}").read_bytes() == Path(prefixes[0] + end).read_bytes() for end in (".bin", ".idx")
    )

    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=32,
        blend=([prefixes[0]], None),
        split="1,0,0",
        path_to_cache="cache",
        tokenizer=MegatronTokenizer.from_pretrained(metadata_path={"library": "null"}, vocab_size=200_000),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    dataset = BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()[0]
    stream = np.concatenate([first[number] for number in dataset.document_index])
    for sample, window in enumerate(dataset.shuffle_index):
        assert dataset[sample]["tokens"].tolist() == stream[32 * window : 32 * window + 32].tolist()
    assert len(dataset) > 200


@both_dtypes
def test_datatrove(tokenizer):
    import humanize
    from datatrove.utils.dataset import DatatroveFolderDataset

    manifest = run("in.jsonl", tokenizer=tokenizer, format="datatrove", shard_tokens=9000)
    size, expected, ours = np.dtype(manifest["dtype"]).itemsize, [], iter(documents())
    for shard in manifest["splits"]["train"]["shards"]:
        ids = [*itertools.chain(*itertools.islice(ours, shard["documents"]))]
        expected += [ids[start : start + 33] for start in range(0, len(ids) - 32, 33)]
        lines = [f"{PRESETS[tokenizer].rules.hub_id}|{size}", str(len(ids)), humanize.metric(len(ids), unit="T")]
        assert Path(f"out/{shard['path']}.metadata").read_text() == "\n".join(lines)
    dataset = DatatroveFolderDataset(os.path.abspath("out/train"), 32, token_size=size)
    assert [dataset[index]["input_ids"].tolist() for index in range(len(dataset))] == expected


@pytest.mark.parametrize("name", PRESETS)
def test_transformers_loads_the_export(load, name):
    from transformers import AutoTokenizer

    ours = load(name)
    export(ours, Path("exported"), "hf")
    theirs = AutoTokenizer.from_pretrained("exported")
    assert (len(theirs), theirs.eos_token_id) == (ours.vocab_size, ours.eos_id)
    for text in [*(text for text in REAL_TEXTS if "<|" not in text), "x \n  \ny\n  ", "1234567<br>         a"]:
        assert theirs(text).input_ids == ours.encode(text, bos=ours.rules.adds_bos).tolist()


@pytest.mark.parametrize(
    "model",
    ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m", "google-t5/t5-small"],
)
def test_hf_tokenizers_agree_with_transformers(model):
    from transformers import AutoTokenizer

    theirs, ours, texts = (
        AutoTokenizer.from_pretrained(model),
        pretok.load_tokenizer({"hf": model}),
        make_texts(100),
    )
    assert ours.encode_batch(texts).to_pylist() == theirs(texts, add_special_tokens=False).input_ids
    assert ours.eos_id == theirs.eos_token_id


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_dataloader_resumes_exactly(context):
    from torch.utils.data import DataLoader

    def take(loader, steps):
        batches = DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context=context)
        return [batch.inputs.tolist() for batch in itertools.islice(batches, steps)]

    run("in.jsonl", shard_tokens=5000)
    first, second = pretok.Loader("out", 16, 4), pretok.Loader("out", 16, 4)
    second.load_state_dict(first.state_dict(steps=7))
    assert take(first, 7) + take(second, 5) == [first[step].inputs.tolist() for step in range(12)]


def test_the_tiny_model_resumes_exactly():
    def losses(steps, checkpoint):
        script = Path(__file__).parents[1] / "scripts/train_tiny.py"
        arguments = [sys.executable, script, "out", f"--steps={steps}", f"--checkpoint={checkpoint}"]
        return [float(line.split()[-1]) for line in subprocess.check_output(arguments, text=True).splitlines()]

    run("in.jsonl")
    unbroken = losses(24, "a.pt")
    assert losses(13, "b.pt") + losses(24, "b.pt") == unbroken and unbroken[-1] < unbroken[0] - 0.5


@pytest.mark.heavy
def test_offsets_past_4_gib(load):
    from datatrove.utils.dataset import DatatroveFolderDataset
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    write("big.txt", "a1" * 11_000_000)  # an id for each byte
    write("last.txt", "the last document")
    run(["big.txt"] * 50 + ["last.txt"], tokenizer="llama3", format="megatron", shard_tokens="2B")
    last = load("llama3").encode("the last document", bos=True, eos=True).tolist()
    assert Path("out/train/shard-00000.bin").stat().st_size > 1 << 32
    reader = IndexedDataset("out/train/shard-00000")
    assert reader[50].tolist() == pretok.open("out")[50].tolist() == last
    for format in ("datatrove", "arrow"):
        pretok.convert("out", "other", format=format, overwrite=True)
        assert pretok.open("other")[50].tolist() == last
        if format == "datatrove":
            windows = DatatroveFolderDataset("other/train", 4, token_size=4)
            assert windows[len(windows) - 1]["input_ids"].tolist() == last
    for folder in ("out", "other"):
        shutil.rmtree(folder)
