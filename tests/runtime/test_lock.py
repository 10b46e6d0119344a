"""A run that is alive keeps the lock, however long it takes."""

import time
from concurrent.futures import ThreadPoolExecutor

from riskscale.storage import lock
from riskscale.storage.location import Location
from riskscale.storage.output import Output

PATIENCE = 0.5  # Seconds after which a lock that has not changed is taken for dead: 50 renewals.


def test_a_slow_run_is_not_taken_for_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "DEAD_SECONDS", PATIENCE)
    monkeypatch.setattr(lock, "RENEW_SECONDS", PATIENCE / 50)
    place = Output(Location.of(tmp_path), "marker")

    def second_run():
        """Returns what it finds there when its turn comes."""
        with place.replacing(place.files):
            return (place.location / "marker").read()

    with ThreadPoolExecutor(1) as other:
        with place.replacing(place.files) as (draft, _):
            second = other.submit(second_run)
            time.sleep(4 * PATIENCE)
            assert not second.done()
            (draft / "marker").write(b"first")
        assert second.result() == b"first"
