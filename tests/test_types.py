"""What a type checker makes of a user's calls."""

import doctest
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.stub import STUB, stub_text

ROOT = Path(__file__).parents[1]

# A wrong call ends in a comment with the code of its error.
SCRIPT = """
from pathlib import Path
from typing import assert_type

import numpy as np
import xarray as xr

import riskscale
from riskscale import compare, run_audit

features = np.zeros((4, 2))
gates = {"least_rate": {"rate": 0.9, "size": 1e6}, "no_drop": True}
folders = ["c", "d"]

result = run_audit("a.npz", "out", searches=1e5)
assert_type(result, riskscale.Result)
assert_type(result.rate(np.int64(1000), rank=10), float | None)
run_audit(Path("a.npz"), Path("out"), sizes=1e6, by="site", leave_out=-1, gates=gates)
run_audit(xr.Dataset(), "out", sizes=[1000, 1e6], ranks=range(1, 4), by=("sex", "age"), leave_out=[-1, "junk"])
run_audit((features, ["a", "a", "b", "b"]), "out", sizes=np.logspace(3, 6, 4), thresholds=np.float32(0.5))
run_audit((features, np.arange(4)), "out", distractors=[features, "others.npy"], normalise=features, seed=np.int8(1))
riskscale.find_duplicates(features, "out", pairs=1e4)
riskscale.fuse(["face.zarr", (features, np.arange(4))], "fused.zarr", metric=["cosine", "dot"])
riskscale.import_data("a.csv", "a.zarr", columns={"score": "s"}, labels=Path("labels.txt"), resize=(46, 56))
riskscale.TBT(dim=np.int64(2), resize=[46, 56]).fit(features, [0, 0, 1, 1])
compare("a", "b", "c", "d")
compare("a", "b", folders, sizes=1e5)
compare("a", "b", more=folders)

run_audit("a.npz")  # call-arg
run_audit("a.npz", "out", sizes="lots")  # arg-type
riskscale.run_audti("a.npz", "out")  # attr-defined
run_audit("a.npz", "out", size=1e6)  # call-arg
run_audit("a.npz", "out", 1e6)  # call-arg
run_audit(features, "out")  # arg-type
run_audit("a.npz", "out", ranks=None)  # arg-type
run_audit("a.npz", "out", searches=[1e5])  # arg-type
run_audit("a.npz", "out", overwrite="yes")  # arg-type
run_audit("a.npz", "out", gates=["no_drop"])  # arg-type
compare("a")  # call-arg
compare("a", "b", "c", 1e5)  # arg-type
riskscale.simulate("people.zarr", subjects=10, probes=10)  # call-arg
riskscale.read_result(3)  # arg-type
riskscale.TBT(dim="two")  # arg-type
riskscale.plots.scaling("audit")  # arg-type
result.rates(1e6)  # attr-defined
"""

# The examples use names that they do not define. Those of riskscale's own types are declared, and the rest let pass.
EXAMPLES_PREAMBLE = """
# mypy: disable-error-code="name-defined, used-before-def"
import numpy as np

import riskscale

result: riskscale.Result
tbt: riskscale.TBT
"""

# mypy's defaults, except that it is spared the libraries that no public signature names, which saves time.
CONFIG = """
[mypy]
[mypy-dask.*,distributed.*,zarr.*,numba.*,llvmlite.*,obstore.*,pyarrow.*,jinja2.*,rich.*,PIL.*,pytest.*,_pytest.*]
follow_imports = skip
follow_imports_for_stubs = True
[mypy-scipy.*]
ignore_missing_imports = True
"""


def test_the_stub_is_current():
    assert STUB.read_text("utf-8") == stub_text(), "Run ./dev stub."


def documented_examples():
    """Each block of Python in the README and the docs, and the examples of each public docstring."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        yield from re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    for module in (STUB, ROOT / "riskscale/result.py", ROOT / "riskscale/tbt/estimator.py"):
        for docstring in re.findall(r'"""(.*?)"""', module.read_text("utf-8"), re.DOTALL):
            if examples := doctest.DocTestParser().get_examples(docstring):
                yield "".join(example.source for example in examples)


def test_mypy_finds_the_wrong_calls_and_no_others(tmp_path):
    examples = [
        f"def example_{number}() -> None:\n{textwrap.indent(example, '    ')}"
        for number, example in enumerate(documented_examples())
    ]
    assert len(examples) > 20
    (tmp_path / "examples.py").write_text("\n".join([EXAMPLES_PREAMBLE, *examples]), "utf-8")
    (tmp_path / "script.py").write_text(SCRIPT, "utf-8")
    (tmp_path / "mypy.ini").write_text(CONFIG, "utf-8")

    # On PYTHONPATH, mypy treats riskscale as an installed package: it needs py.typed, and its insides go unchecked.
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=mypy.ini", "script.py", "examples.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )

    errors = re.findall(r"^(\S+):(\d+): error: .*\[([a-z-]+)\]$", checked.stdout, re.MULTILINE)
    expected = [
        ("script.py", str(number), line.partition("  # ")[2])
        for number, line in enumerate(SCRIPT.splitlines(), start=1)
        if "  # " in line
    ]
    assert errors == expected, checked.stdout + checked.stderr
