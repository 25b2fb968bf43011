"""The split that a file belongs to, by the Hub's conventions for names (`datasets.data_files`)."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

KEYWORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*")
BETWEEN_WORDS = re.compile(r"[-._ =+0-9]+")


class Shown(NamedTuple):
    split: str = ""
    is_paired: bool = False  # whether a name beside it starts alike and shows another split


def split_named(name: str) -> str:
    """The split that the words of a name show, if any. One that shows two gives "test+train"."""
    return "+".join(sorted({KEYWORDS[word] for word in BETWEEN_WORDS.split(name.lower()) if word in KEYWORDS}))


def kind_of(split: str) -> str:
    """`train` for `train_sft`."""
    return split_named(split) or split


def _lead(name: str) -> tuple[str, ...]:
    """The words before the split's: `wiki` in `wiki.train.txt`."""
    words = list(filter(None, BETWEEN_WORDS.split(name.lower())))
    return tuple(words[: next((index for index, word in enumerate(words) if word in KEYWORDS), 0)])


def splits_of(paths: Sequence[str], declared: Mapping[str, str]) -> list[Shown]:
    """What each file's path shows. `declared` holds the folders whose split a dataset's metadata gives.

    Several names on a path may show a split. The first that has another split's name beside it decides.
    If none has, the first of them all does.
    So `training_data/test.csv` beside `train.csv` is test, and `train/lib/test/a.txt` is train.
    """
    steps = [[path[: end.start()].rpartition("/") for end in re.finditer("/|$", path)] for path in paths]
    named = {step: declared.get("".join(step)) or split_named(step[2]) for step in set().union(*steps)}
    # Beside a shard that shows a split, such as `train_sft-00000-of-00001`, each shard's whole prefix is its split.
    sharded = {step[0] for step in named if named[step] and SHARD.fullmatch(step[2])}
    beside, alike = defaultdict(set), defaultdict(set)
    for step in named:
        if step[0] in sharded and (shard := SHARD.fullmatch(step[2])):
            named[step] = shard[1]
        if named[step]:
            beside[step[0]].add(named[step])
            alike[step[0], _lead(step[2])].add(named[step])

    def split_of(path: list[tuple[str, str, str]]) -> Shown:
        if not (shown := [step for step in path if named[step]]):
            return Shown()
        folder, _, name = step = min(shown, key=lambda step: len(beside[step[0]]) < 2)
        return Shown(named[step], len(alike[folder, _lead(name)]) > 1)

    return list(map(split_of, steps))
