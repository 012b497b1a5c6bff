"""The winner's predictions for rows that it did not see: like its own, later, or of new levels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.rows import Rows
from leastwise.errors import DataError, FitError
from leastwise.formula.syntax import quote
from leastwise.inference.metrics import ClassTotals
from leastwise.inference.selection import Beyond
from leastwise.inference.spread import Spread, forecast_spread, spread_of
from leastwise.model.fitted import Fitted
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.score import class_totals
from leastwise.numeric import Indices, Matrix
from leastwise.selection.assign import TIERS
from leastwise.selection.contest import Contest
from leastwise.selection.folds import Folds
from leastwise.selection.names import clocks
from leastwise.selection.plan import Plan, Planner, Split
from leastwise.selection.scoring.models import Metric
from leastwise.selection.splits import CrossValidation, at_most

_SAMPLED_ROWS, _MOST_COLUMNS = 4_000, 2_000
_LEAST_ERRORS = 10
_MANY_LEVELS, _MOST_CATEGORIES, _MOST_CLOCKS = 10, 5, 2
_LEVEL_FOLDS, _TIME_FOLDS = 3, 4


@dataclass(frozen=True, slots=True, eq=False)
class HeldOut:
    """A sample, whose `eta` is NaN for a row that no split of the plan holds out."""

    rows: Rows
    eta: Matrix
    metric: Metric
    plan: Plan

    @classmethod
    def of(cls, contest: Contest) -> "HeldOut | None":
        """None for a table or a model so wide that this would cost as much as the search."""
        cv, automatic = contest.cv, contest.automatic
        row_filter = cv.data.dataset.reader.row_filter
        is_wide = len(row_filter.numeric) > _MOST_COLUMNS or row_filter.sparse_entries
        if is_wide and contest.best.stage is None:
            return None
        return cls.by(contest, cv.plan, automatic.rows if automatic else cv.sample(_SAMPLED_ROWS))

    @classmethod
    def by(cls, contest: Contest, plan: Plan, rows: Rows) -> "HeldOut":
        """From the splits of any plan, whose cells the rows have."""
        search = contest.search_of(contest.best)
        return cls(rows, search.held_out(contest.best, plan, rows), search.metric, plan)

    @property
    def known(self) -> Indices:
        """The rows that have a prediction."""
        return np.flatnonzero(np.isfinite(self.eta).all(axis=1))

    @np.errstate(all="ignore")
    def loss(self, splits: Sequence[Split]) -> float | None:
        """As it is reported, on the rows that these splits hold out; None if they are few."""
        held = self.plan.cells(fold for split in splits for fold in split.held)[self.rows.cells]
        known = self.known[held[self.known]]
        loss, weight, n_rows = self.metric.totals(self.eta[known], self.rows.at(known)).sum(axis=0)
        is_known = n_rows >= _LEAST_ERRORS and np.isfinite(loss)
        return self.metric.shown(float(loss / weight)) if is_known else None

    def spreads(self, fitted: Fitted, time: str | None) -> tuple[Spread, ...]:
        """For each response: how large the errors are. None for classes, or from too few rows."""
        outputs, known = self.metric.constant.outputs, self.known
        if fitted.settings.quantile or not outputs or len(known) < _LEAST_ERRORS:
            return ()
        known = known[at_most(2 * _SAMPLED_ROWS, len(known))]
        rows, found = self.rows.at(known), []
        for eta, output in zip(self.eta[known].T, outputs, strict=True):
            predictions = self.metric.family.mean(eta / output.scale + output.shift)
            errors = rows.values(output.expression) - predictions
            if not np.isfinite(errors).all():
                return ()
            if time is None:
                found.append(spread_of(kept_terms(fitted).design, rows, predictions, errors))
            else:
                origins, last = self._origins(time)[known], fitted.inputs[time].high
                assert last is not None
                found.append(forecast_spread(rows, predictions, errors, time, origins, last))
        return tuple(found)

    def _origins(self, time: str) -> Matrix:
        """For each row, the last time on the training side of the split that holds it out."""
        times, origins = self.rows.column(time), np.full(self.rows.size, np.nan)
        for split in self.plan.splits:
            train, held = (side[self.rows.cells] for side in self.plan.sides(split))
            origins[held] = times[train].max(initial=times.min())
        return origins


def class_scores(contest: Contest, held_out: HeldOut | None) -> dict[str, Any]:
    """A classifier's accuracy, confusion, ROC and calibration, pooled over the folds."""
    cv, best, metric = contest.cv, contest.best, contest.search.metric
    step = partial(_class_totals, metric, cv.data.settings.threshold)
    if held_out is not None and best.stage is not None:
        totals = step(held_out.eta[held_out.known], held_out.rows.at(held_out.known))
    else:
        totals = contest.search.scorer.models(best, cv.plan.splits).reduce(cv.plan, step)
    return totals.scores(metric.constant.output_names)


def _class_totals(metric: Metric, threshold: float | None, eta: Matrix, rows: Rows) -> ClassTotals:
    return class_totals(metric.family, eta, metric.encoder.responses(rows), rows.weights, threshold)


def errors_beyond(contest: Contest, fitted: Fitted, held_out: HeldOut | None) -> Iterator[Beyond]:
    """The winner's errors after the last date, and on levels never seen, where refits can be made.

    For a column that the user's own folds follow, that is the nested error.
    """
    cv, own, nested = contest.cv, contest.cv.options.folds, contest.nested_loss
    if own.column is not None and own.fold_column is None and nested is not None:
        yield _beyond(own, contest.search.metric.shown(nested))
    if held_out is None:
        return
    rows, assigner = held_out.rows, cv.plan.assigner
    for folds in (folds for folds in _other_folds(cv, fitted) if folds.column != own.column):
        with suppress(DataError, FitError):
            plan = Planner(cv.data, folds).plan(assigner.strata, assigner.starts)
            placed, _ = plan.assigner.scheme.place(rows, rows.indices, np.zeros(rows.size))
            found = HeldOut.by(contest, plan, replace(rows, cells=placed * TIERS))
            if (whole := found.loss(plan.splits)) is not None:
                # The errors of a growing series grow with it.
                loss = max(whole, found.loss(plan.splits[-1:]) or 0) if folds.time else whole
                yield _beyond(folds, loss, found.spreads(fitted, folds.time))


def _beyond(folds: Folds, loss: float, spreads: tuple[Spread, ...] = ()) -> Beyond:
    return Beyond(str(folds.column), "later" if folds.time else "new-level", loss, spreads)


def _other_folds(cv: CrossValidation, fitted: Fitted) -> Iterator[Folds]:
    profile, types = cv.data.profile, cv.data.types
    times = (n for n in clocks(fitted.predictors, types) if quote(n) in profile.needs.sampled)
    yield from [Folds(_TIME_FOLDS, time=name) for name in times][:_MOST_CLOCKS]
    sizes = {
        category.name: len(category.levels)
        for category in fitted.design.categories
        if category.takes_new_levels and category.name in fitted.predictors
    }
    many = (n for n in sorted(sizes, key=lambda n: -sizes[n]) if sizes[n] >= _MANY_LEVELS)
    yield from [Folds(_LEVEL_FOLDS, group=name) for name in many][:_MOST_CATEGORIES]
