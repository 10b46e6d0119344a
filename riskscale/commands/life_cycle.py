"""The life cycle that ``audit``, ``duplicates`` and ``fuse`` share.

1. Claim the output: refuse a bad place, and complete the work of a run that was stopped as it published.
2. Open the inputs. If the output already holds this very job, that is the answer.
3. Scan, in a checkpoint that a later run resumes from. Whatever is damaged there is done again.
4. Take the output's lock, write a draft, and publish it. That also clears away every checkpoint.

Several runs may scan at once. The first to publish *overtakes* the others, whose files it clears away. They then begin
again at step 1, and find its output.
"""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import msgspec

from riskscale.errors import InputChangedError, InputError, NothingToMeasureError
from riskscale.inputs.door import Door
from riskscale.inputs.schema import Input
from riskscale.runtime.checkpoint import has_parts, repair
from riskscale.runtime.scratch import Cluster
from riskscale.storage.damage import DamagedFileError
from riskscale.storage.location import Location
from riskscale.storage.output import COPY_PREFIX, LEASES, Output
from riskscale.version import __version__

log = logging.getLogger("riskscale")
Scanned = TypeVar("Scanned")
Answer = TypeVar("Answer")
_NAME_LENGTH = 24  # Hexadecimal digits in a checkpoint's name: too many for two jobs to share one by chance.


class Job(ABC, Generic[Scanned, Answer]):
    """What differs from one command to another, once its inputs are open."""

    @abstractmethod
    def identity(self) -> object:
        """All that the scan depends on, as values that JSON can hold. Runs share a checkpoint if this is equal."""

    @abstractmethod
    def shared_files(self) -> list[Location]:
        """The files that every worker must be able to see."""

    @abstractmethod
    def finished(self) -> Answer | None:
        """The answer if the output holds it already, or None if the job may go ahead. Raises if it may not."""

    @abstractmethod
    def replaceable_files(self) -> set[str]:
        """The files of the old output. Raises if they may not be replaced."""

    @abstractmethod
    def scan(self, checkpoint: Location, cluster: Cluster) -> Scanned:
        """The work that needs no lock. It skips the steps of the checkpoint that are done."""

    @abstractmethod
    def write(self, scanned: Scanned, draft: Location, cluster: Cluster) -> Answer:
        """Write the whole output into ``draft``, its marker too."""


class JobOptions(Protocol):
    @property
    def allow_missing_chunks(self) -> bool: ...

    @property
    def workers(self) -> int | None: ...

    @property
    def scheduler(self) -> str | None: ...


def check_unchanged(inputs: Iterable[Input], activity: str = "scanned") -> None:
    """A job calls this once it has read its inputs for the last time."""
    for data in inputs:
        if data.refingerprint and data.refingerprint() != data.fingerprint:
            raise InputChangedError(
                f"{data.name} changed while it was being {activity}. Run the same command again once it is complete."
            )


def run_job(
    output: Output,
    options: JobOptions,
    open_job: Callable[[Door], Job[Scanned, Answer]],
    attributes: list[str] | None = None,
) -> Answer:
    """Take a job through its life cycle. ``open_job`` opens the inputs, and checks the options against them.

    ``attributes`` are the only ones that the job reads, if it does not need them all.
    """
    output.check_place()
    with output.leaving_no_empty_folder():
        while True:
            output.finish_stopped_run()
            run = _Run(output, options, attributes, output.marker_stamp())
            try:
                return run.answer(open_job)
            except (InputError, FileNotFoundError):
                if not run.was_overtaken():
                    raise


@dataclass(frozen=True)
class _Run:
    output: Output
    options: JobOptions
    attributes: list[str] | None
    marker_at_start: str | None

    def was_overtaken(self) -> bool:
        return self.output.marker_stamp() != self.marker_at_start

    def answer(self, open_job: Callable[[Door], Job[Scanned, Answer]]) -> Answer:
        """The finished answer, or a new one."""
        options = self.options
        with (
            self.output.in_use(),
            Door(
                self.output.work,
                options.allow_missing_chunks,
                options.workers,
                options.scheduler,
                attributes=self.attributes,
            ) as door,
        ):
            job = open_job(door)
            identity = msgspec.json.encode([__version__, job.identity()])
            checkpoint = self.output.work / hashlib.sha256(identity).hexdigest()[:_NAME_LENGTH]
            finished = job.finished()
            if finished is None:
                return self._new_answer(job, checkpoint)
        self._clear_leftovers(checkpoint)
        return finished

    def _clear_leftovers(self, checkpoint: Location) -> None:
        """Remove what killed runs left beside a finished output. Another job's checkpoint may yet be resumed."""
        work = self.output.work
        with suppress(OSError):
            names = [
                name for name in work.folders() if name in (checkpoint.name, LEASES) or name.startswith(COPY_PREFIX)
            ]
            if names and not self.output.is_in_use():
                for name in names:
                    (work / name).discard()

    def _new_answer(self, job: Job[Scanned, Answer], checkpoint: Location) -> Answer:
        """The checkpoint is left only if a retry could use it."""
        job.replaceable_files()  # A file that is in the way is refused now, and not after the scan.
        is_resumed = bool(checkpoint.folders())
        try:
            answer = self._repairing(job, checkpoint)
        except (InputError, FileNotFoundError, InputChangedError) as error:
            if self.was_overtaken() or not _is_worth_resuming(checkpoint, error, is_resumed):
                checkpoint.discard()
            raise
        checkpoint.discard()  # Publishing removes it too, but the answer may be another run's.
        return answer

    def _repairing(self, job: Job[Scanned, Answer], checkpoint: Location) -> Answer:
        """Scan and publish, and start over after each damaged file. Only the steps that were undone cost any time."""
        repaired: set[Location] = set()
        with Cluster(checkpoint, job.shared_files(), self.options.workers, self.options.scheduler) as cluster:
            while True:
                try:
                    return self._publish(job, job.scan(checkpoint, cluster), cluster)
                except DamagedFileError as error:
                    damaged = error.location
                    if not damaged.is_below(checkpoint) or self.was_overtaken():
                        raise
                if damaged in repaired:
                    raise OSError(f"{damaged} is damaged again. Check the storage, and run the same command again.")
                repaired.add(damaged)
                log.info("Some of the checkpoint is damaged, and will be done again.")
                repair(cluster.client(), checkpoint, damaged)

    def _publish(self, job: Job[Scanned, Answer], scanned: Scanned, cluster: Cluster) -> Answer:
        with self.output.replacing(job.replaceable_files) as (draft, _):
            finished = job.finished()  # By a run that had its turn before this one.
            return job.write(scanned, draft, cluster) if finished is None else finished


def _is_worth_resuming(checkpoint: Location, error: Exception, is_resumed: bool) -> bool:
    """Bad input should leave nothing behind, but a fault such as a worker's version must not cost hours of work."""
    if isinstance(error, InputChangedError | NothingToMeasureError):
        return False
    if isinstance(error, InputError):
        return is_resumed or has_parts(checkpoint)
    return True
