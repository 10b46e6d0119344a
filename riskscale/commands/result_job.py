"""What ``audit`` and ``duplicates`` share: their output is a folder with a result, a summary, a report and metrics."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

from riskscale.commands.folder import METRICS, METRICS_MARK, REPORT, RESULT, SUMMARY, AuditFolder
from riskscale.commands.life_cycle import Job, Scanned
from riskscale.errors import InputError, Notice
from riskscale.options.audit import AuditOptions, DuplicatesOptions
from riskscale.report.metrics import metrics
from riskscale.result import Provenance, Result
from riskscale.review.ledger import Ledger
from riskscale.review.sheets import DUPLICATES, REVIEWED, as_reviewed, read_sheet
from riskscale.review.verdicts import Verdicts
from riskscale.storage.location import Location
from riskscale.summary import Summary

log = logging.getLogger("riskscale")


class ResultJob(Job[Scanned, Result]):
    noun: str  # What the user is told that the folder holds.

    def __init__(
        self,
        folder: AuditFolder,
        provenance: Provenance,
        sources: list[Location],
        options: AuditOptions | DuplicatesOptions,
    ) -> None:
        """``sources`` are the files that the job reads, and so must not replace."""
        self.folder = folder
        self._sources = sources
        self._overwrite = options.overwrite
        self._redact = bool(options.redact)
        self._given_verdicts = Verdicts.given(map(Location.of, options.verdicts))
        self._has_option_verdicts = bool(options.verdicts)
        recorded = [self._given_verdicts.digest()] if options.verdicts else []
        self.provenance = replace(provenance, settings=provenance.settings | {"verdicts": recorded})

    @cached_property
    def _verdicts_to_replace(self) -> Verdicts:
        return self._verdicts_in_folder()

    def _verdicts_in_folder(self) -> Verdicts:
        will_be_replaced = self._overwrite or not self.folder.is_finished
        if will_be_replaced and self.folder.is_audit:
            return Verdicts.in_folder(self.folder.output.current())
        return Verdicts()

    @property
    def verdicts(self) -> Verdicts:
        """Those in the output that is being replaced, and then those that were given."""
        return self._verdicts_to_replace + self._given_verdicts

    def about_verdicts(self, ledger: Ledger) -> Iterator[Notice]:
        if self._has_option_verdicts and not self._given_verdicts:
            yield Notice("no-effect", "--verdicts has no effect: no pair in it has a verdict. Save the sheet as CSV.")
        yield from ledger.notices()

    def write_reviewed(self, draft: Location, ledger: Ledger) -> None:
        """A reviewer may have saved more verdicts in the old output while this job ran."""
        if self._verdicts_in_folder().digest() != self._verdicts_to_replace.digest():
            raise OSError(f"The verdicts in {self.folder.location} changed while it ran. Run the same command again.")
        if ledger.entries or (draft / DUPLICATES).stamp():
            (draft / REVIEWED).write(as_reviewed(ledger.pairs()))

    def finished(self) -> Result | None:
        result = self.folder.recorded(self.provenance, overwrite=self._overwrite)
        if result is not None:
            log.info("%s already holds this %s.", self.folder.location, self.noun)
            self._warn_of_waiting_verdicts()
        return result

    def _warn_of_waiting_verdicts(self) -> None:
        sheet = self.folder.output.current() / DUPLICATES
        with suppress(InputError):  # A sheet that is absent or spoilt takes nothing from the finished result.
            if any(pair.verdict for pair in read_sheet(sheet)):
                log.warning("The verdicts in %s are not in this result. To use them, pass --overwrite.", sheet)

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
            (draft / METRICS).write(METRICS_MARK + metrics(result))
            writing_summary.result()
        (draft / RESULT).write(result.to_json().encode())
        return self.folder.linked(result)
