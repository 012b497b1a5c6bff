"""A loss's second derivatives in a frame's coordinates, and their inverse under a penalty."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leastwise.kernels.sparse import sparse_gram, sparse_quadratic_forms
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.products import squared_lengths
from leastwise.numeric.sparse import block_diagonal, is_sparse
from leastwise.numeric.triangular import from_root, inverse_root
from leastwise.penalties.penalty import Penalty, RandomTerm

if TYPE_CHECKING:
    from leastwise.solvers.core.absorbed import AbsorbedLevels

# Of the rows' curvature: a penalty that keeps a term's coordinate without rows clear of rounding.
_LEAST_PENALTY = 1e-13


@dataclass(frozen=True, eq=False)
class Hessian:
    """[[dense, crossᵀ], [cross, levels]]. The levels, if any, are `blocks` or `absorbed`."""

    dense: Matrix
    curvature: float  # the sum of the rows'
    cross: Any = None  # an array or a sparse matrix
    blocks: Matrix | None = None  # a small one on the diagonal for each level
    absorbed: "AbsorbedLevels | None" = None
    # About the sum of the squared working residuals, which sets the rounding of a gradient.
    noise: float = 0.0
    _latest: list["Factor"] = field(default_factory=list, init=False)

    def __matmul__(self, point: Matrix) -> Matrix:
        if self.cross is None:
            return self.dense @ point
        first, levels = point[: len(self.dense)], point[len(self.dense) :]
        own = self.absorbed @ levels if self.absorbed else _by_block(self.blocks, levels)
        return np.concatenate(
            [self.dense @ first + self.cross.T @ levels, self.cross @ first + own]
        )

    def length(self, point: Matrix) -> float:
        """The root mean square of its linear predictors, weighted by the rows' curvature."""
        return math.sqrt(max(float(np.vdot(point, self @ point)), 0) / (self.curvature or 1))

    def factor(self, penalty: Penalty) -> "Factor":
        """With the quadratic part of a penalty added. The last one is remembered."""
        if not any(factor.has(penalty) for factor in self._latest):
            self._latest[:] = [Factor(self, penalty)]
        return self._latest[0]

    @cached_property
    def absorbed_effects(self) -> Matrix:
        """Those on each dense coordinate. They owe nothing to a penalty."""
        assert self.absorbed is not None
        return self.absorbed.solve(self.cross, np.abs(self.dense.diagonal()))


class Factor:
    """The inverse of a penalised Hessian [[A, Cᵀ], [C, D]], with the levels eliminated.

    It is RRᵀ + diag(0, D⁻¹), where R = [L; -D⁻¹C·L] and L is a root of (A - CᵀD⁻¹C)⁻¹.
    Whatever needs L raises LinAlgError if there is none. `reduced` and `diagonal` are along the
    penalty's axes, where a vast strength costs the other directions no digits.
    """

    def __init__(self, hessian: Hessian, penalty: Penalty) -> None:
        self._penalty, self._absorbed, self._noise = penalty, hessian.absorbed, hessian.noise
        self.reduced: Matrix = hessian.dense.copy()
        size, ridge = len(self.reduced), penalty.ridge
        on_diagonal = np.einsum("ii->i", self.reduced)
        if ridge.ndim == 2:
            self.reduced[: len(ridge), : len(ridge)] += ridge
        else:
            on_diagonal[: len(ridge)] += ridge
        self.diagonal = penalty.diagonal
        if penalty.blocks is not None:
            least = _LEAST_PENALTY * hessian.curvature * (self.diagonal > 0)
            for term in penalty.random:
                least[term.coordinates] /= term.n_levels
            self.diagonal = self.diagonal + least
        # D⁻¹C, and by level a root of D⁻¹.
        self._effects: Any = np.empty((0, size))
        self.level_roots: Matrix | None = None
        self._triangles: Matrix = np.empty((0, 1, 1))  # those roots, along the axes
        rotated = partial(_rotated_blocks, penalty, size)
        if hessian.absorbed is not None:
            self._effects = hessian.absorbed_effects
            self.reduced -= hessian.cross.T @ self._effects
        elif hessian.blocks is not None:
            self._triangles = _level_roots(hessian.blocks, self.diagonal[size:], rotated)
            self.level_roots = rotated(self._triangles, back=True)
            halves = _by_block(self.level_roots.mT, hessian.cross)
            if is_sparse(halves):
                self.reduced -= sparse_gram(halves, np.ones((halves.shape[0], 1)))[0][0]
            else:
                self.reduced -= halves.T @ halves
            self._effects = _by_block(self.level_roots, halves)
        if penalty.axes:
            self.reduced = penalty.rotated(penalty.rotated(self.reduced).T)
        if penalty.blocks is not None:
            np.einsum("ii->i", self.reduced)[:] += self.diagonal[:size]
        self.free: Indices | slice = slice(None) if penalty.free is None else penalty.free
        self._root: Matrix | None = None
        # For the inner solve: an active set, with the expansion that it was made for.
        self.memo: Any = None

    def has(self, penalty: Penalty) -> bool:
        """Whether it was made for this penalty's quadratic part."""
        parts = ("ridge", "strengths", "axes", "free")
        return all(getattr(self._penalty, part) is getattr(penalty, part) for part in parts)

    def on_face(self, free: Indices | slice, root: Matrix | None = None) -> Self:
        """With all the other dense coordinates held fixed. `root` is L over the free ones."""
        if isinstance(free, slice) and root is None:
            return self
        face = copy(self)
        face.free, face._root, face.memo = free, root, None
        vars(face).pop("degrees_of_freedom", None)
        return face

    def seen_by(self, plain: Indices) -> Self:
        """With R cut to the few directions in which these unrotated dense coordinates vary."""
        rows = self._dense_root()[plain]
        basis = np.linalg.qr(rows[rows.any(axis=1)].T)[0]
        return self.on_face(self.free, self._free_root() @ basis)

    def reduce(self, gradient: Matrix) -> Matrix:
        """A gradient to go with `reduced`: the levels follow the others at their best."""
        if (size := len(self.reduced)) < len(gradient):
            gradient = gradient[:size] - self._effects.T @ gradient[size:]
        return self._penalty.rotated(gradient)

    def extend(self, step: Matrix, gradient: Matrix) -> Matrix:
        """From a step that goes with `reduced` to a whole one, with the levels at their best."""
        step, levels = self._penalty.rotated(step, back=True), gradient[len(step) :]
        if self._absorbed is not None:
            own = self._absorbed.solve(levels, self._noise)
        elif self.level_roots is not None:
            own = _by_block(self.level_roots, _by_block(self.level_roots.mT, levels))
        else:
            return step
        return np.concatenate([step, own - self._effects @ step])

    def solve(self, gradient: Matrix) -> Matrix:
        """The inverse times a gradient."""
        reduced, root = self.reduce(gradient), self._free_root()
        step = np.zeros(reduced.shape)
        step[self.free] = root @ (root.T @ reduced[self.free])
        return self.extend(step, gradient)

    def root(self, *, whole: bool = False) -> Matrix:
        """R, by coordinate and direction. A `whole` one has the blocks' D⁻¹ in it too."""
        dense = self._penalty.rotated(self._dense_root(), back=True)
        root = np.concatenate([dense, self._effects @ -dense])
        if not whole or self.level_roots is None:
            return root
        own = block_diagonal(self.level_roots).toarray()
        return np.hstack([root, np.pad(own, ((len(dense), 0), (0, 0)))])

    @property
    def is_free(self) -> Mask:
        """By dense coordinate: whether no kink or bound holds it."""
        found = np.zeros(len(self.reduced), bool)
        found[self.free] = True
        return found

    @cached_property
    def degrees_of_freedom(self) -> Vector:
        """Along the axes: how much of each the rows determine. Absorbed levels are left out."""
        found, ridge = np.where(self.is_free, 1.0, 0.0), self._penalty.ridge
        if not len(self.diagonal) and not len(ridge):
            return found
        root = self._dense_root()
        first, variances = root[: len(ridge)], squared_lengths(root)
        if ridge.ndim == 2:
            found[: len(ridge)] -= np.einsum("ij,ij->i", first, ridge @ first)
        else:
            found[: len(ridge)] -= ridge * variances[: len(ridge)]
        if self.level_roots is not None:
            own = np.square(self._triangles).sum(axis=2).ravel()
            variances = np.append(variances, self._level_variances(root) + own)
            found = np.append(found, np.ones(len(own)))
        if len(self.diagonal):
            found -= self.diagonal[: len(found)] * variances
        return np.maximum(found, 0)

    def log_det(self) -> float:
        """Of the penalised Hessian over what is free, but for any absorbed levels' own part."""
        levels = np.log(self._triangles.diagonal(axis1=1, axis2=2)).sum()
        return float(-2 * (np.log(self._free_root().diagonal()).sum() + levels))

    def of_term(self, term: RandomTerm) -> tuple[Matrix, Matrix | None]:
        """By level: its rows of R, and any root of its D⁻¹. Both are along the axes, in units in
        which the penalty is the identity.
        """
        root, at = self._dense_root(), term.coordinates
        units = np.sqrt(self.diagonal[at]).reshape(term.n_levels, -1, 1)
        is_dense = at.start < len(root)
        shared = root[at] if is_dense else self._level_spread(-root)
        shared = shared.reshape(*units.shape[:2], root.shape[1]) * units
        return shared, None if is_dense else self._triangles * units

    def determined(self, term: RandomTerm) -> Matrix:
        """The matrix whose diagonal holds each effect's degrees of freedom. The rest is given
        only where effects may be related.
        """
        n_levels, width = term.n_levels, term.width
        if not term.is_related:
            df = self.degrees_of_freedom[term.coordinates]
            return np.diag(df.reshape(n_levels, width, -1).sum(axis=(0, 2)))
        shared, own = self.of_term(term)
        size = shared.shape[1]
        left = n_levels * np.eye(size) - products(shared) - (0 if own is None else products(own))
        return np.asarray(left.reshape(width, size // width, width, -1).trace(axis1=1, axis2=3))

    def _level_variances(self, root: Matrix) -> Vector:
        """What the other coordinates add to those of the levels."""
        if is_sparse(self._effects) and not self._penalty.axes:
            return sparse_quadratic_forms(self._effects, from_root(root))
        return squared_lengths(self._level_spread(root))

    def _level_spread(self, root: Matrix) -> Matrix:
        """D⁻¹C times a root, both along the axes."""
        plain = np.ascontiguousarray(self._penalty.rotated(root, back=True))
        return self._penalty.rotated(self._effects @ plain, len(root))

    def _free_root(self) -> Matrix:
        if self._root is None:
            free = self.free
            cells = free if isinstance(free, slice) else np.ix_(free, free)
            self._root = inverse_root(self.reduced[cells])
        return self._root

    def _dense_root(self) -> Matrix:
        """L, with zeros for the coordinates that are held fixed."""
        root = self._free_root()
        if isinstance(self.free, slice):
            return root
        whole = np.zeros((len(self.reduced), root.shape[1]))
        whole[self.free] = root
        return whole


def column_dots(a: Matrix, b: Matrix) -> Vector:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def ratio(top: Matrix | float, bottom: Matrix) -> Matrix:
    """0 where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.inf)


def conjugate_gradients(
    times: Callable[[Matrix], Matrix],
    preconditioned: Callable[[Matrix], Matrix],
    residual: Matrix,
    dot: Callable[[Matrix, Matrix], Vector] = column_dots,
    enough: Vector | float = 0.0,
) -> Iterator[tuple[Matrix, Matrix]]:
    """The steps that add up to the x with times(x) = residual, each with the residual it leaves.

    A column stops once its residual's square, as the preconditioner weighs it, is down to `enough`.
    """
    direction: Matrix = np.zeros(residual.shape)
    last: Vector = np.ones(1)
    while True:
        turned = preconditioned(residual)
        size = dot(residual, turned)
        if not (active := size > enough).any():
            return
        direction = turned + ratio(size, last) * direction
        product = times(direction)
        length, last = ratio(size * active, dot(direction, product)), size
        residual = residual - length * product
        yield length * direction, residual


def products(by_level: Matrix) -> Matrix:
    """The sum over the levels of each one's matrix times its transpose."""
    rows = by_level.swapaxes(0, 1).reshape(by_level.shape[1], -1)
    return rows @ rows.T


def _rotated_blocks(penalty: Penalty, first: int, blocks: Matrix, *, back: bool = False) -> Matrix:
    """As `Penalty.rotated`, for the rows of each level's block."""
    rows = blocks.reshape(-1, blocks.shape[2])
    return penalty.rotated(rows, first, back=back).reshape(blocks.shape)


def _level_roots(blocks: Matrix, diagonal: Vector, rotated: Callable[[Matrix], Matrix]) -> Matrix:
    size = blocks.shape[1]
    if size == 1:
        return np.asarray((blocks + diagonal[:, None, None]) ** -0.5)
    penalised = rotated(rotated(blocks).mT) + diagonal.reshape(-1, size, 1) * np.eye(size)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(penalised).mT))


def _by_block(blocks: Any, values: Any) -> Any:
    """The matrix with these blocks on its diagonal, times dense or sparse values."""
    if is_sparse(values):
        return block_diagonal(blocks) @ values
    if blocks.shape[1] == 1:
        return blocks[:, 0] * values
    by_level = values.reshape(len(blocks), blocks.shape[2], values.shape[1])
    return (blocks @ by_level).reshape(values.shape)
