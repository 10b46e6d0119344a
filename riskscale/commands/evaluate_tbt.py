"""``evaluate_tbt``: compare the methods by the paper's protocol, and write the findings to a folder."""

import logging
from functools import partial

from riskscale.errors import InputError
from riskscale.inputs.door import Door
from riskscale.options import takes
from riskscale.options.tbt import EvaluateOptions
from riskscale.storage.location import Location, locations
from riskscale.storage.output import Output
from riskscale.tbt.evaluation import FILES, MARKER, Evaluation, evaluate, fit_requests

log = logging.getLogger("riskscale")


@takes(EvaluateOptions)
def evaluate_tbt(options: EvaluateOptions) -> Evaluation:
    """Compare the methods on random splits of the samples into training samples and probes.

    It writes ``evaluation.json``, ``roc.png`` and ``thresholds.png`` to the folder ``out``. Each method is run in each
    configuration: ``"P80L39"`` means 80 principal components and 39 final features. Damped TBT is also run with
    dimensions of its own choice.

    Returns
    -------
    Evaluation
        Its ``rows`` give the error rates of each method and configuration, as a mean and a deviation over the splits.

    Raises
    ------
    InputError
        If too few subjects have samples to spare, a configuration is more than the samples allow, the input is too
        large for memory, or ``out`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> study = riskscale.evaluate_tbt("faces.npz", "study", train_per_subject=3, configurations="P80L39")
    >>> {row.method: row.eer.mean for row in study.rows}
    """
    for warning in options.without_effect():
        log.warning(warning)
    requests = fit_requests(options)
    output = Output(Location.of(options.out), MARKER)
    with (
        output.replacing(partial(_replaceable_files, output, options)) as (draft, scratch),
        Door(scratch, options.allow_missing_chunks, options.workers, options.scheduler) as door,
    ):
        data = door.open(options.input)
        return evaluate(options, requests, data, draft, scratch)


def _replaceable_files(output: Output, options: EvaluateOptions) -> set[str]:
    """The files of an earlier evaluation in the folder. Raises if this run may not replace them."""
    folder = output.location
    present = {name for name in FILES if (folder / name).stamp()}
    output.check_inputs(present, locations(options.input))
    if not present:
        return present
    marker = (folder / MARKER).read() or b""
    if b'"train_per_subject"' not in marker:
        raise InputError(f"{folder / min(present)} is in the way, and riskscale did not write it. Move it.")
    if not options.overwrite:
        raise InputError(f"{folder} holds an evaluation. Choose another --out, or pass --overwrite.")
    return present
