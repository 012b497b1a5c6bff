"""The model as lookup tables: a base, plus one effect from each table.

A level is looked up. Between two numbers the effect is interpolated along a straight line, and
numbers are listed closely enough for that to be right within a small share of the table's range.
"""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import msgspec
import numpy as np
import polars as pl

from leastwise import limits
from leastwise.data.block import Labels
from leastwise.design.bases.smooth import Smooth
from leastwise.design.categorical import MISSING_LEVEL, Category, spell
from leastwise.design.design import Column, Design
from leastwise.design.encode import Encoder
from leastwise.equation.build import with_new_levels
from leastwise.equation.reading import Reading
from leastwise.errors import FormulaError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Node, Number, children, is_condition, label, quote
from leastwise.model.fitted import Fitted, inputs_of
from leastwise.model.groups import Groups
from leastwise.model.kept import with_columns
from leastwise.model.made_up import made_up_rows
from leastwise.model.prediction.explain import scales_of
from leastwise.model.prediction.file import write_delimited
from leastwise.model.prediction.parts import BASE, DETAIL, Part, Parts, training_means, zero_means
from leastwise.numeric import Matrix, Vector

OTHER = "(other)"
_TOLERANCE = 1e-3
_NARROWEST = 1e-6  # of an input's range: the width of a jump
_MOST_TICKS = 20

# A table's name, each of its inputs with a value, and the effect by output.
Row = tuple[str, Sequence[tuple[str, str]], Sequence[float]]


def lookup_csv(model: Fitted | Groups) -> str:
    """One long table, with a row for each cell of each table."""
    models = model.models if isinstance(model, Groups) else {"": model}
    rows = [(group, *row) for group, own in models.items() for row in _rows(own)]
    groups, names, cells, effects = zip(*rows, strict=True)
    columns: dict[str, Any] = {"group": groups} if isinstance(model, Groups) else {}
    columns["table"] = names
    for j in range(max(map(len, cells))):
        for side, heading in enumerate(("input", "value")):
            columns[f"{heading}_{j + 1}"] = [own[j][side] if own[j:] else "" for own in cells]
    example = next(iter(models.values()))
    for k, (output, scale) in enumerate(zip(example.outputs, scales_of(example), strict=False)):
        prefix = f"{output}_" * (len(example.outputs) > 1)
        columns[f"{prefix}effect"] = own = np.array([row[k] if row else np.nan for row in effects])
        if scale.rate:
            columns[f"{prefix}factor"] = np.exp(np.minimum(scale.rate * own, 700))
    write_delimited(text := io.BytesIO(), ",", 0, pl.DataFrame(columns, nan_to_null=True))
    return text.getvalue().decode().removesuffix("\n")


def _rows(whole: Fitted) -> Iterator[Row]:
    """The terms alone are a model too: the one that the detail was added to."""
    fitted, design = msgspec.structs.replace(whole, detail=None), whole.design
    means = training_means(whole) or zero_means(whole)
    if design.curve is None:
        # The base is then that of one unit of exposure.
        means = msgspec.structs.replace(means, offsets=(0.0,) * len(design.offsets))
    parts = Parts.of(fitted, means)
    yield BASE, (), parts.base.tolist()
    for part in parts.parts:
        for table in _tables(fitted, part):
            yield from table.rows()
    n_outputs = len(parts.base)
    for text in design.offsets if design.curve is None else ():
        yield "(offset)", [(label(parse_expression(text)), "added as it is")], ()
    for j, name in enumerate(fitted.listing.names[: fitted.listing.n_thresholds]):
        yield "(threshold)", [(fitted.response, name)], [-float(fitted.estimates[0, j])]
    if fitted.ceiling is not None:
        yield "(ceiling)", (), [math.log(fitted.ceiling)] * n_outputs
    if whole.detail is not None:
        yield DETAIL, [("several together", "left out of these tables")], ()


@dataclass(frozen=True, eq=False)
class _Table:
    """For each cell of some categories, a function of some inputs."""

    fitted: Fitted
    inputs: list[str]
    categories: list[Category]
    design: Design  # of the factors that are no levels
    coef: Matrix  # by its columns, each category's levels with any new one last, and output

    def rows(self) -> Iterator[Row]:
        points = self._refined()
        sides = [
            [self._spelled(name, v) for v in self._values(name, points)] for name in self.inputs
        ]
        closed = [c.name for c in self.fitted.design.categories if not c.takes_new_levels]
        sides += [[*c.levels, *[OTHER] * (c.name not in closed)] for c in self.categories]
        names = [*self.inputs, *(category.name for category in self.categories)]
        effects = self._at(points)[*(slice(len(side)) for side in sides)]
        by_cell = effects.reshape(-1, effects.shape[-1]).tolist()
        for cell, effect in zip(product(*sides), by_cell, strict=True):
            yield ":".join(names), list(zip(names, cell, strict=True)), effect

    def _refined(self) -> dict[str, Vector]:
        """By input of numbers. A step is halved for as long as a straight line misses within it."""
        numeric = [name for name in self.inputs if not self.fitted.inputs[name].type.is_labels]
        points = {name: self._first_points(name) for name in numeric}
        while sum(len(self._halve(name, points)) for name in numeric):
            pass
        return points

    def _halve(self, name: str, points: dict[str, Vector]) -> Vector:
        """Adds the points that this input lacks, and returns them."""
        own, axis, kind = points[name], self.inputs.index(name), self.fitted.inputs[name].type.kind
        ends, steps = np.moveaxis(self._at(points), axis, 0)[: len(own)], np.diff(own)
        flat = ends.reshape(-1, ends.shape[-1])
        room = _TOLERANCE * np.ptp(flat, axis=0) + 1e-12 * np.abs(flat).max(axis=0)
        misses = np.zeros(len(steps), bool)
        # Two places, for a wave may pass through the middle.
        for share in (0.5, 0.27) if len(steps) else ():
            inner = np.moveaxis(self._at(points | {name: own[:-1] + share * steps}), axis, 0)
            errors = np.abs(inner[: len(steps)] - ends[:-1] - share * np.diff(ends, axis=0))
            misses |= (errors > room).reshape(len(steps), -1).any(axis=1)
        middles = (own[:-1] + steps / 2)[misses & (steps > 2 * _NARROWEST * np.ptp(own))]
        new = np.setdiff1d(_rounded(middles, kind), own)
        points[name] = np.union1d(own, new)
        return new

    def _first_points(self, name: str) -> Vector:
        """The ends, round values, the knots of straight pieces, and both sides of each jump."""
        column = self.fitted.inputs[name]
        low, high = column.low or 0.0, column.high or 0.0
        least = (high - low or 1) / _MOST_TICKS * len(self.inputs)
        step = min(
            s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(least))) >= least
        )
        ticks = np.arange(math.ceil(low / step), high / step) * step
        nodes = [parse_expression(e) for e in self.design.expressions() if name in inputs_of(e)]
        jumps = [n for node in nodes for n in _compared(node)]
        beside = np.add.outer(jumps, np.array([-1, 0, 1]) * _NARROWEST * (high - low)).ravel()
        found = [low, high, *_rounded(np.append(ticks, beside), column.type.kind)]
        for piece in self.design.pieces:
            if isinstance(piece, Smooth) and piece.ranked and quote(name) in piece.inputs:
                found += piece.knots[piece.inputs.index(quote(name))]
        return np.unique(np.clip(found, low, high))

    def _values(self, name: str, points: Mapping[str, Vector]) -> list[Any]:
        """All that are listed for an input. None is a gap."""
        if name in points:
            found: list[Any] = points[name].tolist()
        elif self.fitted.inputs[name].type.kind == "boolean":
            found = ["false", "true"]
        else:
            found = [*Reading(self.fitted).compared_texts(name), OTHER]
        return found + [None] * (name in self.design.fills)

    def _spelled(self, name: str, value: Any) -> str:
        if value is None or isinstance(value, str):
            return MISSING_LEVEL if value is None else value
        return spell(value, self.fitted.inputs[name].type.kind)

    def _at(self, points: Mapping[str, Vector]) -> Matrix:
        """By each input's value, each category's level and output."""
        sides = {name: self._values(name, points) for name in self.inputs}
        shape = [len(side) for side in sides.values()]
        size, coef = math.prod(shape), self.coef.reshape(len(self.coef), -1)
        limits.LOOKUP_ROWS.check(size * self.coef[0, ..., 0].size, "A table of this model")
        numbers, labels = {}, {}
        for (name, side), places in zip(sides.items(), np.indices(shape), strict=True):
            if name in points:
                numbers[name] = np.array(side, float)[places.ravel()]
            else:
                codes = np.array([-1 if v is None else j for j, v in enumerate(side)], np.int32)
                levels = tuple(v for v in side if v is not None)
                labels[name] = Labels(codes[places.ravel()], levels)
        rows = made_up_rows(self.fitted, size, numbers, labels)
        for node in map(parse_expression, self.design.expressions()):
            if not np.isfinite(rows.evaluate(node)).all():
                raise FormulaError(
                    f"{label(node)} is undefined for some values within the ranges of its inputs, "
                    "so it has no lookup table.\nCompute it as a column first, and fit that."
                )
        found = Encoder(self.design).wide_predictors(rows) @ coef
        for text in self.design.offsets:
            found += rows.values(text)[:, None]
        return found.reshape(*shape, *self.coef.shape[1:])


def _tables(fitted: Fitted, part: Part) -> Iterator[_Table]:
    """Mostly one. A date has one for its trend and others for its month and its weekday."""
    design = msgspec.structs.replace(
        part.design, offsets=part.offsets if fitted.design.curve else ()
    )
    weights = with_new_levels(design, dict(zip(design.columns, part.coef, strict=True)))
    sides = {column: _sides(design, column) for column in weights}
    widest: dict[frozenset[Any], dict[Column, Vector]] = {}
    for column in sorted(weights, key=lambda column: -len(sides[column])):
        key = next((key for key in widest if sides[column] <= key), sides[column])
        widest.setdefault(key, {})[column] = weights[column]
    for key, own in widest.items() if len(design.columns) > 1 else ():
        categories = {c.expression: c for c in design.categories if (c.expression,) in key}
        inputs = [name for name in part.inputs if name in key]
        yield _table(fitted, design, inputs, categories, own)


def _sides(design: Design, column: Column) -> frozenset[Any]:
    """Its inputs by name, and its categories' expressions each in a tuple."""
    pieces = [design.pieces[number] for number, _ in column.parts]
    texts = [design.variables[number].expression for number, _ in column.powers]
    texts += [text for p in pieces if not isinstance(p, Category) for text in p.inputs]
    return inputs_of(*texts) | {(p.expression,) for p in pieces if isinstance(p, Category)}


def _table(
    fitted: Fitted,
    design: Design,
    inputs: list[str],
    categories: dict[str, Category],
    weights: dict[Column, Vector],
) -> _Table:
    places = {e: {level: j for j, level in enumerate(c.levels)} for e, c in categories.items()}
    shape = [*(len(own) + 1 for own in places.values()), len(fitted.outputs)]
    coef: dict[Column, Matrix] = {Column(): np.zeros(shape)}
    for column, weight in weights.items():
        cell: dict[str, int | slice] = dict.fromkeys(categories, slice(None))
        others = []
        for number, j in column.parts:
            if isinstance(piece := design.pieces[number], Category):
                cell[piece.expression] = j if j < 0 else places[piece.expression][piece.levels[j]]
            else:
                others.append((number, j))
        if (rest := Column(column.powers, tuple(others))) not in coef:
            coef[rest] = np.zeros(shape)
        coef[rest][*cell.values()] += weight
    design = msgspec.structs.replace(design, columns=tuple(coef), names=("",) * len(coef))
    design = with_columns(design, np.arange(len(coef)))
    return _Table(fitted, inputs, [*categories.values()], design, np.array([*coef.values()]))


def _compared(node: Node) -> Iterator[float]:
    """The numbers that an expression compares something with."""
    for child in children(node):
        if isinstance(child, Number) and is_condition(node):
            yield child.value
        yield from _compared(child)


def _rounded(values: Vector, kind: str) -> Vector:
    """To whole days or seconds, or else clear of the rounding of sums."""
    return np.array([float(f"{v:.13g}") for v in values]) if kind == "number" else values.round()
