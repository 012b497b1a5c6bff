"""The penalties of smooth() and shrunk() terms, whose strengths REML chooses."""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from leastwise.design.bases.smooth import Smooth
from leastwise.design.design import Column, Design
from leastwise.design.terms import Term
from leastwise.errors import FitError, FormulaError
from leastwise.notes import listing
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.triangular import inverse_root
from leastwise.penalties.smoothness import roughness

PENALISED_KINDS = ("smooth", "shrunk")
_OF_MEDIAN = 1_000  # about the whole variance of a usual curve, over its median coordinate's
# The weight of a monotone curve's line: enough to mark it as penalised, but too little to matter
# at any strength. Else REML would have a second maximum, at which the line is all that is left.
_TRACE = 1e-100
_NO_VARIANCE = 1e-13  # as a share of the mean square, where subtracting the mean leaves rounding
_GAP = 1e6  # a far level's sum of squares, over that of the next
_DEPENDENT = 1e-11  # an eigenvalue of the products of columns of unit length


@dataclass(frozen=True, slots=True, eq=False)
class TermPenalty:
    """A term is some copies of one block: a curve for each level, or each level's effects.

    Copy i has the coefficients basis[i] @ v, and adds Σ strength[k]·weights[i, k, j]·v[j]²/2.
    """

    term: Term
    places: Indices  # by copy: its columns, counted from the term's first
    weights: Matrix
    basis: Matrix | None = None  # None for the identity
    shared: bool = True  # whether the copies have the same strengths
    centred: bool = False  # whether each copy is a curve that is made to average 0
    disjoint: bool = True  # whether the copies follow each other, and a row fills at most one
    # Terms of one pool lend each other strength. With none, a term has REML's own.
    pool: str = ""

    @property
    def columns(self) -> Indices:
        """By copy: its columns in the design."""
        return self.places + self.term.start

    @property
    def n_coordinates(self) -> int:
        return len(self.weights) * int(self.weights.shape[2])

    @property
    def n_strengths(self) -> int:
        return int(self.weights.shape[1]) * (1 if self.shared else len(self.weights))

    @property
    def related(self) -> list[slice]:
        """Of a shrunk term: the sets of a level's effects that may be correlated."""
        ends = np.cumsum([0, *(map(len, self.term.effects) if self.term.effects else [1])])
        return [slice(start, stop) for start, stop in pairwise(ends.tolist())]

    def standardised(self, squares: Matrix, means: Vector) -> Self:
        """The penalty centred, and scaled so that a strength of 1 expects an effect of variance 1.

        `squares` holds by copy the mean products of its columns, and `means` is by design column.
        """
        if self.term.effects:
            return self._orthonormal(_capped_total(squares))
        own, basis = means[self.columns][:, None], self.basis
        if basis is None:
            second, first = squares.diagonal(axis1=1, axis2=2), own[:, 0]
        else:
            if self.centred:
                shares = own.sum(axis=2, keepdims=True)
                basis = basis - own @ basis / np.where(shares > 0, shares, 1)
            second, first = (basis * (squares @ basis)).sum(axis=1), (own @ basis)[:, 0]
        variances = second - np.square(first)
        variances[variances < _NO_VARIANCE * second] = 0
        parts = variances[:, None] / np.where(self.weights > 0, self.weights, np.inf)
        expected = parts.sum(axis=2)
        if not self.shared:
            # One far value gives a few coordinates all the variance. Scaled by that, the rest would
            # start at 0, from where REML never brings them back.
            middle = np.nanmedian(np.where(self.weights > 0, parts, np.nan), axis=2)
            expected = np.where(middle > 0, np.minimum(expected, _OF_MEDIAN * middle), expected)
        if self.shared:
            expected = expected.sum(axis=0, keepdims=True)
        scales = np.where(expected > 0, expected, 1)
        return replace(self, basis=basis, weights=self.weights * scales[:, :, None])

    def _orthonormal(self, squares: Matrix) -> Self:
        """With each set of related effects on columns whose mean products are the identity."""
        basis = np.zeros(squares.shape)
        for at, names in zip(self.related, self.term.effects, strict=True):
            sizes = np.sqrt(squares.diagonal()[at])
            cosines = squares[at, at] / np.outer(sizes, sizes) if sizes.all() else 0 * squares
            if not np.isfinite(cosines).all() or np.linalg.eigvalsh(cosines)[0] < _DEPENDENT:
                raise FitError(
                    f"{self.term.name}: the columns of {listing(names)} are 0 or depend on each "
                    "other, so their effects cannot be told apart.\nLeave one out, or centre an "
                    "input that lies far from 0: I(x - 2000)."
                )
            basis[at, at] = inverse_root(cosines) / sizes[:, None]
        return replace(self, basis=np.broadcast_to(basis, (len(self.places), *basis.shape)))


def _capped_total(squares: Matrix) -> Matrix:
    """The sum of the levels' products, with any that a far value has swollen scaled down.

    In that value's units, the other levels' slopes would be lost in rounding.
    """
    excess = np.ones(len(squares))
    for sizes in squares.diagonal(axis1=1, axis2=2).T:
        rising = np.sort(sizes[sizes > 0])[np.count_nonzero(sizes) // 4 :]
        if (below_gap := rising[:-1][rising[1:] > _GAP * rising[:-1]]).size:
            excess = np.maximum(excess, sizes / (_GAP * below_gap[0]))
    return np.asarray((squares / excess[:, None, None]).sum(axis=0))


def is_penalised(design: Design) -> bool:
    """Whether it has a smooth or a shrunk term."""
    return any(term.kind in PENALISED_KINDS for term in design.listed_terms)


def is_unpenalised(design: Design) -> Mask:
    """Which columns belong to no smooth or shrunk term."""
    found = np.ones(len(design.names), bool)
    for term in design.listed_terms:
        found[term.columns] = term.kind not in PENALISED_KINDS
    return found


def term_penalties(
    design: Design, *, pooled: bool | None = None, monotone: Container[int] = ()
) -> list[TermPenalty]:
    """One for each penalised term. By default a curve along ranks pools those of its model.

    `monotone` holds the columns of the curves that must rise or fall.
    """
    terms = [term for term in design.listed_terms if term.size]
    smooths = {term: _smooth_of(design, term) for term in terms if term.kind == "smooth"}
    if pooled is None:
        pooled = any(smooth.ranked for _, smooth in smooths.values())
    found = []
    for term in terms:
        if term in smooths:
            number, smooth = smooths[term]
            penalty = _smooth_penalty(design, term, number, smooth, term.start in monotone)
            pool = "curves" if len(smooth.inputs) == len(term.factors) == 1 else "pairs"
            found.append(replace(penalty, pool=pool) if smooth.ranked else penalty)
        elif term.kind == "shrunk" or (pooled and term.factors[0].startswith("missing(")):
            pool = ("levels" if len(term.factors) == 1 else "pairs") if pooled else ""
            places = np.arange(term.size).reshape(-1, term.width)
            weights = np.tile(np.eye(term.width), (len(places), 1, 1))
            found.append(TermPenalty(term, places, weights, pool="" if term.effects else pool))
    return found


def _smooth_of(design: Design, term: Term) -> tuple[int, Smooth]:
    pieces = ((number, design.pieces[number]) for number, _ in design.columns[term.start].parts)
    found = [(number, piece) for number, piece in pieces if isinstance(piece, Smooth)]
    if len(found) > 1:
        raise FormulaError(f"{term.name} crosses two smooths.\nFor a surface, write smooth(a, b).")
    return found[0]


def _smooth_penalty(
    design: Design, term: Term, number: int, smooth: Smooth, is_monotone: bool
) -> TermPenalty:
    """A product with categories or numbers holds a copy of the smooth for each of their columns."""
    copies: dict[Column, list[int]] = {}
    for index, column in enumerate(design.columns[term.columns]):
        others = tuple(part for part in column.parts if part[0] != number)
        copies.setdefault(Column(column.powers, others), []).append(index)
    basis, weights = roughness(smooth)
    if is_monotone and not smooth.ranked:
        # REML sees the free curve, whose line may vanish; and with no line only a flat curve is
        # monotone. So the line has no strength of its own.
        bends, line = weights
        weights = (bends + _TRACE * line)[None]
    is_slope = any(rest.powers for rest in copies)
    if is_slope:
        # The curve is a number's slope, so its level matters. That shrinks as its line does.
        weights = weights.copy()
        weights[-1, 0] = weights[-1][weights[-1] > 0].min()
    else:
        basis, weights = basis[:, 1:], weights[:, 1:]
    places = np.array(list(copies.values()))
    in_order = np.array_equal(places.ravel(), np.arange(term.size))
    return TermPenalty(
        term,
        places,
        np.broadcast_to(weights, (len(copies), *weights.shape)),
        np.broadcast_to(basis, (len(copies), *basis.shape)),
        # As in mgcv, each level's curve has strengths of its own. Along ranks they share one.
        shared=smooth.ranked,
        centred=not is_slope,
        disjoint=in_order and not is_slope and not any(map(design.is_unit_free, copies)),
    )
