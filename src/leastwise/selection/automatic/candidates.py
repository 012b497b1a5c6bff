"""The automatic model's candidates. Each is scored by a whole search within every split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import msgspec
import numpy as np

from leastwise.design.detail import Detail
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families import make_family
from leastwise.families.family import Family
from leastwise.fitting.fit import fit_prepared
from leastwise.fitting.problem import directions_of
from leastwise.formula.syntax import column_names, label
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.selection.assign import TIERS
from leastwise.selection.automatic.detailing import Detailer
from leastwise.selection.automatic.grow import Grower, Grown, Response
from leastwise.selection.automatic.inputs import Input
from leastwise.selection.automatic.parts import Effects, Part, Parts, has_support
from leastwise.selection.automatic.scope import LEAST_ROWS, Scope
from leastwise.selection.detail import search as detail_search
from leastwise.selection.plan import Bounds, Plan, Split
from leastwise.selection.scoring.scores import CandidateScore, FoldLosses, trials
from leastwise.selection.search import CrossValidation
from leastwise.settings import Strength
from leastwise.summary.sums import Sums

# With the log link, the variance is the mean to this power. Near 1 it serves the squared error.
LOG_POWER = 1.1
ADDITIVE, PAIRS, DETAIL = range(3)  # the stages of the search
_CURVE_POINTS, _DETAILED_ROWS = 4, 200
_CHUNK_ROWS = 32_768
# With more cells than this in X, leverages cost more than the search and change the bands little.
_MOST_LEVERAGED = 1_000_000


@dataclass(frozen=True, slots=True, eq=False)
class _Score(CandidateScore):
    """One of an `AutomaticSearch`. Another search may have a candidate with the same formula."""

    stage: int


def _stage(score: CandidateScore) -> int:
    assert isinstance(score, _Score)
    return score.stage


def has_detail(score: CandidateScore) -> bool:
    """Whether a candidate is the automatic model with its detail."""
    return isinstance(score, _Score) and score.stage == DETAIL


class AutomaticSearch:
    """The additive model, that with pairs and that with detail, on a bounded sample of the rows."""

    def __init__(
        self, cv: CrossValidation, base: Formula, scope: Scope, rows: Rows, *, chooses_link: bool
    ) -> None:
        """`base` has the response and any offset, and `rows` are a sample with their cells."""
        self._cv, self._base, self.rows, plan = cv, base, rows, cv.plan
        self.design = cv.data.design(base)
        self._encoder = Encoder(self.design)
        self._y = self._encoder.responses(rows)
        parts = Parts(cv.data, rows)
        own, self.left_out = _distinct([parts.own(found, scope.knots) for found in scope.inputs])
        thin = [part.inputs[0] for part in own if not has_support(part)]
        self.left_out |= {n: "too few rows" for found in thin for n in column_names(found.node)}
        if not (own := [part for part in own if part.inputs[0] not in thin]):
            raise FitError("no input varies in enough rows.\nUse more rows.")
        self.inputs = [part.inputs[0] for part in own]
        directions = directions_of(cv.data.settings, cv.family)
        self._grower = Grower(parts, own, self._responses(chooses_link), scope.rounds, directions)
        self._weights = parts.weights
        splits = plan.splits if len(plan.outer) == 1 else plan.outer
        self.splits = splits[-(scope.most_splits or len(splits)) :]
        self._by_side = {
            train: self._grower.grow(self._side(Split(train, ()), 0))
            for train in dict.fromkeys(split.train for split in self.splits)
        }
        self._models = {split: [*self._by_side[split.train]] for split in self.splits}
        self._recipe: detail_search.Recipe | None = None
        if scope.detail and detail_search.takes_detail(cv.family, bool(base.offsets)):
            self._detailer = Detailer(parts, own, directions)
            self._add_detail()

    def _add_detail(self) -> None:
        """Gives each split a third model, if a first trial shows promise."""
        held = {split: self._side(split, 1) for split in self.splits}
        sides = {train: self._side(Split(train, ()), 0) for train in self._by_side}
        least = min(map(len, sides.values()))
        if len(self._detailer.own) < 2 or self.rows.size < _DETAILED_ROWS or least < LEAST_ROWS:
            return
        found = detail_search.validated_detail(
            held, lambda train: self._detailer.side(self._by_side[train][PAIRS], sides[train])
        )
        if found is not None:
            self._recipe, details = found
            for split, models in self._models.items():
                models.append(replace(models[PAIRS], detail=details[split]))

    @property
    def is_sampled(self) -> bool:
        """Whether there are more rows than those of the search."""
        return self.rows.size < self._cv.data.dataset.counts.used

    @cached_property
    def _whole(self) -> list[Grown]:
        """By stage. That of the detail has none yet, but it reads the inputs that detail needs."""
        models = self._grower.agreed(np.arange(self.rows.size))
        if self._recipe is None:
            return models
        paired, needed = models[PAIRS], self._detailer.needed(self._recipe)
        kept = sorted(dict.fromkeys([*paired.kept, *needed]), key=lambda part: len(part.inputs))
        return [*models, replace(paired, kept=tuple(kept))]

    @cached_property
    def _losses(self) -> dict[int, FoldLosses]:
        """By stage that competes."""
        # Where all the rows give no pair, the search for pairs still counts in the error.
        same = self._whole[ADDITIVE].kept == self._whole[PAIRS].kept
        # Other candidates are judged on all the rows, so these must be too.
        stages = range(PAIRS if same else ADDITIVE, len(self._whole))
        return {stage: self.fold_losses(stage, all_rows=self.is_sampled) for stage in stages}

    def pairs(self) -> list[tuple[Input, ...]]:
        """Those that the splits found, the most frequent first."""
        kept = (part.inputs for models in self._by_side.values() for part in models[PAIRS].kept)
        return [pair for pair, _ in Counter(pair for pair in kept if pair[1:]).most_common()]

    def has(self, score: CandidateScore) -> bool:
        """Whether a candidate is one of this search's."""
        return isinstance(score, _Score)

    def changes_link(self, score: CandidateScore) -> bool:
        """Whether a candidate is one of this search's, and has the log link by its choice."""
        return self.has(score) and self.model(score).response.shift is not None

    def scores(self, chosen: Mask | None = None) -> list[CandidateScore]:
        """Of each candidate, on all the splits or on some."""
        found: list[CandidateScore] = []
        for stage, losses in self._losses.items():
            formula = self._formula(self._whole[stage])
            (score,) = trials(
                formula, [Strength()], losses if chosen is None else losses.of_splits(chosen)
            )
            same = {field.name: getattr(score, field.name) for field in fields(score)}
            found.append(_Score(**same, stage=stage))
        return found

    def scores_within(self, outer: Split) -> list[CandidateScore]:
        """On the splits that validate within the training side of another, if there are any."""
        inside = np.array([set(split.held) <= set(outer.train) for split in self.splits])
        return self.scores(inside) if inside.any() else []

    def held_loss(self, score: CandidateScore, outer: Split) -> tuple[float, float]:
        """A candidate's loss on the held-out side of an outer split, and the weight there."""
        inside = np.array([set(split.held) <= set(outer.held) for split in self.splits])
        losses = self._losses[_stage(score)].of_splits(inside)
        return float(losses.held.sum()), float(losses.held_weight.sum())

    def model(self, score: CandidateScore) -> Grown:
        """A candidate as the search on all the sample's rows found it."""
        return self._whole[_stage(score)]

    def refit(self, score: CandidateScore) -> Fitted:
        """A candidate on all the rows: its terms as `fit` gives them, and then any detail."""
        data, model = self._cv.data, self.model(score)
        settings, family = data.settings.at(Strength()), model.response.family
        if family is not self._cv.family:
            settings = msgspec.structs.replace(settings, family=family.name, **family.parameters)
        n_cells = data.dataset.counts.used * sum(part.size for part in model.kept)
        if n_cells > _MOST_LEVERAGED and settings.se == "auto" and settings.classical_errors:
            is_plain = family.models_classes or not family.is_likelihood or has_detail(score)
            settings = msgspec.structs.replace(settings, se="classical" if is_plain else "hc1")
        data = replace(data, settings=settings).profiled(data.request_for(score.formula))
        fitted = fit_prepared(data, score.formula, mixed=False)
        if has_detail(score):
            assert self._recipe is not None
            detail = self._detailer.final(self._recipe, model, fitted, data.dataset)
            fitted = msgspec.structs.replace(fitted, detail=detail)
        if family is self._cv.family:
            return fitted
        return msgspec.structs.replace(fitted, ceiling=fitted.inputs[fitted.response].high)

    def held_out(self, score: CandidateScore) -> Matrix:
        """The sample's linear predictors, each from the split that held the row out; else NaN."""
        eta = np.full((self.rows.size, self.model(score).coef.shape[1]), np.nan)
        for split, models in self._models.items():
            held = self._side(split, 1)
            eta[held] = self._eta(models[_stage(score)], held, self._cv.plan.bounds(split))
        return eta

    def held_out_by(self, score: CandidateScore, plan: Plan, cells: Indices) -> Matrix:
        """As `held_out`, from the same terms refitted to another plan's splits of the sample."""
        eta = np.full((self.rows.size, self.model(score).coef.shape[1]), np.nan)
        for split in plan.splits:
            train, held = (np.flatnonzero(side[cells]) for side in plan.sides(split))
            if len(train) >= LEAST_ROWS // 2:
                model = self._refitted(self.model(score), train, has_detail(score))
                eta[held] = self._eta(model, held, plan.bounds(split))
        return eta

    def learning_curve(self, score: CandidateScore) -> list[tuple[int, float, float]]:
        """Rows, training loss and held-out loss, as the last split's terms get more of its rows.

        One split gives the curves their shape, and all the splits their height.
        """
        split = self.splits[-1]
        model, held = self._models[split][_stage(score)], self._side(split, 1)
        points: dict[int, tuple[float, float]] = {}
        for tiers in range(TIERS, TIERS - _CURVE_POINTS, -1):
            rows = self._side(replace(split, tiers=tiers), 0)
            if tiers < TIERS and (len(rows) < LEAST_ROWS or len(rows) in points):
                continue
            try:
                fewer = model if tiers == TIERS else self._refitted(model, rows, has_detail(score))
            except FitError:
                break
            train = self._loss(rows, self._eta(fewer, rows, {}))
            error = self._loss(held, self._eta(fewer, held, self._cv.plan.bounds(split)))
            weights = [float(self._weights[side].sum()) for side in (rows, held)]
            points[len(rows)] = train / weights[0], error / weights[1]
        train, error = points[max(points)]
        by_train, by_held = score.train / (train or 1), score.loss / (error or 1)
        return [(n, a * by_train, b * by_held) for n, (a, b) in sorted(points.items())]

    def _responses(self, chooses_link: bool) -> list[Response]:
        family, outputs = self._cv.family, self.design.outputs
        responses = [Response(family, self._y, self._encoder.offset(self.rows))]
        if (
            chooses_link
            and family.is_least_squares
            and outputs[0].scale == 1
            and not self._base.offsets
        ):
            low, _, high = self._cv.data.profile.spread(outputs[0].expression)
            # Where the response varies by a small factor, the two links are the same.
            if 0 <= low < high / 2:
                log = make_family("tweedie", power=LOG_POWER)
                y = self.rows.values(outputs[0].expression)[:, None]
                responses.append(Response(log, y, None, outputs[0].shift))
        return responses

    def _formula(self, model: Grown) -> Formula:
        return self._base.with_terms((part.node,) for part in model.kept)

    def _side(self, split: Split, side: int) -> Indices:
        return np.flatnonzero(self._cv.plan.sides(split)[side][self.rows.cells])

    def _refitted(self, model: Grown, rows: Indices, with_detail: bool) -> Grown:
        model = self._grower.refit(model, rows)
        if not with_detail or self._recipe is None:
            return model
        return replace(model, detail=self._recipe.detail(self._detailer.side(model, rows)))

    def _eta(self, model: Grown, rows: Indices, bounds: Bounds) -> Matrix:
        """For some rows of the sample, as the family that judges the search has them."""
        scored = _Scored.of(model, bounds)
        if bounds:
            return scored.eta(self._encoder, self.rows.at(rows))
        return scored.finished(model.readable_eta()[rows], self.rows.at(rows))

    def _loss(self, rows: Indices, eta: Matrix) -> float:
        return float(self._weights[rows] @ row_losses(self._cv.family, eta, self._y[rows]))

    def fold_losses(self, stage: int, *, all_rows: bool = False) -> FoldLosses:
        """Of a stage. Held-out rows beyond the sample count with `all_rows`."""
        models, plan = [self._models[split][stage] for split in self.splits], self._cv.plan
        table = np.zeros((len(models), 6))
        for row, model, split in zip(table, models, self.splits, strict=True):
            train, held = self._side(split, 0), self._side(split, 1)
            row[0] = self._loss(train, self._eta(model, train, {}))
            row[2:4] = model.effective_df + (stage == DETAIL), self._weights[train].sum()
            if not all_rows:
                loss = self._loss(held, self._eta(model, held, plan.bounds(split)))
                row[[1, 4, 5]] = loss, self._weights[held].sum(), len(held)
        if all_rows:
            each = zip(models, self.splits, strict=True)
            scored = [_Scored.of(model, plan.bounds(split)) for model, split in each]
            masks = [plan.sides(split)[1] for split in self.splits]
            step = partial(_held_totals, self._cv.family, self._encoder, scored, masks)
            rows = plan.rows(np.logical_or.reduce(masks))
            table[:, [1, 4, 5]] = rows.reduce(step, _CHUNK_ROWS, "Validating").parts[0]
        return FoldLosses(table[:, :1], table[:, 1:2], table[:, 2:3], *table[:, 3:].T)


@dataclass(frozen=True, slots=True, eq=False)
class _Scored:
    """A model of the search, for rows beyond the sample."""

    effects: Effects
    detail: Detail | None
    ceiling: float
    shift: float | None

    @classmethod
    def of(cls, model: Grown, bounds: Bounds) -> "_Scored":
        effects = Effects(model.parts, model.coef, bounds)
        return cls(effects, model.detail, model.ceiling, model.response.shift)

    def eta(self, encoder: Encoder, rows: Rows) -> Matrix:
        eta, offset = self.effects.eta(rows), encoder.offset(rows)
        return self.finished(eta if offset is None else eta + offset, rows)

    def finished(self, eta: Matrix, rows: Rows) -> Matrix:
        """From the linear predictors of the terms to those of the family that judges the search."""
        eta = np.minimum(self.detail.added_to(eta, rows) if self.detail else eta, self.ceiling)
        return eta if self.shift is None else np.exp(eta) - self.shift


def row_losses(family: Family, eta: Matrix, y: Matrix) -> Vector:
    """As `select` counts them, for one response."""
    return family.loss_factor * family.losses(eta, y)


def _held_totals(
    family: Family, encoder: Encoder, models: list[_Scored], masks: list[Mask], rows: Rows
) -> Sums:
    totals = []
    for model, mask in zip(models, masks, strict=True):
        held = rows.take(mask[rows.cells])
        weights = held.weights_or_ones
        losses = row_losses(family, model.eta(encoder, held), encoder.responses(held))
        totals.append([weights @ losses, weights.sum(), held.size])
    return Sums((np.array(totals),))


def _distinct(parts: Sequence[Part]) -> tuple[list[Part], dict[str, str]]:
    """Without the inputs that only restate an earlier one; and their columns, with the reason."""
    first: dict[bytes, Part] = {}
    repeats, probe = {}, np.random.default_rng(0).standard_normal(parts[0].x.shape[0])
    for part in parts:
        # The products with a random vector tell columns apart, in whatever order they come.
        key = np.sort(np.round(part.x.T @ probe, 6) + 0.0).tobytes()
        if first.setdefault(key, part) is not part:
            name = next(column_names(part.inputs[0].node))
            repeats[name] = f"the same as {label(first[key].inputs[0].node)}"
    used = {name for part in first.values() for name in column_names(part.inputs[0].node)}
    return list(first.values()), {n: reason for n, reason in repeats.items() if n not in used}
