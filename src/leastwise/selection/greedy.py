"""With several auto terms: improves one term at a time, and proposes a few whole formulas.

It works on Gram matrices with a little ridge (for a classifier, of the class indicators). That
is only a guide: the proposals are then scored exactly, like any other candidates.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from leastwise import limits
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.errors import FormulaError
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Node
from leastwise.formula.terms import Formula
from leastwise.numeric import Matrix
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scoring.summaries import Summaries
from leastwise.selection.scoring.union import UnionDesign
from leastwise.summary.gram import Gram

# Penalties, as shares of the rows' weight.
_STRENGTHS = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_FIRST_STRENGTH = 2
# In units of n·log(error): what a term's first bend, and each further step in size, must earn.
_BEND_PRICE, _STEP_PRICE = 1.5, 0.5
_MOST_SWEEPS = 5

Choice = tuple[int, ...]


class Greedy:
    def __init__(
        self,
        data: PreparedData,
        plan: Plan,
        formula: Formula,
        menus: Mapping[Node, Sequence[Node | None]],
        splits: Sequence[Split],
    ) -> None:
        self._formula, self._menus = formula, menus
        nothing = dict.fromkeys(menus)
        plain = {auto: options[min(1, len(options) - 1)] for auto, options in menus.items()}
        base = formula.substitute(nothing)
        # An option brings every term that holds its auto; other autos there count as plain.
        alone = [
            [
                Formula(
                    formula.outputs,
                    tuple(t for t in formula.terms if auto in t or t in base.terms),
                    formula.intercept,
                    formula.offsets,
                ).substitute(plain | {auto: option})
                for option in options
            ]
            for auto, options in menus.items()
        ]
        union = UnionDesign(data, [base, *(f for row in alone for f in row)])
        if (size := len(union.design.columns)) > limits.DENSE_COLUMNS.most:
            raise FormulaError(
                f"with {size:,} columns, the model is too wide to search several auto terms.\n"
                "Keep one, or choose them first without the largest category."
            )
        self._base = set(union.positions(base).tolist())
        self._blocks = [[set(union.positions(f).tolist()) for f in row] for row in alone]
        self._union = union
        self._summaries = Summaries(plan, union.design, splits, Gram.of)

    def propose(self, splits: Sequence[Split]) -> list[Formula]:
        """The best found; its columns straight, simpler and richer; and all columns straight."""
        best = _Descent(
            self._union, self._base, self._blocks, [self._summaries.of(s) for s in splits]
        ).run()
        tops = [len(options) - 1 for options in self._menus.values()]
        choices = [
            best,
            tuple(min(j, 1) for j in best),
            tuple(j if j < 2 else max(j - 2, 1) for j in best),
            tuple(j if j < 2 else min(j + 2, top) for j, top in zip(best, tops, strict=True)),
        ]
        plain = tuple(min(top, 1) for top in tops)
        size = len(
            self._base.union(*(options[j] for options, j in zip(self._blocks, plain, strict=True)))
        )
        if size <= FEW_COLUMNS:
            choices.append(plain)
        return [
            self._formula.substitute(
                {
                    auto: options[j]
                    for (auto, options), j in zip(self._menus.items(), choice, strict=True)
                }
            )
            for choice in dict.fromkeys(choices)
        ]


class _Descent:
    def __init__(
        self,
        union: UnionDesign,
        base: set[int],
        blocks: list[list[set[int]]],
        sides: list[tuple[Gram, Gram]],
    ) -> None:
        self._base, self._blocks, self._y = base, blocks, union.design.y
        train, held = (np.array([pair[side].products for pair in sides]) for side in (0, 1))
        weight, x = train[:, :1, 0], union.design.x
        squares = train.diagonal(axis1=1, axis2=2)[:, x] / weight
        variances = np.maximum(squares - np.square(train[:, 0, x] / weight), 0)
        self._penalty = np.where(union.unit_free, 1, variances) * weight
        # Enough to make any matrix invertible, also with a column of zeros.
        self._floor = np.where(squares > 0, 1e-11 * squares, 1) * weight
        self._train, self._held = train, held
        self._output_weights = union.output_weights[0]
        self._n_rows = sum(pair[1].n_rows for pair in sides)
        self._totals = held.diagonal(axis1=1, axis2=2)[:, self._y].sum(axis=0)
        self._costs: dict[tuple[Choice, int], float] = {}

    def run(self) -> Choice:
        blocks = self._blocks
        # Start with all columns in, unless there are too many for the rows.
        crowded = (
            sum(len(options[min(1, len(options) - 1)]) for options in blocks) > self._n_rows / 2
        )
        choice = tuple(0 if crowded else min(1, len(options) - 1) for options in blocks)
        strength = _FIRST_STRENGTH
        for sweep in range(_MOST_SWEEPS):
            before = choice, strength
            for term, options in enumerate(blocks):
                now = choice[term]
                near = [j for j in range(len(options)) if sweep == 0 or j < 2 or abs(j - now) <= 2]
                moves = [(*choice[:term], j, *choice[term + 1 :]) for j in near]
                choice = min(moves, key=lambda move: self._cost(move, strength))
            strength = min(range(len(_STRENGTHS)), key=lambda s: self._cost(choice, s))
            if (choice, strength) == before:
                break
        return choice

    def _cost(self, choice: Choice, strength: int) -> float:
        if (choice, strength) not in self._costs:
            chosen = (options[j] for options, j in zip(self._blocks, choice, strict=True))
            error = self._error(np.array(sorted(self._base.union(*chosen)), np.intp), strength)
            # The more columns there are, the more useful the luckiest of them looks.
            entry = 1 + 2 * math.log(len(choice))
            price = sum(entry + _BEND_PRICE * (j > 1) + _STEP_PRICE * (j - 1) for j in choice if j)
            self._costs[choice, strength] = self._n_rows * math.log(error) + price
        return self._costs[choice, strength]

    def _error(self, columns: np.ndarray, strength: int) -> float:
        width = self._train.shape[1]
        cells = (columns[:, None] * width + columns).ravel()
        shape = (len(self._train), len(columns), len(columns))
        train = self._train.reshape(shape[0], -1).take(cells, axis=1)
        train[:, :: len(columns) + 1] += (_STRENGTHS[strength] * self._penalty + self._floor)[
            :, columns
        ]
        coef: Matrix = np.linalg.solve(train.reshape(shape), self._train[:, columns, self._y])
        held = self._held.reshape(shape[0], -1).take(cells, axis=1).reshape(shape)
        gains = (coef * (2 * self._held[:, columns, self._y] - held @ coef)).sum(axis=(0, 1))
        # Below this the subtraction has no digits left.
        errors = np.maximum(self._totals - gains, 1e-11 * self._totals)
        return float(errors @ self._output_weights) or 1.0
