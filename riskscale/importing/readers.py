"""Check that the options suit a source's format, and call that format's reader."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.columnar import is_columnar
from riskscale.importing.containers import is_container, open_container
from riskscale.importing.formats import arrays, embeddings, images, matrices, openbr, score_list, shards, sides
from riskscale.importing.formats.embeddings import open_part
from riskscale.importing.layout import open_table
from riskscale.importing.parts import Part, Source, find_source
from riskscale.importing.recognise import format_of, format_of_table, has_score_column
from riskscale.importing.rows import Pairs, Rows, Samples, Wanted
from riskscale.importing.tables import magic
from riskscale.options.data import LIST_ROLES, SAMPLE_ROLES, SIDE_FILES, FileOptions, ImportOptions
from riskscale.storage.damage import pickle_file
from riskscale.storage.location import Location
from riskscale.storage.stores import is_zarr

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
    "embeddings of arrays": (*_EMBEDDINGS, "key", "mask"),
    "embeddings of two sides": ("probe_labels", "gallery_labels", "unlabelled"),
    "openbr": ("higher_is_better", "mask"),
    "images": ("resize", "unlabelled"),
}


def read(
    origin: Location, options: ImportOptions, side_files: list[Location], wanted: Wanted, opened: ExitStack
) -> tuple[str, Rows | Samples | Pairs]:
    """The source's format, and what that format's reader makes of it. ``side_files`` are no part of the source."""
    if is_zarr(origin):
        return _read_container(opened.enter_context(origin.on_disk()), options.format, options, opened)
    source = find_source(origin).without(side_files)
    if len(source.parts) == 1 and not source.largest.can_seek:  # It would otherwise be fetched at every look.
        source = opened.enter_context(source.on_disk())
    table = source.of_table()
    first = table.parts[0]
    if first.can_seek and not first.location.is_local:
        with open_part(first, options) as columns:
            format = options.format or format_of_table(columns, options)
        is_text = False
    else:
        with first.on_disk() as path:
            if _is_pickle(path):
                raise pickle_file(path)
            if is_container(path) and not _has_images(source, options):
                return _read_arrays(table, options, opened)
            format = options.format or _format_of(path, first, source, options)
            is_text = not is_columnar(path)
    if format != "embeddings":
        return _read_on_disk(opened.enter_context(source.on_disk()), format, options)
    _check_flags(origin, format, options, _TAKES[format], is_text=is_text)
    table.check_complete()
    return format, embeddings.read(table, options, wanted)


def _has_images(source: Source, options: ImportOptions) -> bool:
    return options.format == "images" or any(part.name.lower().endswith(images.SUFFIXES) for part in source.parts)


def _format_of(path: Path, first: Part, source: Source, options: FileOptions) -> str:
    """``path`` is the first part, on a disk. Of the others, only the names count."""
    try:
        return format_of([path, *(Path(part.name) for part in source.parts if part.name != first.name)], options)
    except ImportOptionError:
        if not first.columns:
            raise
    with open_part(first, options) as table:  # The subjects may be in the names of the folders.
        return format_of_table(table, options)


def _read_on_disk(source: Source, format: str, options: FileOptions) -> tuple[str, Rows | Pairs]:
    """Scores and images, which are downloaded first if they are remote."""
    files = [Path(part.location.url) for part in source.parts]
    if format == "bob" and has_score_column(open_table(files[0], options), options):
        format = "list"  # bob's CSV files name their columns.
    is_text = format not in ("images", "openbr") and not all(map(is_columnar, files))
    _check_flags(source.origin, format, options, _TAKES[format], is_text=is_text)
    if format == "images":
        return format, images.read(Path(source.folder.url), files, options)
    if format in _LISTS:
        return format, _LISTS[format](files, options)
    if len(files) > 1:
        raise InputError(
            f"{source.origin} is {len(files):,} files, and the {format} format is one. Name it, or join them."
        )
    return format, _SINGLE[format](files[0], options)


def _read_arrays(source: Source, options: ImportOptions, opened: ExitStack) -> tuple[str, Rows | Samples]:
    [first, *others] = source.parts
    source.check_complete()
    if not others and not first.columns:
        format, rows = _read_container(opened.enter_context(first.on_disk()), options.format, options, opened)
        rows.notes.extend(source.notes)
        return format, rows
    if options.format not in (None, "embeddings"):
        raise ImportOptionError(
            f"{source.origin} is several files of arrays, so its --format is embeddings. Join the parts of a matrix."
        )
    _check_flags(source.origin, "embeddings", options, _TAKES["embeddings of arrays"], is_text=False)
    return "embeddings", shards.read(source, options.format, options)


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


def _is_pickle(path: Path) -> bool:
    begins_as_pickle = re.match(rb"\x80[\x02-\x05]", magic(path))  # The opcode PROTO, and a version.
    return bool(begins_as_pickle) or path.suffix.lower() in (".pkl", ".pickle", ".joblib")


def _check_flags(source: object, format: str, options: FileOptions, takes: tuple[str, ...], *, is_text: bool) -> None:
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
    return path.is_file() and not (is_container(path) or is_columnar(path) or openbr.is_openbr(path))
