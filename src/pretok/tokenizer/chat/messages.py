"""Reads a conversation in any common spelling. What a model should see is kept or refused, never dropped."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

ROLES = {
    spelling: role
    for role, spellings in {
        "system": "system developer",
        "user": "user human prompter",
        "assistant": "assistant gpt model bot ai chatgpt",
        "tool": "tool ipython observation function function_response tool_response",
    }.items()
    for spelling in spellings.split()
}


@functools.lru_cache(maxsize=1024)
def _normalized(key: Any) -> str:
    """One spelling for `tool_calls`, `toolCalls` and `Tool-Calls`."""
    return "".join(filter(str.isalnum, str(key))).lower()


def _keys(names: str) -> frozenset[str]:
    return frozenset(map(_normalized, names.split()))


ROLE_KEYS = _keys("role from")
CONTENT_KEYS = _keys("content value text")
MARK_KEYS = _keys(
    "masked mask weight train trainable training learn loss loss_mask step_loss_mask loss_weight loss_scale"
)
SYSTEM_KEYS = _keys("system system_prompt system_message system_instruction")
CALLS = _keys("tool_call tool_calls function_call function_calls tool_use")
# What a model should see, and no chat format here has a place for.
UNSUPPORTED = CALLS | _keys(
    "tools functions available_tools tool_results tool_responses documents chat_template_kwargs"
    " reasoning reasoning_content reasoning_details thinking thinking_blocks thought thoughts"
    " image images image_url audio audios video videos"
)
UNSUPPORTED_IN_MESSAGE = (
    UNSUPPORTED
    | SYSTEM_KEYS
    | _keys("name refusal context parts attachments tool_plan channel recipient train_detail training_detail")
)
# Tables hold an empty list of tools as JSON, and some say in words whether `reasoning` is on.
NO_CONTENT = {"", "[]", "{}", "null", "on", "off"}


class Message(msgspec.Struct, gc=False):
    role: str  # one of the four in ROLES, or the data's own
    content: str
    trained: bool | None = None  # None leaves it to the role
    ipython: bool | None = None
    eot: bool | None = None


class Conversation(NamedTuple):
    """A record's messages, with the fields beside them that matter."""

    messages: Any
    beside: list[tuple[str, Any]]


@functools.lru_cache(maxsize=1024)
def matters_beside(key: str) -> bool:
    """Whether a reader must pass on this field of a record along with its messages."""
    return _normalized(key) in SYSTEM_KEYS | UNSUPPORTED


def with_fields(messages: Any, beside: Sequence[tuple[str, Any]]) -> Any:
    """What a reader gives to `read_messages`."""
    present = [(key, value) for key, value in beside if value is not None]
    return Conversation(messages, present) if present and messages is not None else messages


def role_of(spelling: str) -> str:
    return ROLES.get(spelling.strip().lower(), spelling.strip())


def read_messages(value: Any) -> list[Message]:
    """From a list of messages, its JSON, or a Conversation. A ValueError says what is wrong."""
    given, beside = value if isinstance(value, Conversation) else (value, None)
    if isinstance(given, str):
        given = (_from_json(given) if given.strip() else None) or []
    if not isinstance(given, list | tuple):
        raise ValueError("not a list of messages, nor the JSON of one")
    messages: list[Message] = []
    try:
        for message in given:
            messages.append(_read_message(message))
    except ValueError as error:
        raise ValueError(f"message {len(messages) + 1} {error}") from None
    return _with_system(messages, beside) if beside and messages else messages


def _from_json(text: str) -> Any:
    """Text that is no JSON comes back as it is, for the caller to refuse."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _has_content(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() not in NO_CONTENT
    if isinstance(value, dict | list | tuple):
        return any(map(_has_content, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, bool | None)


def _unsupported(key: str) -> str:
    return f"has {key!r}, which the chat format cannot hold; write it into a message's content, or remove it"


def _with_system(messages: list[Message], beside: list[tuple[str, Any]]) -> list[Message]:
    for key, value in beside:
        if _normalized(key) not in SYSTEM_KEYS:
            if _has_content(value):
                raise ValueError(f"the record {_unsupported(key)}")
        elif not isinstance(value, str):
            if _has_content(value):
                raise ValueError(f"the record's {key!r} is not text; make it the text of the system message")
        elif value.strip():
            if messages[0].role != "system":
                messages.insert(0, Message("system", value))
            elif not messages[0].content.strip():
                messages[0].content = value
            elif messages[0].content.strip() != value.strip():
                raise ValueError(f"the record has {key!r} and a different system message; remove one of them")
    return messages


class _Keys(msgspec.Struct):
    """A message's keys by their meaning. Those that mean nothing to a model, such as `id`, are left out."""

    role: list[str]
    content: list[str]
    marks: list[str]
    unsupported: list[str]
    flags: list[str]
    one_each: bool  # whether the role and the content have one key each


@functools.lru_cache(maxsize=1024)
def _sort_keys(*keys: str) -> _Keys:
    kinds = ROLE_KEYS, CONTENT_KEYS, MARK_KEYS, UNSUPPORTED_IN_MESSAGE, {"ipython", "eot"}
    role, content, marks, unsupported, flags = ([key for key in keys if _normalized(key) in kind] for kind in kinds)
    return _Keys(role, content, marks, unsupported, flags, len(role) == len(content) == 1)


def _read_message(given: Any) -> Message:
    if type(given) is not dict:
        given = _from_json(given) if isinstance(given, str) else given
        if not isinstance(given, Mapping):
            raise ValueError("is not an object with a `role` and a `content`")
    keys = _sort_keys(*given)
    for key in keys.unsupported:
        if given[key] is not None and _has_content(given[key]):
            raise ValueError(_unsupported(key))

    role, content = (given[keys.role[0]], given[keys.content[0]]) if keys.one_each else (None, None)
    if type(role) is type(content) is str and role in ROLES:  # as in nearly every message
        message = Message(ROLES[role], content)
    else:
        message = _unusual_message(given, keys)
    for key in keys.marks:
        if (mark := _flag(given, key)) is not None:
            trained = mark != (key.lower() == "masked")
            if key.lower() == "mask":
                raise ValueError(f"has {key!r}, which may mean trained or not; rename it to `masked` or `train`")
            if message.trained not in (None, trained):
                raise ValueError(f"is marked both as trained and as not, by {' and '.join(map(repr, keys.marks))}")
            message.trained = trained
    for key in keys.flags:
        setattr(message, _normalized(key), _flag(given, key))
    return message


def _unusual_message(given: Mapping[str, Any], keys: _Keys) -> Message:
    if not (role := _text(given, keys.role, is_role=True)):
        raise ValueError("has no role")
    if role not in ROLES and _normalized(role) in CALLS:
        raise ValueError(f"is a {role!r}, which the chat format cannot hold; write it as the assistant's content")
    if (content := _text(given, keys.content)) is None:
        raise ValueError("has no content")
    return Message(role, content)


def _text(given: Mapping[str, Any], keys: list[str], is_role: bool = False) -> str | None:
    """The text under any of these keys. Those that are not null or empty must agree."""
    found = None
    for key in keys:
        if (text := given[key]) is None:
            continue
        if not isinstance(text, str):
            raise ValueError(f"has a {key!r} that is not text; make it one string")
        text = role_of(text) if is_role else text
        if found and text and text != found:
            raise ValueError(f"has {' and '.join(map(repr, keys))}, which differ; remove one of them")
        found = found or text
    return found


def _flag(given: Mapping[str, Any], key: str) -> bool | None:
    if (value := given[key]) not in (None, 0, 1):
        raise ValueError(f"has {key!r}: {value!r:.40}, where only true, false, 1 or 0 can be honoured")
    return None if value is None else bool(value)
