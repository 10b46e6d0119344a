import pytest

from riskscale import run_audit
from tests.report.pages import awkward_input


@pytest.fixture(scope="session")
def audited(tmp_path_factory):
    """An audit with every section of the report, whose ids and attributes look like code."""
    out = tmp_path_factory.mktemp("report")
    gates = {"least_rate": {"rate": 0.99, "size": 1000}}
    run_audit(
        awkward_input(), out, by="<i>site", sizes=[1e4], ranks=[1], thresholds=[3], target_fpirs=[0.1], gates=gates
    )
    return out
