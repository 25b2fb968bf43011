"""Finds a chat template, and pins all that it will see."""

import datetime
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pretok.config import ChatConfig, TokenizerConfig
from pretok.errors import ConfigError
from pretok.tokenizer.presets import Rules
from pretok.tokenizer.vocabulary import folder_reader, read_bytes

Reader = Callable[[str], bytes | None]
SETTINGS = "special_tokens_map.json", "tokenizer_config.json"  # The last one counts most.


class Template(NamedTuple):
    source: str
    for_tools: str | None  # another one, for conversations that have tools
    variables: dict[str, Any]  # with the named special tokens
    date: str | None  # if it asks for one

    def identity(self) -> dict[str, Any]:
        """All that decides the text of a conversation."""
        sha256 = hashlib.sha256((self.source + (self.for_tools or "")).encode()).hexdigest()
        return {"chat_template_sha256": sha256, "chat_variables": self.variables, "chat_date": self.date}


def find_template(name: str, tokenizer: TokenizerConfig, rules: Rules, chat: ChatConfig) -> Template | None:
    """None stands for a preset's built-in format."""
    if rules.chat and not chat.template:
        if chat.variables or chat.date:
            raise ConfigError(f"chat: {name}'s built-in format takes no variables or date; set chat.template")
        return None
    if not chat.headers:
        raise ConfigError("chat.headers: a chat template writes its own headers; remove the key")
    own = folder_reader(tokenizer.hf, tokenizer.revision) if tokenizer.hf else lambda _: None
    sources = _named_by(chat.template) if chat.template else _in_folder(own, name)
    if not sources.get("default", "").strip():
        raise ConfigError(
            f"chat: {chat.template or name} has no chat format or template; set chat.template to a Jinja file, or"
            " to the folder or Hub id of a chat model"
        )
    chosen = {"bos_token": tokenizer.bos_token, "eos_token": tokenizer.eos_token}
    tokens = _named_tokens(own, name) or {"bos_token": rules.bos, "eos_token": rules.eos, "pad_token": rules.pad}
    variables = {key: token for key, token in (*tokens.items(), *chosen.items()) if token} | (chat.variables or {})
    date = (
        chat.date or str(datetime.date.today())
        if any("strftime_now" in each for each in sources.values())
        else None
    )
    return Template(sources["default"], sources.get("tool_use"), variables, date)


def stamps(place: str | os.PathLike[str]) -> list[tuple[int, ...]]:
    """What changes when a local template does."""
    path = Path(place).expanduser()
    found = (each.stat() for each in (path, *path.glob("*.j*")) if each.exists())
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in found]


def _named_by(place: str) -> dict[str, str]:
    path = Path(place).expanduser()
    if path.is_file() and path.suffix == ".json":
        return _listed(_settings(lambda _: read_bytes(path), path.name, place))
    if path.is_file():
        return {"default": _text(read_bytes(path), place)}
    if not path.exists() and (place.count("/") != 1 or path.suffix in (".jinja", ".jinja2", ".j2", ".json")):
        raise ConfigError(f"chat.template: there is no file or folder {place[:200]!r}, and it is no Hub id")
    return _in_folder(folder_reader(place), place)


def _in_folder(read: Reader, place: str) -> dict[str, str]:
    """By name. As in transformers, files of their own count before the tokenizer's config."""
    files = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
    found = {name: _text(data, f"{file} of {place}") for name, file in files.items() if (data := read(file))}
    return (
        found
        or _listed(_settings(read, "tokenizer_config.json", place))
        or _listed(_settings(read, "chat_template.json", place))
    )


def _listed(settings: dict[str, Any]) -> dict[str, str]:
    given = settings.get("chat_template")
    if isinstance(given, list):
        given = {each.get("name"): each.get("template") for each in given if isinstance(each, dict)}
    named = given if isinstance(given, dict) else {"default": given}
    return {name: source for name, source in named.items() if isinstance(source, str)}


def _named_tokens(read: Reader, place: str) -> dict[str, str | None]:
    settings = {key: value for file in SETTINGS for key, value in _settings(read, file, place).items() if value}
    settings |= extra if isinstance(extra := settings.get("extra_special_tokens"), dict) else {}
    return {
        key: token.get("content") if isinstance(token, dict) else token
        for key, token in settings.items()
        if key.endswith("_token") and isinstance(token, str | dict)
    }


def _settings(read: Reader, file: str, place: str) -> dict[str, Any]:
    try:
        return dict(json.loads(read(file) or b"{}"))
    except (json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
        raise ConfigError(f"chat: cannot read {file} of {place}: {error}") from None


def _text(data: bytes, place: str) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ConfigError(f"chat: the template {place} is not UTF-8; save it in that encoding") from None
