"""The tutorial runs as it is written, and prints what it says."""

import re
import shlex
from pathlib import Path

from riskscale.cli import main

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed, quoted = "", 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
        elif language == "toml":
            Path("job.toml").write_text(code, "utf-8")
        elif language == "sh":
            assert main(shlex.split(code)[1:]) == 0
            printed = capsys.readouterr().out
        else:
            assert code in printed
            quoted += 1
    assert quoted >= 4
