"""What terms must know of their columns before they can be resolved: ranges, levels, a sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise import limits
from leastwise.design.categorical import Level, count_levels
from leastwise.design.rows import Rows
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.hashing import Words, scramble

SAMPLE_ROWS = 20_000


@dataclass(frozen=True, slots=True)
class Needs:
    """Expressions, by what must be known of them."""

    spreads: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    sampled: tuple[str, ...] = ()

    @classmethod
    def of_all(cls, each: Sequence["Needs"]) -> "Needs":
        return cls(
            tuple(dict.fromkeys(text for needs in each for text in needs.spreads)),
            tuple(dict.fromkeys(text for needs in each for text in needs.levels)),
            tuple(dict.fromkeys(text for needs in each for text in needs.sampled)),
        )


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """The distinct rows with the smallest hashes, and how often each occurs.

    It is the same whatever the order of the rows or their blocks, and whole for small tables.
    """

    hashes: Words
    counts: Vector
    values: Matrix

    @classmethod
    def of(cls, columns: Sequence[Vector]) -> "Sample":
        hashes = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            hashes = scramble(hashes ^ (column + 0.0).view(np.uint64))
        ordered = np.sort(hashes)
        distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
        kept = np.flatnonzero(hashes <= distinct[:SAMPLE_ROWS].max(initial=0))
        values = np.column_stack([column[kept] for column in columns])
        return cls._tidy(hashes[kept], np.ones(len(kept)), values)

    def merge(self, other: "Sample") -> "Sample":
        return self._tidy(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.values, other.values]),
        )

    @classmethod
    def _tidy(cls, hashes: Words, counts: Vector, values: Matrix) -> "Sample":
        distinct, which = np.unique(hashes, return_inverse=True)
        example = np.empty(len(distinct), np.intp)
        example[which] = np.arange(len(which))
        totals = np.bincount(which, counts).astype(float)
        return cls(distinct[:SAMPLE_ROWS], totals[:SAMPLE_ROWS], values[example[:SAMPLE_ROWS]])


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    needs: Needs
    weight: float
    # By `needs.spreads`.
    mean: Vector
    low: Vector
    high: Vector
    levels: dict[str, Counter[Level]]
    sample: Sample | None

    @classmethod
    def of(cls, needs: Needs, rows: Rows) -> "Profile":
        values = np.array([rows.values(e) for e in needs.spreads]).reshape(
            len(needs.spreads), rows.size
        )
        weights = np.ones(rows.size) if rows.weights is None else rows.weights
        weight = float(weights.sum())
        return cls(
            needs,
            weight,
            values @ (weights / (weight or 1)),
            values.min(axis=1, initial=np.inf),
            values.max(axis=1, initial=-np.inf),
            {expression: count_levels(rows, expression) for expression in needs.levels},
            Sample.of([rows.values(e) for e in needs.sampled]) if needs.sampled else None,
        )

    def merge(self, other: "Profile") -> "Profile":
        weight = self.weight + other.weight
        share = other.weight / (weight or 1)
        levels = {name: counts + other.levels[name] for name, counts in self.levels.items()}
        for name, counts in levels.items():
            limits.LEVELS.check(len(counts), name)
        return Profile(
            self.needs,
            weight,
            self.mean * (1 - share) + other.mean * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            levels,
            self.sample and other.sample and self.sample.merge(other.sample),
        )

    def spreads(self) -> dict[str, tuple[float, float, float]]:
        """Each expression's low, mean and high."""
        mean = np.minimum(np.maximum(self.mean, self.low), self.high)
        found = zip(self.low.tolist(), mean.tolist(), self.high.tolist(), strict=True)
        return dict(zip(self.needs.spreads, found, strict=True))

    def sampled(self, expression: str) -> tuple[Vector, Vector]:
        """Values of one of `needs.sampled`, and how many rows each stands for."""
        assert self.sample is not None
        return self.sample.values[:, self.needs.sampled.index(expression)], self.sample.counts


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
