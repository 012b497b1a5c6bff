"""Gives each of several auto terms a size of its own, by improving one at a time.

The guide is least squares with a little ridge on the folds' Gram matrices: for a classifier, of
the class indicators. What it proposes is then scored exactly, like any other candidate.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np

from leastwise.formula.terms import Formula
from leastwise.penalties.ridge import unit_free
from leastwise.selection.menu import auto_forms
from leastwise.selection.plan import Split
from leastwise.selection.scoring.models import Metric
from leastwise.selection.scoring.summaries import Summaries
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.splits import CrossValidation

# Penalties, as shares of the rows' weight.
_STRENGTHS, _FIRST_STRENGTH = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0), 1e-5
# In units of n·log(error): what a term's first bend, and each further step in size, must earn.
_BEND_PRICE, _STEP_PRICE = 1.5, 0.5
_MOST_SWEEPS = 5
# Past so many terms times the cube of their straight columns, all take the same basis.
_MOST_OPERATIONS = 2e8

Choice = tuple[int, ...]  # by term: 0 leaves it out, 1 is straight, and the rest are ever larger


def proposals(
    cv: CrossValidation, formula: Formula, searches: Sequence[Sequence[Split]]
) -> list[list[Formula]]:
    """By search: the formulas to score for this one, from no responses but those of its splits."""
    forms = auto_forms(formula, cv.data)
    alike = [formula.substitute(form) for form in forms]
    if len(forms[0]) < 2:
        return [alike] * len(searches)
    options = {auto: list(dict.fromkeys(form[auto] for form in forms)) for auto in forms[0]}
    # An option brings every term that holds its auto, in which the other autos are straight.
    alone = []
    for auto, own in options.items():
        terms = tuple(term for term in formula.terms if auto in term or term in alike[0].terms)
        alone.append([replace(formula, terms=terms).substitute(forms[1] | {auto: f}) for f in own])
    union = UnionDesign(cv.data, [*alike[:2], *chain(*alone)])
    if union.refused or len(options) * union.size(alike[1]) ** 3 > _MOST_OPERATIONS:
        return [alike] * len(searches)
    summaries = Summaries.of(cv.plan, union.design, list(chain(*searches)), is_rough=True)
    columns = [[set(union.positions[each].tolist()) for each in own] for own in alone]

    def chosen(choice: Choice) -> Formula:
        each = zip(options.items(), choice, strict=True)
        return formula.substitute({auto: own[min(j, len(own) - 1)] for (auto, own), j in each})

    bests = (_best_choice(_Guide(cv, union, summaries, splits), columns) for splits in searches)
    return [[*alike[:2], *map(chosen, _with_neighbours(best))] for best in bests]


class _Guide:
    """The held-out error of any of a union's columns on some splits."""

    def __init__(
        self, cv: CrossValidation, union: UnionDesign, known: Summaries, splits: Sequence[Split]
    ) -> None:
        sides, design = [known.sides(split) for split in splits], union.design
        self._train, self._held = (np.array([s[k].gram().products for s in sides]) for k in (0, 1))
        self._y, self._output_weights = design.y, Metric(cv.family, design).output_weights
        self.n_rows = sum(held.n_rows for _, held in sides)
        weight = np.maximum(self._train[:, :1, 0], np.finfo(float).tiny)
        squares = self._train.diagonal(axis1=1, axis2=2)[:, design.x] / weight
        variances = np.maximum(squares - np.square(self._train[:, 0, design.x] / weight), 0)
        self._penalty = np.where(unit_free(design), 1, variances) * weight
        # Enough to make any matrix invertible, also with a column of zeros.
        self._floor = np.where(squares > 0, 1e-11 * squares * weight, 1)
        self._totals = self._held.diagonal(axis1=1, axis2=2)[:, design.y].sum(axis=0)

    def error(self, chosen: set[int], strength: float) -> float:
        columns = np.array(sorted(chosen), np.intp)
        train, held = (side.take(columns, 1).take(columns, 2) for side in (self._train, self._held))
        np.einsum("tii->ti", train)[:] += (strength * self._penalty + self._floor)[:, columns]
        coef = np.linalg.solve(train, self._train[:, columns, self._y])
        gains = (coef * (2 * self._held[:, columns, self._y] - held @ coef)).sum(axis=(0, 1))
        # Below this the subtraction has no digits left.
        errors = np.maximum(self._totals - gains, 1e-11 * self._totals)
        return float(errors @ self._output_weights) or 1.0


def _best_choice(guide: _Guide, columns: Sequence[Sequence[set[int]]]) -> Choice:
    """`columns` are by term and option."""
    # The more terms there are, the more useful the luckiest of them looks.
    entry_price = 1 + 2 * math.log(len(columns))

    def columns_of(choice: Choice) -> set[int]:
        return set().union(*(own[j] for own, j in zip(columns, choice, strict=True)))

    @cache
    def cost(choice: Choice, strength: float) -> float:
        prices = (entry_price + _BEND_PRICE * (j > 1) + _STEP_PRICE * (j - 1) for j in choice if j)
        return guide.n_rows * math.log(guide.error(columns_of(choice), strength)) + sum(prices)

    choice, strength = tuple(min(1, len(own) - 1) for own in columns), _FIRST_STRENGTH
    if len(columns_of(choice)) > guide.n_rows / 2:
        choice = (0,) * len(columns)
    for sweep in range(_MOST_SWEEPS):
        before = choice, strength
        for term, own in enumerate(columns):
            near = (j for j in range(len(own)) if not sweep or j < 2 or abs(j - choice[term]) <= 2)
            moves = [(*choice[:term], j, *choice[term + 1 :]) for j in near]
            choice = min(moves, key=lambda move: cost(move, strength))
        strength = min(_STRENGTHS, key=lambda other: cost(choice, other))
        if (choice, strength) == before:
            break
    return choice


def _with_neighbours(best: Choice) -> list[Choice]:
    """The choice; and the same with its curves straight, simpler and richer."""
    moves = (0, -math.inf, -2, 2)
    return [tuple(j if j < 2 else int(max(j + move, 1)) for j in best) for move in moves]
