"""The patterns in one output's residuals, along each input and the prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.checks.sample import Sample
from leastwise.formula.syntax import quote
from leastwise.inference.residuals import Pattern, Projection, curve_columns, ranks_of
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Mask, Matrix

# The prediction goes by this name among the inputs.
PREDICTION = ""
MOST_INPUTS = 50
# Smaller effects change no decision, however many rows prove them.
_LEAST_SHARE, _LEAST_RATIO, _LEAST_SKEW, _LEAST_CORRELATION = 0.02, 1.5, 0.2, 0.2


@dataclass(frozen=True, slots=True)
class Along:
    """A pattern's size, and the input that it follows."""

    name: str
    size: float


class Patterns:
    """Each is None unless it is large, and significant at `rate` among all the inputs tried."""

    def __init__(
        self, fitted: Fitted, sample: Sample, k: int, rate: float, kept: Mask | None = None
    ) -> None:
        """Only the rows that are `kept` count, as if the model were fitted to them."""
        rows = slice(None) if kept is None else kept
        white, self._fitted, self._rate = sample.whitened(fitted, sample.x), fitted, rate
        self._x, self._root_weights = white.factors[rows, 0], np.sqrt(white.information[rows])
        # Classes that are all but separated leave residuals that are tiny, and far from random.
        least_variance = sample.weights.mean() if fitted.gives_probabilities else 0.0
        self.projection = Projection(self._x, white.residuals[rows, k], least_variance)
        self._response = sample.y[rows, k if fitted.design.outputs else -1]
        self._places, self._whole = sample.places.numbers[rows], len(sample) >= fitted.rows.used
        inputs = {name: sample.columns[name][rows] for name in fitted.predictors[:MOST_INPUTS]}
        coded = {category.expression for category in fitted.design.categories}
        self.groups = {n: v for n, v in inputs.items() if quote(n) in coded or _has_few_values(v)}
        self.numbers = {name: v for name, v in inputs.items() if name not in self.groups}
        # With one input the prediction would tell nothing new.
        if len(inputs) > 1:
            self.numbers[PREDICTION] = sample.eta[rows, k]

    @property
    def has_spread(self) -> bool:
        """Whether the residuals' size should be even. Not where some outcomes have a chance."""
        family = self._fitted.distribution
        return not family.models_classes and family.outcomes(self._response[:, None]) is None

    @property
    def has_symmetry(self) -> bool:
        """Whether the errors should be symmetric."""
        return self._fitted.distribution.is_least_squares and not _has_few_values(self._response)

    @property
    def is_sorted(self) -> bool:
        """Whether the rows are in the order of the response, which mimics serial correlation."""
        steps = np.diff(self._response)
        return bool((steps >= 0).all() or (steps <= 0).all())

    @property
    def has_shape(self) -> bool:
        """Whether there is a pattern that could pass for outliers."""
        return bool(self.bend or self.skew or self.spread)

    @cached_property
    def bend(self) -> Along | None:
        """The size is the share of the squared error that a curve would remove."""
        if not self.numbers:
            return None
        found = self.projection.bends(self._curves, _LEAST_SHARE)
        bends = dict(zip(self.numbers, found, strict=True))
        clearest = self._clearest(bends, _LEAST_SHARE)
        if clearest is None or clearest.name != PREDICTION:
            return clearest
        # A bend in one input also shows along the prediction, and the input is the better remedy.
        del bends[PREDICTION]
        return self._clearest(bends, 0.8 * clearest.size) or clearest

    @cached_property
    def skew(self) -> float | None:
        """Positive if the long tail is the upper one."""
        if not self.has_symmetry:
            return None
        found = self._straightened.skew()
        if found.p_value < self._rate / 4 and abs(found.size) >= _LEAST_SKEW:
            return found.size
        return None

    @cached_property
    def spread(self) -> Along | None:
        """The size is the ratio of the largest typical error to the smallest."""
        if not self.has_spread:
            return None
        projection = self._straightened.about_median() if self.skew else self._straightened
        spreads = {
            name: projection.spread_along(self._ranks[j], _LEAST_RATIO)
            for j, name in enumerate(self.numbers)
        }
        for name, values in self.groups.items():
            spreads[name] = projection.spread_between(_numbered(values), _LEAST_RATIO)
        return self._clearest(spreads, _LEAST_RATIO)

    @cached_property
    def serial(self) -> float | None:
        """The correlation of each residual with the next in file order."""
        return self._in_file_order(_LEAST_CORRELATION)

    @property
    def slight_serial(self) -> float | None:
        """The same, however small, if it is beyond chance."""
        return self._in_file_order(0)

    def _in_file_order(self, least: float) -> float | None:
        if self.is_sorted:
            return None
        earlier = np.flatnonzero((np.diff(self._places) == 1) | self._whole)
        return self._correlation(earlier, earlier + 1, least)

    def serial_along(self, name: str) -> float | None:
        """The same in the order of an input."""
        order = np.argsort(self.numbers[name], kind="stable")
        # Ties stay in file order, which may be that of the response.
        apart = np.flatnonzero(np.diff(self.numbers[name][order]))
        return self._correlation(order[apart], order[apart + 1], _LEAST_CORRELATION)

    def with_curve(self, name: str) -> Projection:
        """What is left once a curve along this input is allowed."""
        curves = self._curves[list(self.numbers).index(name)]
        curved = Projection(np.hstack([self._x, curves.T]), self.projection.residuals)
        return curved if curved.df > 1 else self.projection

    @cached_property
    def _straightened(self) -> Projection:
        """A missed curve would pass for skew, unequal spread and serial correlation."""
        return self.projection if self.bend is None else self.with_curve(self.bend.name)

    @cached_property
    def _values(self) -> Matrix:
        return np.array(list(self.numbers.values()))

    @cached_property
    def _ranks(self) -> Matrix:
        return ranks_of(self._values)

    @cached_property
    def _curves(self) -> Matrix:
        return curve_columns(self._values, self._ranks, self._root_weights)

    def _correlation(self, earlier: Indices, later: Indices, least: float) -> float | None:
        found = self._straightened.correlation(earlier, later)
        if found.p_value < self._rate and abs(found.size) >= least:
            return found.size
        return None

    def _clearest(self, patterns: Mapping[str, Pattern], least: float) -> Along | None:
        rate = self._rate / max(len(patterns), 1)
        found = [name for name, p in patterns.items() if p.p_value < rate and p.size >= least]
        if not found:
            return None
        name = min(found, key=lambda name: (patterns[name].p_value, -patterns[name].size))
        return Along(name, patterns[name].size)


def _has_few_values(values: NDArray[Any]) -> bool:
    """Whether they are labels, or at most two numbers."""
    if values.dtype == object:
        return True
    others = values[values != values[0]]
    return bool((others == others[:1]).all())


def _numbered(values: NDArray[Any]) -> Indices:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values.tolist()])
