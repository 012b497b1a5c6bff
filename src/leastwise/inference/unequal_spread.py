"""Whether the residuals' size differs between rows by enough to matter.

Two things count. The rows that weigh most in a coefficient have larger residuals, which makes its
classical error too small; or the size follows an input or the prediction. The tests need only sums,
so they serve an excerpt, a whole table, or many groups at once.
"""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.expansion import Expansion
from leastwise.design.rows import Rows
from leastwise.kernels.dense import Panels
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.solvers.direct.stacked import StackedFits
from leastwise.solvers.problem import TrainingRows

# Each test's chance of a false alarm, shared among the coefficients and outputs.
_INFLATION_RATE, _TREND_RATE = 0.03, 0.02
# Of a coefficient's variance; and of the root of a residual's size, over one SD of an input.
_LEAST_INFLATION, _LEAST_TREND = 1.1, 0.04
FEWEST_DF = 5
_LEAST_ROOM = 1e-7  # of a leverage below 1
# So many groups may fail by chance. Beyond that, at most half of those that fail may do so.
_CHANCE_FAILURES = 5
_NORMAL = NormalDist()


@dataclass(frozen=True, slots=True, eq=False)
class SpreadSums:
    """Over the rows that have a residual. A first axis may be that of groups.

    The last axis is the feature f: 1, the row's influence on each coefficient, each prediction, and
    each studentised residual's size t. The one before holds f, f·√t by output, f², f²·t² by output,
    and f⁴.
    """

    values: Matrix

    @classmethod
    def of(
        cls, influences: Matrix, eta: Matrix, residuals: Matrix, leverages: Vector, copies: Vector
    ) -> Self:
        """`influences` are by coefficient and row: how far the row's residual moves it.

        Residuals are by output, and about 1 in size.
        """
        room, ones = 1 - leverages, np.ones((1, len(leverages)))
        counts = copies * (room > _LEAST_ROOM)
        sizes = np.abs(residuals.T) / np.sqrt(np.maximum(room, _LEAST_ROOM))
        features = np.concatenate([ones, influences, eta.T, sizes])
        firsts = np.dot(np.concatenate([ones, np.sqrt(sizes)]) * counts, features.T)
        features *= features
        seconds = np.dot(np.concatenate([ones, sizes * sizes]) * counts, features.T)
        features *= features
        return cls(np.concatenate([firsts, seconds, np.dot(features, counts)[None]]))

    @classmethod
    def of_groups(cls, rows: TrainingRows, groups: Category, fits: StackedFits, chunk: int) -> Self:
        """Each group's, under its own least squares. One pass, of `chunk` rows at a time."""
        roots, (n_groups, size, n_outputs) = fits.roots, fits.coef.shape
        matrices = np.zeros((n_groups, size + n_outputs, 2 * (size + n_outputs)))
        with np.errstate(all="ignore"):  # a group whose fit failed is fitted alone anyway
            directions = Expansion(rows.design).dense().hi @ roots
            directions /= np.linalg.norm(directions, axis=2, keepdims=True)
            coef = fits.coef / fits.deviations[:, None]
            # [X | Y] times these gives the whitened row, its influences, predictions and residuals.
            matrices[:, :size] = np.dstack([roots, roots @ directions.mT, coef, -coef])
            matrices[:, size:, -n_outputs:] = np.eye(n_outputs) / fits.deviations[:, None]
        step = partial(cls._by_group, rows.encoder, groups, matrices)
        return rows.dataset.reduce(step, chunk, "Checking")

    @classmethod
    def _by_group(cls, encoder: Encoder, groups: Category, matrices: Matrix, rows: Rows) -> Self:
        y, codes = encoder.targets(rows), groups.codes(rows)
        if encoder.table_columns(rows) is None:
            panels = encoder.compact_predictors(rows).panels(y)
        else:  # a frame's columns are read where they lie
            columns = [rows.column(name)[:, None] for name in encoder.design.plain_inputs]
            panels = Panels([*columns, y], np.pad(encoder.shifts, (0, y.shape[1])), ones=True)
        return cls(panels.level_moments(codes, matrices, y.shape[1], _LEAST_ROOM, rows.weights))

    def merge(self, other: Self) -> Self:
        return type(self)(self.values + other.values)

    @property
    def n_rows(self) -> Vector:
        """Those whose leverage is below 1."""
        return self.values[..., 0, 0]

    @property
    def influence(self) -> tuple[Vector, Vector]:
        """By coefficient: the sums of the rows' shares in its variance, and of their squares."""
        k = self._n_outputs
        return self.values[..., 1 + k, 1 : -2 * k], self.values[..., -1, 1 : -2 * k]

    @property
    def hc2_ratios(self) -> Matrix:
        """By coefficient and output: HC2's error over the classical one, if all the rows count."""
        k = self._n_outputs
        return np.asarray(np.sqrt(self.values[..., 2 + k : -1, 1 : -2 * k].mT))

    @np.errstate(all="ignore")
    def are_unequal(self, alarms: float, *, is_discrete: bool = False) -> Mask:
        """By output. `alarms` scales the chance of a false alarm.

        The typical size of a count's residual changes with its mean, so there only squares count.
        """
        k, n_rows = self._n_outputs, self.values[..., :1, :1]
        means, n_coefficients = self.values / n_rows, self.values.shape[-1] - 1 - 2 * k
        first, with_size = means[..., :1, :], means[..., 1 : 1 + k, :]
        second, with_square = means[..., 1 + k : 2 + k, :], means[..., 2 + k : -1, :]
        fourth, size, square = means[..., -1:, :], with_size[..., :1], with_square[..., :1]

        # HC2's variance over the classical one is about a χ² over its mean, so its cube root is
        # normal. Unequal spread looks like long tails too, so only counts are granted any.
        inflation = with_square / (second * square)
        kurtosis = fourth[..., -k:].mT / square**2 - 1 if is_discrete else 2
        noise = (fourth / second**2 - 1) * (kurtosis / 9 / n_rows)
        limit = -_NORMAL.inv_cdf(alarms * _INFLATION_RATE / max(n_coefficients, 1) / k)
        is_clear = np.cbrt(inflation) - 1 + noise > limit * np.sqrt(noise)
        found = (is_clear & (inflation > _LEAST_INFLATION))[..., 1 : -2 * k].any(axis=-1)
        if is_discrete:
            return np.asarray(found)

        variance = second - first**2
        trend = np.abs(with_size - first * size) / np.sqrt(variance)
        limit = -_NORMAL.inv_cdf(alarms * _TREND_RATE / 2 / (n_coefficients + k) / k)
        by_chance = limit * np.sqrt((first[..., -k:].mT - size**2) / n_rows)
        trends = (trend > np.maximum(by_chance, _LEAST_TREND * size)) & (variance > 1e-9 * second)
        return np.asarray(found | trends[..., 1:-k].any(axis=-1))

    def unequal_in_groups(self, tested: Mask) -> Mask:
        """By group and output.

        Among hundreds of groups some fail any test, so it is made stricter until few do by chance.
        """
        found, alarms = np.repeat(tested[:, None], self._n_outputs, axis=1), 1.0
        while True:
            failed = found.any(axis=1)
            found[failed] = SpreadSums(self.values[failed]).are_unequal(alarms)
            by_chance = alarms * (_INFLATION_RATE + _TREND_RATE) * tested.sum()
            if by_chance <= max(_CHANCE_FAILURES, found.any(axis=1).sum() / 2):
                return found
            alarms /= 2

    @property
    def _n_outputs(self) -> int:
        return int(self.values.shape[-2] - 3) // 2
