"""Whether detail earns its place on held-out rows, and with which ingredients."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from leastwise.design.detail import Detail
from leastwise.families.family import Family
from leastwise.numeric import Indices, Vector
from leastwise.selection.detail.side import Side, Trial, best_weights
from leastwise.selection.plan import Split

_SCREENED_ROWS = 1_000  # held out, on which a cheap trial decides whether to go on
_FEW_CENTRES, _MOST_CENTRES = 120, 800
# Shares of the loss that the cheap trial must save: in all, and by its radial bases.
_PROMISING, _PROMISING_BASES = 0.01, 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Recipe:
    """How to fit detail to any rows."""

    n_centres: int
    weights: Vector
    used: frozenset[str]  # the expressions of the axes that most splits found a use for

    def detail(self, side: Side) -> Detail:
        side.fit_radial(self.n_centres)
        return side.detail(self.weights)


def takes_detail(family: Family, has_offset: bool) -> bool:
    """Tables are judged by a likelihood, and a classifier's terms are weighed as a whole."""
    if family.models_classes:
        return family.name in ("binomial", "multinomial") and not has_offset
    return family.is_likelihood


def validated_detail(
    held: dict[Split, Indices], side_of: Callable[[tuple[int, ...]], Side]
) -> tuple[Recipe, dict[Split, Detail]] | None:
    """The recipe, and each split's detail at weights that its held-out rows had no part in.

    `side_of` fits the tables of some training folds. None if a cheap trial shows no promise.
    """
    side_of, splits = cache(side_of), [split for split in held if len(held[split])]

    def trials(chosen: Sequence[Split], n_centres: int) -> list[Trial]:
        for train in {split.train for split in chosen}:
            side_of(train).fit_radial(n_centres)
        return [Trial.of(side_of(split.train), held[split]) for split in chosen]

    if len(splits) < 2:
        return None
    # Forward in time, the last splits have the most rows to fit on.
    sizes = np.cumsum([len(held[split]) for split in reversed(splits)])
    first = splits[-1 - int(np.searchsorted(sizes[:-1], _SCREENED_ROWS)) :]
    without, saved = (best_weights(trials(first, n))[1] for n in (0, _FEW_CENTRES))
    # A share of the squared error is half that share of the RMSE.
    family = side_of(first[0].train).target.family
    if saved < _PROMISING * (1 if family.models_classes else 2):
        return None
    n_centres = _MOST_CENTRES if saved - without >= _PROMISING_BASES else 0
    every = dict(zip(splits, trials(splits, n_centres), strict=True))
    weights, _ = best_weights(list(every.values()))
    details = {}
    for split in held:
        others = [trial for other, trial in every.items() if other != split]
        details[split] = side_of(split.train).detail(best_weights(others, weights)[0])
    uses = Counter(axis.expression for detail in details.values() for axis in detail.axes)
    used = frozenset(text for text, count in uses.items() if 2 * count > len(details))
    return Recipe(n_centres, weights, used), details
