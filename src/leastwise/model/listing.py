"""Which of a model's coefficients are shown, and under what names."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from leastwise.design.design import Design
from leastwise.numeric import Indices, Matrix


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """A table by name and output. Ordered classes have one output: thresholds, then slopes."""

    names: tuple[str, ...]
    # By name: its column of the design. By name and output: its linear predictor.
    columns: Indices
    predictors: Indices
    n_thresholds: int = 0  # each is minus the intercept of its linear predictor

    @classmethod
    def of(cls, design: Design, listed: slice, n_predictors: int, *, ordered: bool) -> Self:
        names, columns = design.names[listed], np.arange(listed.start, listed.stop)
        if not ordered or listed.start:
            each = np.arange(1 if ordered else n_predictors)
            return cls(names, columns, np.broadcast_to(each, (len(names), len(each))))
        thresholds = tuple(map("|".join, pairwise(design.output_names)))
        predictors = np.pad(np.arange(n_predictors), (0, len(names) - 1))[:, None]
        columns = np.pad(columns, (n_predictors - 1, 0))
        return cls(thresholds + names[1:], columns, predictors, n_predictors)

    @property
    def signs(self) -> Matrix:
        """By name, as a column."""
        return np.where(np.arange(len(self.names)) < self.n_thresholds, -1.0, 1.0)[:, None]

    def take(self, values: Matrix) -> Matrix:
        """From values by column and linear predictor. Estimates need their `signs` too."""
        return np.asarray(values[self.columns[:, None], self.predictors])
