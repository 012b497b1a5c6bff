"""What --increasing and --decreasing ask of the coefficients: signs, and linear inequalities.

Along an input, the linear predictor is a sum of shapes: lines and curves, each perhaps for one
level or one knot of another input. On every stretch between knots a shape is a cubic, which rises
if its four Bernstein coefficients do. The inequalities ask that of the sum, at every such level.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from leastwise.design.bases.smooth import Smooth
from leastwise.design.bases.spline import Spline
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.terms import Term
from leastwise.design.usage import numeric_inputs
from leastwise.errors import FormulaError
from leastwise.formula.parse import names_in, parse_expression
from leastwise.formula.syntax import Call, Chain, Name, Negative, Node, Number
from leastwise.numeric import Indices, Matrix, Vector

EVERY_NUMBER = "."
_RISING = ("I", "log", "log2", "log10", "log1p", "sqrt", "exp")
# The direction of x ∘ number, and of number ∘ x.
_WITH_NUMBER = {"+": (1, 1), "-": (1, -1), "*": (1, 1), "/": (1, 0)}
_WITH_NUMBER |= {">": (1, -1), ">=": (1, -1), "<": (-1, 1), "<=": (-1, 1)}
_THIRDS = np.arange(4) / 3
# From a cubic's values at the thirds of a stretch to the steps of its Bernstein coefficients.
_TO_STEPS = np.diff(
    np.linalg.inv(
        [[(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3] for t in _THIRDS]
    ),
    axis=0,
)
_ROUNDING, _FLAT = 1e-11, 1e-14


@dataclass(frozen=True, slots=True, eq=False)
class _Shape:
    """A line or a curve in one expression. Any row has one of its copies, or a mean of them."""

    curve: Smooth | Spline | None  # None for a line
    columns: Indices  # by copy; -1 in one that stands for no effect
    scale: float = 1.0  # of a line's column


@dataclass(frozen=True, slots=True, eq=False)
class _Rise:
    """Shapes whose sum must rise, each with the steps that its columns make."""

    shapes: list[tuple[Matrix, Indices]]

    def broken(self, coef: Vector) -> Iterator[Vector]:
        """The normal of the worst inequality for each step that falls. `coef` ends in a 0."""
        steps = [matrix @ coef[columns].T for matrix, columns in self.shapes]
        worst = [each.argmin(axis=1) for each in steps]
        size = sum(np.abs(m) @ np.abs(coef[columns]).max(axis=0) for m, columns in self.shapes)
        for k in np.flatnonzero(sum(each.min(axis=1) for each in steps) < -_ROUNDING * size):
            normal = np.zeros(len(coef))
            for (matrix, columns), copy in zip(self.shapes, worst, strict=True):
                normal[columns[copy[k]]] += matrix[k]
            yield normal[:-1]


class Monotone:
    """The constraints on a design's coefficients. It is false if there are none."""

    def __init__(self, directions: Mapping[str, int], design: Design) -> None:
        """`directions` holds 1 or -1 by input. FormulaError if a term cannot obey."""
        self.signs: Vector = np.zeros(len(design.columns))
        self._rises: list[_Rise] = []
        found: dict[tuple[str, int], list[_Shape]] = {}
        for name, direction in _named(design, directions).items():
            for text, shape in _shapes(design, name):
                sign = direction * _direction(parse_expression(text))
                found.setdefault((text, sign), []).append(shape)
        for (_, sign), shapes in found.items():
            self._add(sign, shapes)

    def __bool__(self) -> bool:
        return self.has_inequalities or bool(self.signs.any())

    @property
    def has_inequalities(self) -> bool:
        return bool(self._rises)

    @property
    def curved_columns(self) -> set[int]:
        """The columns that take part in inequalities."""
        shapes = (columns for rise in self._rises for _, columns in rise.shapes)
        return {column for columns in shapes for column in columns.ravel().tolist()}

    def violations(self, coef: Vector) -> Matrix:
        """As columns, the normals a of the inequalities a·coef ≥ 0 that are broken most."""
        padded = np.append(coef, 0)
        normals = [normal for rise in self._rises for normal in rise.broken(padded)]
        return np.reshape(normals, (-1, len(coef))).T

    def _add(self, sign: int, shapes: list[_Shape]) -> None:
        curves = [shape.curve for shape in shapes if shape.curve is not None]
        if len(shapes) == 1 and not curves:
            self.signs[shapes[0].columns[shapes[0].columns >= 0]] = sign
            return
        knots = np.unique(
            np.hstack([np.ravel(curve.knots) for curve in curves] or [np.arange(2.0)])
        )
        # Beyond its knots a curve is straight, so one more stretch at each end stands for it all.
        ends = np.r_[2 * knots[0] - knots[1], knots, 2 * knots[-1] - knots[-2]]
        points: Vector = np.linspace(ends[:-1], ends[1:], len(_THIRDS), axis=1).ravel()
        # Straight pieces make one step on a stretch.
        is_straight = all(isinstance(curve, Smooth) and curve.ranked for curve in curves)
        to_steps = _TO_STEPS.sum(axis=0, keepdims=True) if is_straight else _TO_STEPS
        found = []
        for shape in shapes:
            if shape.curve is None:
                heights: Matrix = points[:, None] * shape.scale
            else:
                heights = shape.curve.evaluate([points])
            heights = heights.reshape(-1, len(_THIRDS), heights.shape[1])
            rises = heights - heights[:, :1]
            # Where a curve is flat, its rounding would pass for an inequality and pin it.
            rises[np.abs(rises) < _FLAT * np.abs(heights).max(axis=(1, 2), keepdims=True)] = 0
            steps = (to_steps @ rises).reshape(-1, heights.shape[2])
            found.append((sign * steps, shape.columns))
        self._rises.append(_Rise(found))


def _named(design: Design, directions: Mapping[str, int]) -> dict[str, int]:
    """With "." replaced by the inputs that are used as numbers."""
    named = {name: sign for name, sign in directions.items() if name != EVERY_NUMBER}
    if EVERY_NUMBER not in directions:
        return named
    numbers = sorted(design.inputs() - design.inputs_without_range())
    return dict.fromkeys(numbers, directions[EVERY_NUMBER]) | named


def _shapes(design: Design, name: str) -> Iterator[tuple[str, _Shape]]:
    """The shapes that change with an input, each with the expression that it is in."""
    for text in (text for text in design.offsets if _reads(text, name)):
        _refuse(f"offset({text})", name)
    if name in design.inputs_without_range():
        raise FormulaError(
            f"{name} is used as levels, and the prediction can be held to rise or fall only with a "
            f"number.\nGive {name} as numbers and write it by itself, or leave it free."
        )
    for term in design.terms:
        # Random slopes are normal, so they take either sign in some levels.
        slopes = design.effects_of(term).columns if term.effects else ()
        if any(name in numeric_inputs(design, column) for column in slopes):
            _refuse(term.name, name)
        if term.size and any(_reads(text, name) for text in term.factors):
            text, shape = _shape_of(design, term, name) or _refuse(term.name, name)
            if not _direction(parse_expression(text)):
                _refuse(term.name, name)
            yield text, shape


def _shape_of(design: Design, term: Term, name: str) -> tuple[str, _Shape] | None:
    """A term's expression in an input, and its shape; None unless all else in it is levels."""
    first, columns = design.columns[term.start], np.arange(term.start, term.stop)
    pieces = {number: design.pieces[number] for number, _ in first.parts}
    bases = {number: p for number, p in pieces.items() if not isinstance(p, Category)}
    categories = [p for p in pieces.values() if isinstance(p, Category)]
    if len(bases) + len(first.powers) != 1 or any(_reads(c.expression, name) for c in categories):
        return None
    curve: Smooth | Spline | None
    shape: tuple[int, ...]
    if first.powers:
        if {k for column in design.columns[term.columns] for _, k in column.powers} != {1}:
            return None
        variable = design.variables[first.powers[0][0]]
        text, curve, scale, copies = variable.expression, None, variable.scale, columns[:, None]
    else:
        ((number, basis),) = bases.items()
        axes = [k for k, text in enumerate(basis.inputs) if _reads(text, name)]
        if isinstance(basis, Spline):
            curve, shape = basis, (len(basis.knots) - 1,)
        # A cubic surface goes on straight beyond the other input's range, and there may turn over.
        elif (
            isinstance(basis, Smooth) and len(axes) == 1 and (basis.ranked or not basis.inputs[1:])
        ):
            curve, shape = Smooth(("",), (basis.knots[axes[0]],), basis.ranked), basis.shape
        else:
            return None
        order = np.argsort(
            [dict(c.parts)[number] for c in design.columns[term.columns]], kind="stable"
        )
        table = np.moveaxis(columns[order].reshape(*shape, -1), axes[0], -1)
        text, scale, copies = basis.inputs[axes[0]], 1.0, table.reshape(-1, shape[axes[0]])
    if categories:
        # A reference level, or a new one, may have none.
        copies = np.pad(copies, ((0, 1), (0, 0)), constant_values=-1)
    return text, _Shape(curve, copies, scale)


def _reads(text: str, name: str) -> bool:
    return not text.startswith("missing(") and name in names_in(text)


def _direction(node: Node) -> int:
    """1 if an expression of one column never falls with it, -1 if it never rises, and else 0."""
    match node:
        case Name():
            return 1
        case Negative(inner):
            return -_direction(inner)
        case Call(function, (inner,)) if function in _RISING:
            return _direction(inner)
        case Chain((operator,), (inner, Number(value))) if value > 0 or operator not in "*/":
            return _direction(inner) * _WITH_NUMBER.get(operator, (0, 0))[0]
        case Chain((operator,), (Number(value), inner)) if value > 0 or operator != "*":
            return _direction(inner) * _WITH_NUMBER.get(operator, (0, 0))[1]
    return 0


def _refuse(term: str, name: str) -> NoReturn:
    raise FormulaError(
        f"{term} cannot be held to rise or fall with {name}.\nWrite {name} by itself, in log(), "
        f"in smooth() or in a product with a category; or leave {name} free."
    )
