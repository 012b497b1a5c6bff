"""Dependent columns in the user's terms: which equals what, and which solution to report."""

import re

import numpy as np

from leastwise.design.design import INTERCEPT, Design
from leastwise.design.expansion import Expansion
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.solvers.rank import Dependence

_WORKED_OUT, _SPELLED_OUT = 100, 5


class Aliasing:
    """Any multiple of a null vector may be added to a solution without changing the fit."""

    def __init__(self, expansion: Expansion, dependence: Dependence, *, least_norm: bool) -> None:
        self._aliased = dependence.aliased
        self._least_norm = least_norm
        null = expansion.times(dependence.null)
        own = null[self._aliased, np.arange(len(self._aliased))]
        # Entries that are only rounding would otherwise pull on a large intercept.
        null[np.abs(null) <= np.outer(expansion.row_norms(dependence.root), dependence.noise)] = 0
        null[self._aliased, np.arange(len(self._aliased))] = own
        self.null = null

    def excess(self, estimates: Matrix) -> Matrix:
        """The multiples of the null vectors to take from the user's coefficients."""
        if not self._least_norm:
            return np.linalg.solve(self.null[self._aliased], estimates[self._aliased])
        # QR is accurate for rows of very different sizes if the largest come first.
        scaled = self.null / np.abs(self.null).max(axis=0)
        order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")
        q, r = np.linalg.qr(self.null[order])
        return np.linalg.solve(r, q.T @ estimates[order])

    def equations(self, design: Design) -> dict[str, str]:
        """What the first dependent columns equal, in terms of the kept ones."""
        reduced = self.null @ np.linalg.inv(self.null[self._aliased])[:, :_WORKED_OUT]
        reduced[self._aliased] = 0
        pairs = zip(self._aliased, reduced.T, strict=False)
        return {design.names[i]: _combination(-vector, design.names) for i, vector in pairs}

    def note(self, design: Design) -> Note:
        names = [design.names[index] for index in self._aliased]
        equations = [f"{a} = {b}" for a, b in self.equations(design).items()][:_SPELLED_OUT]
        if len(names) > _SPELLED_OUT:
            equations.append(f"and likewise {listing(names[_SPELLED_OUT:])}")
        if not self._least_norm and all(map(_is_number, self.equations(design).values())):
            message = f"Dropped what never varies in the rows used: {'; '.join(equations)}."
            return Note("aliased", message, tuple(names))
        subject = "A column depends" if len(names) == 1 else f"{len(names):,} columns depend"
        outcome = (
            "The coefficients shown are those of least norm, among many that fit equally well."
            if self._least_norm
            else f"{'It was' if len(names) == 1 else 'They were'} dropped, and the columns on "
            "the right carry the effect."
        )
        return Note(
            "aliased", f"{subject} on earlier ones: {'; '.join(equations)}. {outcome}", tuple(names)
        )


def _is_number(text: str) -> bool:
    return re.fullmatch(r"-?[\d.]+(e[+-]\d+)?", text) is not None


def _combination(multiples: Matrix, names: tuple[str, ...]) -> str:
    used = np.flatnonzero(multiples)
    text = ""
    for index in used[:8]:
        size, name = f"{abs(multiples[index]):.6g}", names[index]
        term = size if name == INTERCEPT else name if size == "1" else f"{size}*{name}"
        text += f" {'-' if multiples[index] < 0 else '+'} {term}"
    if len(used) > 8:
        text += " + ..."
    return "-" + text[3:] if text.startswith(" -") else text[3:] or "0"
