"""Rows that no table holds, at which a model is tried."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.data.block import Block, Labels
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix, Vector


@dataclass(frozen=True, slots=True)
class _Origin:
    place: str

    def locate(self, row: int) -> str:
        return self.place


def made_up_rows(
    fitted: Fitted,
    size: int,
    numbers: Mapping[str, Vector],
    labels: Mapping[str, Labels],
    place: str = "a made-up row",
) -> Rows:
    """Unchecked rows of some of a model's inputs. Errors say that they are at `place`."""
    screen = fitted.row_filter(name for name in (*numbers, *labels) if name in fitted.inputs)
    return next(screen.cut(Block(0, size, _Origin(place), numbers, labels), size + 1))


def evaluated(rows: Rows, expressions: Iterable[str]) -> Matrix:
    """By expression and row. NaN or infinite where one is undefined."""
    each = [np.broadcast_to(rows.evaluate(parse_expression(e)), rows.size) for e in expressions]
    return np.reshape(each, (len(each), rows.size))
