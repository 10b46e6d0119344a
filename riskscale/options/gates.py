"""The gates of an audit, as they are written in a job file. ``analysis.gates`` judges them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec

from riskscale.errors import InputError, known_key

MAX_SIZE, MAX_RANK = 10**12, 1000
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


_Size = Annotated[int, msgspec.Meta(ge=2, le=MAX_SIZE)]


class LeastRate(msgspec.Struct, frozen=True):
    rate: _Fraction
    size: _Size
    rank: Annotated[int, msgspec.Meta(ge=1, le=MAX_RANK)] = 1


class GreatestFpir(msgspec.Struct, frozen=True):
    fpir: _Fraction
    size: _Size
    threshold: Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]


class GreatestFnir(msgspec.Struct, frozen=True):
    fnir: _Fraction
    size: _Size
    fpir: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    threshold: Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)] | None = None
    rank: Annotated[int, msgspec.Meta(ge=1, le=MAX_RANK)] = 1

    def __post_init__(self) -> None:
        if (self.fpir is None) == (self.threshold is None):
            raise ValueError("it needs either fpir or threshold")


def _keys(table: Any, kind: type[msgspec.Struct], where: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table with the keys: {', '.join(kind.__struct_fields__)}.")
    return {known_key(key, kind.__struct_fields__, where): value for key, value in table.items()}


class Gates(msgspec.Struct, frozen=True):
    least_rate: tuple[LeastRate, ...] = ()
    greatest_fpir: tuple[GreatestFpir, ...] = ()
    greatest_fnir: tuple[GreatestFnir, ...] = ()
    greatest_cohort_ratio: Annotated[float, msgspec.Meta(ge=1, le=1e6)] | None = None
    no_drop: bool = False

    @classmethod
    def of(cls, table: Mapping[str, Any] | None) -> Self:
        fields = _keys({} if table is None else table, cls, "gates")
        for name, kind in (("least_rate", LeastRate), ("greatest_fpir", GreatestFpir), ("greatest_fnir", GreatestFnir)):
            given = fields.get(name, [])
            fields[name] = [
                _keys(one, kind, f"gates.{name}") for one in (given if isinstance(given, list | tuple) else [given])
            ]
        try:
            return msgspec.convert(fields, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"A gate is not valid: {error}. Rates are fractions, such as 0.95.") from None
