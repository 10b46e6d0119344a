"""What the user wants to know."""

from collections.abc import Iterable
from dataclasses import dataclass

from riskscale.errors import InputError, whole_number

MAX_VALUES = 200


@dataclass(frozen=True)
class Questions:
    sizes: tuple[int, ...]  # Empty for the default, which depends on the measured size.
    ranks: tuple[int, ...]

    @classmethod
    def of(cls, sizes: Iterable[float] | None, ranks: Iterable[float]) -> "Questions":
        return cls(
            () if sizes is None else _whole_numbers(sizes, "--sizes", 2, 10**12),
            _whole_numbers(ranks, "--ranks", 1, 10**6),
        )

    def sizes_for(self, measured: int) -> tuple[int, ...]:
        """By default, the measured size and the next three powers of ten."""
        return self.sizes or (measured, *(10 ** (len(str(measured)) + step) for step in range(3)))


def _whole_numbers(values: Iterable[float], flag: str, least: int, most: int) -> tuple[int, ...]:
    numbers = tuple(sorted({whole_number(value, f"Each of {flag}", least, most) for value in values}))
    if not 1 <= len(numbers) <= MAX_VALUES:
        raise InputError(f"{flag} takes from 1 to {MAX_VALUES} values, not {len(numbers)}.")
    return numbers
