"""The ways in which a run stops early, by what becomes of its work."""

from pretok.errors import PretokError
from pretok.units import plural


class Resumable(PretokError):
    """The work so far is kept, and running again goes on from it."""


class NothingToWrite(PretokError):
    """The input gave nothing to train on, so there is no work worth keeping."""


def all_bad(count: int, first: str, where: str = "it") -> str:
    """The message about a source that has bad records and no good one."""
    return (
        f"{first}\nThis source would give no tokens: {where} has {plural(count, 'bad record')} and no good one. "
        "Check its `field`, `type` and `encoding`, or leave it out."
    )
