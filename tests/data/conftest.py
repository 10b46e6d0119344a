import logging

import pytest


@pytest.fixture
def caplog(caplog):
    """Dask raises the level of pytest's handler when it starts a cluster, which would hide warnings."""
    caplog.set_level(logging.WARNING)
    return caplog
