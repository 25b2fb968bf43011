"""One comparison of a `where`, for each record of a batch."""

import datetime
import decimal
import functools
import itertools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from pretok.config.checks import brief
from pretok.config.conditions import Comparison, Field
from pretok.sources.fields.values import KINDS, kind_of

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, whole: item in whole,
    "not in": lambda item, whole: item not in whole,
}
WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,100}")
NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
TRUTH = {"true": True, "false": False, "1": True, "0": False}


def compare(test: Comparison, columns: Mapping[str, list[Any]], are_cells: bool) -> list[bool | str]:
    """For each record the result, or why its values cannot be compared."""
    left, right = (columns[side.name] if isinstance(side, Field) else None for side in (test.left, test.right))
    if left is not None and test.right is None:
        return [(value is None) == (test.operator == "is") for value in left]
    apply = OPERATORS[test.operator]
    if left is not None and right is None and _are_like(left, test.right):
        return [value is not None and apply(value, test.right) for value in left]
    if right is not None and left is None and _are_like(right, test.left) and _is_simple(test):
        return [value is not None and apply(test.left, value) for value in right]
    pairs = zip(
        itertools.repeat(test.left) if left is None else left,
        itertools.repeat(test.right) if right is None else right,
        strict=False,
    )
    return [one is not None and other is not None and _compare(test, one, other, are_cells) for one, other in pairs]


def _example(value: Any) -> Any:
    return next(iter(value)) if isinstance(value, frozenset) else value


def _are_like(column: list[Any], literal: Any) -> bool:
    """Whether Python's operators can be used as they are."""
    kinds = set(map(type, column)) - {type(None)}
    return decimal.Decimal not in kinds and {KINDS.get(kind) for kind in kinds} <= {kind_of(_example(literal))}


def _is_simple(test: Comparison) -> bool:
    return isinstance(test.left, str) or test.operator not in ("in", "not in")


def _compare(test: Comparison, left: Any, right: Any, are_cells: bool) -> bool | str:
    try:
        if test.operator not in ("in", "not in"):
            return bool(OPERATORS[test.operator](*_alike(test, left, right, are_cells)))
        if isinstance(right, frozenset):
            value = _alike(test, left, _example(right), are_cells)[0]
            found = value in (_moments(right) if isinstance(value, datetime.datetime) else right)
        elif isinstance(right, list | tuple):
            found = any([operator.eq(*_alike(test, left, item, False)) for item in right if item is not None])  # noqa: C419
        elif isinstance(left, str) and isinstance(right, str):
            found = left in right
        else:
            raise TypeError
        return found == (test.operator == "in")
    except TypeError, ValueError, OverflowError:
        return _mismatch(test, left, right)


def _alike(test: Comparison, left: Any, right: Any, are_cells: bool) -> tuple[Any, Any]:
    """Two values as one kind. Raises TypeError or ValueError if they cannot be."""
    if isinstance(left, datetime.date) or isinstance(right, datetime.date):
        return _moment(left), _moment(right)
    if are_cells:
        if isinstance(test.left, Field) and isinstance(test.right, Field):
            are_numbers = [bool(NUMBER.fullmatch(str(each).strip())) for each in (left, right)]
            if all(are_numbers) or (any(are_numbers) and test.operator not in ("==", "!=")):
                left, right = _parsed(left, 0), _parsed(right, 0)
        elif isinstance(test.left, Field):
            left = _parsed(left, right)
        else:
            right = _parsed(right, left)
    if kind_of(left) != kind_of(right):
        raise TypeError
    if float in (type(left), type(right)) and decimal.Decimal in (type(left), type(right)):
        return float(left), float(right)  # Exactly, the float 0.1 is more than the decimal.
    return left, right


def _parsed(cell: Any, like: Any) -> Any:
    if not isinstance(cell, str) or isinstance(like, str):
        return cell
    word = cell.strip().lower()
    if isinstance(like, bool):
        return TRUTH.get(word, cell)
    return int(word) if WHOLE_NUMBER.fullmatch(word) else float(word) if NUMBER.fullmatch(word) else cell


def _moment(value: Any) -> datetime.datetime:
    """In UTC, without a zone. A date stands for its midnight."""
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime.fromisoformat(str(value) if isinstance(value, datetime.date) else value)
    moment: datetime.datetime = value
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment


@functools.cache
def _moments(literals: frozenset[Any]) -> frozenset[datetime.datetime]:
    return frozenset(map(_moment, literals))


def _mismatch(test: Comparison, left: Any, right: Any) -> str:
    def described(side: Any, value: Any) -> str:
        if isinstance(side, Field):
            shown = str(value) if isinstance(value, datetime.date) else brief(value)
            return f"the field {side.name!r}, which is {kind_of(value)} ({shown}),"
        return f"{brief(min(value) if isinstance(value, frozenset) else value)},"

    one, other = described(test.left, left), described(test.right, right)[:-1]
    is_search = test.operator in ("in", "not in") and isinstance(test.right, Field)
    is_date = isinstance(left, datetime.date) or isinstance(right, datetime.date)
    one = one if isinstance(test.left, Field) else one[:-1]
    problem = f"look for {one} in {other}" if is_search else f"compare {one} with {other}"
    return f"`where` cannot {problem}" + ('; write a date as "2024-01-31" or "2024-01-31T12:00:00Z"' * is_date)
