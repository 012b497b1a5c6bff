"""Decides which rows a model can use, and accounts for every one."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from leastwise.data.block import Block, ColumnType, KeptRows
from leastwise.data.missing_codes import LIKELY_CODES, Sightings, refuse_codes, sight_codes
from leastwise.data.source import CodeSearch, Scan
from leastwise.data.spellings import SpellingRule
from leastwise.data.types.tally import merged_sightings
from leastwise.design.conditions import Kinds
from leastwise.design.fill import Fills
from leastwise.design.filters.exposure import Exposure
from leastwise.design.matrix import FEW_COLUMNS, by_column, column_extremes
from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.formula.syntax import number_text
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.sparse import is_sparse

_ROWS_PER_PANEL = 64


@dataclass(frozen=True, slots=True, eq=False)
class RowCounts:
    """What became of some rows, and the ranges of those used."""

    read: int
    used: int
    missing: Counter[str]  # a row counts under each column that it lacks
    zero_weights: int
    log_weights: float
    # Four rows by `RowFilter.numeric`: the lows and negated highs, then the same without `codes`.
    extremes: Matrix
    filled: Counter[str] = field(default_factory=Counter)  # among the rows used
    filtered: int = 0  # by --where; they are not among those read
    codes: Mapping[str, Sightings] = field(default_factory=dict)  # likely ones, such as -999
    repeats: int = 0  # how many more observations than rows the frequency weights stand for
    unexposed: int = 0
    totals: int = 0  # rows left out as totals; they are not among those read

    @property
    def observations(self) -> int:
        """The n of every statistic: the rows used, each counted as often as its frequency says."""
        return self.used + self.repeats

    def merge(self, other: "RowCounts") -> "RowCounts":
        codes = {n: merged_sightings(self.codes.get(n, {}), s) for n, s in other.codes.items()}
        return RowCounts(
            self.read + other.read,
            self.used + other.used,
            self.missing + other.missing if other.missing else self.missing,
            self.zero_weights + other.zero_weights,
            self.log_weights + other.log_weights,
            np.minimum(self.extremes, other.extremes),
            self.filled + other.filled if other.filled else self.filled,
            self.filtered + other.filtered,
            {**self.codes, **codes},
            self.repeats + other.repeats,
            self.unexposed + other.unexposed,
            self.totals + other.totals,
        )


@dataclass(frozen=True)
class RowFilter:
    """The columns that a row must have, unless they are among `fills`."""

    numeric: tuple[str, ...]
    labelled: tuple[str, ...]
    weights: str | None = None
    # Where the table is a sparse matrix: how many entries an average row stores.
    sparse_entries: float | None = None
    kinds: Kinds = field(default_factory=dict)
    fills: Fills = field(default_factory=dict)
    weight_kind: str | None = None
    spellings: Mapping[str, SpellingRule] = field(default_factory=dict)
    exposure: Exposure | None = None
    weight_unit: float = 1.0  # what the weights are divided by
    code_searches: Mapping[str, CodeSearch] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(
        cls,
        types: Mapping[str, ColumnType],
        weights: str | None = None,
        sparse_entries: float | None = None,
        fills: Fills | None = None,
        weight_kind: str | None = None,
    ) -> "RowFilter":
        if weights is not None and types[weights].kind != "number":
            raise DataError(
                f'the weights in column "{weights}" are {types[weights].kind}, not numbers.\n'
                "Name a numeric column."
            )
        kinds: Kinds = {name: t.kind for name, t in types.items() if t.kind != "number"}
        labelled = dict.fromkeys([name for name in kinds if types[name].is_labels])
        numeric = tuple([name for name in types if name not in labelled] if labelled else types)
        fills = {name: fill for name, fill in (fills or {}).items() if name in types}
        spellings = {name: types[name].spellings for name in labelled}
        return cls(
            numeric, tuple(labelled), weights, sparse_entries, kinds, fills, weight_kind, spellings
        )

    def minding_codes(self, scan: Scan) -> "RowFilter":
        """One that looks for codes such as -999, in the columns where the table may have them."""
        return replace(self, code_searches=scan.code_searches)

    def refuse_codes(self, counts: RowCounts) -> None:
        """Raise an error if the account of a whole table shows codes for missing."""
        if counts.codes:
            inner = self.ranges(replace(counts, extremes=counts.extremes[2:]))
            refuse_codes(counts.codes, inner, self.code_searches)

    def cut(self, block: Block, size: int, chosen: Indices | None = None) -> Iterator[Rows]:
        """All the rows, or those `chosen`, unchecked, in one or more runs of about `size`."""
        in_matrix = 0 if block.matrix is None else block.matrix.shape[1]
        apart = [block.numbers[name] for name in self.numeric[in_matrix:]]
        memo: dict[object, object] = {}
        filtered = block.origin.filtered if isinstance(block.origin, KeptRows) else 0
        # The kernels read a few long columns where they lie. Others are cheaper side by side.
        in_place = not in_matrix and len(apart) * _ROWS_PER_PANEL <= min(size, block.n_rows)
        in_place &= chosen is None and not self.fills
        slots = self._slots(in_matrix, in_place)
        total = block.n_rows if chosen is None else len(chosen)
        reach = max(1, math.ceil(total / max(1, round(total / size)) / 64)) * 64
        for start in range(0, max(total, 1), reach):
            stop = min(start + reach, total)
            run, n_rows = slice(start, stop) if chosen is None else chosen[start:stop], stop - start
            panels = [] if block.matrix is None else [_panel(block.matrix, run, n_rows)]
            if in_place:
                panels = [np.asarray(column[run], float)[:, None] for column in apart]
            elif apart:
                joined = np.concatenate([column[run] for column in apart], dtype=float)
                panels.append(joined.reshape(len(apart), n_rows).T)
            if self.fills:
                panels = self._filled(panels)
            weights = None
            if self.weights is not None:
                panel, index = slots[self.weights]
                weights = np.asarray(panels[panel][:, index], float)
                weights = weights if self.weight_unit == 1 else weights / self.weight_unit
            yield Rows(
                block,
                run,
                n_rows,
                tuple(panels),
                slots,
                weights,
                memo=memo,
                kinds=self.kinds,
                fills=self.fills,
                filtered=filtered,
                weight_kind=self.weight_kind,
                spellings=self.spellings,
            )
            filtered = 0

    def all_rows(self, block: Block) -> Rows:
        """As `cut`, in one run."""
        return next(self.cut(block, block.n_rows + 1))

    def usable(self, rows: Rows, extremes: Matrix | None = None) -> tuple[Rows, RowCounts]:
        """Without the rows that lack a value or weigh nothing. An infinite value is an error.

        `extremes` are the `column_extremes` of the rows, if they are known.
        """
        read, missing, zero_weights = rows.size, Counter[str](), 0
        is_first = isinstance(rows.positions, slice) and rows.positions.start == 0
        totals = rows.block.n_totals if is_first else 0
        # NaN and infinity both show in the ranges, so complete rows cost no check of their own.
        extremes = column_extremes(rows.panels) if extremes is None else extremes
        if np.isnan(extremes).any() or any(
            rows.labels(name).codes.min(initial=0) < 0 for name in self._needed_labels
        ):
            gaps = self.gaps(rows)
            missing.update({name: int(gap.sum()) for name, gap in gaps.items()})
            rows = rows.take(~np.logical_or.reduce(list(gaps.values())))
        if rows.weights is not None and rows.weights.min(initial=1) <= 0:
            self._refuse_negative_weights(rows, rows.weights)
            zero_weights = int((rows.weights == 0).sum())
            rows = rows.take(rows.weights != 0)
        n_weighed = rows.size
        if self.exposure is not None:
            rows = self.exposure.exposed(rows)
        if rows.size < read:
            extremes = column_extremes(rows.panels)
        if extremes.min(initial=0) == -np.inf:
            self._refuse_infinite(rows)
        log_weights = 0.0 if rows.precisions is None else float(np.log(rows.precisions).sum())
        inner, codes = self._sight_codes(rows, extremes)
        extremes = np.concatenate([extremes, inner])
        rows = replace(rows, extremes=extremes[:2])
        filled = +Counter({name: int(rows.gaps(name).sum()) for name in self.fills})
        counts = read, rows.size, missing, zero_weights, log_weights, extremes, filled
        others = rows.filtered, codes, self._repeats(rows), n_weighed - rows.size
        return rows, RowCounts(*counts, *others, totals)

    def gaps(self, rows: Rows) -> dict[str, Mask]:
        """Where values are missing, for the columns that lack any."""
        lacking = np.flatnonzero(np.isnan(column_extremes(rows.panels)[0]))
        gaps = {self.numeric[j]: np.isnan(rows.column(self.numeric[j])) for j in lacking}
        gaps |= {name: rows.labels(name).codes < 0 for name in self._needed_labels}
        return {name: gap for name, gap in gaps.items() if gap.any()}

    def ranges(self, counts: RowCounts) -> dict[str, tuple[float, float]]:
        low, negated_high = counts.extremes[:2].tolist()
        return {n: (a, -b) for n, a, b in zip(self.numeric, low, negated_high, strict=True)}

    @cached_property
    def _needed_labels(self) -> list[str]:
        return [name for name in self.labelled if name not in self.fills]

    @cached_property
    def _fill_values(self) -> Vector:
        """By numeric column. NaN leaves a gap as it is."""
        return np.array([self.fills[n].value if n in self.fills else np.nan for n in self.numeric])

    def _filled(self, panels: list[Any]) -> list[Any]:
        """Copies, where there are gaps: a panel may be the user's own array."""
        result, start = [], 0
        for panel in panels:
            values = self._fill_values[start : start + panel.shape[1]]
            start += panel.shape[1]
            has_gaps = np.isnan(panel.data if is_sparse(panel) else panel).any()
            result.append(by_column(_or_else, panel, values) if has_gaps else panel)
        return result

    @cached_property
    def _slots_by_layout(self) -> dict[tuple[int, bool], Mapping[str, tuple[int, int]]]:
        return {}

    def _slots(self, in_matrix: int, one_each: bool) -> Mapping[str, tuple[int, int]]:
        if (layout := (in_matrix, one_each)) not in self._slots_by_layout:
            first = in_matrix or len(self.numeric)
            side_by_side = chain(zip(repeat(0), range(first)), zip(repeat(1), count()))
            places = zip(count(), repeat(0)) if one_each else side_by_side
            self._slots_by_layout[layout] = dict(zip(self.numeric, places, strict=False))
        return self._slots_by_layout[layout]

    def _sight_codes(self, rows: Rows, extremes: Matrix) -> tuple[Matrix, dict[str, Sightings]]:
        """The extremes without likely codes, and the codes by column."""
        inner, codes = extremes.copy(), {}
        ends = zip(self.numeric, *extremes.tolist(), strict=True) if self.code_searches else ()
        for index, (name, low, negated_high) in enumerate(ends):
            ends_in_code = low in LIKELY_CODES or -negated_high in LIKELY_CODES
            if ends_in_code and name in self.code_searches:
                values = rows.column(name)
                low, high, codes[name] = sight_codes(values, rows.block.origin, rows.indices)
                inner[:, index] = low, -high
        return inner, codes

    def _refuse_negative_weights(self, rows: Rows, weights: Vector) -> None:
        if weights.min() < 0:
            row = int(np.argmax(weights < 0))
            value = number_text(weights[row])
            raise DataError(
                f'{rows.locate(row)}: the weight in column "{self.weights}" is negative, {value}.\n'
                f"Weights must be 0 or more. If it stands for missing, add --na {value}."
            )

    def _repeats(self, rows: Rows) -> int:
        if (frequencies := rows.frequencies) is None:
            return 0
        if len(fractions := np.flatnonzero(frequencies % 1)):
            raise DataError(
                f'{rows.locate(fractions[0])}: the weight in column "{self.weights}" is '
                f"{number_text(frequencies[fractions[0]])}, but a frequency is a whole number.\n"
                "For the weights of a survey, use --weight-kind sampling."
            )
        return int(frequencies.sum()) - rows.size

    def _refuse_infinite(self, rows: Rows) -> None:
        infinite = np.flatnonzero(np.isinf(column_extremes(rows.panels)).any(axis=0))[:100]
        row, index = min(
            (int(np.isinf(rows.column(self.numeric[j])).argmax()), j) for j in infinite
        )
        name = self.numeric[index]
        value = rows.column(name)[row]
        raise DataError(
            f'{rows.locate(row)}: column "{name}" holds an infinite value, {value}.\n'
            f"Correct it, or add --na {value} to treat it as missing."
        )


def _or_else(cells: Matrix, fills: Vector) -> Matrix:
    return np.where(np.isnan(cells), fills, cells)


def _panel(matrix: Any, run: slice | Indices, n_rows: int) -> Any:
    """A run of rows: in place where the kernels or BLAS can read it, and dense if it is narrow."""
    panel = matrix if n_rows == matrix.shape[0] else matrix[run]
    is_narrow = panel.shape[1] <= FEW_COLUMNS
    if is_narrow and panel.dtype == np.float32 and not is_sparse(panel):
        return panel
    panel = panel.astype(float, copy=False)
    if is_sparse(panel):
        return panel.toarray() if is_narrow else panel
    return panel if is_narrow or min(panel.strides) == panel.itemsize else panel.copy("K")
