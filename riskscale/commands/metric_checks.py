"""Warn where the features seem to be meant for another metric than the one in use."""

import re
from collections.abc import Iterator

import numpy as np

from riskscale.errors import Notice
from riskscale.inputs.bits import Form, form_of
from riskscale.inputs.joined import parts_of
from riskscale.inputs.packed import Bytes, what_bytes_hold
from riskscale.inputs.sampled import telling_rows
from riskscale.inputs.schema import Input
from riskscale.options.audit import METRICS
from riskscale.summary import ScanSettings

_CODE = "other-metric"
_NAMES_OF_A_METRIC = ("metric", "distance_metric", "metric_type")
_NAMES_OF_OTHER_THINGS_TOO = ("distance", "space")  # These count only if they hold a metric that is known.
#: The words for each metric, in small letters and without the filler around them. riskscale lacks the last few.
_WORDS = {
    "cosine": ("cosine", "cos", "angular", "cosinesimil", "cossim"),
    "euclidean": ("euclidean", "euclid", "l2", "sqeuclidean", "l2sq"),
    "dot": ("dot", "ip", "dotproduct", "innerproduct", "inner", "mips"),
    "hamming": ("hamming", "bithamming"),
    "manhattan": ("manhattan", "l1", "cityblock", "taxicab"),
    "jaccard": ("jaccard", "tanimoto"),
    "chebyshev": ("chebyshev", "linf"),
    "mahalanobis": ("mahalanobis",),
}
_FILLER = {"metric", "distance", "dist", "similarity", "sim", "squared", "norm", "max", "vector", "ops", "score"}
_UNIFORM_BYTES = (0x00, 0xFF)


def about_metric(data: Input, settings: ScanSettings) -> Iterator[Notice]:
    if settings.metric is None:
        return
    for file in parts_of(data):
        yield from _stated_metrics(file, settings.metric)
        if settings.metric == "hamming":
            yield from _unlike_packed_bits(file)
            yield from _masks_by_other_names(file)
        else:
            yield from _like_packed_bits(file, settings.metric)
            if file.mask:
                message = f"'mask' in {file.name} is not used: only --metric hamming takes a mask."
                yield Notice("unused-input", message)


def _stated_metrics(file: Input, in_use: str) -> Iterator[Notice]:
    word_of_metric = {}
    for name, word in _statements(file):
        metric = _metric_called(word)
        if metric or name in _NAMES_OF_A_METRIC:
            word_of_metric[metric] = word
    word_of_metric.pop(in_use, None)
    for metric, word in word_of_metric.items():
        remedy = f"If that is right, pass --metric {metric}."
        if metric not in METRICS:
            remedy = f"If it is none of {', '.join(METRICS)}, work out the scores yourself, and audit those."
        yield Notice(_CODE, f"{file.name} names the metric {word!r}, and it is compared by {in_use}. {remedy}")


def _statements(file: Input) -> Iterator[tuple[str, str]]:
    """The name and the text of each attribute, or variable of one value, that may name a metric."""
    names = (*_NAMES_OF_A_METRIC, *_NAMES_OF_OTHER_THINGS_TOO)
    stated = [(str(name).lower(), value) for name, value in file.attributes.items()]
    for name, variable in file.variables.items():
        if name.lower() in names and variable.shape == () and variable.dtype.kind in "UST":
            stated.append((name.lower(), np.asarray(variable.whole()).item()))
    for name, value in stated:
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        if name in names and isinstance(text, str) and text.strip():
            yield name, str(text)


def _metric_called(text: str) -> str | None:
    """For example, "METRIC_INNER_PRODUCT", "innerProduct" and "vector_ip_ops" are all dot."""
    in_words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    word = "".join(part for part in re.findall(r"[a-z0-9]+", in_words) if part not in _FILLER)
    return next((metric for metric, words in _WORDS.items() if word in words), None)


def _like_packed_bits(file: Input, in_use: str) -> Iterator[Notice]:
    sample = _packed_bytes(file)
    if sample is not None and what_bytes_hold(sample) is Bytes.PACKED_BITS:
        yield Notice(
            _CODE,
            f"The features of {file.name} look like packed bits, and {in_use} takes them for numbers, which makes a "
            "far worse matcher. If they are binary codes, pass --metric hamming.",
        )


def _unlike_packed_bits(file: Input) -> Iterator[Notice]:
    sample = _packed_bytes(file)
    if sample is None:
        return
    taken = f"--metric hamming takes each byte of {file.name} for eight bits"
    if np.array_equal(np.unique(sample), _UNIFORM_BYTES):
        yield Notice(_CODE, f"{taken}, but they are all set or all clear. If a byte is one bit, save features != 0.")
    elif what_bytes_hold(sample) is Bytes.NUMBERS:
        yield Notice(
            _CODE,
            f"{taken}, but they look like numbers, such as pixels or quantised embeddings. If they are, choose "
            "another metric, or cut each to one bit.",
        )


def _masks_by_other_names(file: Input) -> Iterator[Notice]:
    if file.mask:
        return
    for name, variable in file.variables.items():
        if "mask" in name.lower() and variable.shape == file.variables[file.main].shape:
            message = f"'{name}' in {file.name} is not used. If it says which bits are valid, name it 'mask'."
            yield Notice("unused-input", message)


def _packed_bytes(file: Input) -> np.ndarray | None:
    """Some rows as bytes, if their type and values are those that packed bits can have."""
    sample = telling_rows(file.variables[file.main])
    sample = sample[np.isfinite(sample).all(axis=1)]
    form = form_of(sample)
    if form is None or form.bits == 1:
        return None
    code_bytes = form.packed(sample)
    if form in (Form.BYTES, Form.SIGNED_BYTES):
        return code_bytes
    # Numbers leave the top of a word clear. The bytes below it may well look like bits, so they show nothing.
    first_bytes = code_bytes[:, :: form.bits // 8]
    return first_bytes if first_bytes.shape[1] > 1 else code_bytes
