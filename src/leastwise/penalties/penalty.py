"""The penalty of the one loop, on a point: by coordinate, with a column for each response."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.terms import TermPenalty

# The normals a of some inequalities a·point ≥ 0 that a point breaks, as columns.
Violations = Callable[[Vector], Matrix]


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Where a shrunk term lies. Its coordinates run by level, effect and joint predictor."""

    penalty: TermPenalty
    coordinates: slice
    strengths: slice  # one for each effect

    @property
    def n_levels(self) -> int:
        return len(self.penalty.places)

    @property
    def width(self) -> int:
        return self.penalty.term.width

    @property
    def is_related(self) -> bool:
        """Whether some of its effects may be correlated."""
        return len(self.penalty.related) < self.width

    @property
    def weight(self) -> float:
        """The penalty on a coordinate, at a strength of 1."""
        return float(self.penalty.weights[0, 0, 0])


@dataclass(frozen=True, eq=False)
class TunedBlocks:
    """The diagonal penalties of terms, whose strengths REML chooses, as their entries."""

    size: int
    owners: Indices  # by entry: its strength
    places: Indices  # its coordinate
    weights: Vector
    pools: Indices  # by strength: its pool, or 0 for none
    random: tuple[RandomTerm, ...] = ()  # the shrunk terms that are in no pool

    @classmethod
    def of(cls, terms: Sequence[TermPenalty], first: int, size: int, n_joint: int) -> Self:
        """For terms that follow each other from the coordinate `first` on."""
        entries, names = [], list[str]()
        random = []
        for term in terms:
            copy, strength, j = np.nonzero(term.weights)
            _, n_own, width = term.weights.shape
            owners = len(names) + strength + (0 if term.shared else copy * n_own)
            entries.append((owners, first + copy * width + j, term.weights[copy, strength, j]))
            if term.term.kind == "shrunk" and not term.pool:
                at = slice(first * n_joint, (first + term.n_coordinates) * n_joint)
                random.append(RandomTerm(term, at, slice(len(names), len(names) + n_own)))
            names += [term.pool] * term.n_strengths
            first += term.n_coordinates
        owners, places, weights = map(np.concatenate, zip(*entries, strict=True))
        places = (places[:, None] * n_joint + np.arange(n_joint)).ravel()
        pools = np.unique(["", *names], return_inverse=True)[1][1:]
        owners, weights = owners.repeat(n_joint), weights.repeat(n_joint)
        return cls(size * n_joint, owners, places, weights, pools, tuple(random))

    def diagonal(self, strengths: Vector) -> Vector:
        """The penalty on each coordinate."""
        weights = self.weights * strengths[self.owners]
        return np.bincount(self.places, weights, self.size).astype(float)

    def by_strength(self, values: Vector) -> Vector:
        """For each penalty of strength 1, its weighted sum of a value for each coordinate."""
        weights = self.weights * values[self.places]
        return np.bincount(self.owners, weights, len(self.pools)).astype(float)


@dataclass(frozen=True, eq=False)
class Penalty:
    """v·(ridge + tuned blocks)·v/2 + Σ l1·|v|, where v has `signs` and no `violations`."""

    # Over the first coordinates: a matrix, or its diagonal.
    ridge: Matrix = field(default_factory=lambda: np.empty(0))
    blocks: TunedBlocks | None = None
    strengths: Vector = field(default_factory=lambda: np.empty(0))
    # Over the coordinates that are not eliminated. A sign of 0 allows either.
    l1: Vector | None = None
    signs: Vector | None = None
    violations: Violations | None = None
    # Related effects have a full penalty. It is diagonal along the columns of a rotation.
    axes: Mapping[RandomTerm, Matrix] = field(default_factory=dict)
    # The only ones of the coordinates that are not eliminated that may move; None for all.
    free: Indices | None = None

    @property
    def random(self) -> tuple[RandomTerm, ...]:
        return () if self.blocks is None else self.blocks.random

    @property
    def is_smooth(self) -> bool:
        """Whether it has no kink and no bound."""
        return self.l1 is None and self.signs is None and self.violations is None

    @cached_property
    def diagonal(self) -> Vector:
        """That of the tuned blocks, along their axes; empty if there are none."""
        return np.empty(0) if self.blocks is None else self.blocks.diagonal(self.strengths)

    def rotated(self, values: Matrix, first: int = 0, *, back: bool = False) -> Matrix:
        """From the coordinates to those along `axes`. The rows are the coordinates from `first`."""
        found = values
        for term, axes in self.axes.items():
            start, stop = term.coordinates.start - first, term.coordinates.stop - first
            if start >= 0 and stop <= len(values) and values.size:
                found = values.copy() if found is values else found
                own = values[start:stop].reshape(term.n_levels, term.width, -1)
                found[start:stop] = ((axes if back else axes.T) @ own).reshape(stop - start, -1)
        return found

    def gradient(self, point: Matrix) -> Matrix:
        """Of the quadratic part."""
        found: Matrix = np.zeros(point.shape)
        if self.blocks is not None:
            found = self.rotated(self.diagonal[:, None] * self.rotated(point), back=True)
        if size := len(self.ridge):
            ridge, first = self.ridge, point[:size]
            found[:size] += ridge @ first if ridge.ndim == 2 else ridge[:, None] * first
        return found

    def kinked(self, point: Matrix) -> float:
        """The value of the L1 part."""
        return 0.0 if self.l1 is None else float(self.l1 @ np.abs(point[: len(self.l1), 0]))

    def value(self, point: Matrix) -> float:
        return float(np.vdot(point, self.gradient(point))) / 2 + self.kinked(point)

    def retuned(self, strengths: Vector, axes: Mapping[RandomTerm, Matrix] | None = None) -> Self:
        """The same, with these strengths of its blocks, and any new axes."""
        return replace(self, strengths=strengths, axes=axes or self.axes)

    def with_lasso(self, strength: float) -> Self:
        """The same, with its L1 part times a strength."""
        return self if self.l1 is None else replace(self, l1=strength * self.l1)

    def scaled(self, factor: float) -> Self:
        """The penalty times a number."""
        found = replace(self, ridge=self.ridge * factor, strengths=self.strengths * factor)
        return found.with_lasso(factor)
