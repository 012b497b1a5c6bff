"""The way back from the solver's columns to the user's, in rational arithmetic."""

import math
from fractions import Fraction

import numpy as np

from leastwise.design.design import Design
from leastwise.design.span import Monomial, Span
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
        self._entries: list[tuple[int, int, Fraction]] = []
        span = Span(design.pieces)
        for index, column in enumerate(design.columns):
            variables = [(design.variables[v], k) for v, k in column.powers]
            monomial = Monomial(tuple((v.expression, k) for v, k in variables), column.parts)
            span.add(monomial, index)
            for exponents, lower in monomial.lowered(
                [v.expression for v, _ in variables if v.shift]
            ):
                top, bottom = 1, 1
                for (variable, k), j in zip(variables, exponents, strict=True):
                    shift, scale = (
                        variable.shift.as_integer_ratio(),
                        variable.scale.as_integer_ratio(),
                    )
                    top *= math.comb(k, j) * (-shift[0]) ** (k - j) * scale[0] ** k
                    bottom *= shift[1] ** (k - j) * scale[1] ** k
                self._entries += [
                    (row, index, Fraction(multiple * top, bottom))
                    for row, multiple in (span.express(lower) or {}).items()
                ]
        self._rows = np.array([row for row, _, _ in self._entries], np.intp)
        self._columns = np.array([column for _, column, _ in self._entries], np.intp)
        self._values = np.array([_rounded(value) for _, _, value in self._entries])

    def coefficients(self, internal: Double) -> Matrix:
        """The user's coefficients, one column per output, from the solver's."""
        outputs = self._design.output_variables[-internal.hi.shape[1] :]
        result = np.empty(internal.hi.shape)
        for k, output in enumerate(outputs):
            pairs = zip(internal.hi[:, k].tolist(), internal.lo[:, k].tolist(), strict=True)
            exact = [Fraction(hi) + Fraction(lo) for hi, lo in pairs]
            totals = [Fraction(0)] * len(exact)
            for row, column, value in self._entries:
                totals[row] += value * exact[column]
            if output.scale != 1:
                totals = [total / Fraction(output.scale) for total in totals]
            totals[0] += Fraction(output.shift)
            result[:, k] = [_rounded(total) for total in totals]
        return result

    def times(self, matrix: Matrix, *, absolute: bool = False) -> Matrix:
        """C times a matrix, in float64."""
        values = np.abs(self._values) if absolute else self._values
        diagonal = self._rows == self._columns
        result: Matrix = values[diagonal, None] * matrix
        others = ~diagonal
        for row in set(self._rows[others].tolist()):
            within = others & (self._rows == row)
            result[row] += values[within] @ matrix[self._columns[within]]
        return result

    def dense(self) -> Double:
        size = len(self._design.columns)
        hi, lo = np.zeros((2, size, size))
        total: dict[tuple[int, int], Fraction] = {}
        for row, column, value in self._entries:
            total[row, column] = total.get((row, column), Fraction(0)) + value
        for where, value in total.items():
            hi[where] = float(value)
            lo[where] = float(value - Fraction(hi[where]))
        return Double(hi, lo)

    def row_norms(self, root: Matrix) -> Vector:
        """The user's standard errors, from a root of the solver's covariance."""
        product = self.times(root)
        # Squares of 1e200 would overflow.
        largest = np.maximum(np.abs(product).max(axis=1, initial=0), np.finfo(float).tiny)
        norms: Vector = largest * np.linalg.norm(product / largest[:, None], axis=1)
        return norms


def _rounded(value: Fraction) -> float:
    if value and not -1000 < value.numerator.bit_length() - value.denominator.bit_length() < 1020:
        raise FitError(
            "a coefficient is too large or too small for a float in the columns' own units.\n"
            "Rescale the column, as in poly(I(x / 1e100), 3), or lower the degree."
        )
    return float(value)
