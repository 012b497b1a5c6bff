"""Numbers that people type for "not measured", such as -999.

A code lies at an end of its column's range, which every pass finds anyway. So only a column that
ends in a likely code is looked into.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from leastwise.data.block import Origin
from leastwise.data.source import CodesAreGaps, CodeSearch
from leastwise.data.types.tally import Sighting
from leastwise.errors import DataError
from leastwise.notes import listing
from leastwise.numeric import Indices, Vector

# Each likely code in a column, with its count and its first cell.
Sightings = Mapping[float, Sighting]

_NINES = [10**digits - 1 for digits in range(2, 11)]
_DECIMAL_NINES = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9]
# Surveys number their reasons downward from the nines, or repeat another digit.
_KIN = [n - k for n in _NINES for k in (1, 2, 3, 4)] + [n // 9 * k for n in _NINES for k in (7, 8)]
_TELLING = [
    *(sign * n for sign in (1, -1) for n in (*_NINES, *_DECIMAL_NINES)),
    *(sign * n for sign in (1, -1) for n in _KIN if n > 900 or sign < 0),
    *(-9.99, -999.25, -32767, -32768),
]
# These are often values too, so they need more evidence.
_PLAUSIBLE = [*_KIN, -1, -7, -8, -9, -0.99, -9.9, -100, -200, -1000]


def _in_any_precision(numbers: list[float]) -> frozenset[float]:
    rounded = [float(np.float32(number)) for number in numbers if number % 1]
    return frozenset(map(float, [*numbers, *rounded]))


_TELLING_CODES = _in_any_precision(_TELLING)
LIKELY_CODES = _in_any_precision([*_TELLING, *_PLAUSIBLE])
_SORTED_CODES = np.array(sorted(LIKELY_CODES))


def sight_codes(values: Vector, origin: Origin, rows: Indices) -> tuple[float, float, Sightings]:
    """The range of a column without its likely codes, and those that lie outside that range."""
    distinct = np.unique(values)
    others = distinct[~np.isin(distinct, _SORTED_CODES)]
    low, high = others.min(initial=np.inf), others.max(initial=-np.inf)
    sightings = {}
    for code in distinct[(distinct < low) | (distinct > high)].tolist():
        is_code = values == code
        row = int(rows[is_code.argmax()])
        text = f"{code:.6g}" if code % 1 else f"{code:.0f}"
        sightings[code] = Sighting(int(is_code.sum()), text, origin, row)
    return low, high, sightings


def refuse_codes(
    sightings: Mapping[str, Sightings],
    ranges: Mapping[str, tuple[float, float]],
    searches: Mapping[str, CodeSearch],
) -> None:
    """Raise an error if a column has codes. `ranges` are those of the other values."""
    gaps = {}
    for name, seen in sightings.items():
        search, (low, high) = searches[name], ranges[name]
        low, high = min(low, search.low), max(high, search.high)
        counts = {code: sighting.count for code, sighting in seen.items()}
        codes = _run(sorted(code for code in seen if code < low), counts, low, high)
        codes += _run(sorted((c for c in seen if c > high), reverse=True), counts, high, low)
        codes = [code for code in codes if float(seen[code].text) not in search.values]
        if set(codes) <= {-1}:
            continue
        if not search.as_gaps:
            raise _error(name, [seen[code] for code in codes])
        gaps[name] = tuple(sorted(_in_any_precision([float(seen[code].text) for code in codes])))
    if gaps:
        raise CodesAreGaps(gaps)


@lru_cache(maxsize=4096)
def codes_beyond(low: float, high: float) -> tuple[float, ...]:
    """The codes of which a single cell would stand apart from values in this range."""
    below = [code for code in _TELLING_CODES if code < low and _run([code], {code: 1}, low, high)]
    above = [code for code in _TELLING_CODES if code > high and _run([code], {code: 1}, high, low)]
    return tuple(sorted(below + above))


def _run(
    outermost_first: list[float], counts: Mapping[float, int], near: float, far: float
) -> list[float]:
    """The longest run of these that stands apart from the values between `near` and `far`."""
    for length in range(len(outermost_first), 0, -1):
        run, rest = outermost_first[:length], outermost_first[length:]
        edge = rest[0] if rest else near
        gap, spread = abs(run[-1] - edge), abs(edge - far)
        if not 0 < spread < np.inf or run[0] == -far or run == [-1]:
            continue  # nothing to compare with, or the ends of a scale such as -100 to 100
        if gap < abs(edge) / 10:
            continue  # as the years 92, 95 and 99
        # Values often have a long tail upward, and a list of prices goes from 499 to 999.
        is_price = edge > 0 and (edge % 50 == 49 or round(edge % 1, 2) == 0.99)
        is_far = gap > spread * (1 if run[0] < edge or (run[-1] > 900 and not is_price) else 2)
        has_wrong_sign = run[-1] < 0 <= edge
        is_telling = not _TELLING_CODES.isdisjoint(run)
        is_repeated = sum(counts[code] for code in run if code != -1) > 2
        is_apart = is_far or has_wrong_sign or (gap > spread / 2 and not is_price)
        if is_apart and sum([is_far, has_wrong_sign, is_telling, is_repeated]) > 1:
            return run
    return []


def _error(name: str, codes: list[Sighting]) -> DataError:
    also = f" It also holds {listing([seen.text for seen in codes[1:]])}." if codes[1:] else ""
    missing, values = (
        " ".join(f"{flag} {seen.text}" for seen in codes) for flag in ("--na", "--not-na")
    )
    return DataError(
        f"{codes[0].describe(name)}, which lies apart from its other values and looks like a code "
        f"for missing.{also}\nIf so, add {missing}. If not, add {values}."
    )
