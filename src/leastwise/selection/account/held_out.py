"""The winner's predictions for a sample of the rows, each made by a fit that did not see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.inference.spread import Spread
from leastwise.inference.spread_fitting import forecast_spread, spread_of
from leastwise.model.fitted import Fitted
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.score import class_totals
from leastwise.numeric import Matrix
from leastwise.selection.contest import Contest
from leastwise.selection.plan import Plan, Split
from leastwise.selection.sample import draw_sample
from leastwise.selection.scoring.fold_rows import ROUGH
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.search import Search

_SAMPLED_ROWS, _MOST_COLUMNS = 4_000, 2_000
_LEAST_ERRORS = 10


@dataclass(frozen=True, slots=True, eq=False)
class HeldOut:
    """`eta` is NaN for a row that no split holds out. `design` tells how Y is scaled."""

    rows: Rows
    eta: Matrix
    design: Design
    plan: Plan

    @classmethod
    def of(cls, contest: Contest, best: CandidateScore) -> "HeldOut | None":
        """None for a table or a model so wide that this would cost as much as the search."""
        search, automatic = contest.search, contest.automatic
        if automatic is not None and automatic.has(best):
            return cls(automatic.rows, automatic.held_out(best), automatic.design, search.cv.plan)
        plan, dataset = search.cv.plan, search.cv.data.dataset
        row_filter = dataset.reader.row_filter
        if len(row_filter.numeric) > _MOST_COLUMNS or row_filter.sparse_entries:
            return None
        if automatic is not None:
            rows = automatic.rows
        else:
            rows = draw_sample(plan, row_filter, _SAMPLED_ROWS / dataset.counts.used)
        splits = plan.outer if plan.closed_form or len(plan.outer) == 1 else plan.splits
        return cls._of_formula(contest, best, search.scorer, plan, splits, rows)

    @classmethod
    def of_refits(cls, contest: Contest, best: CandidateScore, plan: Plan, rows: Rows) -> "HeldOut":
        """From the splits of another plan, whose cells the sample's rows have."""
        automatic, cv = contest.automatic, replace(contest.search.cv, plan=plan)
        if automatic is not None and automatic.has(best):
            assert rows.cells is not None
            return cls(rows, automatic.held_out_by(best, plan, rows.cells), automatic.design, plan)
        scorer = cv.scorer(contest.search.union, plan.splits, ROUGH)
        return cls._of_formula(contest, best, scorer, plan, plan.splits, rows)

    @classmethod
    def _of_formula(
        cls,
        contest: Contest,
        best: CandidateScore,
        scorer: Scorer,
        plan: Plan,
        splits: Sequence[Split],
        rows: Rows,
    ) -> "HeldOut":
        design = contest.search.union.design_of(best.formula)
        bounded = contest.bounded_columns(best) & rows.slots.keys()
        coefs = scorer.coefficients(best.formula, best.strength, splits)
        eta = np.full((rows.size, coefs.shape[2]), np.nan)
        for coef, split in zip(coefs, splits, strict=True):
            train, held = (side[rows.cells] for side in plan.sides(split))
            seen = {name: rows.column(name)[train] for name in bounded if train.any()}
            encoder = Encoder(design.held_within({n: (x.min(), x.max()) for n, x in seen.items()}))
            if held.any():
                eta[held] = encoder.wide_predictors(rows.take(held)) @ coef
        offset = Encoder(design).offset(rows)
        return cls(rows, eta if offset is None else eta + offset, design, plan)

    def mean_loss(self, search: Search, splits: Sequence[Split]) -> float | None:
        """Over the rows that these splits hold out; None if they are few, or it is not finite."""
        held = self.plan.cells(fold for split in splits for fold in split.held)[self.rows.cells]
        known = np.flatnonzero(held & np.isfinite(self.eta).all(axis=1))
        if len(known) < _LEAST_ERRORS:
            return None
        rows = self.rows.at(known)
        with np.errstate(all="ignore"):
            losses = search.row_losses(self.eta[known], Encoder(self.design).responses(rows))
            loss = float(np.average(losses, weights=rows.weights))
        return loss if np.isfinite(loss) else None

    def class_scores(self, family: Family) -> dict[str, Any]:
        """A classifier's accuracy, confusion, ROC and calibration."""
        known = np.flatnonzero(np.isfinite(self.eta).all(axis=1))
        rows = self.rows.at(known)
        y = Encoder(self.design).responses(rows)
        return class_totals(family, self.eta[known], y, rows.weights, None).scores(
            self.design.output_names
        )

    def spreads(self, family: Family, fitted: Fitted, time: str | None) -> tuple[Spread, ...]:
        """For each response: how large the errors are. None for classes, or from too few rows."""
        outputs = self.design.outputs
        known = np.flatnonzero(np.isfinite(self.eta).all(axis=1))
        if fitted.settings.quantile or not outputs or len(known) < _LEAST_ERRORS:
            return ()
        known = known[:: -(-len(known) // (2 * _SAMPLED_ROWS))]
        rows, found = self.rows.at(known), []
        for eta, output in zip(self.eta[known].T, outputs, strict=True):
            predictions = family.mean(eta / output.scale + output.shift)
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
