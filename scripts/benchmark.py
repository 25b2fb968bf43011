"""Times pretok beside its peers, and prints a Markdown table. docs/performance.md has the method.

python scripts/benchmark.py CORPUS_FOLDER [SECTION]...
"""

import argparse
import tempfile
from pathlib import Path

from bench import calls, chat, growth, jobs, loading, models, recipes, scaling
from bench.measuring import Bench

SECTIONS = {
    "main": jobs.main_job,
    "corpora": jobs.corpora,
    "presets": jobs.presets,
    "inputs": jobs.file_types,
    "zstd": jobs.compressed_json,
    "single": jobs.single_files,
    "small": jobs.small_things,
    "outputs": jobs.outputs,
    "fields": recipes.fields,
    "mixing": recipes.mixing,
    "merging": recipes.merging,
    "packing": recipes.packing,
    "trl": recipes.packing_beside_trl,
    "model-batches": models.batches,
    "model-runs": models.runs,
    "model-loading": models.loading,
    "chat": chat.presets,
    "templates": chat.templates,
    "batches": calls.batches,
    "strings": calls.strings,
    "reading": calls.reading,
    "loader": loading.local,
    "remote-loader": loading.remote,
    "tools": jobs.tools,
    "start": jobs.start_up,
    "growth": growth.growth,
    "estimates": growth.dry_run,
    "workers": scaling.many_workers,
    "driver": scaling.million_tasks,
    "ray": jobs.ray,
}


def chart(rows):
    """The main job's times as an SVG bar chart."""
    title, _, ours, _ = rows[0]
    times = {"pretok": ours} | {peer: theirs for what, peer, _, theirs in rows if what == title}
    shapes = [f'<text x="16" y="26" font-weight="bold">{title.replace("`", "")}: seconds, fewer is better</text>']
    for number, (name, seconds) in enumerate(sorted(times.items(), key=lambda item: item[1])):
        top, width = 44 + 30 * number, 400 * seconds / max(times.values())
        colour = "#0b6bcb" if name == "pretok" else "#a9b1ba"
        shapes.append(f'<text x="160" y="{top + 15}" text-anchor="end">{name}</text>')
        shapes.append(f'<rect x="170" y="{top}" width="{width:.1f}" height="20" fill="{colour}"/>')
        shapes.append(f'<text x="{176 + width:.1f}" y="{top + 15}">{seconds:.1f}</text>')
    size = f'width="630" height="{52 + 30 * len(times)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of Parquet files with a `text` column")
    parser.add_argument("sections", nargs="*", help=f"from {', '.join(SECTIONS)}; by default all but ray")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--models", nargs="+", default=models.OPEN, help="Hugging Face tokenizers: folders or Hub ids"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write the first section's times here, as SVG")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if not (corpus := sorted(options.corpus.resolve().glob("*.parquet"))):
        parser.error(f"no Parquet files in {options.corpus}")
    print("| Job | pretok | Beside | Its figure | Ratio |\n|---|---|---|---|---|")
    # Beside the corpus, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=options.corpus.resolve().parent) as scratch:
        bench = Bench(corpus, Path(scratch), options.workers, options.repeats, options.models)
        bench.run("max_tokens=1M", f"input={corpus[0]}")()  # Compiles, if that is still to do.
        for name in options.sections or list(SECTIONS)[:-1]:
            SECTIONS[name](bench)
    if options.chart:
        options.chart.write_text(chart(bench.rows), "utf-8")


if __name__ == "__main__":
    main()
