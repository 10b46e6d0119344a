"""What the user wants to know."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

from riskscale.errors import InputError, whole_number
from riskscale.models import ALWAYS, MODELS
from riskscale.options.audit import check_thresholds

MAX_SIZE, MAX_RANK = 10**12, 1000
_MAX_VALUES, _MAX_TARGETS = 200, 8
TARGET_RATES = (0.99, 0.95, 0.9)


@dataclass(frozen=True)
class Questions:
    sizes: tuple[int, ...]  # Empty for the default, which depends on the measured size.
    ranks: tuple[int, ...]
    thresholds: tuple[float, ...]
    target_fpirs: tuple[float, ...]
    target_rates: tuple[float, ...]
    models: tuple[str, ...]

    @classmethod
    def of(
        cls,
        sizes: Iterable[float] | None = None,
        ranks: Iterable[float] = (1,),
        thresholds: Iterable[float] = (),
        target_fpirs: Iterable[float] = (),
        target_rates: Iterable[float] = (),
        models: Iterable[str] = (),
    ) -> "Questions":
        return cls(
            () if sizes is None else _whole_numbers(sizes, "--sizes", 2, MAX_SIZE),
            _whole_numbers(ranks, "--ranks", 1, MAX_RANK),
            check_thresholds(tuple(thresholds)),
            _fractions(target_fpirs, "--target-fpirs"),
            _fractions(target_rates, "--target-rates"),
            (*ALWAYS, *(name for name in model_names(models) if name not in ALWAYS)),
        )

    def sizes_for(self, measured: int) -> tuple[int, ...]:
        """By default, the measured size and the next three powers of ten."""
        return self.sizes or (measured, *(10 ** (len(str(measured)) + step) for step in range(3)))


def model_names(asked: Iterable[str]) -> list[str]:
    names = {name.strip().lower() for name in ([asked] if isinstance(asked, str) else asked)}
    if unknown := names - {"all", *MODELS}:
        raise InputError(f"The model {min(unknown)!r} is unknown. Choose from: all, {', '.join(MODELS)}.")
    return [name for name in MODELS if name in names or "all" in names]


def _whole_numbers(values: Iterable[float], flag: str, least: int, most: int) -> tuple[int, ...]:
    numbers = tuple(sorted({whole_number(value, f"Each of {flag}", least, most) for value in values}))
    if not 1 <= len(numbers) <= _MAX_VALUES:
        raise InputError(f"{flag} takes from 1 to {_MAX_VALUES} values, not {len(numbers)}.")
    return numbers


def _fractions(values: Iterable[float], flag: str) -> tuple[float, ...]:
    values = list(values)
    if len(values) > _MAX_TARGETS or not all(isinstance(value, Real) and 0 < float(value) < 1 for value in values):
        raise InputError(f"{flag} takes up to {_MAX_TARGETS} fractions between 0 and 1, such as 0.01 for 1%.")
    return tuple(sorted(set(map(float, values)), reverse=True))
