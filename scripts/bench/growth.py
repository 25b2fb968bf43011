"""How time, memory and disk grow with the input, and how well the dry run foresees a job."""

import contextlib
import re
import shutil
import subprocess
import threading

import pyarrow as pa

import pretok
from bench import inputs
from bench.measuring import PRETOK, peak_memory


def disk_in_use(folder):
    total = 0
    for path in folder.glob("*/*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total


def watched(bench, paths, *settings):
    """One run's time, its largest process, and the most disk that it used beyond its output."""
    run, out = (
        bench.run(f"input=[{', '.join(map(str, paths))}]", *settings, output="grown"),
        bench.scratch / "grown",
    )
    seconds, disk, ended = [], [0], threading.Event()

    def watch():
        while not ended.wait(0.1):
            disk.append(disk_in_use(out))

    (watcher := threading.Thread(target=watch)).start()
    memory = peak_memory(lambda: seconds.append(run()))
    ended.set()
    watcher.join()
    spare = max(0, max(disk) - disk_in_use(out))
    shutil.rmtree(out)
    return f"{seconds[0]:.1f} s, {memory / 1e6:.0f} MB, {spare / 1e9:.1f} GB"


def growth(bench):
    def one_document(name, text):
        return [inputs.write(bench.scratch / f"{name}.jsonl", pa.table({"text": [text]}))]

    text = "".join(inputs.head(bench.corpus, 110_000_000))
    tiny = [inputs.tiny_documents(bench, "parquet")[0]]
    cases = {
        "the corpus": (bench.corpus, bench.corpus * 10),
        "10 million tiny documents": (tiny, tiny * 10),
        "a document of 10 MB": [one_document(f"text{n}", text[: n * 10**7]) for n in (1, 10)],
        "10 million spaces": [one_document(f"spaces{n}", " " * n * 10**7) for n in (1, 10)],
        "10 million letters": [one_document(f"letters{n}", "a" * n * 10**7) for n in (1, 10)],
    }
    for what, (small, large) in cases.items():
        bench.note(what, watched(bench, small), "ten times that", watched(bench, large))
    shuffled = [watched(bench, bench.corpus * times, "shuffle=true") for times in (1, 10)]
    bench.note("the corpus, shuffled", shuffled[0], "ten times that", shuffled[1])


def dry_run(bench):
    for name, paths in {**{path.stem: [path] for path in bench.corpus}, "all": bench.corpus}.items():
        source, out = f"input=[{', '.join(map(str, paths))}]", bench.scratch / "out"
        seconds = bench.run(source)()
        command = [
            PRETOK,
            "run",
            "--dry-run",
            "--overwrite",
            "-q",
            source,
            "tokenizer=cl100k_base",
            f"output={out}",
        ]
        said = dict(re.findall(r"(?m)^(tokens|time) +(\S+)", subprocess.check_output(command, text=True)))
        tokens, expected = pretok.open(out).num_tokens, int(said["tokens"].replace(",", ""))
        guess, truth = f"{expected:,} tokens, {said['time']} s", f"{tokens:,} tokens, {seconds:.1f} s"
        bench.note(f"`--dry-run`, {name}", guess, "the run", truth, f"{expected / tokens - 1:+.1%}")
