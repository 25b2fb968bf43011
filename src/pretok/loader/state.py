"""A loader's state. Its values are all plain, and its keys always the same, which suits any checkpoint format."""

import itertools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pretok.errors import ConfigError
from pretok.loader.schedule import Schedule, Stage, first_stage

VERSION = 2
MOST_GUESSES = 1000  # at the shards that a state of version 1 knew


def save(schedule: Schedule, position: int) -> dict[str, Any]:
    return {
        "version": VERSION,
        "position": position,
        "fingerprint": schedule.fingerprint,
        "stages": " ".join(",".join(map(str, (stage.position, *stage.shards))) for stage in schedule.stages),
        "pads": schedule.pads,
        "is_old": schedule.is_old,
    }


def restore(current: Schedule, state: Mapping[str, Any]) -> tuple[Schedule, int]:
    """The schedule and the position of a state. Shards that were appended since join at that position."""
    if state.get("version") not in (1, VERSION):
        raise ConfigError(f"this pretok cannot read a loader state of version {state.get('version')}")
    if state["version"] == VERSION and (missing := {"position", "stages", "pads", "is_old"} - state.keys()):
        raise ConfigError(f"the loader's state is incomplete: it lacks {min(missing)!r}")
    matching = (each for each in _candidates(current, state) if each.fingerprint == state.get("fingerprint"))
    saved = next(matching, None)
    if saved is None or (saved.is_old and current.pack == "best_fit"):
        raise ConfigError("the state is of a loader with other data, weights, seq_len, pack, seed or shuffle")
    position, shards = operator.index(state["position"]), first_stage(current.corpora).shards
    if state["version"] == 1 and saved.seed is None:  # It counted the padding after the last row.
        position = min(position, saved.end(1))
    if shards != saved.stages[-1].shards:
        saved = replace(saved, stages=(*saved.stages, Stage(position, shards)))
    return current if saved == current else saved, position


def _candidates(current: Schedule, state: Mapping[str, Any]) -> Iterator[Schedule]:
    """The schedules that a state may have been saved from."""
    if state["version"] == 1:
        counts = [
            {len(corpus.shards), *(append.shards.get(corpus.split, 0) for append in corpus.manifest.appends)}
            for corpus in current.corpora
        ]
        oldest_first = itertools.islice(itertools.product(*map(sorted, counts)), MOST_GUESSES)
        for shards in (first_stage(current.corpora).shards, *oldest_first):
            yield replace(current, stages=(Stage(0, shards),), pads=current.seed is None, is_old=True)
        return
    numbers = [tuple(map(int, stage.split(","))) for stage in state["stages"].split()]
    if len(numbers[0]) == 1 + len(current.corpora):
        stages = tuple(Stage(each[0], each[1:]) for each in numbers)
        yield replace(current, stages=stages, pads=state["pads"], is_old=state["is_old"])
