"""What a recipe's keys cost: weights, `where`, `text`, `keep` and `pack`, and merging."""

import itertools
import shutil

import numpy as np
import psutil
import pyarrow as pa

import pretok
from bench import inputs
from bench.calls import each
from bench.measuring import PRETOK, peak_memory, timed
from pretok.documents import Documents, offsets_of, steps
from pretok.pipeline.work.pieces import MAPPED_TOKENS
from pretok.shards.packing import pack


def with_fields(bench, suffix):
    """The corpus as 8 files whose records have fields like those of a web crawl."""
    table = pa.Table.from_batches(inputs.batches(bench.corpus))
    numbers = range(len(table))
    columns = {
        "id": [f"<urn:uuid:{n * 0x9E3779B97F4A7C15:032x}>" for n in numbers],
        "url": [f"https://example.org/{n % 9973}/pages/{n}.html" for n in numbers],
        "title": [f"Page {n}" for n in numbers],
        "score": np.random.default_rng(0).uniform(0, 5, len(table)),
    }
    return inputs.as_type(bench, suffix, table=pa.table({"text": table["text"], **columns}))


def fields(bench):
    variants = {
        "`where`": "input.where=score >= 0.05",
        "`text`": r"input.text={title}\n\n{text}",
        "`keep`": "input.keep=[id, url]",
    }
    for suffix in ("parquet", "jsonl"):
        plain = f"input={(folder := with_fields(bench, suffix))}"
        seconds = bench.medians(
            {"": bench.run(plain)} | {what: bench.run(plain, key) for what, key in variants.items()}
        )
        for what in variants:
            bench.report(f"{what}, on `.{suffix}`", seconds[what], "without it", seconds[""])
        shutil.rmtree(folder)


def sizes(bench):
    """Each file's tokens."""
    bench.run()()
    return [source.tokens for source in pretok.open(bench.scratch / "out").manifest.sources]


def mix(bench, tokens, times=1):
    """Settings that take nearly all of each file, which is listed so many times."""
    sources = (f"{{path: {path}, weight: {size}}}" for path, size in zip(bench.corpus, tokens, strict=True))
    return f"input=[{', '.join([*sources] * times)}]", f"max_tokens={sum(tokens) * times * 999 // 1000}"


def bytes_read(measure):
    """By all the processes that a contender starts: Linux adds a child's count to its parent's."""
    before = psutil.Process().io_counters().read_chars
    measure()
    return psutil.Process().io_counters().read_chars - before


def mixing(bench):
    tokens = sizes(bench)
    seconds = bench.medians({"mix": bench.run(*mix(bench, tokens)), "plain": bench.run("shuffle=true")})
    bench.report("a weighted mix", seconds["mix"], "a shuffled run", seconds["plain"])
    one_line = inputs.write(bench.scratch / "one.jsonl", pa.table({"text": ["a"]}))
    starting = bytes_read(bench.run(f"input={one_line}"))
    for suffix in ("parquet", "jsonl"):
        folder = inputs.as_type(bench, suffix)
        read = bytes_read(bench.run(f"input={folder}", "input.weight=1", f"max_tokens={sum(tokens) // 100}"))
        size = sum(path.stat().st_size for path in folder.iterdir())
        bench.note(f"read to take 1% of `.{suffix}` files", f"{(read - starting) / size:.1%}")
        shutil.rmtree(folder)
    for times in (1, 10):
        memory = peak_memory(bench.run(*mix(bench, tokens, times), "input.keep=true", "pack=4096"))
        bench.note(
            f"largest process: mix, `keep` and `pack`, {times * sum(tokens) / 1e6:,.0f}M tokens",
            f"{memory / 1e6:.0f} MB",
        )


def merging(bench):
    parts, new = [bench.scratch / path.stem for path in bench.corpus], bench.scratch / "new"
    for path in bench.corpus:
        bench.run(f"input={path}", output=path.stem)()
    for times in (1, 4):
        copies = "".join(f"cp -r {part} {new}/{number} && " for number, part in enumerate(parts * times))
        listed = f"input=[{', '.join(map(str, parts * times))}]"
        contenders = {
            "copy": bench.process("sh", "-c", f"mkdir {new} && {copies} sync {new}/*/train/*", output=new),
            "merge": bench.process(
                PRETOK, "run", "-q", listed, f"output={new}", f"workers={bench.workers}", output=new
            ),
        }
        seconds = bench.medians(contenders)
        size = times * sum(path.stat().st_size for part in parts for path in part.glob("*/*"))
        bench.report(
            f"merging {size / 1e9:.1f} GB of outputs", seconds["merge"], "`cp` and `sync`", seconds["copy"], size
        )
    for folder in (*parts, new):
        shutil.rmtree(folder)


def packing(bench):
    settings = {"best fit": ["pack=4096"], "concatenate": ["pack={length: 4096, method: concatenate}"], "": []}
    for shuffle, more in {"": [], ", shuffled": ["shuffle=true"]}.items():
        seconds = bench.medians({what: bench.run(*keys, *more) for what, keys in settings.items()})
        for what in filter(None, settings):
            bench.report(f"`pack`, {what}{shuffle}", seconds[what], "without it", seconds[""])
    bench.run("pack=4096")()
    split = pretok.open(bench.scratch / "out").manifest.splits["train"]
    bench.note("how full best fit makes the rows", f"{split.tokens / split.rows / 4096:.2%}")


def packing_beside_trl(bench):
    """Both pack by best fit, and neither drops a token.

    In memory, TRL collects its rows, and pretok hands them on as it would to a writer. On disk, TRL does not sync.
    """
    import datasets
    from trl import pack_dataset

    datasets.disable_progress_bars()
    bench.run("format=arrow")()
    out, new = bench.scratch / "out", bench.scratch / "new"

    def theirs(dataset):
        seconds = timed(pack_dataset, dataset, 4096, "bfd_split", {"load_from_cache_file": False})
        dataset.cleanup_cache_files()
        return seconds

    # The corpus's tokens, cut to the lengths of web pages, in batches of the size that a run has.
    ids = np.concatenate([chunk.ids for chunk in itertools.islice(pretok.open(out).chunks(), 50)])
    offsets = offsets_of(np.random.default_rng(0).lognormal(np.log(400), 1, len(ids) // 400).astype(int) + 1)
    pages = Documents(ids, offsets[offsets <= len(ids)])
    batches = [pages[first:last] for first, last in steps(pages.offsets, MAPPED_TOKENS)]
    table = pa.table({"input_ids": pages.to_arrow().cast(pa.list_(pa.uint32()))})
    convert = [PRETOK, "convert", "-q", out, new, "pack=4096", f"workers={bench.workers}"]
    pairs = {
        f"packing {len(pages):,} web-like documents in memory, on one core": (
            lambda: timed(each, len, pack(batches, 4096, "best_fit", None)),
            lambda: theirs(datasets.Dataset(table, fingerprint="pages")),
        ),
        "`pretok convert` with `pack`": (
            bench.process(*convert, output=new),
            lambda: theirs(datasets.load_from_disk(out)["train"]),
        ),
    }
    for what, pair in pairs.items():
        seconds = bench.medians(dict(enumerate(pair)))
        bench.report(what, seconds[0], "TRL's `pack_dataset`", seconds[1])
    shutil.rmtree(new)
