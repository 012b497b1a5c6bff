"""Satterthwaite's degrees of freedom for a mixed model, as in R's lmerTest.

A variance v that is itself estimated has 2v² / var(v) of them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.design.matrix import DesignMatrix
from leastwise.design.sandwich import row_variances
from leastwise.inference.uncertainty import Uncertainty, of_outputs
from leastwise.numeric import Indices, Matrix, Vector

_NORMAL = 1e7  # degrees of freedom


class MixedFreedom:
    """What the variance parameters allow. Infinite degrees of freedom stand for the normal."""

    def __init__(self, design: Design, uncertainty: Uncertainty) -> None:
        assert uncertainty.satterthwaite is not None
        self._design, self._uncertainty = design, uncertainty
        self._roots = uncertainty.satterthwaite.roots
        self._changes = uncertainty.satterthwaite.changes

    @cached_property
    def of_coefficients(self) -> Matrix:
        """By column before the levels, and by joint linear predictor."""
        expansion = Expansion(self._design.of_columns(range(self._design.n_fixed)))
        inverses = [self._inverse_df(expansion.times(root)) for root in self._roots]
        return _from_inverse(np.transpose(inverses))

    def of(
        self, rows: Matrix | DesignMatrix, outputs: Sequence[int], positions: Indices | slice
    ) -> Vector:
        """As `Freedom.of`. The variance that levels add has the residuals' degrees of freedom."""
        uncertainty, spread = self._uncertainty, rows @ self._root(outputs)[positions]
        basis, to_own = self._basis(outputs[0])
        fixed, variances = spread @ basis, np.square(spread).sum(axis=1)
        if uncertainty.level_roots is not None:
            own = np.vstack([uncertainty.level_root(k) / uncertainty.scales[k] for k in outputs])
            x = rows if isinstance(rows, DesignMatrix) else DesignMatrix(rows)
            variances += row_variances(x, own[positions])
        share = np.square(fixed).sum(axis=1) / np.where(variances > 0, variances, np.inf)
        rest = np.square(1 - share) / (uncertainty.df or np.inf)
        return _from_inverse(np.square(share) * self._inverse_df(fixed @ to_own) + rest)

    def matrices(self, output: int, scale: float) -> dict[str, Any]:
        """As `Freedom.matrices`."""
        basis, to_own = self._basis(output)
        return {
            "fixed": self._root([output]) @ basis * scale,
            "own": to_own,
            "changes": self._changes,
            "residual": self._uncertainty.df or np.inf,
        }

    def of_joint_test(self, rows: Matrix, outputs: Sequence[int], positions: Indices) -> float:
        """F's second degrees of freedom, by Fai and Cornelius: from independent combinations."""
        axes = np.linalg.svd(rows @ self._root(outputs)[positions], full_matrices=False)[0]
        df = self.of(axes.T @ rows, outputs, positions)
        if df.min() <= 2:
            return float(min(df.mean(), 2))
        excess = float(np.mean(2 / (df - 2)))
        return 2 + 2 / excess if excess else np.inf

    def _root(self, outputs: Sequence[int]) -> Matrix:
        return of_outputs(self._uncertainty.roots, outputs)

    def _basis(self, output: int) -> tuple[Matrix, Matrix]:
        return self._bases[0 if len(self._roots) > 1 else min(output, len(self._bases) - 1)]

    @cached_property
    def _bases(self) -> list[tuple[Matrix, Matrix]]:
        """By set of joint predictors: a basis of the directions that the fixed coefficients take in
        the model's root, and the way from there to the columns of the saved one.
        """
        saved, found = np.vstack(list(self._roots)), []
        roots = self._uncertainty.roots[:, : self._design.n_fixed]
        for root in roots.reshape(-1, len(saved), roots.shape[2]):
            sizes = np.hypot.reduce(root, axis=1, initial=np.finfo(float).tiny)[:, None]
            left, values, right = np.linalg.svd(root / sizes, full_matrices=False)
            kept = values > 1e-12 * values.max(initial=0)
            found.append((right[kept].T, (left[:, kept] / values[kept]).T @ (saved / sizes)))
        return found

    def _inverse_df(self, along: Matrix) -> Vector:
        sizes = np.hypot.reduce(along, axis=1, initial=np.finfo(float).tiny)
        units, total = along / sizes[:, None], np.zeros(len(along))
        for change in self._changes:
            total += np.square(np.einsum("ij,ij->i", units @ change, units))
        return total / 2


def _from_inverse(inverse: Matrix) -> Matrix:
    return np.where(inverse * _NORMAL > 1, 1 / inverse.clip(1 / _NORMAL, 1), np.inf)
