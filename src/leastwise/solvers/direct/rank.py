"""Which columns depend on earlier ones, judged against the rounding that their inputs carry."""

from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.triangular import invert


@dataclass(frozen=True, slots=True, eq=False)
class Dependence:
    """The columns that were dropped. X @ null is 0, to within `noise` for each."""

    aliased: Indices
    null: Matrix
    noise: Vector
    # What that noise may do to a null vector: up to noise · (this root's rows) in each entry.
    root: Matrix

    @classmethod
    def none(cls, n_columns: int) -> "Dependence":
        nothing = np.empty((n_columns, 0))
        return cls(np.empty(0, np.intp), nothing, np.empty(0), nothing)


@dataclass(frozen=True, slots=True, eq=False)
class Decomposition:
    """root @ root.T inverts XᵀX over the kept columns, and root @ rotated solves for Y."""

    root: Matrix
    rotated: Matrix
    dependence: Dependence
    norms: Vector

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    @property
    def condition(self) -> float:
        """About the condition number of X with unit columns; at most rank^(1/4) too high."""
        scaled = self.root * self.norms[:, None]
        return float(np.linalg.norm(scaled.T @ scaled) ** 0.5)


def decompose(r: Matrix, noise: Vector) -> Decomposition:
    """From the triangular factor of [X | anything], dropping columns of X from left to right."""
    p = len(noise)
    norms = np.linalg.norm(r[:, :p], axis=0)
    if len(r) >= p and (np.abs(r.diagonal()[:p]) > noise).all():
        # Column j of the inverse is the combination of columns up to j with least length, over
        # that length. If the noise in the combination is as long, the column is dependent.
        root = r[:p, :p].copy()
        invert(root)
        if (noise @ np.abs(root) < 1).all():
            return Decomposition(root, r[:p, p:], Dependence.none(p), norms)
    return _decompose_with_gaps(r.copy(), noise, norms)


def _decompose_with_gaps(r: Matrix, noise: Vector, norms: Vector) -> Decomposition:
    p, rank = len(noise), 0
    root = np.zeros((p, min(p, len(r))))
    aliased, null = [], []
    for j in range(p):
        combination = np.zeros(p)
        combination[:j] = -root[:j, :rank] @ r[:rank, j]
        combination[j] = 1
        # Each dropped column leaves one more row below the diagonal.
        below = r[rank : j + 1, j:]
        length = float(np.linalg.norm(below[:, 0]))
        if length <= noise @ np.abs(combination):
            aliased.append(j)
            null.append(combination)
            continue
        if len(below) > 1:
            mirror = below[:, 0] / length
            mirror[0] += np.copysign(1, mirror[0])
            below -= np.outer(mirror / abs(mirror[0]), mirror @ below)
        root[:, rank] = combination / below[0, 0]
        rank += 1
    vectors = np.array(null).reshape(len(null), p).T
    dropped, root = np.array(aliased, np.intp), root[:, :rank]
    dependence = Dependence(dropped, vectors, noise @ np.abs(vectors), root)
    return Decomposition(root, r[:rank, p:], dependence, norms)
