"""The search on one training side: the additive model, its link, and rounds of pairs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import mode
from typing import Any

import numpy as np

from leastwise.design.detail import Detail
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.sandwich import row_variances
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.penalties.monotone import Monotone
from leastwise.penalties.penalty import Penalty
from leastwise.selection.automatic.pairs import PairScreen
from leastwise.selection.automatic.parts import Part, Parts, monotone_of, side_by_side
from leastwise.selection.automatic.pruning import pruned
from leastwise.selection.scoring.models import BareModel
from leastwise.solvers.core.frame import Frame, mixing_of
from leastwise.solvers.core.loop import Fit, Precision, minimise
from leastwise.solvers.core.loss import RowsLoss
from leastwise.solvers.core.setup import FIRST_STRENGTH
from leastwise.solvers.core.stages import ROUGH, fit_other_loss
from leastwise.summary.batches import Batch, HeldBatch

# Pairs are added up to this many coefficients, or so many more than the inputs' own.
_MOST_COEFFICIENTS, _LEAST_ROOM = 900, 200
_LOG_ADVANTAGE = 0.005  # the share of the squared error that the log link must save
_CLEAR_LINK = 2.0  # standard errors
_AGREEING = 0.3  # the share of the sides that must have kept a pair
# A strength's own standard error is about 1.4 in these units.
_TUNED = replace(ROUGH, decrement=3.0, strengths=1.0)
_FIXED = replace(_TUNED, most_retunings=0, reuses=0)
_JUDGED_ROWS, _LEAST_ROWS = 4_000, 3
_ABSENT_CLASS = 1e-3  # a penalty that keeps the intercept of a class without rows finite

# By term, and under "" for the intercept: its coordinates and strengths, to start other fits from.
Starts = dict[str, tuple[Matrix, Vector]]


@dataclass(frozen=True, slots=True, eq=False)
class Response:
    """The sample's Y as a family sees it."""

    family: Family
    y: Matrix
    offset: Matrix | None
    # If it stands in for least squares: what that takes off Y.
    shift: float | None = None

    def by_output(self) -> list["Response"]:
        """One for each of several quantiles; else just itself."""
        if len(self.family.output_suffixes) == 1:
            return [self]
        offset = None if self.offset is None else self.offset[:, :1]
        each = range(len(self.family.output_suffixes))
        return [Response(self.family.of_output(k), self.y[:, :1], offset) for k in each]


@dataclass(frozen=True, slots=True, eq=False)
class Grown:
    """A model of the search. The coefficients of a part that is not `kept` are 0."""

    response: Response
    parts: tuple[Part, ...]
    x: Any  # over the whole sample
    coef: Matrix
    kept: tuple[Part, ...]
    effective_df: float
    ceiling: float  # of the linear predictor
    starts: Starts
    detail: Detail | None = None

    def readable_eta(self) -> Matrix:
        """Over the whole sample, without the detail or the ceiling."""
        eta, offset = self.x @ self.coef, self.response.offset
        return np.asarray(eta if offset is None else eta + offset)

    def by_part(self) -> dict[Part, Matrix]:
        """The coefficients of each."""
        ends = np.cumsum([part.size for part in self.parts])
        return dict(zip(self.parts, np.split(self.coef[1:], ends), strict=False))

    def bare(self, constant: Encoder) -> BareModel:
        """For rows beyond the sample. `constant` is of the intercept, and any offset."""
        terms = [part.term(coef) for part, coef in self.by_part().items() if coef.any()]
        whole = [(constant, self.coef[:1]), *terms]
        return BareModel(whole, self.detail, self.ceiling, self.response.shift)

    def pruned(self, fit: Fit) -> "Grown":
        """Without the parts that its fit gives no evidence for."""
        kept, coef, effective_df = pruned(fit, self.parts)
        return replace(self, kept=kept, coef=coef, effective_df=effective_df)


@dataclass(slots=True, eq=False)
class _Output:
    """The search for one linear predictor, or for all those of classes."""

    responses: list[Response]  # the links that are still in question
    models: list[Grown] = field(default_factory=list)  # with pairs, one for each side so far


class Grower:
    """Grows models on any rows of one sample."""

    def __init__(
        self,
        parts: Parts,
        own: Sequence[Part],
        responses: Sequence[Response],
        rounds: int,
        directions: Mapping[str, int],
    ) -> None:
        """A second response is the first under the log link."""
        self._parts, self._own, self._responses = parts, tuple(own), responses
        self._rounds, self._directions = rounds, directions
        self._additive = side_by_side(own, parts.rows.size)
        # Only the start of Newton's method is carried from one side to the next, not its end.
        self._first_points: dict[Response, Matrix] = {}
        each = responses[0].by_output()
        self._outputs = [_Output([r]) for r in each] if each[1:] else [_Output(list(responses))]

    def grow(self, rows: Indices) -> list[Grown]:
        """The additive model, and then the model with pairs, which may have none."""
        if len(rows) < _LEAST_ROWS:
            raise FitError("a training fold has too few rows.\nUse fewer folds, or more rows.")
        return self._by_stage([self._grow(output, rows) for output in self._outputs])

    def agreed(self, rows: Indices) -> list[Grown]:
        """As `grow`, but with the link and the pairs that the searches so far agree on."""
        return self._by_stage([self._agreed(output, rows) for output in self._outputs])

    def refit(self, model: Grown, rows: Indices) -> Grown:
        """The same terms, at the same strengths, on other rows."""
        responses = model.response.by_output()
        each = [self._fit(r, model.kept, rows, model.starts, _FIXED)[0] for r in responses]
        return self._joined(model.response, each) if each[1:] else each[0]

    def _grow(self, output: _Output, rows: Indices) -> list[Grown]:
        model, fit = self._best_link(output, rows)
        additive, screen = model.pruned(fit), PairScreen(self._parts, model.by_part(), rows)
        parts, y = additive.kept, model.response.y[rows]
        for _ in range(self._rounds):
            eta = np.minimum(model.readable_eta()[rows], model.ceiling)
            if not (added := screen.next_pairs(fit, eta, y, self._room(parts, fit))):
                break
            parts, starts = self._with_own((*parts, *added)), additive.starts | model.starts
            model, fit = self._fit(model.response, parts, rows, starts, variances=added)
        paired = additive if parts is additive.kept else model.pruned(fit)
        output.models.append(replace(paired, starts=additive.starts | model.starts))
        return [additive, output.models[-1]]

    def _agreed(self, output: _Output, rows: Indices) -> list[Grown]:
        response = mode(model.response for model in reversed(output.models))
        models = [model for model in output.models if model.response is response]
        starts = {name: start for model in models for name, start in model.starts.items()}
        model, fit = self._fit(response, self._own, rows, starts)
        additive = model.pruned(fit)
        votes = Counter(part for each in reversed(models) for part in each.kept if part.inputs[1:])
        room, pairs = self._room(additive.kept, fit), []
        for part, count in votes.most_common():
            if count >= _AGREEING * len(models) and part.size <= room:
                pairs.append(part)
                room -= part.size
        if not pairs:
            return [additive, additive]
        parts = self._with_own((*additive.kept, *pairs))
        model, fit = self._fit(response, parts, rows, additive.starts | starts)
        return [additive, model.pruned(fit)]

    def _best_link(self, output: _Output, rows: Indices) -> tuple[Grown, Fit]:
        """The additive model. A link that wins beyond doubt is not challenged on later sides."""
        best = self._fit(output.responses[0], self._own, rows, None)
        for response in output.responses[1:]:
            try:
                other = self._fit(response, self._own, rows, None)
            except FitError:
                continue
            errors = [self._left_out_errors(*each, rows) for each in (best, other)]
            saved = errors[0] * (1 - _LOG_ADVANTAGE) - errors[1]
            best = other if saved.sum() > 0 else best
            if abs(saved.sum()) > _CLEAR_LINK * saved.std() * len(saved) ** 0.5:
                output.responses = [best[0].response]
        return best

    def _with_own(self, parts: Sequence[Part]) -> tuple[Part, ...]:
        """With the own effect of each of their inputs, before the pairs."""
        inputs = {found for part in parts for found in part.inputs}
        own = (part for part in self._own if part.inputs[0] in inputs)
        return (*own, *(part for part in parts if part.inputs[1:]))

    def _by_stage(self, by_output: Sequence[list[Grown]]) -> list[Grown]:
        if len(by_output) == 1:
            return by_output[0]
        return [self._joined(self._responses[0], each) for each in zip(*by_output, strict=True)]

    def _joined(self, response: Response, models: Sequence[Grown]) -> Grown:
        """One model of several quantiles, with the parts that any of them has kept."""
        kept = tuple(dict.fromkeys(part for model in models for part in model.kept))
        x, _ = side_by_side(kept, self._parts.rows.size)
        coef = np.zeros((x.shape[1], len(models)))
        for column, model in zip(coef.T, models, strict=True):
            own = {part: each[:, 0] for part, each in model.by_part().items()}
            column[:] = np.hstack([model.coef[0], *(own.get(p, np.zeros(p.size)) for p in kept)])
        df = sum(model.effective_df for model in models)
        return Grown(response, kept, x, coef, kept, df, np.inf, models[0].starts)

    def _fit(
        self,
        response: Response,
        parts: tuple[Part, ...],
        rows: Indices,
        starts: Starts | None,
        precision: Precision = _TUNED,
        variances: Mapping[Part, float] | None = None,
    ) -> tuple[Grown, Fit]:
        """New parts have no `starts`, and begin with the `variances` of their screening."""
        additive, family = parts is self._own, response.family
        x, penalties = self._additive if additive else side_by_side(parts, self._parts.rows.size)
        whole = Batch(DesignMatrix(x), response.y, self._parts.rows.weights, response.offset)
        batch, weights = whole.take(rows), self._parts.weights[rows]
        means = weights @ batch.y / weights.sum()
        if family.orders_classes and not means.all():
            batch = _with_absent_classes(batch, means == 0, weights)
        if family.models_classes:
            means = np.maximum(means, 0.5 / len(rows))
        mixing = mixing_of(family, family.n_predictors(len(means)))
        frame = Frame(x.shape[1], np.zeros(1, np.intp), mixing, penalties)
        unit = family.link.unit(float(means[-1])) or 1.0
        loss = RowsLoss(HeldBatch(batch), family, frame, unit, len(rows))
        curvature = family.typical_curvature(means) if family.is_likelihood else 1.0
        n_strengths = sum(penalty.n_strengths for penalty in penalties)
        strengths = np.full(n_strengths, FIRST_STRENGTH * curvature * weights.mean())
        expected = {part.penalties[0].term.name: v for part, v in (variances or {}).items()}
        for term, at in zip(frame.terms, frame.strengths, strict=True):
            if term.term.name in expected:
                strengths[at] /= FIRST_STRENGTH * expected[term.term.name]
        ridge = np.full(frame.n_joint * family.models_classes, _ABSENT_CLASS * weights.mean())
        penalty = Penalty(ridge, frame.tuned_blocks, strengths)
        if (monotone := monotone_of(parts, self._directions)).has_inequalities:
            penalty = replace(penalty, violations=partial(_violations, monotone, frame))
        if family.is_likelihood:
            start = self._first_points.get(response) if starts is None else None
            start = _null_point(family, frame, batch, means) if start is None else start
            for name, at, own in _places(frame):
                if starts and name in starts:
                    start[at], strengths[own] = starts[name]
            precision = replace(precision, move=np.inf) if family.is_least_squares else precision
            fit = minimise(loss, penalty, start, precision)
        else:
            fit = fit_other_loss(loss, penalty, ROUGH)
        if fit.last_step is None:
            raise FitError("a training fold has no single fit.\nUse fewer folds, or more rows.")
        if additive and not family.is_least_squares:
            self._first_points.setdefault(response, fit.point)
        # A product of many effects can run far beyond any response that was seen.
        ceiling = np.inf if response.shift is None else float(np.log(batch.y.max()))
        coef, tuned = frame.coefficients(fit.point), fit.penalty.strengths
        ends = {name: (fit.point[at], tuned[own]) for name, at, own in _places(frame)}
        return Grown(response, parts, x, coef, parts, fit.step.effective_df, ceiling, ends), fit

    def _left_out_errors(self, model: Grown, fit: Fit, rows: Indices) -> Vector:
        """The squared error of each row's mean if one Newton step takes the row out of the fit."""
        rows, family = rows[:: -(-len(rows) // _JUDGED_ROWS)], model.response.family
        y, weights = model.response.y[rows], self._parts.weights[rows]
        eta = (model.x @ model.coef)[rows]
        found = family.derivatives(eta, y)
        root = fit.loss.row_root(fit.step.factor)
        spread = weights * row_variances(DesignMatrix(model.x[rows]), root)
        free = np.maximum(1 - spread * found.curvature[:, 0], np.finfo(float).eps)
        eta = np.minimum(eta - (spread / free)[:, None] * found.residuals, model.ceiling)
        return np.asarray(weights * np.square(y - family.mean(eta))[:, 0])

    def _room(self, parts: Sequence[Part], fit: Fit) -> int:
        """How many columns further pairs may have."""
        n_joint = fit.loss.frame.n_joint
        n_own = sum(part.size for part in self._own) * n_joint
        room: int = max(_MOST_COEFFICIENTS - n_own, _LEAST_ROOM) // n_joint
        return room - sum(part.size for part in parts if part.inputs[1:])


def _with_absent_classes(batch: Batch, absent: Mask, weights: Vector) -> Batch:
    """With half a row of each, which keeps the thresholds about it apart."""
    first = batch.take(np.zeros(absent.sum(), np.intp))
    halves = np.full(absent.sum(), weights.mean() / 2)
    added = replace(first, y=np.eye(len(absent))[absent], weights=halves)
    return Batch.joined([replace(batch, weights=weights), added])


@np.errstate(all="ignore")
def _null_point(family: Family, frame: Frame, batch: Batch, means: Vector) -> Matrix:
    coef = np.zeros((frame.n_columns, len(frame.mixing)))
    coef[0] = family.start(means) - (0 if batch.offset is None else batch.offset.mean())
    if not np.isfinite(coef[0]).all():
        raise FitError("a training fold has no finite fit.\nUse fewer folds, or more rows.")
    return frame.point_of(coef)


def _violations(monotone: Monotone, frame: Frame, point: Vector) -> Matrix:
    return frame.by_coordinate(monotone.violations(frame.coefficients(point[:, None])[:, 0]))


def _places(frame: Frame) -> list[tuple[str, slice, slice]]:
    """Each term's name in `Starts`, its coordinates and its strengths."""
    names = (penalty.term.name for penalty in frame.terms)
    terms = zip(names, frame.coordinates, frame.strengths, strict=True)
    return [("", slice(frame.n_joint), slice(0)), *terms]
