"""Least squares on what absorbed effects leave of the columns, in two passes.

The first sums by level. The second summarises the projected columns themselves, and so keeps the
digits that subtracting their sums would lose.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix, Levels
from leastwise.design.rows import Rows
from leastwise.design.sandwich import sandwich
from leastwise.kernels.dense import add_effects
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.direct.ladder import check_narrow, is_small, qr_rows
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.direct.rank import Dependence
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.gram import Gram, weighted
from leastwise.summary.moments import column_noise
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import S, Sums

if TYPE_CHECKING:
    from leastwise.solvers.core.absorbed import AbsorbedLevels

# What the projection may leave of a column that the effects explain, as a share of its size.
_PROJECTION_NOISE = 1e-9
_CHUNK_CELLS = 4_000_000
# A least eigenvalue of the correlations at which a Gram matrix keeps eleven digits.
_FAR_FROM_DEPENDENT = 1e-4


@dataclass(frozen=True, slots=True, eq=False)
class Within:
    """A design's [X | Y], less the effects of some categories."""

    design: Design
    categories: Sequence[Category]
    levels: "AbsorbedLevels"
    effects: Matrix  # by level: on each column of [X | Y]
    summary: QRSummary  # of the projected columns. The ones stay: the rest is orthogonal to them.
    products: Matrix  # of the columns as they were

    @classmethod
    def of(cls, dataset: Dataset, design: Design, categories: Sequence[Category]) -> Self:
        from leastwise.solvers.core.absorbed import AbsorbedLevels

        check_narrow(len(design.columns))
        encoder, sizes = Encoder(design), [len(category.levels) for category in categories]
        # Long chunks share the cost of the tables by level among many rows.
        n_cells = math.prod(sorted(sizes)[-2:])
        chunk = max(chunk_rows(design.width), min(n_cells, _CHUNK_CELLS // design.width))
        (sums,) = dataset.reduce(partial(_by_level, encoder, categories), chunk, "Absorbing").parts
        levels = AbsorbedLevels(sums.own.ravel(), sizes, sums.pairs)
        effects = np.ascontiguousarray(levels.solve(sums.cross[0], sums.dense[0].diagonal()))
        project = partial(_projected, encoder, categories, np.split(effects, np.cumsum(sizes[:-1])))
        summary = None
        if not is_small(dataset, design):
            gram = dataset.reduce(partial(project, Gram.of), chunk_rows(design.width), "Factoring")
            summary = _from_gram(gram, design)
        if summary is None:
            summary = dataset.reduce(partial(project, QRSummary.of), qr_rows(design), "Factoring")
        return cls(design, categories, levels, effects, summary, sums.dense[0])

    @property
    def total_squares(self) -> Vector:
        """Of each response about its mean."""
        y, products = self.design.y, self.products
        return np.asarray(products.diagonal()[y] - np.square(products[0, y]) / products[0, 0])

    @property
    def noise(self) -> Vector:
        """As `column_noise`, for the projected columns."""
        norms = np.sqrt(self.products.diagonal())
        return column_noise(self.design, norms) + _PROJECTION_NOISE * norms[self.design.x]

    def with_effects(self, slopes: Matrix, effects: Matrix | float = 0.0) -> Matrix:
        """Coefficients of the columns and then of the levels, which give these combinations of the
        projected columns, plus `effects`.
        """
        sizes = [len(category.levels) for category in self.categories]
        whole = np.zeros((len(slopes) + sum(sizes) - len(sizes), slopes.shape[1]))
        whole[1 : len(slopes)] = slopes[1:]
        return absorb_into(whole, sizes, effects - self.effects[:, 1 : len(slopes)] @ slopes[1:])

    def dependence(self, linear: LinearFit, *, islands: bool) -> Dependence:
        """Over the columns and the levels. With `islands`, that among the levels too."""
        found = linear.decomposition.dependence
        null, noise = self.with_effects(found.null), found.noise
        if islands and self.levels.rank <= len(self.effects) - len(self.categories):
            idle = self.with_effects(np.zeros((len(found.null), 1)), self.levels.idle_effects())
            null = np.hstack([null, idle])
            noise = np.append(noise, _PROJECTION_NOISE * math.sqrt(self.products[0, 0]))
        return replace(found, null=null, noise=noise)

    def notes(self, linear: LinearFit) -> list[Note]:
        """On the columns of which nothing is left."""
        names = tuple(self.design.names[j] for j in linear.decomposition.dependence.aliased)
        if not names:
            return []
        effects = listing([category.name for category in self.categories])
        message = (
            f"No estimate for {listing(names)}: once {effects} and the earlier inputs are allowed "
            "for, no variation is left, so the effect cannot be told from theirs."
        )
        return [Note("aliased", message, names)]


def absorb_into(coef: Matrix, sizes: Sequence[int], effects: Matrix) -> Matrix:
    """`coef`, with every level's effect put in. The intercept takes each category's first."""
    column, start = len(coef) - sum(sizes) + len(sizes), 0
    for size in sizes:
        coef[0] += effects[start]
        coef[column : column + size - 1] = effects[start + 1 : start + size] - effects[start]
        column, start = column + size - 1, start + size
    return coef


def _by_level(encoder: Encoder, categories: Sequence[Category], rows: Rows) -> Sums:
    absorbed = tuple(Levels(c.codes(rows), len(c.levels)) for c in categories)
    x = DesignMatrix(encoder.matrix(rows), absorbed=absorbed)
    return Sums((sandwich(x, rows.weights_or_ones[:, None]),))


def _projected(
    encoder: Encoder,
    categories: Sequence[Category],
    effects: Sequence[Matrix],
    kind: Callable[[Matrix], S],
    rows: Rows,
) -> S:
    matrix = encoder.matrix(rows)
    for category, by_level in zip(categories, effects, strict=True):
        add_effects(matrix, by_level, category.codes(rows), -1.0)
    matrix[:, 0] = 1
    return kind(weighted(matrix, rows.weights))


def _from_gram(gram: Gram, design: Design) -> QRSummary | None:
    """The fast summary, if the projected columns and responses are far from dependent."""
    norms = np.sqrt(gram.products.diagonal())
    if not (np.isfinite(gram.products).all() and norms.min() > 0):
        return None
    least = np.linalg.eigvalsh(gram.products / norms / norms[:, None])[0]
    return QRSummary.from_gram(gram, len(design.columns)) if least > _FAR_FROM_DEPENDENT else None
