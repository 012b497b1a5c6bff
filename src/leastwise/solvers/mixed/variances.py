"""The variance parameters of random terms, and the derivatives of a likelihood by them.

As in lme4, a level's effects have the covariance ΛΛᵀ times the dispersion, and the parameters are
the entries of the triangle Λ. They have no bounds: a variance of 0 or a correlation of ±1 is an
ordinary minimum. Derivatives are worked out for whitened effects u, whose penalty is the identity.
A parameter changes their covariance by a small matrix E, and Q is I less their covariance given
the rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.penalty import Penalty, RandomTerm
from leastwise.solvers.core.hessian import Factor, products
from leastwise.solvers.core.inner import Step

# Variances are compared with the noise of a typical level's own estimate. So much is always added,
# which keeps the penalty finite.
_LEAST_VARIANCE = 1e-8
_AWAY_FROM_ZERO = 0.3  # a start, in about the standard error of a variance
_FLAT = 1e-6  # a curvature that the rows do not tell from 0
# A variance is 0 below this share of a level's noise, or where all levels hold so few df.
_NO_VARIANCE, _NO_DF = 1e-6, 1e-4


@dataclass(frozen=True, slots=True, eq=False)
class _Triangle:
    """One term's Λ is `frame` times a triangle, whose entries at `rows` and `columns` are free."""

    term: RandomTerm
    noise: float
    frame: Matrix
    rows: Indices
    columns: Indices
    start: Vector


class Variances:
    """Leads from parameters to a penalty. They are scaled to be about 1 near a known step."""

    def __init__(self, near: Step) -> None:
        self._penalty = near.penalty
        self._triangles = [_triangle(term, near) for term in near.penalty.random]
        self.start: Vector = np.concatenate([each.start for each in self._triangles])

    def at(self, parameters: Vector) -> "Covariance":
        """The penalty at these parameters, with its derivatives."""
        found, known = self.covariance(parameters, _LEAST_VARIANCE), self._penalty
        is_known = np.array_equal(parameters, self.start) and not found.penalty.axes
        if is_known and np.allclose(found.penalty.strengths, known.strengths, 1e-7, 0):
            return Covariance(known, found.parts)  # whose factor is at hand
        return found

    def covariance(self, parameters: Vector | None, least: float) -> "Covariance":
        """With `least` added to the variances. Without `parameters` it is that of the known step,
        and its own entries are the parameters, which still move it where it is 0.
        """
        strengths, axes, parts, first = self._penalty.strengths.copy(), {}, [], 0
        for each in self._triangles:
            term, rows, columns = each.term, each.rows, each.columns
            at = slice(first, first := first + len(rows))
            triangle = np.zeros((term.width, term.width))
            if parameters is None:
                root = covariance_root(term, self._penalty)
            else:
                triangle[rows, columns] = parameters[at]
                root = each.frame @ triangle
            rotation, deviations = principal_axes(term, root)
            variances = np.square(deviations) + least * each.noise
            strengths[term.strengths] = 1 / (variances * term.weight)
            if term.is_related:
                axes[term] = rotation
            frame = rotation.T @ each.frame / np.sqrt(variances)[:, None]
            other = frame if parameters is None else frame @ triangle
            halves = np.einsum("ia,ja->aij", frame[:, rows], other[:, columns])
            parts.append(_Part(term, at, halves + halves.mT, frame[:, rows], columns))
        return Covariance(self._penalty.retuned(strengths, axes), parts)


def level_noise(term: RandomTerm, step: Step) -> float:
    """About the variance of a level's effect as its own rows alone would give it."""
    return term.n_levels / step.hessian.curvature


def covariance_root(term: RandomTerm, penalty: Penalty) -> Matrix:
    """Of a level's coordinates, for a dispersion of 1. Its columns lie along the penalty's axes."""
    deviations = (penalty.strengths[term.strengths] * term.weight) ** -0.5
    return np.asarray(penalty.axes.get(term, np.eye(term.width)) * deviations)


def effects_root(term: RandomTerm, step: Step) -> Matrix:
    """Of the covariance of a level's effects, for a dispersion of 1. What has faded is 0."""
    root = covariance_root(term, step.penalty)
    least = max(_NO_VARIANCE, _NO_DF / term.n_levels) * level_noise(term, step)
    root = root * (np.square(root).sum(axis=0) > least)
    return root if term.penalty.basis is None else np.asarray(term.penalty.basis[0] @ root)


def principal_axes(term: RandomTerm, root: Matrix) -> tuple[Matrix, Vector]:
    """Those of a covariance, with the deviation along each. In each set the largest is first."""
    axes, deviations = np.eye(term.width), np.abs(root.diagonal())
    for at in (at for at in term.penalty.related if at.stop - at.start > 1):
        axes[at, at], deviations[at], _ = np.linalg.svd(root[at, at])
    return axes, deviations


def _triangle(term: RandomTerm, near: Step) -> _Triangle:
    noise, is_free = level_noise(term, near), np.zeros((term.width, term.width), bool)
    axes, deviations = principal_axes(term, covariance_root(term, near.penalty))
    for at in term.penalty.related:
        is_free[at, at] = True
    rows, columns = np.nonzero(np.tril(is_free))
    variances = np.maximum(np.square(deviations), _AWAY_FROM_ZERO * noise / term.n_levels**0.5)
    scales = np.sqrt(variances + noise)
    start = np.diag(np.sqrt(variances) / scales)[rows, columns]
    return _Triangle(term, noise, axes * scales, rows, columns, start)


@dataclass(frozen=True, slots=True, eq=False)
class _Part:
    """One term's derivatives, by parameter."""

    term: RandomTerm
    at: slice  # among all the parameters
    changes: Matrix  # E
    # Two parameters in the same column of Λ have the second derivative abᵀ + baᵀ, for these a, b.
    directions: Matrix
    columns: Indices


@dataclass(frozen=True, slots=True, eq=False)
class Covariance:
    """A penalty, and how it changes with the variance parameters."""

    penalty: Penalty
    parts: list[_Part]

    @property
    def n_parameters(self) -> int:
        return int(self.parts[-1].at.stop)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Minus the log-likelihood, as a function of the variance parameters at a known dispersion."""

    covariance: Covariance
    point: Matrix  # at which the random effects are at their best
    factor: Factor  # over the coordinates that are integrated out
    dispersion: float

    def log_det(self) -> float:
        """What integrating them out adds to the deviance."""
        diagonal, terms = self.factor.diagonal, self.covariance.penalty.random
        prior = sum(np.log(diagonal[term.coordinates]).sum() for term in terms)
        return self.factor.log_det() - float(prior)

    def squares(self) -> float:
        """The penalty of the random effects, on the scale of the deviance."""
        return sum(float(np.square(effects).sum()) for effects in self._effects)

    def slopes(self, drift: Matrix | None = None) -> tuple[Vector, Matrix]:
        """The gradient, and the part of the Hessian that comes from the covariance being a square.

        Where the curvature depends on the point, `drift` is the penalised Hessian's inverse times
        the gradient of `log_det`.
        """
        parts, size = self.covariance.parts, self.covariance.n_parameters
        gradient, bend = np.zeros(size), np.zeros((size, size))
        drifts = [0 * u for u in self._effects] if drift is None else self._whitened(drift)
        for part, effects, moved in zip(parts, self._effects, drifts, strict=True):
            pulled = effects[:, :, 0].T @ (effects / self.dispersion - moved)[:, :, 0]
            excess = self.factor.determined(part.term) - (pulled + pulled.T) / 2
            gradient[part.at] = np.tensordot(part.changes, excess) / 2
            is_paired = part.columns[:, None] == part.columns
            bend[part.at, part.at] = part.directions.T @ excess @ part.directions * is_paired
        return gradient, bend

    def with_dispersion(self, *, expected: bool = False) -> Vector:
        """The second derivatives by each parameter and the dispersion's logarithm."""
        found = []
        for part, u in zip(self.covariance.parts, self._effects, strict=True):
            term, noise = part.term, self.dispersion
            spread = self.factor.determined(term) if expected else products(u) / noise
            found.append(np.tensordot(part.changes, spread) / 2)
        return np.concatenate(found)

    def average_information(self, whole: Factor) -> Matrix:
        """The mean of the observed and the expected one, which is cheaper than either."""
        moves = np.zeros((len(self.point), self.covariance.n_parameters))
        for part, effects in zip(self.covariance.parts, self._effects, strict=True):
            moved = effects[:, :, 0] @ part.changes
            moves[part.term.coordinates, part.at] = moved.reshape(len(moved), -1).T
        pulls = self.covariance.penalty.rotated(moves * np.sqrt(whole.diagonal)[:, None], back=True)
        return np.asarray(moves.T @ moves - pulls.T @ whole.solve(pulls)) / (2 * self.dispersion)

    def expected_information(self) -> Matrix:
        """Half the trace of Q·E·Q·E, for each two parameters."""
        moved = self.covariance_changes()
        flat = moved.reshape(len(moved), -1)
        found: Matrix = flat @ flat.T
        for part, (shared, own) in zip(self.covariance.parts, self._roots, strict=True):
            # Q is B - RRᵀ, where B has a block for each level.
            changes, n_levels = self._joint(part, shared), len(shared)
            size = changes.shape[1]
            blocks = np.eye(size) - (np.zeros((n_levels, 1, 1)) if own is None else own @ own.mT)
            less = blocks - 2 * np.einsum("lir,ljr->lij", shared, shared)
            sums = (blocks.reshape(n_levels, -1).T @ less.reshape(n_levels, -1)).reshape([size] * 4)
            halves = np.tensordot(changes, sums, ([1, 2], [1, 2]))
            found[part.at, part.at] += np.tensordot(halves, changes, ([1, 2], [1, 2]))
        return found / 2

    def covariance_changes(self) -> Matrix:
        """By parameter: M, where RMRᵀ is the change of the other coefficients' covariance RRᵀ."""
        found = []
        for part, (shared, _) in zip(self.covariance.parts, self._roots, strict=True):
            flat = shared.reshape(len(shared), -1)
            sums = (flat.T @ flat).reshape(*shared.shape[1:], *shared.shape[1:])
            found.append(np.tensordot(self._joint(part, shared), sums, ([1, 2], [0, 2])))
        return np.concatenate(found)

    def _joint(self, part: _Part, shared: Matrix) -> Matrix:
        """E, repeated for each joint linear predictor."""
        return np.asarray(np.kron(part.changes, np.eye(shared.shape[1] // part.term.width)))

    def _whitened(self, point: Matrix) -> list[Matrix]:
        penalty = self.covariance.penalty
        scaled = penalty.rotated(point) * np.sqrt(self.factor.diagonal)[:, None]
        return [scaled[t.coordinates].reshape(t.n_levels, t.width, -1) for t in penalty.random]

    @cached_property
    def _effects(self) -> list[Matrix]:
        return self._whitened(self.point)

    @cached_property
    def _roots(self) -> list[tuple[Matrix, Matrix | None]]:
        return [self.factor.of_term(part.term) for part in self.covariance.parts]


def positive(hessian: Matrix) -> Matrix:
    """With the sizes of its eigenvalues, none of which is left near 0."""
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return np.asarray(vectors * np.maximum(np.abs(values), _FLAT) @ vectors.T)


def split_coordinates(step: Step) -> tuple[Indices, Indices]:
    """Of those that are not eliminated: the fixed ones, and those of the random terms."""
    every = np.arange(len(step.hessian.dense))
    random = np.concatenate([every[term.coordinates] for term in step.penalty.random])
    return np.delete(every, random), random
