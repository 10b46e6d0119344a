import pytest
from threadpoolctl import threadpool_limits

from riskscale.cli import main


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """Threads only slow matrices this small, and badly so on a busy machine."""
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run
