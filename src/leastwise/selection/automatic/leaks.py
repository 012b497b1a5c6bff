"""Inputs that restate the target, and so will hardly be known when it is to be predicted."""

from collections.abc import Collection, Sequence

import numpy as np

from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Name, quote, unparse
from leastwise.inference.residuals import ranks_of
from leastwise.kernels.grouped import sum_by
from leastwise.numeric import Matrix, Vector
from leastwise.selection.automatic.inputs import Input

# The R² of one input alone, by ranks: that which raises a doubt, and that which is refused.
SUSPECT, _RESTATES = 0.97, 0.9995
_LEAST_ROWS, _ROWS_PER_LEVEL, _MOST_LEVELS = 20, 5, 50


def suspected_leaks(
    data: PreparedData, inputs: Sequence[Input], rows: Rows, times: Collection[str]
) -> dict[str, float]:
    """The columns that all but restate the target, with their R². Raises if one does restate it.

    `times` are known in advance, and a table's only input is all that there is to go by.
    """
    named = {found.node.name: found for found in inputs if isinstance(found.node, Name)}
    if len(named) < 2:
        return {}
    if (classes := data.class_levels) is None:
        y = rows.values(data.responses[0])
    else:
        y = classes.codes(rows).astype(float)
    shares = {}
    for name in (name for name in named if name not in times):
        known = ~rows.gaps(name)
        if known.sum() >= max(_LEAST_ROWS, rows.size / 2):
            labelled = isinstance(data.factors[Name(name)], Categorical)
            x = rows.labels(name).codes.astype(float) if labelled else rows.column(name)
            shares[name] = _r_squared(x[known], y[known], named[name].levels, classes is not None)
    if restating := [name for name, share in shares.items() if share >= _RESTATES]:
        formula, first = f"{unparse(data.outputs[0])} ~ auto(.)", restating[0]
        dropped = "".join(f" - {quote(name)}" for name in restating)
        raise DataError(
            f'column "{first}" restates the target (R² {shares[first]:.4f} alone, by ranks), so it '
            "is unlikely to be known when you predict.\n"
            f'To leave it out, select "{formula}{dropped}" with --missing fill. If it will be '
            f'known, select "{formula}".'
        )
    return {name: share for name, share in shares.items() if share >= SUSPECT}


def _r_squared(x: Vector, y: Vector, has_levels: bool, has_classes: bool) -> float:
    codes = np.unique(y, return_inverse=True)[1]
    target: Matrix = np.eye(codes.max() + 1)[codes] if has_classes else ranks_of(y[None]).T
    target = target - target.mean(axis=0)
    if not (total := float(np.square(target).sum())):
        return 0.0
    if not (has_levels or has_classes):
        ranks = ranks_of(x[None])[0] - 0.5
        return float(ranks @ target[:, 0]) ** 2 / total / (float(ranks @ ranks) or 1)
    _, levels, sizes = np.unique(x, return_inverse=True, return_counts=True)
    if len(sizes) > min(_MOST_LEVELS, len(x) / _ROWS_PER_LEVEL):
        return 0.0
    explained = float((np.square(sum_by(levels, target, len(sizes))) / sizes[:, None]).sum())
    return 1 - (1 - explained / total) * (len(x) - 1) / (len(x) - len(sizes))
