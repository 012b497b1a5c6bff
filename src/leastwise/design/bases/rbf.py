"""Gaussian radial basis functions: bumps around centres, in any number of inputs."""

import warnings
from itertools import product
from typing import Self

import numpy as np

from leastwise import limits
from leastwise.design.arguments import Arguments
from leastwise.design.bases.basis import Basis, BasisInput
from leastwise.numeric import Matrix, Vector

_CLUSTERED_ROWS = 5_000


class Rbf(Basis, frozen=True):
    """exp(-Σ (x - centre)² / (2 width²)), with a width for each input."""

    usage = 'rbf(x, 8), rbf(a, b, 20, centers="kmeans") or rbf(x, centers=[1, 2, 3], width=0.5)'
    size_name = "k"
    settings = ("centers", "width")

    centers: tuple[tuple[float, ...], ...]
    widths: tuple[float, ...]

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        spreads = np.array([x.deviation for x in inputs])
        if not spreads.all():
            arguments.fail("its inputs must vary")
        centers = _centers(arguments, inputs, spreads)
        width = arguments.number("width")
        if width is not None and width <= 0:
            arguments.fail("its width must be above 0")
        widths = spreads * _spacing(centers / spreads) if width is None else [width] * len(inputs)
        return cls(arguments.inputs, tuple(map(tuple, centers.tolist())), tuple(map(float, widths)))

    def names(self, labels: list[str]) -> list[str]:
        return [f"rbf({', '.join(labels)})[{j}]" for j in range(1, len(self.centers) + 1)]

    def evaluate(self, values: list[Vector]) -> Matrix:
        exponents = np.zeros((len(self.centers), len(values[0])))
        for x, centers, width in zip(values, np.array(self.centers).T, self.widths, strict=True):
            # Far enough out a bump is 0; squaring more than that could overflow.
            reach = np.minimum(np.abs(x - centers[:, None]), 40 * width) / width
            exponents -= reach * reach / 2
        # Denormal numbers would slow every product down.
        bumps: Matrix = np.where(exponents > -300, np.exp(exponents), 0).T
        return bumps


def _centers(arguments: Arguments, inputs: list[BasisInput], spreads: Vector) -> Matrix:
    method = arguments.word("centers")
    if method is None and arguments.has("centers"):
        given = arguments.points("centers", len(inputs))
        if not given or (arguments.has("k") and arguments.size() != len(given)):
            arguments.fail("give either a number of centres or a list of them")
        return np.array(given)
    k = arguments.size()
    match method or ("grid" if len(inputs) == 1 else "kmeans"):
        case "grid":
            limits.BASIS_SIZE.check(k ** len(inputs), arguments.text)
            steps = np.linspace(0, 1, k) if k > 1 else np.array([0.5])
            return np.array(list(product(*(x.low + steps * (x.high - x.low) for x in inputs))))
        case "kmeans":
            lows = np.array([x.low for x in inputs])
            # Sorted, the points are in an order that no change of unit alters.
            points = np.unique(np.column_stack([x.sample for x in inputs]), axis=0)
            if k > len(points):
                arguments.fail(f"there are only {len(points):,} different rows to centre on")
            points = (points[:: max(1, len(points) // max(_CLUSTERED_ROWS, k))] - lows) / spreads
            return np.asarray(np.unique(_k_means(points, k), axis=0) * spreads + lows)
    arguments.fail('its centers must be a list, "grid" or "kmeans"')


def _k_means(points: Matrix, k: int) -> Matrix:
    from scipy.cluster.vq import kmeans2

    # On a grid many points are equally near two centres, and rounding would decide.
    rounded = np.round(points, 7)
    start = rounded[np.random.default_rng(0).choice(len(points), k, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # a centre with no points just stays
        centers: Matrix = kmeans2(rounded, start, iter=30, minit="matrix")[0]
    return centers


def _spacing(centers: Matrix) -> float:
    """The mean distance from a centre to the nearest other: neighbours then overlap smoothly."""
    from scipy.spatial import KDTree

    distinct = np.unique(centers, axis=0)
    if len(distinct) == 1:
        return 1.0
    return float(np.mean(KDTree(distinct).query(distinct, k=[2])[0]))
