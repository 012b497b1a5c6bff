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
from leastwise.selection.automatic.inputs import Input
from leastwise.selection.automatic.pairs import Pair, promising_pairs
from leastwise.selection.automatic.parts import Part, Parts, has_support, monotone_of, side_by_side
from leastwise.selection.automatic.pruning import needless
from leastwise.selection.scoring.models import BareModel
from leastwise.solvers.core.frame import Frame, mixing_of
from leastwise.solvers.core.inner import minimum, obeying
from leastwise.solvers.core.loop import Fit, Precision, minimise
from leastwise.solvers.core.loss import RowsLoss
from leastwise.solvers.core.setup import FIRST_STRENGTH
from leastwise.solvers.core.stages import ROUGH, fit_other_loss
from leastwise.summary.batches import Batch, HeldBatch

_PAIRS_PER_ROUND = 8
_MOST_PAIRED_INPUTS, _MOST_PAIRED_LEVELS = 32, 30
# Pairs are added up to this many coefficients, or so many more than the inputs' own.
_MOST_COEFFICIENTS, _LEAST_ROOM = 900, 200
_LOG_ADVANTAGE = 0.005  # the share of the squared error that the log link must save
_CLEAR_LINK = 2.0  # standard errors
_AGREEING = 0.3  # the share of the sides that must have kept a pair
# A strength's own standard error is about 1.4 in these units.
_TUNED = replace(ROUGH, decrement=3.0, strengths=1.0)
_FIXED = replace(_TUNED, most_retunings=0, reuses=0)
_JUDGED_ROWS, _LEAST_ROWS = 4_000, 3
_GONE = 1e15  # a factor on a strength that leaves nothing of its term
_ABSENT_CLASS = 1e-3  # a penalty that keeps the intercept of a class without rows finite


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
    # By term, and under "" for the intercept: its coordinates and strengths, to start others from.
    found: dict[str, tuple[Matrix, Vector]]
    fit: Fit | None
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
        terms = [(constant, self.coef[:1])]
        for part, coef in self.by_part().items():
            if coef.any():
                terms.append(
                    (part.encoder, np.zeros((len(part.encoder.design.columns), len(coef.T))))
                )
                terms[-1][1][part.columns] = coef
        return BareModel(terms, self.detail, self.ceiling, self.response.shift)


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
        self._starts: dict[Response, Matrix] = {}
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
        each = [self._fit(r, model.kept, rows, model, _FIXED) for r in model.response.by_output()]
        return self._joined(model.response, each) if each[1:] else each[0]

    def _grow(self, output: _Output, rows: Indices) -> list[Grown]:
        model = self._best_link(output, rows)
        additive, known = _pruned(model), set[Pair]()
        margins = {i: self._parts.margin(i)[:, rows] for i in self._paired(model)}
        first, parts = model, additive.kept
        for _ in range(self._rounds if len(margins) > 1 else 0):
            added = self._new_pairs(model, parts, margins, rows, known)
            if not added:
                break
            parts = self._with_own((*parts, *added))
            near = replace(model, found=first.found | model.found)
            model = self._fit(model.response, parts, rows, near, variances=added)
        paired = additive if model is first else _pruned(model)
        output.models.append(replace(paired, found=first.found | model.found))
        return [additive, output.models[-1]]

    def _agreed(self, output: _Output, rows: Indices) -> list[Grown]:
        response = mode(model.response for model in reversed(output.models))
        models = [model for model in output.models if model.response is response]
        near = replace(models[-1], found={k: v for m in models for k, v in m.found.items()})
        first = self._fit(response, self._own, rows, near)
        additive = _pruned(first)
        votes = Counter(
            part for model in reversed(models) for part in model.kept if part.inputs[1:]
        )
        room, pairs = self._room(additive.kept, _loss(first).frame), []
        for part, count in votes.most_common():
            if count >= _AGREEING * len(models) and part.size <= room:
                pairs.append(part)
                room -= part.size
        if not pairs:
            return [additive, additive]
        parts = self._with_own((*additive.kept, *pairs))
        near = replace(near, found=first.found | near.found)
        return [additive, _pruned(self._fit(response, parts, rows, near))]

    def _best_link(self, output: _Output, rows: Indices) -> Grown:
        """The additive model. A link that wins beyond doubt is not challenged on later sides."""
        model = self._fit(output.responses[0], self._own, rows, None)
        for response in output.responses[1:]:
            try:
                other = self._fit(response, self._own, rows, None)
            except FitError:
                continue
            errors = [self._left_out_errors(m, rows) for m in (model, other)]
            saved = errors[0] * (1 - _LOG_ADVANTAGE) - errors[1]
            model = other if saved.sum() > 0 else model
            if abs(saved.sum()) > _CLEAR_LINK * saved.std() * len(saved) ** 0.5:
                output.responses = [model.response]
        return model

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
        return Grown(response, kept, x, coef, kept, df, np.inf, models[0].found, None)

    def _fit(
        self,
        response: Response,
        parts: tuple[Part, ...],
        rows: Indices,
        near: Grown | None,
        precision: Precision = _TUNED,
        variances: Mapping[Part, float] | None = None,
    ) -> Grown:
        """It starts from `near`, and for new parts from the `variances` of their screening."""
        additive, family = parts is self._own, response.family
        x, penalties = self._additive if additive else side_by_side(parts, self._parts.rows.size)
        batch = self._batch(response, x, rows)
        weights = self._parts.weights[rows]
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
        strengths = np.full(
            sum(p.n_strengths for p in penalties), FIRST_STRENGTH * curvature * weights.mean()
        )
        expected = {part.penalties[0].term.name: v for part, v in (variances or {}).items()}
        for term, at in zip(frame.terms, frame.strengths, strict=True):
            if term.term.name in expected:
                strengths[at] /= FIRST_STRENGTH * expected[term.term.name]
        ridge = np.full(frame.n_joint * family.models_classes, _ABSENT_CLASS * weights.mean())
        penalty = Penalty(ridge, frame.tuned_blocks, strengths)
        if (monotone := monotone_of(parts, self._directions)).has_inequalities:
            penalty = replace(penalty, violations=partial(_violations, monotone, frame))
        if family.is_likelihood:
            start = self._start(response, frame, batch, means, near is None)
            if near is not None:
                _carry_over(near, frame, start, strengths)
            precision = replace(precision, move=np.inf) if family.is_least_squares else precision
            fit = minimise(loss, penalty, start, precision)
        else:
            fit = fit_other_loss(loss, penalty, ROUGH)
        if fit.last_step is None:
            raise FitError("a training fold has no single fit.\nUse fewer folds, or more rows.")
        if additive:
            self._starts.setdefault(response, fit.point)
        # A product of many effects can run far beyond any response that was seen.
        ceiling = np.inf if response.shift is None else float(np.log(batch.y.max()))
        coef, found = frame.coefficients(fit.point), _by_term(frame, fit)
        return Grown(response, parts, x, coef, parts, fit.step.effective_df, ceiling, found, fit)

    def _start(
        self, response: Response, frame: Frame, batch: Batch, means: Vector, is_additive: bool
    ) -> Matrix:
        """That of the null model, or of the same terms on other rows."""
        family, coef = response.family, np.zeros((frame.n_columns, len(frame.mixing)))
        if is_additive and not family.is_least_squares and response in self._starts:
            return self._starts[response]
        with np.errstate(all="ignore"):
            coef[0] = family.start(means) - (0 if batch.offset is None else batch.offset.mean())
        if not np.isfinite(coef[0]).all():
            raise FitError("a training fold has no finite fit.\nUse fewer folds, or more rows.")
        return frame.point_of(coef)

    def _batch(self, response: Response, x: Any, rows: Indices) -> Batch:
        weights, offset = self._parts.rows.weights, response.offset
        return Batch(
            DesignMatrix(x[rows]),
            response.y[rows],
            None if weights is None else weights[rows],
            None if offset is None else offset[rows],
        )

    def _left_out_errors(self, model: Grown, rows: Indices) -> Vector:
        """The squared error of each row's mean if one Newton step takes the row out of the fit."""
        assert model.fit is not None
        rows = rows[:: -(-len(rows) // _JUDGED_ROWS)]
        family, y, weights = (
            model.response.family,
            model.response.y[rows],
            self._parts.weights[rows],
        )
        eta = (model.x @ model.coef)[rows]
        found = family.derivatives(eta, y)
        root = _loss(model).row_root(model.fit.step.factor)
        spread = weights * row_variances(DesignMatrix(model.x[rows]), root)
        free = np.maximum(1 - spread * found.curvature[:, 0], np.finfo(float).eps)
        eta = np.minimum(eta - (spread / free)[:, None] * found.residuals, model.ceiling)
        return np.asarray(weights * np.square(y - family.mean(eta))[:, 0])

    def _paired(self, model: Grown) -> list[Input]:
        """The inputs that may be in a pair: if there are many, those with the largest effects."""
        sizes = {
            part.inputs[0]: (part.x @ coef).var(axis=0).sum()
            for part, coef in model.by_part().items()
            if part.inputs[0].pair_size <= _MOST_PAIRED_LEVELS
        }
        chosen = set(sorted(sizes, key=lambda found: -sizes[found])[:_MOST_PAIRED_INPUTS])
        return [found for found in sizes if found in chosen]

    def _new_pairs(
        self,
        model: Grown,
        parts: Sequence[Part],
        margins: dict[Input, Matrix],
        rows: Indices,
        known: set[Pair],
    ) -> dict[Part, float]:
        """Those to add to these parts, each with its variance. They join the `known` ones."""
        assert model.fit is not None
        frame, dispersion = _loss(model).frame, model.fit.dispersion[0]
        if not dispersion:
            return {}
        family = _loss(model).family.for_weights(self._parts.weights[rows])
        eta, y = np.minimum(model.readable_eta()[rows], model.ceiling), model.response.y[rows]
        found = family.derivatives(eta, y)
        residuals, curvature = found.residuals @ frame.mixing, found.curvature
        if not family.is_likelihood:
            curvature = np.asarray(family.step_curvature(eta, y, found))
        if frame.n_joint > 1:
            each = [found.times(np.broadcast_to(c, eta.shape)) @ c for c in frame.mixing.T]
            # Rounding can leave a sure row's a little below 0.
            curvature = np.maximum(np.column_stack(each), 0)
        weights = self._parts.weights[rows, None] / dispersion
        room, added = self._room(parts, frame), dict[Part, float]()
        own = {part.inputs[0]: part for part in self._own}
        promising = promising_pairs(margins, weights * residuals, weights * curvature, known)
        for pair, variance in promising.items():
            if not has_support(own[pair[0]], own[pair[1]]):
                known.add(pair)
            elif len(added) < _PAIRS_PER_ROUND and pair[0].pair_size * pair[1].pair_size <= room:
                part = self._parts.pair(*pair)
                added[part], room = variance, room - part.size
                known.add(pair)
        return added

    def _room(self, parts: Sequence[Part], frame: Frame) -> int:
        """How many columns further pairs may have."""
        n_own = sum(part.size for part in self._own) * frame.n_joint
        room: int = max(_MOST_COEFFICIENTS - n_own, _LEAST_ROOM) // frame.n_joint
        return room - sum(part.size for part in parts if part.inputs[1:])


def _with_absent_classes(batch: Batch, absent: Mask, weights: Vector) -> Batch:
    """With half a row of each, which keeps the thresholds about it apart."""
    first = batch.take(np.zeros(absent.sum(), np.intp))
    halves = np.full(absent.sum(), weights.mean() / 2)
    added = replace(first, y=np.eye(len(absent))[absent], weights=halves)
    return Batch.joined([replace(batch, weights=weights), added])


def _loss(model: Grown) -> RowsLoss:
    assert model.fit is not None
    return model.fit.loss


def _violations(monotone: Monotone, frame: Frame, point: Vector) -> Matrix:
    return frame.by_coordinate(monotone.violations(frame.coefficients(point[:, None])[:, 0]))


def _by_term(frame: Frame, fit: Fit) -> dict[str, tuple[Matrix, Vector]]:
    point, strengths = fit.point, fit.penalty.strengths
    each = zip(frame.terms, frame.coordinates, frame.strengths, strict=True)
    found = {penalty.term.name: (point[at], strengths[own]) for penalty, at, own in each}
    return found | {"": (point[: frame.n_joint], np.empty(0))}


def _carry_over(near: Grown, frame: Frame, point: Matrix, strengths: Vector) -> None:
    """Puts what an earlier fit found for the same terms in their new places."""
    point[: frame.n_joint] = near.found[""][0]
    for penalty, at, own in zip(frame.terms, frame.coordinates, frame.strengths, strict=True):
        if penalty.term.name in near.found:
            point[at], strengths[own] = near.found[penalty.term.name]


def _pruned(model: Grown) -> Grown:
    """Without the parts that the rows give no evidence for, and without the matrices of its fit."""
    assert model.fit is not None
    step, frame = model.fit.step, _loss(model).frame
    places = {penalty.term.name: j for j, penalty in enumerate(frame.terms)}
    groups = [[places[p.term.name] for p in part.penalties] for part in model.parts]
    # A curve for each level averages 0 there, so it needs the levels' own effects.
    pairs = [part.inputs for part in model.parts if part.penalties[0].basis is not None]
    needed = {found for pair in pairs for found in pair if found.levels}
    kept = {
        j for j, part in enumerate(model.parts) if {*part.inputs} <= needed and not part.inputs[1:]
    }
    dropped = needless(frame, model.fit, groups, kept)
    if not dropped:
        return replace(model, fit=None)
    strengths = step.penalty.strengths.copy()
    for j in (j for number in dropped for j in groups[number]):
        strengths[frame.strengths[j]] *= _GONE
    step = obeying(minimum(step.expansion, step.hessian, step.penalty.retuned(strengths)))
    point = step.point.copy()
    for j in (j for number in dropped for j in groups[number]):
        point[frame.coordinates[j]] = 0
    return replace(
        model,
        coef=frame.coefficients(point),
        kept=tuple(part for j, part in enumerate(model.parts) if j not in dropped),
        effective_df=step.effective_df,
        fit=None,
    )
