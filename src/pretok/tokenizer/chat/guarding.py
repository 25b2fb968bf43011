"""Keeps a special token that a message spells as text, while those that the template writes become ids.

The spelling is broken by a guard before the template runs. What is then whole is the template's, and gets an
alias. A copy of the tokenizer that knows only the aliases encodes the text. This is rare, so a library does it.
"""

import dataclasses
import functools
import re
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pretok.documents import repair
from pretok.tokenizer.backends import Backend, Tiktoken
from pretok.tokenizer.engine.encoder import Slicing

# Digits pass unchanged through a template's filters and a tokenizer's normalizer.
GUARD, ALIAS = "48205719364028571936402857193640", "93617402859173604285917360428591"


class Guard:
    def __init__(self, backend: Backend, slicing: Slicing) -> None:
        self.backend, self.slicing = backend, slicing
        self.spelling, self.starts = (
            _any_of(list(backend.special_tokens)),
            {name[0] for name in backend.special_tokens},
        )

    def is_needed(self, text: str) -> bool:
        return any(map(text.__contains__, self.starts)) and self.spelling.search(text) is not None

    def guarded(self, value: Any) -> Any:
        """A copy of a conversation, or of any part of one, with a guard in each spelling."""
        if isinstance(value, str):
            return re.sub(f"(?={self.spelling.pattern})(?s:.)", rf"\g<0>{GUARD}", value)
        if isinstance(value, dict):
            return {self.guarded(key): self.guarded(item) for key, item in value.items()}
        if isinstance(value, msgspec.Struct):
            return type(value)(*map(self.guarded, msgspec.structs.astuple(value)))
        if isinstance(value, list | tuple):
            return getattr(value, "_make", list)(map(self.guarded, value))
        return value

    def encode(self, text: str) -> NDArray[np.uint32]:
        """The ids of a text that has guards."""
        backend, whole, originals = self._aliased
        aliased = whole.sub(rf"{ALIAS}\g<0>", repair(text)).replace(GUARD, "")
        ids: NDArray[np.uint32] = backend.encode([aliased], self.slicing, frozenset(originals))[0].ids
        places = np.flatnonzero(np.isin(ids, list(originals)))
        ids[places] = [originals[id_] for id_ in ids[places].tolist()]
        return ids

    @functools.cached_property
    def _aliased(self) -> tuple[Backend, re.Pattern[str], dict[int, int]]:
        """The copy, what to give an alias, and the true id of each alias."""
        special = self.backend.special_tokens
        if isinstance(self.backend, Tiktoken):
            aliases = {ALIAS + name: id_ for name, id_ in special.items()}
            backend: Backend = dataclasses.replace(self.backend, special_tokens=aliases)
        else:
            backend = _with_aliases(self.backend)
        names = {alias.removeprefix(ALIAS): id_ for alias, id_ in backend.special_tokens.items()}
        whole = re.compile(f"(?:{_any_of(list(names)).pattern})(?!{GUARD})")
        return backend, whole, {id_: special[name] for name, id_ in names.items()}


def _with_aliases(backend: Any) -> Backend:
    """Each alias strips and is normalized like its original."""
    from pretok.tokenizer.huggingface import library

    special, listed = backend.special_tokens, backend.file["added_tokens"]
    added = [token | {"special": token["special"] or token["content"] in special} for token in listed]
    size = max(backend.loaded.get_vocab().values()) + 1
    added += [
        token | {"content": ALIAS + token["content"], "id": size + index, "special": False}
        for index, token in enumerate(token for token in listed if token["content"] in special)
    ]
    contents = msgspec.structs.replace(
        backend.contents, amendments=backend.contents.amendments | {"added_tokens": added}
    )
    aliased = dataclasses.replace(backend, contents=contents)
    ids = {token.content: id_ for id_, token in library.added_tokens(aliased.loaded).items()}
    aliased.special_tokens = {name: id_ for name, id_ in ids.items() if name.startswith(ALIAS)}
    return aliased  # type: ignore[no-any-return]


def _any_of(names: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")
