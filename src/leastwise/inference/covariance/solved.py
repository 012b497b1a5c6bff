"""A solved problem, with all that its standard errors are worked out from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from leastwise.design.categorical import Category, LevelCounts
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.inference.covariance.sandwich import Sandwich
from leastwise.inference.freedom import coefficient_rows, unit_rows
from leastwise.inference.uncertainty import Uncertainty
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.settings import Settings
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import Dataset
from leastwise.summary.gram import square_root

# What each kind of standard error returns.
Errors = tuple[Uncertainty, list[Note]]

_NO_INFORMATION = 1e-10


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
        return unit_rows(np.vstack(list(coefficient_rows(self.design, self.classical.roots))))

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
        units = np.vstack(list(coefficient_rows(self.design, self.classical.roots)))
        sizes = np.hypot.reduce(units, axis=1, keepdims=True, initial=np.finfo(float).tiny)
        directions, n_outputs, n_roots = (
            self.directions,
            len(found.scales),
            len(self.classical.roots),
        )
        overlaps, roots = np.square(directions @ directions.T), []
        # The outputs of a joint model are raised together, and those of least squares one by one.
        for outputs in np.arange(n_outputs).reshape(-1, n_roots).tolist():
            own, least = (np.array([u.root(k) for k in outputs]) for u in (found, floor))
            has, wanted = (
                np.square(np.vstack(list(coefficient_rows(self.design, r))) / sizes).sum(axis=1)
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
    solution: Solution, dispersion: Vector | None, n_rows: float
) -> Uncertainty | None:
    """The inverse of the expected information, times the dispersion.

    Under a penalty this is the posterior covariance, which allows for the shrinkage.
    """
    if solution.root is None:
        return None
    n_columns, n_predictors = solution.coef.hi.shape
    size, rank = solution.root.shape
    roots = solution.root.reshape(size // n_columns, n_columns, rank)
    if dispersion is None:
        return Uncertainty(roots, np.ones(n_predictors), None, kind="classical")
    df = n_rows - solution.effective_df
    return Uncertainty(roots, np.sqrt(dispersion), df, kind="classical") if df > 0 else None
