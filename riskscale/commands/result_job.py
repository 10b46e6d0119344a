"""What ``audit`` and ``duplicates`` share: their output is a folder with a result, a summary and a report."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

from riskscale.commands.folder import REPORT, RESULT, SUMMARY, AuditFolder
from riskscale.commands.life_cycle import Job, Scanned
from riskscale.result import Provenance, Result
from riskscale.storage.location import Location
from riskscale.summary import Summary

log = logging.getLogger("riskscale")


class ResultJob(Job[Scanned, Result]):
    noun: str  # What the user is told that the folder holds.

    def __init__(
        self, folder: AuditFolder, provenance: Provenance, sources: list[Location], *, overwrite: bool, redact: bool
    ) -> None:
        """``sources`` are the files that the job reads, and so must not replace."""
        self.folder = folder
        self.provenance = provenance
        self._sources = sources
        self._overwrite = overwrite
        self._redact = redact

    def finished(self) -> Result | None:
        result = self.folder.recorded(self.provenance, overwrite=self._overwrite)
        if result is not None:
            log.info("%s already holds this %s.", self.folder.location, self.noun)
        return result

    def replaceable_files(self) -> set[str]:
        return self.folder.replaceable_files(self._sources)

    def provenance_now(self) -> Provenance:
        return replace(self.provenance, finished=datetime.now(UTC).isoformat(timespec="seconds"))

    def write_result(self, draft: Location, summary: Summary, result: Result) -> Result:
        """Write the files that both jobs have, after the job's own. Returns the result as the caller gets it."""
        with ThreadPoolExecutor(1) as pool:  # Compressing the summary leaves Python free to draw.
            writing_summary = pool.submit(summary.write, draft / SUMMARY)
            from riskscale.report.page import page  # Matplotlib is slow to import, and a finished job does without.

            (draft / REPORT).write(page(result, redact=self._redact).encode())
            writing_summary.result()
        (draft / RESULT).write(result.to_json().encode())
        return self.folder.linked(result)
