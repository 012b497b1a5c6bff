"""The model's inputs as axes, and its predictions at made-up rows along them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from leastwise.checks.sample import Columns, Sample
from leastwise.data.block import Block, Kind, Labels
from leastwise.design.categorical import MISSING_LEVEL, MISSING_VALUE, spell
from leastwise.design.matrix import DesignMatrix
from leastwise.design.terms import Term
from leastwise.design.usage import columns_by_input
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Call, Name, column_names, quote, texts_in
from leastwise.model.fitted import Fitted
from leastwise.model.made_up import made_up_rows
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.smoothing import random_columns, without_levels
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.report.ordering import level_order
from leastwise.report.ties import tied_inputs

MOST_LEVELS, _EXTREMES = 24, 5
_LEAST_DF = 0.02


@dataclass(frozen=True, slots=True, eq=False)
class Axis:
    """An input: a range of numbers, or some levels."""

    name: str
    kind: Kind
    typical: float | str  # where it is held while another input varies
    low: float = 0.0
    high: float = 0.0
    # In reading order. Of too many to show: those of extreme effect, and the commonest.
    levels: tuple[Any, ...] = ()
    n_levels: int = 0
    reference: Any = None  # the level that the coefficients compare others with

    @property
    def level_names(self) -> list[str]:
        return [self.spelled(level) for level in self.levels]

    def spelled(self, value: Any) -> str:
        """A value or a level, as the column shows it."""
        if isinstance(value, str):
            return value
        return MISSING_LEVEL if value == MISSING_VALUE else spell(value, self.kind)

    def steps(self, count: int) -> NDArray[Any]:
        if self.levels:
            return np.array(self.levels, object if isinstance(self.typical, str) else float)
        return np.linspace(self.low, self.high, count)

    def positions(self, values: NDArray[Any]) -> Vector:
        """Where values are drawn: a level at its number, or at NaN if it is not shown."""
        if not self.levels:
            return values.astype(float)
        numbers = {level: j for j, level in enumerate(self.levels)}
        return np.array([numbers.get(value, np.nan) for value in values.tolist()], float)


class Grid:
    def __init__(self, fitted: Fitted, sample: Sample | None, output: int = 0) -> None:
        """Levels are ordered by their effect on this `output`."""
        self._fitted, self.exposure = fitted, exposure_of(fitted)
        self._predictors: dict[tuple[str | None, tuple[Term, ...]], Predictor] = {}
        seen = {} if sample is None else sample.columns
        self.axes = [_axis(fitted, name, seen.get(name)) for name in fitted.predictors]
        random = range(len(fitted.design.columns))[random_columns(fitted)]
        self.columns = {
            name: [j for j in columns if j not in random]
            for name, columns in columns_by_input(fitted.design).items()
        }
        telling = _telling_columns(fitted)
        hidden = {name for n in fitted.notes if n.code == "not-identified" for name in n.columns}
        shown = {name for name, own in self.columns.items() if telling[own].any()} - hidden
        # Instruments are there to move one input alone.
        self.ties = self._tie(seen) if seen and not fitted.instruments else []
        for j, axis in enumerate(self.axes):
            if axis.levels:
                heights = self.heights(axis, output) if axis.name in shown else None
                self.axes[j] = _arranged(fitted, axis, heights, seen.get(axis.name))
        # The inputs that have an effect to show.
        self.effects = [axis for axis in self.axes if axis.name in shown]

    def _tie(self, seen: Columns) -> list[tuple[Axis, ...]]:
        """The sets of inputs that follow from each other. Each is then held as in a central row."""
        free = (a for a in self.axes if not a.levels and self.columns.get(a.name))
        axes, ties = {axis.name: axis for axis in self.axes}, []
        for names in tied_inputs({axis.name: seen[axis.name] for axis in free}):
            distances = [np.abs(seen[n] - axes[n].typical) / np.ptp(seen[n]) for n in names]
            row = np.sum(distances, axis=0).argmin()
            axes |= {name: replace(axes[name], typical=float(seen[name][row])) for name in names}
            ties.append(tuple(axes[name] for name in names))
        self.axes = list(axes.values())
        return ties

    def heights(self, axis: Axis, k: int, steps: NDArray[Any] | None = None) -> Vector:
        """At some steps, or at every level: prediction k, or the log-odds that varies most."""
        varied = {axis.name: axis.steps(0) if steps is None else steps}
        if self._fitted.design.outputs:
            return np.asarray(self.predict(varied)[0, k])
        _, eta, defined = self.linear(varied)
        heights = np.full(len(varied[axis.name]), np.nan)
        heights[defined] = eta[:, np.ptp(eta, axis=0).argmax()] if len(eta) else []
        return heights

    def predict(self, varied: Columns, interval: str | None = None) -> Matrix:
        """By estimate or bound, output and row; NaN where the formula is undefined."""
        return self._predictor(varied, interval).block(self._block(varied)).values

    def linear(
        self, varied: Columns, *, gaps: bool = False
    ) -> tuple[DesignMatrix, Matrix, Indices]:
        """X and eta where the formula is defined, and which rows those are.

        With `gaps`, a NaN is filled in as the model fills it.
        """
        block, predictor = self._block(varied), self._predictor(varied, None)
        row_filter = self._fitted.row_filter(self._fitted.predictors)
        fills = {n: f for n, f in row_filter.fills.items() if gaps and n in varied}
        row_filter = replace(row_filter, fills=fills)
        rows = row_filter.usable(next(row_filter.cut(block, block.n_rows)))[0]
        x = predictor.predictors(rows)
        return x, predictor.eta(rows, x), rows.indices

    def _predictor(self, varied: Columns, interval: str | None) -> Predictor:
        """A mixed model's random effects are 0, unless their category is varied."""
        fitted = self._fitted
        random = fitted.design.shrunk_terms if fitted.mixed else ()
        if interval != "prediction":
            # Curves show the readable terms. Only a new row's interval rests on the detail.
            fitted = msgspec.structs.replace(fitted, detail=None)
        held = tuple(term for term in random if not set(grouping_columns(term)) <= varied.keys())
        if (key := (interval, held)) not in self._predictors:
            typical = without_levels(fitted, held) if held else fitted
            self._predictors[key] = Predictor(typical, Asked(interval, fill=False))
        return self._predictors[key]

    def _block(self, varied: Columns) -> Block:
        size = len(next(iter(varied.values())))
        # At an exposure of 1 a prediction is a rate.
        held = {
            axis.name: 1.0 if axis.name == self.exposure else axis.typical for axis in self.axes
        }
        columns = {name: np.array([value]).repeat(size) for name, value in held.items()} | varied
        numbers, labels = {}, {}
        for name, values in columns.items():
            if values.dtype.kind in "OU":
                levels, codes = np.unique(values, return_inverse=True)
                labels[name] = Labels(codes.astype(np.int32), tuple(levels.tolist()))
            else:
                numbers[name] = values.astype(float)
        # log(a - b) can be undefined within the ranges of a and b. Such rows become missing.
        rows = made_up_rows(self._fitted, size, numbers, labels, "a point of the plot")
        for node in map(parse_expression, self._fitted.design.expressions()):
            if not isinstance(node, Name):
                undefined = ~np.isfinite(rows.evaluate(node))
                for values in numbers.values() if undefined.any() else ():
                    values[undefined] = np.nan
        return rows.block


def _telling_columns(fitted: Fitted) -> Mask:
    """Not those that were dropped or left the model, nor levels, which have a plot of their own."""
    telling = np.asarray((np.nan_to_num(fitted.estimates) != 0).any(axis=1))
    vanished = [term for term in fitted.design.listed_terms if term.name in vanished_terms(fitted)]
    for term in (*terms_of_levels(fitted), *vanished):
        telling[term.columns] = False
    return telling


def vanished_terms(fitted: Fitted) -> set[str]:
    """The names of the smooth and shrunk terms that their penalty has reduced to nothing."""
    return {each.term for each in fitted.smoothing if each.effective_df < _LEAST_DF}


def terms_of_levels(fitted: Fitted) -> list[Term]:
    """The absorbed and shrunk terms. Those that a search shrank are inputs like any other."""
    searched = fitted.selection is not None and fitted.selection.importance
    kinds = ("absorbed",) if searched else ("absorbed", "shrunk")
    return [term for term in fitted.design.listed_terms if term.kind in kinds]


def levelled_inputs(fitted: Fitted) -> list[str]:
    """The names of the categories of those terms."""
    return [*dict.fromkeys(fitted.design.category_of(t).name for t in terms_of_levels(fitted))]


def exposure_of(fitted: Fitted) -> str | None:
    """The column that the predictions are in proportion to, as under offset(log(years))."""
    match [parse_expression(text) for text in fitted.design.offsets]:
        case [Call(function="log", args=(Name(name=name),))] if (
            fitted.distribution.link.name == "log"
        ):
            return None if name in columns_by_input(fitted.design) else name
    return None


def grouping_columns(term: Term) -> list[str]:
    """Those that give a shrunk term its levels."""
    return [name for text in term.factors for name in column_names(parse_expression(text))]


def _axis(fitted: Fitted, name: str, seen: NDArray[Any] | None) -> Axis:
    column, design = fitted.inputs[name], fitted.design
    low, high, kind = column.low or 0.0, column.high or 0.0, column.type.kind
    levels: tuple[Any, ...] = ("false", "true") if kind == "boolean" else ()
    for piece in (m for category in design.categories for m in category.margins or [category]):
        if piece.expression == quote(name):
            levels = piece.levels if piece.values is None else piece.values
    if kind == "text" and not levels:
        # It is only compared with text.
        compared = [t for text in design.expressions() for t in texts_in(parse_expression(text))]
        levels = tuple(sorted({*compared, ""} if seen is None else set(seen.tolist())))
    if not levels and (low == high or (seen is not None and np.isin(seen, (low, high)).all())):
        levels = tuple(sorted({low, high}))
    if levels:
        counts = Counter([] if seen is None else seen.tolist())
        commonest = max(levels, key=counts.__getitem__)
        return Axis(name, kind, commonest, levels=levels, n_levels=len(levels), reference=levels[0])
    if seen is not None:
        return Axis(name, kind, float(np.quantile(seen, 0.5, method="lower")), low, high)
    # A column is shifted by about its mean.
    means = [v.shift for v in design.variables if v.expression == quote(name) and v.shift]
    return Axis(name, kind, means[0] if means else (low + high) / 2, low, high)


def _arranged(
    fitted: Fitted, axis: Axis, heights: Vector | None, seen: NDArray[Any] | None
) -> Axis:
    """With the levels that are shown, in reading order. `heights` are their effects."""
    levels, declared = axis.levels, fitted.inputs[axis.name].type.levels
    counts = Counter([] if seen is None else seen.tolist())
    wanted = sorted(range(len(levels)), key=lambda j: -counts[levels[j]])
    if heights is None:
        heights = np.zeros(len(levels))
    else:
        by_effect = np.argsort(heights)[: np.isfinite(heights).sum()].tolist()
        wanted = [*by_effect[:_EXTREMES], *by_effect[-_EXTREMES:], *wanted]
    shown = list(dict.fromkeys(wanted))[:MOST_LEVELS]
    if axis.kind != "text" and len(shown) == len(levels):
        shown.sort(key=levels.__getitem__)
    else:
        order = level_order([axis.spelled(levels[j]) for j in shown], heights[shown], declared)
        shown = [shown[j] for j in order]
    return replace(axis, levels=tuple(levels[j] for j in shown))
