"""The folder of an audit. ``result.json`` is written last, and marks a finished one."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from riskscale.data.lease import LeaseLostError, is_free, lease
from riskscale.data.location import Location, PathLike
from riskscale.data.scratch import discard
from riskscale.data.writer import check_target, read_mark
from riskscale.errors import InputError, check_format_version
from riskscale.result import FORMAT_VERSION, Provenance, Result
from riskscale.scan.settings import ScanSettings
from riskscale.scan.summary import ROLE, ScanSummary

RESULT, SUMMARY, OWNERS, REPORT = "result.json", "scan.zarr", "owners.csv", "report.html"


def read_result(folder: PathLike) -> Result:
    """The result of the finished audit in ``folder``."""
    return AuditFolder(Location.of(folder)).result()


@dataclass(frozen=True)
class AuditFolder:
    location: Location

    @property
    def scratch(self) -> Location:
        return self.location / ".riskscale-work"

    @property
    def is_finished(self) -> bool:
        return (self.location / RESULT).stamp() is not None

    def result(self) -> Result:
        path = self.location / RESULT
        content = path.read()
        if content is None:
            raise InputError(f"There is no finished audit in {self.location}: it has no {RESULT}. Run one first.")
        try:
            fields = msgspec.json.decode(content, type=dict)
            check_format_version(fields.get("format_version", 0), FORMAT_VERSION, path)
            return msgspec.convert(fields, Result)
        except msgspec.MsgspecError as error:
            raise InputError(f"{path} is damaged, or is not a riskscale result ({error}). Move it away.") from None

    def summary(self) -> ScanSummary:
        self.result()
        return ScanSummary.read(self.location / SUMMARY)

    def recorded(self, wanted: Provenance, *, overwrite: bool) -> Result | None:
        """The finished result if it is the wanted one, or None if the audit may go ahead."""
        if self.location.stamp():
            raise InputError(f"--out {self.location} is a file. Name a folder.")
        check_target(self.location / SUMMARY, ROLE, overwrite=True)
        if overwrite:
            return None
        if not self.is_finished:
            for file in (self.location / OWNERS, self.location / REPORT):
                if file.stamp() and not read_mark(self.location / SUMMARY):
                    raise InputError(f"{file} is in the way. Choose another --out, or pass --overwrite.")
            return None
        result = self.result()
        had = result.provenance
        changed = [name for name, value in had.settings.items() if wanted.settings.get(name) != value]
        if had.fingerprint == wanted.fingerprint and not changed:
            return result
        other = f"with other settings ({', '.join(changed)})" if changed else "of other input"
        raise InputError(
            f"{self.location} holds a finished audit {other}. Choose another --out, or pass --overwrite. "
            "For other sizes or ranks, 'riskscale predict' needs no new scan."
        )

    def checkpoint(self, audit: Provenance, settings: ScanSettings) -> Location:
        """A folder for this very input and scan, so that no other's work is ever taken up."""
        options = [audit.settings[name] for name in ("transform", "allow_missing_chunks")]
        facts = msgspec.json.encode([audit.fingerprint, audit.version, settings, options])
        return self.scratch / hashlib.sha256(facts).hexdigest()[:24]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Leaves no empty folder that was not there before."""
        made = self.location if self.location.is_local and not Path(self.location.url).exists() else self.scratch
        try:
            yield
        finally:
            made.remove_if_empty()

    def tidy(self, only: Location | None = None) -> None:
        """Remove every checkpoint, or only one. The lock goes too, unless someone else has taken it."""
        with suppress(OSError):
            for name in [only.name] if only else set(self.scratch.folders()) - {"lock"}:
                discard(self.scratch / name)
            if is_free(self.scratch / "lock"):
                discard(self.scratch / "lock")

    def publish(self, summary: ScanSummary, files: dict[str, bytes], result: Result, *, overwrite: bool) -> Result:
        """Of two runs, one writes at a time, and the second finds the first one's result."""
        try:
            return self._publish(summary, files, result, overwrite)
        except LeaseLostError:
            # On waking, this run may have written over some of the other's files.
            with lease(self.scratch / "lock"):
                (self.location / RESULT).remove()
            if not overwrite:
                raise
        return self.publish(summary, files, result, overwrite=True)

    def _publish(self, summary: ScanSummary, files: dict[str, bytes], result: Result, overwrite: bool) -> Result:
        with lease(self.scratch / "lock") as check:
            if recorded := self.recorded(result.provenance, overwrite=overwrite):
                return recorded
            try:
                (self.location / RESULT).remove()
                summary.write(self.location / SUMMARY)
                for name, content in {**files, RESULT: result.to_json().encode()}.items():
                    check()
                    (self.location / name).write(content)
            finally:
                check()
        return result
