"""A source's `where`: a condition in Python's spelling. It is parsed into a small tree, and never run as Python."""

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pretok.config.checks import TEXT, accepts, brief, text
from pretok.errors import ConfigError

LONGEST, DEEPEST = 100_000, 32  # characters, and levels of `and`, `or` and `not`
WORDS = {"true": True, "false": False, "none": None, "null": None}
OPERATORS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
OPERATORS |= {ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not"}
QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]+`)""", re.DOTALL)
BACKTICKS = "put a name in backticks if it has a space or a hyphen or is a keyword, as in `word count`"
# Habits from other languages, as they show outside quotes, in a condition that was refused.
HABITS = {
    r"&|\bAND\b": "write `and`",
    r"\||\bOR\b": "write `or`",
    r"<>|!==": "write `!=`",
    r"=>|=<": "write `>=` or `<=`",
    r"(?<![=!<>])=(?!=)|===": "write `==` to compare",
    r"\bIS\b": "write `is None` or `is not None`",
    r"\bIN\b": "write `in` or `not in`",
    r"!(?!=)|~|\bNOT\b": "write `not`",
    r"(?i)\b(i?like|contains)\b": 'to look for a part of a text, write `"part" in field`',
    r"(?i)\bbetween\b": "for a range, write `1 <= field <= 5`",
    r"[“”‘’]": "use straight quotes",
    r"[\"'`]": "a quote is not closed",
    r"\b\d{4}-\d\d-\d\d\b": 'put a date in quotes, as in "2024-01-31"',
}


@dataclass(frozen=True)
class Field:
    name: str


class Comparison(NamedTuple):
    """A side is a Field, a string, a number or a bool. After `in` it may be a frozenset; after `is`, None."""

    left: Any
    operator: str
    right: Any


class Logic(NamedTuple):
    operator: str  # "and", "or" or "not"
    parts: tuple[Comparison | Logic, ...]


Condition = Comparison | Logic


@accepts(TEXT)
def condition(value: Any, key: str) -> str:
    where = text(value, key)
    try:
        parse(where)
    except ConfigError as refusal:
        raise ConfigError(f"{key}: cannot understand {brief(where)}: {refusal}") from None
    return where


@functools.cache
def fields(where: str | None) -> tuple[str, ...]:
    sides = (side for each in _comparisons(parse(where)) for side in (each.left, each.right)) if where else ()
    return tuple(dict.fromkeys(side.name for side in sides if isinstance(side, Field)))


def optional_fields(where: str | None) -> list[str]:
    """Those that are tested for None. A record may lack them."""
    return [each.left.name for each in _comparisons(parse(where)) if each.right is None] if where else []


def _comparisons(node: Condition) -> Iterator[Comparison]:
    if isinstance(node, Comparison):
        yield node
    else:
        for part in node.parts:
            yield from _comparisons(part)


@functools.cache
def parse(where: str) -> Condition:
    if len(where) > LONGEST:
        raise ConfigError(f"it has more than {LONGEST:,} characters")
    parts = QUOTED.split(where)
    unquoted = " ".join(parts[::2])
    if "#" in unquoted:
        raise ConfigError("a condition cannot hold a comment")
    # A name in backticks becomes one that Python takes: {"its name"}.x cannot be typed by accident.
    parts[1::2] = [f" {{{part[1:-1]!r}}}.x " if part[0] == "`" else part for part in parts[1::2]]
    parts[::2] = [re.sub(r"\s", " ", part) for part in parts[::2]]
    try:
        with warnings.catch_warnings(action="ignore"):  # about an escape such as \d, which stays as it is
            tree = ast.parse("".join(parts).strip(), mode="eval")
        return _condition(tree.body, 0)
    except RecursionError, MemoryError:
        raise ConfigError("it is nested too deeply") from None
    except ConfigError as refusal:
        cause = str(refusal)
    except (SyntaxError, ValueError) as error:
        cause = str(getattr(error, "msg", error)).partition(". ")[0]
        cause += f'; write it as in Python, like score >= 3 and lang == "en", and {BACKTICKS}'
    raise ConfigError(next((advice for habit, advice in HABITS.items() if re.search(habit, unquoted)), cause))


def _condition(node: ast.expr, depth: int) -> Condition:
    if depth > DEEPEST:
        raise RecursionError
    match node:
        case ast.BoolOp(op, values):
            return Logic(type(op).__name__.lower(), tuple(_condition(each, depth + 1) for each in values))
        case ast.UnaryOp(ast.Not(), operand):
            return Logic("not", (_condition(operand, depth + 1),))
        case ast.Compare(left, ops, others):
            sides = list(map(_side, [left, *others]))
            return Logic("and", tuple(map(_comparison, sides, [OPERATORS[type(op)] for op in ops], sides[1:])))
    if not isinstance(side := _side(node), Field):
        advice = 'compare it with a field, or for several values write `field in ["a", "b"]`'
        raise ConfigError(f"{brief(side)} is no condition; {advice}")
    return Comparison(side, "==", True)


def _comparison(left: Any, operator: str, right: Any) -> Comparison:
    if operator in ("is", "is not"):
        if right is not None:
            raise ConfigError("`is` goes only with None; write `==` or `!=`")
    elif left is None or right is None:
        raise ConfigError("a comparison with None is always false; write `field is None` or `field is not None`")
    elif operator in ("in", "not in") and not isinstance(right, Field | frozenset):
        raise ConfigError(f"after `in` comes a field or a list, such as [{brief(right)}]")
    if isinstance(left, frozenset) or (isinstance(right, frozenset) and operator not in ("in", "not in")):
        raise ConfigError("a list can only follow `in` or `not in`")
    if not (isinstance(left, Field) or isinstance(right, Field)):
        raise ConfigError(f"a comparison needs a field, whose name has no quotes; {BACKTICKS}")
    return Comparison(left, operator, right)


def _side(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float() as number)):
            return -number if isinstance(sign, ast.USub) else +number
        case ast.Name(name):
            return WORDS.get(name.lower(), Field(name))
        case ast.Attribute(ast.Set([ast.Constant(str(name))]), "x"):
            return Field(name)
        case ast.Attribute(outer, name) if isinstance(parent := _side(outer), Field):
            return Field(f"{parent.name}.{name}")
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return _choices(list(map(_side, items)))
        case ast.BinOp():
            raise ConfigError(f"there is no arithmetic; {BACKTICKS}")
        case ast.Subscript():
            raise ConfigError("there is no indexing; reach a nested field with a dot, as in meta.lang")
        case ast.Call():
            raise ConfigError('there are no functions; to look for a part of a text, write `"part" in field`')
    raise ConfigError("only fields, texts, numbers, True and False can be compared")


def _choices(items: list[Any]) -> frozenset[Any]:
    kinds = {float if type(item) is int else type(item) for item in items}
    if type(None) in kinds:
        raise ConfigError("None cannot be in a list; add `or field is None`")
    if kinds not in ({str}, {float}, {bool}):
        raise ConfigError("a list must hold texts in quotes, or numbers, and only one of the two")
    return frozenset(items)
