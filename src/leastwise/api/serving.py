"""Predictions for a few clean rows, without a reader or a runner.

Whatever a reader would have to interpret is left to one.
"""

from typing import Any

import numpy as np
import polars as pl

from leastwise.data.block import Block, Labels
from leastwise.data.missing_codes import LIKELY_CODES
from leastwise.data.raw import RowOrigin
from leastwise.errors import DataError
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.prediction.table import Tabulator
from leastwise.notes import Note

# So few that BLAS starts no threads, which would change the rounding.
_MOST_CELLS = 4_096
_NUMBERS = frozenset({float, int, np.float64, np.int64})
# From 4 MB on, NumPy asks for huge pages, which are much quicker to fill.
_HUGE_PAGE_ROWS = 2**19
_MOST_PREPARED = 16
_EXACT = 2**53
_FIRST = np.zeros(1, np.int32)


class Server:
    """Takes a small array of floats, or a dict of single values. It prepares only once."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._names = fitted, fitted.predictors
        self._tabulators: dict[Asked, Tabulator] = {}
        kinds = {name: fitted.inputs[name].type.kind for name in self._names}
        self._numeric = [name for name, kind in kinds.items() if kind == "number"]
        self._others = {name: kind for name, kind in kinds.items() if kind != "number"}
        self._minds_codes = any(fitted.inputs[name].type.new_codes_are_gaps for name in self._names)
        self._levels = {name: frozenset(known) for name, known in fitted.design.levels.items()}

    def predict(self, data: Any, asked: Asked) -> tuple[pl.DataFrame, list[Note]] | None:
        """The table and its notes; or None if the rows need a reader."""
        fitted = self._fitted
        # A new row's own spread may depend on other columns: its weight, or its time.
        reads_more = fitted.settings.precisions or fitted.selection or fitted.departures.neighbours
        if asked.residuals or asked.explain:
            return None
        if reads_more and asked.interval not in (None, "confidence"):
            return None
        if (block := self._block(data)) is None:
            return None
        if (tabulator := self._tabulators.get(asked)) is None:
            tabulator = Tabulator(Predictor(fitted, asked))
            if len(self._tabulators) < _MOST_PREPARED:
                self._tabulators[asked] = tabulator
        try:
            table, causes = tabulator.table(block)
        except DataError:
            return None  # a reader will say where, in the data's own terms
        return table, tabulator.notes(causes)

    def block_rows(self, data: Any, asked: Asked) -> int | None:
        """For a long array that needs only a product, whose time would go on fresh memory."""
        if not isinstance(data, np.ndarray) or data.ndim != 2 or len(data) < 2 * _HUGE_PAGE_ROWS:
            return None
        if asked.interval or not self._fitted.design.plain_inputs:
            return None
        # An even number of blocks keeps two threads equally busy.
        return -(-len(data) // (len(data) // _HUGE_PAGE_ROWS // 2 * 2))

    def _block(self, data: Any) -> Block | None:
        if self._fitted.markers.na or not 0 < len(self._names) <= _MOST_CELLS:
            return None
        if type(data) is dict:
            return self._from_dict(data)
        if type(data) is not np.ndarray or self._others or data.dtype != np.float64:
            return None
        if data.shape[1:] != (len(self._names),) or not 0 < data.size <= _MOST_CELLS:
            return None
        return self._of(data, {})

    def _from_dict(self, row: dict[Any, Any]) -> Block | None:
        values = [row.get(name) for name in self._numeric]
        if not _NUMBERS.issuperset(map(type, values)) or max(map(abs, values), default=0) > _EXACT:  # type: ignore[arg-type]
            return None
        labels = {}
        for name, kind in self._others.items():
            value = row.get(name)
            if kind == "boolean" and type(value) is bool:
                labels[name] = Labels(_FIRST, (str(value).lower(),))
            elif kind == "text" and type(value) is str and value in self._levels.get(name, ()):
                labels[name] = Labels(_FIRST, (value,))
            else:
                return None
        return self._of(np.array([values], float), labels)

    def _of(self, matrix: Any, labels: dict[str, Labels]) -> Block | None:
        if self._minds_codes and not LIKELY_CODES.isdisjoint(matrix.ravel().tolist()):
            return None
        numbers = dict(zip(self._numeric, matrix.T, strict=True))
        whole = matrix if self._numeric else None
        return Block(0, len(matrix), RowOrigin("", 0), numbers, labels, None, whole)
