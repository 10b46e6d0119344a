"""Any list of rows in a result, as a pandas DataFrame. It serves ``Result.table``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from riskscale.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def list_path(kind: type, name: str) -> str:
    """The whole path of the list that goes by this name in a kind of document."""
    lists = dict(_lists_in(kind))
    found = [name] if name in lists else [path for path in lists if path.endswith(f".{name}")]
    if len(found) != 1:
        raise InputError(f"{name!r} is not the name of one list of rows. Choose from: {', '.join(found or lists)}.")
    return found[0]


def data_frame(document: object, path: str) -> pd.DataFrame:
    import pandas as pd

    rows: list[tuple[dict[str, Any], Any]] = [({}, document)]  # Each value, with the columns of the rows that hold it.
    for step in path.split("."):
        rows = [(outer, getattr(value, step)) for outer, value in rows if value is not None]
        if rows and isinstance(rows[0][1], tuple):
            rows = [(outer | _columns(row), row) for outer, value in rows for row in value]
    empty = [each.name for each in fields(dict(_lists_in(type(document)))[path])]
    return pd.DataFrame([columns for columns, _ in rows], columns=None if rows else empty)


def _lists_in(kind: type, prefix: str = "") -> Iterator[tuple[str, type]]:
    """The path of each list of rows in a dataclass, and the type of its rows."""
    for name, hint in get_type_hints(kind).items():
        inner = next(iter(get_args(hint)), hint)
        if is_dataclass(inner) and isinstance(inner, type):
            if get_origin(hint) is tuple:
                yield prefix + name, inner
            yield from _lists_in(inner, f"{prefix}{name}.")


def _columns(row: Any) -> dict[str, Any]:
    """The fields of a single row within this one get dotted names, such as an operating point's ``rates.fnir``."""
    columns = {}
    for name, hint in get_type_hints(type(row)).items():
        value, inner = getattr(row, name), next(filter(is_dataclass, get_args(hint)), None)
        if inner is None:
            columns[name] = value
        elif get_origin(hint) is not tuple:
            columns |= {f"{name}.{each.name}": getattr(value, each.name, None) for each in fields(inner)}
    return columns
