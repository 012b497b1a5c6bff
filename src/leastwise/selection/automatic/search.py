"""The automatic model's candidates. Each is scored by a whole search within every split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import msgspec
import numpy as np

from leastwise.design.design import Variable
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families import make_family
from leastwise.fitting.fit import fit_prepared
from leastwise.fitting.problem import directions_of
from leastwise.formula.syntax import column_names
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.selection.assign import TIERS
from leastwise.selection.automatic.detailing import Detailer, takes_detail
from leastwise.selection.automatic.grow import Grower, Grown
from leastwise.selection.automatic.inputs import LEAST_ROWS, Input, with_room
from leastwise.selection.automatic.parts import Parts, Response
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scoring.models import BareModel, FoldModels, Metric
from leastwise.selection.scoring.scores import (
    ADDITIVE,
    DETAIL,
    PAIRS,
    CandidateScore,
    FoldLosses,
    ending_at,
    trials,
)
from leastwise.selection.search import FEW_CURVE_POINTS
from leastwise.selection.splits import CrossValidation
from leastwise.settings import Strength

# With the log link, the variance is the mean to this power. Near 1 it serves the squared error.
LOG_POWER = 1.1
_ROUNDS = 3  # of screening for pairs
# With so few rows, some of the splits would hold out too few to show even a large gain.
_QUICK_KNOTS, _QUICK_SPLITS, _FEW_ROWS = 10, 3, 300
_DETAILED_ROWS = 200
# With more cells than this in X, leverages cost more than the search and change the bands little.
_MOST_LEVERAGED = 1_000_000


class AutomaticSearch:
    """The additive model, that with pairs and that with detail, on a bounded sample of the rows."""

    def __init__(
        self,
        cv: CrossValidation,
        base: Formula,
        inputs: Sequence[Input],
        rows: Rows,
        *,
        quick: bool = False,
    ) -> None:
        """`base` has the response and any offset, and `rows` are a sample with their cells.

        A `quick` search only tells whether curves or pairs would help. FitError if there is none.
        """
        self._cv, self._base, self.rows = cv, base, rows
        self._parts = parts = Parts(cv.data, base, rows, directions_of(cv.data.settings, cv.family))
        self.metric = Metric(cv.family, cv.data.design(base))
        inputs, knots, crowded_out = with_room(cv.data, inputs)
        knots = min(knots, _QUICK_KNOTS) if quick and inputs[1:] else knots
        own, needless = parts.telling(inputs, knots)
        self.inputs, self.left_out = [part.inputs[0] for part in own], needless | crowded_out
        self._grower = Grower(parts, own, self._responses(quick), 1 if quick else _ROUNDS)
        self.splits = cv.plan.few_splits[-_QUICK_SPLITS if quick and rows.size > _FEW_ROWS else 0 :]
        sides = {split.train: self._side(split, 0) for split in self.splits}
        grown = {train: self._grower.grow(side) for train, side in sides.items()}
        # By stage and split.
        self._models = [{s: grown[s.train][k] for s in self.splits} for k in (ADDITIVE, PAIRS)]
        has_rows = rows.size >= _DETAILED_ROWS and min(map(len, sides.values())) >= LEAST_ROWS
        if cv.options.detail and has_rows and not quick and takes_detail(cv.family, base):
            self._detailer = Detailer(parts, own)
            fits = {train: (grown[train][PAIRS], side) for train, side in sides.items()}
            held = {split: self._side(split, 1) for split in self.splits}
            if details := self._detailer.validated(fits, held):
                paired = self._models[PAIRS].items()
                self._models.append({s: replace(model, detail=details[s]) for s, model in paired})

    @property
    def is_sampled(self) -> bool:
        """Whether there are more rows than those of the search."""
        return self.rows.size < self._cv.data.dataset.counts.used

    def scores(self, within: Split | None = None) -> list[CandidateScore]:
        """Of each candidate; or on just the splits that validate within another's training side."""
        inside, found = self._held_among((within or self._cv.plan.everything).train), []
        for stage, losses in self._losses.items() if inside.any() else ():
            formula = self._base.with_terms((part.node,) for part in self._whole[stage].parts)
            found += trials(formula, [Strength()], losses.of_splits(inside), stage)
        return found

    def held_loss(self, score: CandidateScore, outer: Split) -> tuple[float, float]:
        """A candidate's loss on the held-out side of an outer split, and the weight there."""
        losses = self._losses[_stage(score)].of_splits(self._held_among(outer.held))
        return float(losses.held.sum()), float(losses.held_weight.sum())

    def held_out(self, score: CandidateScore, plan: Plan, rows: Rows) -> Matrix:
        """The sample's linear predictors, each from the split that holds the row out; else NaN.

        For another plan, whose cells the `rows` then have, the same terms are refitted.
        """
        models = self._models[stage := _stage(score)]
        if plan is not self._cv.plan:
            sides = {s: np.flatnonzero(plan.sides(s)[0][rows.cells]) for s in plan.splits}
            fit = partial(self._refitted, self._whole[stage], score)
            models = {s: fit(side) for s, side in sides.items() if len(side) >= LEAST_ROWS // 2}
        if not models:
            raise FitError("every training fold has too few rows.\nUse more rows.")
        return self._on_held_sides(models, plan).eta(rows)

    def learning_curve(self, score: CandidateScore) -> list[tuple[int, float, float]]:
        """Rows, training loss and held-out loss, as the last split's terms get more of its rows."""
        split, points = self.splits[-1], dict[int, CandidateScore]()
        model = self._models[_stage(score)][split]
        for tiers in range(TIERS, TIERS - FEW_CURVE_POINTS, -1):
            rows = self._side(share := replace(split, tiers=tiers), 0)
            if tiers < TIERS and (len(rows) < LEAST_ROWS or len(rows) in points):
                continue
            try:
                fewer = model if tiers == TIERS else self._refitted(model, score, rows)
            except FitError:
                break
            losses = self._fold_losses({share: fewer})
            (points[len(rows)],) = trials(score.formula, [score.strength], losses)
        return ending_at(score, points)

    def refit(self, score: CandidateScore) -> Fitted:
        """A candidate on all the rows: its terms as `fit` gives them, and then any detail."""
        data, model = self._cv.data, self._whole[_stage(score)]
        settings, family = data.settings.at(Strength()), model.response.family
        if self.chosen_link(score):
            settings = msgspec.structs.replace(settings, family=family.name, **family.parameters)
        n_cells = data.dataset.counts.used * (self.size(score) - 1)
        if n_cells > _MOST_LEVERAGED and settings.se == "auto" and settings.classical_errors:
            is_plain = family.models_classes or not family.is_likelihood or score.has_detail
            settings = msgspec.structs.replace(settings, se="classical" if is_plain else "hc1")
        data = replace(data, settings=settings).profiled(data.request_for(score.formula))
        fitted = fit_prepared(data, score.formula, mixed=False)
        detail = self._detailer.final(model, fitted, data.dataset) if score.has_detail else None
        ceiling = fitted.inputs[fitted.response].high if self.chosen_link(score) else None
        return msgspec.structs.replace(fitted, detail=detail, ceiling=ceiling)

    def size(self, score: CandidateScore) -> int:
        """How many columns a candidate has."""
        return 1 + sum(part.size for part in self._whole[_stage(score)].parts)

    def chosen_link(self, score: CandidateScore) -> str | None:
        """The link of one of its candidates, if that is not the one that it was given."""
        if score.stage is None or self._whole[score.stage].response.shift is None:
            return None
        return self._whole[score.stage].response.family.link.name

    def pairs(self) -> list[tuple[Input, ...]]:
        """Those that the splits found, the most frequent first."""
        kept = (part.inputs for model in self._models[PAIRS].values() for part in model.parts)
        return [pair for pair, _ in Counter(pair for pair in kept if pair[1:]).most_common()]

    @cached_property
    def required(self) -> set[str]:
        """The columns that surely have an effect, which the folds may yet fail to show.

        Some training side may lack the rows that tell of it; and in a pinball loss, one fold's
        wild rows can outweigh all that the others gain.
        """
        cv, model = self._cv, self._whole[ADDITIVE]
        if cv.options.folds.group:  # what one group has alone may be that group's own
            return set()
        sides, parts = [self._side(split, 0) for split in self.splits], list(model.sure)
        if not cv.data.settings.quantile or cv.options.folds.column:
            telling = {part: model.telling_rows(part) for part in parts}
            parts = [part for part in parts if not all(telling[part][s].any() for s in sides)]
        return {name for part in parts for name in column_names(part.inputs[0].node)}

    def fold_losses(self, stage: int, *, all_rows: bool = False) -> FoldLosses:
        """Of a stage. Held-out rows beyond the sample count with `all_rows`."""
        return self._fold_losses(self._models[stage], all_rows=all_rows)

    @cached_property
    def _whole(self) -> list[Grown]:
        """By stage. That of the detail has none yet, but it reads the inputs that detail needs."""
        models = self._grower.agreed(np.arange(self.rows.size))
        if len(self._models) <= DETAIL:
            return models
        parts = dict.fromkeys([*models[PAIRS].parts, *self._detailer.needed])
        return [*models, models[PAIRS].with_parts(sorted(parts, key=lambda p: len(p.inputs)))]

    @cached_property
    def _losses(self) -> dict[int, FoldLosses]:
        """By stage that competes."""
        # Where all the rows give no pair, the search for pairs still counts in the error.
        same = self._whole[ADDITIVE].parts == self._whole[PAIRS].parts
        # Other candidates are judged on all the rows, so these must be too.
        stages = range(PAIRS if same else ADDITIVE, len(self._whole))
        return {stage: self.fold_losses(stage, all_rows=self.is_sampled) for stage in stages}

    def _responses(self, quick: bool) -> list[Response]:
        """The user's own, and then the same under the log link if that is in question."""
        cv, constant, settings = self._cv, self.metric.constant, self._cv.data.settings
        own = Response.of(cv.family, constant, self.rows)
        is_open = cv.options.is_automatic and not (quick or settings.family or settings.link)
        if not (is_open and cv.family.is_least_squares and self.metric.unit == 1):
            return [own]
        (output,) = constant.outputs
        low, _, high = cv.data.profile.spread(output.expression)
        # Where the response varies by a small factor, the two links are the same.
        if not 0 <= low < high / 2:
            return [own]
        family = make_family("tweedie", power=LOG_POWER)
        raw = msgspec.structs.replace(constant, outputs=(Variable(output.expression, 0.0, 1.0),))
        return [own, Response.of(family, raw, self.rows, output.shift)]

    def _held_among(self, folds: Sequence[int]) -> Mask:
        """By split: whether it holds out no other folds than these."""
        return np.array([set(split.held) <= set(folds) for split in self.splits])

    def _side(self, split: Split, side: int) -> Indices:
        return np.flatnonzero(self._cv.plan.sides(split)[side][self.rows.cells])

    def _refitted(self, model: Grown, score: CandidateScore, rows: Indices) -> Grown:
        model = self._grower.refit(model, rows)
        detail = self._detailer.detail(model, rows) if score.has_detail else None
        return replace(model, detail=detail)

    def _bare(self, model: Grown) -> BareModel:
        design, shift = self._parts.design(model.parts, model.response), model.response.shift
        known = self.rows.indices, model.readable_eta
        return BareModel(design, model.coef, model.detail, model.ceiling, shift, known)

    def _on_held_sides(self, models: Mapping[Split, Grown], plan: Plan) -> FoldModels:
        flat = [self._bare(model).held_within(plan.bounds(s)) for s, model in models.items()]
        return FoldModels(flat, [plan.cells(split.held) for split in models])

    def _fold_losses(self, models: Mapping[Split, Grown], *, all_rows: bool = False) -> FoldLosses:
        plan, metric = self._cv.plan, self.metric
        on_held = self._on_held_sides(models, plan)
        by_cell = on_held.totals(plan, metric, None if all_rows else self.rows)
        held = np.array([by_cell[cells].sum(axis=0) for cells in on_held.cells])
        on_own = (FoldModels([self._bare(m)], plan.sides(s)[:1]) for s, m in models.items())
        train = np.array([each.totals(plan, metric, self.rows).sum(axis=0) for each in on_own])
        df = np.array([[m.effective_df + (m.detail is not None)] for m in models.values()])
        return FoldLosses(train[:, :1], held[:, :1], df, train[:, 1], held[:, 1], held[:, 2])


def _stage(score: CandidateScore) -> int:
    assert score.stage is not None
    return score.stage
