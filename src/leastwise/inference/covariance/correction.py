"""Bell and McCaffrey's correction of a sandwich for leverage, and its degrees of freedom.

A unit is a row or a cluster. With B its share of the whitened Hessian, the fit shrinks the
variance of its gradient by I - B. Where B has the eigenvalue 1, nothing of the noise is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.inference.covariance.solved import Sandwich, Solved
from leastwise.inference.leverage import Leverage, Whitened
from leastwise.inference.uncertainty import Support
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import cross, square
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

_LEAST_ROOM = 1e-7  # of a leverage below 1
# Beyond these sizes the degrees of freedom are a lower bound, which is close where units are many.
_EXACT_CELLS, _EXACT_WORK, _EXACT_UNITS = 2e6, 5e8, 50_000
# Units of less leverage than this, however many, take no test below 1,000 degrees of freedom.
_SLIGHT = 1e-3
_MOST_LEVELS, _MOST_WORK = 600, 4e9  # of absorbed effects that become dense columns
_RANK = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class Reliance:
    """Sums over units, in whitened directions. Those that were not asked for are 0."""

    meat: Any = 0.0  # by output
    unseen: Any = 0.0  # the projection on the directions that rest on one unit
    leverage: Any = 0.0  # of all the units
    # With u a unit vector, uᵀ·bound·u is at least the reciprocal of its degrees of freedom.
    bound: Any = 0.0
    # By coefficient, that reciprocal is `own` plus the squared norm of `shared`.
    own: Any = 0.0
    shared: Any = 0.0

    def merge(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    def summed(self) -> Self:
        """With all of each coefficient's reciprocal in `own`, once no unit is to come."""
        if not np.ndim(self.shared):
            return self
        return replace(self, own=self.own + np.square(self.shared).sum(axis=(1, 2)), shared=0.0)

    def support(self, fit: Solved) -> Support | None:
        """None if it sets no limit."""
        roots, size = fit.classical.roots, fit.classical.roots.shape[2]
        if not (size and (np.any(self.unseen) or np.ndim(self.own))):
            return None
        values, vectors = np.linalg.eigh(-np.broadcast_to(self.unseen, (size, size)))
        n_unseen = int((values < -0.5).sum())
        unseen, seen = vectors[:, :n_unseen], vectors[:, n_unseen:]
        inverse, turn = np.linalg.eigh(seen.T @ np.broadcast_to(self.bound, (size, size)) @ seen)
        axes = roots @ np.hstack([unseen, seen @ turn])
        axes[:, len(fit.design.without_absorbed().columns) :] = 0
        inverse = np.concatenate([np.zeros(n_unseen), np.clip(inverse, 0, 1)])
        if not np.ndim(self.own):
            return Support(axes, inverse, n_unseen)
        return Support(axes, inverse, n_unseen, np.maximum(self.own, 0).reshape(len(roots), -1))


@dataclass(frozen=True, slots=True, eq=False)
class Correction:
    """Multiplies each unit's gradient by (I - B) to the power -`power`."""

    power: float
    size: int  # of the whitened directions; any further ones are those of absorbed effects
    directions: Matrix | None = None  # of the coefficients, if their degrees of freedom are wanted
    is_exact: bool = False
    least: float = 0.0  # a unit of less leverage is left out of the degrees of freedom

    @classmethod
    def with_df(cls, fit: Solved, n_units: float, n_effects: int) -> Self:
        """HC2 or CR2, for so many units and directions of absorbed effects."""
        count, size = fit.directions.shape
        cells = count * (size + n_effects) ** 2
        is_exact = cells <= min(_EXACT_CELLS, _EXACT_WORK / n_units) and n_units <= _EXACT_UNITS
        return cls(0.5, size, fit.directions, is_exact, _SLIGHT * (n_units > _EXACT_UNITS))

    def most_units(self, height: int, n_effects: int) -> int:
        """How many units to take at a time, if each has a factor of this height."""
        n_exact = len(self.directions) if self.is_exact and self.directions is not None else 0
        return int(_EXACT_CELLS / max((height + n_exact) * (self.size + n_effects), 1)) + 1

    def of(
        self, factors: Matrix, gradients: Matrix, copies: Vector, beside: Vector | float = 0.0
    ) -> Reliance:
        """`factors` are by unit, with FᵀF = B, and `gradients` by output and unit.

        A unit stands for so many `copies`. Single rows may have more leverage `beside` B.
        """
        leverage = Leverage.of(factors, _LEAST_ROOM, beside)
        rows, leverages, room = leverage.rows, leverage.values, leverage.room
        gradients = leverage.corrected(gradients, self.power)[:, :, : self.size]
        is_seen = np.isfinite(room)
        found = Reliance(
            np.array([square(each) for each in gradients * np.sqrt(copies)[:, None]]),
            square(rows[~is_seen][:, : self.size]),
            float(copies @ (1 - np.where(is_seen, room, 0)).sum(axis=1)),
        )
        if self.directions is None:
            return found
        if self.least:
            kept = leverages.sum(axis=1) >= self.least * room.min(axis=1, initial=1)
            rows, leverages, room, copies = (a[kept] for a in (rows, leverages, room, copies))
        return found.merge(self._df_sums(self.directions, rows, leverages, room, copies))

    def _df_sums(
        self, directions: Matrix, rows: Matrix, leverages: Matrix, room: Matrix, copies: Vector
    ) -> Reliance:
        """The reciprocal is Σ p(g, h)² over all pairs of units, where p(g, h) is the covariance of
        their corrected gradients. Each unit's sum over h is at most p(g, g) times `stretched`.
        """
        white = rows[:, :, : self.size]
        flat, counts = white.reshape(room.size, self.size), copies[:, None]
        inner = np.einsum("gri,gsi->grs", white, white) * (counts / room)[:, None]
        bound = cross(flat, np.einsum("grs,gsi->gri", inner, white).reshape(flat.shape))
        shares = (flat @ directions.T).reshape(*room.shape, len(directions))
        squares = np.square(shares)
        seen = np.einsum("grj,gr->gj", squares, np.isfinite(room).astype(float))
        if not self.is_exact:
            stretched = np.einsum("grj,gr->gj", squares, counts / room)
            return Reliance(bound=(bound + bound.T) / 2, own=np.einsum("gj,gj->j", seen, stretched))
        # For two different units, p(g, h) is minus the product of their `loadings`.
        loadings = np.einsum("grj,gri->jgi", shares * np.sqrt(counts / room)[:, :, None], rows)
        lengths = np.einsum("grj,gr->gj", squares, leverages / room)
        own = copies @ (np.square(seen) - np.square(lengths))
        shared = loadings.swapaxes(1, 2) @ loadings
        return Reliance(bound=(bound + bound.T) / 2, own=own, shared=shared)


def whitening(products: Matrix, squares: Vector) -> Matrix:
    """A root of their generalised inverse. Rank is judged with each column's `squares` as 1."""
    units = np.where(squares > 0, squares, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(products * np.outer(units, units))
    return np.asarray(units[:, None] * vectors[:, values > _RANK] / np.sqrt(values[values > _RANK]))


def are_few(effects: Sequence[Category], n_rows: float) -> bool:
    """Whether their levels can be made into dense columns for so many rows."""
    size = sum(len(effect.levels) for effect in effects)
    return size <= _MOST_LEVELS and n_rows * size**2 <= _MOST_WORK


@dataclass(frozen=True, slots=True, eq=False)
class EffectColumns:
    """The leverage of absorbed effects: orthonormal columns for what some add to a `swept` one."""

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
        root = whitening((products[first:, first:] - table.T @ means).toarray(), weights[first:])
        return cls(swept, others, 1 / weights[:first], means.tocsr(), root)

    def beside(self, white: Whitened, rows: Rows) -> Whitened:
        """With these columns after the model's own."""
        if not self.others:
            return white
        indicators = _indicators(self.others, rows)
        if self.swept is not None:
            indicators = indicators - self.means[self.swept.codes(rows)]
        columns = np.tile(indicators @ self.root, (len(white.white), 1, 1))
        return Whitened(
            white.eta, np.dstack([white.white, columns]), white.derivatives, white.weights
        )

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
