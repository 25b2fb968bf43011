"""Reads a tokenizer's folder, local or on the Hub: tokenizer.json, and what the files beside it add."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from pretok.config import TokenizerConfig
from pretok.errors import ConfigError
from pretok.fs.cache import cached
from pretok.tokenizer.engine.native import source_hash
from pretok.tokenizer.huggingface import library
from pretok.tokenizer.huggingface.backend import Contents, HuggingFace
from pretok.tokenizer.huggingface.library import Json, parts_of
from pretok.tokenizer.huggingface.recognition import Unknown, recognise
from pretok.tokenizer.presets import Rules
from pretok.tokenizer.vocabulary import folder_reader, read_bytes

MODEL_CONFIG, ADDED_TOKENS = "config.json", "added_tokens.json"
SETTINGS = "special_tokens_map.json", "tokenizer_config.json"  # The last one counts most.
ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
CONVERTING = "convert it once with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"


class Summary(msgspec.Struct):
    contents: Contents
    special_tokens: dict[str, int]
    markers: dict[str, str | None]  # by role
    adds_bos: bool
    vocab_size: int


def load(config: TokenizerConfig) -> tuple[HuggingFace, Rules, int]:
    """The backend, its rules and its size."""
    assert config.hf
    local, read = Path(config.hf).expanduser(), folder_reader(config.hf, config.revision)
    if local.is_file() and local.suffix == ".model":
        raise ConfigError(f"tokenizer: {config.hf} is no tokenizer.json. {_advice(read_bytes(local))}")
    if not (data := read_bytes(local) if local.is_file() else read("tokenizer.json")):
        raise ConfigError(f"tokenizer: {config.hf} {_lacking(local, read)}")
    others = {name: read(name) or b"{}" for name in (MODEL_CONFIG, ADDED_TOKENS, *SETTINGS)}
    chosen = {"bos": config.bos_token, "eos": config.eos_token}
    key = [source_hash(), library.VERSION, chosen, *map(xxhash.xxh3_128_hexdigest, [data, *others.values()])]
    made = cached(
        "tokenizer", ascii(key), lambda: msgspec.msgpack.encode(_summarize(str(config.hf), data, others, chosen))
    )
    summary = msgspec.msgpack.decode(made, type=Summary)
    bos, eos, pad = (summary.markers[role] for role in ("bos", "eos", "pad"))
    rules = Rules(bos, eos, summary.adds_bos, pad, hub_id=None if local.exists() else config.hf)
    return HuggingFace(summary.special_tokens, data, summary.contents), rules, summary.vocab_size


def _lacking(local: Path, read: Callable[[str], bytes | None]) -> str:
    for name in [path.name for path in local.glob("*.model")] or ["tokenizer.model", "spiece.model"]:
        if model := read(name):
            return f"has {name}, but no tokenizer.json. {_advice(model)}"
    other = "" if local.exists() else " at that revision, or the Hub cannot be reached"
    return f"has no tokenizer.json{other}. If it has other files of a tokenizer, {CONVERTING}"


def _advice(model: bytes) -> str:
    if model[:1] == b"\n":  # how SentencePiece's protocol buffer starts
        return f"That is a SentencePiece model; {CONVERTING}"
    return "If that is a rank file, write {file: PATH, pattern: NAME}"


def _summarize(name: str, data: bytes, others: dict[str, bytes], chosen: dict[str, str | None]) -> Summary:
    reading = "tokenizer.json"
    try:
        file, parsed = library.parse(data), {}
        loaded = library.load(file)
        for reading, text in others.items():
            parsed[reading] = {key: value for key, value in json.loads(text).items() if value is not None}
        settings = parsed[SETTINGS[0]] | parsed[SETTINGS[1]]
        # A config that lists the added tokens is newer than special_tokens_map.json, which then adds none.
        naming = parsed[SETTINGS[1]] if "added_tokens_decoder" in settings else settings
        new, prefix = _further_tokens(file, naming, parsed[ADDED_TOKENS]), _with_prefix_space(file, settings)
        for part in parts_of(file.get("normalizer")):
            if part["type"] == "BertNormalizer" and settings.get("do_lower_case") not in (None, part["lowercase"]):
                raise _disagreement("do_lower_case", settings)
        if amendments := prefix | ({"added_tokens": file["added_tokens"] + new} if new else {}):
            loaded = library.load(file := file | amendments)
    except ConfigError as error:
        raise ConfigError(f"tokenizer: {name}: {error}") from None
    except Exception as error:  # the class that tokenizers 0.2x raises
        raise ConfigError(f"tokenizer: cannot read {reading} of {name}: {error}") from None

    added = library.added_tokens(loaded)
    ids = {token.content: id_ for id_, token in added.items()}
    for token in new:
        if token["id"] not in (0, ids[token["content"]]):
            raise ConfigError(
                f"tokenizer: {name} gives {token['content']!r} the id {token['id']} beside tokenizer.json, where it"
                f" would get {ids[token['content']]}. Save the tokenizer again, so that its files agree."
            )
    try:
        definition: Any = recognise(file, ids)[0]
    except Unknown as unknown:
        definition = f"it does not know {unknown}"
    # Special tokens are in a manifest by name. Any other change gives other ids for some text.
    changes = [*prefix.values(), *(token for token in new if not token["special"])]
    sha256 = hashlib.sha256(data + (msgspec.json.encode(changes) if changes else b"")).hexdigest()

    special = {token.content: id_ for id_, token in added.items() if token.special}
    markers, adds_bos = _markers(loaded, ids, special, parsed[MODEL_CONFIG] | settings)
    markers |= {role: token for role, token in chosen.items() if token}
    for marker in filter(None, markers.values()):
        if (id_ := ids.get(marker, loaded.token_to_id(marker))) is not None:
            special[marker] = id_
    special = dict(sorted(special.items(), key=lambda item: item[1]))
    size = max(loaded.get_vocab().values()) + 1
    return Summary(
        Contents(sha256, amendments, ids, definition), special, markers, adds_bos or bool(chosen["bos"]), size
    )


def _disagreement(key: str, settings: Json) -> ConfigError:
    return ConfigError(
        f"tokenizer_config.json has {key}: {json.dumps(settings[key])}, but tokenizer.json does the opposite. In a"
        " copy of the folder, remove that key to follow tokenizer.json, or change tokenizer.json to agree with it."
    )


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _further_tokens(file: Json, settings: Json, numbered: dict[str, int]) -> list[Json]:
    """The added tokens that only the other files list, as transformers reads them. An id of 0 is not given."""
    keys = [*(f"{role}_token" for role in ROLES), *(key for key in settings if key.endswith("_token"))]
    named = [settings[key] for key in keys if isinstance(settings.get(key), str | dict)]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        named += more.values() if isinstance(more := settings.get(key, []), dict) else more
    special = {_content(token): token if isinstance(token, dict) else {"content": token} for token in named}
    listed: dict[str, Json] = {
        content: {"content": content, "id": id_, "normalized": content not in special}
        for content, id_ in numbered.items()
    }
    listed |= {
        token["content"]: token | {"id": int(id_)}
        for id_, token in settings.get("added_tokens_decoder", {}).items()
    }
    unnumbered = (token | {"id": 0} for content, token in special.items() if content not in listed)
    known = {token["content"] for token in file["added_tokens"]}
    return [
        {"id": token["id"], "content": token["content"]}
        | {flag: bool(token.get(flag)) for flag in FLAGS}
        | ({"special": True} if token["content"] in special else {})
        | ({"control": False} if file.get("version") == "2.0" else {})
        for token in (*sorted(listed.values(), key=lambda token: token["id"]), *unnumbered)
        if token["content"] and token["content"] not in known
    ]


def _with_prefix_space(file: Json, settings: Json) -> Json:
    """The pre-tokenizer, if the config's `add_prefix_space` differs from what the file does."""
    wanted, pre_tokenizer = settings.get("add_prefix_space"), dict(file.get("pre_tokenizer") or {})
    parts = [*parts_of(file.get("normalizer")), *parts_of(file.get("piece_normalizer")), *parts_of(pre_tokenizer)]
    kinds = {part["type"] for part in parts}
    adds = bool(kinds & {"Prepend", "PrefixSpace"}) or any(
        part.get("add_prefix_space", True) and part.get("prepend_scheme", part.get("prepend")) != "never"
        for part in parts
        if part["type"] in ("ByteLevel", "Metaspace")
    )
    keeps_spaces = (
        kinds & {"ByteLevel", "Metaspace"} or file["model"].get("byte_fallback") or file["model"].get("byte_level")
    )
    if not isinstance(wanted, bool) or wanted == adds or not keeps_spaces:
        return {}
    # For these classes, releases of transformers differ in which file they follow.
    is_generic = settings.get("tokenizer_class") in (None, "PreTrainedTokenizerFast", "TokenizersBackend")
    if is_generic or "Prepend" in kinds or pre_tokenizer.get("type") not in ("ByteLevel", "Metaspace"):
        raise _disagreement("add_prefix_space", settings)
    if pre_tokenizer["type"] == "ByteLevel":
        return {"pre_tokenizer": pre_tokenizer | {"add_prefix_space": wanted}}
    pre_tokenizer.pop("add_prefix_space", None)
    scheme = "never" if not wanted else "always" if settings.get("legacy", True) else "first"
    return {"pre_tokenizer": pre_tokenizer | {"prepend_scheme": scheme}}


def _markers(
    loaded: Any, added: dict[str, int], special: dict[str, int], settings: Json
) -> tuple[dict[str, str | None], bool]:
    """The bos, eos and pad tokens, and whether the tokenizer adds its bos."""
    # What it puts around a text shows in an example.
    bare, marked = (loaded.encode("a", add_special_tokens=add).ids for add in (False, True))
    before = marked[: marked.index(bare[0])] if bare else []
    after = marked[len(before) + len(bare) :]

    def spelled(id_: int) -> str:  # `id_to_token` would give an added token as it is once normalized.
        return next((name for name in added if added[name] == id_), None) or str(loaded.id_to_token(id_))

    def token(role: str, around: list[int]) -> str | None:
        if named := settings.get(f"{role}_token"):
            return _content(named)
        if around:
            return spelled(around[0])
        ids = given if isinstance(given := settings.get(f"{role}_token_id"), list) else [given]
        # The id of an ordinary token can only be another tokenizer's.
        return next((name for name, id_ in special.items() if [id_] == ids[:1]), None)

    bos = spelled(before[0]) if before else token("bos", [])
    return {"bos": bos, "eos": token("eos", after), "pad": token("pad", [])}, bool(
        before or (settings.get("add_bos_token") and bos)
    )
