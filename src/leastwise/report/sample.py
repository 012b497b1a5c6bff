"""A bounded, seeded sample of a table's usable rows, with the model's view of each."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.model.predict import Asked, Predictor
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.hashing import scramble
from leastwise.summary.dataset import Dataset, chunk_rows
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

    lots: Vector  # uniform; the rows with the lowest are a smaller sample
    y: Matrix  # in the solver's units, like the scores
    scores: Matrix
    weights: Vector
    columns: Columns

    def __len__(self) -> int:
        return len(self.lots)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.lots for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.weights for part in parts]),
            {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns},
        )

    @property
    def points(self) -> Indices:
        """The rows to draw."""
        return np.sort(np.argsort(self.lots)[:MOST_POINTS])


def draw_sample(fitted: Fitted, dataset: Dataset, n_rows: int) -> Sample:
    width = fitted.design.width
    wanted = min(MOST_ROWS, max(_MOST_CELLS // width, 2 * MOST_POINTS))
    step = partial(_sampled, Predictor(fitted, Asked()), wanted / n_rows)
    return Sample.joined(dataset.reduce(step, chunk_rows(width), "Sampling").parts[0])


def known(predictor: Predictor, rows: Rows) -> Rows:
    """Without the rows whose level or class did not occur in training."""
    classes, new = predictor.fitted.design.classes, predictor.unknown_levels(rows)
    return rows.take(~(new if classes is None else new | (classes.codes(rows) < 0)))


def _sampled(predictor: Predictor, share: float, rows: Rows) -> Sums:
    fitted, encoder = predictor.fitted, predictor.encoder
    rows = known(predictor, rows.take(_lots(rows) < share))
    if not rows.size:
        return Sums(([],))
    names = (*fitted.predictors, *fitted.responses)
    sample = Sample(
        _lots(rows),
        encoder.responses(rows),
        encoder.predictors(rows) @ fitted.coef,
        np.ones(rows.size) if rows.weights is None else rows.weights.copy(),
        {name: _column(rows, name) for name in names if len(names) <= MOST_COLUMNS},
    )
    return Sums(([sample],))


def _lots(rows: Rows) -> Vector:
    # By place, not by content: equal rows must be drawn independently.
    return scramble(rows.indices.astype(np.uint64) + np.uint64(rows.block.index << 36)) / 2.0**64


def _column(rows: Rows, name: str) -> NDArray[Any]:
    if name in rows.slots:
        return rows.column(name).copy()
    labels = rows.labels(name)
    return np.array([labels.levels[code] for code in labels.codes.tolist()], object)
