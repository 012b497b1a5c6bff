"""The terms that the search may use, each with its columns in a sample of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from leastwise.design.categorical import count_levels
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.sandwich import sandwich
from leastwise.errors import FitError
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Node, column_names, label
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
    encoder: Encoder
    columns: Indices

    @property
    def size(self) -> int:
        return len(self.columns)

    def term(self, coef: Matrix) -> tuple[Encoder, Matrix]:
        """Its design, and these coefficients at their places in that."""
        placed = np.zeros((len(self.encoder.design.columns), coef.shape[1]))
        placed[self.columns] = coef
        return self.encoder, placed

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

    def telling(self, inputs: Sequence[Input], knots: int) -> tuple[list[Part], dict[str, str]]:
        """The own effects of the inputs that tell something; and the other columns, with why."""
        first, reasons = dict[bytes, Part](), dict[str, str]()
        probe = np.random.default_rng(0).standard_normal(self.rows.size)
        for part in (self._part(found.term(knots), (found,)) for found in inputs):
            # The products with a random vector tell columns apart, in whatever order they come.
            key = np.sort(np.round(part.x.T @ probe, 6) + 0.0).tobytes()
            if first.setdefault(key, part) is not part:
                name = next(column_names(part.inputs[0].node))
                reasons[name] = f"the same as {label(first[key].inputs[0].node)}"
        for part in first.values():
            for name in column_names(part.inputs[0].node):
                reasons.pop(name, None)
        thin = [part for part in first.values() if not has_support(part)]
        reasons |= {n: "too few rows" for part in thin for n in column_names(part.inputs[0].node)}
        if len(thin) == len(first):
            raise FitError("no input varies in enough rows.\nUse more rows.")
        return [part for part in first.values() if part not in thin], reasons

    def pair(self, first: Input, second: Input) -> Part:
        """What two inputs add to their own effects."""
        if (first, second) not in self._pairs:
            self._pairs[first, second] = self._part(pair_term(first, second), (first, second))
        return self._pairs[first, second]

    def margin(self, found: Input) -> Matrix:
        """Centred columns of total variance 1, whose products are those of a pair's penalty."""
        if found not in self._margins:
            part = self._part(found.term(PAIR_KNOTS), (found,))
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
        encoder = Encoder(design)
        whole = encoder.wide_predictors(self.rows).body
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
        return Part(node, inputs, whole[:, columns], tuple(standardised), encoder, columns)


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
        places = np.full(len(part.encoder.design.columns), -1)
        places[part.columns] = np.arange(start, start + part.size)
        placed.append((part.encoder.design, places))
        start += part.size
    return Monotone(directions, start, placed)
