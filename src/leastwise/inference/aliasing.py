"""Dependent columns in the user's terms: which equals what, and which solution to report."""

import re
from itertools import islice, starmap

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import INTERCEPT, Column, Design
from leastwise.design.expansion import Expansion
from leastwise.design.usage import categories_of, numeric_inputs
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.notes import Note, listing
from leastwise.numeric import Indices, Matrix
from leastwise.solvers.direct.rank import Dependence

_WORKED_OUT, _SPELLED_OUT = 100, 5
_ROUNDING = 1e-12


class Aliasing:
    """Any multiple of a null vector may be added to a solution without changing the fit."""

    def __init__(self, design: Design, dependence: Dependence, *, least_norm: bool) -> None:
        self._design, self._dependence, self._least_norm = design, dependence, least_norm
        self._expansion = expansion = Expansion(design)
        self._aliased = dependence.aliased
        null = expansion.times(dependence.null)
        own = null[self._aliased, np.arange(len(self._aliased))]
        # Entries that are only rounding would otherwise pull on a large intercept.
        null[np.abs(null) <= np.outer(expansion.row_norms(dependence.root), dependence.noise)] = 0
        null[self._aliased, np.arange(len(self._aliased))] = own
        self.null = null
        self._hidden: dict[int, list[int]] = {}  # by a category's number, the columns that it hides
        self._drop_hidden()

    @property
    def dropped(self) -> Indices:
        """The columns that get no estimate."""
        return self._aliased[:0] if self._least_norm else self._aliased

    def roots(self, roots: Matrix) -> Matrix:
        """Those of the covariance of the solution that is reported."""
        excesses = (self.excess(self._expansion.times(root)) for root in roots)
        return np.asarray(roots - [self._dependence.null @ excess for excess in excesses])

    def excess(self, estimates: Matrix) -> Matrix:
        """The multiples of the null vectors to take from the user's coefficients."""
        if not self._least_norm:
            return np.linalg.solve(self.null[self._aliased], estimates[self._aliased])
        # QR is accurate for rows of very different sizes if the largest come first.
        scaled = self.null / np.abs(self.null).max(axis=0)
        order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")
        q, r = np.linalg.qr(self.null[order])
        return np.linalg.solve(r, q.T @ estimates[order])

    def equations(self) -> dict[str, str]:
        """What the first dependent columns equal, in terms of the kept ones."""
        names, pairs = self._design.names, zip(self._aliased, self._reduced().T, strict=True)
        return {names[i]: _combination(-vector, names) for i, vector in islice(pairs, _WORKED_OUT)}

    def notes(self) -> list[Note]:
        """On the dependent columns, and on any input whose effect a category's levels hide."""
        return [self._note(), *starmap(self._hidden_note, self._hidden.items())]

    def _reduced(self) -> Matrix:
        """For each dependent column: minus its multiples of the kept ones."""
        reduced: Matrix = self.null @ np.linalg.inv(self.null[self._aliased])
        reduced[self._aliased] = 0
        return reduced

    def _drop_hidden(self) -> None:
        """Where an indicator was dropped in place of an input that its category hides, that input
        would look well determined, with an estimate that depends on which level was dropped.
        """
        design, aliased = self._design, self._aliased.copy()
        if not design.categories:
            return
        reduced = self._reduced()
        reduced[aliased, np.arange(len(aliased))] = 1
        for i, dropped in enumerate(self._aliased):
            sizes = np.abs(reduced[:, i])
            kept = np.flatnonzero(sizes > _ROUNDING * min(sizes.max(), 1)).tolist()
            if hidden := _hidden_by(design, design.columns[dropped], kept):
                number = categories_of(design, design.columns[dropped])[0]
                aliased[i] = last = hidden[-1]
                self._hidden.setdefault(number, []).append(last)
                later = reduced[:, i + 1 :]
                taken = np.outer(reduced[:, i] / reduced[last, i], later[last])
                later[:] = np.where(np.isclose(later, taken, 1e-9, 0), 0, later - taken)
        self._aliased = np.sort(aliased)

    def _hidden_note(self, number: int, columns: list[int]) -> Note:
        design, category = self._design, self._design.pieces[number]
        assert isinstance(category, Category)
        name = ":".join(column_names(parse_expression(category.expression)))
        found = dict.fromkeys(
            n for j in sorted(columns) for n in _inputs(design, design.columns[j])
        )
        outcome = "its estimate is arbitrary" if self._least_norm else "it gets no estimate"
        message = (
            f"The effect of {listing(list(found))} cannot be told from that of {name}, as happens "
            f"when an input is constant within each level, so {outcome}. To get one, leave "
            f"{name} out, or write shrunk({name})."
        )
        return Note("not-identified", message, tuple(found))

    def _note(self) -> Note:
        """What the dependent columns equal."""
        names = [self._design.names[index] for index in self._aliased]
        equations = [f"{a} = {b}" for a, b in self.equations().items()][:_SPELLED_OUT]
        if len(names) > _SPELLED_OUT:
            equations.append(f"and likewise {listing(names[_SPELLED_OUT:])}")
        if not self._least_norm and all(map(_is_number, self.equations().values())):
            message = f"Dropped what never varies in the rows used: {'; '.join(equations)}."
            return Note("aliased", message, tuple(names))
        subject = "A column depends" if len(names) == 1 else f"{len(names):,} columns depend"
        outcome = (
            "The coefficients shown are those of least norm, among many that fit equally well."
            if self._least_norm
            else f"{'It was' if len(names) == 1 else 'They were'} dropped, and the columns on "
            "the right carry the effect."
        )
        message = f"{subject} on {'other' if self._hidden else 'earlier'} ones: "
        return Note("aliased", f"{message}{'; '.join(equations)}. {outcome}", tuple(names))


def _hidden_by(design: Design, dropped: Column, kept: list[int]) -> list[int]:
    """Of the columns that an indicator equals: the numbers, or else the coarser categories'."""
    own = categories_of(design, dropped)
    pieces = {n: piece for n, piece in enumerate(design.pieces) if isinstance(piece, Category)}
    # A category of two levels is just a copy, which the equation shows well enough.
    if not own or len(pieces[own[0]].levels) < 3 or dropped.powers or len(dropped.parts) > 1:
        return []
    numbers, coarser = [], []
    for index in kept:
        coded = categories_of(design, design.columns[index])
        if not coded and numeric_inputs(design, design.columns[index]):
            numbers.append(index)
        elif len(coded) == 1 and len(pieces[coded[0]].levels) < len(pieces[own[0]].levels):
            coarser.append(index)
    return numbers or coarser


def _inputs(design: Design, column: Column) -> list[str]:
    pieces = (design.pieces[number] for number in categories_of(design, column))
    names = [piece.name for piece in pieces if isinstance(piece, Category)]
    return names or sorted(numeric_inputs(design, column))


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
