"""Any list of rows in a result, as a pandas DataFrame. It serves ``Result.table``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, get_args, get_origin, get_type_hints

from riskscale.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def list_path(kind: type, name: str) -> str:
    """The whole path of the list that goes by this name in a kind of document."""
    paths = [path for path, _ in _lists_in(kind)]
    if name in paths:
        return name
    matches = [path for path in paths if path.endswith(f".{name}")]
    # The lists under "returned" repeat the names of others, which keep their short names.
    matches = [path for path in matches if not path.startswith("returned.")] or matches
    if len(matches) != 1:
        raise InputError(f"{name!r} is not the name of one list of rows. Choose from: {', '.join(matches or paths)}.")
    return matches[0]


def data_frame(document: object, path: str) -> pd.DataFrame:
    import pandas as pd  # It is slow to import, and no command needs it.

    rows = list(_rows_at(document, path.split("."), outer_columns={}))
    if rows:
        return pd.DataFrame(rows)
    row_types = dict(_lists_in(type(document)))
    return pd.DataFrame([], columns=[field.name for field in fields(row_types[path])])


def _rows_at(holder: object, steps: list[str], outer_columns: dict[str, object]) -> Iterator[dict[str, object]]:
    """Follow the attributes in ``steps``. Each row at the end begins with the columns of the rows that hold it."""
    if not steps:
        yield outer_columns
        return
    step, *later_steps = steps
    value = getattr(holder, step)
    if isinstance(value, tuple):
        for row in value:
            yield from _rows_at(row, later_steps, outer_columns | _columns(row))
    elif value is not None:
        yield from _rows_at(value, later_steps, outer_columns)


def _lists_in(kind: type, prefix: str = "") -> Iterator[tuple[str, type]]:
    """The path of each list of rows in a dataclass, and the type of its rows."""
    for name, hint in get_type_hints(kind).items():
        inner_type = _dataclass_in(hint)
        if inner_type is None:
            continue
        if get_origin(hint) is tuple:
            yield prefix + name, inner_type
        yield from _lists_in(inner_type, f"{prefix}{name}.")


def _columns(row: object) -> dict[str, object]:
    """The fields of a single row within this one get dotted names, such as an operating point's ``rates.fnir``.

    A list of rows within it is left out.
    """
    columns = {}
    for name, hint in get_type_hints(type(row)).items():
        value = getattr(row, name)
        inner_type = _dataclass_in(hint)
        if inner_type is None:
            columns[name] = value
        elif get_origin(hint) is not tuple:
            for field in fields(inner_type):
                columns[f"{name}.{field.name}"] = getattr(value, field.name, None)
    return columns


def _dataclass_in(hint: object) -> type | None:
    """``Row``, if the hint is ``Row``, ``Row | None`` or ``tuple[Row, ...]``."""
    arguments = get_args(hint)
    inner = arguments[0] if arguments else hint
    return inner if isinstance(inner, type) and is_dataclass(inner) else None
