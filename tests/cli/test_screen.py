"""What a command prints by default, and what ``predict`` judges and writes."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from riskscale import InputError, predict, read_result, run_audit
from riskscale.cli import main
from riskscale.cli.screen import Screen
from riskscale.errors import Notice
from riskscale.text.cautions import Caution, cautions
from tests.report.pages import Page

JOB = """input = "faces.npz"
out = "audit"
by = "site"
metric = "euclidean"
sizes = [1000]

[gates]
greatest_fnir = {{ fnir = {limit}, fpir = 0.1, size = 1000 }}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An audit of distances, with a failed probe, a copied one, and a person who is enrolled twice."""
    folder = tmp_path_factory.mktemp("screen")
    rng = np.random.default_rng(0)
    people = rng.normal(size=(400, 24))
    people[399] = people[2] + 0.01
    probes = people + rng.uniform(0.2, 0.9, (400, 1)) * rng.normal(size=people.shape)
    probes[0], probes[1], probes[2] = np.nan, people[1], people[2] + 0.02
    subjects = np.char.add("person-", np.r_[:400, :400].astype(str))
    np.savez(folder / "faces.npz", features=np.r_[people, probes], subject=subjects, site=np.arange(800) % 2)
    (folder / "job.toml").write_text(JOB.format(limit=0.6), "utf-8")
    run_audit(folder / "faces.npz", folder / "audit", metric="euclidean", by="site")
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch, capsys):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command):
        status = main(command.split())
        return status, *capsys.readouterr()

    return run


def assert_fits(out, err):
    lines = (out + err).splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 100


@pytest.mark.parametrize(
    "command", ["audit faces.npz --out new", "duplicates faces.npz --out new --unlabelled", "predict audit"]
)
def test_the_default_is_one_screen_in_the_users_words_and_details_give_the_rest(run, command):
    status, out, err = run(command)
    assert status == 0
    assert_fits(out, err)
    assert len(re.findall(r"^ *gallery ", out, re.MULTILINE)) == 1
    assert not re.search(r"tester|owner(?!s\.csv)|Backtest|Capacity|under 100%", out + err)
    result = json.loads(run(f"{command} --json")[1])
    assert all(f"[{notice['code']}]" in err or notice["code"] == "copied-probes" for notice in result["warnings"])
    _, out, err = run(f"{command} --details")
    assert all(notice["message"] in err for notice in result["warnings"])
    assert "Safe thresholds" in out and len(out.splitlines()) > 30 and "under 100%" not in out


def test_the_demo_is_one_screen_without_the_warnings_of_its_second_job(run):
    status, out, err = run("demo")
    assert status == 0 and "DEPLOY. Every gate passed." in out
    assert_fits(out, err)
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    assert re.search(r"```text\n(.*?)\nMisses \(FNIR", readme, re.DOTALL)[1] in out
    codes = {notice.code for notice in read_result("riskscale-demo/duplicates").warnings}
    codes -= {notice.code for notice in read_result("riskscale-demo").warnings}
    err += run("demo --details")[2]
    assert codes and not [code for code in codes if code in err]


def test_the_table_has_the_measured_size_and_thresholds_that_can_be_typed_in(run):
    _, out, _ = run("predict audit --sizes 1000 --target-fpirs 0.1")
    [(threshold, safe)] = re.findall(r"^ *400  measured +(\S+) .* (\S+) \(\d+%\)$", out, re.MULTILINE)
    [point] = predict("audit", sizes=400, target_fpirs=0.1).operating_points
    [again, _] = predict("audit", sizes=400, thresholds=float(threshold)).open_set
    assert len(threshold) < 8 and (again.fpir, again.fnir) == (point.rates.fpir, point.rates.fnir)
    assert float(safe) == point.safe_threshold
    assert re.search(r"the safe threshold accepts scores of \S+ or lower", out)


@pytest.mark.parametrize(
    ("flags", "title"),
    [
        ("--thresholds 3", "at the given thresholds"),
        ("--searches 100", "Workload"),
        ("--mated-share 0.1", "alarms that are true"),
        ("--target-fnirs 0.5", "Capacity at a fixed rate"),
        ("--target-rates 0.9", "Capacity by rank"),
        ("--target-fpirs 0.2,0.1", "Thresholds for each rate"),
        ("--ranks 1,5", "by model"),
        ("--models weibull", "weibull"),
    ],
)
def test_a_table_that_a_flag_asks_for_is_printed(run, flags, title):
    assert title in run(f"predict audit --sizes 1000 {flags}")[1]
    assert title not in run("predict audit --sizes 1000")[1]


def test_no_gallery_is_safe_beyond_the_tested_growth_or_without_a_target(run):
    [capacity] = predict("audit", target_rates=0.1).capacities
    assert capacity.safe_size > capacity.tested_size == 400 * 200
    _, out, _ = run("predict audit --target-rates 0.1 --report page.html")
    for text in (out, Page.at(Path("page.html")).text):
        assert "80,000" in text and "as far as tested" in text and f"{capacity.safe_size:,}" not in text
    assert read_result("audit").capacities and "Capacity" not in Page.at(Path("audit/report.html")).text


def test_a_threshold_whose_fpir_could_be_anything_is_not_shown(run):
    [point] = predict("audit", sizes=1e6, target_fpirs=0.1).operating_points
    assert point.rates.fpir_high > 0.999
    for flags in ("", "--details"):
        _, out, _ = run(f"predict audit --sizes 1e6 --target-fpirs 0.1 --searches 100 {flags}")
        assert str(point.threshold) not in out and "under 100%" not in out


def test_warnings_that_say_one_thing_become_one():
    codes = ["beyond-backtest", "poor-fit", "untested-growth", "failed-probes", "junk-label"]
    shown = cautions([Notice(code, f"On {code}.") for code in codes])
    assert [caution.codes for caution in shown] == [("failed-probes",), ("poor-fit",), (codes[0], codes[2])]
    assert shown[1].message == "On poor-fit." and shown[2].message.startswith("Forecasts for the largest")


@pytest.mark.parametrize("count", [1, 4, 8, 30])
def test_many_warnings_are_cut_to_fit_and_each_code_stays(count):
    many = [Caution(f"Warning {n} is this. {'It goes on. ' * 12}The end.", (f"code-{n}",)) for n in range(count)]
    screen = Screen(answer=["line\n" * 15], asked_tables=[], gates=[], cautions=many, closing="The end.")
    shown = screen.warnings(lines_before=2)
    assert_fits(f"one\ntwo\n{screen.body()}\n{shown}\n", screen.closing)
    assert all(f"[code-{n}]" in shown for n in range(count))
    assert "Warning 0 is this." in shown and (shown.count("The end.") == count) == (count <= 4)


@pytest.mark.parametrize(("limit", "status", "heading"), [(0.6, 0, "Deploy,"), (0.01, 3, "Do not deploy,")])
def test_predict_judges_an_audits_job_file_as_the_audit_does(run, limit, status, heading):
    Path("job.toml").write_text(JOB.format(limit=limit) + "greatest_cohort_ratio = 50\n", "utf-8")
    before = {path: path.read_bytes() for path in Path("audit").glob("*.*") if path.is_file()}
    found, out, err = run("predict audit --config job.toml --report page.html --json")
    assert found == status and "have no effect: input, out, by, metric" in " ".join(err.split())
    assert before == {path: path.read_bytes() for path in before}
    assert run("audit --config job.toml --out new")[0] == status
    asked_again, scanned = json.loads(out), json.loads(Path("new/result.json").read_bytes())
    assert asked_again["gates"][0] == scanned["gates"][0] and asked_again["decision"] == scanned["decision"]
    assert asked_again["gates"][1]["value"] == scanned["gates"][1]["value"]

    page = Page.at(Path("page.html")).text
    threshold = scanned["decision"]["rates"]["threshold"]
    first_screen = page.partition("Who bears the errors")[0]
    assert heading in first_screen and f"{threshold} or lower" in first_screen
    assert "The threshold falls as" in page and "rises" not in page


def test_a_page_replaces_no_file_and_keeps_ids_out_if_asked(run):
    assert run("predict audit --report job.toml")[0] == 2 and "[gates]" in Path("job.toml").read_text("utf-8")
    predict("audit", report="ids.html")
    predict("audit", report="none.html", redact=True)
    assert "person-" in Path("ids.html").read_text("utf-8") and "person-" not in Path("none.html").read_text("utf-8")
    assert "--redact has no effect" in run("predict audit --redact")[2]


def test_a_drop_is_judged_since_earlier_audits_and_shown_in_pages(run):
    data = dict(np.load("faces.npz"))
    data["features"][400:] += np.random.default_rng(1).normal(size=(400, 24))
    run_audit((data["features"], data["subject"]), "worse", metric="euclidean", sizes=400)

    def finish(name, date):
        path = Path(name, "result.json")
        path.write_text(re.sub(r'"finished": "[\d-]+', f'"finished": "{date}', path.read_text("utf-8")), "utf-8")

    finish("audit", "2020-01-01")
    assert not predict("worse", gates={"no_drop": True}).passed
    finish("worse", "2019-01-01")
    assert predict("worse", gates={"no_drop": True}).passed
    assert run("predict worse --previous audit")[0] == 3
    with pytest.raises(InputError, match="needs groups"):
        predict("worse", gates={"greatest_cohort_ratio": 2})

    assert run("compare audit worse --report change.html")[0] == 0
    assert "The new audit: worse" in Page.at(Path("change.html")).text
    assert run("compare audit worse --report change.html")[0] == 2
    assert run("compare worse audit worse --report ranking.html")[0] == 0
    assert "among 400: audit, with" in Page.at(Path("ranking.html")).text
    assert run("history . --report trend.html")[0] == run("history . --report trend.html")[0] == 0
    assert "The latest audit: better" in Page.at(Path("trend.html")).text
    assert run("history . --report change.html")[0] == 2
