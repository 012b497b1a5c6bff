"""Prediction intervals from past errors: how large a row's error is, and what shape it has."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import msgspec
import numpy as np

from leastwise.design.bases.smooth import Smooth, knots_along_ranks
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.formula.syntax import quote
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value
from leastwise.penalties.smoothness import roughness

# A spread that varies is known in any one place from about this share of the rows.
LOCAL_SHARE = 1 / 3
_KNOTS, _MOST_LEVELS = 8, 20
_MOST_TRIED, _MOST_PIECES = 40, 6
_STEPS, _FIRST_STRENGTH = 10, 10.0
# As multiples of a row's usual error: no one error counts for more, or for less than a share of it.
_LARGEST_SCORE, _LEAST_SIZE = 6.0, 1e-3
_MOST_QUANTILES = 61
# Where drift doubles the variance, as multiples of the longest distance that was validated.
_REACHES, _POWERS = np.geomspace(0.01, 4, 27), (1.0, 2.0)


class Drift(msgspec.Struct, frozen=True):
    """Past the last training row, errors grow by the factor √(1 + (distance / reach)^power)."""

    column: str
    last: float
    reach: float
    power: float
    df: int  # one less than the forecasts that this is known from
    lasting: float  # the share of the squared error that all the rows of one forecast share
    relative: bool  # whether errors are in proportion to the prediction

    def factors(self, rows: Rows, predictions: Vector, level: float) -> Vector:
        """What lasts or grows is known from few forecasts, so it counts as in a t interval."""
        widening = critical_value(level, self.df) / critical_value(level, None)
        growth = (time_past(rows, self.column, self.last) / self.reach) ** self.power
        factors: Vector = np.sqrt(1 - self.lasting + widening**2 * (self.lasting + growth))
        return factors * np.abs(predictions) if self.relative else factors


class Spread(msgspec.Struct, frozen=True, omit_defaults=True):
    """A row's error is its size times a draw from one distribution, which `quantiles` describes.

    The size's logarithm is `level` plus an effect of each piece. A smooth of no input is one of
    the prediction.
    """

    level: float
    pieces: tuple[Smooth | Category, ...]
    heights: tuple[float, ...]
    probabilities: tuple[float, ...]
    quantiles: tuple[float, ...]
    drift: Drift | None = None

    @property
    def is_whole(self) -> bool:
        """Whether its parts fit each other."""
        sizes = (
            len(p.levels) if isinstance(p, Category) else math.prod(p.shape) for p in self.pieces
        )
        return (
            sum(sizes) == len(self.heights) and len(self.probabilities) == len(self.quantiles) > 1
        )

    def sizes(self, rows: Rows, predictions: Vector) -> Vector:
        """Of the error of each row, at the weight 1."""
        effects = piece_columns(self.pieces, rows, predictions) @ np.array(self.heights)
        return np.asarray(np.exp(self.level + effects))

    def standardised(self, rows: Rows, predictions: Vector, errors: Vector) -> "Spread":
        """The same bounds, from sizes that are the standard deviations of these errors."""
        squares = np.square(errors / self.sizes(rows, predictions))
        unit = math.sqrt((squares * (1 if rows.precisions is None else rows.precisions)).mean())
        quantiles = tuple(quantile / unit for quantile in self.quantiles)
        return msgspec.structs.replace(self, level=self.level + math.log(unit), quantiles=quantiles)

    def bounds(self, predictions: Vector, sizes: Vector, level: float) -> Matrix:
        """The lower and the upper end for rows whose errors have these sizes."""
        ends = [self._quantile(p) for p in ((1 - level) / 2, (1 + level) / 2)]
        bounds: Matrix = predictions + np.outer(ends, sizes)
        return bounds

    def _quantile(self, probability: float) -> float:
        """Beyond the most extreme error that was seen, the tail is taken to be exponential."""
        known = min(max(probability, self.probabilities[0]), self.probabilities[-1])
        middle, value = np.interp([0.5, known], self.probabilities, self.quantiles).tolist()
        if known == probability:
            return float(value)
        stretch = math.log(min(probability, 1 - probability)) / math.log(min(known, 1 - known))
        return float(middle + (value - middle) * stretch)


def time_past(rows: Rows, clock: str, last: float) -> Vector:
    """How far each row lies past the last training row. Made-up rows without a clock do not."""
    if clock not in rows.block.numbers:
        return np.zeros(rows.size)
    return np.asarray(np.maximum(rows.block.numbers[clock][rows.positions] - last, 0))


def piece_columns(pieces: Sequence[Smooth | Category], rows: Rows, predictions: Vector) -> Matrix:
    """The columns of all the pieces. A new level has none."""
    columns: list[Matrix] = [np.empty((rows.size, 0))]
    for piece in pieces:
        if isinstance(piece, Category):
            columns.append(
                np.equal.outer(piece.codes(rows), range(len(piece.levels))).astype(float)
            )
        else:
            columns.append(piece.evaluate([*map(rows.values, piece.inputs)] or [predictions]))
    return np.hstack(columns)


def spread_of(design: Design, rows: Rows, predictions: Vector, errors: Vector) -> Spread:
    """For rows that are like each other: the size may follow the prediction and a few inputs."""
    errors, typical = _weighted(rows, errors)
    sizes = np.maximum(np.abs(errors) / typical, _LEAST_SIZE)
    offered = list(_pieces(design, rows, predictions))
    tried = {piece: piece_columns([piece], rows, predictions) for piece in offered[:_MOST_TRIED]}
    pieces = sorted(tried, key=lambda piece: -_contrast(tried[piece], sizes))[:_MOST_PIECES]
    roots = [_prior_root(piece, tried[piece]) for piece in pieces]
    blocks = [
        np.ones((rows.size, 1)),
        *(tried[p] @ root for p, root in zip(pieces, roots, strict=True)),
    ]
    coef, left_out = _fit_sizes(blocks, sizes)
    heights = [h for root, own in zip(roots, coef[1:], strict=True) for h in (root @ own).tolist()]
    level = float(coef[0][0] + np.log(typical))
    return Spread(level, tuple(pieces), tuple(heights), *_quantiles(errors / typical / left_out))


def forecast_spread(
    rows: Rows, predictions: Vector, errors: Vector, time: str, origins: Vector, last: float
) -> Spread:
    """For forecasts from these `origins`: the size grows with the distance past the origin."""
    errors, typical = _weighted(rows, errors)
    distances = rows.column(time) - origins
    scales = [np.ones(rows.size), *([predictions] if predictions.min() > 0 else [])]

    def sizes_under(choice: tuple[int, float, float]) -> Vector:
        scale, reach, power = choice
        sizes: Vector = scales[scale] * np.sqrt(1 + (distances / reach) ** power)
        return sizes

    def misfit(choice: tuple[int, float, float]) -> float:
        sizes = sizes_under(choice)
        mean_size = np.maximum(np.abs(errors) / typical, _LEAST_SIZE) @ (1 / sizes) / len(sizes)
        return float(np.log(mean_size) + np.log(sizes).mean())

    reaches = (_REACHES * distances.max()).tolist()
    best = min(product(range(len(scales)), reaches, _POWERS), key=misfit)
    shapes = errors / typical / sizes_under(best)
    forecast = np.unique(origins, return_inverse=True)[1]
    counts, squares = np.bincount(forecast), np.square(shapes) + _LEAST_SIZE**4
    lasting = float((np.square(np.bincount(forecast, shapes)) / counts).sum() / squares.sum())
    # Errors often grow as a model is asked to span more time, so the last forecast is a floor.
    recent = max(float(squares[forecast == len(counts) - 1].mean() / squares.mean()), 1) ** 0.5
    drift = Drift(time, last, best[1], best[2], max(len(counts) - 1, 1), lasting, best[0] == 1)
    # A few forecasts tend to err to one side, which says little about the next.
    both_sides = _quantiles(np.append(shapes, -shapes))
    return Spread(float(np.log(typical * recent)), (), (), *both_sides, drift)


def _weighted(rows: Rows, errors: Vector) -> tuple[Vector, float]:
    """As those of rows of weight 1, and their mean size."""
    if rows.precisions is not None:
        errors = errors * np.sqrt(rows.precisions)
    return errors, max(float(np.abs(errors).mean()), np.finfo(float).tiny)


def _pieces(design: Design, rows: Rows, predictions: Vector) -> Iterator[Smooth | Category]:
    numbers = sorted((design.inputs() - design.inputs_without_range()) & rows.slots.keys())
    curves = {(): predictions} | {(quote(n),): rows.column(n) for n in numbers[:_MOST_TRIED]}
    # Without inputs, predictions differ only by the fold that they come from.
    for inputs, values in curves.items() if numbers or design.categories else ():
        if len(knots := knots_along_ranks(values, np.ones(len(values)), _KNOTS)) > 1:
            yield Smooth(inputs, (knots,), True)
    small = (c for c in design.categories if 1 < len(c.levels) <= _MOST_LEVELS and not c.margins)
    yield from {category.expression: category for category in small}.values()


def _contrast(columns: Matrix, sizes: Vector) -> float:
    """How much the errors' size differs between the columns' rows, beyond chance."""
    scores = np.minimum(sizes, _LARGEST_SCORE)
    scores = (scores - scores.mean()) / (scores.std() or 1)
    explained = np.square(scores @ columns) / np.maximum(np.square(columns).sum(axis=0), 1)
    return float(explained.sum() - columns.shape[1])


def _prior_root(piece: Smooth | Category, columns: Matrix) -> Matrix:
    """Times standard normal coordinates, it gives heights whose effect has a variance of 1."""
    root = np.eye(columns.shape[1])
    if isinstance(piece, Smooth):
        basis, weights = roughness(piece)
        root = basis[:, 1:] / np.sqrt(weights[0, 1:])
    root = root - columns.mean(axis=0) @ root
    deviation = float(np.linalg.norm(columns @ root)) / len(columns) ** 0.5
    scaled: Matrix = root / (deviation or 1)
    return scaled


def _fit_sizes(blocks: Sequence[Matrix], sizes: Vector) -> tuple[list[Vector], Vector]:
    """A penalised Gamma fit by block, and each row's size as a fit without that row would give it.

    Under the log link the Gamma's weights are all 1, so one small Gram matrix serves every step.
    """
    x, widths = np.hstack(blocks), [block.shape[1] for block in blocks]
    gram, owner = x.T @ x, np.repeat(np.arange(len(blocks)), widths)
    strengths, eta = np.full(len(blocks), _FIRST_STRENGTH), np.zeros(len(x))
    for _ in range(_STEPS):
        strengths[0] = 0
        scores = np.minimum(sizes / np.exp(eta), _LARGEST_SCORE) - 1
        inverse = np.linalg.inv(gram + np.diag(strengths[owner]))
        coef = inverse @ ((eta + scores) @ x)
        eta, free = x @ coef, np.bincount(owner, 1 - strengths[owner] * inverse.diagonal())
        spent = np.bincount(owner, np.square(coef)) / max(float(scores.var()), _LEAST_SIZE)
        strengths = np.maximum(free, _LEAST_SIZE) / (spent + _LEAST_SIZE**3)
    leverage = np.minimum(((x @ inverse) * x).sum(axis=1), 0.5)
    scores = np.minimum(sizes / np.exp(eta), _LARGEST_SCORE) - 1
    return np.split(coef, np.cumsum(widths)[:-1]), np.exp(eta - scores * leverage / (1 - leverage))


def _quantiles(shapes: Vector) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Probabilities that crowd toward the tails, and their quantiles.

    A new error falls below the k-th of n with the chance k / (n + 1).
    """
    n = len(shapes)
    odds = np.geomspace(1 / n, n, _MOST_QUANTILES)
    ranks = np.unique(np.round((n + 1) * odds / (1 + odds)).astype(np.intp))
    return tuple((ranks / (n + 1)).tolist()), tuple(np.sort(shapes)[ranks - 1].tolist())
