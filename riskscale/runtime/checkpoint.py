"""The checkpoint: a scratch folder of finished steps, from which a stopped job resumes.

    step = Step(checkpoint / "offsets")
    step.save({"copies": 3})
    step.load()["copies"]

Each step leaves one *record*: a file of named arrays, written whole and with a checksum. A step is done if its record
exists. It may also keep Zarr arrays in a folder of its own, whose chunks have checksums too, and then it saves its
record last. Reading anything damaged raises ``DamagedFileError``, and ``repair`` has that step done again.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from distributed import Client
from numcodecs import Zstd

from riskscale.runtime.tasks import run_all
from riskscale.storage.checksums import with_checksum, without_checksum
from riskscale.storage.damage import DamagedFileError
from riskscale.storage.location import Location
from riskscale.storage.variables import Variable

_RECORD = ".step"  # How the name of a record ends.
_PARTS = "parts"  # The folder in which the tasks of a batch save their steps.
_CODEC = Zstd(level=-3)  # A negative level is quick, and still shrinks the many zeros of a tally.
_COMPRESSED = 1  # The first byte of a record.
_PLAIN = 0
_CHECKED_BY_A_TASK = 64  # Records. One alone would not repay the start of a task.


@dataclass(frozen=True)
class Step:
    """A part of a job that is saved when it is done. ``location`` names it, and is the folder for any Zarr arrays."""

    location: Location

    @property
    def record(self) -> Location:
        return Location(self.location.url + _RECORD)

    @property
    def is_done(self) -> bool:
        return self.record.stamp() is not None

    def save(self, values: Mapping[str, npt.ArrayLike], *, compress: bool = True) -> None:
        """Write the record: a line of JSON with the arrays' shapes and types, and then their bytes.

        NumPy's own format will not do. Its header is parsed by ``ast``, which some releases of Python 3.11 cannot use
        in two threads at once (CPython gh-106905).
        """
        arrays = {name: np.asarray(value) for name, value in values.items()}
        header = {name: (array.shape, array.dtype.str) for name, array in arrays.items()}
        first_line = np.frombuffer(json.dumps(header).encode() + b"\n", np.uint8)
        content = [first_line, *map(_bytes_of, arrays.values())]
        if compress:
            content = [np.frombuffer(_CODEC.encode(np.concatenate(content)), np.uint8)]
        first_byte = np.array([_COMPRESSED if compress else _PLAIN], np.uint8)
        self.record.write(with_checksum([first_byte, *content]))

    def load(self) -> dict[str, np.ndarray]:
        body = self._checked_body()
        content = memoryview(_CODEC.decode(body[1:])) if body[0] == _COMPRESSED else body[1:].data
        end_of_header = re.search(b"\n", content)  # Unlike ``bytes.index``, it needs no copy.
        assert end_of_header
        header = json.loads(bytes(content[: end_of_header.start()]))
        arrays = {}
        position = end_of_header.end()
        for name, (shape, dtype) in header.items():
            arrays[name] = array = np.empty(shape, dtype)
            _bytes_of(array)[:] = content[position : position + array.nbytes]
            position += array.nbytes
        return arrays

    def _checked_body(self) -> np.ndarray:
        """Zstandard's own checksum would come too late: a damaged length could first use up the memory."""
        try:
            body = without_checksum(np.frombuffer(self.record.read_scratch(), np.uint8))
        except ValueError:
            body = None
        if body is None or not len(body):
            raise DamagedFileError(f"{self.record} is damaged. Run the same command again.", self.record)
        return body

    def do(self, work: Callable[[], Mapping[str, npt.ArrayLike] | None]) -> dict[str, np.ndarray]:
        """Call ``work``, which writes Zarr arrays in this step's folder, unless an earlier run has. Returns its values.

        Zarr's metadata has no checksum of its own, so the record keeps one.
        """
        if self.is_done:
            saved = self.load()
            if saved["metadata"] == self._digest_of_metadata():
                return saved
        values = work() or {}
        self.save({**values, "metadata": self._digest_of_metadata()})
        return self.load()

    def _digest_of_metadata(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.location.files()):
            if name.endswith("zarr.json"):
                digest.update(name.encode())
                digest.update((self.location / name).read_scratch())
        return digest.hexdigest()


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.ravel().view(np.uint8)


def copy_for_workers(variable: Variable, folder: Location) -> None:
    """The step that copies a variable to ``folder``, unless the workers can read it where it is."""

    def copy() -> None:
        variable.share(folder)

    Step(folder).do(copy)


@dataclass(frozen=True)
class Parts:
    """The many steps of a scan or a search, each of which is one Dask task."""

    folder: Location

    def step(self, *name: object) -> Step:
        return Step(self.folder / _PARTS / "-".join(map(str, name)))

    def undone(self, calls: Mapping[Step, tuple[object, ...]]) -> list[tuple[object, ...]]:
        """The calls whose steps are not done yet. One listing serves them all."""
        records = (self.folder / _PARTS).files()
        return [call for step, call in calls.items() if step.record.name not in records]


def has_parts(checkpoint: Location) -> bool:
    """Whether any task of a scan or a search has finished."""
    return any(step.location.parent.name == _PARTS for step in _finished_steps(checkpoint))


def _finished_steps(checkpoint: Location) -> list[Step]:
    records = [name for name in checkpoint.files() if name.endswith(_RECORD)]
    return [Step(checkpoint / name.removesuffix(_RECORD)) for name in records]


def repair(client: Client, checkpoint: Location, damaged: Location) -> None:
    """Undo the step that wrote the file ``damaged``, and every step whose record is damaged.

    A machine that loses power leaves many bad files, so all the records are checked at once.
    """
    steps = _finished_steps(checkpoint)
    for step in steps:
        if damaged.is_below(step.location):
            step.record.remove()
    starts = range(0, len(steps), _CHECKED_BY_A_TASK)
    calls = [(steps[start : start + _CHECKED_BY_A_TASK],) for start in starts]
    run_all(client, "Checking", _undo_if_damaged, calls)


def _undo_if_damaged(steps: list[Step]) -> None:
    for step in steps:
        try:
            step.load()
        except DamagedFileError:
            step.record.remove()
        except FileNotFoundError:  # It has been undone already, perhaps by another run.
            pass
