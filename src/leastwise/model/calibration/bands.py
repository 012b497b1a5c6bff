"""Where a curve meets each of many readings, and how far its band lets that point stray."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from leastwise.design.categorical import spell
from leastwise.errors import FitError
from leastwise.model.calibration.crossings import bisect, roots, with_turns
from leastwise.model.calibration.curve import Curve
from leastwise.model.fitted import Fitted
from leastwise.notes import Note
from leastwise.numeric import Mask, Matrix, Vector

# For one reading: each solution with its lower and its upper end, and the notes.
Answer = tuple[list[list[float]], list[Note]]


class Calibration:
    """The curve is traced once, and all the readings are narrowed down together."""

    def __init__(self, fitted: Fitted, curve: Curve, output: str) -> None:
        self._fitted, self._curve, self._output = fitted, curve, output
        self._grid = with_turns(curve.estimate, curve.grid())
        self._heights, self._band = curve.estimate(self._grid), curve.band(self._grid)
        if np.isnan(self._heights).all():
            raise FitError(
                f"the model is undefined for every {curve.name} in its range.\nChange --at."
            )

    def solve(self, ys: Vector) -> Iterator[Answer]:
        """The answer for each reading."""
        typical = 0 if self._fitted.gives_probabilities else np.nanmedian(np.abs(self._heights))
        each = roots(self._curve.estimate, self._grid, ys, 2e-15 * (np.abs(ys) + typical))
        found = np.concatenate([own for own, _ in each])
        starts = np.cumsum([0, *(len(own) for own, _ in each)])
        ends = self._intervals([own for own, _ in each], ys)
        beyond = self._curve.extrapolates(found)
        for y, (own, flat), start, stop in zip(ys.tolist(), each, starts, starts[1:], strict=False):
            notes = [
                *self._notes_on_solutions(y, own, flat, beyond[start:stop]),
                *_notes_on_intervals(self._fitted, self._curve, ends[:, start:stop]),
                *self._notes_on_near_misses(y, ends[:, start:stop]),
            ]
            yield np.vstack([own, ends[:, start:stop]]).T.tolist(), notes

    def _intervals(self, each: list[Vector], ys: Vector) -> Matrix:
        """Around each solution, the stretch over which the band holds y: lower ends, then upper."""
        curve, found = self._curve, np.concatenate(each)
        if not len(found) or not curve.has_band:
            return np.full((2, len(found)), np.nan)
        points = self._band_points()
        lower, upper = self._edges(points)
        # By side and solution: the nearest point at which the band has left y, or one past the end.
        nearest = []
        for y, own in zip(ys.tolist(), each, strict=True):
            outside = np.flatnonzero((lower > y) | (upper < y))
            below, above = (np.searchsorted(points[outside], own, s) for s in ("left", "right"))
            padded = np.concatenate([[-1], outside, [len(points)]])
            nearest.append(np.array([padded[below], padded[above + 1]]))
        targets = ys.repeat([len(own) for own in each])
        ends = np.array([[-np.inf], [np.inf]]).repeat(len(found), axis=1)
        for end, first, inward, nearer in zip(
            ends, np.hstack(nearest), (1, -1), (np.minimum, np.maximum), strict=True
        ):
            closed = (first >= 0) & (first < len(points))
            inside = nearer(points.take(first[closed] + inward, mode="clip"), found[closed])
            edge, _ = bisect(partial(self._holds, targets[closed]), inside, points[first[closed]])
            # An interval that runs to the edge of a logarithm's domain ends at 0, not at 5e-324.
            end[closed] = np.where(np.abs(edge) < 1e-307, 0, edge)
        return np.where(np.isnan(curve.band(found)).any(axis=0), np.nan, ends)

    def _band_points(self) -> Vector:
        """The band goes on beyond the fitted range, and only following it shows if it closes."""
        curve, grid = self._curve, self._grid
        span = curve.high - curve.low or 1.0
        far = np.concatenate([np.geomspace(1e-6, 1e12, 2048), np.geomspace(1e12, 1e300, 256)])
        with np.errstate(over="ignore"):
            beyond = [grid - span, grid + span, curve.low - span * far, curve.high + span * far]
        points = np.unique(np.concatenate([grid, *beyond]))
        points = points[np.abs(points) < 1e300]
        return np.union1d(
            with_turns(lambda x: self._edges(x)[0], points),
            with_turns(lambda x: self._edges(x)[1], points),
        )

    def _edges(self, x: Vector) -> Matrix:
        """The band. It is empty outside a transform's domain, and NaN where it overflows."""
        band = self._curve.band(x)
        band = np.where(np.isfinite(band), band, np.nan)
        return np.where(self._curve.undefined(x), [[np.inf], [-np.inf]], band)

    def _holds(self, ys: Vector, x: Vector) -> Mask:
        lower, upper = self._edges(x)
        return np.asarray(~((lower > ys) | (upper < ys)))

    def _notes_on_solutions(
        self, y: float, found: Vector, flat: bool, beyond: Mask
    ) -> Iterator[Note]:
        name, target = self._curve.name, f"{self._output} = {y:.15g}"
        if not len(found):
            message = (
                f"No {name} in the fitted range gives {target}. Over that range the model's values "
                f"lie between {np.nanmin(self._heights):.6g} and {np.nanmax(self._heights):.6g}."
            )
            yield Note("no-solution", message, (name,))
        elif flat or len(found) > 1:
            which = "The curve is flat there: many" if flat else f"{len(found):,}"
            message = f"{which} values of {name} give {target}, so the answer is not unique."
            yield Note("not-unique", message, (name,))
        if beyond.any():
            message = (
                "With these fixed inputs, the answer lies beyond what the model was trained on."
            )
            yield Note("extrapolation", message, tuple(self._curve.at))

    def _notes_on_near_misses(self, y: float, ends: Matrix) -> Iterator[Note]:
        """A turn of the curve that stops just short of y could have given the reading too."""
        curve, (lower, upper) = self._curve, self._band
        held = np.flatnonzero((lower < y) & (y < upper))
        x = self._grid[held]
        others = held[np.searchsorted(ends[0], x, "right") <= np.searchsorted(ends[1], x, "left")]
        if len(others):
            near = self._grid[others[np.argmin(np.abs(self._heights[others] - y))]]
            where = f"{near:.6g}" if curve.kind == "number" else spell(round(near), curve.kind)
            message = (
                f"Near {curve.name} = {where} the curve does not reach {y:.15g}, but its band "
                "does, so the reading could have come from there."
            )
            yield Note("near-miss", message, (curve.name,))


def _notes_on_intervals(fitted: Fitted, curve: Curve, ends: Matrix) -> Iterator[Note]:
    name, weights = curve.name, fitted.settings.weights
    if np.isnan(ends).any():
        message = "The model has no standard errors, so there is no interval; its notes say why."
        if curve.lacks_weight:
            message = (
                f"The interval depends on the reading's weight. Give it with --at {weights}=W."
            )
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
