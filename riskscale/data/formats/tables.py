"""Open a table of either kind."""

from pathlib import Path

from riskscale.data.formats.batch import Table
from riskscale.data.formats.layout import find_layout
from riskscale.data.formats.lines import TextFile, magic
from riskscale.data.formats.options import Options
from riskscale.data.formats.parquet_table import ParquetTable
from riskscale.data.formats.text_table import TextTable


def is_parquet(path: Path) -> bool:
    return magic(path, 4) == b"PAR1"


def open_table(path: Path, options: Options, *, numbers: bool = True) -> Table:
    if is_parquet(path):
        return ParquetTable.of(path)
    file = TextFile.of(path, options.encoding)
    layout = find_layout(file, options, numbers=numbers)
    return TextTable(file, layout, layout.start, None)
