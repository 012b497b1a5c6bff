"""The inverse of a penalised Hessian, with the levels of one category eliminated."""

import numpy as np

from leastwise.errors import FitError
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.reml.frame import Curvature, Frame

# Of the total curvature: a penalty that keeps a coordinate without rows clear of rounding.
_LEAST_PENALTY = 1e-13


class Posterior:
    """With the dense block A, the levels' diagonal D and their cross block C, it factors
    A - CᵀD⁻¹C. The inverse is then RRᵀ + diag(0, D⁻¹), where R = [L; -D⁻¹C·L].
    """

    def __init__(self, frame: Frame, curvature: Curvature, strengths: Vector) -> None:
        from scipy.linalg import lapack

        self.frame, self.strengths, self._turns = frame, strengths, curvature.turns
        q, n_dense = frame.n_joint, frame.n_dense
        self.diagonal = frame.diagonal(strengths)
        total = max(curvature.dense.diagonal().max(initial=0), curvature.own.max(initial=0))
        self.diagonal[frame.n_free :] += _LEAST_PENALTY * total
        self._own = curvature.own + np.repeat(self.diagonal[n_dense:], q)
        self._eliminated = curvature.cross / self._own[:, None]
        reduced = curvature.dense.copy()
        if len(self._own):
            halves = curvature.cross / np.sqrt(self._own)[:, None]
            reduced -= halves.T @ halves
        reduced.flat[:: len(reduced) + 1] += np.repeat(self.diagonal[:n_dense], q)
        reduced[: frame.n_free * q, : frame.n_free * q] += np.kron(frame.free.ridge, np.eye(q))
        # Its transpose is itself, in the order that LAPACK works in.
        upper, failed = lapack.dpotrf(reduced.T, overwrite_a=True)
        if failed or not np.isfinite(upper.diagonal()).all():
            raise FitError("the penalised fit has no single solution.\nUse fewer terms.")
        self._root: Matrix = lapack.dtrtri(upper, overwrite_c=True)[0] if len(upper) else upper

    def penalised(self, point: Matrix) -> Matrix:
        """The penalty's gradient at a point."""
        pull: Matrix = self.diagonal[:, None, None] * point
        n_free = self.frame.n_free
        pull[:n_free] = np.tensordot(self.frame.free.ridge, point[:n_free], 1)
        return pull

    def solve(self, gradient: Matrix) -> Matrix:
        """The inverse times a gradient."""
        n_dense, n_responses = self.frame.n_dense, gradient.shape[2]
        levels = (self._turns.swapaxes(1, 2) @ gradient[n_dense:]).reshape(-1, n_responses)
        dense = gradient[:n_dense].reshape(-1, n_responses) - self._eliminated.T @ levels
        dense = self._root @ (self._root.T @ dense)
        return self._joined(dense, levels / self._own[:, None] - self._eliminated @ dense)

    def degrees_of_freedom(self) -> tuple[Vector, Vector]:
        """How much the rows determine: of each coordinate, and of what each strength holds."""
        frame, q = self.frame, self.frame.n_joint
        spread = self._eliminated @ self._root
        dense, levels = (np.einsum("ij,ij->i", root, root) for root in (self._root, spread))
        variances = np.concatenate([dense, levels + 1 / self._own]).reshape(-1, q).sum(axis=1)
        by_coordinate = np.maximum(q - self.diagonal * variances, 0)
        free = self._root[: frame.n_free * q].reshape(frame.n_free, q * len(self._root))
        by_coordinate[: frame.n_free] -= (free * (frame.free.ridge @ free)).sum(axis=1)
        shares = by_coordinate / np.where(self.diagonal > 0, self.diagonal, np.inf)
        return by_coordinate, self.strengths * frame.by_strength(shares)

    def root(self, *, whole: bool = False) -> Matrix:
        """R, by coordinate, joint predictor and direction. A `whole` one has D⁻¹ in it too."""
        dense, levels = self._root, -self._eliminated @ self._root
        if whole:
            dense = np.pad(dense, ((0, 0), (0, len(self._own))))
            levels = np.hstack([levels, np.diag(self._own**-0.5)])
        return self._joined(dense, levels)

    def level_roots(self) -> Matrix:
        """For each level, a root of the covariance of its own that R leaves out, by predictor."""
        scales = self._own.reshape(-1, 1, self.frame.n_joint) ** -0.5
        roots: Matrix = self.frame.mixing @ (self._turns * scales)
        return roots

    def by_column(self) -> tuple[Matrix, Vector]:
        """For one linear predictor: R in the design's columns, and each column's own variance."""
        own = np.zeros(self.frame.n_columns)
        own[self.frame.levels] = 1 / self._own
        return self.frame.coefficients(self.root()), own

    def _joined(self, dense: Matrix, levels: Matrix) -> Matrix:
        q, width = self.frame.n_joint, dense.shape[1]
        levels = levels.reshape(len(self._turns), q, width)
        turned = self._turns @ levels if q > 1 else levels
        return np.concatenate([dense.reshape(self.frame.n_dense, q, width), turned])
