"""What terms must know of their columns before they can be resolved: ranges, levels, a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, takewhile
from operator import eq

import numpy as np

from leastwise import limits
from leastwise.design.categorical import LevelCounts, count_levels
from leastwise.design.fill import Fills
from leastwise.design.level_counts import add_counts
from leastwise.design.matrix import FEW_COLUMNS, column_extremes
from leastwise.design.rows import Rows
from leastwise.kernels.dense import Panels
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.hashing import Words, scramble
from leastwise.numeric.products import cross
from leastwise.numeric.sparse import is_sparse

SAMPLE_ROWS = 20_000


@dataclass(frozen=True, slots=True)
class ProfileRequest:
    """Expressions, by what must be known of them."""

    spreads: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    sampled: tuple[str, ...] = ()

    @classmethod
    def of_all(cls, each: Sequence["ProfileRequest"]) -> "ProfileRequest":
        return cls(
            tuple(dict.fromkeys(text for needs in each for text in needs.spreads)),
            tuple(dict.fromkeys(text for needs in each for text in needs.levels)),
            tuple(dict.fromkeys(text for needs in each for text in needs.sampled)),
        )


@dataclass(frozen=True, slots=True, eq=False)
class DistinctSample:
    """The distinct rows with the smallest hashes, and how often each occurs.

    It is the same whatever the order of the rows or their blocks, and whole for small tables.
    """

    hashes: Words
    counts: Vector
    values: Matrix

    @classmethod
    def of(cls, columns: Sequence[Vector], counts: Vector | None = None) -> "DistinctSample":
        hashes = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            hashes = scramble(hashes ^ (column + 0.0).view(np.uint64))
        ordered = np.sort(hashes)
        distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
        kept = np.flatnonzero(hashes <= distinct[:SAMPLE_ROWS].max(initial=0))
        values = np.column_stack([column[kept] for column in columns])
        return cls._tidy(
            hashes[kept], np.ones(len(kept)) if counts is None else counts[kept], values
        )

    def merge(self, other: "DistinctSample") -> "DistinctSample":
        return self._tidy(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.values, other.values]),
        )

    @classmethod
    def _tidy(cls, hashes: Words, counts: Vector, values: Matrix) -> "DistinctSample":
        distinct, which = np.unique(hashes, return_inverse=True)
        example = np.empty(len(distinct), np.intp)
        example[which] = np.arange(len(which))
        totals = np.bincount(which, counts).astype(float)
        return cls(distinct[:SAMPLE_ROWS], totals[:SAMPLE_ROWS], values[example[:SAMPLE_ROWS]])


@dataclass(frozen=True, eq=False)
class Profile:
    """A summary of some rows, which answers a request."""

    needs: ProfileRequest
    weight: float
    # By `needs.spreads`.
    mean: Vector
    low: Vector
    high: Vector
    levels: Mapping[str, LevelCounts]
    sample: DistinctSample | None
    fills: Fills = field(default_factory=dict)  # with which the rows were read

    def __post_init__(self) -> None:
        for name, counts in self.levels.items():
            limits.LEVELS.check(len(counts), name)

    @classmethod
    def of(cls, needs: ProfileRequest, rows: Rows) -> "Profile":
        weights = rows.weights_or_ones
        weight = float(weights.sum())
        shares, panels = weights / (weight or 1), _leading_panels(needs, rows)
        whole = sum(panel.shape[1] for panel in panels)
        texts = needs.spreads[whole:]
        values = np.array([rows.values(e) for e in texts]).reshape(len(texts), rows.size)
        mean = values @ shares
        low, high = values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)
        if panels:
            ends = column_extremes(panels) if rows.extremes is None else rows.extremes[:, :whole]
            is_tiled = whole <= FEW_COLUMNS and not is_sparse(panels[0])
            own = Panels(panels).transposed_times(shares) if is_tiled else cross(panels[0], shares)
            mean = np.concatenate([own, mean])
            low, high = np.concatenate([ends[0], low]), np.concatenate([-ends[1], high])
        sampled = [rows.values(expression) for expression in needs.sampled]
        return cls(
            needs,
            weight,
            mean,
            low,
            high,
            {expression: count_levels(rows, expression) for expression in needs.levels},
            DistinctSample.of(sampled, rows.frequencies) if sampled else None,
            rows.fills,
        )

    def merge(self, other: "Profile") -> "Profile":
        weight = self.weight + other.weight
        share = other.weight / (weight or 1)
        levels = {
            name: add_counts(counts, other.levels[name]) for name, counts in self.levels.items()
        }
        return Profile(
            self.needs,
            weight,
            self.mean * (1 - share) + other.mean * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            levels,
            self.sample and other.sample and self.sample.merge(other.sample),
            self.fills,
        )

    def spread(self, expression: str) -> tuple[float, float, float]:
        """The low, mean and high of one of `needs.spreads`."""
        # The response comes last, and is all that a wide table of plain columns asks for.
        index = -1 if self.needs.spreads[-1] == expression else self._positions[expression]
        low, high = float(self.low[index]), float(self.high[index])
        return low, min(max(float(self.mean[index]), low), high), high

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.needs.spreads, count()))

    def sampled(self, expression: str) -> tuple[Vector, Vector]:
        """Values of one of `needs.sampled`, and how many rows each stands for."""
        assert self.sample is not None
        return self.sample.values[:, self.needs.sampled.index(expression)], self.sample.counts


def _leading_panels(needs: ProfileRequest, rows: Rows) -> tuple[Matrix, ...]:
    """Those whose columns are the first spreads, and so can be profiled whole."""
    width = rows.panels[0].shape[1] if rows.panels else 0
    if width == 1 and len(rows.panels) == len(rows.slots):
        same = takewhile(bool, map(eq, rows.slots, needs.spreads[:FEW_COLUMNS]))
        width = len(panels := rows.panels[: sum(same)])
    else:
        panels = rows.panels[:1] if rows.leads_with(needs.spreads[:width]) else ()
    are_names = "".join(needs.spreads[:width]).isidentifier()
    return panels if 1 < width <= len(needs.spreads) and are_names else ()


def quantiles(values: Vector, counts: Vector, probabilities: Vector) -> Vector:
    """R's default quantiles, of values that are each repeated `counts` times."""
    order = np.argsort(values)
    ends = np.cumsum(counts[order])
    rank = probabilities * (ends[-1] - 1)
    below, above = (
        values[order[np.searchsorted(ends, whole, side="right")]]
        for whole in (np.floor(rank), np.ceil(rank))
    )
    result: Vector = below + (rank - np.floor(rank)) * (above - below)
    return result
