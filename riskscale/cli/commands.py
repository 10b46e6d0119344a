"""Each command calls one public function, and returns the text for standard output."""

from datetime import timedelta
from typing import Any

from rich.filesize import decimal

import riskscale
from riskscale.cli import tables


class FailedAudit(str):
    """The output of an audit that failed a gate."""


def demo(out: str, **options: Any) -> str:
    return tables.audit(riskscale.demo(out, **options), out)


def simulate(store: str, **options: Any) -> str:
    riskscale.simulate(store, **options)
    return f"Wrote {store}: {options['subjects']:,} subjects and {options['probes']:,} probes."


def audit(out: str, json: bool = False, **options: Any) -> str:
    result = riskscale.run_audit(out=out, **options)
    text = result.to_json().rstrip() if json else tables.audit(result, out, options.get("models", ()))
    return text if result.passed else FailedAudit(text)


def predict(json: bool = False, **options: Any) -> str:
    forecasts = riskscale.predict(**options)
    return forecasts.to_json().rstrip() if json else tables.forecasts(forecasts, options.get("models", ()))


def train_tbt(out: str, **options: Any) -> str:
    return tables.model(riskscale.train_tbt(out=out, **options), out)


def apply_tbt(store: str, **options: Any) -> str:
    riskscale.apply_tbt(store=store, **options)
    return f"Wrote {store}. Its features are to be compared with --metric euclidean."


def evaluate_tbt(out: str, **options: Any) -> str:
    return f"{tables.evaluation(riskscale.evaluate_tbt(out=out, **options))}\n\nThe figures and pictures are in {out}"


def import_data(store: str, **options: Any) -> str:
    return f"{riskscale.import_data(store=store, **options)}\nWrote {store}"


def report(**options: Any) -> str:
    return f"Wrote {riskscale.build_report(**options)}"


def compare(json: bool = False, **options: Any) -> str:
    found = riskscale.compare(**options)
    return found.to_json().rstrip() if json else tables.comparison(found)


def history(folder: str, json: bool = False, **options: Any) -> str:
    figure = options.pop("figure", f"{folder.rstrip('/')}/history.png")
    found = riskscale.history(folder, figure=figure, **options)
    return found.to_json().rstrip() if json else f"{tables.history(found)}\n\nThe trend is in {figure}"


def plan(json: bool = False, **options: Any) -> str:
    cost = riskscale.plan(**options)
    if json:
        return cost.to_json().rstrip()
    return (
        f"{cost.probes:,} probes and {cost.subjects:,} subjects: {cost.comparisons:,} comparisons\n"
        f"Tasks: {cost.tasks:,}; input: {decimal(cost.input_bytes)}; to be read: {decimal(cost.bytes_read)}\n"
        f"Estimated memory: {decimal(cost.worker_bytes)} a worker of one thread, "
        f"{decimal(cost.client_bytes)} in the client\n"
        f"Estimated time: {timedelta(seconds=round(cost.seconds))} on {cost.cores:,} cores like this machine's"
    )


def verify(store: str, **options: Any) -> str:
    found = riskscale.verify(store, **options)
    caveat = f" These have no checksums, so an altered value could pass: {', '.join(found.without_checksums)}."
    return f"All {found.chunks:,} chunks of the {found.arrays} arrays can be read." + caveat * bool(
        found.without_checksums
    )
