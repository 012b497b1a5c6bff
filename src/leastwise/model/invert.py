"""Calibration: the inputs that give an output, and how far the model's band lets them stray."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real

import msgspec
import numpy as np

from leastwise.data.block import Kind
from leastwise.design.categorical import spell
from leastwise.errors import FitError, OptionError
from leastwise.model.crossings import bisect, roots, with_turns
from leastwise.model.curve import Curve
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector


class Crossing(msgspec.Struct, frozen=True):
    """An end is infinite if it is unbounded, and NaN if the model has no band."""

    x: float
    lower: float
    upper: float


class Inverted(msgspec.Struct, frozen=True):
    input: str
    kind: Kind
    range: tuple[float, float]
    output: str
    y: float
    at: dict[str, str]
    level: float
    solutions: list[Crossing]
    notes: tuple[Note, ...]


def invert(fitted: Fitted, y: float, at: Mapping[str, object], level: float | None) -> Inverted:
    output = _output(fitted, y)
    y, level = float(y), fitted.settings.level if level is None else level
    curve = Curve(fitted, at, level)

    def miss(x: Vector) -> Vector:
        return curve.estimate(x) - y

    grid = with_turns(miss, curve.grid())
    heights = curve.estimate(grid)
    heights = heights[~np.isnan(heights)]
    if not len(heights):
        raise FitError(f"the model is undefined for every {curve.name} in its range.\nChange --at.")
    size = abs(y) if fitted.gives_probabilities else abs(y) + float(np.median(np.abs(heights)))
    found, flat = roots(miss, grid, 2e-15 * size)
    ends = _intervals(curve, y, grid, found)
    solutions = [Crossing(*values) for values in np.vstack([found, ends]).T.tolist()]
    notes = [
        *_notes_on_solutions(curve, f"{output} = {y:.15g}", found, flat, heights),
        *_notes_on_intervals(fitted, curve, ends),
        *_notes_on_near_misses(curve, y, grid, ends),
    ]
    fixed = {name: str(value) for name, value in curve.at.items()}
    span = (curve.low, curve.high)
    return Inverted(curve.name, curve.kind, span, output, y, fixed, level, solutions, tuple(notes))


def _output(fitted: Fitted, y: object) -> str:
    """What `y` is a value of."""
    if not (isinstance(y, Real) and math.isfinite(y)):
        raise OptionError(f"y cannot be {y!r}.\nGive one finite number.")
    classes, outputs = fitted.design.classes, fitted.outputs
    if len(outputs) > 1:
        raise FitError(
            f"invert needs one output, but the model has {listing(fitted.design.output_names)}.\n"
            "Fit one response, or a logistic model of two classes."
        )
    if classes is None:
        return outputs[0]
    if not 0 < float(y) < 1:
        raise FitError(
            f'y is the probability of "{outputs[0]}", so it cannot be {y}.\n'
            "Give a fraction between 0 and 1, such as 0.5."
        )
    return f"P({classes.name} = {outputs[0]})"


def _intervals(curve: Curve, y: float, grid: Vector, found: Vector) -> Matrix:
    """Around each solution, the stretch over which the band holds y: lower ends, then upper."""
    if not len(found) or np.isnan(curve.band(found)).any():
        return np.full((2, len(found)), np.nan)

    def excess(x: Vector) -> Vector:
        lower, upper = curve.band(x)
        outside = np.maximum(lower - y, y - upper)
        return np.where(curve.undefined(x), np.inf, np.where(np.isfinite(outside), outside, np.nan))

    # The band goes on beyond the fitted range, and only following it shows whether it closes.
    span = curve.high - curve.low or 1.0
    far = np.concatenate([np.geomspace(1e-6, 1e12, 2048), np.geomspace(1e12, 1e300, 256)])
    with np.errstate(over="ignore"):
        beyond = [grid - span, grid + span, curve.low - span * far, curve.high + span * far]
    points = np.unique(np.concatenate([grid, *beyond]))
    points = with_turns(excess, points[np.abs(points) < 1e300])
    points = np.union1d(points, found)
    outside = np.flatnonzero((excess(points) > 0) & ~np.isin(points, found))
    after = np.searchsorted(points[outside], found)
    ends = np.array([[-np.inf], [np.inf]]).repeat(len(found), axis=1)
    for side, nearest, inward in ((0, after - 1, 1), (1, after, -1)):
        closed = (nearest >= 0) & (nearest < len(outside))
        first = outside[nearest[closed]]
        edge, _ = bisect(lambda x: excess(x) <= 0, points[first + inward], points[first])
        # An interval that runs to the edge of a logarithm's domain ends at 0, not at 5e-324.
        ends[side, closed] = np.where(np.abs(edge) < 1e-307, 0, edge)
    return ends


def _notes_on_solutions(
    curve: Curve, target: str, found: Vector, flat: bool, heights: Vector
) -> Iterator[Note]:
    name = curve.name
    if not len(found):
        message = (
            f"No {name} in the fitted range gives {target}. Over that range the model's values "
            f"lie between {heights.min():.6g} and {heights.max():.6g}."
        )
        yield Note("no-solution", message, (name,))
    elif flat or len(found) > 1:
        which = "The curve is flat there: many" if flat else f"{len(found):,}"
        message = f"{which} values of {name} give {target}, so the answer is not unique."
        yield Note("not-unique", message, (name,))
    if len(found) and curve.extrapolates(found):
        message = "With these fixed inputs, the answer lies beyond what the model was trained on."
        yield Note("extrapolation", message, tuple(curve.at))


def _notes_on_intervals(fitted: Fitted, curve: Curve, ends: Matrix) -> Iterator[Note]:
    name, weights = curve.name, fitted.settings.weights
    if np.isnan(ends).any():
        message = "The model has no standard errors, so there is no interval; its notes say why."
        yield Note("no-interval", message)
        return
    if np.isinf(ends).any():
        message = (
            f"The interval is unbounded: the curve is too flat, for its uncertainty, to pin {name} "
            "down. Fit more rows, or a wider range."
        )
        yield Note("unbounded", message, (name,))
    elif ((ends < curve.low) | (ends > curve.high)).any():
        message = f"The interval reaches beyond the fitted range of {name}, where no row checks it."
        yield Note("beyond-range", message, (name,))
    if ends.size and weights and weights not in (name, *curve.at) and not fitted.design.classes:
        message = (
            "The interval is for a reading of weight 1, and may be far too narrow or too wide for "
            f"this one. Give its weight with --at {weights}=W."
        )
        yield Note("unit-weights", message, (weights,))


def _notes_on_near_misses(curve: Curve, y: float, grid: Vector, ends: Matrix) -> Iterator[Note]:
    """A turn of the curve that stops just short of y could have given the reading too."""
    lower, upper = curve.band(grid)
    covered = np.searchsorted(ends[0], grid, "right") > np.searchsorted(ends[1], grid, "left")
    others = grid[(lower < y) & (y < upper) & ~covered]
    if len(others):
        near = others[np.argmin(np.abs(curve.estimate(others) - y))]
        where = f"{near:.6g}" if curve.kind == "number" else spell(round(near), curve.kind)
        message = (
            f"Near {curve.name} = {where} the curve does not reach {y:.15g}, but its band does, "
            "so the reading could have come from there."
        )
        yield Note("near-miss", message, (curve.name,))
