"""The way back from the solver's columns to the user's, in rational arithmetic."""

import math
from fractions import Fraction
from itertools import repeat
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.span import ColumnSpan, Monomial
from leastwise.errors import FitError
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double

_ONE = Fraction(1)


class Expansion:
    """The triangular matrix C with (solver's columns) = (user's columns) C.

    The user's coefficients are C times the solver's. Its terms can cancel by many digits, as
    for a cubic in the year, so that product is exact and is rounded once.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self._entries: list[tuple[int, int, Fraction]] = []
        # For plain columns C is the identity but for its first row, which holds these.
        self._offsets = _plain_offsets(design)
        size = len(design.columns)
        if self._offsets is not None:
            shifted = np.flatnonzero(self._offsets)
            self._rows = np.concatenate([np.arange(size), np.zeros_like(shifted)])
            self._columns = np.concatenate([np.arange(size), shifted])
            self._values = np.concatenate([np.ones(size), self._offsets[shifted]])
            return
        # Shrunk levels come last, may be very many, and are as the user would have them.
        bulk = next((term.start for term in design.listed_terms if term.kind == "shrunk"), size)
        span = ColumnSpan(design.pieces)
        for index, column in enumerate(design.columns[:bulk]):
            variables = [(design.variables[v], k) for v, k in column.powers]
            monomial = Monomial(tuple((v.expression, k) for v, k in variables), column.parts)
            span.add(monomial, index)
            if not variables:
                self._entries.append((index, index, _ONE))
                continue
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
        self._entries += zip(range(bulk, size), range(bulk, size), repeat(_ONE))
        self._rows = np.array([row for row, _, _ in self._entries], np.intp)
        self._columns = np.array([column for _, column, _ in self._entries], np.intp)
        self._values = np.array([1.0 if v is _ONE else _rounded(v) for _, _, v in self._entries])

    def coefficients(self, internal: Double) -> Matrix:
        """The user's coefficients, one column per output, from the solver's."""
        outputs = self._design.output_variables[-internal.hi.shape[1] :]
        result = np.empty(internal.hi.shape)
        if self._offsets is not None:
            result[:] = internal.hi + internal.lo
            terms = internal * self._offsets[:, None]
            parts = np.concatenate([terms.hi, terms.lo, internal.hi[:1], internal.lo[:1]]).T
            pairs = zip(parts.tolist(), outputs, strict=True)
            result[0] = [math.fsum([*part, output.shift]) for part, output in pairs]
            return result
        # Most columns of a large category need no arithmetic.
        changed = {r for r, c, v in self._entries if v is not _ONE and (r != c or v != 1)} | {0}
        entries = [entry for entry in self._entries if entry[0] in changed]
        for k, output in enumerate(outputs):
            hi, lo = internal.hi[:, k].tolist(), internal.lo[:, k].tolist()
            used = entries if output.scale == 1 else self._entries
            totals = dict.fromkeys((row for row, _, _ in used), Fraction(0))
            for row, column, value in used:
                totals[row] += value * (Fraction(hi[column]) + Fraction(lo[column]))
            if output.scale != 1:
                totals = {row: total / Fraction(output.scale) for row, total in totals.items()}
            totals[0] += Fraction(output.shift)
            result[:, k] = internal.hi[:, k] + internal.lo[:, k]
            result[list(totals), k] = [_rounded(total) for total in totals.values()]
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

    def exact_rows(self) -> list[dict[int, Fraction]]:
        """The entries of each row of C that are not 0, by column."""
        entries: Any = self._entries
        if self._offsets is not None:
            values = map(Fraction, self._values.tolist())
            entries = zip(self._rows.tolist(), self._columns.tolist(), values, strict=True)
        rows: list[dict[int, Fraction]] = [{} for _ in self._design.columns]
        for row, column, value in entries:
            rows[row][column] = rows[row].get(column, 0) + value
        return [{column: value for column, value in row.items() if value} for row in rows]

    def sparse(self) -> Any:
        from scipy.sparse import csr_array

        size = len(self._design.columns)
        return csr_array((self._values, (self._rows, self._columns)), shape=(size, size))

    def dense(self) -> Double:
        size = len(self._design.columns)
        hi, lo = np.zeros((2, size, size))
        if self._offsets is not None:
            hi[self._rows, self._columns] = self._values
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
        tiny = np.finfo(float).tiny
        largest = np.maximum(product.max(axis=1, initial=tiny), -product.min(axis=1, initial=0))
        product /= largest[:, None]
        norms: Vector = largest * np.sqrt(np.square(product, out=product).sum(axis=1))
        return norms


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
