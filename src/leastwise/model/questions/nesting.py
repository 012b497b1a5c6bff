"""Whether one model is a special case of another, however their formulas spell it."""

from typing import Any

import msgspec
import numpy as np

from leastwise.data.block import Labels
from leastwise.design.bases.tangent import Tangent
from leastwise.design.design import INTERCEPT
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import texts_in
from leastwise.model.fitted import Fitted
from leastwise.model.kept import with_columns
from leastwise.model.made_up import evaluated, made_up_rows
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.smoothing import random_columns
from leastwise.solvers.curve.loss import CurveLoss
from leastwise.solvers.curve.search import descend, is_sound
from leastwise.summary.batches import Batch

_MOST_COLUMNS = 1_000
_ROWS_PER_COLUMN, _SPARE_ROWS = 8, 1_000
_UNEXPLAINED = 1e-8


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
