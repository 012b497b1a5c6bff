"""The terms that the search may use, each with its columns in a sample of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from leastwise.design.categorical import count_levels
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.sandwich import sandwich
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Node
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.penalties.monotone import Monotone
from leastwise.penalties.terms import TermPenalty, term_penalties
from leastwise.selection.automatic.inputs import PAIR_KNOTS, Input, pair_term

# The rows that a term must rest on; in a short table, this share of them.
_SUPPORT, _SUPPORTING_SHARE = 20, 0.05


@dataclass(frozen=True, eq=False)
class Part:
    """The effect of one input, with the indicator of its gaps; or that of a pair."""

    node: Node
    inputs: tuple[Input, ...]
    x: Any  # sparse, over the sample
    penalties: tuple[TermPenalty, ...]  # for those columns, one after the other
    # Where the columns come from, for other rows.
    design: Design
    columns: Indices

    @property
    def size(self) -> int:
        return len(self.columns)

    @cached_property
    def unusual(self) -> Mask:
        """The rows that differ from the commonest. Only they tell of an effect."""
        keys = self.x @ np.random.default_rng(0).standard_normal(self.size)
        values, counts = np.unique(keys, return_counts=True)
        return np.asarray(keys != values[counts.argmax()])


def has_support(*parts: Part) -> bool:
    """Whether enough rows tell of an input's effect, or of that of two together."""
    rows = np.logical_and.reduce([part.unusual for part in parts])
    return bool(rows.sum() >= min(_SUPPORT, _SUPPORTING_SHARE * len(rows)))


class Parts:
    """Makes each part once, for all the splits. No response is involved."""

    def __init__(self, data: PreparedData, rows: Rows) -> None:
        self._data, self.rows = data, rows
        self.weights: Vector = rows.weights_or_ones
        self._pairs: dict[tuple[Input, Input], Part] = {}
        self._margins: dict[Input, Matrix] = {}

    def own(self, found: Input, knots: int) -> Part:
        """An input's own effect."""
        return self._part(found.term(knots), (found,))

    def pair(self, first: Input, second: Input) -> Part:
        """What two inputs add to their own effects."""
        if (first, second) not in self._pairs:
            self._pairs[first, second] = self._part(pair_term(first, second), (first, second))
        return self._pairs[first, second]

    def margin(self, found: Input) -> Matrix:
        """Centred columns of total variance 1, whose products are those of a pair's penalty."""
        if found not in self._margins:
            part = self.own(found, PAIR_KNOTS)
            penalty = part.penalties[0]
            cells = part.x[:, : penalty.term.size].toarray()
            if penalty.basis is not None:
                cells = cells @ penalty.basis[0]
            elif found.size == 2:
                cells = cells[:, :1] * 2**0.5
            cells = (cells - cells.mean(axis=0)) / np.sqrt(penalty.weights[0, 0])
            self._margins[found] = np.ascontiguousarray(cells.T, np.float32)
        return self._margins[found]

    def _part(self, node: Node, inputs: tuple[Input, ...]) -> Part:
        data = self._data
        if unseen := set(data.factors[node].needs.levels) - data.profile.levels.keys():
            levels = {**data.profile.levels, **{t: count_levels(self.rows, t) for t in unseen}}
            data = replace(data, profile=replace(data.profile, levels=levels))
        design = data.design(Formula(data.outputs, ((node,),), True))
        penalties = term_penalties(design, pooled=True)[: 1 if inputs[1:] else None]
        whole = Encoder(design).wide_predictors(self.rows).body
        columns = np.concatenate([np.arange(p.term.start, p.term.stop) for p in penalties])
        shares = self.weights / self.weights.sum()
        means, standardised = whole.T @ shares, []
        for penalty in penalties:
            own = penalty.columns
            squares = means[own][:, :, None]
            if penalty.basis is not None:
                (gram,) = sandwich(DesignMatrix(whole), shares[:, None]).dense
                squares = gram[own[:, :, None], own[:, None]]
            standardised.append(penalty.standardised(squares, means))
        return Part(node, inputs, whole[:, columns], tuple(standardised), design, columns)


def side_by_side(parts: Sequence[Part], n_rows: int) -> tuple[Any, list[TermPenalty]]:
    """X, with an intercept first, and the penalties at their places in it."""
    from scipy import sparse

    x = sparse.hstack([sparse.csr_array(np.ones((n_rows, 1))), *(p.x for p in parts)], format="csr")
    placed, start = [], 1
    for penalty in (penalty for part in parts for penalty in part.penalties):
        term = msgspec.structs.replace(penalty.term, start=start, stop=start + penalty.term.size)
        placed.append(replace(penalty, term=term))
        start = term.stop
    return x, placed


def monotone_of(parts: Sequence[Part], directions: Mapping[str, int]) -> Monotone:
    """The constraints on the coefficients of the parts side by side."""
    placed, start = [], 1
    for part in parts if directions else ():
        places = np.full(len(part.design.columns), -1)
        places[part.columns] = np.arange(start, start + part.size)
        placed.append((part.design, places))
        start += part.size
    return Monotone(directions, start, placed)


class Effects:
    """The linear predictors of some parts, for any rows. It can be sent to a worker."""

    def __init__(
        self, parts: Sequence[Part], coef: Matrix, bounds: Mapping[str, tuple[float, float]]
    ) -> None:
        self._intercept, self._terms, start = coef[0], [], 1
        self._bounds = bounds
        for part in parts:
            whole = np.zeros((len(part.design.columns), coef.shape[1]))
            whole[part.columns] = coef[start : start + part.size]
            start += part.size
            if whole.any():
                self._terms.append((part.design, whole))

    def eta(self, rows: Rows) -> Matrix:
        """Without any offset."""
        eta = np.tile(self._intercept, (rows.size, 1))
        for design, coef in self._terms:
            eta += Encoder(design.held_within(self._bounds)).wide_predictors(rows) @ coef
        return eta
