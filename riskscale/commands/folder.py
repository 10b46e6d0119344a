"""The folder of an audit. ``result.json`` is written last, and marks a finished one."""

import logging
from dataclasses import dataclass

import msgspec

from riskscale.analysis.base import Analysis
from riskscale.analysis.owners import whole_at_risk
from riskscale.analysis.probes import ProbeSet
from riskscale.errors import InputError, check_format_version
from riskscale.options import PathLike
from riskscale.options.audit import AuditOptions, DuplicatesOptions, Questions, with_later_defaults
from riskscale.result import FORMAT_VERSION, AtRisk, Provenance, Result
from riskscale.review.sheets import DUPLICATES, REVIEWED, is_sheet
from riskscale.storage.location import Location
from riskscale.storage.output import Output
from riskscale.storage.stores import read_mark, replaceable_files
from riskscale.summary import ROLE, Summary, read_summary

log = logging.getLogger("riskscale")
RESULT = "result.json"
SUMMARY = "scan.zarr"
OWNERS = "owners.csv"
REPORT = "report.html"
UNUSUAL = "unusual.csv"
METRICS = "metrics.prom"
# A comment that begins the file, and tells it from a user's own of the same name. It must never change.
METRICS_MARK = b"# Written by riskscale.\n"


@dataclass(frozen=True)
class AuditFolder:
    location: Location

    @property
    def output(self) -> Output:
        return Output(self.location, RESULT)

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
        text = path.read()
        if text is None:
            raise InputError(f"There is no finished audit in {self.location}: it has no {RESULT}. Run one first.")
        try:
            content = msgspec.json.decode(text, type=dict)
            check_format_version(content.get("format_version", 0), FORMAT_VERSION, path)
            result = msgspec.convert(content, Result)
        except msgspec.MsgspecError as error:
            raise InputError(f"{path} is damaged, or is not a riskscale result ({error}). Move it away.") from None
        return self.linked(result)

    def linked(self, result: Result) -> Result:
        """Let the result work out from this folder what it does not hold."""
        vars(result)["_source"] = _Source(self, result.provenance, result.has_mates)
        return result

    def summary(self) -> Summary:
        before = self.result()
        summary = read_summary(self.output.current() / SUMMARY)
        if self.result() != before:
            raise OSError(f"The audit in {self.location} was replaced while it was being read. Try again.")
        return summary

    def analysis(self) -> Analysis:
        settings = self.result().provenance.settings
        asked = Questions(exhaustive=settings.get("exhaustive", False))
        return Analysis(ProbeSet.of(self.summary()), asked, transform=settings.get("transform"))

    def deployed(self) -> Analysis:
        """What audits are compared by: the figures through the user's index, if the audit has its lists."""
        return self.analysis().deployed

    @property
    def has_scan(self) -> bool:
        """``scan.zarr`` may have been removed, to save space."""
        return bool(read_mark(self.output.current() / SUMMARY))

    def deployed_if_kept(self) -> Analysis | None:
        return self.deployed() if self.has_scan else None

    def recorded(self, wanted: Provenance, *, overwrite: bool) -> Result | None:
        """The finished result if it is the wanted one, or None if the audit may go ahead."""
        if overwrite or not self.is_finished:
            return None
        result = self.result()
        struct = AuditOptions if result.has_mates else DuplicatesOptions
        had = with_later_defaults(result.provenance.settings, struct)
        asked = wanted.settings
        changed = [name for name in had | asked if had.get(name) != asked.get(name)]
        if result.provenance.fingerprint == wanted.fingerprint and not changed:
            if result.provenance.version != wanted.version:
                log.warning(
                    "%s was written by riskscale %s, and lacks any corrections up to %s. To have them, overwrite it.",
                    self.location,
                    result.provenance.version,
                    wanted.version,
                )
            return result
        other = f"with other settings ({', '.join(changed)})" if changed else "of other input"
        raise InputError(
            f"{self.location} holds a finished audit {other}. Choose another --out, or pass --overwrite. "
            "For other sizes or ranks, 'riskscale predict' needs no new scan."
        )

    def replaceable_files(self, inputs: list[Location]) -> set[str]:
        """The files of the audit that is here. Raises if a new audit would replace an input, or someone's file."""
        stores = {SUMMARY: ROLE}
        files = [RESULT, OWNERS, REPORT]
        if (read_mark(self.location / "neighbours.zarr") or {}).get("role") == "neighbours":  # A search for duplicates.
            stores |= dict.fromkeys(["neighbours.zarr", "spares.zarr"], "neighbours")
            files = [RESULT, UNUSUAL, REPORT]
        old = {
            f"{store}/{name}"
            for store, role in stores.items()
            for name in replaceable_files(self.location / store, role, overwrite=True)
        }
        present = {name for name in files if (self.location / name).stamp()}
        present |= self._sheets(is_of_search=UNUSUAL in files)
        present |= self._metrics()
        self.output.check_inputs(old | present, inputs)
        if present and not self.is_audit:
            raise InputError(f"{self.location / min(present)} is in the way, and riskscale did not write it. Move it.")
        return old | present

    def _metrics(self) -> set[str]:
        """Earlier releases wrote no such file, so even in a finished audit it may be the user's own."""
        content = (self.location / METRICS).read()
        if content is None:
            return set()
        if not content.startswith(METRICS_MARK):
            raise InputError(f"{self.location / METRICS} is in the way, and riskscale did not write it. Move it.")
        return {METRICS}

    def _sheets(self, *, is_of_search: bool) -> set[str]:
        """Those whose verdicts the next job here will carry on. Only those may be replaced."""
        if not self.is_audit:
            return set()
        sheets = {name for name in (DUPLICATES, REVIEWED) if is_sheet(self.location / name)}
        if is_of_search and DUPLICATES not in sheets and (self.location / DUPLICATES).stamp():
            raise InputError(
                f"{self.location / DUPLICATES} may hold verdicts, and is no longer CSV with its header. Save it "
                "as that, or move it."
            )
        return sheets


@dataclass(frozen=True)
class _Source:
    """Lets a ``Result`` work out from its folder what it does not hold."""

    folder: AuditFolder
    audit: Provenance
    has_mates: bool

    def rate(self, size: int, rank: int) -> float | None:
        if self.folder.result().provenance != self.audit:
            raise InputError(f"{self.folder.location} now holds another audit. Read it again with read_result.")
        if not self.has_mates:
            raise InputError(
                "A search for duplicates has no mates, and so no identification rate. See operating_points."
            )
        return self.folder.analysis().estimator.rate("recommended", size, rank)

    def whole_at_risk(self) -> AtRisk | None:
        """None if there are no owners, or the folder no longer holds this audit's scan."""
        if not self.has_mates or not self.folder.is_finished or self.folder.result().provenance != self.audit:
            return None
        return whole_at_risk(self.folder.analysis()) if self.folder.has_scan else None


def audits_under(folder: Location, *, but: Location | None = None) -> list[tuple[Location, Result]]:
    """The finished ones, the oldest first. A ``result.json`` from some other program is passed over."""
    found = [AuditFolder(folder / name) for name in folder.folders() if folder / name != but]
    results = [(audit.location, audit.result()) for audit in found if audit.is_finished and audit.is_audit]
    return sorted(results, key=lambda pair: (pair[1].provenance.finished, pair[0].name))


def earlier_audits(
    out: Location, previous: PathLike | None, baseline: PathLike | None, until: str | None = None
) -> list[Location]:
    """The audits that ``no_drop`` compares with: the one named, or those that passed in a folder of audits.

    A ``baseline`` counts even if it failed, and audits that finished before it do not count. Nor do those in a
    folder that finished after ``until``, which is for an audit that is judged again later.
    """
    accepted = None if baseline is None else Location.of(baseline)
    if accepted == out:
        if previous is not None:
            log.warning("--previous has no effect, since this audit is its own --baseline.")
        return []
    found = _audits_named(out, previous, until)
    if accepted is None:  # If none passed, a drop must still be noticed.
        return [at for at, old in found if old.passed] or [at for at, _ in found]

    start = _result_with_mates(accepted, "--baseline").provenance.finished, accepted.name
    later = [at for at, old in found if old.passed and (old.provenance.finished, at.name) > start]
    if previous is not None and not later and accepted not in dict(found):
        log.warning("--previous has no effect: it names no audit that finished after the --baseline, and passed.")
    return [accepted, *later]


def _audits_named(out: Location, previous: PathLike | None, until: str | None) -> list[tuple[Location, Result]]:
    """The audit that ``previous`` names, or those in that folder: by default, the one that holds ``out``."""
    folder = out.parent if previous is None else Location.of(previous)
    named = AuditFolder(folder)
    if previous is not None and folder != out and named.is_finished and named.is_audit:
        return [(folder, _result_with_mates(folder, "--previous"))]
    found = [(at, old) for at, old in audits_under(folder, but=out) if old.has_mates]
    if until is not None:
        found = [(at, old) for at, old in found if old.provenance.finished <= until]
    if not found and folder != out.parent:
        raise InputError(
            f"--previous {folder} holds no other finished audit with mates. Name one, or a folder of them."
        )
    return found


def _result_with_mates(folder: Location, flag: str) -> Result:
    result = AuditFolder(folder).result()
    if not result.has_mates:
        raise InputError(f"{flag} {folder} is a search for duplicates, which has no rates to drop from. Name an audit.")
    return result
