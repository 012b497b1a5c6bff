"""A linear predictor as a base plus a part for each input and each pair.

Each part averages 0 over the training rows. A product is split about its factors' means, so that
neither the origin of a number nor the reference level of a category changes any part.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import NamedTuple, Self

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design
from leastwise.design.detail import Radial, positions_on
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.formula.syntax import quote
from leastwise.model.fitted import Fitted, Means
from leastwise.model.fitted import inputs_of as inputs_of
from leastwise.model.kept import with_columns
from leastwise.numeric import Matrix, Vector
from leastwise.summary.qr import QRSummary

BASE, DETAIL, HELD = "base", "(detail)", "(held)"

Inputs = frozenset[str]


@dataclass(frozen=True, eq=False)
class Part:
    """X times `coef`, plus some offsets and some blocks of the detail."""

    inputs: tuple[str, ...]  # none for the detail that crosses more than two
    design: Design  # whose intercept takes off the mean
    coef: Matrix  # by column and output, in the units of the linear predictor
    offsets: tuple[str, ...]
    blocks: tuple[int, ...]

    @property
    def name(self) -> str:
        """An input that could be taken for a pair, or for the detail, is in back-ticks."""
        names = (quote(n) if ":" in n or n in (DETAIL, HELD) else n for n in self.inputs)
        return ":".join(names) or DETAIL

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.design)


@dataclass(frozen=True, eq=False)
class Parts:
    fitted: Fitted
    base: Vector  # by output
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, fitted: Fitted, means: Means | None = None) -> Self:
        """Measured from the training rows' means, unless others are given."""
        if not fitted.settings.lasso:
            limits.PARTS.check(len(fitted.predictors), "This model")
        if (means := means or training_means(fitted)) is None:
            raise FitError(
                "this model was saved without the means of its training rows, from which the "
                "parts of a prediction are measured.\nFit it again."
            )
        return cls(fitted, *_Split(fitted, means).result())

    @property
    def names(self) -> list[str]:
        """The base's, the parts', and last that of what holds a prediction back, if anything."""
        can_be_held = self.fitted.ceiling is not None or bool(self.fitted.quantile_order)
        return [BASE, *(part.name for part in self.parts), *[HELD] * can_be_held]

    @property
    def inputs(self) -> list[str]:
        """The columns that the parts read."""
        used = {name for part in self.parts for name in part.inputs}
        return [name for name in self.fitted.predictors if name in used or self.fitted.detail]

    def values(self, rows: Rows) -> Matrix:
        """By name, row and output."""
        fitted, found = self.fitted, np.zeros((len(self.names), rows.size, len(self.base)))
        found[0] = self.base
        blocks = fitted.detail.blocks if fitted.detail else ()
        positions = positions_on(fitted.detail.axes if fitted.detail else (), rows)
        for own, part in zip(found[1:], self.parts, strict=False):
            own += part.encoder.wide_predictors(rows) @ part.coef
            for text in part.offsets:
                own += readable_weight(fitted) * rows.values(text)[:, None]
            for j in part.blocks:
                own += blocks[j].eta(positions) / _scales(fitted)
        if self.names[-1] == HELD:
            eta = found.sum(axis=0)
            found[-1] = fitted.held(eta.copy()) - eta
        return found


def training_means(fitted: Fitted) -> Means | None:
    """With those of the columns, wherever the model keeps them. None if it lacks any."""
    means = fitted.means
    if means is None and (fitted.design.offsets or fitted.detail or not fitted.summarises_columns):
        return None
    if means is not None and means.columns is not None:
        return means
    assert fitted.memory is not None
    _, columns, _ = QRSummary(fitted.memory.factor, fitted.rows.used).moments(fitted.design.ones)
    return msgspec.structs.replace(means or Means(), columns=columns[fitted.design.x])


def zero_means(fitted: Fitted) -> Means:
    """From which the parts are the terms as they stand, for a model that lacks its own."""
    design, detail = fitted.design, fitted.detail
    columns = np.array([column == Column() for column in design.columns], float)
    blocks = np.zeros((len(detail.blocks), fitted.coef.shape[1])) if detail else None
    return Means(columns, (0.0,) * len(design.offsets), blocks)


def readable_weight(fitted: Fitted) -> float:
    """What the terms and the offsets are multiplied by, beside any detail."""
    return 1.0 if fitted.detail is None else fitted.detail.readable


def _scales(fitted: Fitted) -> Vector:
    return np.array([y.scale for y in fitted.design.output_variables[: len(fitted.outputs)]])


class _Share(NamedTuple):
    """What one part is made of."""

    weights: dict[Column, Vector]  # the coefficient of each column that it uses
    offsets: list[int]
    blocks: list[int]


class _Split:
    """Shares out a model's columns, offsets and blocks by the inputs that they read."""

    def __init__(self, fitted: Fitted, means: Means) -> None:
        assert means.columns is not None
        self._fitted, self._design, self._means = fitted, fitted.design, means
        self._columns = [_product([column]) for column in fitted.design.columns]
        self._column_means = dict(zip(self._columns, means.columns.tolist(), strict=True))
        self._add_unshifted_means()
        self._scales = _scales(fitted)
        self._coef = fitted.coef[:, : len(self._scales)] * readable_weight(fitted) / self._scales
        self._place = {name: j for j, name in enumerate(fitted.predictors)}

    def result(self) -> tuple[Vector, tuple[Part, ...]]:
        """The base, and the parts: single inputs first, and the detail last."""
        shares: defaultdict[Inputs, _Share] = defaultdict(lambda: _Share({}, [], []))
        for column, coef in zip(self._columns, self._coef, strict=True):
            if coef.any() or not self._fitted.settings.lasso:
                for inputs, used, multiple in self._shares(column):
                    own = shares[inputs].weights
                    own[used] = own.get(used, 0) + multiple * coef
        for j, text in enumerate(self._design.offsets):
            shares[inputs_of(text)].offsets.append(j)
        if (detail := self._fitted.detail) is not None:
            # A table of one input or of two joins their part. The others are the detail.
            for j, block in enumerate(detail.blocks):
                axes = block.axes if isinstance(block, Radial) else [c.axis for c in block.cuts]
                inputs = inputs_of(*(detail.axes[axis].expression for axis in axes))
                shares[inputs if len(inputs) <= 2 else frozenset()].blocks.append(j)
        limits.PARTS.check(len(shares), "This model")
        place = self._place.__getitem__
        keys = sorted(shares, key=lambda key: (len(key) or math.inf, sorted(map(place, key))))
        return self._base(), tuple(self._part(key, *shares[key]) for key in keys)

    def _base(self) -> Vector:
        fitted, design, means = self._fitted, self._design, self._means
        base = means.columns @ self._coef + readable_weight(fitted) * sum(means.offsets)
        base += [y.shift for y in design.output_variables[: len(base)]]
        if fitted.detail is not None and means.blocks is not None:
            base += (fitted.detail.constant + means.blocks.sum(axis=0)) / self._scales
        # The score of ordered classes is x·β alone, to be set against the printed thresholds.
        return np.asarray(base - fitted.estimates[0, 0] if fitted.listing.n_thresholds else base)

    def _part(
        self, key: Inputs, weights: Mapping[Column, Vector], offsets: list[int], blocks: list[int]
    ) -> Part:
        design, means = self._design, self._means
        coef = np.array([np.zeros(len(self._scales)), *weights.values()])
        coef[0] -= np.array([self._column_means[column] for column in weights]) @ coef[1:]
        coef[0] -= readable_weight(self._fitted) * sum(means.offsets[j] for j in offsets)
        if means.blocks is not None and blocks:
            coef[0] -= means.blocks[blocks].sum(axis=0) / self._scales
        whole = Design(design.variables, design.pieces, (Column(), *weights), ("",) * len(coef))
        whole = msgspec.structs.replace(whole, fills=design.fills, bounds=design.bounds)
        return Part(
            tuple(sorted(key, key=self._place.__getitem__)),
            with_columns(whole, np.arange(len(coef))),
            coef,
            tuple(design.offsets[j] for j in offsets),
            tuple(blocks),
        )

    def _shares(self, column: Column) -> Iterator[tuple[Inputs, Column, float]]:
        """Parts, each with a multiple of a column. Together they are this one, less a constant.

        u·v is v̄·u for one input, ū·v for the other, and (u - ū)(v - v̄) for the pair. That needs
        the means of u and v, so a product whose factors are no terms of the model stays whole.
        """
        factors = _factors(self._design, column)
        if len(factors) > 1 and 2 ** len(factors) <= 2 * len(self._column_means):
            products = {own: _product(map(factors.__getitem__, own)) for own in _subsets(factors)}
            if all(map(self._column_means.__contains__, products.values())):
                for part in products:
                    for used in _subsets(part):
                        others = (factors[key] for key in factors if key not in used)
                        multiple = math.prod(map(self._column_means.__getitem__, others))
                        sign = (-1) ** (len(part) - len(used))
                        yield frozenset().union(*part), products[used], sign * multiple
                return
        if factors:
            yield frozenset().union(*factors), column, 1.0

    def _add_unshifted_means(self) -> None:
        """Random slopes multiply a number as it is, where its own term shifts it."""
        variables, known = self._design.variables, self._column_means
        own = [Column(((j, 1),)) for j in range(len(variables))]
        each = list(zip(own, variables, strict=True))
        means = {v.expression: known[c] / v.scale + v.shift for c, v in each if c in known}
        for column, v in each:
            if v.expression in means:
                known.setdefault(column, (means[v.expression] - v.shift) * v.scale)


def _factors(design: Design, column: Column) -> dict[Inputs, Column]:
    """A column as a product of factors, each with the inputs that it reads."""
    found: dict[Inputs, Column] = {}
    for power in column.powers:
        own = found.get(key := inputs_of(design.variables[power[0]].expression), Column())
        found[key] = Column((*own.powers, power))
    for part in column.parts:
        piece = design.pieces[part[0]]
        texts = (piece.expression,) if isinstance(piece, Category) else piece.inputs
        own = found.get(key := inputs_of(*texts), Column())
        found[key] = Column(own.powers, (*own.parts, part))
    return found


def _product(factors: Iterable[Column]) -> Column:
    """With its factors in order, so that equal products compare equal."""
    powers, parts = zip(*factors, strict=True)
    return Column(tuple(sorted(chain(*powers))), tuple(sorted(chain(*parts))))


def _subsets(keys: Iterable[Inputs]) -> Iterator[tuple[Inputs, ...]]:
    """All but the empty one."""
    every = list(keys)
    return chain.from_iterable(combinations(every, size + 1) for size in range(len(every)))
