"""Learns from small conversations how a template frames an answer."""

import contextlib
import functools
import re
from typing import NamedTuple

from msgspec.structs import replace

from pretok.tokenizer.chat.messages import Chat, Message
from pretok.tokenizer.chat.sandbox import Program, Rendered, Turn
from pretok.tokenizer.chat.spelling import ANSWER, CALL, CALLING, QUESTION, RESULT, TOOLS, learn_spelling

TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
THINK_TAGS = re.compile("(</?think>)")


class Frame(NamedTuple):
    """What a template writes around an answer."""

    headers: tuple[str, ...]  # longest first
    closes: tuple[bool, bool]  # whether a turn has an end of its own: within a conversation, and as the last
    trailer: str  # what a turn has after the eos token, such as the start of the next header


class Dialect:
    """A template, with what is known of its ways in conversations with tools, or without."""

    def __init__(self, program: Program, has_tools: bool) -> None:
        self.program, self.tools = program, TOOLS if has_tools else None
        self.spelling = learn_spelling(program, self.tools)
        self.frames: dict[tuple[str, str], Frame] = {}
        self.knows_reasoning = bool(program.fields & {"reasoning_content", "reasoning", "thinking"})
        self.writes_beside_calls = False
        with contextlib.suppress(ValueError):
            both = Chat([QUESTION, replace(ANSWER, calls=[CALL])], self.tools)
            self.writes_beside_calls = ANSWER.content in self.render(both).text

    def render(self, chat: Chat) -> Rendered:
        """The text, with a turn for each of the assistant's messages."""
        rendered = self.program.render(self.spelling.of(chat.messages), chat.tools)
        if len(rendered.turns) == [message.role for message in chat.messages].count("assistant"):
            return rendered
        return Rendered(rendered.text, self.turns_by_prefixes(chat, rendered.text))

    def turns_by_prefixes(self, chat: Chat, text: str) -> list[Turn]:
        """The slow and obvious way: a turn is what a message adds to the text of the messages before it.

        It serves a template without a plain loop, provided that later messages leave earlier text as it is.
        """
        messages, turns = self.spelling.of(chat.messages), []
        for index, message in enumerate(chat.messages):
            if message.role == "assistant":
                before, after = (self.program.render(messages[:n], chat.tools).text for n in (index, index + 1))
                if not (text.startswith(after) and after.startswith(before) and after != before):
                    raise ValueError(f"it is not certain where the chat template puts message {index + 1}")
                turns.append(Turn(len(before), len(after), []))
        return turns

    @functools.cached_property
    def opens_reasoning(self) -> bool:
        """Whether the generation prompt writes <think>, so that an answer has only the closing tag."""
        asked = self.program.render(self.spelling.of([QUESTION]), self.tools, True).text
        return asked.rstrip().endswith("<think>")

    def stand_in(self, system: str) -> str:
        """A system prompt with only what the template looks for in this one, such as /no_think."""
        return " ".join(["System7", *(text for text in self.program.sought if text in system)])

    def frame(self, after: str, system: str) -> Frame:
        """For an answer that follows a message of this role, in a conversation with this `stand_in` or none."""
        if (frame := self.frames.get((after, system))) is None:
            start = [Message("system", system), QUESTION] if system else [QUESTION]
            between = {"tool": [CALLING, RESULT], "assistant": [Message("assistant", "Earlier7")]}.get(after, [])
            try:
                frame = self._learn_frame([*start, *between])
            except ValueError:
                frame = self._learn_frame(start)
            self.frames[after, system] = frame
        return frame

    def _learn_frame(self, before: list[Message]) -> Frame:
        """The header is what the model is given when it is asked to answer: the generation prompt.

        A prompt may go on to open the answer, with <think> say, where a finished turn has something else.
        The header of that turn is the prompt up to there.
        """
        place, last = sum(message.role == "assistant" for message in before), before[-1].content
        asked = self.program.render(self.spelling.of(before), self.tools, True).text.rpartition(last)[2]
        headers: set[str] = set()

        def answered(*messages: Message) -> str:
            """Learn from the turn of the first of these messages, and return it."""
            text, turns = self.render(Chat([*before, *messages], self.tools))
            turn, gap = text[turns[place].start : turns[place].end], text[: turns[place].start].rpartition(last)[2]
            if prompt := asked[len(gap) :] if asked.startswith(gap) else "":
                # Without reasoning, a second newline follows the tag. The two are one token, so it is given too.
                headers.update([prompt, prompt + "\n" * prompt.endswith("<think>\n")])
            if not turn.startswith(tuple(headers)):
                cuts = [prompt[: tag.start()] for tag in TAG.finditer(prompt) if tag.start()]
                headers.update([cut for cut in cuts if turn.startswith(cut)][-1:])
            return turn

        closes, trailer, eos = [], "", self.program.variables.get("eos_token")
        for later in ([QUESTION, ANSWER], []):
            opening, found, ending = (turn := answered(ANSWER, *later)).partition(ANSWER.content)
            if not found:
                raise ValueError("the chat template does not write the assistant's messages")
            if not turn.startswith(tuple(headers)):  # The prompt stands before the turn, or there is none.
                headers.add(THINK_TAGS.split(opening)[0].rstrip(" "))
            closes.append(bool(ending.strip()))
            trailer = trailer or (ending.partition(eos)[2] if isinstance(eos, str) and eos else "")
        for other in (CALLING, replace(CALLING, reasoning="Thought7"), replace(ANSWER, reasoning="Thought7")):
            with contextlib.suppress(ValueError):
                answered(other)
        return Frame(tuple(sorted(headers, key=len, reverse=True)), (closes[0], closes[1]), trailer)
