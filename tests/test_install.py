"""The package runs outside the checkout, as a user would install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
pytestmark = pytest.mark.skipif(UV is None, reason="uv is not installed")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that the test sees uncommitted changes and obeys .gitignore."""
    shutil.copytree(ROOT / "riskscale", folder / "riskscale")
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *step, env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")})
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs(source, tmp_path):
    site = tmp_path / "site"
    run(UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, source(tmp_path / "source"))
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    imported = run(sys.executable, "-c", "import riskscale; print(riskscale.__file__)", **elsewhere)
    assert Path(imported.strip()).is_relative_to(site)
    assert (site / "riskscale" / "py.typed").is_file()
    assert (site / "riskscale" / "__init__.pyi").is_file()

    np.savez(tmp_path / "input.npz", features=np.repeat(np.eye(6), 2, axis=0), subject=np.arange(12) // 2)
    assert "100% (61% to 100%)" in run(site / "bin" / "riskscale", "audit", "input.npz", "--out", "audit", **elsewhere)
    assert (tmp_path / "audit" / "result.json").is_file()
