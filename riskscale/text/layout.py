"""A table, and how it is laid out as text and as HTML."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import TypeAlias

# Matches " (1% to 3%)" or " (guess 2%)" at the end of a cell.
_CLOSING_INTERVAL = re.compile(r" \(([^()]+ to [^()]+|guess [^()]+)\)$")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    note: str = ""  # For the report, whose reader may not know the words.

    def without(self, heading: str) -> "Table":
        """Less the column with this heading, if it has one."""
        kept = [place for place, own_heading in enumerate(self.header) if own_heading != heading]
        rows = [[row[place] for place in kept] for row in self.rows]
        return replace(self, header=[self.header[place] for place in kept], rows=rows)


Block: TypeAlias = Table | str


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(block if isinstance(block, str) else _aligned(block) for block in blocks)


def _aligned(table: Table) -> str:
    """The title, and under it the columns, aligned to the right."""
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for row in rows:
        padded = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines).lstrip("\n")


def printable(text: str) -> str:
    """A user's text may hold control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)


def as_html(block: Block) -> str:
    """Everything is escaped. An interval in brackets at the end of a cell is set smaller."""
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    head = _html_row(block.header, "th")
    body = "".join(_html_row(row, "td") for row in block.rows)
    return f"<table><thead>{head}</thead>{body}</table>"


def _html_row(cells: Sequence[str], tag: str) -> str:
    contents = [_CLOSING_INTERVAL.sub(r" <small>\1</small>", escape(cell)) for cell in cells]
    return "<tr>" + "".join(f"<{tag}>{content}</{tag}>" for content in contents) + "</tr>"
