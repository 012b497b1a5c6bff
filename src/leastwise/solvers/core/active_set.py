"""The exact minimum of a quadratic plus a weighted sum of sizes, within bounds at 0."""

import numpy as np

from leastwise.errors import FitError
from leastwise.numeric import Indices, Mask, Matrix, Vector

# Shares of a column's own curvature. Below the first, what the active columns leave of it may be
# rounding. The second is added to it, so that a step along a dependency is long but finite.
_DEPENDENT, _DAMPING = 1e-11, 1e-14
# A gradient must pass its weight by this share of the terms that it is the sum of.
_SLACK = 1e-12
_FEWEST_ENTRANTS, _BLOCK = 8, 64
_ROUNDS_PER_VARIABLE = 20


class ActiveSet:
    """Minimises g·d + d·Hd/2 + Σ weight·|centre + d|, for one weight after another.

    While the signs stay the same the minimum solves a linear system in the variables that are
    not 0. A root of its inverse is updated as they come and go. H may be singular.
    """

    def __init__(
        self, centre: Vector, gradient: Vector, hessian: Matrix, signs: Vector | None = None
    ) -> None:
        """`signs` holds 1 for a variable that must be 0 or more, -1 for 0 or less, and else 0."""
        self._centre, self._gradient, self._hessian = centre, gradient, hessian
        self._signs = np.zeros(len(centre)) if signs is None else signs
        self._is_bounded = signs is not None
        diagonal = hessian.diagonal()
        self._curvature = float(diagonal.max(initial=0))
        self._sizes = np.maximum(diagonal, _DEPENDENT * self._curvature + np.finfo(float).tiny)
        self._terms = float(np.abs(gradient).max(initial=0))
        self._terms += self._curvature * np.abs(centre).sum()
        self._active: Indices = np.empty(0, np.intp)
        self._room = np.empty(hessian.shape)
        # The last minimum, and the quadratic's gradient there.
        self._latest: tuple[Vector, Vector] | None = None

    def minimise(self, weights: Vector, start: Vector) -> Vector:
        """The minimum. A start near it saves time, and the last minimum most."""
        kinked = (weights > 0) | (self._signs != 0)
        if self._latest is not None and np.array_equal(self._latest[0], start):
            gradient = self._latest[1]
        else:
            start = np.where(self._signs * start < 0, 0, start)
            self._hold(start, ~kinked)
            gradient = self._gradient_at(start)
        coef, settled = start.copy(), False
        slack = _SLACK * (self._terms + self._curvature * np.abs(coef).sum())
        for _ in range(_ROUNDS_PER_VARIABLE * (len(coef) + 1)):
            excess = np.abs(gradient) - weights
            if self._is_bounded:
                excess[self._signs * gradient > 0] = 0
            excess[self._active] = 0
            entrants = np.flatnonzero(excess > slack)
            if settled and not len(entrants):
                self._latest = coef, gradient
                return coef
            if len(entrants):
                self._admit(entrants, excess, settled=settled)
            before = coef.copy()
            self._descend(coef, gradient, weights, kinked)
            if settled and (coef == before).all():
                # What seemed to pass its weight was rounding.
                slack *= 10
            gradient, settled = self._gradient_at(coef), True
        raise FitError("the active set did not converge.\nAdd --ridge, or use a larger --lasso.")

    def face(self) -> tuple[Indices, Matrix]:
        """The variables that the last minimum leaves free, and a root of H's inverse over them."""
        return self._active, self._root.copy()

    @property
    def _root(self) -> Matrix:
        """root @ root.T inverts H over the active variables."""
        return self._room[: len(self._active), : len(self._active)]

    def _gradient_at(self, coef: Vector) -> Vector:
        gradient: Vector = self._gradient + self._hessian @ (coef - self._centre)
        return gradient

    def _descend(self, coef: Vector, gradient: Vector, weights: Vector, kinked: Mask) -> None:
        """To the minimum over the active variables, dropping each that reaches 0 on the way."""
        active = self._active
        signs = np.sign(np.where(coef == 0, -gradient, coef)) * kinked
        if self._is_bounded:
            signs = np.where(self._signs == 0, signs, self._signs)
        slope = gradient + weights * signs
        while len(active):
            root, now = self._root, coef[active]
            step = root @ (-slope[active] @ root)
            crossing = np.flatnonzero(signs[active] * (now + step) < 0)
            if not len(crossing):
                coef[active] = now + step
                return
            lengths = -now[crossing] / step[crossing]
            length = lengths.min()
            moved = now + length * step
            leaving = crossing[lengths == length]
            moved[leaving] = 0
            coef[active] = np.where(signs[active] * moved < 0, 0, moved)
            slope *= 1 - length
            for position in leaving[::-1].tolist():
                self._drop(position)
            active = self._active

    def _admit(self, entrants: Indices, excess: Vector, *, settled: bool) -> None:
        """Makes the most pressing of them active, but of those that depend on each other the first.

        One that depends on the active columns can only take another's place. That is known to
        pay once those have `settled`.
        """
        most = max(_FEWEST_ENTRANTS, len(self._active) // 4)
        if len(entrants) > most:
            entrants = np.sort(entrants[np.argsort(-excess[entrants], kind="stable")[:most]])
        size = len(self._active)
        for start in range(0, len(entrants), _BLOCK):
            self._add_independent(entrants[start : start + _BLOCK])
        if settled and len(self._active) == size:
            self._add_one(entrants[excess[entrants].argmax()])

    def _hold(self, coef: Vector, free: Mask) -> None:
        """Makes just the variables active that are not 0, or are `free` and independent."""
        lacking = (coef != 0) | free
        for position in np.flatnonzero(~lacking[self._active])[::-1].tolist():
            self._drop(position)
        lacking[self._active] = False
        wanted = np.flatnonzero(lacking)
        for start in range(0, len(wanted), _BLOCK):
            self._add_independent(wanted[start : start + _BLOCK])
        lacking[self._active] = False
        for variable in np.flatnonzero(lacking & (coef != 0)):
            self._add_one(variable)

    def _add_independent(self, entrants: Indices) -> None:
        shared, rest = self._split(entrants)
        least = _DEPENDENT * self._sizes[entrants]
        try:
            lower = np.linalg.cholesky(rest)
            independent = bool((np.square(lower.diagonal()) > least).all())
        except np.linalg.LinAlgError:
            independent = False
        if not independent:
            kept, lower = _cholesky_with_gaps(rest, least)
            entrants, shared = entrants[kept], shared[:, kept]
        self._append(entrants, shared, np.linalg.inv(lower).T)

    def _add_one(self, variable: np.intp) -> None:
        entrants = np.array([variable])
        shared, rest = self._split(entrants)
        self._append(entrants, shared, np.maximum(rest, _DAMPING * self._sizes[variable]) ** -0.5)

    def _split(self, entrants: Indices) -> tuple[Matrix, Matrix]:
        """What the entrants share with the active variables, and the Hessian of the rest."""
        rows = self._hessian[entrants]
        shared = (rows[:, self._active] @ self._root).T
        return shared, rows[:, entrants] - shared.T @ shared

    def _append(self, entrants: Indices, shared: Matrix, corner: Matrix) -> None:
        old, new = slice(len(self._active)), slice(len(shared), len(shared) + len(entrants))
        self._room[old, new] = -self._root @ (shared @ corner)
        self._room[new, old], self._room[new, new] = 0, corner
        self._active = np.concatenate([self._active, entrants])

    def _drop(self, position: int) -> None:
        """Reflects the variable's row of the root onto the last column, and cuts both off."""
        root = self._root
        mirror = root[position] / np.linalg.norm(root[position])
        mirror[-1] += np.copysign(1, mirror[-1])
        root[position] = root[-1]
        # The row of one that has just entered is 0 but for its last few columns.
        first = int((mirror != 0).argmax())
        rest, mirror = root[:-1, first:], mirror[first:]
        rest -= (rest @ mirror)[:, None] * (mirror / abs(mirror[-1]))
        active = self._active.copy()
        active[position] = active[-1]
        self._active = active[:-1]


def _cholesky_with_gaps(matrix: Matrix, least: Vector) -> tuple[Indices, Matrix]:
    """The columns whose pivot passes `least`, from left to right, and their Cholesky factor."""
    lower, kept = np.zeros(matrix.shape), []
    for j in range(len(matrix)):
        column = matrix[j:, j] - lower[j:, :j] @ lower[j, :j]
        if column[0] > least[j]:
            lower[j:, j] = column / np.sqrt(column[0])
            kept.append(j)
    chosen = np.array(kept, np.intp)
    return chosen, lower[np.ix_(chosen, chosen)]
