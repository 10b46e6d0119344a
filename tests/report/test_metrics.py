"""``metrics.prom``, as a parser and the real promtool read it."""

import subprocess
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from riskscale import find_duplicates, read_result, run_audit
from riskscale.errors import Notice
from riskscale.report.metrics import DESCRIPTIONS, metrics
from riskscale.result import Decision, Verdict
from tests.neighbours.galleries import as_dataset, gallery
from tests.oracles import scores_dataset
from tests.services import ROOT, program

SIZE = 200
IDS = np.array([f"person-{n}" for n in range(SIZE)])
HOSTILE_NAMES = [
    *['say "hi"', "back\\slash", "ends in \\", "\\n", '"} 1\nriskscale_passed 1', "# HELP x", "{a=b},", " ", "東京"],
    *["a?b", "a\nb", "a\rb", "a\0b", "a\x1bb", "a\x85b", "a\u2028b", "a\ud800b", "a\udfffb"],
    *["x" * 10_000 + "1", "x" * 10_000 + "2", "(missing)", "(missing)"],
]

# These tests look at no picture, and drawing is most of the time of a small audit.
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def no_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("riskscale.report.page.render", lambda *arguments: b"")
        yield


class Exposition:
    def __init__(self, content):
        self.content = content
        families = text_string_to_metric_families(content.decode())
        self.samples = [sample for family in families for sample in family.samples]
        series = {(sample.name, frozenset(sample.labels.items())) for sample in self.samples}
        assert len(series) == len(self.samples)  # promtool does not notice a series that is given twice.
        assert {sample.timestamp for sample in self.samples} == {None}

    def find(self, name, **labels):
        wanted = labels.items()
        return [each for each in self.samples if each.name == f"riskscale_{name}" and each.labels.items() >= wanted]

    def value(self, name, **labels):
        [sample] = self.find(name, **labels)
        return sample.value

    def interval(self, name, **labels):
        return tuple(self.value(name, bound=bound, **labels) for bound in ("estimate", "low", "high"))

    def by(self, label, name, **labels):
        return {sample.labels[label]: sample.value for sample in self.find(name, **labels)}

    def assert_errors(self, rates, prefix="", **labels):
        assert self.interval(f"{prefix}fpir", **labels) == (rates.fpir, rates.fpir_low, rates.fpir_high)
        assert self.interval(f"{prefix}fnir", **labels) == (rates.fnir, rates.fnir_low, rates.fnir_high)


def written(folder):
    return Exposition((folder / "metrics.prom").read_bytes())


def exported(result, **changes):
    return Exposition(metrics(replace(result, **changes)))


def only(rows, **fields):
    [row] = (row for row in rows if vars(row).items() >= fields.items())
    return row


def scores():
    return np.random.default_rng(0).normal(size=(SIZE, SIZE)) + 3 * np.eye(SIZE)


@pytest.fixture(scope="module")
def audit(tmp_path_factory, no_figures):
    """The folder of an audit through an index, which fails one of its two gates."""
    folder = tmp_path_factory.mktemp("secret-place")
    faces = gallery(SIZE)
    probes = faces + 0.9 * gallery(SIZE, seed=1)
    np.savez(folder / "secret-name.npz", features=faces, subject=IDS)
    similarities = probes @ (faces / np.linalg.norm(faces, axis=1, keepdims=True)).T
    similarities[:, ::5] = -np.inf  # The index never returns these.
    run_audit(
        folder / "secret-name.npz",
        folder,
        probes=as_dataset(probes, subject=IDS, site=np.resize(["north", "south"], SIZE)),
        returned=np.argsort(-similarities)[:, :10],
        sizes=[100, 1e4],
        ranks=[5, 1],
        models=["beta"],
        thresholds=0.7,
        target_fpirs=0.1,
        target_rates=[],
        by="site",
        gates={"least_rate": [{"rate": 0.1, "size": 100}, {"rate": 0.99, "size": 100}]},
    )
    return folder


@pytest.fixture(scope="module")
def result(audit):
    return read_result(audit)


@pytest.fixture(scope="module")
def search(tmp_path_factory, no_figures):
    """The folder of a search for duplicates. The gallery has three copies, and subjects that the search ignores."""
    folder = tmp_path_factory.mktemp("search")
    vectors = gallery(SIZE)
    vectors[:3] = vectors[3:6]
    records = as_dataset(vectors, subject=np.repeat(IDS[:50], 4), site=np.resize(["north", "south"], SIZE))
    find_duplicates(records, folder, unlabelled=True, by=["site", "subject_"], sizes=SIZE, target_fpirs=0.1)
    return folder


@pytest.fixture(scope="module")
def hostile(result):
    [cohorts] = result.cohorts
    groups = [replace(cohorts.groups[0], name=name, owners=2 + n) for n, name in enumerate(HOSTILE_NAMES)]
    attribute = 'si"te\n\ud800'
    gate = Verdict("greatest_cohort_ratio", True, 2, 1.0, "", attribute=attribute)
    return replace(result, cohorts=(replace(cohorts, attribute=attribute, groups=groups),), gates=(gate, gate))


@pytest.fixture(scope="module")
def decided(result):
    """With a decision at a size and a target that were not asked for, whose safe threshold is that of --thresholds."""
    deployed = result.returned
    point = only(deployed.operating_points, size=10_000, rank=1)
    safe_rates = replace(only(deployed.open_set, size=10_000, rank=1), size=5000)
    rates = replace(point.rates, size=5000)
    new_point = replace(point, size=5000, target_fpir=0.02, rates=rates, safe_threshold=0.7, safe_rates=safe_rates)
    prediction = only(deployed.predictions, size=10_000, rank=1)
    decision = Decision(
        verdict="not-yet",
        reason="",
        size=5000,
        target_fpir=0.02,
        higher_is_better=True,
        threshold_is_given=False,
        rates=safe_rates,
        workload=None,
        operating_points=(point, new_point),
        predictions=(prediction, replace(prediction, size=5000)),
    )
    return replace(result, decision=decision)


def test_promtool_finds_nothing_wrong(audit, search, hostile, decided):
    for content in (written(audit).content, written(search).content, metrics(hostile), metrics(decided)):
        checked = subprocess.run([program("promtool"), "check", "metrics"], input=content, capture_output=True)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_the_outcome_and_the_counts(audit, result):
    found = written(audit)
    assert found.value("info", kind="audit", version=result.provenance.version) == 1
    assert found.value("finished_timestamp_seconds") == datetime.fromisoformat(result.provenance.finished).timestamp()
    assert found.value("passed") == 0
    assert exported(result, gates=result.gates[:1]).value("passed") == 1
    assert found.by("of", "counts") == vars(result.counts) | {"lost_mates": result.returned.lost_mates}
    warnings = [Notice(code, "") for code in ("no-effect", "short-lists", "no-effect")]
    assert exported(result, warnings=warnings).by("code", "warnings") == {"no-effect": 2, "short-lists": 1}


@pytest.mark.parametrize(("size", "basis"), [(100, "subset"), (10_000, "forecast")])
def test_the_rates_are_those_of_the_result(size, basis, audit, result):
    found = written(audit)
    for search, figures in (("exact", result), ("index", result.returned)):
        at = {"search": search, "size": str(size), "basis": basis}
        prediction = only(figures.predictions, model="recommended", size=size, rank=1)
        assert found.interval("rank1_rate", **at) == (prediction.rate, prediction.low, prediction.high)
        point = only(figures.operating_points, size=size, rank=1)
        assert found.value("threshold", point="target", target_fpir="0.1", **at) == point.threshold
        found.assert_errors(point.rates, point="target", target_fpir="0.1", **at)
        given = only(figures.open_set, model="recommended", size=size, rank=1)
        found.assert_errors(given, point="given", threshold="0.7", **at)

        [cohorts] = figures.cohorts
        assert found.value("threshold", point="groups", search=search) == cohorts.threshold
        for group in cohorts.groups:
            member = {"attribute": "site", "group": group.name}
            prediction = only(group.predictions, size=size, rank=1)
            expected = prediction.rate, prediction.low, prediction.high
            assert found.interval("group_rank1_rate", **member, **at) == expected
            found.assert_errors(only(group.open_set, size=size), "group_", **member, **at)
    assert found.by("group", "group_owners") == {"north": SIZE / 2, "south": SIZE / 2}


def test_another_rank_or_model_does_not_pass_for_the_headline(result):
    other_rank = [row for row in result.predictions if row.rank != 1]
    other_model = [row for row in result.predictions if row.model != "recommended"]
    points = [point for point in result.operating_points if point.rank != 1]
    open_set = [row for row in result.open_set if row.rank != 1]
    changes = {"predictions": other_rank + other_model, "operating_points": points, "open_set": open_set}
    found = exported(result, **changes, returned=None, decision=None)
    assert list(found.by("basis", "rank1_rate")) == ["measured"]
    assert found.find("fnir") == []


def test_the_measured_rate_is_there_unasked(result):
    found = exported(result, decision=None)
    at = {"size": str(SIZE), "basis": "measured"}
    counted, returned = result.measured.cmc[0], result.returned
    assert found.interval("rank1_rate", search="exact", **at) == (counted.rate, counted.low, counted.high)
    through_index = returned.rank1, returned.rank1_low, returned.rank1_high
    assert found.interval("rank1_rate", search="index", **at) == through_index


@pytest.mark.parametrize("search", ["index", "exact"])
def test_a_decision_is_given_as_deployed(search, decided):
    found = exported(decided, returned=decided.returned if search == "index" else None)
    decision = decided.decision
    assert found.value("decision", verdict="not-yet", size="5000", target_fpir="0.02") == 1
    assert list(found.by("search", "threshold", size="5000")) == [search]
    thresholds = found.by("point", "threshold", size="5000", target_fpir="0.02")
    assert thresholds == {"target": decision.point.threshold, "safe": 0.7, "decision": 0.7}
    found.assert_errors(decision.point.rates, point="target", size="5000")
    found.assert_errors(decision.point.safe_rates, point="safe", size="5000")
    found.assert_errors(decision.rates, point="decision", size="5000")
    assert found.value("rank1_rate", size="5000", bound="estimate") == decision.predictions[1].rate


def test_an_unknown_figure_is_left_out(result):
    prediction = replace(only(result.predictions, model="recommended", size=100, rank=1), rate=None, low=0, high=np.nan)
    point = replace(only(result.operating_points, size=100, rank=1), threshold=None, rates=None)
    point = replace(point, safe_threshold=None, safe_rates=None)
    found = exported(result, predictions=[prediction], operating_points=[point], returned=None, decision=None)
    assert found.by("bound", "rank1_rate", size="100") == {"low": 0}
    assert found.find("threshold", target_fpir="0.1") == found.find("fnir", target_fpir="0.1") == []
    assert b"riskscale_decision" not in found.content


def test_each_gate_has_series_of_its_own(result):
    asked = Verdict("greatest_fnir", True, 0.3, 0.25, "", size=1_000_000, rank=1, target_fpir=0.003)
    stricter = replace(asked, passed=False, limit=0.2)
    unknown = Verdict("greatest_fpir", False, 0.01, None, "", conclusive=False, size=50, threshold=2.0)
    by_site = Verdict("greatest_cohort_ratio", True, 2, 1.5, "", conclusive=False, attribute="site")
    found = exported(result, gates=(asked, stricter, unknown, by_site))
    labels = {"gate": "greatest_fnir", "size": "1000000", "rank": "1", "target_fpir": "0.003"}
    assert [sample.labels for sample in found.find("gate_limit")] == [
        labels,
        labels | {"repeat": "2"},
        {"gate": "greatest_fpir", "size": "50", "threshold": "2"},
        {"gate": "greatest_cohort_ratio", "attribute": "site"},
    ]
    expected = {
        "passed": [1, 0, 0, 1],
        "conclusive": [1, 1, 0, 0],
        "limit": [0.3, 0.2, 0.01, 2],
        "value": [0.25, 0.25, 1.5],
    }
    assert {name: [sample.value for sample in found.find(f"gate_{name}")] for name in expected} == expected


def test_any_name_of_a_group_has_a_series_of_its_own(hostile):
    found = exported(hostile, returned=None)
    groups = found.find("group_owners")
    assert [sample.value - 2 for sample in groups] == list(range(len(HOSTILE_NAMES)))
    names = [sample.labels["group"] for sample in groups]
    assert names[:4] == HOSTILE_NAMES[:4]
    assert "東京" in names
    assert all(name.isprintable() and len(name) < 128 for name in names)
    # Only a name that really is given twice depends on the other groups.
    assert [sample.labels["group"] for sample in groups if "repeat" in sample.labels] == ["(missing)"]


def test_a_search_for_duplicates(search):
    found, result = written(search), read_result(search)
    assert found.value("info", kind="duplicates") == 1
    assert found.by("of", "counts") == {"gallery_size": SIZE, "comparisons": result.counts.comparisons}
    assert found.by("of", "duplicates") == {
        "records": SIZE,
        "not_comparable": 0,
        "crowded": 0,
        "copies": 3,
        "likely_pairs": result.duplicates.likely_pairs,
        "confirmed_pairs": 0,
        "cleared_pairs": 0,
    }
    listing = replace(result.duplicates, new_likely_pairs=4)
    updated = exported(result, duplicates=listing, review=replace(result.review, confirmed=5, cleared=6))
    expected = {"new_likely_pairs": 4, "confirmed_pairs": 5, "cleared_pairs": 6}
    assert updated.by("of", "duplicates").items() >= expected.items()

    [point] = result.operating_points
    assert found.value("fpir", point="target", target_fpir="0.1", bound="high") == point.rates.fpir_high
    assert list(found.by("group", "group_fpir")) == ["north", "south"]
    assert found.find("fnir") == found.find("rank1_rate") == found.find("group_fnir") == []


def test_no_subject_and_no_path_is_named(audit, search, tmp_path):
    few = IDS[:12]
    by_person = scores_dataset(scores()[:12, :12], few, few, badge=("probe", few))
    assert (
        run_audit(by_person, tmp_path, by="badge", sizes=12, ranks=1, target_rates=[]).cohorts[0].groups[0].name in few
    )
    for folder in (audit, search, tmp_path):
        assert b"person-" in (folder / "result.json").read_bytes()
        assert b"person-" not in written(folder).content
    assert b"secret" not in written(audit).content


def test_the_manual_has_every_name_and_label(search, decided, hostile):
    samples = [*written(search).samples, *exported(decided).samples, *exported(hostile).samples]
    names = {sample.name for sample in samples}
    labels = {label for sample in samples for label in sample.labels}
    assert names == {f"riskscale_{name}" for name in DESCRIPTIONS}
    assert not labels & {"job", "instance"}  # Prometheus and the Pushgateway set those.
    manual = (ROOT / "docs" / "monitoring.md").read_text("utf-8")
    assert [word for word in names | labels if f"`{word}`" not in manual] == []
