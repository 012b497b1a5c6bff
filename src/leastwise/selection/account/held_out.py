"""The winner's predictions for a sample of the rows, each made by a fit that did not see it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.inference.spread import Spread
from leastwise.inference.spread_fitting import forecast_spread, spread_of
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.score import class_totals
from leastwise.numeric import Matrix
from leastwise.selection.contest import Contest
from leastwise.selection.plan import Plan
from leastwise.selection.sample import draw_sample
from leastwise.selection.scoring.scores import CandidateScore

_SAMPLED_ROWS, _MOST_COLUMNS = 4_000, 2_000
_LEAST_ERRORS = 10


@dataclass(frozen=True, slots=True, eq=False)
class HeldOut:
    """`eta` is NaN for a row that no split holds out. `design` tells how Y is scaled."""

    rows: Rows
    eta: Matrix
    design: Design

    @classmethod
    def of(cls, contest: Contest, best: CandidateScore) -> "HeldOut | None":
        """None for a table or a model so wide that this would cost as much as the search."""
        search, automatic = contest.search, contest.automatic
        if automatic is not None and automatic.has(best):
            return cls(automatic.rows, automatic.held_out(best), automatic.design)
        plan, dataset = search.cv.plan, search.cv.data.dataset
        row_filter, design = dataset.reader.row_filter, search.union.design_of(best.formula)
        if len(row_filter.numeric) > _MOST_COLUMNS or row_filter.sparse_entries:
            return None
        if automatic is not None:
            rows = automatic.rows
        else:
            rows = draw_sample(plan, row_filter, _SAMPLED_ROWS / dataset.counts.used)
        splits = plan.outer if plan.closed_form or len(plan.outer) == 1 else plan.splits
        coefs = search.scorer.coefficients(best.formula, best.strength, splits)
        encoder, eta = Encoder(design), np.full((rows.size, coefs.shape[2]), np.nan)
        wide = best.formula in search.union.wide
        x = encoder.wide_predictors(rows) if wide else encoder.predictors(rows)
        for coef, split in zip(coefs, splits, strict=True):
            held = plan.sides(split)[1][rows.cells]
            eta[held] = (x @ coef)[held]
        offset = encoder.offset(rows)
        return cls(rows, eta if offset is None else eta + offset, design)

    def class_scores(self, family: Family) -> dict[str, Any]:
        """A classifier's accuracy, confusion, ROC and calibration."""
        known = np.flatnonzero(np.isfinite(self.eta).all(axis=1))
        rows = self.rows.at(known)
        y = Encoder(self.design).responses(rows)
        return class_totals(family, self.eta[known], y, rows.weights, None).scores(
            self.design.output_names
        )

    def spreads(self, contest: Contest, fitted: Fitted, time: str | None) -> tuple[Spread, ...]:
        """For each response: how large the errors are. None for classes, or from too few rows."""
        cv, outputs = contest.search.cv, self.design.outputs
        known = np.flatnonzero(np.isfinite(self.eta).all(axis=1))
        if fitted.settings.quantile or not outputs or len(known) < _LEAST_ERRORS:
            return ()
        known = known[:: -(-len(known) // (2 * _SAMPLED_ROWS))]
        rows, found = self.rows.at(known), []
        for eta, output in zip(self.eta[known].T, outputs, strict=True):
            predictions = cv.family.mean(eta / output.scale + output.shift)
            errors = rows.values(output.expression) - predictions
            if not np.isfinite(errors).all():
                return ()
            if time is None:
                found.append(spread_of(fitted.design, rows, predictions, errors))
            else:
                origins, last = self._origins(cv.plan, time)[known], fitted.inputs[time].high
                assert last is not None
                found.append(forecast_spread(rows, predictions, errors, time, origins, last))
        return tuple(found)

    def _origins(self, plan: Plan, time: str) -> Matrix:
        """For each row, the last time on the training side of the split that holds it out."""
        times, origins = self.rows.column(time), np.full(self.rows.size, np.nan)
        for split in plan.splits:
            train, held = (side[self.rows.cells] for side in plan.sides(split))
            origins[held] = times[train].max(initial=times.min())
        return origins
