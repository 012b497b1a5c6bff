"""The way back from the solver's columns to the user's, in rational arithmetic."""

import math
import sys
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.design import Column, Design
from leastwise.design.span import ColumnSpan, Monomial
from leastwise.errors import FitError
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double


class Expansion:
    """The triangular matrix C with (solver's columns) = (user's columns) C.

    The user's coefficients are C times the solver's. Its terms can cancel by many digits, as
    for a cubic in the year, so that product is exact and is rounded once.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        # For plain columns C is the identity but for its first row, which holds these.
        self._offsets = _plain_offsets(design)
        # C in float64: its diagonal, and the other entries that are not 0.
        self._diagonal = np.ones(len(design.columns))
        if self._offsets is not None:
            (self._columns,) = self._offsets.nonzero()
            self._rows, self._values = 0 * self._columns, self._offsets[self._columns]
            return
        rows, columns = np.array(list(self._entries), np.intp).reshape(-1, 2).T
        values, off = np.array(list(map(_rounded, self._entries.values()))), rows != columns
        self._diagonal[rows[~off]] = values[~off]
        self._rows, self._columns, self._values = rows[off], columns[off], values[off]

    @cached_property
    def _entries(self) -> dict[tuple[int, int], Fraction]:
        """Those in which C differs from the identity, by row and column."""
        design, entries = self._design, dict[tuple[int, int], Fraction]()
        if self._offsets is not None:
            return {(0, j): Fraction(v) for j, v in enumerate(self._offsets.tolist()) if v}
        span = ColumnSpan(design.pieces)
        # The levels that follow may be very many, and are as the user would have them.
        for index, column in enumerate(design.columns[: design.n_fixed]):
            span.add(monomial_of(design, column), index)
            for monomial, value in multiplied_out(design, column) if column.powers else ():
                for row, multiple in (span.express(monomial) or {}).items():
                    entries[row, index] = entries.get((row, index), 0) + multiple * value
        return {(i, j): value for (i, j), value in entries.items() if value != (i == j)}

    def coefficients(self, internal: Double) -> Matrix:
        """The user's coefficients, one column per output, from the solver's."""
        outputs = self._design.output_variables[-internal.hi.shape[1] :]
        result: Matrix = internal.hi + internal.lo
        if self._offsets is not None:
            terms = internal * self._offsets[:, None]
            parts = np.concatenate([terms.hi, terms.lo, internal.hi[:1], internal.lo[:1]]).T
            pairs = zip(parts.tolist(), outputs, strict=True)
            result[0] = [math.fsum([*part, output.shift]) for part, output in pairs]
            return result
        # Most columns of a large category need no arithmetic.
        entries = {(row, row): Fraction(1) for row, _ in [(0, 0), *self._entries]} | self._entries
        for k, output in enumerate(outputs):
            hi, lo = internal.hi[:, k].tolist(), internal.lo[:, k].tolist()
            totals = dict.fromkeys((row for row, _ in entries), Fraction(0))
            for (row, column), value in entries.items():
                totals[row] += value * (Fraction(hi[column]) + Fraction(lo[column]))
            scale = Fraction(output.scale)
            totals[0] += Fraction(output.shift) * scale
            result[:, k] /= output.scale
            result[list(totals), k] = [_rounded(total / scale) for total in totals.values()]
        return result

    def times(self, matrix: Matrix) -> Matrix:
        """C times a matrix, in float64."""
        result: Matrix = self._diagonal[:, None] * matrix
        if self._offsets is not None:
            result[0] += self._values @ matrix.take(self._columns, axis=0)
            return result
        for row in set(self._rows.tolist()):
            within = self._rows == row
            result[row] += self._values[within] @ matrix[self._columns[within]]
        return result

    def exact_rows(self) -> list[dict[int, Fraction]]:
        """The entries of each row of C that are not 0, by column."""
        rows = [{j: Fraction(1)} for j in range(len(self._diagonal))]
        for (row, column), value in self._entries.items():
            rows[row][column] = value
        return rows

    def sparse(self) -> Any:
        """C in float64."""
        from scipy.sparse import csr_array, diags

        diagonal = csr_array(diags(self._diagonal))
        return diagonal + csr_array((self._values, (self._rows, self._columns)), diagonal.shape)

    def dense(self) -> Double:
        """C to about 30 digits."""
        found = Double.of(np.diag(self._diagonal))
        found.hi[self._rows, self._columns] = self._values
        for where, value in self._entries.items() if self._offsets is None else ():
            found.lo[where] = float(value - Fraction(found.hi[where]))
        return found

    def row_norms(self, root: Matrix) -> Vector:
        """The user's standard errors, from a root of the solver's covariance."""
        product = self.times(root)
        # Squares of 1e200 would overflow. A root can be large, so its sizes get no array.
        least = sys.float_info.min
        largest = np.maximum(product.max(axis=1, initial=least), -product.min(axis=1, initial=0))
        product /= largest[:, None]
        norms: Vector = largest * np.sqrt(np.square(product, out=product).sum(axis=1))
        return norms


def monomial_of(design: Design, column: Column) -> Monomial:
    """A solver's column without its shifts and scales."""
    powers = tuple((design.variables[v].expression, k) for v, k in column.powers)
    return Monomial(powers, column.parts)


def multiplied_out(design: Design, column: Column) -> Iterator[tuple[Monomial, Fraction]]:
    """A solver's column as a sum: products of raw expressions, each with its multiple."""
    variables = [(design.variables[v], k) for v, k in column.powers]
    shifted = [v.expression for v, _ in variables if v.shift]
    for exponents, lower in monomial_of(design, column).lowered(shifted):
        # In integers, for each product of fractions would look for common factors.
        top, bottom = 1, 1
        for (variable, k), j in zip(variables, exponents, strict=True):
            shift, scale = variable.shift.as_integer_ratio(), variable.scale.as_integer_ratio()
            top *= math.comb(k, j) * (-shift[0]) ** (k - j) * scale[0] ** k
            bottom *= shift[1] ** (k - j) * scale[1] ** k
        yield lower, Fraction(top, bottom)


def _plain_offsets(design: Design) -> Vector | None:
    if not design.plain_inputs:
        return None
    if {v.scale for v in (*design.variables, *design.outputs)} != {1}:
        return None
    return np.array([0.0] * design.intercept + [-v.shift for v in design.variables])


def _rounded(value: Fraction) -> float:
    if value and not -1000 < value.numerator.bit_length() - value.denominator.bit_length() < 1020:
        raise FitError(
            "a coefficient is too large or too small for a float in the columns' own units.\n"
            "Rescale the column, as in poly(I(x / 1e100), 3), or lower the degree."
        )
    return float(value)
