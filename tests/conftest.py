from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from riskscale.cluster import connect

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def client():
    """One real cluster for the whole run. The library finds it as the current client."""
    with connect() as started, started.as_current():
        yield started


@pytest.fixture(scope="session")
def public_data():
    """Public data sets, which are not part of the repository. docs/development.md lists them."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}")
    return folder
