"""From rows to the matrix of a design."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import count, product
from operator import mul
from typing import Any

import numpy as np

from leastwise import limits
from leastwise.design.bases.smooth import Smooth
from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design, Variable
from leastwise.design.matrix import FEW_COLUMNS, DesignMatrix, by_column
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name
from leastwise.kernels.dense import Panels, add_effects
from leastwise.kernels.sparse import compressed_rows
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.numeric.sparse import as_dense, is_sparse

# A shift, over its column's range, that can be left to the products at a cost of a digit or two.
_FAR = 30
_CACHED_CELLS, _MOST_CELLS, _SHORT_ROW = 600_000, 1_500_000, 12


@dataclass(frozen=True, slots=True, eq=False)
class _Group:
    """Columns that differ only in the levels of their categories. A row fills at most one.

    The columns of a smooth count as levels, of which a row fills a few.
    """

    product: Column
    categories: tuple[int, ...]
    targets: Indices  # by level of each category: a column's number, or -1

    def columns(self, codes: tuple[Indices, ...]) -> Any:
        """The one that each row fills, or -1. Without categories, one number."""
        return self.targets.take(codes[0]) if len(codes) == 1 else self.targets[codes]


class Encoder:
    """Gives X and Y of any rows, in the columns of one design."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._plain = design.plain_inputs
        self._slopes = slice(int(design.intercept), design.x.stop)
        self._groups = [] if self._plain else _groups(design)
        self.shifts = np.array([variable.shift for variable in design.variables])
        scales = [variable.scale for variable in design.variables]
        self._scales = np.array(scales) if set(scales) - {1} else None
        self._placed: tuple[object, tuple[Indices, Vector]] | None = None

    def far_columns(self, spans: Mapping[str, float]) -> Mask | None:
        """For `wide_predictors`, given each column's range. None unless X is plain columns."""
        if not self._plain:
            return None
        far: Mask = np.abs(self.shifts) > _FAR * np.array([spans.get(n, 1) for n in self._plain])
        return far

    def matrix(self, rows: Rows) -> Matrix:
        """[X | Y] for least squares, laid out as the design says. Y is less its offset."""
        design = self.design
        matrix = self._with_predictors(rows, design.width)
        matrix[:, design.y] = self.targets(rows)
        if not design.intercept:
            matrix[:, design.ones] = 1
        return matrix

    def compact_predictors(self, rows: Rows) -> DesignMatrix:
        """X alone: dense, and not copied if it is a few plain columns."""
        if self._plain and len(self._plain) <= FEW_COLUMNS:
            return self.wide_predictors(rows)
        return DesignMatrix(self.predictors(rows))

    def gram(self, rows: Rows, extremes: Matrix | None = None) -> Matrix:
        """The weighted products of the columns of `matrix`.

        If that is the table's own columns, the same sweep can find their `extremes`.
        """
        design, weights = self.design, None if rows.weights is None else rows.weights[:, None]
        if (own := self.table_columns(rows)) is not None:
            places, shifts = own
            products = Panels(rows.panels, shifts, ones=True).gram(weights, extremes)[0]
            return np.asarray(products[places[:, None], places])
        beside = [self.targets(rows), np.ones((rows.size, int(not design.intercept)))]
        return np.asarray(self.compact_predictors(rows).panels(*beside).gram(weights)[0])

    def table_columns(self, rows: Rows) -> tuple[Indices, Vector] | None:
        """If `matrix` is only the panels' columns, shifted: where each of its own lies in
        [1 | panels], and the panels' shifts.
        """
        design = self.design
        if (columns := self._table_columns) is None or any(map(is_sparse, rows.panels[:1])):
            return None
        if (placed := self._placed) is None or placed[0] is not rows.slots:
            places = dict(zip(rows.slots, count()))
            at, shifts = np.array([places[name] for name in columns]), np.zeros(len(places))
            shifts[at] = [variable.shift for variable in (*design.variables, *design.outputs)]
            order = np.roll(np.append(at + 1, 0), design.intercept)
            placed = self._placed = rows.slots, (order, shifts)
        return placed[1]

    @cached_property
    def _table_columns(self) -> list[str] | None:
        design = self.design
        nodes = [parse_expression(output.expression) for output in design.outputs]
        names = [*self._plain, *(node.name for node in nodes if isinstance(node, Name))]
        if not (self._plain and nodes) or design.offsets or len(set(names)) < design.width - 1:
            return None
        return names if self._scales is None and {y.scale for y in design.outputs} == {1} else None

    def responses(self, rows: Rows) -> Matrix:
        """Y alone."""
        classes = self.design.classes
        if classes is not None and classes.values is not None:
            return np.equal.outer(classes.values, rows.values(classes.expression)).T.astype(float)
        if classes is not None:
            return np.equal.outer(range(len(classes.levels)), classes.codes(rows)).T.astype(float)
        columns = [_shifted(rows, output) for output in self.design.outputs]
        return columns[0][:, None] if len(columns) == 1 else np.array(columns).T

    def offset(self, rows: Rows) -> Matrix | None:
        """What the formula adds to the linear predictor of each output, in the solver's units."""
        if not self.design.offsets:
            return None
        total = np.sum([rows.values(text) for text in self.design.offsets], axis=0)
        return np.outer(total, [output.scale for output in self.design.outputs] or [1.0])

    def targets(self, rows: Rows) -> Matrix:
        """Y less its offset: what X must explain in least squares."""
        y, offset = self.responses(rows), self.offset(rows)
        return y if offset is None else y - offset

    def predictors(self, rows: Rows) -> Matrix:
        """X alone. A new level gives the levels' shares if they are saved, and else zeros."""
        return self._with_predictors(rows, len(self.design.columns))

    def wide_predictors(self, rows: Rows, far: Mask | None = None) -> DesignMatrix:
        """X alone, without its zeros or a copy.

        `far` marks plain columns that lie so far from 0 that a sparse or a very wide X must really
        be shifted.
        """
        if not self._plain:
            slots = [(g.columns(codes), v) for g, codes, v in self._products(rows, _shifted)]
            body = compressed_rows(slots, (rows.size, len(self.design.columns)))
            for cells, averages in self._averaged(rows):
                from scipy.sparse.linalg import aslinearoperator as operator

                # Multiplied out, each row with a new level would fill all its category's columns.
                body = operator(body) + operator(cells) @ operator(averages)
            return DesignMatrix(body)
        body, offsets = self._inputs(rows), self.shifts
        if far is not None and far.any() and (is_sparse(body) or body.shape[1] > FEW_COLUMNS):
            # They hold no zeros, so a sparse body stores all their entries.
            moved = np.where(far, offsets, 0)
            body, offsets = by_column(np.subtract, body, moved), offsets - moved
        if (scales := self._scales) is not None:
            body, offsets = by_column(np.multiply, body, scales), offsets * scales
        return DesignMatrix(body, self.design.intercept, offsets)

    def product(self, rows: Rows, matrix: Matrix) -> Matrix:
        """X times a matrix, which has a last row of zeros to spare. Indicators only look up rows.

        The rows must have no new level.
        """
        found = list(self._products(rows, _shifted))
        full = [(int(group.targets), values) for group, codes, values in found if not codes]
        columns = np.empty((len(full), rows.size))
        for column, (_, values) in zip(columns, full, strict=True):
            column[:] = values
        result: Matrix = (matrix[[target for target, _ in full]].T @ columns).T
        for group, codes, values in found:
            if not codes:
                continue
            targets = group.columns(codes)
            if isinstance(values, float):
                add_effects(result, matrix, np.where(targets < 0, len(matrix) - 1, targets))
            else:
                result += matrix.take(targets, axis=0) * values[:, None]
        return result

    @property
    def wide_rows(self) -> int:
        """How many rows to take at a time for `wide_predictors`. Plain columns cost no room."""
        return 2**40 if self._plain else self.rows_for(self.design.row_entries)

    def rows_for(self, row_entries: float) -> int:
        """Few enough rows to stay in the cache, unless many must share the cost of large sums."""
        design = self.design
        wanted = _CACHED_CELLS + design.n_fixed**2 + 100 * (len(design.columns) - design.n_fixed)
        return max(int(min(wanted, _MOST_CELLS) / max(row_entries, 1)), 64)

    def exact_matrix(self, rows: Rows) -> Double:
        """[X | Y] without the rounding of the shifts and the products."""
        design = self.design
        hi = self.matrix(rows)
        lo = np.zeros_like(hi)
        if self._plain:
            rest = Double.sum(as_dense(self._inputs(rows)), -self.shifts).lo
            lo[:, self._slopes] = rest if self._scales is None else rest * self._scales
        else:
            for where, values in self._entries(rows, _exactly_shifted):
                if isinstance(values, Double):
                    hi[where], lo[where] = values.hi, values.lo
        for index, output in enumerate(design.outputs, design.y.start):
            lo[:, index] = _exactly_shifted(rows, output).lo
        if (offset := self.offset(rows)) is not None:
            lo[:, design.y] += Double.sum(self.responses(rows), -offset).lo
        return Double(hi, lo)

    def _with_predictors(self, rows: Rows, width: int) -> Matrix:
        if self._plain:
            inputs = as_dense(self._inputs(rows))
            # Transposing costs as much as the products, but NumPy is slow along short rows.
            by_rows = inputs.strides[0] > inputs.strides[1] and width > _SHORT_ROW
            matrix = np.empty((rows.size, width), order="C" if by_rows else "F")
            matrix[:, : self._slopes.start] = 1
            np.subtract(inputs, self.shifts, out=matrix[:, self._slopes])
            if self._scales is not None:
                matrix[:, self._slopes] *= self._scales
            return matrix
        matrix = np.zeros((rows.size, width), order="F")
        for where, values in self._entries(rows, _shifted):
            matrix[where] = values
        for cells, averages in self._averaged(rows):
            matrix[:, self.design.x] += (cells @ averages).toarray()
        return matrix

    def _averaged(self, rows: Rows) -> Iterator[tuple[Any, Any]]:
        """Pairs of sparse matrices, whose products are the entries of rows with a new level."""
        design = self.design
        if not any(c.shares and (c.codes(rows) < 0).any() for c in design.categories):
            return
        from scipy.sparse import csr_array

        for group, codes, values in self._products(rows, _shifted):
            new = np.flatnonzero((np.array(codes) < 0).any(axis=0)) if codes else ()
            if len(new):
                cells = np.ravel_multi_index([c[new] for c in codes], group.targets.shape, "wrap")
                entries = np.broadcast_to(values, rows.size)[new]
                by_cell = csr_array((entries, (new, cells)), (rows.size, group.targets.size))
                yield by_cell, _averages(design, group)

    def _inputs(self, rows: Rows) -> Any:
        if rows.leads_with(self._plain):
            panel, size = rows.panels[0], len(self._plain)
            return panel if panel.shape[1] == size else panel[:, :size]
        return np.array([rows.column(name) for name in self._plain]).T

    def _entries(
        self, rows: Rows, shifted: Callable[[Rows, Variable], Any]
    ) -> Iterator[tuple[tuple[Any, Any], Any]]:
        """(rows, columns) and the values there, in the arithmetic of `shifted`."""
        every = np.arange(rows.size)
        for group, codes, values in self._products(rows, shifted):
            if not codes:
                yield (slice(None), int(group.targets)), values
                continue
            targets = group.columns(codes)
            if targets.min(initial=0) >= 0:
                yield (every, targets), values
                continue
            filled = np.flatnonzero(targets >= 0)
            yield (filled, targets[filled]), values if isinstance(values, float) else values[filled]

    def _products(
        self, rows: Rows, shifted: Callable[[Rows, Variable], Any]
    ) -> Iterator[tuple[_Group, tuple[Indices, ...], Any]]:
        """Each group, the codes of its categories, and the product of its other factors."""
        design = self.design
        held = rows.clamped(design.bounds) if design.bounds else rows
        powers: dict[int, list[Any]] = {}

        def power(variable: int, exponent: int) -> Any:
            if variable not in powers:
                powers[variable] = [shifted(held, design.variables[variable])]
            known = powers[variable]
            while len(known) < exponent:
                known.append(known[-1] * known[0])
            return known[exponent - 1]

        @cache
        def evaluated(number: int) -> Any:
            piece = design.pieces[number]
            if isinstance(piece, Category):
                return [(piece.codes(rows), None)]
            inputs = [held.values(text) for text in piece.inputs]
            return piece.entries(inputs) if isinstance(piece, Smooth) else piece.evaluate(inputs)

        for group in self._groups:
            factors = [power(*pair) for pair in group.product.powers]
            factors += [evaluated(piece)[:, index] for piece, index in group.product.parts]
            for entries in product(*map(evaluated, group.categories)):
                every = factors + [heights for _, heights in entries if heights is not None]
                values: Any = reduce(mul, every) if every else 1.0
                yield group, tuple(codes for codes, _ in entries), values


def _averages(design: Design, group: _Group) -> Any:
    """By cell of a group's table and by column: the entries that the cell gives."""
    from scipy import sparse

    spreads: list[Any] = []
    for number, slots in zip(group.categories, group.targets.shape, strict=True):
        piece, size = design.pieces[number], slots - 1
        shares = piece.shares if isinstance(piece, Category) else ()
        # The spare slot, which a new level takes, spreads over the known ones.
        spare = sparse.csr_array([[*(shares or [0.0] * size), 0.0]])
        spreads.append(sparse.vstack([sparse.eye(size, size + 1), spare]))
    targets = group.targets.ravel()
    cells = np.flatnonzero(targets >= 0)
    shape = (len(targets), len(design.columns))
    placed = sparse.csr_array((np.ones(len(cells)), (cells, targets[cells])), shape)
    return sparse.csr_array(reduce(sparse.kron, spreads)) @ placed


def _shifted(rows: Rows, variable: Variable) -> Vector:
    values = rows.values(variable.expression) - variable.shift
    if variable.scale != 1:
        values *= variable.scale
    return values


def _exactly_shifted(rows: Rows, variable: Variable) -> Double:
    return Double.sum(rows.values(variable.expression), -variable.shift).scaled(variable.scale)


def _groups(design: Design) -> list[_Group]:
    groups: dict[tuple[Column, tuple[int, ...]], _Group] = {}
    sizes = {n: len(p.levels) for n, p in enumerate(design.pieces) if isinstance(p, Category)}
    sizes |= {n: math.prod(p.shape) for n, p in enumerate(design.pieces) if isinstance(p, Smooth)}
    # By their powers and category: the targets of indicators and slopes, which may be very many.
    alone: dict[tuple[Any, int], Indices] = {}
    for index, column in enumerate(design.columns):
        if len(column.parts) == 1 and (key := (column.powers, column.parts[0][0])) in alone:
            alone[key][column.parts[0][1]] = index
            continue
        levels = [part for part in column.parts if part[0] in sizes]
        rest = Column(column.powers, tuple(p for p in column.parts if p[0] not in sizes))
        categories = tuple(piece for piece, _ in levels)
        if (rest, categories) not in groups:
            # One spare slot at the end takes the code -1.
            shape = [sizes[piece] + 1 for piece in categories]
            limits.LEVELS.check(math.prod(shape) / 2, f"The interaction {design.names[index]}")
            groups[rest, categories] = _Group(rest, categories, np.full(shape, -1))
        groups[rest, categories].targets[tuple(level for _, level in levels)] = index
        if not rest.parts and len(categories) == 1:
            alone[rest.powers, categories[0]] = groups[rest, categories].targets
    return list(groups.values())
