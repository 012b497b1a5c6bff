"""A few thousand usable rows of a block: small enough to stay in the processor's cache."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from leastwise.data.block import Block, Labels
from leastwise.design.expression import evaluate
from leastwise.design.matrix import is_sparse
from leastwise.errors import DataError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, column_names, label, number_text
from leastwise.numeric import Indices, Mask, Matrix, Vector


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    block: Block
    positions: slice | Indices  # in the block
    size: int
    # The numeric columns side by side, and where each name is: (panel, column).
    panels: tuple[Matrix, ...]
    slots: Mapping[str, tuple[int, int]]
    weights: Vector | None = None
    # Which part of a validation plan each row belongs to.
    cells: Indices | None = None
    # Shared by all the rows of a block, for what is worked out once a block.
    memo: dict[Any, Any] = field(default_factory=dict)
    # The lows and negated highs of the panels' columns, where they are known.
    extremes: Matrix | None = None

    @property
    def indices(self) -> Indices:
        if isinstance(self.positions, slice):
            return np.arange(self.positions.start, self.positions.stop, self.positions.step)
        return self.positions

    def take(self, wanted: Mask) -> "Rows":
        return self if wanted.all() else self.at(np.flatnonzero(wanted))

    def at(self, chosen: Indices) -> "Rows":
        return replace(
            self,
            positions=self.indices[chosen],
            size=len(chosen),
            panels=tuple(
                panel[chosen] if is_sparse(panel) else panel.T.take(chosen, axis=1).T
                for panel in self.panels
            ),
            extremes=None,
            weights=None if self.weights is None else self.weights[chosen],
            cells=None if self.cells is None else self.cells[chosen],
        )

    def locate(self, row: int) -> str:
        return self.block.origin.locate(int(self.indices[row]))

    def labels(self, name: str) -> Labels:
        whole = self.block.labels[name]
        return Labels(whole.codes[self.positions], whole.levels)

    def column(self, name: str) -> Vector:
        """A numeric column, or a boolean one as 0 and 1."""
        if name in self.slots:
            panel, index = self.slots[name]
            found: Any = self.panels[panel]
            column: Vector = (
                found[:, [index]].toarray()[:, 0] if is_sparse(found) else found[:, index]
            )
            return column
        labels = self.labels(name)
        return np.array([level == "true" for level in labels.levels], float)[labels.codes]

    def leads_with(self, names: tuple[str, ...]) -> bool:
        """Whether these are the first columns of the first panel, in order."""
        if not self.panels or self.panels[0].shape[1] < len(names):
            return False
        return tuple(islice(self.slots, len(names))) == names

    def values(self, expression: str) -> Vector:
        """An expression's values, all finite."""
        node = parse_expression(expression)
        values = evaluate(node, self.column)
        if isinstance(node, Name) or np.isfinite(values).all():
            return values
        row = int(np.argmin(np.isfinite(values)))
        names = dict.fromkeys(column_names(node))
        cells = " and ".join(f"{name} is {number_text(self.column(name)[row])}" for name in names)
        what = "undefined" if np.isnan(values[row]) else "infinite"
        raise DataError(
            f"{self.locate(row)}: {label(node)} is {what}, because {cells}.\n"
            "Correct the value, mark it as missing with --na, or use another transform, "
            "such as log1p(x) for a column with zeros."
        )
