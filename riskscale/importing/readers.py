"""Check that the options suit a source's format, and call that format's reader."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.containers import is_container, open_container
from riskscale.importing.formats import arrays, embeddings, images, matrices, openbr, score_list, sides
from riskscale.importing.layout import open_table
from riskscale.importing.parts import files_of
from riskscale.importing.recognise import format_of, has_score_column
from riskscale.importing.rows import Pairs, Rows
from riskscale.importing.tables import is_parquet, magic
from riskscale.options.data import LIST_ROLES, SAMPLE_ROLES, SIDE_FILES, FileOptions
from riskscale.storage.damage import pickle_file

_LISTS: dict[str, Callable[[list[Path], FileOptions], Pairs]] = {
    "list": score_list.read,
    "candidates": score_list.read_candidates,
    "bob": score_list.read_bob,
    "pyeer": score_list.read_pyeer,
    "kaldi": score_list.read_kaldi,
    "csu": score_list.read_csu,
    "frte": score_list.read_frte,
}
_SINGLE: dict[str, Callable[[Path, FileOptions], Rows]] = {
    "matrix": matrices.read_table,
    "embeddings": embeddings.read,
    "openbr": openbr.read,
}

_SCORES = ("higher_is_better", "all_against_all")
_WHO = ("subjects", "mates")
_TEXT = ("delimiter", "decimal")
_MATRIX = (*_SCORES, *_WHO, "labels", "probe_labels", "gallery_labels")
_EMBEDDINGS = (*SAMPLE_ROLES, "labels", "subjects", "unlabelled")
# The options and column roles that each format takes, besides --attributes and --encoding.
_TAKES = {
    "list": (*_SCORES, *_WHO, *_TEXT, *LIST_ROLES, "symmetric"),
    "candidates": (*_SCORES, *_WHO, *_TEXT, *LIST_ROLES, "gallery_labels"),
    "bob": (*_SCORES, *_TEXT),
    **dict.fromkeys(["pyeer", "kaldi", "csu"], (*_SCORES, *_WHO, *_TEXT, "symmetric")),
    "frte": (*_SCORES, *_WHO, *_TEXT, "gallery_labels"),
    "matrix": (*_MATRIX, *_TEXT),
    "embeddings": (*_EMBEDDINGS, *_TEXT, "features"),
    "matrix of arrays": (*_MATRIX, "key", "mask", "subject", "probe_subject", "gallery_subject"),
    "embeddings of arrays": (*_EMBEDDINGS, "key"),
    "embeddings of two sides": ("probe_labels", "gallery_labels", "unlabelled"),
    "openbr": ("higher_is_better", "mask"),
    "images": ("resize", "unlabelled"),
}


def read(source: Path, format: str | None, options: FileOptions, opened: ExitStack) -> tuple[str, Rows | Pairs]:
    """The source's format, and what that format's reader makes of it."""
    if source.exists() and is_container(source):
        return _read_container(source, format, options, opened)
    files = _without_side_files(files_of(source), options)
    if _is_pickle(files[0]):
        raise pickle_file(files[0])
    format = format or format_of(files, options)
    if format == "bob" and has_score_column(open_table(files[0], options), options):
        format = "list"  # bob's CSV files name their columns.
    is_text = format not in ("images", "openbr") and not all(map(is_parquet, files))
    _check_flags(source, format, options, _TAKES[format], is_text=is_text)
    if format == "images":
        return format, images.read(source, files, options)
    if format in _LISTS:
        return format, _LISTS[format](files, options)
    if len(files) > 1:
        raise InputError(f"{source} is {len(files):,} files, and the {format} format is one. Name it, or join them.")
    return format, _SINGLE[format](files[0], options)


def _read_container(source: Path, format: str | None, options: FileOptions, opened: ExitStack) -> tuple[str, Rows]:
    if format not in (None, "matrix", "embeddings"):
        raise ImportOptionError(f"{source} holds arrays, so its --format is matrix or embeddings.")
    held = opened.enter_context(open_container(source))
    if format != "matrix" and not options.key:
        of_two_sides = sides.read(source, held, options)
        if of_two_sides:
            _check_flags(source, "embeddings", options, _TAKES["embeddings of two sides"], is_text=False)
            return "embeddings", of_two_sides
    rows = arrays.read(source, held, options, format, opened)
    format = "matrix" if rows.main == "scores" else "embeddings"
    _check_flags(source, format, options, _TAKES[f"{format} of arrays"], is_text=False)
    return format, rows


def _given_side_files(options: FileOptions) -> list[Path]:
    """Any of them may turn out to be the name of an array in the source, and no file."""
    paths = [getattr(options, name) for name in SIDE_FILES]
    return [Path(path) for path in paths if path]


def _without_side_files(files: list[Path], options: FileOptions) -> list[Path]:
    """A side file may lie among the source's files. If there are no others, it is the source too."""
    given = {path.resolve() for path in _given_side_files(options)}
    return [path for path in files if path.resolve() not in given] or files


def _is_pickle(path: Path) -> bool:
    begins_as_pickle = re.match(rb"\x80[\x02-\x05]", magic(path))  # The opcode PROTO, and a version.
    return bool(begins_as_pickle) or path.suffix.lower() in (".pkl", ".pickle", ".joblib")


def _check_flags(source: Path, format: str, options: FileOptions, takes: tuple[str, ...], *, is_text: bool) -> None:
    """Refuse any option that this format would ignore."""
    if options.unlabelled and "unlabelled" not in takes:
        raise InputError(f"{source} holds scores, in the format {format}. Only features can be read without labels.")
    ignored = options.given().keys() - {*takes, "attributes", "encoding"}
    options.refuse(*ignored, because=f"{source} is read in the format {format}")
    if not is_text:
        side_paths = _given_side_files(options)
        only_for_text = _TEXT if side_paths else (*_TEXT, "encoding")
        options.refuse(*only_for_text, because=f"{source} is not text")
        if not any(map(_is_text_file, side_paths)):
            options.warn("encoding", because=f"neither {source} nor any side file is text")
    if options.subjects and format != "kaldi":  # Kaldi's trials also say which pairs count.
        rivals = ("mates", "labels") if format == "embeddings" else ("mates",)
        options.refuse(*rivals, because="--subjects says who is who")
    if options.probe_labels and options.gallery_labels:
        options.refuse("labels", because="both the rows and the columns have labels of their own")


def _is_text_file(path: Path) -> bool:
    return path.is_file() and not (is_container(path) or is_parquet(path) or openbr.is_openbr(path))
