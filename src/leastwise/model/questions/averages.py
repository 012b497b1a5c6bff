"""One pass for a model's average prediction, and its gradient, as inputs are changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.categorical import MISSING_LEVEL, Level
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.questions.scenarios import Levels, Slope, changed_columns
from leastwise.model.smoothing import random_columns
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

# More indicators than this are cheaper without their zeros.
_FEW_INDICATORS = 30


@dataclass(frozen=True, slots=True, eq=False)
class GroupTotals:
    """By group, and in its Sums by input: an array by level, output and entry.

    The entries are the number of rows, their weight, the total prediction or slope, and its
    gradient by each coefficient that the output depends on, in the solver's units.
    """

    groups: Mapping[Level, Sums]
    new_levels: int  # rows that were left out

    def merge(self, other: Self) -> Self:
        groups = dict(self.groups)
        for key, totals in other.groups.items():
            groups[key] = groups[key].merge(totals) if key in groups else totals
        return type(self)(groups, self.new_levels + other.new_levels)


@dataclass(frozen=True, slots=True)
class GroupCensus:
    """The groups in some rows. It refuses too many, before any of them is averaged."""

    groups: frozenset[Level]
    n_effects: int  # in each

    def __post_init__(self) -> None:
        limits.EFFECTS.check(len(self.groups) * max(self.n_effects, 1), "The table of effects")

    @classmethod
    def of(cls, by: str, n_effects: int, rows: Rows) -> Self:
        return cls(frozenset(_groups(by, rows)[0]), n_effects)

    def merge(self, other: Self) -> Self:
        return type(self)(self.groups | other.groups, self.n_effects)


def _groups(by: str | None, rows: Rows) -> tuple[list[Level], Indices]:
    """The groups that occur, and each row's place among them."""
    if by is None:
        return [""], np.zeros(rows.size, np.intp)
    if by in rows.slots:
        values, places = np.unique(rows.column(by), return_inverse=True)
        return values.tolist(), places
    labels = rows.labels(by)
    codes, places = np.unique(labels.codes, return_inverse=True)
    names = (*labels.levels, MISSING_LEVEL)
    return [names[code] for code in codes.tolist()], places


class Averager:
    """The step of that pass."""

    def __init__(self, fitted: Fitted, inputs: Sequence[Levels | Slope], by: str | None) -> None:
        self._fitted, self._inputs, self._by = fitted, inputs, by
        self._predictor = Predictor(fitted, Asked())
        design = fitted.design
        self._columns = [changed_columns(design, varied) for varied in inputs]
        # An input's effect is the population's, so the levels' own effects do not follow it, and
        # add no error. Only a random category itself is an exception.
        random, self._held = random_columns(fitted), []
        for columns in self._columns:
            fixed = [j for j in columns if not random.start <= j < random.stop]
            self._held.append(random if fixed else slice(0, 0))
            columns[:] = fixed or columns
        # Only the columns that follow an input are worked out again.
        self._encoders = [
            Encoder(msgspec.structs.replace(design, columns=tuple(design.columns[j] for j in own)))
            for own in self._columns
        ]
        self._joint = fitted.gives_probabilities and fitted.coef.shape[1] > 1
        self.chunk_rows = chunk_rows(design.row_entries + (fitted.coef.shape[1] + 1) ** 2)

    def __call__(self, rows: Rows) -> GroupTotals:
        new = self._predictor.unknown_levels(rows)
        rows = rows.take(~new)
        keys, places = _groups(self._by, rows) if rows.size else ([], np.empty(0, np.intp))
        groups = {key: self._totals(rows.take(places == k)) for k, key in enumerate(keys)}
        return GroupTotals(groups, int(new.sum()))

    def _totals(self, rows: Rows) -> Sums:
        x = self._predictor.predictors(rows)
        eta, found = x @ self._fitted.coef, []
        for index, varied in enumerate(self._inputs):
            columns = self._columns[index]
            rest = eta - self._own(index, rows) @ self._fitted.coef[columns]
            if self._fitted.mixed and self._fitted.distribution.is_least_squares:
                # They average 0 in the population, though not over these rows.
                own, held = np.zeros(self._fitted.coef.shape), self._held[index]
                own[held] = self._fitted.coef[held]
                rest -= x @ own
            if isinstance(varied, Levels):
                changed = (varied.at(rows, level) for level in range(len(varied.levels)))
                ones = np.ones(rows.size)
                found.append(np.array([self._weighted(index, x, rest, c, ones) for c in changed]))
                continue
            *ends, weights = varied.around(rows)
            below, above = (self._weighted(index, x, rest, end, weights) for end in ends)
            below[:, :2] = 0
            found.append((above - below)[None])
        return Sums(tuple(found))

    def _own(self, index: int, rows: Rows) -> DesignMatrix:
        encoder = self._encoders[index]
        if len(self._columns[index]) > encoder.design.row_entries + _FEW_INDICATORS:
            return encoder.wide_predictors(rows)
        return DesignMatrix(encoder.predictors(rows))

    def _weighted(
        self, index: int, x: DesignMatrix, rest: Matrix, rows: Rows, weights: Vector
    ) -> Matrix:
        """The entries by output, for changed rows. `rest` is eta from the columns that stay."""
        fitted, columns, own = self._fitted, self._columns[index], self._own(index, rows)
        eta, offset = rest + own @ fitted.coef[columns], self._predictor.encoder.offset(rows)
        means, slopes = self._means(eta if offset is None else eta + offset)
        cases = rows.weights_or_ones
        sizes = np.count_nonzero(weights), cases[weights != 0].sum()
        weights = weights * cases
        entries = [np.tile(sizes, (means.shape[1], 1)), weights @ means]
        if not (fitted.uncertainty or fitted.constraints or fitted.anderson_rubin):
            return np.column_stack(entries)
        slopes = slopes * weights[:, None]
        gradient = x.T @ slopes
        gradient[columns], gradient[self._held[index]] = own.T @ slopes, 0
        return np.column_stack([*entries, gradient.T.reshape(means.shape[1], -1)])

    def _means(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """The predictions by output, and their derivatives by each eta that they depend on."""
        family = self._fitted.distribution
        if not self._joint:
            means = family.link.mean(eta)
            return means, family.link.slope(eta, means)
        means = family.mean(eta)
        return means, family.mean_slopes(eta, means).reshape(len(eta), -1)
