"""Recognise a column or an array by its name.

People call one thing by many names: ``query_id``, ``Probe`` and ``test image`` all have the role ``probe``.
``NAMES`` lists the names for each role, in the form that ``plain`` gives. ``--columns ROLE=NAME`` overrides it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from riskscale.errors import ImportOptionError, InputError
from riskscale.storage.variables import MAIN, VARIABLES, Variable

_Array = TypeVar("_Array", bound=Variable)


def plain(name: str) -> str:
    """The name in lower case, without spaces or punctuation: 'Probe ID' becomes 'probeid'."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _joined(first: str, second: str) -> list[str]:
    """Each first word joined to each second word. '-' stands for no second word."""
    return [a + b.strip("-") for a in first.split() for b in second.split()]


_PROBE, _GALLERY = "probe query search test", "gallery reference ref bioref enrolled enrol enroll candidate"
_SAMPLE = "- id templateid key sample sampleid image file name"
_SUBJECT = "subject subjectid subjects identity person personid speaker speakerid label labels class"
_MATED = ("mated", "mate", "genuine", "target", "match", "same")
_SIDES = dict.fromkeys(["probe", "probes", "query", "queries", "q"], "probe") | dict.fromkeys(
    ["gallery", "gal", "g"], "gallery"
)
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
KNOWN = frozenset(name for names in NAMES.values() for name in names)


def find(role: str, names: Sequence[str], chosen: Mapping[str, str], where: object) -> int | None:
    """The position of the column that plays a role, if there is one."""
    plains = [plain(name) for name in names]
    if role in chosen:
        found = [at for at, name in enumerate(names) if name == chosen[role]]
        found = found or [at for at, name in enumerate(plains) if name == plain(chosen[role])]
        if not found:
            raise InputError(f"{where} has no column {chosen[role]!r}. It has: {listing(names)}.")
    else:
        taken = {plain(name) for name in chosen.values()}
        found = [at for at, name in enumerate(plains) if name in NAMES[role] and name not in taken]
        # A column called by the role's own name wins over its synonyms.
        own = [at for at in found if plains[at] in (plain(role), f"{plain(role)}id", f"{plain(role)}templateid")]
        found = own if len(own) == 1 and role != "score" else found
    if len(found) > 1:
        raise ImportOptionError(
            f"In {where}, any of {listing([names[at] for at in found])} could be the {role}. "
            f"Choose with --columns {role}=NAME, and give each column a name of its own."
        )
    return found[0] if found else None


def as_features(arrays: Mapping[str, _Array], where: object) -> dict[str, _Array]:
    """The same arrays, with the features and their subjects, if there are any, under our names for them.

    Where subjects are optional, an array such as 'labels' would otherwise pass for an attribute.
    """
    found = dict(arrays)
    for role, rank in (("features", 2), ("subject", 1)):
        others = [name for name, array in found.items() if name not in VARIABLES and len(array.shape) == rank]
        if "x" in others and "y" in others:  # A point, and not a label.
            others.remove("y")
        if role in found or found.keys() & ({"scores", "candidate_score"} if rank == 1 else set(MAIN)):
            continue
        if (at := 0 if len(found) == len(others) == 1 and rank == 2 else find(role, others, {}, where)) is not None:
            found[role] = found.pop(others[at])
    return found


def is_unnamed(name: str) -> bool:
    """Whether the name is empty, or one that pandas gives to row labels, such as 'Unnamed: 0'."""
    return bool(re.fullmatch(r"|unnamed\d+|indexlevel\d+", plain(name)))


def attribute(name: str) -> str:
    """The name under which to store a user's column: 'enrolled' becomes 'enrolled_', since ours has that name."""
    return f"{name}_" if name in VARIABLES else name


def of_gallery(name: str) -> str:
    """The name under which to store an attribute of the templates, beside a matrix or lists of scores."""
    return attribute(name if name.lower().startswith("gallery_") else f"gallery_{name}")


def side_of(name: str) -> tuple[str, str] | None:
    """Whose an array is, and the rest of its name: 'q_camids', 'queryCam' and 'query/cameras' give probe, camera."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\b[qg])(?=f$)", "_", name).casefold()
    for start in (0, *(slash.end() for slash in re.finditer("/", name))):
        words = re.findall(r"[^\W_]+", name[start:])
        for end in (0, -1)[: 1 if "/" in name[start:] else 2] if len(words) > 1 else ():
            if side := _SIDES.get(words[end]):
                rest = "_".join(words[:-1] if end else words[1:])
                return side, "camera" if re.fullmatch(r"cam(era)?(id)?s?", plain(rest)) else rest
    return None


def refuse_totals(last_id: str, where: object) -> None:
    """A spreadsheet's closing row of totals must not be read as one more sample."""
    if plain(last_id) in ("total", "totals", "grandtotal", "average"):
        raise InputError(f"The last row of {where} is {last_id!r}. Remove it if it sums up the others, or rename it.")


def direction_of(name: str) -> bool | None:
    """Whether higher is better, going by a name: False for 'distance', True for 'similarity', None for 'score'."""
    return False if plain(name) in ("distance", "distances", "dist") else plain(name).startswith("similarit") or None


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(repr(name[:40]) for name in names[:most]) + (", ..." if len(names) > most else "")
