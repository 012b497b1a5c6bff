"""The order in which a reader wants levels: bands by their numbers, and others by their effect."""

import re
from collections.abc import Sequence

import numpy as np

from leastwise.numeric import Vector

_BAND = re.compile(
    r"(?:(?P<below>[<≤]|under|below|less than|up to)|(?P<above>[>≥]|over|above|more than))?"
    r"[=\s]*(?P<bracket>[\[(])?[$£€]?"
    # In (100,200] the comma parts two numbers.
    r"(?P<number>-?inf|-?\d+(?(bracket)|(?:,\d{3})*)(?:\.\d+)?(?:e[+-]\d+)?)(?P<rest>.*)"
)
_NO_UNIT = re.compile(r"\b(to|or|and|more|over|above|older|less|under|plus|inf|e|st|nd|rd|th)\b")


def level_order(names: Sequence[str], effects: Vector, declared: Sequence[str] = ()) -> list[int]:
    """The positions of the levels, lowest first. A `declared` order is kept."""
    if declared:
        places = {name: place for place, name in enumerate(declared)}
        return sorted(range(len(names)), key=lambda j: places.get(names[j], len(places)))
    return _band_order(names) or np.argsort(effects, kind="stable").tolist()


def _band_order(names: Sequence[str]) -> list[int] | None:
    """For "<25", "25-29" and ">35", with at most one other level, which comes last."""
    bands = {j: found for j, name in enumerate(names) if (found := _BAND.match(name.lower()))}
    others = [j for j in range(len(names)) if j not in bands]
    words = " ".join(re.sub("[^a-z]", " ", band["rest"]) for band in bands.values())
    units = {word.removesuffix("s") for word in _NO_UNIT.sub("", words).split()}
    # Bare numbers are codes, and "6 months" cannot be compared with "2 years".
    are_codes = all(band[0].isdigit() and len(band[0]) > 2 for band in bands.values())
    if len(bands) < 2 or len(others) > 1 or len(units) > 1 or are_codes:
        return None

    def start(j: int) -> tuple[float, int]:
        band = bands[j]
        return float(band["number"].replace(",", "")), bool(band["above"]) - bool(band["below"])

    return sorted(bands, key=start) + others
