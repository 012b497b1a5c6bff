"""Points to start a curve from. Its linear parameters need none."""

import numpy as np

from leastwise.formula.curves import Curve
from leastwise.formula.syntax import Call
from leastwise.numeric import Matrix, Vector
from leastwise.summary.batches import Batch

_SCATTERED, _SEED = 48, 0
# The spread of the first and the last about the given starts, in powers of ten.
_NEAREST, _FURTHEST = 0.1, 2.5
_OTHER_SIGN = 0.2
_WIDTHS = -1.7, -0.5  # shares of an input's range, in powers of ten


def other_starts(curve: Curve, sample: Batch) -> list[Matrix]:
    """A grid over the rows for a named curve. For any other, points around its given starts."""
    x, y = sample.x.dense()[:, 0], sample.y[:, 0]
    sizes = np.unique(np.abs(x[x != 0])) if x.any() else np.ones(1)
    found: list[tuple[float, ...]]
    match curve.written:
        case Call("michaelis"):
            found = [(1, half) for half in np.geomspace(sizes[0] / 10, 10 * sizes[-1], 16)]
        case Call("logistic4"):
            # Both signs of the slope give the same curves. This one keeps bottom below top.
            sign = 1 if _rises(x, y) else -1
            middles = np.quantile(sizes, np.linspace(0, 1, 9))
            found = [(0, 1, m, sign * slope) for m in middles for slope in (0.5, 1.5, 5, 20)]
        case Call("exponential"):
            rates = np.append(np.geomspace(0.1, 1_000, 16), -np.geomspace(0.1, 30, 8))
            found = [(1, 0, rate) for rate in rates / (np.ptp(x) or 1)]
        case _:
            found = [*_scattered(np.array(curve.starts)), *_placed(curve, sample.x.dense())]
    return list(np.array(found, float)[:, :, None])


def _scattered(starts: Vector) -> Matrix:
    rng, shape = np.random.default_rng(_SEED), (_SCATTERED, len(starts))
    spreads = np.geomspace(_NEAREST, _FURTHEST, _SCATTERED)[:, None]
    signs = np.where(rng.random(shape) < _OTHER_SIGN * np.minimum(spreads, 1), -1, 1)
    return np.asarray(
        np.where(starts == 0, 1, starts) * signs * 10 ** (spreads * rng.normal(size=shape))
    )


def _placed(curve: Curve, x: Matrix) -> Matrix:
    """With each place at some row. Any other parameter may be a width or a rate about it."""
    rng, shape = np.random.default_rng(_SEED), (_SCATTERED, len(curve.starts))
    if not (places := curve.places):
        return np.empty((0, shape[1]))
    widths = (np.ptp(x[:, min(places.values())]) or 1) * 10 ** rng.uniform(*_WIDTHS, shape)
    found = np.choose(rng.integers(3, size=shape), [np.array(curve.starts), widths, 1 / widths])
    for j, column in places.items():
        found[:, j] = rng.choice(x[:, column], _SCATTERED)
    return np.asarray(found)


def _rises(x: Vector, y: Vector) -> bool:
    ranks = np.argsort(np.argsort(y)) - (len(y) - 1) / 2
    return bool(ranks @ np.unique(x, return_inverse=True)[1] >= 0)
