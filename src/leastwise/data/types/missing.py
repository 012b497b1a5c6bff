"""Which cells stand for no value."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leastwise.data.options import ReadOptions
from leastwise.numeric import Mask

_EVERYWHERE = frozenset({"", "NA"})
# In any letter case. Among words these are labels: "None" may be a dose, and "-" a charge.
_AMONG_NUMBERS = frozenset(
    {"?", ".", "-", "--", "---", "–", "—", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "+nan"}
    | {"..", "...", "…", ":"}
    | {"nat", "null", "(null)", "none", "missing", "\\n", "#na", "#n/a", "#nv", "#div/0!"}
    | {"#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
)
# What statistical offices put after a value or a gap: p for provisional, bu for two remarks.
FLAG = r" [bcdefinprsuz]{1,3}| ?[(\[][bcdefnprsuz][)\]]"
_FLAGGED_GAP = re.compile(rf": ?@?[A-Za-z]|:(?:{FLAG})")


@dataclass(frozen=True, slots=True)
class Markers:
    """The spellings of a missing cell."""

    texts: frozenset[str] = _EVERYWHERE
    numbers: frozenset[float] = frozenset()
    exempt: frozenset[str] = frozenset()
    moments: frozenset[float] = frozenset()  # of the markers that are dates, in seconds

    @classmethod
    def of(cls, options: ReadOptions) -> Self:
        texts = {marker for marker in options.na if isinstance(marker, str)}
        numbers = {
            number_in(marker) if isinstance(marker, str) else marker for marker in options.na
        }
        return cls(
            (_EVERYWHERE | texts) - set(options.not_na),
            frozenset(number for number in numbers if number is not None and number == number),
            frozenset(options.not_na),
            frozenset(moment for marker in options.na for moment in _moment_in(str(marker))),
        )

    def always(self, text: str) -> bool:
        """Whether a stripped cell is missing in a column of any type."""
        return text in self.texts or (bool(self.numbers) and number_in(text) in self.numbers)

    def among_numbers(self, text: str) -> bool:
        """Whether a stripped cell is missing in a column that is not text."""
        is_gap = text.lower() in _AMONG_NUMBERS or _FLAGGED_GAP.fullmatch(text) is not None
        return is_gap and text not in self.exempt

    def among_moments(self, moments: NDArray[Any], offsets: Any) -> Mask:
        """Where a date or a moment means missing: in UTC, or by the clock of its own zone."""
        known = list(self.moments)
        return np.isin(moments, known) | np.isin(moments + offsets, known)

    def matches(self, values: NDArray[Any]) -> Iterable[tuple[float, Mask]]:
        """Each number that means missing, and where it is."""
        for number in sorted(self.numbers):
            # A Python float is rounded to the array's dtype, so -9.99 is found in float32 too.
            with np.errstate(over="ignore"):
                yield number, values == number


def number_in(text: str) -> float | None:
    """The number that a marker spells, with either decimal mark."""
    whole, comma, fraction = text.partition(",")
    if "_" in text or (comma and len(fraction) == 3):
        return None  # "1,234" has two values
    try:
        return float(f"{whole}.{fraction}" if comma else text)
    except ValueError:
        return None


def _moment_in(marker: str) -> Iterator[float]:
    """The seconds since 1970 that a marker spells, if it is an ISO date or infinity."""
    with suppress(ValueError):
        if re.match(r"\d{4}-\d\d-", marker):
            moment = datetime.fromisoformat(marker)
            yield moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif np.isinf(number := float(marker)):
            yield number
