"""Dependent columns in the user's terms: which equals what, and which solution to report."""

import re
from collections.abc import Iterator

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import INTERCEPT, Column, Design
from leastwise.design.expansion import Expansion
from leastwise.design.usage import categories_of, numeric_inputs
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.solvers.direct.rank import Dependence

_WORKED_OUT, _SPELLED_OUT = 100, 5
_ROUNDING = 1e-12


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
        pairs = zip(self._aliased, self._reduced().T, strict=False)
        return {design.names[i]: _combination(-vector, design.names) for i, vector in pairs}

    def notes(self, design: Design) -> list[Note]:
        """On the dependent columns, and on any input whose effect a category's levels hide."""
        return [self.note(design), *self._hidden_notes(design)]

    def _reduced(self) -> Matrix:
        """For the first dependent columns: minus their multiples of the kept ones."""
        reduced: Matrix = self.null @ np.linalg.inv(self.null[self._aliased])[:, :_WORKED_OUT]
        reduced[self._aliased] = 0
        return reduced

    def _hidden_notes(self, design: Design) -> Iterator[Note]:
        """An indicator is dropped in place of such an input, which then looks well determined."""
        hidden: dict[int, dict[str, None]] = {}
        for dropped, vector in zip(self._aliased, self._reduced().T, strict=False):
            sizes = np.abs(vector)
            kept = np.flatnonzero(sizes > _ROUNDING * min(sizes.max(), 1)).tolist()
            for number in categories_of(design, design.columns[dropped])[:1]:
                names = _hidden_by(design, design.columns[dropped], kept)
                hidden.setdefault(number, {}).update(dict.fromkeys(names))
        for number, found in hidden.items():
            if found and isinstance(category := design.pieces[number], Category):
                name = ":".join(column_names(parse_expression(category.expression)))
                message = (
                    f"The effect of {listing(list(found))} cannot be told from that of "
                    f"{name}, as happens when an input is constant within each level. So "
                    "its coefficient, error and p-value are arbitrary, and depend on which level "
                    f"was dropped. Leave one of them out, or write shrunk({name})."
                )
                yield Note("not-identified", message, tuple(found))

    def note(self, design: Design) -> Note:
        """What the dependent columns equal."""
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


def _hidden_by(design: Design, dropped: Column, kept: list[int]) -> list[str]:
    """Of the columns that an indicator equals: the numbers, or else the coarser categories."""
    own = categories_of(design, dropped)
    pieces = {n: piece for n, piece in enumerate(design.pieces) if isinstance(piece, Category)}
    n_levels = len(pieces[own[0]].levels)
    # A category of two levels is just a copy, which the equation shows well enough.
    if n_levels < 3 or dropped.powers or len(dropped.parts) > 1:
        return []
    numbers, coarser = [], []
    for index in kept:
        coded = categories_of(design, design.columns[index])
        if not coded:
            numbers += sorted(numeric_inputs(design, design.columns[index]))
        elif len(coded) == 1 and len(pieces[coded[0]].levels) < n_levels:
            coarser.append(pieces[coded[0]].name)
    return numbers or coarser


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
