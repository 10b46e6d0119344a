"""The gates of an audit, as they are written in a job file. ``analysis.gates`` judges them."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Self

import msgspec

from riskscale.errors import InputError, known_key

MAX_SIZE = 10**12
MAX_RANK = 1000
# msgspec takes only finite bounds. This one is near the largest float, and keeps out NaN and the infinities.
_MAX_SCORE = 1e308

_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Size = Annotated[int, msgspec.Meta(ge=2, le=MAX_SIZE)]
_Rank = Annotated[int, msgspec.Meta(ge=1, le=MAX_RANK)]
_Score = Annotated[float, msgspec.Meta(ge=-_MAX_SCORE, le=_MAX_SCORE)]


class LeastRate(msgspec.Struct, frozen=True):
    rate: _Fraction
    size: _Size
    rank: _Rank = 1


class GreatestFpir(msgspec.Struct, frozen=True):
    fpir: _Fraction
    size: _Size
    threshold: _Score


class GreatestFnir(msgspec.Struct, frozen=True):
    fnir: _Fraction
    size: _Size
    fpir: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    threshold: _Score | None = None
    rank: _Rank = 1

    def __post_init__(self) -> None:
        if (self.fpir is None) == (self.threshold is None):
            raise ValueError("it needs either fpir or threshold")


# The gates that may be given several times, as a list of tables.
_REPEATABLE = {"least_rate": LeastRate, "greatest_fpir": GreatestFpir, "greatest_fnir": GreatestFnir}


def _with_known_keys(table: object, struct: type[msgspec.Struct], where: str) -> dict[str, object]:
    """The table, with each key spelled as the struct's field is."""
    valid_keys = struct.__struct_fields__
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table with the keys: {', '.join(valid_keys)}.")
    return {known_key(key, valid_keys, where): _plain(value) for key, value in table.items()}


def _plain(value: object) -> object:
    """A threshold that is taken from a result's DataFrame is one of NumPy's numbers, which msgspec refuses."""
    return value.item() if isinstance(value, Real) and hasattr(value, "item") else value


class Gates(msgspec.Struct, frozen=True):
    least_rate: tuple[LeastRate, ...] = ()
    greatest_fpir: tuple[GreatestFpir, ...] = ()
    greatest_fnir: tuple[GreatestFnir, ...] = ()
    greatest_cohort_ratio: Annotated[float, msgspec.Meta(ge=1, le=1e6)] | None = None
    no_drop: bool = False

    @classmethod
    def of(cls, table: object) -> Self:
        """Check the table ``[gates]`` of a job file, or the dict that stands for it. None means no gates."""
        if isinstance(table, cls):
            return table
        gates = _with_known_keys({} if table is None else table, cls, "gates")
        for name, struct in _REPEATABLE.items():
            given = gates.get(name, [])
            conditions = given if isinstance(given, list | tuple) else [given]
            gates[name] = [_with_known_keys(condition, struct, f"gates.{name}") for condition in conditions]
        try:
            return msgspec.convert(gates, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"A gate is not valid: {error}. Rates are fractions, such as 0.95.") from None

    def check_without_mates(self) -> None:
        """Refuse those that a gallery without labels cannot be judged by."""
        if self.least_rate or self.greatest_fnir or self.no_drop:
            raise InputError(
                "Without mates, the only gates are greatest_fpir and greatest_cohort_ratio. Drop the rest."
            )
