"""Carries the summary of a search's rows over to the winner's own design, to save its pass."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from leastwise.design.design import Design
from leastwise.selection.scoring.summaries import Pile
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.gram import Gram
from leastwise.summary.qr import QRSummary

# Of a scale, whose square must not overflow.
_LARGEST_EXPONENT = 200


def with_summary(rows: TrainingRows, source: Design, pile: Pile) -> TrainingRows:
    """The rows with their summary, if `pile` is that of a design which holds their columns."""
    target, pieces = rows.design, dict[object, int]()
    rest = ("outputs", "classes", "offsets", "fills", "bounds")
    if any(getattr(source, name) != getattr(target, name) for name in rest):
        return rows
    known = {key: (j, scale) for j, (key, scale) in enumerate(_described(source, pieces))}
    wanted = list(_described(target, pieces))
    if not all(scale and key in known and known[key][1] for key, scale in wanted):
        return rows
    others = [*range(source.y.start, source.y.stop), *[0] * (not target.intercept)]
    pile = pile.of_columns(np.array([known[key][0] for key, _ in wanted] + others))
    # These are powers of two, so exact.
    ratios = np.array([scale / known[key][1] for key, scale in wanted] + [1.0] * len(others))
    if not pile.is_rough:
        return _SummarisedRows(rows, QRSummary(pile.rows * ratios, pile.n_rows))
    return _SummarisedRows(rows, Gram(pile.gram().products * ratios * ratios[:, None], pile.n_rows))


def _described(design: Design, pieces: dict[object, int]) -> Iterator[tuple[object, float]]:
    """Each column in words that another design shares, and its scale: 0 if that is extreme."""
    numbers = [pieces.setdefault(piece, len(pieces)) for piece in design.pieces]
    for column in design.columns:
        variables = [(design.variables[number], k) for number, k in column.powers]
        powers = frozenset((v.expression, v.shift, k) for v, k in variables)
        parts = frozenset((numbers[number], index) for number, index in column.parts)
        exponent = sum(math.log2(v.scale) * k for v, k in variables)
        yield (powers, parts), 2.0 ** round(exponent) if abs(exponent) < _LARGEST_EXPONENT else 0.0


class _SummarisedRows(TrainingRows):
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
