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
from leastwise.numeric import Matrix, Vector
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
        limits.EFFECTS.check(len(groups), "The number of groups")
        return type(self)(groups, self.new_levels + other.new_levels)


class Averager:
    """The step of that pass."""

    def __init__(self, fitted: Fitted, inputs: Sequence[Levels | Slope], by: str | None) -> None:
        self._fitted, self._inputs, self._by = fitted, inputs, by
        self._predictor = Predictor(fitted, Asked())
        design = fitted.design
        self._columns = [changed_columns(design, varied) for varied in inputs]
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
        groups = {key: self._totals(part) for key, part in self._groups(rows) if part.size}
        return GroupTotals(groups, int(new.sum()))

    def _groups(self, rows: Rows) -> list[tuple[Level, Rows]]:
        if self._by is None:
            return [("", rows)]
        if self._by in rows.slots:
            values = rows.column(self._by)
            distinct = np.unique(values).tolist()
            limits.EFFECTS.check(len(distinct), "The number of groups")
            return [(value, rows.take(values == value)) for value in distinct]
        labels = rows.labels(self._by)
        names = (*labels.levels, MISSING_LEVEL)
        return [(names[k], rows.take(labels.codes == k)) for k in np.unique(labels.codes).tolist()]

    def _totals(self, rows: Rows) -> Sums:
        x = self._predictor.predictors(rows)
        eta, found = x @ self._fitted.coef, []
        for index, varied in enumerate(self._inputs):
            columns = self._columns[index]
            rest = eta - self._own(index, rows) @ self._fitted.coef[columns]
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
        cases = np.ones(rows.size) if rows.weights is None else rows.weights
        sizes = np.count_nonzero(weights), cases[weights != 0].sum()
        weights = weights * cases
        entries = [np.tile(sizes, (means.shape[1], 1)), weights @ means]
        if fitted.uncertainty is None and fitted.constraints is None:
            return np.column_stack(entries)
        slopes = slopes * weights[:, None]
        gradient = x.T @ slopes
        gradient[columns] = own.T @ slopes
        return np.column_stack([*entries, gradient.T.reshape(means.shape[1], -1)])

    def _means(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """The predictions by output, and their derivatives by each eta that they depend on."""
        family = self._fitted.distribution
        if not self._joint:
            means = family.link.mean(eta)
            return means, family.link.slope(eta, means)
        means = family.mean(eta)
        return means, family.mean_slopes(eta, means).reshape(len(eta), -1)
