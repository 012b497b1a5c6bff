"""What a solver is given: the training rows of a design, a family and a penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.rows import Rows
from leastwise.families.family import Family, OverRows
from leastwise.numeric import Matrix, Vector
from leastwise.penalties import terms
from leastwise.penalties.quadratic import Penalty
from leastwise.penalties.ridge import ridge_blocks
from leastwise.settings import Settings, Strength
from leastwise.solvers.direct import ladder
from leastwise.solvers.direct.linear import LinearFit, solve_linear
from leastwise.summary.batches import Batches
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.moments import Moments, wide_moments
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums


class TrainingRows:
    """Some rows, seen through a design. What a pass finds is kept for every later use."""

    def __init__(
        self,
        dataset: Dataset,
        design: Design,
        weight: float | None,
        response_means: Vector | None = None,
        *,
        small: bool = False,
    ) -> None:
        """`weight` is that of all the rows; without it, that of their summary.

        If they are known to be `small`, no Gram matrix is tried.
        """
        self.dataset, self.design, self._weight = dataset, design, weight
        self._response_means, self._small = response_means, small
        self._summary: QRSummary | None = None
        # Whether the summary is a Gram matrix's, which has proved accurate.
        self.from_gram = False

    @property
    def n_rows(self) -> int:
        return self.dataset.counts.used

    @property
    def weight(self) -> float:
        if self._weight is None:
            assert self._summary is not None
            self._weight = self._summary.moments(self.design.ones)[0]
        return self._weight

    @property
    def response_means(self) -> Vector:
        """The weighted means of Y: for classes, the share of each."""
        if self._response_means is None:
            step = partial(_response_totals, self.encoder)
            totals, weight = self.dataset.reduce(step, chunk_rows(1), "Counting").parts
            self._response_means = totals / weight
        return self._response_means

    def linear_fit(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit:
        """What `solve` makes of the summary. The first call decides how careful that must be."""
        if self._summary is None:
            small = self._small or ladder.is_small(self.dataset, self.design)
            if not small and (linear := self.try_gram(solve)):
                return linear
            self._summary = ladder.by_qr(self.dataset, self.design)
        return solve(self._summary)

    def try_gram(
        self, solve: Callable[[QRSummary], LinearFit], *, in_place: bool = False
    ) -> LinearFit | None:
        """As `ladder.by_gram`, keeping the summary if it is accurate."""
        linear = ladder.by_gram(self.dataset, self.design, solve, in_place=in_place)
        if linear is not None:
            self._summary, self.from_gram = linear.summary, True
        return linear

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.design)

    @cached_property
    def batches(self) -> Batches:
        """With a dense X."""
        return Batches(self.dataset, self.encoder)

    @cached_property
    def wide_batches(self) -> Batches:
        """With an X that stores no zeros."""
        return Batches(self.dataset, self.encoder, "wide")

    @cached_property
    def wide_moments(self) -> Moments:
        """From passes, so that nothing is columns by columns."""
        return wide_moments(self.wide_batches)

    def at(self, coef: Matrix) -> OverRows:
        """Passes over the linear predictors that these coefficients give."""

        def on_demand(function: Callable[[Matrix, Matrix, Vector], Vector]) -> Vector:
            if len(self.design.columns) > FEW_COLUMNS:
                return self.wide_batches.total(coef, function)
            return Batches(self.dataset, self.encoder, "in place", keep=False).total(coef, function)

        return on_demand


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the family's loss over the rows, plus the penalties that the settings ask for."""

    rows: TrainingRows
    family: Family
    settings: Settings
    # Only held-out losses are wanted: a few digits will do, and nothing needs explaining.
    rough: bool = False

    @property
    def design(self) -> Design:
        return self.rows.design

    @property
    def n_predictors(self) -> int:
        """How many linear predictors each row has."""
        return self.family.n_predictors(len(self.design.output_names))

    @property
    def demands(self) -> frozenset[str]:
        """What only some solvers can do, each as a user would name it."""
        settings = self.settings
        asked = {
            "absorbed effects": any(t.kind == "absorbed" for t in self.design.listed_terms),
            "--firth": settings.firth,
            "--lasso": settings.lasso,
            "--quantile": settings.quantile,
            "--robust": settings.robust,
            terms.DEMAND: terms.is_penalised(self.design),
        }
        return frozenset(name for name, given in asked.items() if given)

    @cached_property
    def linear(self) -> LinearFit:
        """Least squares on the same columns, under the same quadratic penalty."""
        return self.rows.linear_fit(self.solve_linear)

    def solve_linear(self, summary: QRSummary) -> LinearFit:
        """As `linear`, from some summary."""
        return solve_linear(self.design, summary, self.settings.ridge)

    def penalty(self, moments: Moments) -> Penalty:
        """The quadratic penalty, for columns with these moments."""
        blocks = ridge_blocks(self.settings.ridge, self.design, moments)
        return Penalty(len(self.design.columns), blocks)

    def at(self, strength: Strength) -> Self:
        """The same problem at another strength. It shares what is known of the rows."""
        return replace(self, settings=self.settings.at(strength))


def _response_totals(encoder: Encoder, rows: Rows) -> Sums:
    weights = np.ones(rows.size) if rows.weights is None else rows.weights
    return Sums((weights @ encoder.responses(rows), weights.sum()))
