"""The trainers' own readers return our documents, and trainers get every token."""

import itertools
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import documents, jsonl, make_texts, run, write
from outputs import ROW, append, make, masked_documents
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
        tokenizer=MegatronTokenizer.from_pretrained(metadata_path={"library": "null-text"}, vocab_size=200_000),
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


@pytest.mark.parametrize("context", ["fork", "forkserver", "spawn"])
def test_a_dataloader_resumes_exactly(context):
    from torch.utils.data import DataLoader

    def take(loader, steps):
        batches = DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context=context)
        return [batch.inputs.tolist() for batch in itertools.islice(batches, steps)]

    run("in.jsonl", shard_tokens=5000)
    first, second = pretok.Loader("out", 16, 4), pretok.Loader("out", 16, 4)
    second.load_state_dict(first.state_dict(steps=7))
    assert take(first, 7) + take(second, 5) == [first[step].inputs.tolist() for step in range(12)]
    assert second.state_dict(steps=5)["position"] == 12 * 4
    for wrong in ({}, {"steps": 12}):
        with pytest.raises(pretok.ConfigError, match="steps"):
            second.state_dict(**wrong)


def test_a_dataloader_neither_skips_nor_replays_in_silence():
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = pretok.Loader(make("text"), ROW, 2, epochs=1)
    with pytest.raises(pretok.ConfigError, match="batch_size=None"):
        next(iter(DataLoader(loader, 8)))
    next(iter(loader))
    batches = StatefulDataLoader(loader, batch_size=None)
    list(itertools.islice(batches, 5))
    resumed = StatefulDataLoader(fresh := pretok.Loader("out", ROW, 2, epochs=1), batch_size=None)
    resumed.load_state_dict(batches.state_dict())
    assert next(iter(resumed)).inputs.tolist() == loader[5].inputs.tolist()
    with pytest.raises(pretok.ConfigError, match="resumed at step 5"):
        fresh.state_dict(steps=1)
    loader.load_state_dict(fresh.state_dict(steps=6))
    assert len(list(DataLoader(loader, None))) == len(fresh) - 6
    with pytest.raises(pretok.ConfigError, match="a second pass"):
        list(DataLoader(loader, None))


def test_workers_notice_a_later_load():
    from torch.utils.data import DataLoader

    loader = pretok.Loader(make("best_fit"), ROW, 2, epochs=1)
    batches = DataLoader(loader, None, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    assert [batch.cu_seqlens.numpy().tobytes() for batch in batches] == [
        batch.cu_seqlens.tobytes() for batch in loader
    ]
    loader.load_state_dict(loader.state_dict(steps=3))
    with pytest.raises(pretok.ConfigError, match="load it before making the DataLoader"):
        list(batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_resumes_exactly(workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def take(steps, state=None, batch_size=4):
        options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
        batches = StatefulDataLoader(pretok.Loader("out", ROW, batch_size, epochs=2), batch_size=None, **options)
        batches.load_state_dict(state or {})
        return [batch.inputs.tolist() for batch in itertools.islice(batches, steps)], batches.state_dict()

    make("chat")
    first, state = take(5)
    second, state = take(3, state)
    assert first + second + take(None, state)[0] == take(None)[0]
    with pytest.raises(pretok.ConfigError, match="another batch_size"):
        take(1, state, batch_size=2)
    append("out", "chat", 10, 1)
    with pytest.raises(pretok.ConfigError, match="after an append"):
        take(1, state)


def test_workers_that_iterate_keep_their_own_states():
    from torch.utils.data import IterableDataset, get_worker_info
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Stream(IterableDataset):
        def __init__(self):
            self.loader = pretok.Loader("out", ROW, world_size=2)
            self.state_dict, self.load_state_dict = self.loader.state_dict, self.loader.load_state_dict

        def __iter__(self):
            self.loader.rank = get_worker_info().id
            return iter(self.loader)

    def take(steps, state):
        batches = StatefulDataLoader(Stream(), batch_size=None, num_workers=2, multiprocessing_context="fork")
        batches.load_state_dict(state)
        return [batch.inputs[0].tolist() for batch in itertools.islice(batches, steps)], batches.state_dict()

    make("text")
    first, state = take(9, {})
    assert first + take(6, state)[0] == pretok.Loader("out", ROW, 15)[0].inputs.tolist()


@pytest.mark.parametrize(
    ("recipe", "kind"),
    [
        ("Trainer", "concatenate"),
        ("Trainer", "chat"),
        ("TRL", "best_fit"),
        ("TRL", "packed_chat"),
        ("Loader", "text"),
        ("Loader", "best_fit"),
        ("Loader", "chat"),
    ],
)
def test_every_token_reaches_the_model(load, recipe, kind):
    import datasets
    import transformers
    import trl

    corpus = pretok.open(make(kind, count=14, format="arrow", shard_tokens="1M"))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=corpus.vocab_size, **sizes))
    options = {"per_device_train_batch_size": 3, "num_train_epochs": 1, "save_strategy": "no", "use_cpu": True}
    rows, arguments = datasets.load_from_disk("out")["train"], transformers.TrainingArguments(**options)
    if recipe == "Trainer":
        trainer = transformers.Trainer(model, arguments, transformers.DataCollatorWithFlattening(), rows)
    elif recipe == "Loader":
        trainer = transformers.Trainer(model, arguments, train_dataset=pretok.Loader("out", ROW).dataset())
    else:
        export(load(corpus.manifest.tokenizer["name"]), Path("exported"), "hf")
        arguments = trl.SFTConfig(**options, dataset_kwargs={"skip_prepare_dataset": True})
        tokenizer = transformers.AutoTokenizer.from_pretrained("exported")
        tokenizer.pad_token_id = 0  # as the loader pads, and no text here has it
        trainer = trl.SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    seen, compute_loss = [], trainer.compute_loss
    trainer.compute_loss = lambda model, batch, **more: (
        seen.append(dict(batch)) or compute_loss(model, batch, **more)
    )
    assert 0 < trainer.train().training_loss < 20 and trainer.state.global_step == len(seen) > 1

    # Each stretch from a position of 0 is a document, a row or padding.
    ids, labels, positions = (
        np.concatenate([batch[name].ravel() for batch in seen]) for name in ("input_ids", "labels", "position_ids")
    )
    stretches = np.split(np.stack([ids, labels]), np.flatnonzero(positions == 0)[1:], axis=1)
    real = [stretch for stretch in stretches if stretch[0].any()]
    wanted = masked_documents("out")
    assert Counter(np.hstack(real)[0].tolist()) == Counter(id_ for ids, _ in wanted for id_ in ids)
    if kind in ("text", "concatenate"):
        assert np.count_nonzero(labels != -100) == corpus.num_tokens - -(-corpus.num_tokens // ROW)
    else:
        found = [(ids.tolist(), (labels != -100).tolist()) for ids, labels in real]
        assert sorted(found) == sorted((ids, [0, *mask[1:]]) for ids, mask in wanted)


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
