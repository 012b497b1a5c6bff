"""The penalties of smooth() and shrunk() terms, whose strengths REML chooses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leastwise.design.bases.smooth import Smooth
from leastwise.design.design import Column, Design
from leastwise.design.terms import Term
from leastwise.errors import FormulaError
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.penalties.smoothness import roughness

PENALISED_KINDS = ("smooth", "shrunk")
DEMAND = "a smooth or shrunk term"  # among `Problem.demands`
_NO_VARIANCE = 1e-13  # as a share of the mean square, where subtracting the mean leaves rounding


@dataclass(frozen=True, slots=True, eq=False)
class TermPenalty:
    """Adds Σ strength[k]·weights[k, j]·v[j]²/2, where the term's coefficients are basis @ v."""

    term: Term
    weights: Matrix
    basis: Matrix | None = None  # None for the identity
    # Runs of columns that add up to 1 in their rows: each such curve is made to average 0.
    curves: tuple[slice, ...] = ()
    # Terms of one pool lend each other strength. With none, a term has REML's own.
    pool: str = ""

    def standardised(self, gram: Any, means: Vector) -> Self:
        """Centred, and scaled so that a strength of 1 expects an effect of variance 1.

        `gram` is the mean of the products of the term's columns; for indicators it is not read.
        """
        if self.basis is None:
            basis, squares, centres = None, means, means
        else:
            basis = self.basis.copy()
            for run in self.curves:
                basis[run] -= means[run] @ basis[run] / (means[run].sum() or 1)
            squares, centres = (basis * (gram @ basis)).sum(axis=0), means @ basis
        variances = squares - np.square(centres)
        variances[variances < _NO_VARIANCE * squares] = 0
        expected = (variances / np.where(self.weights > 0, self.weights, np.inf)).sum(axis=1)
        scales = np.where(expected > 0, expected, 1)
        return replace(self, basis=basis, weights=self.weights * scales[:, None])


def is_penalised(design: Design) -> bool:
    """Whether it has a smooth or a shrunk term."""
    return any(term.kind in PENALISED_KINDS for term in design.listed_terms)


def is_unpenalised(design: Design) -> Mask:
    """Which columns belong to no smooth or shrunk term."""
    found = np.ones(len(design.names), bool)
    for term in design.listed_terms:
        found[term.columns] = term.kind not in PENALISED_KINDS
    return found


def term_penalties(design: Design, *, pooled: bool | None = None) -> list[TermPenalty]:
    """One for each penalised term. By default a curve along ranks pools those of its model."""
    terms = [term for term in design.listed_terms if term.size]
    smooths = {term: _smooth_of(design, term) for term in terms if term.kind == "smooth"}
    if pooled is None:
        pooled = any(smooth.ranked for _, smooth in smooths.values())
    found = []
    for term in terms:
        if term in smooths:
            number, smooth = smooths[term]
            penalty = _smooth_penalty(design, term, number, smooth)
            pool = "curves" if len(smooth.inputs) == len(term.factors) == 1 else "pairs"
            found.append(replace(penalty, pool=pool) if smooth.ranked else penalty)
        elif term.kind == "shrunk" or (pooled and term.factors[0].startswith("missing(")):
            pool = "levels" if len(term.factors) == 1 else "pairs"
            found.append(TermPenalty(term, np.ones((1, term.size)), pool=pool if pooled else ""))
    return found


def _smooth_of(design: Design, term: Term) -> tuple[int, Smooth]:
    pieces = ((number, design.pieces[number]) for number, _ in design.columns[term.start].parts)
    found = [(number, piece) for number, piece in pieces if isinstance(piece, Smooth)]
    if len(found) > 1:
        raise FormulaError(f"{term.name} crosses two smooths.\nFor a surface, write smooth(a, b).")
    return found[0]


def _smooth_penalty(design: Design, term: Term, number: int, smooth: Smooth) -> TermPenalty:
    """A product with categories or numbers holds a copy of the smooth for each of their columns."""
    copies: dict[Column, list[int]] = {}
    for index, column in enumerate(design.columns[term.columns]):
        others = tuple(part for part in column.parts if part[0] != number)
        copies.setdefault(Column(column.powers, others), []).append(index)
    basis, weights = roughness(smooth)
    runs = [slice(found[0], found[-1] + 1, found[1] - found[0]) for found in copies.values()]
    if any(rest.powers for rest in copies):
        # The curve is a number's slope, so its level matters. That shrinks as its line does.
        weights = weights.copy()
        weights[-1, 0] = weights[-1][weights[-1] > 0].min()
        curves: tuple[slice, ...] = ()
    else:
        basis, weights, curves = basis[:, 1:], weights[:, 1:], tuple(runs)
    whole = np.zeros((term.size, len(runs), basis.shape[1]))
    for copy, run in enumerate(runs):
        whole[run, copy] = basis
    # As in mgcv, each level's curve has strengths of its own. Along ranks they share one.
    sharing = np.ones((1, len(runs))) if smooth.ranked else np.eye(len(runs))
    return TermPenalty(term, np.kron(sharing, weights), whole.reshape(term.size, -1), curves)
