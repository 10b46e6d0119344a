import csv
import html
import os
import re
import shutil
import subprocess

import matplotlib
import pytest

from riskscale import build_report, read_result, run_audit
from riskscale.cli import main
from tests.report.pages import CODE, GROUPS, IDS, Page, awkward_input


def test_nothing_of_the_result_is_missing_from_the_page(audited):
    result, text = read_result(audited), Page.at(audited / "report.html").text
    assert f"{result.counts.owners} people, in a gallery of 600" in text
    assert all(each.message in text for each in (result.gates[0], *result.warnings))
    assert result.provenance.fingerprint in text


def test_what_an_expert_wants_opens_on_a_click(audited):
    source = (audited / "report.html").read_text("utf-8")
    closed = re.findall(r"<details>.*?</details>", source, re.DOTALL)
    always_shown = Page(re.sub(r"<details>.*?</details>", "", source, flags=re.DOTALL))
    for words in ("Weibull", "Backtest", "Gini", "Nearest confusers"):
        assert words in Page("".join(closed)).text and words not in always_shown.text
    assert len(always_shown.svgs) == 1
    headings = ["Do not deploy", "How sure", "Who bears the errors", "What would help"]
    assert sorted(headings, key=always_shown.text.index) == headings


def test_ids_and_attributes_stay_text(audited):
    page = Page.at(audited / "report.html")
    assert set(CODE + GROUPS) <= set(page.texts)
    assert "By <i>site" in page.texts
    assert not {"script", "i"} & page.tags
    assert set(GROUPS) <= set(page.labels)
    with (audited / "owners.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert {row[0] for row in rows[1:9]} == {"'=1+1" if name == "=1+1" else name for name in CODE}
    assert not [cell for row in rows for cell in row if cell.startswith("=")]


def test_the_page_refers_to_nothing_outside(audited):
    source = (audited / "report.html").read_text("utf-8")
    page = Page(source)
    assert len(page.svgs) == 10
    assert all(url.startswith("data:") for url in page.urls)
    assert not re.search(r"://|url\(|@import", source)
    assert not [svg for svg in page.svgs if re.search(r'href="[^#]|url\([^#]', svg)]


def test_redacting_leaves_every_id_out(audited, tmp_path):
    def ids_in(path):
        source = path.read_text("utf-8")
        everything = html.unescape(source + "".join(Page(source).svgs))
        return {name for name in set(IDS) - set(GROUPS) if name in everything}

    assert {"李雷", "person-0", "person-500"} <= ids_in(audited / "report.html")
    assert main(["report", str(audited), "--redact", "--out", str(tmp_path / "public.html")]) == 0
    assert ids_in(tmp_path / "public.html") == set()
    assert "Suspected duplicate enrolments: 1" in Page.at(tmp_path / "public.html").text

    run_audit(awkward_input(), tmp_path / "audit", sizes=[600], ranks=[1], redact=True, matcher="<i>Acme 2")
    assert "<i>Acme 2" in Page.at(tmp_path / "audit/report.html").texts
    assert ids_in(tmp_path / "audit/report.html") == set()
    build_report(tmp_path / "audit")
    assert ids_in(tmp_path / "audit/report.html") == set()


def test_the_same_page_is_rebuilt_from_the_result_alone(audited, tmp_path, capfd):
    shutil.copy(audited / "result.json", tmp_path)
    with matplotlib.rc_context({"axes.facecolor": "black"}):  # Nor does the caller's style get in.
        assert main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "report.html").read_bytes() == (audited / "report.html").read_bytes()
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "result.json")]) == 2
    assert "exists" in capfd.readouterr().err


@pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("RISKSCALE_REQUIRE_SERVICES"),
    reason="chromium is not installed",
)
def test_chromium_renders_the_page_without_a_complaint(audited, tmp_path):
    def console(path):
        flags = "--headless --disable-gpu --no-first-run --enable-logging=stderr --dump-dom"
        flags += " --no-sandbox" * (os.geteuid() == 0)  # Chromium has none for root.
        offline = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
        offline.append("--host-resolver-rules=MAP * ~NOTFOUND")
        command = ["chromium", *flags.split(), *offline, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
        assert "What was audited" in Page(done.stdout).text
        return [line for line in done.stderr.splitlines() if ":CONSOLE" in line]

    assert console(audited / "report.html") == []
    # The control: a page that asks for a file is stopped by its own policy, and the console says so.
    source = (audited / "report.html").read_text("utf-8")
    (tmp_path / "leaky.html").write_text(source.replace("</body>", '<img src="other.png"></body>'), "utf-8")
    assert "Content Security Policy" in "".join(console(tmp_path / "leaky.html"))
