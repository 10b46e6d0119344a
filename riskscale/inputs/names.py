"""Recognise a column or an array by its name.

People call one thing by many names: ``query_id``, ``Probe`` and ``test image`` all have the role ``probe``.
``NAMES`` lists the names for each role, in the form that ``plain`` gives. ``--columns ROLE=NAME`` overrides it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from riskscale.errors import ImportOptionError, InputError
from riskscale.storage.variables import MAIN, VARIABLES, Variable

_DIGITS = 24  # Numbers in names are padded to this length, to sort by value.
_Array = TypeVar("_Array", bound=Variable)


def plain(name: str) -> str:
    """The name in lower case, without spaces or punctuation: 'Probe ID' becomes 'probeid'."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _joined(first: str, second: str) -> list[str]:
    """Each first word joined to each second word. '-' stands for no second word."""
    return [start + end.strip("-") for start in first.split() for end in second.split()]


_PROBE = "probe query search test"
_GALLERY = "gallery reference ref bioref enrolled enrol enroll candidate"
_SAMPLE = "- id templateid key sample sampleid image file name"
_SUBJECT = "subject subjectid subjects identity person personid speaker speakerid label labels class"
_MATED = ("mated", "mate", "genuine", "target", "match", "same")
_SIDES = {
    **dict.fromkeys(["probe", "probes", "query", "queries", "q"], "probe"),
    **dict.fromkeys(["gallery", "gal", "g"], "gallery"),
}
NAMES: dict[str, list[str]] = {
    "probe": [*_joined(_PROBE, _SAMPLE), "utterance"],
    "gallery": [*_joined(_GALLERY, _SAMPLE), "template", "templateid", "model", "modelid", "modellabel"],
    "probe_subject": [*_joined(_PROBE, _SUBJECT), "realid", "trueid"],
    "gallery_subject": [*_joined(_GALLERY, _SUBJECT), "claimedid"],
    "score": _joined("score similarity distance dist matchscore similarityscore", "- s"),
    "mated": [*_MATED, *(f"is{word}" for word in _MATED), "label", "labels"],
    "subject": _joined(f"{_SUBJECT} user userid classid pid pids gnd y", "-"),
    "sample_id": _joined("sampleid sample imageid image filename file path id", "-"),
    "enrolled": _joined("enrolled isenrolled", "-"),
    "features": _joined("feature embedding vector descriptor", "- s") + _joined("x fea emb feats", "-"),
}
#: The words of a column 'split', and whether each means that the sample is enrolled.
SPLITS = {
    "gallery": True,
    "database": True,
    "db": True,
    "probe": False,
    "probes": False,
    "query": False,
    "queries": False,
}
#: Under these keys, a file's metadata may name the metric that its vectors are meant for.
METRIC_KEYS = ("metric", "distance", "distance_metric", "metric_type", "space")
SUBJECTS_FROM = "subjects_from"  # An attribute of a store: the column or the array that its subjects were read from.
FEATURE_NAMES = "feature_names"  # Another: the columns that its features were read from, if there was one for each.
MASKS = ("mask", "masks")  # Of binary codes.
KNOWN = frozenset(name for names in NAMES.values() for name in names)


def find(role: str, names: Sequence[str], chosen: Mapping[str, str], where: object) -> int | None:
    """The position of the column that plays a role, if there is one. ``chosen`` has the user's name for some roles."""
    if role in chosen:
        columns = _columns_called(chosen[role], names)
        if not columns:
            raise InputError(f"{where} has no column {chosen[role]!r}. It has: {listing(names)}.")
    else:
        columns = _familiar_columns(role, names, taken={plain(name) for name in chosen.values()})
    if len(columns) > 1:
        raise ImportOptionError(
            f"In {where}, any of {listing([names[column] for column in columns])} could be the {role}. "
            f"Choose with --columns {role}=NAME, and give each column a name of its own."
        )
    return columns[0] if columns else None


def find_sample_id(names: Sequence[str], chosen: Mapping[str, str], where: object) -> int | None:
    """As ``find``. Any of 'image_id', 'path' and 'id' tells the samples apart, so the most telling name is taken."""
    if "sample_id" in chosen:
        return find("sample_id", names, chosen, where)
    columns = _familiar_columns("sample_id", names, taken={plain(name) for name in chosen.values()})
    return min(columns, key=lambda column: NAMES["sample_id"].index(plain(names[column])), default=None)


def _columns_called(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns with exactly that name or, if there are none, with that name in another case or punctuation."""
    exact = [column for column, name in enumerate(names) if name == wanted]
    return exact or [column for column, name in enumerate(names) if plain(name) == plain(wanted)]


def _familiar_columns(role: str, names: Sequence[str], taken: set[str]) -> list[int]:
    """The columns with a usual name for the role. But for scores, the role's own name wins over its synonyms."""
    synonyms = set(NAMES[role]) - taken
    familiar = [column for column, name in enumerate(names) if plain(name) in synonyms]
    own_names = (plain(role), f"{plain(role)}id", f"{plain(role)}templateid")
    with_own_name = [column for column in familiar if plain(names[column]) in own_names]
    return with_own_name if len(with_own_name) == 1 and role != "score" else familiar


def as_features(arrays: Mapping[str, _Array], where: object) -> dict[str, _Array]:
    """The same arrays, with the features and their subjects, if there are any, under our names for them.

    Where subjects are optional, an array such as 'labels' would otherwise pass for an attribute.
    """
    renamed = dict(arrays)
    if not renamed.keys() & set(MAIN):
        matrices = _foreign_names(renamed, dimensions=2)
        is_only_array = len(renamed) == len(matrices) == 1
        position = 0 if is_only_array else find("features", matrices, {}, where)
        if position is not None:
            renamed["features"] = renamed.pop(matrices[position])
    if not renamed.keys() & {"subject", "scores", "candidate_score"}:
        vectors = _foreign_names(renamed, dimensions=1)
        position = find("subject", vectors, {}, where)
        if position is not None:
            renamed["subject"] = renamed.pop(vectors[position])
    return renamed


def _foreign_names(arrays: Mapping[str, Variable], dimensions: int) -> list[str]:
    """The names of the arrays with so many dimensions that may be one of our variables under another name."""
    names = [name for name, array in arrays.items() if name not in VARIABLES and len(array.shape) == dimensions]
    if "x" in names and "y" in names:  # A point, and not a label.
        names.remove("y")
    return names


def is_unnamed(name: str) -> bool:
    """Whether the name is empty, or one that pandas gives to row labels, such as 'Unnamed: 0'."""
    return bool(re.fullmatch(r"|unnamed\d+|indexlevel\d+|nulldaskindex", plain(name)))


def attribute(name: str) -> str:
    """The name under which to store a user's column: 'enrolled' becomes 'enrolled_', since ours has that name."""
    return f"{name}_" if name in VARIABLES else name


def of_gallery(name: str) -> str:
    """The name under which to store an attribute of the templates, beside a matrix or lists of scores."""
    return attribute(name if name.lower().startswith("gallery_") else f"gallery_{name}")


class SidedName(NamedTuple):
    side: str  # "probe" or "gallery".
    rest: str


def side_of(name: str) -> SidedName | None:
    """Whose an array is, and the rest of its name: 'q_camids', 'queryCam' and 'query/cameras' give probe, camera."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\b[qg])(?=f$)", "_", name).casefold()  # 'qf' becomes 'q_f'.
    path = snake_case.split("/")
    for depth in range(len(path)):
        words = re.findall(r"[^\W_]+", "/".join(path[depth:]))
        if len(words) < 2:
            continue
        if words[0] in _SIDES:
            return SidedName(_SIDES[words[0]], _common_name(words[1:]))
        is_innermost = depth == len(path) - 1
        if is_innermost and words[-1] in _SIDES:
            return SidedName(_SIDES[words[-1]], _common_name(words[:-1]))
    return None


def _common_name(words: list[str]) -> str:
    name = "_".join(words)
    return "camera" if re.fullmatch(r"cam(era)?(id)?s?", plain(name)) else name


def refuse_totals(last_id: str, where: object) -> None:
    """A spreadsheet's closing row of totals must not be read as one more sample."""
    if plain(last_id) in ("total", "totals", "grandtotal", "average"):
        raise InputError(f"The last row of {where} is {last_id!r}. Remove it if it sums up the others, or rename it.")


def direction_of(name: str) -> bool | None:
    """Whether higher is better, going by a name: False for 'distance', True for 'similarity', None for 'score'."""
    if plain(name) in ("distance", "distances", "dist"):
        return False
    if plain(name).startswith("similarit"):
        return True
    return None


def natural_order(name: str) -> tuple[str, str]:
    """A key that sorts the numbers in names by value: 'emb_2' comes before 'emb_10'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(_DIGITS), name), name


def listing(names: Sequence[str], most: int = 12) -> str:
    quoted = ", ".join(repr(name[:40]) for name in names[:most])
    return f"{quoted}, ..." if len(names) > most else quoted
