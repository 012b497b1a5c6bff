"""The degrees of freedom of coefficients and their combinations. NaN means that there is no error.

A coefficient has Satterthwaite's, which were worked out from the rows. A model keeps no rows, but
it keeps a lower bound for every combination. That is raised by as much as the bounds of the
combination's coefficients fall short, each weighted by its share of the variance.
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
from leastwise.numeric.products import squared_lengths

# An error is withheld if this share of the variance rests on a single row or cluster.
_MOST_UNSEEN = 0.05
_TINY = float(np.finfo(float).tiny)
_NORMAL = 1e7  # degrees of freedom


class Freedom:
    """Infinite degrees of freedom stand for the normal distribution."""

    def __init__(self, design: Design, uncertainty: Uncertainty | None) -> None:
        self._design = design
        self._support = None if uncertainty is None else uncertainty.support
        self._by_rows = uncertainty is not None and uncertainty.kind == "hc2"
        self.most = np.nan if uncertainty is None else float(uncertainty.df or np.inf)
        self.mixed, self._ceiling = None, self.most
        if uncertainty is not None and uncertainty.satterthwaite is not None:
            self.mixed = MixedFreedom(design, uncertainty)
            self._ceiling = np.inf if uncertainty.kind == "classical" else self.most

    @property
    def has_unseen(self) -> bool:
        """Whether some combination rests on a single row or cluster."""
        return self._support is not None and self._support.n_unseen > 0

    def of_coefficients(self, n_outputs: int) -> Matrix:
        """By column and output."""
        df = np.full((len(self._design.columns), n_outputs), self.most)
        if (support := self._support) is not None:
            inverse = support.coefficient_inverse_df
            for k, along in enumerate(self._directions):
                own = np.zeros(len(along)) if inverse is None else inverse[k]
                df[: len(along), k:] = self._limited(own, along)[:, None]
        if self.mixed is not None:
            fixed = df[: self._design.n_fixed]
            own = self._ceiling if support is None else fixed
            fixed[:] = np.minimum(self.mixed.of_coefficients, own)
        return df

    def of(
        self,
        rows: Matrix | DesignMatrix,
        outputs: Sequence[int],
        positions: Indices | slice = slice(None),
    ) -> Vector:
        """Of combinations of the solver's coefficients, those of each output after the last's."""
        df = self._of_sandwich(rows, outputs, positions)
        return df if self.mixed is None else np.minimum(df, self.mixed.of(rows, outputs, positions))

    def _of_sandwich(
        self, rows: Matrix | DesignMatrix, outputs: Sequence[int], positions: Indices | slice
    ) -> Vector:
        if (support := self._support) is None:
            return np.full(len(rows), self._ceiling)
        along = self._along(rows, outputs, positions)
        inverse = np.square(along) @ support.inverse_df
        if support.coefficient_inverse_df is not None:
            (directions, ratios), multiples = self._ratios, along @ self._multiples
            ratio = np.square(unit_rows(multiples)) @ ratios
            # Shrunk levels add directions that no listed coefficient has.
            outside = np.square(along - multiples @ directions).sum(axis=1)
            inverse = inverse * (ratio + outside * (1 - ratio))
        return self._limited(inverse, along)

    def matrices(self, output: int, scale: float) -> dict[str, Any]:
        """What `of` reads for one output, for the report's script. `scale` is that of its root."""
        found: dict[str, Any] = {"most": self._ceiling if self._support is None else self.most}
        if (support := self._support) is not None:
            own = {"axes": of_outputs(support.axes, [output])}
            if support.coefficient_inverse_df is not None:
                directions, ratios = self._ratios
                own |= {"multiples": self._multiples, "directions": directions, "ratios": ratios}
            limits = {"unseen": support.n_unseen, "mostUnseen": _MOST_UNSEEN}
            found["sandwich"] = own | limits | {"inverse": support.inverse_df}
        return found | {"mixed": self.mixed and self.mixed.matrices(output, scale)}

    def unseen(self, x: DesignMatrix, output: int) -> Vector | float:
        """The part of each row's classical error that no residual shows, for a dispersion of 1."""
        if (support := self._support) is None:
            return 0.0
        axes = of_outputs(support.axes[:, :, : support.n_unseen], [output])
        return np.asarray(np.linalg.norm(x @ axes, axis=1))

    def of_joint_test(
        self, rows: Matrix, outputs: Sequence[int], positions: Indices
    ) -> tuple[float, float]:
        """F's second degrees of freedom and its factor, for the equations in `rows`."""
        df, factor = self._of_sandwich_test(rows, outputs, positions)
        if self.mixed is not None:
            df = float(np.minimum(df, self.mixed.of_joint_test(rows, outputs, positions)))
        return df, factor

    def _of_sandwich_test(
        self, rows: Matrix, outputs: Sequence[int], positions: Indices
    ) -> tuple[float, float]:
        """As `of_joint_test`, for what a sandwich allows.

        An estimated covariance makes Wald's statistic like Hotelling's T², which matters when the
        equations are nearly as many as the clusters. With q equations, its degrees of freedom lie
        between theirs and (q + 1) / 2 times that, and are taken at the geometric middle.
        """
        if (support := self._support) is None:
            return self._ceiling, 1.0
        size, span = len(rows), np.linalg.qr(self._along(rows, outputs, positions).T)[0]
        if support.n_unseen and np.linalg.norm(span[: support.n_unseen], 2) ** 2 > _MOST_UNSEEN:
            return np.nan, np.nan
        if support.coefficient_inverse_df is None:
            return self.most, 1.0
        each = self._of_sandwich(rows, outputs, positions)
        inverse = float(np.mean(1 / each)) / np.sqrt((size + 1) / 2)
        if self._by_rows:
            # A bound that holds for single rows, and is close for a category of many levels.
            total = float(support.inverse_df @ np.square(span).sum(axis=1))
            inverse = min(inverse, 2 * total / size / (size + 1))
        hotelling = float(np.minimum(1 / max(inverse, _TINY), self.most))
        df = hotelling - size + 1
        return (df, 1 - (size - 1) / hotelling) if df > 0 else (np.nan, np.nan)

    def _along(
        self, rows: Matrix | DesignMatrix, outputs: Sequence[int], positions: Indices | slice
    ) -> Matrix:
        """Each combination as a unit vector over the axes."""
        assert self._support is not None
        return unit_rows(rows @ of_outputs(self._support.axes, outputs)[positions])

    def _limited(self, inverse: Vector, along: Matrix) -> Vector:
        assert self._support is not None
        with np.errstate(divide="ignore"):
            df = np.minimum(1 / np.minimum(inverse, 1), self.most)
        unseen = np.square(along[:, : self._support.n_unseen]).sum(axis=1)
        return np.where(unseen > _MOST_UNSEEN, np.nan, df)

    @cached_property
    def _directions(self) -> list[Matrix]:
        assert self._support is not None
        return list(map(unit_rows, coefficient_rows(self._design, self._support.axes)))

    @cached_property
    def _ratios(self) -> tuple[Matrix, Vector]:
        """Each coefficient's direction, and its bound's degrees of freedom over its own."""
        support, directions = self._support, np.vstack(self._directions)
        assert support is not None
        assert support.coefficient_inverse_df is not None
        bounds = np.square(directions) @ support.inverse_df
        ratios = support.coefficient_inverse_df.ravel() / np.where(bounds > 0, bounds, np.inf)
        return directions, ratios

    @cached_property
    def _multiples(self) -> Matrix:
        return np.linalg.pinv(np.vstack(self._directions), rcond=1e-10)


def coefficient_rows(design: Design, roots: Matrix) -> Matrix:
    """Each root in the user's coefficients, up to the first shrunk or absorbed one."""
    design = design.without_absorbed()
    expansion = Expansion(design)
    return np.array([expansion.times(root[design.x])[: design.n_fixed] for root in roots])


def unit_rows(matrix: Matrix) -> Matrix:
    """Each row over its length. A row of zeros stays."""
    # Squares of 1e200 would overflow.
    scaled = matrix / np.abs(matrix).max(axis=1, keepdims=True, initial=_TINY)
    return np.asarray(scaled / np.maximum(np.sqrt(squared_lengths(scaled)), _TINY)[:, None])


class MixedFreedom:
    """What a mixed model's variance parameters allow, by Satterthwaite's rule as in R's lmerTest.

    A variance v that is itself estimated has 2v² / var(v) degrees of freedom.
    """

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
        n_sets = len(roots) // len(self._roots)
        for root in roots.reshape(n_sets, len(saved), roots.shape[2]):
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
