import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from riskscale.cluster import connect
from riskscale.report import page, style

TESTS_OF_FIGURES = ("tests/report/", "test_awkward_inputs", "_reported")

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def client():
    """One real cluster for the whole run. The library finds it as the current client."""
    with connect() as started, started.as_current():
        yield started


@pytest.fixture(scope="session", autouse=True)
def _figures_only_where_they_matter():
    """Drawing is most of the time of a small audit, so other tests get a page with empty pictures."""

    def render(*arguments):
        test = os.environ["PYTEST_CURRENT_TEST"]
        return style.render(*arguments) if any(name in test for name in TESTS_OF_FIGURES) else b""

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "render", render)
        yield


@pytest.fixture(scope="session")
def public_data():
    """Public data sets, which are not part of the repository. docs/development.md lists them."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}")
    return folder
