"""Models side by side: whether their criteria can be compared, and tests between nested ones."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import Any

import msgspec
import numpy as np

from leastwise.data.block import Labels
from leastwise.design.bases.tangent import Tangent
from leastwise.design.design import INTERCEPT
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.terms import Term
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import texts_in
from leastwise.inference.wald import chi_squared_tail
from leastwise.model.fitted import Fitted
from leastwise.model.kept import with_columns
from leastwise.model.made_up import evaluated, made_up_rows
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.questions.covariance import absorbed_columns, is_penalised, joint_outputs
from leastwise.model.questions.hypotheses import Tester, lasting_doubts
from leastwise.model.smoothing import random_columns
from leastwise.notes import Note
from leastwise.numeric import Vector
from leastwise.numeric.distributions import f_tail
from leastwise.solvers.curve.loss import CurveLoss
from leastwise.solvers.curve.search import descend, is_sound
from leastwise.summary.batches import Batch
from leastwise.summary.qr import QRSummary

_SAME = 1e-8
_FEW_DF = 30
_MOST_COLUMNS = 1_000
_ROWS_PER_COLUMN, _SPARE_ROWS = 8, 1_000
_UNEXPLAINED = 1e-8


class NestedTest(msgspec.Struct, frozen=True, omit_defaults=True):
    """`models` are the smaller and the larger, counted from 1. F has a `df_residual`; χ² none."""

    output: str
    term: str  # what the larger one adds
    models: tuple[int, int]
    method: str  # "f", "likelihood-ratio" or "wald"
    df: float
    statistic: float
    p_value: float
    df_residual: float | None = None
    sum_sq: float | None = None


class Compared(msgspec.Struct, frozen=True):
    models: Sequence[Fitted]
    comparable: bool  # whether their likelihoods are of the same data
    tests: list[NestedTest]
    notes: tuple[Note, ...]


def compare(models: Sequence[Fitted]) -> Compared:
    """Each model is tested against the one before it."""
    for (i, a), (j, b) in combinations(enumerate(models, 1), 2):
        if difference := _difference(a, b):
            message = (
                f"There are no tests, AICs or BICs, because models {i} and {j} {difference}. "
                "These compare only models of the same response, on the same rows."
            )
            return Compared(models, False, [], (Note("not-comparable", message),))
    pairs = [sorted(pair, key=lambda k: _size(models[k])) for pair in pairwise(range(len(models)))]
    obstacles = [_obstacle(models[small], models[large]) for small, large in pairs]
    # As in R's anova, a chain of nested models takes its dispersion from the largest.
    chain = not any(obstacles) and len({small < large for small, large in pairs}) == 1
    tests: list[NestedTest] = []
    notes: list[Note] = []
    for (small, large), obstacle in zip(pairs, obstacles, strict=True):
        if obstacle:
            first = min(small, large) + 1
            message = f"Models {first} and {first + 1} have no test: {obstacle}."
            notes.append(Note("no-test", message))
            continue
        widest = max(models, key=_size)
        widest = widest if chain and not (_needs_wald(widest) or widest.mixed) else models[large]
        tests += _tests(models[small], models[large], widest, (small + 1, large + 1))
        doubts = [*lasting_doubts(models[large]), *_few_levels(models[small], models[large])]
        notes += [note for note in doubts if note not in notes]
    return Compared(models, True, tests, tuple(notes))


def _size(fitted: Fitted) -> float:
    """Its parameters, but for those of the family."""
    if fitted.mixed and math.isfinite(aic := fitted.figure("aic")):
        count = aic / 2 + fitted.figure("log_likelihood")
        return round(count - getattr(fitted.distribution, "n_extra", 0), 6)
    return float(fitted.statistics[0].get("effective_df") or fitted.coef.size)


def _difference(a: Fitted, b: Fitted) -> str | None:
    """How their data differ, as far as the models' summaries tell."""
    if a.response != b.response or set(a.design.output_names) != set(b.design.output_names):
        if a.response == b.response:
            return f"do not take {a.response} for the same classes or quantity"
        return f"have different responses, {a.response} and {b.response}"
    if a.rows.used != b.rows.used:
        return f"used different rows, {a.rows.used:,} and {b.rows.used:,} of them"
    if len({(m.settings.weights, m.settings.precisions, m.rows.observations) for m in (a, b)}) > 1:
        return "weigh their rows differently"
    for name in a.inputs.keys() & b.inputs.keys():
        ranges = [np.array([m.inputs[name].low, m.inputs[name].high], float) for m in (a, b)]
        if not np.allclose(ranges[0], ranges[1], rtol=1e-12, atol=0, equal_nan=True):
            return f"used different rows: {name} has another range in each"
    summaries = _response_summaries(a, b)
    if summaries and not np.allclose(summaries[0], summaries[1], rtol=_SAME, atol=0):
        return f"used different rows: {a.response} has another mean or spread in each"
    # The counts of a few classes can agree by chance.
    if (not summaries or a.design.classes) and not _dropped_alike(a, b):
        return "dropped rows for gaps in different columns"
    return None


def _response_summaries(a: Fitted, b: Fitted) -> list[Vector]:
    """Figures that depend on the response alone, if both models have the same kind."""
    if a.design.offsets != b.design.offsets:
        return []
    if a.memory and b.memory:
        return [_moments(a), _moments(b)]
    nulls = [
        [m.figure("null_deviance", k) or math.nan for k in range(len(m.statistics))] for m in (a, b)
    ]
    alike = (a.family, a.parameters) == (b.family, b.parameters)
    alike &= a.design.intercept == b.design.intercept
    return list(np.array(nulls)) if alike and np.isfinite(nulls).all() else []


def _moments(fitted: Fitted) -> Vector:
    assert fitted.memory is not None
    design = fitted.design
    _, means, deviations = QRSummary(fitted.memory.factor, 0).moments(design.ones)
    shifts, scales = np.array([(y.shift, y.scale) for y in design.output_variables]).T
    means, deviations = means[design.y] / scales + shifts, deviations[design.y] / scales
    # A mean near 0 has no digits of its own to compare.
    return np.concatenate([deviations, np.abs(means) + deviations])


def _dropped_alike(a: Fitted, b: Fitted) -> bool:
    """Whether one model's dropped rows are among the other's, and so are the same."""
    if a.rows.read != b.rows.read:
        return True  # other tables, about which the gaps say nothing
    lost = a.rows.offered - a.rows.used
    common = dict(a.rows.dropped.items() & b.rows.dropped.items())
    return common in (a.rows.dropped, b.rows.dropped) or lost in common.values()


def _obstacle(small: Fitted, large: Fitted) -> str | None:
    """Why no test between them is valid."""
    kinds = [(m.family, m.link, m.parameters.get("power")) for m in (small, large)]
    order = large.design.output_names
    if small.distribution.orders_classes and small.design.output_names not in (order, order[::-1]):
        return "they order the classes differently"
    if kinds[0] != kinds[1]:
        return "they differ in family or link"
    if bool(small.instruments) != bool(large.instruments):
        return "only one of them has instruments"
    for model in (small, large):
        if is_penalised(model) or model.settings.firth:
            return "a penalty shrinks one of them. Compare them with select"
        if model.settings.is_monotone:
            return "one of them is held to rise or fall. Compare them with select"
        if model.uncertainty and model.uncertainty.withheld == "post-selection":
            return "a search chose one of them on these rows"
        if not model.solver.converged:
            return "one of them has not converged"
        if model.mixed and model.statistics[0]["aic"] is None and not _by_wald(small, large):
            return "one of them is a mixed model without a likelihood"
    if not is_nested(small, large):
        return "neither is a special case of the other"
    if _size(small) >= _size(large):
        return "they are the same model"
    if not large.gives_errors:
        return "the larger has no standard errors"
    is_listed = not absorbed_columns(large)[_added(small, large)].any()
    if _by_wald(small, large) and not (shares_columns(small, large) and is_listed):
        return (
            "with the larger one's kind of errors, the smaller must be it less some listed "
            "coefficients. Use test on the larger"
        )
    return None


def _needs_wald(fitted: Fitted) -> bool:
    """Whether the likelihood is not what the model's errors rest on."""
    settings = fitted.settings
    return not fitted.has_classical_errors or any(
        [settings.robust, settings.quantile, fitted.instruments]
    )


def _by_wald(small: Fitted, large: Fitted) -> bool:
    """Variances have no Wald test."""
    return _needs_wald(large) and shares_random_terms(small, large)


def _added(small: Fitted, large: Fitted) -> list[int]:
    """The columns of the larger model that the smaller lacks."""
    known = set(small.design.names)
    return [j for j, name in enumerate(large.design.names) if name not in known]


def _few_levels(small: Fitted, large: Fitted) -> Iterator[Note]:
    if not large.mixed or _by_wald(small, large):
        return
    added = [j for j in _added(small, large) if j < large.design.n_fixed]
    if (large.freedom.of_coefficients(len(large.outputs))[added] < _FEW_DF).any():
        message = (
            "The added terms rest on few levels or rows, so the likelihood ratio's p-value is too "
            "small. Use test on the larger model, which allows for that."
        )
        yield Note("few-clusters", message)


def _tests(
    small: Fitted, large: Fitted, widest: Fitted, models: tuple[int, int]
) -> Iterator[NestedTest]:
    known = {_identity(term) for term in small.design.terms}
    term = " + ".join(t.name for t in large.design.terms if _identity(t) not in known)
    term = term or "(Intercept)"
    if _by_wald(small, large):
        for outputs in joint_outputs(large):
            t = Tester(large, outputs).columns(term, _added(small, large))
            yield NestedTest(
                t.output, term, models, "wald", t.df, t.statistic, t.p_value, t.df_residual
            )
        return
    df = _size(large) - _size(small)
    for k, statistics in enumerate(large.statistics):
        output = str(statistics["output"])
        # Squares are taken in the response's own unit, so that they cannot overflow.
        unit = large.figure("residual_sd", k) or 1.0
        gain = max(_misfit(small, large, k, unit) - _misfit(large, large, k, unit), 0)
        if large.mixed or widest.uncertainty is None or widest.uncertainty.df is None:
            p_value = chi_squared_tail(gain, df)
            yield NestedTest(output, term, models, "likelihood-ratio", df, gain, p_value)
            continue
        df_residual, dispersion = widest.uncertainty.df, widest.figure("dispersion", k)
        sum_sq = None
        if large.distribution.is_least_squares:
            dispersion, sum_sq = _misfit(widest, large, k, unit) / df_residual, gain * unit * unit
        f = gain / df / dispersion if dispersion else math.nan
        p_value = f_tail(f, df, df_residual)
        yield NestedTest(output, term, models, "f", df, f, p_value, df_residual, sum_sq)


def _identity(term: Term) -> tuple[object, ...]:
    return frozenset(term.factors), term.kind == "shrunk", term.effects


def _misfit(fitted: Fitted, large: Fitted, response: int, unit: float) -> float:
    """The deviance; or -2 log-likelihood, where each model has a θ or variances of its own."""
    if large.mixed or "theta" in large.parameters:
        return -2 * fitted.figure("log_likelihood", response)
    if not large.distribution.is_least_squares:
        return fitted.figure("deviance", response)
    deviation = fitted.figure("residual_sd", response) / unit
    return deviation * deviation * fitted.figure("df_residual", response)


def shares_columns(small: Fitted, large: Fitted) -> bool:
    """Whether the large model lists every coefficient of the small one, with the same meaning."""
    inner, outer = small.design, large.design
    return (
        set(inner.names) <= set(outer.names)
        and set(inner.pieces) <= set(outer.pieces)
        and set(inner.offsets) == set(outer.offsets)
        and inner.bounds.items() <= outer.bounds.items()
    )


def is_nested(small: Fitted, large: Fitted) -> bool:
    """Whether the large model can make every linear predictor that the small one can.

    So x is nested in spline(x, 4) and in factor(x), and I(a + b) in a + b. That is tried on
    made-up rows.
    """
    if small.mixed or large.mixed:
        outer = _related_sets(large)
        is_within = all(any(own <= other for other in outer) for own in _related_sets(small))
        return is_within and is_nested(_fixed_part(small), _fixed_part(large))
    if shares_columns(small, large):
        return True
    size = len(large.design.columns)
    if size > _MOST_COLUMNS or not set(small.predictors) <= set(large.predictors):
        return False
    rng, count = np.random.default_rng(0), _ROWS_PER_COLUMN * size + _SPARE_ROWS
    rows = _random_rows(small, large, count, rng)
    if rows.size < count / 4:
        return False
    if large.design.curve:
        return _can_follow(small, large.design.curve, rows)
    inner, x = (Encoder(model.design).predictors(rows) for model in (small, large))
    offsets = [sum(map(rows.values, m.design.offsets), np.zeros(rows.size)) for m in (small, large)]
    wanted = np.column_stack([inner, offsets[0] - offsets[1]])
    wanted, x = (m / np.maximum(np.linalg.norm(m, axis=0), 1e-300) for m in (wanted, x))
    left = wanted - x @ np.linalg.lstsq(x, wanted)[0]
    return bool(np.linalg.norm(left, axis=0).max() < _UNEXPLAINED)


def _can_follow(small: Fitted, curve: Tangent, rows: Rows) -> bool:
    """Whether a curve gives the small model's predictions, at parameters that this determines."""
    x = DesignMatrix(np.array([rows.values(text) for text in curve.inputs]).T)
    y = Predictor(small, Asked()).values(rows, DesignMatrix(Encoder(small.design).predictors(rows)))
    loss = CurveLoss.of(curve.shape, len(curve.values), Batch(x, y[0].T), rows.size)
    end = descend(loss, np.array(curve.values)[:, None], _UNEXPLAINED / 100)
    return is_sound(end) and end.value < rows.size * (_UNEXPLAINED * loss.unit) ** 2


def shares_random_terms(a: Fitted, b: Fitted) -> bool:
    """Whether they have the same, or none."""
    return _related_sets(a) == _related_sets(b)


def _related_sets(fitted: Fitted) -> set[frozenset[tuple[frozenset[str], str]]]:
    """Each set of related random effects, as its group with each name."""
    return {
        frozenset((frozenset(term.factors), name) for name in names)
        for term in fitted.design.shrunk_terms
        for names in term.effects or [(INTERCEPT,)]
    }


def _fixed_part(fitted: Fitted) -> Fitted:
    """Only its design is of use."""
    kept = np.delete(np.arange(len(fitted.design.columns)), random_columns(fitted))
    return msgspec.structs.replace(fitted, design=with_columns(fitted.design, kept), mixed=None)


def _random_rows(small: Fitted, large: Fitted, count: int, rng: np.random.Generator) -> Rows:
    """Within the training ranges and levels, where every transform is defined."""
    designs = (small.design, large.design)
    categories = {m.name: m for d in designs for c in d.categories for m in c.margins or [c]}
    expressions = {text for design in designs for text in design.expressions()}
    quoted = {"true", "false", *(t for e in expressions for t in texts_in(parse_expression(e)))}
    numbers: dict[str, Any] = {}
    labels: dict[str, Labels] = {}
    for name in large.predictors:
        column, category = large.inputs[name], categories.get(name)
        if column.type.is_labels:
            levels = category.levels if category else tuple(sorted(quoted))
            labels[name] = Labels(rng.integers(len(levels), size=count, dtype=np.int32), levels)
        elif category and category.values:
            numbers[name] = rng.choice(
                [v for v in category.values if v <= (column.high or 0)], count
            )
        else:
            # Whole numbers and the ends too, for conditions such as x == 0.
            values = rng.uniform(column.low or 0, column.high or 0, count)
            values = np.where(rng.random(count) < 0.5, values, np.round(values))
            numbers[name] = np.clip(values, column.low, column.high)
    rows = made_up_rows(large, count, numbers, labels)
    expressions -= {c.expression for c in categories.values() if c.values is None}
    rows = rows.take(np.asarray(np.isfinite(evaluated(rows, expressions)).all(axis=0)))
    known = [category.codes(rows) >= 0 for design in designs for category in design.categories]
    return rows.take(np.all([np.ones(rows.size, bool), *known], axis=0))
