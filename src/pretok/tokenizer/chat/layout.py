"""From a conversation to its text, divided into what is trained and what is not. No token is known here."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pretok.tokenizer.chat.dialect import TAG, THINK_TAGS, Dialect, Frame
from pretok.tokenizer.chat.messages import Chat, Message
from pretok.tokenizer.chat.sandbox import Span, Turn
from pretok.tokenizer.chat.tools import Json

NEXT_TAG = re.compile(rf"\s*(?:{TAG.pattern})")
MARK = "70593816402758"  # Digits pass through any filter of a template unchanged.
MARKS = re.compile(rf"{MARK}(\d{{7}})")


class Layout(NamedTuple):
    pieces: list[str]  # untrained and trained in turn, with an untrained one at each end
    drops_reasoning: bool


def lay_out(dialect: Dialect, chat: Chat, trained: Sequence[bool], bos: str = "", eos: str = "") -> Layout:
    """`trained` has a flag for each message. A ValueError says what is lost or uncertain."""
    messages, (text, turns) = chat.messages, dialect.render(chat)
    drops_reasoning = not _is_plainly_whole(chat, text, turns) and _audit(dialect, chat)
    system = dialect.stand_in(messages[0].content) if messages[0].role == "system" else ""
    spans: list[Span] = []
    answers, ended = iter(turns), text + eos
    for index, message in enumerate(messages):
        if message.role == "assistant":
            turn = next(answers)
            if trained[index]:
                frame = dialect.frame(messages[index - 1].role if index else "", system)
                spans += _answer(ended, turn, frame, index, is_last=index == len(messages) - 1)
        elif trained[index] and message.content.strip():
            spans.append(_content(dialect, chat, index, text))
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        pieces += ended[done:start], ended[max(start, done) : end]
        done = max(end, done)
    pieces.append(ended[done:])
    pieces[0] = bos + pieces[0]
    return Layout(pieces, drops_reasoning)


def _answer(text: str, turn: Turn, frame: Frame, index: int, is_last: bool) -> list[Span]:
    """What the model itself produces: all from the header to the token that stops it."""
    start, end, holes = turn
    for header in frame.headers:
        if text.startswith(header, start, end):
            start += len(header)
            break
    else:
        raise ValueError(f"it is not certain where the header of message {index + 1} ends in the chat template")
    spans = []
    for hole_start, hole_end in holes:
        if start < hole_start:
            spans.append((start, _past_tag(text, hole_start)))
        start = hole_end
    if not frame.closes[is_last]:  # As in GLM, the start of the next turn is what stops the model.
        return [*spans, (start, _past_tag(text, end))]
    if text.endswith(frame.trailer, start, end):
        end -= len(frame.trailer)
    while end > start and text[end - 1].isspace():
        end -= 1
    return [*spans, (start, end)]


def _past_tag(text: str, at: int) -> int:
    return tag.end() if (tag := NEXT_TAG.match(text, at)) else at


def _content(dialect: Dialect, chat: Chat, index: int, text: str) -> Span:
    """Where another role's content stands, with the tag that ends it."""
    messages, content = list(chat.messages), chat.messages[index].content
    messages[index] = replace(messages[index], content=content.replace(content.strip(), MARK), parts=None)
    before, *after = dialect.render(Chat(messages, chat.tools)).text.split(MARK)
    if len(after) != 1 or not (text.startswith(before) and text.endswith(after[0])):
        raise ValueError(f"it is not certain where the chat template puts message {index + 1}")
    return len(before), _past_tag(text, len(text) - len(after[0]))


def _is_plainly_whole(chat: Chat, text: str, turns: list[Turn]) -> bool:
    """Whether there is nothing but content, and each stands as it is: an answer in its turn, others between."""
    answered = done = 0
    for index, message in enumerate(chat.messages):
        # Templates often have no place for these roles, and a short text may stand there by chance.
        is_unusual = index and message.role not in ("user", "assistant")
        if is_unusual or message.calls or message.reasoning or message.name:
            return False
        start, end, holes = turns[answered] if answered < len(turns) else (len(text), 0, [])
        if message.role != "assistant":
            start, end = done, start
        if holes or (at := text.find(content := message.content.strip(), start, end)) < 0:
            return False
        answered, done = (answered + 1, end) if message.role == "assistant" else (answered, at + len(content))
    return not chat.tools


def _place_of_reasoning(tags: list[str], dialect: Dialect) -> int | None:
    """Which of the stretches of content around these tags is reasoning. An answer may also just mention a tag."""
    if tags[:2] == ["<think>", "</think>"]:
        return 1
    return 0 if tags[:1] == ["</think>"] and dialect.opens_reasoning else None


class _Marked(NamedTuple):
    what: str
    answer: int | None  # the turn that it belongs in
    may_drop: bool


def _audit(dialect: Dialect, chat: Chat) -> bool:
    """Render again with a mark in each part, to see that all arrive in their place.

    Returns whether reasoning is dropped, which templates do on purpose.
    """
    marked: list[_Marked] = []

    def mark(text: str, what: str, answer: int | None = None, may_drop: bool = False) -> str:
        if not (kept := text.rstrip()):
            return text
        marked.append(_Marked(what, answer, may_drop))
        return f"{kept}{MARK}{len(marked) - 1:07}{text[len(kept) :]}"

    def mark_message(message: Message, number: int, answer: int | None) -> Message:
        of, new = f"of message {number}", replace(message)
        # gpt-oss takes the content beside a call for reasoning.
        is_reasoning = bool(message.calls) and dialect.writes_beside_calls and dialect.knows_reasoning
        texts = []
        for part in message.parts or [message.content]:
            stretches = THINK_TAGS.split(part)
            thought = _place_of_reasoning(stretches[1::2], dialect)
            stretches[::2] = [
                mark(text, f"the content {of}", answer, is_reasoning or place == thought)
                for place, text in enumerate(stretches[::2])
            ]
            texts.append("".join(stretches))
        new.content, new.parts = "".join(texts), message.parts and texts
        new.reasoning = mark(message.reasoning or "", f"the reasoning {of}", answer, dialect.knows_reasoning)
        new.calls = [call._replace(name=mark(call.name, f"a call {of}", answer)) for call in message.calls or ()]
        if message.name and message.role != "tool":
            new.name = mark(message.name, f"the name {of}", answer)
        return new

    def mark_tool(function: Json) -> Json:
        new = function | {"name": mark(function["name"], "the record's tools")}
        what = f"the parameters of the tool {function['name'][:40]!r}"
        if isinstance(schema := function.get("parameters"), dict):
            if isinstance(named := schema.get("properties"), dict):
                new["parameters"] = schema | {"properties": {mark(key, what): named[key] for key in named}}
            elif schema.get("type") != "object":  # They stand without a JSON Schema around them.
                new["parameters"] = {mark(key, what): schema[key] for key in schema}
        elif schema and isinstance(schema, list):
            new["parameters"] = [*schema, {"name": mark("name", what), "type": "string", "description": ""}]
        return new

    tools = chat.tools and [tool | {"function": mark_tool(tool["function"])} for tool in chat.tools]
    answers = iter(range(len(chat.messages)))
    messages = [
        mark_message(message, number, next(answers) if message.role == "assistant" else None)
        for number, message in enumerate(chat.messages, 1)
    ]
    text, turns = dialect.render(Chat(messages, tools))
    anywhere, within = set(map(int, MARKS.findall(text))), set()
    for answer, (start, end, holes) in enumerate(turns):
        edges = [start, *(edge for hole in holes for edge in hole), end]
        for number in map(int, MARKS.findall(" ".join(map(text.__getitem__, map(slice, edges[::2], edges[1::2]))))):
            if number < len(marked) and marked[number].answer != answer:
                raise ValueError(f"the chat template puts {marked[number].what} into another message's turn")
            within.add(number)
    for number, (what, belongs, may_drop) in enumerate(marked):
        if number not in anywhere and not may_drop:
            raise ValueError(f"the chat template leaves out {what}; remove that, or set another chat.template")
        if number in anywhere and belongs is not None and number not in within:
            raise ValueError(f"the chat template puts {what} outside its turn")
    return not anywhere.issuperset(range(len(marked)))
