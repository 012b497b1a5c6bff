"""The search on one training side: the additive model, its link, and rounds of pairs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import mode

import numpy as np

from leastwise import limits
from leastwise.design.detail import Detail
from leastwise.design.sandwich import row_variances
from leastwise.errors import FitError
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.selection.automatic.pairs import PairScreen
from leastwise.selection.automatic.parts import Part, Parts, Response, places_of
from leastwise.selection.automatic.pruning import coordinates_of, pruned
from leastwise.selection.splits import at_most
from leastwise.solvers.core.loop import Fit, Precision, minimise
from leastwise.solvers.core.setup import FIRST_STRENGTH
from leastwise.solvers.core.stages import ROUGH, fit_other_loss

# Pairs are added up to this many coefficients, or so many more than the inputs' own.
_MOST_COEFFICIENTS, _LEAST_ROOM = 900, 200
_LOG_ADVANTAGE = 0.005  # the share of the squared error that the log link must save
_CLEAR_LINK = 2.0  # standard errors
_SURE_EVIDENCE = 10.0  # the logarithm of a Bayes factor: about five standard errors
_AGREEING = 0.3  # the share of the sides that must have kept a pair
# A strength's own standard error is about 1.4 in these units.
_TUNED = replace(ROUGH, decrement=3.0, strengths=1.0)
_FIXED = replace(_TUNED, most_retunings=0, reuses=0)
_JUDGED_ROWS, _LEAST_ROWS = 4_000, 3

# By term, and under "" for the intercept: its coordinates and strengths, to start other fits from.
Starts = dict[str, tuple[Matrix, Vector]]


@dataclass(frozen=True, eq=False)
class Grown:
    """A model of the search."""

    response: Response
    intercept: Matrix
    effects: dict[Part, Matrix]  # the coefficients of each of its parts
    effective_df: float
    ceiling: float  # of the linear predictor
    starts: Starts
    sure: frozenset[Part] = frozenset()  # the parts whose effect is beyond doubt
    detail: Detail | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(self.effects)

    @property
    def coef(self) -> Matrix:
        """By column of the parts' design."""
        return np.vstack([self.intercept, *(self.effects[part] for part in places_of(self.parts))])

    @cached_property
    def readable_eta(self) -> Matrix:
        """Over the whole sample, without the detail or the ceiling."""
        eta, offset = self.intercept.repeat(len(self.response.y), axis=0), self.response.offset
        for part, coef in self.effects.items():
            eta += part.x @ coef
        return eta if offset is None else eta + offset

    def with_parts(self, parts: Sequence[Part]) -> "Grown":
        """With just these. Those that it lacks have no effect."""
        width = self.intercept.shape[1]
        effects = {part: self.effects.get(part, np.zeros((part.size, width))) for part in parts}
        return replace(self, effects=effects)

    def telling_rows(self, part: Part) -> Mask:
        """Those that show most of a category's effect; or those that show any of a number's."""
        if not part.inputs[0].levels:
            return part.unusual
        effects = part.x @ self.effects[part]
        sizes = np.abs(effects - np.median(effects, axis=0)).max(axis=1)
        return np.asarray(sizes > sizes.max() / 2)

    def pruned(self, fit: Fit) -> "Grown":
        """Without the parts that its fit gives no evidence for."""
        kept, coef, df = pruned(fit, self.parts)
        places = places_of(self.parts)
        effects = {part: coef[places[part]] for part in kept}
        sure = frozenset(part for part in kept if kept[part] > _SURE_EVIDENCE)
        return replace(self, intercept=coef[:1], effects=effects, effective_df=df, sure=sure)


@dataclass(slots=True, eq=False)
class _Output:
    """The search for one linear predictor, or for all those of classes."""

    responses: list[Response]  # the links that are still in question
    models: list[Grown] = field(default_factory=list)  # with pairs, one for each side so far


class Grower:
    """Grows models on any rows of one sample."""

    def __init__(
        self, parts: Parts, own: tuple[Part, ...], responses: Sequence[Response], rounds: int
    ) -> None:
        """A second response is the first under the log link."""
        self._parts, self._own, self._responses, self._rounds = parts, own, responses, rounds
        # Only the start of Newton's method is carried from one side to the next, not its end.
        self._first_points: dict[Response, Matrix] = {}
        each = responses[0].by_output(parts.rows)
        self._outputs = [_Output([r]) for r in each] if each[1:] else [_Output(list(responses))]

    def grow(self, rows: Indices) -> list[Grown]:
        """The additive model, and then the model with pairs, which may have none."""
        if len(rows) < _LEAST_ROWS:
            raise FitError("a training fold has too few rows.\nUse fewer folds, or more rows.")
        stages = zip(*(self._grow(output, rows) for output in self._outputs), strict=True)
        return [_joined(self._responses[0], models) for models in stages]

    def agreed(self, rows: Indices) -> list[Grown]:
        """As `grow`, but with the link and the pairs that the searches so far agree on."""
        stages = zip(*(self._agreed(output, rows) for output in self._outputs), strict=True)
        return [_joined(self._responses[0], models) for models in stages]

    def refit(self, model: Grown, rows: Indices) -> Grown:
        """The same terms, at the same strengths, on other rows."""
        responses = model.response.by_output(self._parts.rows)
        each = [self._fit(r, model.parts, rows, model.starts, _FIXED)[0] for r in responses]
        return _joined(model.response, each)

    def _grow(self, output: _Output, rows: Indices) -> list[Grown]:
        model, fit = self._best_link(output, rows)
        additive, screen = model.pruned(fit), PairScreen(self._parts, model.effects, rows)
        parts, y, first = additive.parts, model.response.y[rows], fit
        for _ in range(self._rounds):
            eta = np.minimum(model.readable_eta[rows], model.ceiling)
            if not (added := screen.next_pairs(fit, eta, y, self._room(parts, fit))):
                break
            parts, starts = self._with_own((*parts, *added)), additive.starts | model.starts
            model, fit = self._fit(model.response, parts, rows, starts, variances=added)
        paired = additive if fit is first else model.pruned(fit)
        output.models.append(replace(paired, starts=additive.starts | model.starts))
        return [additive, output.models[-1]]

    def _agreed(self, output: _Output, rows: Indices) -> list[Grown]:
        response = mode(model.response for model in reversed(output.models))
        models = [model for model in output.models if model.response is response]
        starts = {name: start for model in models for name, start in model.starts.items()}
        model, fit = self._fit(response, self._own, rows, starts)
        additive = model.pruned(fit)
        votes = Counter(part for each in reversed(models) for part in each.parts if part.inputs[1:])
        room, pairs = self._room(additive.parts, fit), []
        for part, count in votes.most_common():
            if count >= _AGREEING * len(models) and part.size <= room:
                pairs.append(part)
                room -= part.size
        if not pairs:
            return [additive, additive]
        parts = self._with_own((*additive.parts, *pairs))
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
            errors = [_left_out_errors(*each) for each in (best, other)]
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
        setup, family = self._parts.setup(parts, response, rows), response.family
        loss, penalty = setup.objective(setup.outputs[0], 0.0)
        places, strengths = coordinates_of(setup.frame), penalty.strengths.copy()
        for part, variance in (variances or {}).items():
            strengths[places[part.design.terms[0].name][1]] /= FIRST_STRENGTH * variance
        if family.is_likelihood:
            start = self._first_points.get(response) if starts is None else None
            start = setup.start() if start is None else start
            for name, (at, own) in places.items():
                if starts and name in starts:
                    point, strengths[own] = starts[name]
                    # The one pass of least squares is at 0.
                    start[at] = 0 if family.is_least_squares else point
            precision = replace(precision, move=np.inf) if family.is_least_squares else precision
            first = setup.first_expansion(loss, start)
            fit = minimise(loss, penalty.retuned(strengths), first, precision)
        else:
            fit = fit_other_loss(loss, penalty.retuned(strengths), ROUGH)
        if fit.last_step is None:
            raise FitError("a training fold has no single fit.\nUse fewer folds, or more rows.")
        if parts is self._own and not family.is_least_squares:
            self._first_points.setdefault(response, fit.point)
        # A product of many effects can run far beyond any response that was seen.
        ceiling = np.inf if response.shift is None else float(np.log(response.y[rows].max()))
        coef, columns = setup.frame.coefficients(fit.point), places_of(parts)
        effects, tuned = {part: coef[columns[part]] for part in parts}, fit.penalty.strengths
        ends = {name: (fit.point[at], tuned[own]) for name, (at, own) in places.items()}
        return Grown(response, coef[:1], effects, fit.step.effective_df, ceiling, ends), fit

    def _room(self, parts: Sequence[Part], fit: Fit) -> int:
        """How many columns further pairs may have."""
        frame = fit.loss.frame
        n_own = sum(part.size for part in self._own) * frame.n_joint
        n_levels = frame.size - frame.n_dense
        allowed = limits.SHRUNK_CELLS.most // (n_levels or 1) - (frame.n_joint + n_own - n_levels)
        room: int = min(max(_MOST_COEFFICIENTS - n_own, _LEAST_ROOM), allowed) // frame.n_joint
        return room - sum(part.size for part in parts if part.inputs[1:])


def _joined(response: Response, models: Sequence[Grown]) -> Grown:
    """One model of several quantiles, with the parts that any of them has."""
    if len(models) == 1:
        return models[0]
    parts = tuple(dict.fromkeys(part for model in models for part in model.parts))
    each = [model.with_parts(parts).effects for model in models]
    effects = {part: np.hstack([own[part] for own in each]) for part in parts}
    intercept, df = np.hstack([m.intercept for m in models]), sum(m.effective_df for m in models)
    sure = frozenset(part for model in models for part in model.sure)
    return Grown(response, intercept, effects, df, np.inf, models[0].starts, sure)


def _left_out_errors(model: Grown, fit: Fit) -> Vector:
    """The squared error of each row's mean if one Newton step takes the row out of the fit."""
    (batch,), family = fit.loss.batches.gathered(), fit.loss.family
    batch = batch.take(at_most(_JUDGED_ROWS, len(batch.y)))
    found = family.derivatives(eta := batch.eta(model.coef), batch.y)
    step, variances = fit.step, row_variances(batch.x, fit.loss.row_root(fit.step.factor))
    if step.binding is not None:
        # No row can pull a monotone curve along the inequalities that hold it.
        held = step.factor.solve(step.binding[0] @ step.binding[1])
        variances -= row_variances(batch.x, fit.loss.frame.coefficients(held))
    spread = batch.weighted(variances)
    free = np.maximum(1 - spread * found.curvature[:, 0], np.finfo(float).eps)
    eta = np.minimum(eta - (spread / free)[:, None] * found.residuals, model.ceiling)
    return batch.weighted(np.square(batch.y - family.mean(eta))[:, 0])
