"""Penalised least squares from a summary, and how far the answer can be trusted."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.design.usage import numeric_inputs
from leastwise.notes import Note, listing
from leastwise.numeric import EPSILON, Matrix, Vector
from leastwise.penalties.ridge import RidgePenalty, ridge_penalty
from leastwise.solvers.direct.rank import Decomposition, decompose
from leastwise.strengths import Ridge
from leastwise.summary.moments import Moments, check_finite, column_noise, summary_moments
from leastwise.summary.qr import QRSummary, triangle

_ROUNDING = 2 * EPSILON
# A coefficient is accurate enough within either: of its own size, or of its standard error.
_OF_ESTIMATE, _OF_ERROR = 1e-11, 1e-9
_OF_VARIANCES = 1e-10
# Variance inflations: by other inputs, and by terms of the same input, such as x and I(x^2).
_NEARLY_DEPENDENT, _NEARLY_REPEATED = 5e6, 1e12


@dataclass(frozen=True, slots=True, eq=False)
class LinearFit:
    """The least-squares fit of a design. Other families take its dependencies and scales."""

    design: Design
    summary: QRSummary
    decomposition: Decomposition
    coef: Matrix
    penalty: RidgePenalty

    @property
    def squared_error(self) -> Vector:
        r, design = self.summary.r, self.design
        errors: Vector = np.square(r[:, design.y] - r[:, design.x] @ self.coef).sum(axis=0)
        return errors

    @property
    def effective_df(self) -> float:
        """The trace of the hat matrix."""
        if not self.penalty:
            return self.decomposition.rank
        return float(np.square(self.summary.r[:, self.design.x] @ self.decomposition.root).sum())

    @property
    def size(self) -> Vector:
        """By output: that of the terms of y - Xw, on which rounding acts before they cancel."""
        response = np.linalg.norm(self.summary.r[:, self.design.y], axis=0)
        terms = np.linalg.norm(self.coef * self.decomposition.norms[:, None], axis=0)
        return np.asarray(np.hypot(response, terms))

    def is_accurate(self, *, from_gram: bool) -> bool:
        """Whether rounding, to first order, has left every reported number about ten digits."""
        design, parts = self.design, self.decomposition
        condition, squared_error, size = parts.condition, self.squared_error, self.size
        residual = np.sqrt(squared_error)
        in_residual: Vector
        in_fit: Vector
        if from_gram:
            has_dependent = parts.norms[parts.dependence.aliased].any()
            if has_dependent or _ROUNDING * condition**2 > _OF_VARIANCES:
                return False
            in_residual, in_fit = size * size, size * condition
        else:
            in_residual, in_fit = size * residual, size + condition * residual
        if (_ROUNDING * in_residual > _OF_VARIANCES * squared_error).any():
            return False
        allowed = _OF_ERROR * residual / math.sqrt(self.summary.n_rows)
        if (_ROUNDING * in_fit <= allowed).all():
            return True
        expansion = Expansion(design)
        unit_errors = expansion.row_norms(parts.root)[:, None]
        estimates = expansion.times(self.coef)
        estimates[0] += [y.shift * y.scale for y in design.output_variables]
        tolerance = np.maximum(_OF_ESTIMATE * np.abs(estimates), allowed * unit_errors)
        return bool((_ROUNDING * in_fit * unit_errors <= tolerance).all())


def solve_linear(
    design: Design,
    summary: QRSummary,
    ridge: Ridge,
    noise: Vector | None = None,
    moments: Moments | None = None,
) -> LinearFit:
    """The fit under ridge. `noise` and `moments` replace those of the summary's own columns."""
    check_finite(summary.r)
    r = summary.r
    if noise is None:
        noise = column_noise(design, np.linalg.norm(r, axis=0))
    if ridge.value and moments is None:
        moments = summary_moments(design, summary)
    penalty = ridge_penalty(ridge, design, moments)
    if penalty:
        rows = np.zeros((len(penalty.root), design.width))
        rows[:, design.x] = penalty.root
        stacked = np.vstack([r, rows])
        # QR keeps light rows accurate only if the heavy ones come first.
        r = triangle(stacked[np.argsort(-np.abs(stacked[:, design.x]).max(axis=1), kind="stable")])
    parts = decompose(r, noise)
    coef = parts.root @ parts.rotated[:, : len(design.output_names)]
    return LinearFit(design, summary, parts, coef, penalty)


def conditioning_notes(linear: LinearFit) -> list[Note]:
    """A note on the columns that all but depend on the others, if there are any.

    The columns of one basis may depend on each other, since only their sum is read.
    """
    design, parts = linear.design, linear.decomposition
    inflations = np.square(np.linalg.norm(parts.root, axis=1) * parts.norms)
    inflated = np.flatnonzero(inflations > _NEARLY_DEPENDENT).tolist()
    if not inflated:
        return []
    inputs = [numeric_inputs(design, column) for column in design.columns]
    # Without an intercept, indicators stand in for it, and a number far from 0 resembles their sum.
    centred = design.intercept or not design.categories

    @cache
    def by_other_inputs(own: frozenset[str]) -> float:
        """The most that they inflate the variance of any combination of these inputs' columns."""
        columns = [j for j, names in enumerate(inputs) if names == own]
        spread = triangle(linear.summary.r[design.intercept :, columns]) @ parts.root[columns]
        return float(np.linalg.norm(spread, 2) ** 2)

    repeated = inflations > _NEARLY_REPEATED
    for term in design.terms:
        if term.kind != "plain":
            repeated[term.columns] = False
    names = [
        design.names[j]
        for j in inflated
        if inputs[j]
        and (repeated[j] or (centred and by_other_inputs(inputs[j]) > _NEARLY_DEPENDENT))
    ]
    if not names:
        return []
    message = (
        f"{listing(names)} all but depend on the other columns, so a change in the data's last "
        "digits changes their coefficients a great deal. Leave one out, or use --ridge."
    )
    return [Note("near-collinear", message, tuple(names))]
