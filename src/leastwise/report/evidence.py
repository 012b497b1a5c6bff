"""What the plots and the page know: the model, and what a few passes over the rows gave."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leastwise.checks.findings import Check
from leastwise.checks.run import MOST_OUTPUTS, Standing, run_checks
from leastwise.checks.sample import Sample, draw_sample
from leastwise.data.source import Scan
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.score import Scores, score_dataset
from leastwise.notes import Note
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.report.grid import Axis, Grid, exposure_of
from leastwise.summary.dataset import Dataset, Reader

_MOST_AXES, _RANKED_ROWS = 200, 500


@dataclass(frozen=True, eq=False)
class Evidence:
    fitted: Fitted
    table: str = ""
    standing: Standing | Literal["none"] = "none"
    scores: Scores | None = None
    sample: Sample | None = None
    checks: tuple[Check, ...] = ()
    reading_notes: tuple[Note, ...] = ()
    rows: NewRows | None = None

    @property
    def outputs(self) -> Sequence[int]:
        """The numeric responses that get plots. Of several quantiles, the middle one leads."""
        if quantiles := self.fitted.settings.quantile:
            return [int(np.argmin(np.abs(np.subtract(quantiles, 0.5))))]
        return range(min(len(self.fitted.design.outputs), MOST_OUTPUTS))

    @property
    def output(self) -> int:
        """The linear predictor that leads."""
        return self.outputs[0] if self.outputs else 0

    @property
    def has_grid(self) -> bool:
        """Whether the inputs can be drawn: they are few enough, and no lags that a search chose."""
        return len(self.fitted.predictors) <= _MOST_AXES and not self.fitted.series

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.fitted, self.sample, self.output)

    @property
    def sampled(self) -> Sample:
        """The sample, for what is drawn or said only if there is one."""
        assert self.sample is not None
        return self.sample

    @cached_property
    def points(self) -> Indices:
        """The rows of the sample that are drawn."""
        return self.sampled.points

    @cached_property
    def per(self) -> str:
        """What follows the response's name, if the model is of its rate."""
        exposure = exposure_of(self.fitted)
        return f" per unit of {exposure}" if exposure else ""

    def spread(self, *axes: Axis) -> float:
        """The standard deviation over the rows of these inputs' effect, in the solver's units."""
        varied = {axis.name: axis.steps(40) for axis in axes}
        if self.sample is not None:
            rows = self.sample.some(_RANKED_ROWS)
            varied = {name: self.seen(name, rows) for name in varied}
        eta = self.grid.linear(varied, gaps=True)[1]
        spreads = eta.std(axis=0) if len(eta) else np.zeros(eta.shape[1])
        # Responses come in different units, so one decides; classes share theirs.
        return float(spreads[self.outputs[0]] if self.outputs else spreads.max())

    @cached_property
    def ranked_axes(self) -> list[Axis]:
        """The inputs, those first whose effect varies most over the rows."""
        if not self.has_grid:
            return []
        if self.fitted.selection is not None and self.fitted.selection.importance:
            # By the search's ranking, which is over all rows. A pair's inputs share its part.
            sizes = defaultdict[str, float](float)
            for each in self.fitted.selection.importance:
                for name in each.inputs:
                    sizes[name] = max(sizes[name], each.sd / len(each.inputs))
            return sorted(self.grid.effects, key=lambda axis: -sizes[axis.name])
        return sorted(self.grid.effects, key=self.spread, reverse=True)

    @cached_property
    def ranked_sets(self) -> list[tuple[Axis, ...]]:
        """As `ranked_axes`, with inputs that follow from each other taken together."""
        fitted, tied = self.fitted, self.grid.ties if self.has_grid else []
        ties = {axis: axes for axes in tied for axis in axes}
        sets = list(dict.fromkeys(ties.get(axis, (axis,)) for axis in self.ranked_axes))
        if not ties or (fitted.selection is not None and fitted.selection.importance):
            return sets
        return sorted(sets, key=lambda axes: -self.spread(*axes))

    @property
    def class_scores(self) -> tuple[dict[str, Any] | None, str]:
        """A classifier's most honest scores, and the rows that they count."""
        selection = self.fitted.selection
        if selection is not None and selection.scores and self.standing != "other":
            return selection.scores, "the held-out rows"
        scores = self.scores.scores[0] if self.scores and not self.outputs else None
        return scores, self.rows_name

    @property
    def class_basis(self) -> str:
        """A sentence on which rows the `class_scores` count."""
        rows = self.class_scores[1]
        return f"From {rows}{', which flatter it' * (rows == 'its training rows')}."

    @property
    def rows_name(self) -> str:
        """For the rows that were given."""
        names = {"training": "its training rows", "mixed": "its training and test rows"}
        return names.get(self.standing, f"the rows of {self.table}")

    @cached_property
    def set_aside(self) -> Mask:
        """The rows of the sample that a robust fit gave no weight."""
        y, eta, weights = self.sampled.y, self.sampled.eta, self.sampled.weights
        if not self.fitted.settings.robust:
            return np.zeros(len(y), bool)
        pulls = self.fitted.distribution.for_weights(weights).derivatives(eta, y)
        return np.asarray((pulls.residuals == 0) & (y != eta))[:, 0]

    def seen(self, name: str, rows: Indices | None = None) -> NDArray[Any]:
        """An input at these rows of the sample, or at its points. A filled number is NaN."""
        rows = self.points if rows is None else rows
        values, fitted = self.sampled.columns[name][rows], self.fitted
        if name in fitted.rows.filled and values.dtype != object:
            return np.where(values == fitted.design.fills[name].value, np.nan, values)
        return values

    @property
    def has_plain_residuals(self) -> bool:
        """Whether actual less predicted should spread alike in all rows."""
        return self.fitted.family == "gaussian" or not self.fitted.statistics[0].get("dispersion")

    @cached_property
    def quantile_residuals(self) -> Vector:
        """Of the sample: standard normal if the family is right (Dunn and Smyth, 1996).

        Each is drawn at random between those of the family's quantiles that enclose the row.
        """
        from scipy.special import ndtr, ndtri

        y, mean = self.sampled.y[:, 0], self.predicted(self.sampled.eta, 0)
        dispersion = float(self.fitted.statistics[0]["dispersion"] or 1) / self.sampled.weights
        chances = ndtr(np.linspace(-4.5, 4.5, 25))
        quantile = self.fitted.distribution.quantile
        with np.errstate(all="ignore"):
            quantiles = np.array([quantile(p, mean, 0 * mean, dispersion) for p in chances])
        edges, slack = np.array([ndtr(-5), *chances, ndtr(5)]), 1e-9 * np.abs(y)
        low = edges[(quantiles < y - slack).sum(axis=0)]
        high = edges[(quantiles <= y + slack).sum(axis=0) + 1]
        return np.asarray(ndtri(np.random.default_rng(0).uniform(low, high)))

    def in_units(self, values: Matrix, k: int) -> Matrix:
        """Response k, from the solver's units."""
        output = self.fitted.design.outputs[k]
        return values[:, k] / output.scale + output.shift

    def actual_and_fit(self, k: int) -> tuple[Vector, Vector]:
        """Response k and its predictions, at the points."""
        y, eta = self.sampled.y[self.points], self.sampled.eta[self.points]
        return self.in_units(y, k), self.predicted(eta, k)

    def predicted(self, eta: Matrix, k: int) -> Vector:
        """The predictions of response k, from the linear predictors."""
        return self.fitted.distribution.mean(self.in_units(eta, k))


def gather(fitted: Fitted, rows: NewRows | None, *, check: bool = False) -> Evidence:
    if rows is None:
        return Evidence(fitted)
    # Columns beside the formula's decided which rows were used in training, so they do here too.
    needed = {*fitted.predictors, *fitted.responses}
    columns = [name for name in fitted.inputs if name in needed or rows.source.find(name)]

    def work(scan: Scan) -> Evidence:
        reader = Reader(fitted.row_filter(columns, rows.weights(fitted)))
        dataset = Dataset(rows.runner, scan.parts, reader, scan.costly)
        dataset.expect_more_passes()
        scores = score_dataset(fitted, dataset)
        sample = draw_sample(fitted, dataset, scores.rows.used)
        standing = _standing(fitted, dataset, scores)
        found = Evidence(fitted, rows.source.name, standing, scores, sample, (), scan.notes, rows)
        if not check:
            return found
        return replace(found, checks=run_checks(fitted, dataset, sample, standing))

    return rows.run(fitted, columns, work)


def _standing(fitted: Fitted, dataset: Dataset, scores: Scores) -> Standing:
    """A model does not keep its rows, so they are recognised by their count, ranges and error."""
    pairs = [
        (fitted.inputs[name].low, fitted.inputs[name].high, low, high)
        for name, (low, high) in dataset.reader.row_filter.ranges(dataset.counts).items()
    ]
    if scores.rows.used == fitted.rows.used:
        same = all((a, b) == (low, high) for a, b, low, high in pairs if a is not None)
        # The rows of absorbed levels that training left out may widen the ranges.
        same |= scores.rows.used < dataset.counts.used
        return "training" if same and _same_error(fitted, scores) else "other"
    tested = fitted.selection is not None and fitted.selection.test_loss is not None
    covers = all(low <= a and b <= high for a, b, low, high in pairs if a and b)
    return "mixed" if tested and covers and scores.rows.used > fitted.rows.used else "other"


def _same_error(fitted: Fitted, scores: Scores) -> bool:
    if fitted.detail is not None or fitted.series:
        return True  # its recorded error is that of the readable terms alone, or of changes
    found, recorded = scores.scores[0], fitted.statistics[0]
    deviance, r_squared = recorded.get("deviance"), recorded.get("r_squared")
    is_plain = fitted.settings.weights is None and not fitted.settings.robust
    if isinstance(deviance, float) and is_plain:
        family = fitted.distribution
        mean = 2 / family.loss_factor * found[family.loss_name]
        return math.isclose(mean * fitted.rows.used, deviance, rel_tol=1e-4)
    if fitted.design.offsets:  # its recorded R² is of what the offset leaves
        spread, df = recorded.get("residual_sd"), recorded.get("df_residual")
        if fitted.settings.weights or not (isinstance(spread, float) and isinstance(df, int)):
            return True
        return math.isclose(found["rmse"] ** 2 * fitted.rows.used, spread**2 * df, rel_tol=1e-4)
    if isinstance(r_squared, float) and fitted.has_centred_r_squared and found.get("r_squared"):
        return math.isclose(found["r_squared"], r_squared, rel_tol=1e-6, abs_tol=1e-6)
    return True
