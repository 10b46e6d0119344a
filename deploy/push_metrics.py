"""Hand a result's metrics.prom to a Pushgateway: python push_metrics.py FOLDER http://HOST:9091/metrics/job/NAME

The image has no curl, and FOLDER may be in a bucket.
"""

import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from riskscale.commands.folder import METRICS
from riskscale.storage.location import Location

PATIENCE = 60  # Seconds. A NetworkPolicy drops packets without an answer.
TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def push(folder: str, url: str) -> None:
    file = Location.of(folder) / METRICS
    content = file.read()
    if content is None:
        raise FileNotFoundError(f"there is no {file}")
    # PUT replaces all of the last push. After a POST, a metric that this result lacks would keep its old value.
    request = Request(url, content, {"Content-Type": TEXT_FORMAT}, method="PUT")
    urlopen(request, timeout=PATIENCE).close()


def main() -> None:
    folder, url = sys.argv[1:]
    try:
        push(folder, url)
    except HTTPError as error:
        sys.exit(f"The Pushgateway refused the metrics: {error}. {error.read().decode(errors='replace')}")
    except (OSError, ValueError) as error:
        sys.exit(f"The metrics were not pushed: {error}. Check the folder, PUSHGATEWAY and the NetworkPolicy.")


if __name__ == "__main__":
    main()
