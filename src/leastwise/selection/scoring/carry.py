"""Carries the summary of one design over to another whose columns it holds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.design.design import Column, Design
from leastwise.numeric import Indices, Vector
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.gram import Gram
from leastwise.summary.qr import QRSummary, triangle

# Of a scale, whose square must not overflow.
_LARGEST_EXPONENT = 200


@dataclass(frozen=True, slots=True, eq=False)
class Carry:
    """Where a design's whole matrix lies in another's. The ratios are powers of two, so exact."""

    positions: Indices
    ratios: Vector

    @classmethod
    def between(cls, source: Design, target: Design) -> "Carry | None":
        """None if the source, which has an intercept, lacks a column of the target."""
        rest = ("outputs", "classes", "offsets", "fills", "bounds")
        if any(getattr(source, name) != getattr(target, name) for name in rest):
            return None
        pieces: dict[object, int] = {}
        known = {key: (j, scale) for j, (key, scale) in enumerate(_described(source, pieces))}
        positions, ratios = [], []
        for key, scale in _described(target, pieces):
            if key not in known or not (scale and known[key][1]):
                return None
            positions.append(known[key][0])
            ratios.append(scale / known[key][1])
        others = [*range(source.y.start, source.y.stop), *[0] * (not target.intercept)]
        return cls(np.array(positions + others), np.array(ratios + [1.0] * len(others)))

    def __call__(self, summary: Gram | QRSummary) -> Gram | QRSummary:
        if isinstance(summary, QRSummary):
            return QRSummary(triangle(summary.r[:, self.positions] * self.ratios), summary.n_rows)
        products = summary.products[np.ix_(self.positions, self.positions)]
        return Gram(products * self.ratios * self.ratios[:, None], summary.n_rows)


def _described(design: Design, pieces: dict[object, int]) -> Iterator[tuple[object, float]]:
    """Each column in words that another design shares, and its scale: 0 if that is extreme."""
    numbers = [pieces.setdefault(piece, len(pieces)) for piece in design.pieces]
    for column in design.columns:
        variables = [(design.variables[number], k) for number, k in column.powers]
        powers = frozenset((v.expression, v.shift, k) for v, k in variables)
        parts = frozenset((numbers[number], index) for number, index in column.parts)
        yield (powers, parts), _scale(design, column)


def _scale(design: Design, column: Column) -> float:
    exponent = sum(math.log2(design.variables[number].scale) * k for number, k in column.powers)
    return 2.0 ** round(exponent) if abs(exponent) < _LARGEST_EXPONENT else 0.0


class SummarisedRows(TrainingRows):
    """Rows whose summary is known. Only a Gram matrix that proves too rough costs a pass."""

    def __init__(self, rows: TrainingRows, known: Gram | QRSummary) -> None:
        super().__init__(rows.dataset, rows.design, rows.weight, rows._response_means)
        self._known = known
        if isinstance(known, QRSummary):
            self._summary = known

    def try_gram(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit | None:
        assert isinstance(self._known, Gram)
        summary = QRSummary.from_gram(self._known, len(self.design.columns))
        if summary is None or not (linear := solve(summary)).is_accurate(from_gram=True):
            return None
        self._summary, self.from_gram = summary, True
        return linear
