"""A Dask preload that pauses a process just before a chosen write, so that a test can strike at a known point."""

import json
import os
import re
import time
from pathlib import Path

from riskscale.storage.location import Location

_write = Location.write


def write(self, content):
    folder = Path(os.environ["HOLD_FOLDER"])
    try:
        pattern, files = json.loads((folder / "rule").read_bytes())
    except FileNotFoundError:
        return _write(self, content)
    if re.search(pattern, self.url) and len(self.parent.files()) >= files:
        (held := folder / f"held-{os.getpid()}").touch()
        while held.exists() and (folder / "rule").exists():
            time.sleep(0.02)
    return _write(self, content)


def dask_setup(_):
    Location.write = write
