"""Resolved terms, as they are saved with a model.

The solvers never see the user's columns. They see columns with the same span, made from
shifted and scaled inputs; `expansion` leads back to the user's coefficients.
"""

from functools import cached_property
from typing import NamedTuple

import msgspec

from leastwise.design.bases import AnyBasis
from leastwise.design.categorical import Category
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import label

INTERCEPT = "(Intercept)"


class Variable(msgspec.Struct, frozen=True):
    """(expression - shift) * scale, where the scale is a power of two and so is exact."""

    expression: str
    shift: float
    scale: float


class Column(NamedTuple):
    """A product. With nothing in it, it is the intercept."""

    powers: tuple[tuple[int, int], ...] = ()  # a variable's number, and its exponent
    parts: tuple[tuple[int, int], ...] = ()  # a piece's number, and its level or column


class Design(msgspec.Struct, frozen=True, dict=True):
    """The layout of the matrix [X | Y], followed by a column of ones if X has none."""

    variables: tuple[Variable, ...]
    pieces: tuple[Category | AnyBasis, ...]
    columns: tuple[Column, ...]
    names: tuple[str, ...]
    # Y holds either these, or an indicator of each class.
    outputs: tuple[Variable, ...] = ()
    classes: Category | None = None

    @property
    def intercept(self) -> bool:
        return self.columns[:1] == (Column(),)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        if self.classes is not None:
            return self.classes.levels
        return tuple(label(parse_expression(output.expression)) for output in self.outputs)

    @property
    def x(self) -> slice:
        return slice(0, len(self.columns))

    @property
    def y(self) -> slice:
        return slice(len(self.columns), len(self.columns) + len(self.output_names))

    @property
    def ones(self) -> int:
        return 0 if self.intercept else int(self.y.stop)

    @property
    def width(self) -> int:
        return int(self.y.stop) + (not self.intercept)

    @property
    def output_variables(self) -> tuple[Variable, ...]:
        """How each column of Y was shifted and scaled."""
        return self.outputs or tuple(Variable(name, 0.0, 1.0) for name in self.output_names)

    def is_unit_free(self, column: Column) -> bool:
        """Whether a column belongs to a basis and carries no input's unit."""
        return not column.powers and any(
            not isinstance(self.pieces[piece], Category) for piece, _ in column.parts
        )
