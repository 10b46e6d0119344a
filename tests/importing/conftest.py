from itertools import count

import pytest

from riskscale import import_data, run_audit
from riskscale.importing import columnar, containers, row_writer, shuffle, text
from tests.inputs.opening import as_input


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load():
    """Import, and return the store's variables."""

    def load(source, **options):
        found = import_data(source, "store", overwrite=True, **options)
        data = as_input("store")
        arrays = {name: variable.whole() for name, variable in data.variables.items()}
        return arrays | {"higher_is_better": data.stated_direction(), "printed": str(found)}

    return load


@pytest.fixture
def audit():
    numbers = count()
    return lambda source="store", **options: run_audit(
        source, f"audit{next(numbers)}", **{"sizes": [10], "ranks": [1], "target_rates": []} | options
    )


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a small file take many blocks, parts, spills and chunks."""
    monkeypatch.setattr(text.TextFile.blocks, "__defaults__", (0, None, 900))
    monkeypatch.setattr(text, "PART_BYTES", 4000)
    monkeypatch.setattr(columnar, "PART_ROWS", 100)
    monkeypatch.setattr(shuffle, "_SMALL_FILE", 0)
    monkeypatch.setattr(shuffle, "SPILL_ROWS", 60)
    monkeypatch.setattr(shuffle, "BLOCK_CHUNKS", 2)
    monkeypatch.setattr(containers, "_SLAB_VALUES", 50)
    for module in (shuffle, row_writer):
        monkeypatch.setattr(module, "score_chunks", lambda *shape: (7, 3))
