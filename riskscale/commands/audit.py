"""``run_audit``: scan an input, answer the questions, and write the folder of an audit."""

from dataclasses import fields, replace
from functools import partial
from typing import NamedTuple

from distributed import Client

from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.owners import owners_csv
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.commands.distractors import Checked, DistractorCheck
from riskscale.commands.finished import announced
from riskscale.commands.folder import OWNERS, AuditFolder, earlier_audits
from riskscale.commands.groups import attributes_named, of_averages, probe_grouping, with_gallery
from riskscale.commands.life_cycle import check_unchanged, run_job
from riskscale.commands.metric_checks import about_metric
from riskscale.commands.result_job import ResultJob
from riskscale.commands.understood import say_what_was_understood
from riskscale.commands.unused import about_audit
from riskscale.errors import InputError
from riskscale.inputs.door import Door
from riskscale.inputs.joined import JoinedInput, check_feature_names
from riskscale.inputs.schema import Input
from riskscale.models import ALWAYS
from riskscale.options import takes
from riskscale.options.audit import AuditOptions, Selection, as_recorded
from riskscale.options.gates import GreatestFnir, GreatestFpir
from riskscale.result import Provenance, Result
from riskscale.review.ledger import Ledger, settle
from riskscale.review.pilot import PilotCatalogue
from riskscale.review.sheets import DUPLICATES
from riskscale.runtime.checkpoint import Step
from riskscale.runtime.pieces import Site
from riskscale.runtime.scratch import Cluster
from riskscale.scan.averaging.groups import averaged_by, group_samples
from riskscale.scan.averaging.means import averaged
from riskscale.scan.graph import scan
from riskscale.scan.index import build_index, note_training
from riskscale.scan.normalise import check_cohort
from riskscale.scan.plan import scan_settings
from riskscale.scan.selection import file_of, need_pairs
from riskscale.storage.location import Location, locations
from riskscale.summary import ScanSettings, ScanSummary
from riskscale.tbt.graph import sample_shape, write_transformed
from riskscale.tbt.model import Model
from riskscale.version import __version__


@takes(AuditOptions)
def run_audit(options: AuditOptions) -> Result:
    """Scan scores or embeddings, forecast accuracy at any gallery size, and write the audit to a folder.

    If the folder already holds this very audit, its result is returned. If it holds an unfinished one, that resumes.

    Returns
    -------
    Result
        A failed gate raises nothing: see ``Result.passed``.

    Raises
    ------
    InputError
        If the input or an argument is bad, or the folder holds another audit and ``overwrite`` is not set.
    OSError
        If the storage or the cluster fails. The same call then resumes.

    Examples
    --------
    >>> result = riskscale.run_audit("embeddings.npz", "audit", sizes=1e6, by="camera")
    >>> result.rate(1e6)
    """
    folder = AuditFolder(Location.of(options.out))
    averaged_attribute = None if str(options.average).lower() == "subject" else options.average
    attributes = attributes_named(*options.by, options.ignore_same, averaged_attribute)
    result = run_job(folder.output, options, partial(_Audit, options, folder), attributes)
    return announced(result)


class _Scanned(NamedTuple):
    summary: ScanSummary
    groupings: list[Grouping]
    earlier: list[Location]  # The audits that the gate no_drop compares with.
    ledger: Ledger
    checked: Checked | None  # If there are distractors.


class _Audit(ResultJob[_Scanned]):
    noun = "audit"

    def __init__(self, options: AuditOptions, folder: AuditFolder, door: Door) -> None:
        self.options = options
        if options.verdicts and not options.distractors:
            raise InputError("--verdicts is for pairs of an owner and a distractor. Pass --distractors, or drop it.")
        self.data = door.open_joined(options.input, options.probes, options.distractors, options.higher_is_better)
        self.cohort = None
        if options.normalise is not None:
            self.cohort = door.open(options.normalise, unlabelled=True)
            check_cohort(self.data, self.cohort)
            check_feature_names([file_of(self.data, "gallery"), self.cohort])
        self.model_store = None if options.transform is None else Location.of(options.transform)
        self.settings, provenance = _settle(self.data, self.cohort, options)
        self.lists = None
        if options.returned is not None:
            from riskscale.importing.returned import read_lists  # Only now, since most audits need none of the readers.

            need_pairs(self.data, "--returned")
            self.lists = read_lists(options.returned, self.settings.higher_is_better)
            provenance = replace(provenance, settings=provenance.settings | {"returned": self.lists.digest()})
        sources = locations(
            options.input, options.probes, *options.distractors, options.transform, options.normalise, options.returned
        )
        super().__init__(folder, provenance, sources, options)

    def identity(self) -> object:
        names = ["transform", *(option.name for option in fields(Selection))]
        settings = [self.provenance.settings.get(name) for name in names]
        return self.data.fingerprint, self.settings, settings, self.verdicts.digest()

    def shared_files(self) -> list[Location]:
        of_model = [self.model_store / "zarr.json"] if self.model_store else []
        return self.data.shared_files + of_model

    def scan(self, checkpoint: Location, cluster: Cluster) -> _Scanned:
        options = self.options
        earlier = []
        if options.gates.no_drop:  # Before the scan, so that a wrong --previous is refused at once.
            earlier = earlier_audits(self.folder.location, options.previous, options.baseline)

        site = Site(checkpoint / "index", cluster.client)
        check = self._distractor_check(site, checkpoint)
        ledger = check.ledger if check else settle(self.verdicts, catalogue=None)
        index = build_index(self.data, options, self.settings.seed, site, confirmed=check.confirmed if check else ())
        index = index.with_notices(*self.about_verdicts(ledger))
        of_probes = {name: probe_grouping(self.data, index, name) for name in options.by}
        unused = about_audit(self.data, self.cohort, index, of_probes.values(), self.settings, options)
        index = index.with_notices(*unused)
        if self.model_store is None:  # A model's output is compared by its own metric, whatever the input was for.
            index = index.with_notices(*about_metric(self.data, self.settings))

        client = cluster.client()
        say_what_was_understood(self.data, self.settings)
        data = self._transformed(client, self.data, checkpoint / "transformed")
        cohort = None if self.cohort is None else self._transformed(client, self.cohort, checkpoint / "of-cohort")
        index = note_training(index, data)
        samples = index
        if options.average is not None:
            averaging = group_samples(self.data, index, options)
            data, index = averaged(client, data, averaging, self.settings, checkpoint / "averaged")
            for name in options.by:
                of_probes[name], notices = of_averages(of_probes[name], averaging)
                index = index.with_notices(*notices)
        places = None
        if self.lists:  # Before the scan, so that lists which do not fit are refused at once.
            from riskscale.scan.returned import mate_places  # It loads the readers too.

            places = mate_places(self.lists, self.data, samples, index, site)
            index = index.with_notices(*places.notices)
        summary = scan(client, data, index, self.settings, checkpoint, cohort)
        if places:
            summary = replace(summary, returned_place=places.place, list_length=places.list_length)

        listed_subjects = summary.tester_id
        checked = check.run(client, data, index, samples.gallery, summary) if check else None
        summary = checked.summary if checked else summary
        groupings = []
        for name, grouping in of_probes.items():
            of_both_sides, notices = with_gallery(
                grouping, self.data, samples.gallery, name, listed_subjects, shown_as=summary.tester_id
            )
            groupings.append(of_both_sides)
            summary = replace(summary, notices=(*summary.notices, *notices))
        cluster.close()
        check_unchanged([self.data])
        return _Scanned(summary, groupings, earlier, ledger, checked)

    def _distractor_check(self, site: Site, checkpoint: Location) -> DistractorCheck | None:
        if not isinstance(self.data, JoinedInput) or not self.data.distractors:
            return None
        scan_copies_them = self.model_store is None and self.options.average is None  # So one copy serves both.
        catalogue = PilotCatalogue(self.data, site, checkpoint if scan_copies_them else checkpoint / "as-given")
        return DistractorCheck(catalogue, settle(self.verdicts, catalogue), checkpoint)

    def _transformed(self, client: Client, data: Input, folder: Location) -> Input:
        """The samples as they come out of the model, if there is one."""
        model_store = self.model_store
        if model_store is None:
            return data
        store = folder / "store"

        def opened() -> Input:
            with Door(folder) as door:
                return door.open(store.url, unlabelled=data.unlabelled)

        def write() -> None:
            write_transformed(client, model_store, data, store, folder, refuse_failures=False)
            opened()  # A store that has lost a file meanwhile must not be recorded as done.

        Step(folder).do(write)
        return replace(opened(), name=data.name)

    def write(self, scanned: _Scanned, draft: Location, cluster: Cluster) -> Result:
        analysis = Analysis(
            probes=ProbeSet.of(scanned.summary),
            asked=self.options,
            groupings=scanned.groupings,
            gates=self.options.gates,
            earlier=[(audit.name, AuditFolder(audit).deployed_if_kept) for audit in scanned.earlier],
            transform=self.provenance.settings["transform"],
        )
        checked = scanned.checked
        result = answers(analysis, Result, provenance=self.provenance_now(), review=checked and checked.review)
        (draft / OWNERS).write(owners_csv(analysis))
        if checked:
            (draft / DUPLICATES).write(checked.sheet)
        self.write_reviewed(draft, scanned.ledger)
        return self.write_result(draft, scanned.summary, result)


def _settle(data: Input, cohort: Input | None, options: AuditOptions) -> tuple[ScanSettings, Provenance]:
    """Check the options against the input, and note all that makes this audit differ from another."""
    model = None if options.transform is None else Model.load(options.transform)
    if model:
        for samples in filter(None, (data, cohort)):
            model.record.preprocessing.check(sample_shape(samples))
    metric = options.metric or ("euclidean" if model else None)
    average = None if options.average is None else averaged_by(data, options.average)
    if model and metric == "hamming":
        raise InputError("--transform gives real numbers, and --metric hamming compares bits. Drop one.")
    if average and metric == "hamming":
        raise InputError("--average has no meaning under --metric hamming, since a mean of bits is no code. Drop it.")
    gates: list[GreatestFpir | GreatestFnir] = [*options.gates.greatest_fpir, *options.gates.greatest_fnir]
    counted_thresholds = (*options.thresholds, *(gate.threshold for gate in gates if gate.threshold is not None))
    settings = scan_settings(data, metric, options.higher_is_better, counted_thresholds, options.seed)
    settings = replace(settings, cohort=cohort.fingerprint if cohort else None)
    resolved = {
        "verdicts": (),  # Of these two, the job records what they say, and not where they are.
        "returned": None,
        "average": average,
        "normalise": settings.cohort,
        "metric": settings.metric,
        "higher_is_better": settings.higher_is_better,
        "sizes": options.sizes or (),
        "models": list(dict.fromkeys([*ALWAYS, *options.models])),
        "transform": model.digest() if model else None,
        "previous": options.previous and Location.of(options.previous).url,
        "baseline": options.baseline and Location.of(options.baseline).url,
    }
    provenance = Provenance(
        input=data.name,
        kind=data.kind,
        fingerprint=data.fingerprint,
        settings=as_recorded(vars(options) | resolved, AuditOptions),
        version=__version__,
        finished="",
    )
    return settings, provenance
