"""The penalties that a search tries."""

import math
from itertools import product

from leastwise.families.family import Family
from leastwise.fitting.prepare import PreparedData
from leastwise.selection.union import UnionDesign
from leastwise.settings import Strength


def strengths_to_try(data: PreparedData, family: Family, union: UnionDesign) -> list[Strength]:
    """Every combination of those given, where "auto" is a range that suits the data."""
    ridge, lasso = data.settings.ridge.strength, data.settings.lasso
    assert lasso != "auto"
    if ridge == "auto":
        ridge = _wide_ridges(data, family, union) if union.wide else _ridges(data, family)
    ridges, lassos = ((s,) if isinstance(s, float) else dict.fromkeys(s) for s in (ridge, lasso))
    return [Strength(*pair) for pair in product(ridges, lassos)]


def information(data: PreparedData, family: Family) -> float:
    """About the loss's curvature along a standardised column: what a penalty is measured by."""
    if math.isfinite(family.greatest_curvature) or data.response_means is None:
        return data.profile.weight
    return data.profile.weight * family.typical_curvature(data.response_means)


def _ridges(data: PreparedData, family: Family) -> tuple[float, ...]:
    top = math.ceil(math.log10(information(data, family)))
    if not family.is_least_squares:
        # Fewer, since each costs passes.
        return tuple(float(f"1e{k}") for k in range(top - 6, top + 1))
    return (0.0, *_half_decades(top - 8, top))


def _wide_ridges(data: PreparedData, family: Family, union: UnionDesign) -> tuple[float, ...]:
    """Fewer, since each costs a descent, and larger, since there is more noise to fit."""
    dataset, size = data.dataset, len(union.design.columns)
    middle = information(data, family) * max(size / dataset.counts.used, 1)
    if not data.settings.ridge.standardize:
        middle *= 10 * dataset.row_entries(union.design) / size
    top = round(math.log10(middle * (1 if family.models_classes else 10)))
    return _half_decades(top - 4, top)


def _half_decades(first: int, last: int) -> tuple[float, ...]:
    return tuple(float(f"{m}e{k}") for k in range(first, last + 1) for m in (1, 3))
