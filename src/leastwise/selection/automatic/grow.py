"""The search on one training side: the additive model, its link, and rounds of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.automatic.inputs import Input
from leastwise.selection.automatic.pairs import Pair, promising_pairs
from leastwise.selection.automatic.parts import Part, Parts, side_by_side
from leastwise.selection.automatic.pruning import needless
from leastwise.solvers.reml import sums
from leastwise.solvers.reml.frame import Frame, FreeColumns
from leastwise.solvers.reml.iterate import ROUGH, PenalisedFit, PenalisedLikelihood
from leastwise.solvers.reml.strengths import estimate
from leastwise.summary.batches import Batch

_PAIRS_PER_ROUND = 8
_MOST_PAIRED_INPUTS, _MOST_PAIRED_LEVELS = 32, 30
# Pairs are added up to this many coefficients, or so many more than the inputs' own.
_MOST_COEFFICIENTS, _LEAST_ROOM = 900, 200
_LOG_ADVANTAGE = 0.005  # the share of the squared error that the log link must save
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
    fit: PenalisedFit | None  # its matrices are dropped when the search on its rows ends

    def eta(self, rows: Indices) -> Matrix:
        """For some rows of the sample."""
        eta, offset = (self.x @ self.coef)[rows], self.response.offset
        held: Matrix = np.minimum(eta if offset is None else eta + offset[rows], self.ceiling)
        return held


class Grower:
    """Grows models on any rows of one sample."""

    def __init__(
        self, parts: Parts, own: Sequence[Part], responses: Sequence[Response], rounds: int
    ) -> None:
        """A second response is the first under the log link."""
        self._parts, self._own, self._responses = parts, tuple(own), responses
        self._rounds = rounds
        self._additive = side_by_side(own, parts.rows.size)
        # Only the start of Newton's method is carried from one side to the next, not its end.
        self._starts: dict[Response, Matrix] = {}

    def grow(self, rows: Indices) -> list[Grown]:
        """The additive model, and then the model with pairs, which may have none."""
        if len(rows) < _LEAST_ROWS:
            raise FitError("a training fold has too few rows.\nUse fewer folds, or more rows.")
        model = self._fit(self._responses[0], self._own, rows, None)
        for response in self._responses[1:]:
            try:
                other = self._fit(response, self._own, rows, None)
            except FitError:
                continue
            errors = [self._left_out_error(m, rows) for m in (model, other)]
            if errors[1] < errors[0] * (1 - _LOG_ADVANTAGE):
                model = other
        additive, known = model, set[Pair]()
        margins = {i: self._parts.margin(i)[:, rows] for i in self._paired(model)}
        for _ in range(self._rounds if len(margins) > 1 else 0):
            added = self._new_pairs(model, margins, rows, known)
            if not added:
                break
            model = self._fit(model.response, (*model.parts, *added), rows, model)
        pruned = [replace(_pruned(m), fit=None) for m in dict.fromkeys([additive, model])]
        return [pruned[0], pruned[-1]]

    def refit(self, model: Grown, rows: Indices) -> Grown:
        """The same terms on other rows."""
        return self._fit(model.response, model.kept, rows, model)

    def _fit(
        self, response: Response, parts: tuple[Part, ...], rows: Indices, near: Grown | None
    ) -> Grown:
        additive, family = parts is self._own and near is None, response.family
        x, penalties = self._additive if additive else side_by_side(parts, self._parts.rows.size)
        batch = self._batch(response, x, rows)
        weights = self._parts.weights[rows]
        means = weights @ batch.y / weights.sum()
        if family.models_classes:
            means = np.maximum(means, 0.5 / len(rows))
        ridge = np.eye(1) * (_ABSENT_CLASS * weights.mean() if family.models_classes else 0)
        free = FreeColumns(np.zeros(1, np.intp), np.eye(1), ridge)
        frame = Frame(free, penalties, family.coupling(family.n_predictors(len(means))))
        loss = PenalisedLikelihood(lambda step: step(batch), len(rows), family, frame, ROUGH)
        with np.errstate(all="ignore"):
            level = family.start(means) - (0 if batch.offset is None else batch.offset.mean())
        if not np.isfinite(level).all():
            raise FitError("a training fold has no finite fit.\nUse fewer folds, or more rows.")
        start = frame.point_of(level[None])
        strengths = loss.first_strengths(family.typical_curvature(means) * float(weights.mean()))
        if near is not None:
            _carry_over(near, frame, start, strengths)
        elif not family.is_least_squares:
            start = self._starts.get(response, start)
        fit = loss.fit(start, strengths)
        if additive:
            self._starts.setdefault(response, fit.estimate.point)
        # A product of many effects can run far beyond any response that was seen.
        ceiling = np.inf if response.shift is None else float(np.log(batch.y.max()))
        df = float(fit.estimate.degrees_of_freedom.sum())
        return Grown(response, parts, x, fit.coef, parts, df, ceiling, _by_term(fit), fit)

    def _batch(self, response: Response, x: Any, rows: Indices) -> Batch:
        weights, offset = self._parts.rows.weights, response.offset
        return Batch(
            DesignMatrix(x[rows]),
            response.y[rows],
            None if weights is None else weights[rows],
            None if offset is None else offset[rows],
        )

    def _left_out_error(self, model: Grown, rows: Indices) -> float:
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
        spread = weights * sums.variances(model.x[rows], *model.fit.estimate.posterior.by_column())
        free = np.maximum(1 - spread * found.curvature[:, 0], np.finfo(float).eps)
        eta = np.minimum(eta - (spread / free)[:, None] * found.residuals, model.ceiling)
        return float(weights @ np.square(y - family.mean(eta))[:, 0])

    def _paired(self, model: Grown) -> list[Input]:
        """The inputs that may be in a pair: if there are many, those with the largest effects."""
        sizes, start = {}, 1
        for part in model.parts:
            (found,) = part.inputs
            if found.pair_size <= _MOST_PAIRED_LEVELS:
                sizes[found] = (part.x @ model.coef[start : start + part.size]).var(axis=0).sum()
            start += part.size
        chosen = set(sorted(sizes, key=lambda found: -sizes[found])[:_MOST_PAIRED_INPUTS])
        return [found for found in sizes if found in chosen]

    def _new_pairs(
        self, model: Grown, margins: dict[Input, Matrix], rows: Indices, known: set[Pair]
    ) -> list[Part]:
        assert model.fit is not None
        frame, dispersion = model.fit.frame, model.fit.estimate.dispersion[0]
        if not dispersion:
            return []
        found = model.response.family.derivatives(model.eta(rows), model.response.y[rows])
        residuals, curvature = found.residuals, found.curvature
        if frame.n_joint > 1:
            shares = curvature[:, 1:]
            curvature = shares @ np.square(frame.mixing) - np.square(shares @ frame.mixing)
            residuals = residuals @ frame.mixing
        weights = self._parts.weights[rows, None] / dispersion
        n_own = sum(part.size for part in self._own) * frame.n_joint
        room = max(_MOST_COEFFICIENTS - n_own, _LEAST_ROOM) // frame.n_joint
        room -= sum(part.size for part in model.parts[len(self._own) :])
        added: list[Part] = []
        for pair in promising_pairs(margins, weights * residuals, weights * curvature, known):
            if len(added) < _PAIRS_PER_ROUND and pair[0].pair_size * pair[1].pair_size <= room:
                added.append(self._parts.pair(*pair))
                known.add(pair)
                room -= added[-1].size
        return added


def _by_term(fit: PenalisedFit) -> dict[str, tuple[Matrix, Vector]]:
    point, strengths, frame = fit.estimate.point, fit.estimate.strengths, fit.frame
    each = zip(frame.penalties, frame.coordinates, frame.strengths, strict=True)
    found = {penalty.term.name: (point[at], strengths[own]) for penalty, at, own in each}
    return found | {"": (point[: frame.n_free], np.empty(0))}


def _carry_over(near: Grown, frame: Frame, point: Matrix, strengths: Vector) -> None:
    """Puts what an earlier fit found for the same terms in their new places."""
    point[: frame.n_free] = near.found[""][0]
    for penalty, at, own in zip(frame.penalties, frame.coordinates, frame.strengths, strict=True):
        if penalty.term.name in near.found:
            point[at], strengths[own] = near.found[penalty.term.name]


def _pruned(model: Grown) -> Grown:
    """Without the parts that the rows give no evidence for."""
    assert model.fit is not None
    found, frame = model.fit.estimate, model.fit.frame
    places = {penalty.term.name: j for j, penalty in enumerate(frame.penalties)}
    groups = [[places[p.term.name] for p in part.penalties] for part in model.parts]
    # A curve for each level averages 0 there, so it needs the levels' own effects.
    pairs = [part.inputs for part in model.parts if part.penalties[0].basis is not None]
    needed = {found for pair in pairs for found in pair if found.levels}
    kept = {
        j for j, part in enumerate(model.parts) if {*part.inputs} <= needed and not part.inputs[1:]
    }
    dropped = needless(found, groups, kept)
    if not dropped:
        return model
    strengths = found.strengths.copy()
    for j in (j for number in dropped for j in groups[number]):
        strengths[frame.strengths[j]] *= _GONE
    found = estimate(frame, model.fit.quadratic, strengths)
    for j in (j for number in dropped for j in groups[number]):
        found.point[frame.coordinates[j]] = 0
    return replace(
        model,
        coef=frame.coefficients(found.point),
        kept=tuple(part for j, part in enumerate(model.parts) if j not in dropped),
        effective_df=float(found.degrees_of_freedom.sum()),
    )
