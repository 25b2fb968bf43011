"""Hugging Face tokenizers, beside the faster of gigatoken and fastokens."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pretok
from bench import inputs, peers
from bench.calls import each, fresh
from bench.jobs import differences
from bench.measuring import FAST_PEERS, fastest, peak_memory, timed

OPEN = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM3-3B", "EleutherAI/pythia-70m", "allenai/OLMo-2-0425-1B"]
MOST_BYTES = 40_000_000  # of each kind of text, for `encode_batch`


def models(bench):
    """Each model's name, its folder or id, its tokenizer.json, and the peers that take that file."""
    for model in bench.models:
        (file := bench.scratch / "tokenizer.json").write_bytes(pretok.load_tokenizer(model).backend.data)
        able = []
        for name in FAST_PEERS:
            try:
                getattr(peers, f"{name}_encoder")(file)
                able.append(name)
            except ValueError, RuntimeError:
                pass
        yield Path(model).name, model, file, able


def batches(bench):
    texts = {}
    for path in bench.corpus:
        arrays = [batch.column(0) for batch in inputs.batches([path])]
        texts[path.stem] = arrays[: -(-len(arrays) * MOST_BYTES // inputs.text_bytes(path))]
    for name, model, file, able in models(bench):
        makers = {"pretok": lambda model=model: fresh(model).encode_batch}
        makers |= {peer: lambda peer=peer, file=file: getattr(peers, f"{peer}_encoder")(file) for peer in able}
        for kind, arrays in texts.items():
            seconds = bench.medians(
                {who: lambda m=make, a=arrays: timed(each, m(), a) for who, make in makers.items()}
            )
            size = sum(array.nbytes for array in arrays)
            bench.report(f"`encode_batch`, {name}, {kind}", seconds["pretok"], *fastest(seconds, able), size)


def runs(bench):
    for name, model, file, able in models(bench):
        contenders = {
            "pretok": bench.run(f"tokenizer={model}", "bos=false"),
            "llama3": bench.run("tokenizer=llama3", output="preset"),
        }
        pools = {f"{peer} pool": bench.peer(peer, file) for peer in able}
        memory, seconds = peak_memory(contenders["pretok"]), bench.medians(contenders | pools)
        pool, theirs = fastest(seconds, pools)
        bench.report(f"`pretok run`, {name}", seconds["pretok"], pool, theirs)
        bench.report(f"`pretok run`, {name}", seconds["pretok"], "the `llama3` preset", seconds["llama3"])
        count = differences(bench, pool.split()[0], pretok.load_tokenizer(model))
        bench.note("its largest process; documents whose ids differ", f"{memory / 1e6:.0f} MB", pool, str(count))


def loading(bench):
    """In a new process, from the call to the first ids. The encoder is compiled already."""
    code = "import pretok.tokenizer.loading, sys, time; start = time.time();"
    code += "pretok.load_tokenizer(sys.argv[1]).encode('a'); print(time.time() - start)"
    cache = bench.scratch / "cache"

    def load(model):
        environment = os.environ | {"PRETOK_CACHE": str(cache)}
        return float(
            subprocess.check_output([sys.executable, "-c", code, model], env=environment, stderr=subprocess.DEVNULL)
        )

    load("gpt2")
    for model in bench.models:
        for path in [*cache.glob("t*"), *cache.glob("class*"), *cache.glob("nfc*")]:
            path.unlink()
        first = load(model)
        later = bench.medians({"later": lambda model=model: load(model)})["later"]
        bench.note(f"loading {Path(model).name}: the first time; later", f"{first:.1f} s; {later:.2f} s")
    shutil.rmtree(cache)
