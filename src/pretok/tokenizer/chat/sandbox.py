"""Runs a chat template as transformers does, within limits, and notes what it writes for each answer.

A template is a loop over messages, so the text of one pass through that loop is one message's turn. The calls
that note this are added to the template's syntax tree. They write nothing, and so cannot change the text.
"""

import datetime
import itertools
import json
import time
from collections.abc import Iterable, Mapping, Sized
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from pretok.errors import ConfigError, PretokError

MOST_SECONDS = 5  # of processor time, for one conversation
MOST_CHARACTERS = 1 << 26
TRACE = "_pretok_trace"
OF_DICTS = frozenset(dir(dict))
# What the sandbox always lets a template read. Asking it each time would be most of the time to render.
HARMLESS = {
    str: {"strip", "lstrip", "rstrip", "split", "replace", "startswith", "endswith"},
    dict: {"get", "items"},
    LoopContext: {"index", "index0", "first", "last"},
}

Span = tuple[int, int]


class Turn(NamedTuple):
    """Where an assistant's message stands in the text, with its header and its end."""

    start: int
    end: int
    holes: list[Span]  # other messages within it, as Gemma 4 puts a tool's result


class Rendered(NamedTuple):
    text: str
    turns: list[Turn]


class Runaway(PretokError):
    """This ends a job even where bad records are skipped, since each might take as long."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"the chat template was stopped after {limit} for one conversation; check its loops")


def _check_size(size: float) -> None:
    if size > MOST_CHARACTERS:
        raise Runaway(f"making over {MOST_CHARACTERS:,} characters")


def _bounded(value: Any) -> Any:
    if type(value) in (str, list, tuple):
        _check_size(len(value))
    return value


def _joined(chunks: Iterable[str]) -> str:
    _check_size(sum(map(len, chunks := list(chunks))))
    return "".join(chunks)


class _Trace:
    """One rendering: the chunks of text so far, and the passes through loops that wrote them."""

    def __init__(self, messages: list[dict[str, Any]]) -> None:
        self._messages = set(map(id, messages))
        self._chunks: list[str] = []
        self._open: list[tuple[int, int, bool]] = []  # of a pass: its loop, first chunk, and if it is an answer
        self._turns: list[Turn] = []  # counted in chunks
        self._holes: list[Span] = []
        self._steps, self._deadline = 0, 0.0

    def _step(self) -> None:
        self._steps += 1
        if self._steps % 64 == 0:
            self._deadline = self._deadline or time.thread_time() + MOST_SECONDS
            if time.thread_time() > self._deadline:
                raise Runaway(f"{MOST_SECONDS} seconds")

    def _enter(self, loop: int, item: Any, index: Any = None) -> None:
        self._step()
        if self._open:
            self._leave(loop)
        if index is not None:
            item = item[index] if type(item) is list and index in range(len(item)) else None
        # Some templates loop over their own copies of the messages. Within a turn, a dict may be any data.
        if type(item) is dict and "role" in item and (not self._open or id(item) in self._messages):
            self._open.append((loop, len(self._chunks), item["role"] == "assistant"))

    def _leave(self, loop: int) -> None:
        if not self._open or self._open[-1][0] != loop:
            return
        (_, start, is_answer), end = self._open.pop(), len(self._chunks)
        if start == end:
            return
        if self._open:
            self._holes.append((start, end))
        else:
            if is_answer:
                self._turns.append(Turn(start, end, self._holes))
            self._holes = []

    def _finish(self, chunks: Iterable[str]) -> Rendered:
        self._chunks.extend(chunks)  # It grows while the template runs.
        at = [0, *itertools.accumulate(map(len, self._chunks))]
        _check_size(at[-1])
        turns = [
            Turn(at[start], at[end], holes and [(at[first], at[last]) for first, last in holes])
            for start, end, holes in self._turns
            if at[start] < at[end]
        ]
        return Rendered("".join(self._chunks), turns)


class _Tracing(NodeTransformer):
    """Adds the calls to `_Trace`, and bounds the values that can double."""

    def __init__(self) -> None:
        self.loops = itertools.count()

    def visit_For(self, node: nodes.For, buffered: bool = False) -> list[nodes.Node]:
        buffered = buffered or node.recursive
        self.generic_visit(node, buffered)
        if buffered or not node.find(nodes.Output) or not isinstance(target := node.target, nodes.Name):
            node.body.insert(0, self._call("_step"))
            return [node]
        loop, item = nodes.Const(next(self.loops)), nodes.Name(target.name, "load")
        # In a loop over a range, the message is `messages[i]`.
        lists = [each.node for each in node.find_all(nodes.Getitem) if each.arg == item]
        by_index = isinstance(node.iter, nodes.Call) and lists and isinstance(lists[0], nodes.Name)
        node.body.insert(0, self._call("_enter", loop, *([lists[0], item] if by_index else [item])))
        return [node, self._call("_leave", loop)]

    def visit_Macro(self, node: nodes.Node, buffered: bool = False) -> nodes.Node:
        """What is written in here is held back, so its place in the text is not known."""
        return self.generic_visit(node, True)

    visit_AssignBlock = visit_FilterBlock = visit_CallBlock = visit_Macro

    def visit_Assign(self, node: nodes.Assign, buffered: bool = False) -> nodes.Node:
        if node.find((nodes.Add, nodes.Concat, nodes.Filter, nodes.Call)):  # type: ignore[arg-type]
            node.node = nodes.Filter(node.node, "_bounded", [], [], None, None)
        return node

    @staticmethod
    def _call(method: str, *arguments: nodes.Expr) -> nodes.Node:
        return nodes.ExprStmt(nodes.Filter(nodes.Name(TRACE, "load"), method, list(arguments), [], None, None))


class _Generation(Extension):
    """Reads `{% generation %}`. Templates disagree on what belongs inside it, so it has no effect."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(Namespace):
    """As in transformers, it refuses names that Python might look for."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *arguments: Any, **named: Any) -> None:
        for name, value in dict(*arguments, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise jinja2.TemplateError(f"a namespace cannot hold {name!r}")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class _Dict:
    """Stands for `dict`, without the class's own methods, which could change any dict."""

    __call__, fromkeys = dict, dict.fromkeys


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])
    concat = staticmethod(_joined)

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in OF_DICTS:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        if kind is _Namespace and attribute in obj.__dict__:
            return obj.__dict__[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if type(function) is BuiltinMethodType and named.keys() <= {"_loop_vars"}:
            return function(*arguments)
        context[TRACE]._step()
        return super().call(context, function, *map(_bounded, arguments), **named)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, Sized) else abs(side) for side in (left, right)]
        if operator == "**":
            _check_size(int(sizes[0]).bit_length() * sizes[1] * 1000)
        elif isinstance(left, Sized) or isinstance(right, Sized):
            _check_size(sizes[0] * sizes[1])
        return super().call_binop(context, operator, left, right)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Program:
    """A compiled template, with the variables and the date that it sees."""

    def __init__(self, source: str, variables: Mapping[str, Any], date: str | None) -> None:
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        sandbox.filters |= {name: getattr(_Trace, name) for name in ("_step", "_enter", "_leave")}
        sandbox.filters |= {"tojson": _tojson, "_bounded": _bounded}
        try:
            tree = sandbox.parse(source)
            self.names = {name.name for name in tree.find_all(nodes.Name)}
            self.fields = {each.attr for each in tree.find_all(nodes.Getattr)} | _strings([tree])
            sought = (each for each in tree.find_all(nodes.Compare) if each.ops[0].op in ("in", "notin"))
            self.sought = sorted(text for text in _strings(sought) if not text.isidentifier())
            self._template = sandbox.from_string(_Tracing().visit(tree).set_environment(sandbox))
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(
                f"the chat template is no valid Jinja: line {error.lineno}: {error.message}"
            ) from None
        except (RecursionError, SyntaxError) as error:  # from Python's compiler
            raise ConfigError(f"the chat template cannot be compiled: {error}") from None
        del sandbox.globals["lipsum"]
        additions = {
            "dict": _Dict(),
            "namespace": _Namespace,
            "raise_exception": _raise_exception,
            "strftime_now": lambda format: datetime.date.fromisoformat(str(date)).strftime(format),
        }
        self.variables = {**sandbox.globals, **additions, "documents": None, **variables}

    def render(self, messages: list[dict[str, Any]], tools: Any, prompt: bool = False) -> Rendered:
        """A ValueError says why the template refuses."""
        trace = _Trace(messages)
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompt, TRACE: trace}
        try:
            context = self._template.new_context(self.variables | given, shared=True)
            return trace._finish(self._template.root_render_func(context))
        except Runaway:
            raise
        except RecursionError, MemoryError:
            raise Runaway("using up its memory") from None
        except Exception as error:
            raise ValueError(f"the chat template refuses the conversation: {str(error)[:300]}") from None


def _strings(trees: Iterable[nodes.Node]) -> set[str]:
    return {each.value for tree in trees for each in tree.find_all(nodes.Const) if isinstance(each.value, str)}
