"""The leverage of absorbed effects, as further whitened columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.inference.covariance.sandwich import Sandwich, Whitened
from leastwise.inference.covariance.solved import Solved
from leastwise.numeric import Matrix, Vector
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

_MOST_LEVELS, _MOST_WORK = 600, 4e9


def are_few(effects: Sequence[Category], n_rows: float) -> bool:
    """Whether their levels can be made into dense columns for so many rows."""
    size = sum(len(effect.levels) for effect in effects)
    return size <= _MOST_LEVELS and n_rows * size**2 <= _MOST_WORK


@dataclass(frozen=True, slots=True, eq=False)
class EffectColumns:
    """Orthonormal columns for what some effects add to a `swept` one, which may be large."""

    swept: Category | None
    others: Sequence[Category]
    inverse_weights: Vector  # of the swept levels
    means: Any  # sparse: of the others' indicators, by swept level
    root: Matrix

    @classmethod
    def of(cls, fit: Solved, swept: Category | None, others: Sequence[Category]) -> Self:
        """From one pass."""
        from scipy.sparse import diags_array

        sandwich, first = fit.sandwich, 0 if swept is None else len(swept.levels)
        step = partial(_products, sandwich, [*filter(None, [swept]), *others])
        size = max(sandwich.chunk_rows, min(first, 16 * chunk_rows(sandwich.root.shape[1])))
        (products,) = fit.dataset.reduce(step, size, "Standard errors").parts
        weights, table = products.diagonal(), products[:first, first:]
        means = diags_array(1 / weights[:first]) @ table if first else table
        scales = weights[first:] ** -0.5
        left = (products[first:, first:] - table.T @ means).toarray() * np.outer(scales, scales)
        values, vectors = np.linalg.eigh(left)
        kept = values > 1e-9
        root = scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        return cls(swept, others, 1 / weights[:first], means.tocsr(), root)

    def beside(self, white: Whitened, rows: Rows) -> Whitened:
        """With these columns after the model's own."""
        if not self.others:
            return white
        indicators = _indicators(self.others, rows)
        if self.swept is not None:
            indicators = indicators - self.means[self.swept.codes(rows)]
        columns = np.tile(indicators @ self.root, (len(white.white), 1, 1))
        return replace(white, white=np.dstack([white.white, columns]))

    def swept_leverages(self, rows: Rows) -> Vector | float:
        """For rows of weight 1."""
        return 0.0 if self.swept is None else self.inverse_weights[self.swept.codes(rows)]


def _indicators(categories: Sequence[Category], rows: Rows) -> Any:
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *(len(category.levels) for category in categories)])
    places = (np.array([category.codes(rows) for category in categories]).T + starts[:-1]).ravel()
    ends = np.arange(rows.size + 1) * len(categories)
    return csr_array((np.ones(len(places)), places, ends), shape=(rows.size, starts[-1]))


def _products(sandwich: Sandwich, categories: Sequence[Category], rows: Rows) -> Sums:
    indicators = _indicators(categories, rows)
    weighted = indicators.multiply(sandwich.whitened(rows).information[:, None])
    return Sums(((indicators.T @ weighted).tocsr(),))
