"""Finds the rows that inputs and absorbed effects together can fit exactly, at infinity.

Moving each response a little inside its range makes the fit finite. As that margin shrinks, the
linear predictors of separated rows run off with its logarithm, and those of the others stay put.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from leastwise.design.design import Design, Variable
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.design.usage import columns_by_input
from leastwise.errors import FitError
from leastwise.families import make_family
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Text, number_text, unparse
from leastwise.model.prediction.predict import SEPARATED
from leastwise.notes import Note, listing
from leastwise.numeric import Mask, Matrix
from leastwise.solvers.choose import solve
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

# A finite fit rarely takes more. A separated one goes on until its rows weigh nothing.
USUAL_STEPS = 12
# From the one to the other, a separated row's linear predictor moves by about log(100) or more.
_MARGINS, _LEAST_MOVE = (1e-5, 1e-7), 1.0
_LEAST_PART = 0.01  # of that move, for an input to be named


def without_separated_rows(data: PreparedData, problem: Problem) -> PreparedData | None:
    """The data without those rows; None if there are none, or no absorbed effects."""
    design, family = problem.design, data.family
    if design.without_absorbed() is design or not family.separated or problem.n_predictors > 1:
        return None
    try:
        first, second = (_fit_inside(data, problem, margin) for margin in _MARGINS)
    except FitError:
        return None
    separated = _Separated(Encoder(design), second - first)
    n_rows, parts = data.dataset.reduce(separated.totals, separated.chunk_rows, "Checking").parts
    if not 0 < n_rows < data.dataset.counts.used:
        return None
    inputs = columns_by_input(design.without_absorbed())
    names = tuple(name for name, own in inputs.items() if parts[own].sum() > _LEAST_PART * n_rows)
    message = (
        f"In them the response is at the end of its range, and {listing([*names, 'the effects'])} "
        "can fit that exactly with infinite coefficients, so they say nothing about the others."
    )
    return data.only(separated, SEPARATED, Note("infinite-effects", message, names))


def _fit_inside(data: PreparedData, problem: Problem, margin: float) -> Matrix:
    """The coefficients for a response that has the same outcomes, and a margin from its ends."""
    design, is_binomial = problem.design, data.family.name == "binomial"
    text = _share(design) if is_binomial else f"I({design.outputs[0].expression} > 0)"
    response = Variable(text, -margin, 1 / (1 + 2 * margin))
    inside = msgspec.structs.replace(design, outputs=(response,), classes=None, offsets=())
    family = make_family("binomial" if is_binomial else "poisson", classes=False)
    rows = TrainingRows(data.dataset, inside, data.profile.weight)
    problem = replace(problem, rows=rows, family=family)
    return solve(problem).coef.hi


def _share(design: Design) -> str:
    """A binomial response as an expression between 0 and 1."""
    if (classes := design.classes) is None:
        return design.outputs[0].expression
    if classes.values is not None:
        return f"I({classes.expression} == {number_text(classes.values[0])})"
    return f"I({classes.expression} == {unparse(Text(classes.levels[0]))})"


@dataclass(frozen=True, slots=True, eq=False)
class _Separated:
    """A Selector of the rows whose linear predictor hardly changes along `direction`."""

    encoder: Encoder
    direction: Matrix

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        return (rows.take(~self._moves(rows)) for rows in chunks)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.encoder.design.row_entries)

    def totals(self, rows: Rows) -> Sums:
        """How many rows are separated, and how far each listed column moves them in all."""
        listed = Encoder(self.encoder.design.without_absorbed())
        x = listed.predictors(rows.take(self._moves(rows)))
        return Sums((len(x), np.abs(x * self.direction[: x.shape[1], 0]).sum(axis=0)))

    def _moves(self, rows: Rows) -> Mask:
        moves: Mask = np.abs(self.encoder.wide_predictors(rows) @ self.direction) > _LEAST_MOVE
        return moves[:, 0]
