"""A bounded, seeded sample of a table's usable rows, with the model's view of each."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leastwise.design.categorical import MISSING_LEVEL
from leastwise.design.rows import Rows
from leastwise.inference.leverage import Whitened
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.hashing import scramble
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.excerpt import RUN, Places
from leastwise.summary.sums import Sums

# Numbers, or labels as objects, by column name.
Columns = dict[str, NDArray[Any]]

MOST_ROWS = 20_000
MOST_POINTS = 2_000
# Of a wider table only the responses and predictions are kept.
MOST_COLUMNS = 1_000
_MOST_CELLS = 2_000_000


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """In file order."""

    x: Matrix  # no columns, if there would be too many
    y: Matrix  # in the solver's units, like eta
    eta: Matrix
    weights: Vector
    columns: Columns
    places: Places

    def __len__(self) -> int:
        return len(self.y)

    @classmethod
    def of(cls, predictor: Predictor, rows: Rows, *, with_columns: bool = True) -> Self:
        """All of these rows that the model can predict."""
        fitted, rows = predictor.fitted, predictor.labelled(rows)
        x, names = predictor.predictors(rows), (*fitted.predictors, *fitted.responses)
        if not with_columns or len(names) > MOST_COLUMNS:
            names = ()
        return cls(
            x.dense() if fitted.design.width <= MOST_COLUMNS else np.empty((rows.size, 0)),
            predictor.encoder.responses(rows),
            predictor.eta(rows, x),
            rows.weights_or_ones.copy(),
            {name: _column(rows, name) for name in names},
            Places.of(rows.block, rows.indices),
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """One after the other."""
        return cls(
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.eta for part in parts]),
            np.concatenate([part.weights for part in parts]),
            {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns},
            Places.joined([part.places for part in parts]),
        )

    def whitened(self, fitted: Fitted, x: Matrix) -> Whitened:
        """Its rows in the linearised model. `x` is its own, or that times a root."""
        found = fitted.distribution.derivatives(self.eta, self.y)
        return Whitened(self.eta, x[None], found, self.weights)

    @property
    def points(self) -> Indices:
        """The rows to draw."""
        return self.some(MOST_POINTS)

    def some(self, count: int) -> Indices:
        """At most so many of its rows, at random."""
        lots = scramble(self.places.numbers.astype(np.uint64))
        return np.sort(np.argsort(lots)[:count])


def draw_sample(fitted: Fitted, dataset: Dataset, n_rows: int, most: int = MOST_ROWS) -> Sample:
    """From one pass over `n_rows` usable rows."""
    width = fitted.design.width
    wanted = min(most, max(_MOST_CELLS // width, 2 * MOST_POINTS))
    step, rows = (
        partial(_sampled, Predictor(fitted, Asked())),
        dataset.thinned(n_rows / wanted, RUN),
    )
    return Sample.joined(rows.reduce(step, chunk_rows(width), "Sampling").parts[0])


def _sampled(predictor: Predictor, rows: Rows) -> Sums:
    return Sums(([Sample.of(predictor, rows)] if rows.size else [],))


def _column(rows: Rows, name: str) -> NDArray[Any]:
    if name in rows.slots:
        return rows.column(name).copy()
    labels = rows.labels(name)
    return np.array([*labels.levels, MISSING_LEVEL], object)[labels.codes]
