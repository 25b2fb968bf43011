"""What the commands print. Whatever comes from a file or a user is escaped first."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from pretok.documents import LOSS_MASK, Documents
from pretok.errors import printable
from pretok.fs.folders import Folder, LocalFolder
from pretok.shards import formats
from pretok.shards.manifest import SKIPPED, Manifest, SourceCounts
from pretok.units import duration, metric, plural

if TYPE_CHECKING:
    from pretok.jobs.estimate import Estimate
    from pretok.tokenizer.api import Tokenizer

COLOURS = (153, 223, 157, 218, 189, 229)  # pale backgrounds
SHOWN_TOKENS = 500  # at each end of a long document
SHOWN_CHARACTERS = 200
NOTES = {
    "empty": "empty",
    "bad": f"bad (listed in {SKIPPED})",
    "filtered": "filtered out by `where`",
    "repaired": "with a lone surrogate replaced",
    "sliced": "sliced",
    "spells_special": "with a special token spelled out as text (see allowed_special)",
    "truncated": "truncated",
    "untrained": "with nothing to train on",
    "reasoning_dropped": "with reasoning that the chat template drops",
}
DROPPED = ("filtered", "empty", "bad", "untrained")
CHAT_NOTES = {
    "spells_special": "with a special token spelled out as text",
    "untrained": "left out with nothing to train on",
}


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def source_table(sources: Sequence[SourceCounts]) -> str:
    """What each source gives to training, what it holds out, and what it drops."""
    total = max(sum(each.tokens for each in sources), 1)
    columns = {
        "source": [each.label for each in sources],
        "documents": [f"{each.documents:,}" for each in sources],
        "tokens": [f"{each.tokens:,}" for each in sources],
        "share": [f"{each.tokens / total:.1%}" for each in sources],
        "epochs": [f"{each.epochs:.3g}" for each in sources],
        "bytes/token": [f"{each.bytes_per_token:.2f}" for each in sources],
    }
    others = {"validation": [each.validation_documents for each in sources]}
    others |= {name: [each.counts.get(name, 0) for each in sources] for name in DROPPED}
    columns |= {name: [f"{count:,}" for count in counts] for name, counts in others.items() if any(counts)}
    return table([list(columns), *zip(*columns.values(), strict=True)])


def provenance(metadata: dict[str, Any]) -> str:
    rows = [(name, f"{value!s:.{SHOWN_CHARACTERS}}") for name, value in metadata.items() if value is not None]
    return table(rows) + "\n\n" if rows else ""


def _splits_and_records(manifest: Manifest, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        split = manifest.splits[name]
        size = metric(split.bytes, "B")
        counts = map(plural, (split.documents, split.tokens, len(split.shards)), ("document", "token", "shard"))
        yield f"{printable(name)}: {', '.join(counts)}, {size}"
        if (length := manifest.row_length) and split.rows:
            fill = split.tokens / (split.rows * length)
            yield f"  in {plural(split.rows, 'row')} of up to {length:,} tokens, {fill:.2%} full"
    said = NOTES
    if trained := manifest.counts.get("trained_tokens"):
        share = trained / sum(split.tokens for split in manifest.splits.values())
        yield f"{plural(trained, 'trained token')}, {share:.0%} of all"
        said = NOTES | CHAT_NOTES
    notes = "".join(
        f", {manifest.counts[name]:,} {note}" for name, note in said.items() if manifest.counts.get(name)
    )
    yield f"{plural(manifest.counts['read'], 'record')} read{notes}"


def summary(folder: Folder, manifest: Manifest, seconds: float | None) -> str:
    """`seconds` is None if there was nothing to do."""
    name = printable(str(folder))
    outcome = (
        f"{name} is already complete; nothing to do."
        if seconds is None
        else f"Wrote {name} in {duration(seconds)}."
    )
    local = isinstance(folder, LocalFolder)
    # A trainer would not expand a leading ~, and would take a leading - for a flag.
    path = "FOLDER" if not local else folder.name if folder.name[0].isalnum() else folder.url
    usage = formats.BY_NAME[manifest.format].usage(path, manifest)
    copying = [] if local else ["pretok.open and pretok.Loader read it there. For others, copy it to a FOLDER."]
    return "\n".join(
        [outcome, *_splits_and_records(manifest, manifest.splits), source_table(manifest.sources), *copying, usage]
    )


def expectations(estimate: Estimate, tokenizer: Tokenizer | None) -> str:
    lines = [
        f"Dry run: nothing was written. From {metric(estimate.sampled_bytes, 'B')} of text, expect about:",
        f"tokens     {estimate.tokens:,.0f}",
        f"documents  {estimate.documents:,.0f}",
        f"shards     {estimate.shards:,}",
        f"disk       {metric(estimate.disk, 'B')}, and up to {metric(estimate.peak_disk, 'B')} while running",
        f"time       {duration(estimate.seconds)} with {plural(estimate.workers, 'worker')}",
        "",
        source_table(estimate.sources),
    ]
    caution = [] if estimate.is_whole else ["Some input does not tell its size, so these may be far too low."]
    if tokenizer and estimate.example and LOSS_MASK in estimate.example.per_token:
        lines += ["", "The first conversation:", *_trained_parts(tokenizer, estimate.example)]
    return "\n".join(lines + caution)


def _trained_parts(tokenizer: Tokenizer, document: Documents) -> Iterator[str]:
    """A line for each stretch of tokens that is trained, or masked. A long one is shown by its two ends."""
    mask = document.per_token[LOSS_MASK]
    for start, stop in itertools.pairwise([0, *np.flatnonzero(mask[1:] != mask[:-1]) + 1, len(mask)]):
        text = shown(b"".join(tokenizer.decode_tokens(document.ids[start:stop])))
        if len(text) > 3 * SHOWN_CHARACTERS:
            text = f"{text[:SHOWN_CHARACTERS]} [...] {text[-SHOWN_CHARACTERS:]}"
        yield click.style(f"trained  {text}", fg="green") if mask[start] else f"masked   {text}"


def inspection(manifest: Manifest, facts: dict[str, Any]) -> str:
    heading = "{format} shards of {dtype}; tokenizer {tokenizer}; bos: {bos_id}; eos: {eos_id}".format(**facts)
    lines = [
        printable(heading.replace(": None", ": none")),
        *_splits_and_records(manifest, facts["splits"]),
        f"{facts['bytes_per_token']:.2f} bytes of text per token",
        "",
        source_table(manifest.sources),
    ]
    held_out = manifest.splits["validation"].shards if "validation" in facts["splits"] else []
    for label, own in itertools.groupby(held_out, lambda shard: shard.source):
        paths = [shard.path for shard in own]
        lines += [printable(f"Validation of {label}: {' to '.join(dict.fromkeys([paths[0], paths[-1]]))}")] * bool(
            label
        )
    for name, split in facts["splits"].items():
        if bins := split["histogram"]:
            tallest = max(each["documents"] for each in bins)
            lines.append(
                f"\nTokens in a document of {printable(name)}, from {split['shortest']:,} to {split['longest']:,}:"
            )
            for each in bins:
                label, bar = "{from:,}-{to:,}".format(**each), "#" * -(-40 * each["documents"] // tallest)
                lines.append(f"{label:>19}  {each['documents']:>11,}  {bar}".rstrip())
    return "\n".join(lines)


def shown(token: bytes) -> str:
    return printable(token.decode(errors="backslashreplace"))


def coloured(tokens: Sequence[bytes]) -> str:
    """Tokens side by side, each on a colour of its own where the output is a terminal."""
    return "".join(click.style(shown(token), fg=16, bg=COLOURS[n % len(COLOURS)]) for n, token in enumerate(tokens))


def token_by_token(tokenizer: Tokenizer, ids: Any, mask: Any = None, shorten: bool = False) -> str:
    """With `shorten`, a long text is shown by its two ends."""
    if not shorten or len(ids) <= 2 * SHOWN_TOKENS:
        return "\n".join([*_token_lines(tokenizer, ids, mask), plural(len(ids), "token")])
    first, last = (
        _token_lines(tokenizer, ids[end], None if mask is None else mask[end])
        for end in (slice(SHOWN_TOKENS), slice(-SHOWN_TOKENS, None))
    )
    gap = f"... {plural(len(ids) - 2 * SHOWN_TOKENS, 'token')} not shown; --json gives every id ..."
    return "\n".join([*first, gap, *last, plural(len(ids), "token")])


def _token_lines(tokenizer: Tokenizer, ids: Any, mask: Any) -> list[str]:
    tokens = tokenizer.decode_tokens(ids)
    marks = [""] * len(tokens) if mask is None else ["trained  " if trained else "masked   " for trained in mask]
    rows = (
        f'{id_:>8}  {mark}"{shown(token)}"' for id_, token, mark in zip(ids.tolist(), tokens, marks, strict=True)
    )
    return [coloured(tokens), *rows]


def merge_trace(tokenizer: Tokenizer, text: str) -> Iterator[str]:
    """Each pre-token of a text, from single bytes to its tokens, one merge a line."""
    for steps in tokenizer.trace(text):
        yield f'"{shown(b"".join(steps[0]))}"'
        yield from (f"    {' | '.join(map(shown, parts))}" for parts in steps)


def preset_table() -> str:
    from pretok.tokenizer.presets import ALIASES, PRESETS

    rows: list[list[Any]] = [["preset", "size", "dtype", "bos", "eos", "vocabulary"]]
    for name, preset in PRESETS.items():
        names, rules, ranks = preset.special_tokens, preset.rules, preset.ranks
        ids = names if isinstance(names, dict) else {token: (ranks or 0) + n for n, token in enumerate(names)}
        size = max(ids.values()) + 1
        bos, eos = (
            f"{token} {ids[token] if ranks else ''}".strip() if token else "none"
            for token in (rules.bos, rules.eos)
        )
        label = ", ".join([name, *(alias for alias, target in ALIASES.items() if target == name)])
        dtype = formats.BY_NAME["npy"].dtype(size) if ranks else "uint32"
        bos = bos if rules.adds_bos or not rules.bos else f"({bos})"
        rows.append([label, size if ranks else "about 158k", dtype, bos, eos, preset.origin])
    return table(rows) + "\nA bos in parentheses is added only with bos: true."
