"""Inputs that restate the target, and so will hardly be known when it is to be predicted."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Name, Node, quote, unparse
from leastwise.formula.terms import Formula
from leastwise.inference.residuals import ranks_of
from leastwise.kernels.grouped import sum_by
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector
from leastwise.selection.automatic.inputs import Input
from leastwise.selection.names import clocks
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.splits import CrossValidation
from leastwise.solvers.direct.ladder import summary_of
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.gram import Gram

# The R² of one input alone: that which raises a doubt, and that which the automatic model refuses.
_SUSPECT, _RESTATES = 0.97, 0.9995
_LEAST_ROWS, _ROWS_PER_LEVEL, _MOST_LEVELS = 20, 5, 50
_ENOUGH_ROWS, _MOST_COLUMNS = 10_000, 2_000


def leak_note(shares: Mapping[str, float], errors: tuple[float, float] | None = None) -> Note:
    """On some suspects with their R². `errors` are those to expect with them and without."""
    verb, them = ("restate", "them") if len(shares) > 1 else ("restates", "it")
    names, most = listing(list(shares)), max(shares.values())
    message = f"{names} all but {verb} the target (R² {most:.3f} alone)."
    if errors is not None:
        with_them, without = errors
        message += f" The expected error is {with_them:.4g} with {them}, and {without:.4g} without."
    message += " Leave out any column that will not be known when you predict."
    return Note("target-leak", message, tuple(shares))


def straight_leaks(
    data: PreparedData, inputs: Sequence[Node], times: Collection[str]
) -> dict[str, float]:
    """The suspects among a formula's inputs, by their R² as they are, the largest first.

    `times` are known in advance, and a table's only input is all that there is to go by.
    """
    if not 1 < len(inputs) <= _MOST_COLUMNS:
        return {}
    design = UnionDesign(data, [Formula(data.outputs, tuple(zip(inputs)), True)]).design
    if design.width > _MOST_COLUMNS:
        return {}
    step, sample = partial(summary_of, Gram.of, Encoder(design)), data.dataset.sample(_ENOUGH_ROWS)
    products = sample.reduce(step, chunk_rows(design.width), "Checking").products
    centred = products - np.outer(products[0], products[0]) / products[0, 0]
    varies = centred.diagonal() > 1e-9 * products.diagonal()
    spreads = np.sqrt(np.where(varies, centred.diagonal(), np.inf))
    shares = np.square(centred / spreads / spreads[:, None])[design.x, design.y].max(axis=1)
    ranked = {design.names[j]: float(shares[j]) for j in np.argsort(-shares)}
    return {name: r2 for name, r2 in ranked.items() if r2 >= _SUSPECT and name not in times}


def ranked_leaks(cv: CrossValidation, inputs: Sequence[Input], rows: Rows) -> dict[str, float]:
    """The same for the automatic model, by ranks. Raises if a column does restate the target."""
    data, named = cv.data, {i.node.name: i for i in inputs if isinstance(i.node, Name)}
    if len(named) < 2:
        return {}
    classes, shares = data.class_levels, {}
    y = rows.values(data.responses[0]) if classes is None else classes.codes(rows).astype(float)
    times = {*clocks(named, data.types), cv.options.folds.time}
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
    return {name: share for name, share in shares.items() if share >= _SUSPECT}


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
