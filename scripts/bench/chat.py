"""Conversations, by a preset's built-in format and by a model's chat template."""

import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np

import pretok
from bench import inputs
from bench.calls import each, fresh
from bench.measuring import peak_memory, timed
from pretok.config import ChatConfig

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER_SHARE = 10  # The peer gets a tenth of the conversations, as it would take minutes.
# As TRL prepares data. It is timed from within, so its imports and its loading do not count.
PEER = """
import os, sys, time
os.environ["TOKENIZERS_PARALLELISM"] = "false"
import datasets, transformers
datasets.disable_progress_bars()
model, path, workers, cache = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(model)
dataset = datasets.load_dataset("parquet", data_files=path, split="train", cache_dir=cache)
start = time.perf_counter()
dataset.map(
    lambda rows: {"input_ids": tokenizer.apply_chat_template(rows["messages"])["input_ids"]},
    batched=True, remove_columns="messages", num_proc=int(workers), load_from_cache_file=False,
)
print(time.perf_counter() - start)
"""


def templates(bench):
    """For each of the models that has a chat template. The peer makes no masks: few templates let it."""
    table = inputs.conversations(bench)
    path = inputs.write(bench.scratch / "chat.parquet", table)
    part = inputs.write(bench.scratch / "part.parquet", table[: len(table) // PEER_SHARE])
    for model in filter(has_template, [SMOL, *bench.models]):
        command = [sys.executable, "-c", PEER, model, part, bench.workers, bench.scratch / "datasets"]

        def ours(path, model=model):
            return bench.run(f"input={path}", f"tokenizer={model}", "chat=true", "format=arrow")

        def theirs(command=command):
            return PEER_SHARE * float(subprocess.check_output(list(map(str, command))))

        ours(part)()  # Builds the tokenizer's tables, if that is still to do.
        seconds, name = (
            bench.medians({"ours": ours(path), "theirs": theirs}, min(3, bench.repeats)),
            Path(model).name,
        )
        bench.report(f"{len(table):,} conversations, {name}", seconds["ours"], "`datasets.map`", seconds["theirs"])
        small, large = (
            f"{peak_memory(ours(each)) / 1e6:.0f} MB" for each in (path, f"[{', '.join([str(path)] * 10)}]")
        )
        bench.note(f"memory for those, {name}", small, "ten times that", large)


def has_template(model):
    try:
        return pretok.load_tokenizer(model).chat_template(ChatConfig())
    except pretok.ConfigError:
        return None


def presets(bench):
    table, tokenizer = inputs.conversations(bench), fresh("llama3")
    paths = [inputs.write(bench.scratch / f"chat.{suffix}", table) for suffix in ("jsonl", "parquet")]
    encode = tokenizer.backend.encoding.encode_ordinary

    def plain(messages):
        ids, mask = [128000], [0]
        for message in messages:
            turn = [
                128006,
                *encode(message["role"]),
                128007,
                *encode("\n\n"),
                *encode(message["content"].strip()),
                128009,
            ]
            ids += turn
            mask += [message["role"] == "assistant"] * len(turn)
        return np.array([*ids, 128001], np.uint32), np.array([*mask, 0], np.uint8)

    def loop():
        with open(paths[0], "rb") as lines:
            return timed(each, lambda line: plain(msgspec.json.decode(line)["messages"]), lines)

    some = table[:5000].column(0).to_pylist()
    assert all(map(np.array_equal, plain(some[0]), tokenizer.encode_chat(some[0])))
    contenders = {
        path.suffix: bench.run(f"input={path}", "tokenizer=llama3", "chat=true", "workers=1") for path in paths
    }
    contenders |= {
        "loop": loop,
        "one": lambda: timed(each, fresh("llama3").encode_chat, some),
        "plain": lambda: timed(each, plain, some),
    }
    seconds = bench.medians(contenders, min(3, bench.repeats))
    for path in paths:
        bench.report(
            f"chat from `{path.suffix}`, one worker", seconds[path.suffix], "a tiktoken loop", seconds["loop"]
        )
    bench.report(
        "`encode_chat`, six messages", seconds["one"] / len(some), "a tiktoken loop", seconds["plain"] / len(some)
    )
