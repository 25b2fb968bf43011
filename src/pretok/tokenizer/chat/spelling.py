"""Templates differ in how they want content and calls. Small conversations show which way one takes."""

import contextlib
import json
import re
from typing import Any, NamedTuple

from pretok.tokenizer.chat.messages import Message
from pretok.tokenizer.chat.sandbox import Program
from pretok.tokenizer.chat.tools import Call, Json

ABSENT: Any = object()
DUMPED = "['\"]text['\"]: "  # shows that a template has written out the list of parts itself
# The messages of those conversations. No template has such words of its own.
QUESTION, ANSWER = Message("user", "Question7"), Message("assistant", "Answer7")
CALL = Call("function7", {"key7": "value7"}, None, {"type": "function", "id": "call77777"})
CALLING = Message("assistant", "", is_null=True, calls=[CALL])
RESULT = Message("tool", "Result7", name=CALL.name, call_id=CALL.beside["id"])
PROPERTIES = {"key7": {"type": "string", "description": "A key"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["key7"]}
TOOLS = [{"type": "function", "function": {"name": CALL.name, "description": "A tool", "parameters": SCHEMA}}]


class Spelling(NamedTuple):
    needs_parts: bool = False  # whether content must be a list of parts
    takes_parts: bool = False
    knows_developer: bool = False
    string_arguments: bool = False
    blanks: tuple[Any, ...] = (ABSENT, "")  # what may stand for no content beside a call

    def of(self, messages: list[Message]) -> list[Json]:
        return list(map(self._message, messages))

    def _message(self, message: Message) -> Json:
        role = "developer" if message.is_developer and self.knows_developer else message.role
        spelled: Json = {"role": role, "content": message.content}
        if self.needs_parts or (message.parts and self.takes_parts):
            spelled["content"] = [{"type": "text", "text": text} for text in message.parts or [message.content]]
        if message.name:
            spelled["name"] = message.name
        if message.call_id is not None:
            spelled["tool_call_id"] = message.call_id
        if message.reasoning:
            spelled |= dict.fromkeys(("reasoning_content", "thinking", "reasoning"), message.reasoning)
        if message.calls:
            spelled["tool_calls"] = list(map(self._call, message.calls))
            if not message.content and not self.needs_parts:
                spelled["content"] = "" if "" in self.blanks and not message.is_null else self.blanks[0]
                if spelled["content"] is ABSENT:
                    del spelled["content"]
        return spelled

    def _call(self, call: Call) -> Json:
        arguments: Json | str = call.arguments
        if self.string_arguments:
            arguments = call.spelled or json.dumps(arguments, ensure_ascii=False, default=str)
        return call.beside | {"function": {"name": call.name, "arguments": arguments}}


def learn_spelling(program: Program, tools: list[Json] | None) -> Spelling:
    def writes(spelling: Spelling, answer: Message, wanted: str, unwanted: str) -> bool:
        with contextlib.suppress(ValueError):
            text = program.render(spelling.of([QUESTION, answer]), tools).text
            _, asked, rest = text.partition(QUESTION.content)
            return bool(asked) and wanted in rest and not re.search(unwanted, rest)
        return False

    needs_parts = not writes(Spelling(), ANSWER, ANSWER.content, DUMPED)
    takes_parts = writes(Spelling(needs_parts=True), ANSWER, ANSWER.content, DUMPED)
    found = Spelling(needs_parts and takes_parts, takes_parts, "developer" in program.fields)
    for as_string in (False, True):
        tries = (found._replace(string_arguments=as_string, blanks=(blank,)) for blank in (ABSENT, "", None))
        if blanks := [each.blanks[0] for each in tries if writes(each, CALLING, "value7", "None")]:
            return found._replace(string_arguments=as_string, blanks=tuple(blanks))
    return found
