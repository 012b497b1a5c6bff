"""From rows to the matrix of a design."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, reduce
from operator import mul
from typing import Any

import numpy as np

from leastwise import limits
from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design, Variable
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.double import Double


@dataclass(frozen=True, slots=True, eq=False)
class _Group:
    """Columns that differ only in the levels of their categories. A row fills at most one."""

    product: Column
    categories: tuple[int, ...]
    targets: Indices  # by level of each category: a column's number, or -1


class Encoder:
    def __init__(self, design: Design) -> None:
        self.design = design
        self._plain = _plain_inputs(design)
        self._groups = [] if self._plain else _groups(design)
        self._shifts = np.array([variable.shift for variable in design.variables])

    def matrix(self, rows: Rows) -> Matrix:
        """[X | Y], laid out as the design says."""
        design = self.design
        matrix = self._with_predictors(rows, design.width)
        matrix[:, design.y] = self.responses(rows)
        if not design.intercept:
            matrix[:, design.ones] = 1
        return matrix

    def responses(self, rows: Rows) -> Matrix:
        """Y alone."""
        classes = self.design.classes
        if classes is not None:
            return np.equal.outer(np.arange(len(classes.levels)), classes.codes(rows)).T.astype(
                float
            )
        return np.array([_shifted(rows, output) for output in self.design.outputs]).T

    def predictors(self, rows: Rows) -> Matrix:
        """X alone. A new level gives the zeros of no level."""
        return self._with_predictors(rows, len(self.design.columns))

    def exact_matrix(self, rows: Rows) -> Double:
        """[X | Y] without the rounding of the shifts and the products."""
        design = self.design
        hi = self.matrix(rows)
        lo = np.zeros_like(hi)
        if self._plain:
            first = int(design.intercept)
            inputs = self._inputs(rows)
            lo[:, first : design.x.stop] = Double.sum(inputs, -self._shifts).lo
        for where, values in self._entries(rows, _exactly_shifted):
            if isinstance(values, Double):
                hi[where], lo[where] = values.hi, values.lo
        for index, output in enumerate(design.outputs, design.y.start):
            lo[:, index] = _exactly_shifted(rows, output).lo
        return Double(hi, lo)

    def _with_predictors(self, rows: Rows, width: int) -> Matrix:
        if self._plain:
            inputs, first = self._inputs(rows), int(self.design.intercept)
            # Keep the order of the user's array: transposing costs as much as the products.
            by_rows = inputs.strides[0] > inputs.strides[1]
            matrix = np.empty((rows.size, width), order="C" if by_rows else "F")
            matrix[:, :first] = 1
            np.subtract(inputs, self._shifts, out=matrix[:, first : first + len(self._plain)])
            return matrix
        matrix = np.zeros((rows.size, width), order="F")
        for where, values in self._entries(rows, _shifted):
            matrix[where] = values
        return matrix

    def _inputs(self, rows: Rows) -> Matrix:
        if tuple(rows.slots)[: len(self._plain)] == self._plain and (
            rows.panels[0].shape[1] >= len(self._plain)
        ):
            return rows.panels[0][:, : len(self._plain)]
        return np.array([rows.column(name) for name in self._plain]).T

    def _entries(
        self, rows: Rows, shifted: Callable[[Rows, Variable], Any]
    ) -> Iterator[tuple[tuple[Any, Any], Any]]:
        """(rows, columns) and the values there, in the arithmetic of `shifted`."""
        design = self.design
        powers: dict[int, list[Any]] = {}

        def power(variable: int, exponent: int) -> Any:
            if variable not in powers:
                powers[variable] = [shifted(rows, design.variables[variable])]
            known = powers[variable]
            while len(known) < exponent:
                known.append(known[-1] * known[0])
            return known[exponent - 1]

        @cache
        def evaluated(number: int) -> Any:
            piece = design.pieces[number]
            if isinstance(piece, Category):
                return piece.codes(rows)
            return piece.evaluate([rows.values(text) for text in piece.inputs])

        for group in self._groups:
            factors = [power(*pair) for pair in group.product.powers]
            factors += [evaluated(piece)[:, index] for piece, index in group.product.parts]
            values: Any = reduce(mul, factors) if factors else 1.0
            if not group.categories:
                yield (slice(None), int(group.targets)), values
                continue
            targets = group.targets[tuple(evaluated(piece) for piece in group.categories)]
            filled = np.flatnonzero(targets >= 0)
            yield (filled, targets[filled]), values[filled] if factors else values


def _shifted(rows: Rows, variable: Variable) -> Vector:
    values = rows.values(variable.expression) - variable.shift
    if variable.scale != 1:
        values *= variable.scale
    return values


def _exactly_shifted(rows: Rows, variable: Variable) -> Double:
    return Double.sum(rows.values(variable.expression), -variable.shift).scaled(variable.scale)


def _plain_inputs(design: Design) -> tuple[str, ...]:
    """The columns of the table, if X is just those, shifted; one subtraction then makes it."""
    columns = design.columns[design.intercept :]
    nodes = [parse_expression(variable.expression) for variable in design.variables]
    names = tuple(node.name for node in nodes if isinstance(node, Name))
    plain = (
        len(names) == len(nodes) == len(columns)
        and all(column == (((index, 1),), ()) for index, column in enumerate(columns))
        and all(variable.scale == 1 for variable in design.variables)
    )
    return names if plain else ()


def _groups(design: Design) -> list[_Group]:
    groups: dict[tuple[Column, tuple[int, ...]], _Group] = {}
    sizes = {n: len(p.levels) for n, p in enumerate(design.pieces) if isinstance(p, Category)}
    for index, column in enumerate(design.columns):
        levels = [part for part in column.parts if part[0] in sizes]
        product = Column(column.powers, tuple(p for p in column.parts if p[0] not in sizes))
        categories = tuple(piece for piece, _ in levels)
        if (product, categories) not in groups:
            # One spare slot at the end takes the code -1.
            shape = [sizes[piece] + 1 for piece in categories]
            limits.LEVELS.check(math.prod(shape) / 2, f"The interaction {design.names[index]}")
            groups[product, categories] = _Group(product, categories, np.full(shape, -1))
        groups[product, categories].targets[tuple(level for _, level in levels)] = index
    return list(groups.values())
