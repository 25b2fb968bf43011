"""The split that a file belongs to, by the Hub's conventions for names (`datasets.data_files`)."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

KEYWORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}.*")


def split_named(name: str) -> str:
    """The split that one file's or folder's name shows, if any. One that shows two gives "test+train"."""
    return "+".join(sorted({KEYWORDS[word] for word in re.split(r"[-._ =0-9]", name.lower()) if word in KEYWORDS}))


def splits_of(paths: Sequence[str], declared: Mapping[str, str]) -> list[str]:
    """Each file's split, or "". `declared` holds the folders whose split a dataset's metadata gives.

    Several names on a path may show a split. The first that has another split's name beside it decides.
    If none has, the first of them all does.
    So `training_data/test.csv` beside `train.csv` is test, and `train/lib/test/a.txt` is train.
    """
    steps = [[path[: end.start()].rpartition("/") for end in re.finditer("/|$", path)] for path in paths]
    named = {step: declared.get("".join(step)) or split_named(step[2]) for step in set().union(*steps)}
    # Beside `train-00000-of-00001`, any word in place of `train` names a split.
    sharded = {folder for folder, _, name in named if name.startswith("train-") and SHARD.fullmatch(name)}
    beside = defaultdict(set)
    for step in named:
        if not named[step] and step[0] in sharded and (shard := SHARD.fullmatch(step[2])):
            named[step] = shard[1]
        if named[step]:
            beside[step[0]].add(named[step])

    def split_of(path: list[tuple[str, str, str]]) -> str:
        shown = [step for step in path if named[step]]
        return named[min(shown, key=lambda step: len(beside[step[0]]) < 2)] if shown else ""

    return list(map(split_of, steps))
