# Written by `./dev stub`, from the options and the docstrings. Change those, and run it again.

"""Forecast how the accuracy of a biometric search falls as its gallery grows."""

from collections.abc import Mapping, Sequence

from . import plots as plots
from riskscale.commands.finished import read_result as read_result
from riskscale.commands.plan import Cost
from riskscale.commands.verify import Verified
from riskscale.errors import InputError as InputError
from riskscale.fusion.record import Fusion
from riskscale.importing.importer import Imported
from riskscale.options.accepted import ImageSize, LabelledSource, Labels, Lists, Names, Number, Numbers, PathLike, Paths, Source, Sources
from riskscale.result import Answers, Comparison, History, Result as Result, SampleSize
from riskscale.tbt.estimator import TBT as TBT
from riskscale.tbt.evaluation import Evaluation
from riskscale.tbt.model import Model
from riskscale.version import __version__ as __version__

__all__ = [
    "InputError",
    "Result",
    "TBT",
    "__version__",
    "apply_tbt",
    "build_report",
    "compare",
    "demo",
    "evaluate_tbt",
    "find_duplicates",
    "fuse",
    "history",
    "import_data",
    "plan",
    "plots",
    "predict",
    "read_result",
    "run_audit",
    "sample_size",
    "simulate",
    "train_tbt",
    "verify",
]

def apply_tbt(
    model: PathLike,
    input: LabelledSource,
    store: PathLike,
    *,
    allow_missing_chunks: bool = False,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> None:
    """Transform every sample of an input, and write the features to a store with their ids and attributes.

    Parameters
    ----------
    model
        a model from 'tbt train'
    input
        a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two
        arrays
    store
        the features store to write
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output

    Returns
    -------
    None
        The result is the store. Its variable ``trained_on`` marks the samples that the model was trained on, and
        its attribute ``metric`` is "euclidean". A sample that is all NaN stays so, as a failed capture.

    Raises
    ------
    InputError
        If the model is absent or damaged, the samples have another shape than it takes or have an infinite value or
        only some NaN, or ``store`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.apply_tbt("model.zarr", "others.npz", "features.zarr")
    >>> riskscale.run_audit("features.zarr", "audit", metric="euclidean")
    """

def build_report(
    folder: PathLike,
    *,
    redact: bool | None = None,
    out: PathLike | None = None,
) -> str:
    """Write the HTML page of a finished audit again, for example without subject ids.

    Parameters
    ----------
    folder
        a finished audit
    redact
        leave all subject ids out of the report (default: as the audit did)
    out
        a new file for the page (default: report.html in the audit)

    Returns
    -------
    str
        The path of the page.

    Raises
    ------
    InputError
        If the folder holds no finished audit, or ``out`` exists.

    Examples
    --------
    >>> riskscale.build_report("audit", redact=True, out="public.html")
    """

def compare(
    old: PathLike,
    new: PathLike,
    more: Paths = (),
    *further: PathLike,
    sizes: Numbers | None = None,
    ranks: Numbers = (1,),
    target_fpirs: Numbers = (),
    thresholds: Numbers | None = None,
    figure: PathLike | None = None,
    report: PathLike | None = None,
) -> Comparison:
    """Compare two or more finished audits at the same gallery size, so that growth is not taken for decay.

    Parameters
    ----------
    old
        the earlier audit
    new
        the later audit
    more
        further audits, to rank them all
    sizes
        gallery sizes (default: the largest that both measured)
    ranks
        count a mate as found within these ranks (default: 1)
    target_fpirs
        compare FNIR at these FPIRs (default: 0.01)
    thresholds
        compare FPIR at these scores (default: the audits' own)
    figure
        draw the curves to a new PNG file
    report
        write a page of the comparison to a new file

    Returns
    -------
    Comparison
        Each change in a rate, with its 95% interval and a verdict, and the sizes at which the two curves cross.
        Those are for the first two audits, and ``ranking`` is for them all.

    Raises
    ------
    InputError
        If a folder holds no finished audit, one of the audits has no rate at a size, or ``figure`` or ``report``
        exists.

    Examples
    --------
    >>> riskscale.compare("audits/may", "audits/june").differences[0].verdict
    >>> riskscale.compare("face", "finger", "fused", sizes=1e5).table("ranking")
    """

def demo(
    out: PathLike = 'riskscale-demo',
    *,
    workers: Number | None = None,
    scheduler: str | None = None,
) -> Result:
    """Simulate 20,000 subjects into ``out/population.zarr``, and audit them into ``out``, with one gate.

    Then search a gallery of 5,000, in which 30 people are enrolled twice, into ``out/duplicates``.

    Parameters
    ----------
    out
        the folder for the store and the audit (default: riskscale-demo)
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If the folder holds some other audit.

    Examples
    --------
    >>> riskscale.demo("riskscale-demo").rate(1e6)
    """

def evaluate_tbt(
    input: LabelledSource,
    out: PathLike,
    *,
    seed: Number = 0,
    rounds: Number = 5,
    resize: ImageSize | None = None,
    equalise: bool | None = None,
    allow_missing_chunks: bool = False,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    train_per_subject: Number,
    configurations: Names = (),
    methods: Names = ('eigenfaces', 'pca-lda', 's-tbt', 'tbt', 'damped-tbt'),
    splits: Number = 10,
    enrol: str = 'one',
    hold_out_subjects: Number = 0,
) -> Evaluation:
    """Compare the methods on random splits of the samples into training samples and probes.

    It writes ``evaluation.json``, ``roc.png`` and ``thresholds.png`` to the folder ``out``. Each method is run in each
    configuration: ``"P80L39"`` means 80 principal components and 39 final features. Damped TBT is also run with
    dimensions of its own choice.

    Parameters
    ----------
    input
        a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two
        arrays
    out
        the folder for the table and the pictures
    seed
        the seed of every random choice (default: 0)
    rounds
        the most rounds of TBT as published (default: 5)
    resize
        first resize images to this width and height
    equalise
        equalise each sample's histogram (default: for images only)
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output
    train_per_subject
        samples of each subject to train on; the others are probes
    configurations
        PCA and final dimensions, such as P80L39 (default: the largest)
    methods
        the methods to compare (default: eigenfaces,pca-lda,s-tbt,tbt,damped-tbt)
    splits
        random splits into training samples and probes (default: 10)
    enrol
        enrol one training sample, or their mean (default: one)
    hold_out_subjects
        test on this many subjects, who are never trained on (default: 0)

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

def find_duplicates(
    input: Source,
    out: PathLike,
    *,
    sizes: Numbers | None = None,
    thresholds: Numbers = (),
    target_fpirs: Numbers = (),
    searches: Number | None = None,
    enrol_from: Number | None = None,
    review_budget: Number | None = None,
    allow_missing_chunks: bool = False,
    seed: Number = 0,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    by: Names = (),
    gates: Mapping[str, object] | None = None,
    verdicts: Paths = (),
    matcher: str | None = None,
    redact: bool | None = False,
    metric: str | None = None,
    since: PathLike | None = None,
    unlabelled: bool = False,
    pairs: Number = 1000,
) -> Result:
    """Search every record of a gallery against every other, exactly. It needs no labels and no probes.

    The folder gets ``duplicates.csv``, ``reviewed.csv``, ``unusual.csv`` and ``neighbours.zarr``, and a result and a
    report with FPIR at any threshold and size. If it already holds this very search, its result is returned. An
    unfinished one resumes.

    Parameters
    ----------
    input
        features, with no need of labels: a Zarr store, a file or, in Python, an array
    out
        the folder for the results
    sizes
        gallery sizes (default: measured, and three powers of ten)
    thresholds
        give FPIR at these scores
    target_fpirs
        find the thresholds for these (default: 0.1,0.01,0.003)
    searches
        give the false alarms from this many searches without a mate
    enrol_from
        give the false alarms from growing a gallery of this size
    review_budget
        find the threshold that raises only this many false alarms
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    seed
        the seed of every random choice (default: 0)
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output
    by
        give rates for each group of probes; sex+age crosses two attributes
    gates
        conditions that the audit must meet: the table [gates] of a job file
    verdicts
        reviewers' verdicts on pairs: a duplicates.csv that is filled in, or an earlier job's folder
    matcher
        the name of the matcher, for the report (default: the input's name)
    redact
        leave all subject ids out of the report
    metric
        compare features by cosine (the default), euclidean, dot or hamming
    since
        update this earlier search, or the latest in this folder
    unlabelled
        take any labels for an attribute, and skip no pair for them
    pairs
        how many of the strongest pairs to list (default: 1000)

    Returns
    -------
    Result
        ``duplicates`` sums up the pairs. No figure that needs mates is given.

    Raises
    ------
    InputError
        If the input or an argument is bad, or the folder holds other output and ``overwrite`` is not set.
    OSError
        If the storage or the cluster fails. The same call then resumes.

    Examples
    --------
    >>> result = riskscale.find_duplicates("gallery.npy", "june", since="may")
    >>> result.table("duplicates.strongest")
    """

def fuse(
    inputs: Sequence[LabelledSource],
    out: PathLike,
    *,
    allow_missing_chunks: bool = False,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    method: str | None = None,
    mapping: PathLike | None = None,
    metric: Names = (),
    higher_is_better: bool | None = None,
    leave_out: Labels = (),
    as_distractors: Labels = (),
) -> Fusion:
    """Join several matchers' scores for the same probes and subjects, into a store that can be audited.

    Parameters
    ----------
    inputs
        the scores or features of two or more matchers
    out
        the store of fused scores to write
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output
    method
        tail (the default), z or logistic
    mapping
        apply the mapping of this earlier fusion, to the same matchers in order
    metric
        cosine (the default), euclidean, dot or hamming: one for all the inputs of features, or one for each
    higher_is_better
        whether scores that do not state their direction are similarities
    leave_out
        leave out every sample with these labels, such as -1
    as_distractors
        enrol each sample with these labels as a stranger

    Returns
    -------
    Fusion
        The mapping, as the store records it, how many of each matcher's scores were missing, and any warnings.

    Raises
    ------
    InputError
        If an input is bad, the inputs' ids do not line up, their scores do not fit ``mapping``, or ``out`` may not be
        replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.fuse(["face.zarr", "finger.zarr"], "fused.zarr").table("matchers")
    >>> riskscale.run_audit("fused.zarr", "audit")
    """

def history(
    folder: PathLike,
    *,
    size: Number | None = None,
    target_fpir: Number | None = None,
    threshold: Number | None = None,
    figure: PathLike | None = None,
    report: PathLike | None = None,
) -> History:
    """Follow the audits in a folder over time, at one gallery size.

    Parameters
    ----------
    folder
        the folder above the audits
    size
        a gallery size (default: the largest that all measured)
    target_fpir
        follow FNIR at this FPIR (default: 0.01)
    threshold
        follow FPIR at this score (default: the audits' own)
    figure
        draw the trend to this PNG file (the command's default: DIR/history.png)
    report
        write a page of the trend to this file

    Returns
    -------
    History
        An entry for each audit, the oldest first, with its change since the one before.

    Raises
    ------
    InputError
        If the folder holds no audits, ``threshold`` cannot suit them all, or ``figure`` or ``report`` exists and is
        not an earlier picture or page of a trend.

    Examples
    --------
    >>> riskscale.history("audits").table("audits")
    """

def import_data(
    source: PathLike,
    store: PathLike,
    *,
    higher_is_better: bool | None = None,
    columns: Mapping[str, str] | None = None,
    key: str | None = None,
    labels: PathLike | None = None,
    probe_labels: PathLike | None = None,
    gallery_labels: PathLike | None = None,
    subjects: PathLike | None = None,
    mates: PathLike | None = None,
    mask: PathLike | None = None,
    attributes: PathLike | None = None,
    all_against_all: bool | None = None,
    symmetric: bool = False,
    unlabelled: bool = False,
    resize: ImageSize | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = 'utf-8',
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    format: str | None = None,
) -> Imported:
    """Convert scores, embeddings or images to a Zarr store that can be audited.

    Parameters
    ----------
    source
        a file, a folder, or a quoted pattern with *
    store
        the Zarr store to write
    higher_is_better
        whether the scores are similarities, and not distances
    columns
        the column for each role: probe, gallery, score, probe_subject, gallery_subject, mated, subject,
        sample_id, enrolled, features
    key
        the matrix, in a file of several arrays
    labels
        each row's subject, one per line; or the name of an array
    probe_labels
        the subject of each row of a matrix, one per line
    gallery_labels
        the subject of each column of a matrix; or every enrolled id, for candidate lists
    subjects
        a table of ids and their subjects, or an .srt
    mates
        lines of a probe and its mate, or Kaldi's trials
    mask
        the pairs of a matrix that count, or the valid bits of binary codes
    attributes
        a table of attributes, by subject or by sample id
    all_against_all
        whether a probe and a template with the same id are the same sample
    symmetric
        each row of a list also gives the reverse pair
    unlabelled
        accept embeddings that have no subject ids, such as distractors
    resize
        resize images to this width and height
    delimiter
        the separator in text: a character, 'tab' or 'space' (default: recognised)
    decimal
        the decimal mark in text (default: recognised)
    encoding
        the encoding of text files (default: utf-8)
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output
    format
        one of list, candidates, bob, pyeer, kaldi, csu, frte, matrix, embeddings, openbr, images (default:
        recognised)

    Returns
    -------
    Imported
        What was understood and what was left out. Print it to read it.

    Raises
    ------
    InputError
        If the source is malformed or could be read in two ways, or the store may not be replaced.

    Examples
    --------
    >>> print(riskscale.import_data("scores.csv", "scores.zarr", higher_is_better=True))
    """

def plan(
    input: LabelledSource,
    *,
    allow_missing_chunks: bool = False,
    probes: LabelledSource | None = None,
    distractors: Sources = (),
    ignore_same: str | None = None,
    leave_out: Labels = (),
    as_distractors: Labels = (),
    average: str | None = None,
    cores: Number | None = None,
    duplicates: bool = False,
) -> Cost:
    """Estimate what an audit or a search for duplicates would cost on cores like this machine's. It scans nothing.

    An input without labels cannot be audited, so its search for duplicates is planned.

    Parameters
    ----------
    input
        a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two
        arrays
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    probes
        features to search with; every sample of the input is then enrolled
    distractors
        features of other people, to enrol too; they need no labels
    ignore_same
        a probe does not meet its own templates that share this attribute
    leave_out
        leave out every sample with these labels, such as -1
    as_distractors
        enrol each sample with these labels as a stranger
    average
        average each subject's enrolled samples (subject), or on both sides those that share an attribute
    cores
        cores in the whole cluster (default: this machine's)
    duplicates
        plan a full search for duplicates, and not an audit

    Returns
    -------
    Cost
        The comparisons, bytes and tasks, and rough figures for the requests, the memory and the time.

    Raises
    ------
    InputError
        If the input cannot be audited, or searched.

    Examples
    --------
    >>> riskscale.plan("embeddings.zarr", cores=64).seconds
    """

def predict(
    folder: PathLike,
    *,
    sizes: Numbers | None = None,
    thresholds: Numbers | None = None,
    target_fpirs: Numbers = (),
    searches: Number | None = None,
    enrol_from: Number | None = None,
    review_budget: Number | None = None,
    ranks: Numbers = (1,),
    target_fnirs: Numbers = (),
    target_rates: Numbers = (),
    mated_share: Number | None = None,
    models: Names = (),
    exhaustive: bool = False,
    gates: Mapping[str, object] | None = None,
    previous: PathLike | None = None,
    baseline: PathLike | None = None,
    report: PathLike | None = None,
    redact: bool | None = None,
) -> Answers:
    """Ask a finished audit new questions, or judge it by gates, without its input and without a new scan.

    Parameters
    ----------
    folder
        a finished audit
    sizes
        gallery sizes (default: measured, and three powers of ten)
    thresholds
        give FPIR and FNIR at these scores (default: the audit's own)
    target_fpirs
        give FNIR at these FPIRs (default: 0.1,0.01,0.003)
    searches
        give the false alarms from this many searches without a mate
    enrol_from
        give the false alarms from growing a gallery of this size
    review_budget
        find the threshold that raises only this many false alarms
    ranks
        count a mate as found within these ranks (default: 1)
    target_fnirs
        find the largest galleries that keep these FNIRs
    target_rates
        find the largest galleries that keep these rates
    mated_share
        this share of searches is for someone enrolled: give the true matches too
    models
        also show: all, exact, beta, latent, lead, probit, tail, johnson, grother-phillips, wang-bhanu,
        classexreg
    exhaustive
        the candidate lists come from an exact search, and not from an index
    gates
        conditions that the audit must meet: the table [gates] of a job file
    previous
        fail on a significant drop since this audit, or the best in this folder
    baseline
        accept this audit's rate, and ignore the audits before it
    report
        write a page of these answers to a new file
    redact
        leave all subject ids out of that page (default: as the audit did)

    Returns
    -------
    Answers
        As in a ``Result``. A failed gate raises nothing: see ``passed``. Nothing is written but ``report``.

    Raises
    ------
    InputError
        If the folder holds no finished audit, an argument is out of range, or ``report`` exists.

    Examples
    --------
    >>> riskscale.predict("audit", sizes=1e7, target_fpirs=0.01).table("operating_points")
    >>> riskscale.predict("audit", gates={"least_rate": {"rate": 0.9, "size": 1e6}}, report="page.html").passed
    """

def run_audit(
    input: LabelledSource,
    out: PathLike,
    *,
    sizes: Numbers | None = None,
    thresholds: Numbers = (),
    target_fpirs: Numbers = (),
    searches: Number | None = None,
    enrol_from: Number | None = None,
    review_budget: Number | None = None,
    ranks: Numbers = (1, 10),
    target_fnirs: Numbers = (),
    target_rates: Numbers = (0.99, 0.95, 0.9),
    mated_share: Number | None = None,
    models: Names = (),
    exhaustive: bool = False,
    allow_missing_chunks: bool = False,
    probes: LabelledSource | None = None,
    distractors: Sources = (),
    ignore_same: str | None = None,
    leave_out: Labels = (),
    as_distractors: Labels = (),
    average: str | None = None,
    seed: Number = 0,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    by: Names = (),
    gates: Mapping[str, object] | None = None,
    verdicts: Paths = (),
    matcher: str | None = None,
    redact: bool | None = False,
    metric: str | None = None,
    previous: PathLike | None = None,
    baseline: PathLike | None = None,
    higher_is_better: bool | None = None,
    transform: PathLike | None = None,
    normalise: Source | None = None,
    returned: Lists | None = None,
) -> Result:
    """Scan scores or embeddings, forecast accuracy at any gallery size, and write the audit to a folder.

    If the folder already holds this very audit, its result is returned. If it holds an unfinished one, that resumes.

    Parameters
    ----------
    input
        a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two
        arrays
    out
        the folder for the audit
    sizes
        gallery sizes (default: measured, and three powers of ten)
    thresholds
        give FPIR and FNIR at these scores
    target_fpirs
        give FNIR at these FPIRs (default: 0.1,0.01,0.003)
    searches
        give the false alarms from this many searches without a mate
    enrol_from
        give the false alarms from growing a gallery of this size
    review_budget
        find the threshold that raises only this many false alarms
    ranks
        count a mate as found within these ranks (default: 1,10)
    target_fnirs
        find the largest galleries that keep these FNIRs
    target_rates
        find the largest galleries that keep these rates (default: 0.99,0.95,0.9)
    mated_share
        this share of searches is for someone enrolled: give the true matches too
    models
        also show: all, exact, beta, latent, lead, probit, tail, johnson, grother-phillips, wang-bhanu,
        classexreg
    exhaustive
        the candidate lists come from an exact search, and not from an index
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    probes
        features to search with; every sample of the input is then enrolled
    distractors
        features of other people, to enrol too; they need no labels
    ignore_same
        a probe does not meet its own templates that share this attribute
    leave_out
        leave out every sample with these labels, such as -1
    as_distractors
        enrol each sample with these labels as a stranger
    average
        average each subject's enrolled samples (subject), or on both sides those that share an attribute
    seed
        the seed of every random choice (default: 0)
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output
    by
        give rates for each group of probes; sex+age crosses two attributes
    gates
        conditions that the audit must meet: the table [gates] of a job file
    verdicts
        reviewers' verdicts on pairs: a duplicates.csv that is filled in, or an earlier job's folder
    matcher
        the name of the matcher, for the report (default: the input's name)
    redact
        leave all subject ids out of the report
    metric
        compare features by cosine (the default), euclidean, dot or hamming
    previous
        fail on a significant drop since this audit, or the best in this folder
    baseline
        accept this audit's rate, and ignore the audits before it
    higher_is_better
        whether the scores are similarities, and not distances
    transform
        audit through a model from 'tbt train', by Euclidean distance
    normalise
        normalise scores by a cohort: features of other people, unlabelled
    returned
        what your own index returned for the probes: a table, or an array of integers

    Returns
    -------
    Result
        A failed gate raises nothing: see ``Result.passed``.

    Raises
    ------
    InputError
        If the input or an argument is bad, or the folder holds another audit and ``overwrite`` is not set.
    OSError
        If the storage or the cluster fails. The same call then resumes.

    Examples
    --------
    >>> result = riskscale.run_audit("embeddings.npz", "audit", sizes=1e6, by="camera")
    >>> result.rate(1e6)
    """

def sample_size(
    *,
    fpir: Number | None = None,
    fnir: Number | None = None,
    expected: Number = 0.0,
) -> SampleSize:
    """Work out how many searches, each of a different person, a pilot needs to show an FPIR or an FNIR.

    With no errors, about 3 / rate searches show the rate with 95% confidence. More are needed if errors are expected.

    Parameters
    ----------
    fpir
        show that FPIR is at most this
    fnir
        show that FNIR is at most this
    expected
        the error rate that you expect to see (default: 0.0)

    Returns
    -------
    SampleSize
        ``searches`` and ``owners`` are equal, since one person's searches tend to fail together. ``to_pass_gate`` is
        the larger number with which a gate, which goes by a two-sided interval, passes four times in five.

    Raises
    ------
    InputError
        Unless exactly one of ``fpir`` and ``fnir`` is given, and ``expected`` is far enough below it to be shown.

    Examples
    --------
    >>> riskscale.sample_size(fpir=0.003).searches
    998
    """

def simulate(
    store: PathLike,
    *,
    seed: Number = 0,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    subjects: Number,
    probes: Number,
    dim: Number,
    scores: bool = False,
    noise: Number = 1.0,
    chunk_rows: Number | None = None,
    families: Number = 0.0,
    near_copies: Number = 0.0,
) -> None:
    """Write a synthetic population to a Zarr store, to try riskscale without real data.

    Subjects fall into a few clusters, and the quality of samples varies. The values depend on the seed, and not on
    the chunks or the number of workers.

    Parameters
    ----------
    store
        the Zarr store to write
    seed
        the seed of every random choice (default: 0)
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output
    subjects
        enrolled subjects, each with one template
    probes
        probes in all, dealt to the subjects in turn
    dim
        features in a sample
    scores
        write cosine scores in place of features
    noise
        multiplies the scatter of samples: below 1, the matcher is stronger (default: 1.0)
    chunk_rows
        rows in a chunk (default: about 4 MiB)
    families
        the share of subjects who have three relatives in the gallery (default: 0.0)
    near_copies
        the share of subjects who have a near copy, such as a twin (default: 0.0)

    Returns
    -------
    None
        The store is the result. Pass its path to ``run_audit``.

    Raises
    ------
    InputError
        If an option is out of range, or the store may not be replaced.

    Examples
    --------
    >>> riskscale.simulate("people.zarr", subjects=2_000, probes=500, dim=64)
    """

def train_tbt(
    input: LabelledSource,
    out: PathLike,
    *,
    seed: Number = 0,
    rounds: Number = 5,
    resize: ImageSize | None = None,
    equalise: bool | None = None,
    method: str = 'damped-tbt',
    pca: Number | None = None,
    dim: Number | None = None,
    allow_missing_chunks: bool = False,
    workers: Number | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Model:
    """Learn a transform from features or images with subject ids, and write the model to a store.

    If ``out`` already holds the model of this very input and these options, it is returned without training.

    Parameters
    ----------
    input
        a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two
        arrays
    out
        the store for the model
    seed
        the seed of every random choice (default: 0)
    rounds
        the most rounds of TBT as published (default: 5)
    resize
        first resize images to this width and height
    equalise
        equalise each sample's histogram (default: for images only)
    method
        eigenfaces, pca-lda, s-tbt, tbt (as published) or damped-tbt (default: damped-tbt)
    pca
        principal components to keep (default: chosen)
    dim
        features in the output (default: chosen)
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler
    overwrite
        replace finished output

    Returns
    -------
    Model
        Its ``transform(samples)`` gives features to compare by Euclidean distance, ``threshold`` is the distance below
        which to accept a claim, and ``record`` says how it was made.

    Raises
    ------
    InputError
        If the input holds scores, has fewer than two subjects or a sample with an infinite value or only some NaN,
        ``pca`` or ``dim`` is more than the samples allow, or ``out`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> model = riskscale.train_tbt("faces.npz", "model.zarr", resize=(46, 56))
    >>> riskscale.run_audit("others.npz", "audit", transform="model.zarr")
    """

def verify(
    store: PathLike,
    *,
    allow_missing_chunks: bool = False,
    workers: Number | None = None,
    scheduler: str | None = None,
) -> Verified:
    """Read every chunk of a Zarr store, to find any that are missing or corrupt.

    Parameters
    ----------
    store
        an input, a model or an audit's scan.zarr
    allow_missing_chunks
        read absent Zarr chunks as the fill value
    workers
        start this many local worker processes (default: the current Dask client, or a thread on each core)
    scheduler
        use a running Dask scheduler

    Returns
    -------
    Verified
        How many ``arrays`` and ``chunks`` were read. ``without_checksums`` names the arrays in which an altered value
        could have gone unnoticed.

    Raises
    ------
    InputError
        If the path is not a Zarr store, or any chunk is bad. The message names the first 20 bad chunks.

    Examples
    --------
    >>> riskscale.verify("people.zarr").without_checksums
    ()
    """
