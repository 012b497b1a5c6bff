"""A solved problem, with all that its standard errors are worked out from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from leastwise.design.categorical import Category, LevelCounts
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.inference.aliasing import Aliasing
from leastwise.inference.freedom import coefficient_rows, unit_rows
from leastwise.inference.leverage import Whitened
from leastwise.inference.uncertainty import Uncertainty
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import square
from leastwise.settings import Settings
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.gram import square_root
from leastwise.summary.sums import Sums

_SPARSE_FROM, _SPARSE_RATIO = 24, 3
# What each kind of standard error returns.
Errors = tuple[Uncertainty, list[Note]]

_NO_INFORMATION = 1e-10


def copies_of(rows: Rows) -> Vector:
    """Each row's frequency, or 1."""
    return np.ones(rows.size) if rows.frequencies is None else rows.frequencies


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A solution, as a pass needs it."""

    encoder: Encoder
    family: Family
    coef: Matrix
    root: Matrix

    @property
    def is_sparse(self) -> bool:
        """Whether X is mostly the zeros of indicators."""
        design = self.encoder.design
        return len(design.columns) > max(_SPARSE_FROM, _SPARSE_RATIO * design.row_entries)

    @property
    def n_roots(self) -> int:
        """How many linear predictors share the whitened directions."""
        return len(self.root) // len(self.coef)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.root.shape[1] * (1 + self.coef.shape[1]))

    def whitened(self, rows: Rows, *, per_copy: bool = False) -> Whitened:
        """Under frequency weights, a row stands for all its copies unless it is `per_copy`."""
        size = self.coef.shape[1]
        if self.is_sparse:
            products = np.ascontiguousarray(self.encoder.product(rows, self._beside).T)
        else:
            products = self._beside[:-1].T @ self.encoder.predictors(rows).T
        white = products[size:].reshape(self.n_roots, self.root.shape[1], rows.size).swapaxes(1, 2)
        offset, fitted = self.encoder.offset(rows), products[:size].T
        eta, y = fitted if offset is None else fitted + offset, self.encoder.responses(rows)
        is_one = per_copy and rows.frequencies is not None
        weights = np.ones(rows.size) if is_one else rows.weights_or_ones
        found = self.family.for_weights(rows.weights).derivatives(eta, y)
        return Whitened(eta, white, found, weights)

    def sparse_gradients(self, rows: Rows, slopes: Matrix) -> Any:
        """Before they are whitened: those of each linear predictor, side by side."""
        from scipy import sparse

        x = self.encoder.wide_predictors(rows).body
        return sparse.hstack([sparse.diags_array(each) @ x for each in slopes.T], format="csr")

    def gram(self, rows: Rows) -> Sums:
        """These rows' share of the whitened Hessian."""
        factors = self.whitened(rows).factors
        return Sums((square(factors.reshape(rows.size * factors.shape[1], self.root.shape[1])),))

    @cached_property
    def _beside(self) -> Matrix:
        """The coefficients, then each linear predictor's root, for one product with X."""
        roots = self.root.reshape(self.n_roots, len(self.coef), self.root.shape[1])
        beside = np.zeros((len(self.coef) + 1, self.coef.shape[1] + len(roots) * roots.shape[2]))
        np.concatenate([self.coef, *roots], axis=1, out=beside[:-1])
        return beside


@dataclass(frozen=True, slots=True)
class Structure:
    """How the rows are grouped and ordered."""

    clusters: Sequence[Category] = ()
    group: Category | None = None  # the units of a panel
    # The rows in each level, by a category's expression.
    level_counts: Mapping[str, LevelCounts] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Solved:
    """Vectors and matrices called whitened are in the columns X @ solution.root."""

    problem: Problem
    solution: Solution
    classical: Uncertainty
    settings: Settings
    structure: Structure

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def dataset(self) -> Dataset:
        return self.problem.rows.dataset

    @property
    def n_rows(self) -> float:
        """A row with a frequency counts so many times."""
        return self.dataset.counts.observations

    @property
    def residual_df(self) -> float:
        """n - p, but at least 1."""
        n_predictors = len(self.classical.roots) if self.problem.family.models_classes else 1
        return max(self.n_rows - self.solution.effective_df * n_predictors, 1)

    @property
    def has_residuals(self) -> bool:
        """Pearson's: robust fits, quantiles and several classes have only gradients."""
        return self.sandwich.n_roots == 1 and not (self.settings.robust or self.settings.quantile)

    @property
    def absorbed(self) -> list[Category]:
        """The one with the most levels first."""
        effects = [c for c in self.design.categories if c.role == "absorbed"]
        return sorted(effects, key=lambda effect: -len(effect.levels))

    @cached_property
    def sandwich(self) -> Sandwich:
        solution = self.solution
        assert solution.root is not None
        encoder, family = self.problem.rows.encoder, self.problem.family
        if solution.projected is not None:
            design, coef, root = solution.projected
            return Sandwich(Encoder(design), family, coef, root)
        return Sandwich(encoder, family, solution.coef.hi, solution.root)

    @cached_property
    def directions(self) -> Matrix:
        """The whitened unit vector of each of `coefficient_rows`, one root after the other."""
        return unit_rows(np.concatenate(coefficient_rows(self.design, self.classical.roots)))

    def sandwiched(self, kind: str, meat: Matrix, factor: float = 1.0) -> Uncertainty:
        """`meat` is the whitened gradients' covariance by output, and `factor` its correction."""
        classical = self.classical
        mixing = np.array([square_root(matrix).T for matrix in meat])
        scales = np.full(len(classical.scales), math.sqrt(factor))
        return Uncertainty(classical.roots @ mixing, scales, classical.df, kind=kind)

    def orthonormal(self, prior: Matrix | float = 0.0) -> Self:
        """The same in columns where leverages hold, for a root that does not whiten the rows.

        `prior` is the whitened penalty. This takes a pass, and changes no plain sandwich.
        """
        sandwich = self.sandwich
        (gram,) = self.dataset.reduce(sandwich.gram, sandwich.chunk_rows, "Standard errors").parts
        values, vectors = np.linalg.eigh(gram + prior)
        kept = values > _NO_INFORMATION * values.max(initial=0)
        sizes, vectors = np.sqrt(values[kept]), vectors[:, kept]
        roots = self.classical.roots @ (vectors * sizes)
        return replace(
            self,
            solution=replace(self.solution, root=sandwich.root @ (vectors / sizes)),
            classical=msgspec.structs.replace(self.classical, roots=roots),
        )

    def at_least(self, found: Uncertainty, floor: Uncertainty) -> Uncertainty:
        """`found`, with variance added along each coefficient whose error is below `floor`'s."""
        units = np.concatenate(coefficient_rows(self.design, self.classical.roots))
        sizes = np.hypot.reduce(units, axis=1, keepdims=True, initial=np.finfo(float).tiny)
        directions, n_outputs = self.directions, len(found.scales)
        overlaps, roots = np.square(directions @ directions.T), []
        # The outputs of a joint model are raised together, and those of least squares one by one.
        for outputs in np.arange(n_outputs).reshape(-1, len(self.classical.roots)).tolist():
            own, least = (np.array([u.root(k) for k in outputs]) for u in (found, floor))
            has, wanted = (
                np.square(np.concatenate(coefficient_rows(self.design, r)) / sizes).sum(axis=1)
                for r in (own, least)
            )
            added = directions.T * np.sqrt(_shortfalls(wanted - has, overlaps))
            roots.append(np.dstack([own, self.classical.roots @ added]))
        joined = np.concatenate(roots)
        return msgspec.structs.replace(
            found, roots=joined[:, :, joined.any(axis=(0, 1))], scales=np.ones(n_outputs)
        )


def _shortfalls(lacking: Vector, overlaps: Matrix) -> Vector:
    """What to add along each direction, largest first. Each addition helps those that overlap."""
    added = np.zeros(len(lacking))
    for j in np.argsort(-lacking):
        added[j] = max(lacking[j] - overlaps[j] @ added, 0)
    return added


def classical_uncertainty(
    solution: Solution, dispersion: Vector | None, n_rows: float, aliasing: Aliasing | None = None
) -> Uncertainty | None:
    """The inverse of the expected information, times the dispersion.

    Under a penalty this is the posterior covariance, which allows for the shrinkage.
    """
    if solution.root is None:
        return None
    n_columns, n_predictors = solution.coef.hi.shape
    size, rank = solution.root.shape
    roots = solution.root.reshape(size // n_columns, n_columns, rank)
    roots = roots if aliasing is None else aliasing.roots(roots)
    if dispersion is None:
        return Uncertainty(roots, np.ones(n_predictors), None, kind="classical")
    df = n_rows - solution.effective_df
    return Uncertainty(roots, np.sqrt(dispersion), df, kind="classical") if df > 0 else None
