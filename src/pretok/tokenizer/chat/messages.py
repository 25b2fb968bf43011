"""Reads a conversation in any common spelling. What a model should see is kept or refused, never dropped."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from pretok.tokenizer.chat.tools import Call, Json, as_before_tables, from_json, read_calls, read_tools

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
    "masked weight train trainable training learn loss loss_mask step_loss_mask loss_weight loss_scale"
    " has_loss with_loss compute_loss calculate_loss"
)
UNCLEAR_MARKS = _keys("mask label ignore")
SYSTEM_KEYS = _keys("system system_prompt system_message system_instruction")
CALLS = _keys("tool_call tool_calls function_call function_calls tool_use")
TOOLS = _keys("tools functions available_tools")
REASONING = _keys("reasoning reasoning_content reasoning_text thinking think thought")
# What a model should see. Only a chat template has a place for the first kind, and nothing has for the second.
FOR_TEMPLATES = CALLS | REASONING | _keys("name")
UNSUPPORTED = (CALLS | TOOLS | REASONING) | _keys(
    "history tool_results tool_responses documents chat_template_kwargs reasoning_details thinking_blocks thoughts"
    " image images image_url audio audios video videos"
)
UNSUPPORTED_IN_MESSAGE = (UNSUPPORTED | SYSTEM_KEYS | FOR_TEMPLATES) | _keys(
    "refusal context parts attachments tool_plan channel recipient train_detail training_detail"
    " function tool arguments analysis"
)
TEXT_PARTS = ("text", "input_text", "output_text")
# Tables hold an empty list of tools as JSON, and some say in words whether `reasoning` is on.
NO_CONTENT = {"", "[]", "{}", "null", "on", "off"}


class Message(msgspec.Struct, gc=False):
    role: str  # one of the four in ROLES, or the data's own
    content: str
    trained: bool | None = None  # None leaves it to the role
    ipython: bool | None = None
    eot: bool | None = None
    # The rest is for chat templates.
    parts: list[str] | None = None  # of the content, if it came as several
    is_null: bool = False  # whether the content was null
    reasoning: str | None = None
    calls: list[Call] | None = None
    name: str | None = None
    is_developer: bool = False  # whether a system message came under that role
    call_id: Any = None  # of the call that a tool's message answers


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Json] | None = None


class Conversation(NamedTuple):
    """A record's messages, with the fields beside them that matter."""

    messages: Any
    beside: list[tuple[str, Any]]


@functools.lru_cache(maxsize=1024)
def matters_beside(key: str) -> bool:
    """Whether a reader must pass on this field of a record along with its messages."""
    return _normalized(key) in SYSTEM_KEYS | UNSUPPORTED


def with_fields(messages: Any, beside: Sequence[tuple[str, Any]]) -> Any:
    """What a reader gives to `read_chat`."""
    present = [(key, value) for key, value in beside if value is not None]
    return Conversation(messages, present) if present and messages is not None else messages


def role_of(spelling: str) -> str:
    return ROLES.get(spelling.strip().lower(), spelling.strip())


def read_chat(value: Any, for_template: bool) -> Chat:
    """From a list of messages, its JSON, or a Conversation. A ValueError says what is wrong."""
    given, beside = value if isinstance(value, Conversation) else (value, None)
    if isinstance(given, str):
        given = (from_json(given) if given.strip() else None) or []
    if not isinstance(given, list | tuple):
        raise ValueError("not a list of messages, nor the JSON of one")
    messages: list[Message] = []
    try:
        for message in given:
            messages.append(_read_message(message, for_template))
    except ValueError as error:
        raise ValueError(f"message {len(messages) + 1} {error}") from None
    try:
        return _with_fields(messages, beside, for_template) if beside and messages else Chat(messages)
    except ValueError as error:
        raise ValueError(f"the record {error}") from None


def _has_content(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() not in NO_CONTENT
    if isinstance(value, dict | list | tuple):
        return any(map(_has_content, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, bool | None)


def _unsupported(key: str) -> str:
    return f"has {key!r}, which the chat format cannot hold; write it into a message's content, or remove it"


def _with_fields(messages: list[Message], beside: list[tuple[str, Any]], for_template: bool) -> Chat:
    tools: list[Json] = []
    for key, value in beside:
        if _normalized(key) in SYSTEM_KEYS and isinstance(value, str):
            _add_system(messages, key, value)
        elif not _has_content(value):
            continue
        elif _normalized(key) in SYSTEM_KEYS:
            raise ValueError(f"has a {key!r} that is not text; make it the text of the system message")
        elif _normalized(key) in TOOLS and for_template:
            tools += [tool for tool in read_tools(value) if tool not in tools]
        else:
            raise ValueError(_unsupported(key))
    for message in messages if tools else ():
        message.calls = message.calls and list(as_before_tables(message.calls, tools))
    return Chat(messages, tools or None)


def _add_system(messages: list[Message], key: str, text: str) -> None:
    if not text.strip():
        return
    if messages[0].role != "system":
        messages.insert(0, Message("system", text))
    elif not messages[0].content.strip():
        messages[0] = Message("system", text, messages[0].trained)
    elif messages[0].content.strip() != text.strip():
        raise ValueError(f"has {key!r} and a different system message; remove one of them")


class _Keys(msgspec.Struct):
    """A message's keys by their meaning. Those that mean nothing to a model, such as `id`, are left out."""

    role: list[str]
    content: list[str]
    marks: list[str]
    others: list[str]
    flags: list[str]
    one_each: bool  # whether the role and the content have one key each


@functools.lru_cache(maxsize=1024)
def _sort_keys(*keys: str) -> _Keys:
    kinds = ROLE_KEYS, CONTENT_KEYS, MARK_KEYS | UNCLEAR_MARKS, UNSUPPORTED_IN_MESSAGE, {"ipython", "eot"}
    role, content, marks, others, flags = ([key for key in keys if _normalized(key) in kind] for kind in kinds)
    return _Keys(role, content, marks, others, flags, len(role) == len(content) == 1)


def _read_message(given: Any, for_template: bool) -> Message:
    if type(given) is not dict and not isinstance(given := from_json(given), Mapping):
        raise ValueError("is not an object with a `role` and a `content`")
    keys = _sort_keys(*given)
    others = keys.others and [key for key in keys.others if given[key] is not None and _has_content(given[key])]
    for key in others:
        if not (for_template and _normalized(key) in FOR_TEMPLATES):
            raise ValueError(_unsupported(key))

    role, content = (given[keys.role[0]], given[keys.content[0]]) if keys.one_each else (None, None)
    if type(role) is type(content) is str and role in ROLES:  # as in nearly every message
        message = Message(ROLES[role], content)
    else:
        message = _unusual_message(given, keys, for_template)
    if others:
        _add_others(message, given, others)
    if message.role == "tool":
        message.call_id = given.get("tool_call_id")
    elif message.role == "system":
        message.is_developer = given.get("role") == "developer"
    if message.is_null and not (message.calls or message.reasoning):
        raise ValueError("has no content")
    if keys.marks:
        message.trained = _marked(given, keys.marks, message.role)
    for key in keys.flags:
        setattr(message, _normalized(key), _flag(given, key))
    return message


def _marked(given: Mapping[str, Any], keys: list[str], role: str) -> bool | None:
    """Whether a message's marks say that it is trained."""
    said = set()
    for key in keys:
        if (name := _normalized(key)) in UNCLEAR_MARKS:
            if isinstance(given[key], int | float):
                raise ValueError(f"has {key!r}, which may mean trained or not; rename it to `masked` or `train`")
        elif (mark := _flag(given, key)) and name == "weight" and role != "assistant":
            continue  # Some data gives every message the weight 1, and does not mean that the prompt is trained.
        elif mark is not None:
            said.add(mark != (name == "masked"))
    if len(said) > 1:
        raise ValueError(f"is marked both as trained and as not, by {' and '.join(map(repr, keys))}")
    return said.pop() if said else None


def _unusual_message(given: Mapping[str, Any], keys: _Keys, for_template: bool) -> Message:
    if not (role := _text(given, keys.role, is_role=True)):
        raise ValueError("has no role")
    values = [given[key] for key in keys.content if given[key] not in (None, "")]
    only = values[0] if len(values) == 1 else None
    if role not in ROLES and _normalized(role) in CALLS:  # ShareGPT's
        if not for_template:
            raise ValueError(
                f"is a {role!r}, which the chat format cannot hold; write it as the assistant's content"
            )
        return Message("assistant", "", is_null=True, calls=read_calls(only))
    is_parts = isinstance(only, list) and {isinstance(part, dict) and "type" in part for part in only} == {True}
    if role == "tool" and not is_parts and isinstance(only, dict | list | int | float):
        return Message(role, json.dumps(only, ensure_ascii=False, default=str))
    if isinstance(only, list):
        parts = list(map(_text_part, only))
        return Message(role, "".join(parts), parts=parts if len(parts) > 1 else None)
    content = _text(given, keys.content)
    return Message(role, content or "", is_null=content is None)


def _text_part(part: Any) -> str:
    kind, text = (part.get("type"), part.get("text")) if isinstance(part, dict) else ("text", part)
    if kind not in TEXT_PARTS or not isinstance(text, str):
        raise ValueError(f"has a part of the type {kind!r:.40}; only parts with a `text` can be tokenized")
    return text


def _add_others(message: Message, given: Mapping[str, Any], keys: list[str]) -> None:
    message.name = _text(given, [key for key in keys if _normalized(key) == "name"])
    message.reasoning = _text(given, [key for key in keys if _normalized(key) in REASONING])
    for key in keys:
        if _normalized(key) in CALLS:
            if message.calls:
                raise ValueError(f"has calls under {key!r} and elsewhere; remove one of them")
            message.calls = read_calls(given[key])
    if message.role != "assistant" and (message.calls or message.reasoning):
        raise ValueError("has calls or reasoning, but is not the assistant's")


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
