"""The folder of an audit. ``result.json`` is written last, and marks a finished one."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from riskscale.data.stores import read_mark, replaceable_files
from riskscale.errors import InputError, check_format_version
from riskscale.options import PathLike
from riskscale.result import FORMAT_VERSION, Provenance, Result
from riskscale.runtime.location import Location
from riskscale.runtime.output import DRAFTS, WORK, Output
from riskscale.summary import ROLE, ScanSettings, ScanSummary

RESULT, SUMMARY, OWNERS, REPORT = "result.json", "scan.zarr", "owners.csv", "report.html"


def read_result(folder: PathLike) -> Result:
    """The result of the finished audit in ``folder``."""
    return AuditFolder(Location.of(folder)).result()


@dataclass(frozen=True)
class AuditFolder:
    location: Location

    @property
    def output(self) -> Output:
        return Output(self.location, RESULT)

    @property
    def scratch(self) -> Location:
        return self.location / WORK

    @property
    def is_finished(self) -> bool:
        return (self.location / RESULT).stamp() is not None

    @property
    def is_audit(self) -> bool:
        """Whether riskscale wrote an audit here, though it may be unfinished, damaged or from a later release."""
        folder = self.output.current()
        result = (folder / RESULT).read() or b""
        return all(key in result for key in (b'"format_version"', b'"predictions"', b'"provenance"')) or (
            (read_mark(folder / SUMMARY) or {}).get("role") == ROLE
        )

    def result(self) -> Result:
        path = self.output.current() / RESULT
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
        before, summary = self.result(), ScanSummary.read(self.output.current() / SUMMARY)
        if self.result() != before:
            raise OSError(f"The audit in {self.location} was replaced while it was being read. Try again.")
        return summary

    def recorded(self, wanted: Provenance, *, overwrite: bool) -> Result | None:
        """The finished result if it is the wanted one, or None if the audit may go ahead."""
        if overwrite or not self.is_finished:
            return None
        result = self.result()
        had, asked = result.provenance.settings, wanted.settings
        # A setting that came after the first release is recorded as None at its default, as an old result reads.
        changed = [name for name in had | asked if had.get(name) != asked.get(name)]
        if result.provenance.fingerprint == wanted.fingerprint and not changed:
            return result
        other = f"with other settings ({', '.join(changed)})" if changed else "of other input"
        raise InputError(
            f"{self.location} holds a finished audit {other}. Choose another --out, or pass --overwrite. "
            "For other sizes or ranks, 'riskscale predict' needs no new scan."
        )

    def replaceable_files(self, inputs: list[Location]) -> set[str]:
        """The files of the audit that is here. Raises if a new audit would replace an input, or someone's file."""
        old = {f"{SUMMARY}/{name}" for name in replaceable_files(self.location / SUMMARY, ROLE, overwrite=True)}
        present = {name for name in (RESULT, OWNERS, REPORT) if (self.location / name).stamp()}
        self.output.check_inputs(old | present, inputs)
        if present and not self.is_audit:
            raise InputError(f"{self.location / min(present)} is in the way, and riskscale did not write it. Move it.")
        return old | present

    def checkpoint(self, audit: Provenance, settings: ScanSettings) -> Location:
        """A folder for this very input and scan, so that no other's work is ever taken up."""
        options = [audit.settings[name] for name in ("transform", "allow_missing_chunks")]
        facts = msgspec.json.encode([audit.fingerprint, audit.version, settings, options])
        return self.scratch / hashlib.sha256(facts).hexdigest()[:24]

    def tidy(self, only: Location | None = None) -> None:
        """Remove every checkpoint, or only one."""
        with suppress(OSError):
            for name in [only.name] if only else set(self.scratch.folders()) - {DRAFTS}:
                (self.scratch / name).discard()

    def publish(
        self, summary: ScanSummary, files: dict[str, bytes], result: Result, inputs: list[Location], *, overwrite: bool
    ) -> Result:
        """Of two runs, one writes at a time, and the second finds the first one's result."""
        with self.output.replacing(partial(self.replaceable_files, inputs)) as (draft, _):
            if recorded := self.recorded(result.provenance, overwrite=overwrite):
                return recorded
            summary.write(draft / SUMMARY)
            for name, content in {**files, RESULT: result.to_json().encode()}.items():
                (draft / name).write(content)
        return result
