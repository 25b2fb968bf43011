"""Which records meet a `where`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.config import conditions
from pretok.config.conditions import Comparison, Condition
from pretok.sources.fields.comparing import compare
from pretok.sources.fields.values import plain, to_python
from pretok.sources.files import BadFile, Typing, no_field

ROWS_AT_ONCE = 1 << 15


def meets(where: str, table: pa.Table) -> NDArray[np.bool_]:
    """For each row of a table whose columns are named as the fields, dots and all. Raises BadFile."""
    names, found = conditions.fields(where), [np.zeros(0, np.bool_)]
    for name in names:
        if name not in table.schema.names:
            raise BadFile(no_field(name, table.schema.names, "`where` can test only the fields that were kept"))
    for batch in table.select(names).to_batches(ROWS_AT_ONCE):
        found.append(evaluate(where, {name: plain(batch[name])[0] for name in names}, len(batch), "table")[0])
    return np.concatenate(found)


def evaluate(
    where: str, columns: Mapping[str, Any], rows: int, typing: Typing
) -> tuple[NDArray[np.bool_], dict[int, str]]:
    """The records that meet a condition, and by index why some could not be tested.

    In a table, a wrong type is the file's fault and not a record's, so that raises BadFile.
    """
    values = {name: _as_list(columns[name], typing) for name in conditions.fields(where)}
    problems: dict[int, str] = {}

    def passing(node: Condition, asked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """As in Python, `and` and `or` ask no further once a record is decided."""
        if isinstance(node, Comparison):
            results = compare(node, values, typing == "csv")
            if str in set(map(type, results)):
                for row in np.flatnonzero(asked).tolist():
                    if isinstance(cause := results[row], str):
                        problems.setdefault(row, cause)
                results = [each is True for each in results]
            return asked & np.array(results, np.bool_)
        left = asked
        for part in node.parts:
            left = passing(part, left) if node.operator == "and" else left & ~passing(part, left)
        return asked & ~left if node.operator == "or" else left

    met = passing(conditions.parse(where), np.ones(rows, np.bool_))
    if problems and typing == "table":
        raise BadFile(problems[min(problems)])
    return met, problems


def _as_list(column: Any, typing: Typing) -> list[Any]:
    values = column if isinstance(column, list) else to_python(column)
    return [None if cell == "" else cell for cell in values] if typing == "csv" else values
