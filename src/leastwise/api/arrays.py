"""Arrays as a table with a formula, as new rows, or as the readings of a calibration."""

import math
import os
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from leastwise.data.arrays import Arrays, Beside, as_numbers, as_sparse_rows, is_scipy_sparse
from leastwise.errors import DataError, OptionError
from leastwise.formula.syntax import Name
from leastwise.formula.terms import Formula
from leastwise.runners.runner import Runner
from leastwise.runners.threads import Threads


def training_arrays(
    X: Any, y: Any, others: dict[str, Any], intercept: bool, runner: Runner
) -> tuple[Arrays, Formula]:
    """X's columns are x1, x2, ... unless it names them; the outputs are y, or y1, y2, ..."""
    matrix = _as_matrix(X)
    outputs = _outputs(y)
    given = outputs | {name: values for name, values in others.items() if values is not None}
    for name, values in others.items():
        if values is not None and np.ndim(values) != 1:
            raise DataError(
                f"{name} has the shape {np.shape(values)}.\nGive one value for each row."
            )
    names = list(getattr(X, "columns", ()))
    if not all(isinstance(n, str) and n == n.strip() for n in names) or len(
        {*names, *given}
    ) < matrix.shape[1] + len(given):
        names = [f"x{j}" for j in range(1, matrix.shape[1] + 1)]
    beside = {name: Beside.of(name, values, runner) for name, values in given.items()}
    formula = Formula(tuple(map(Name, outputs)), tuple(zip(map(Name, names))), intercept)
    return Arrays(matrix, names, beside), formula


def is_matrix(data: Any) -> bool:
    """Whether new rows come without names for their columns."""
    if isinstance(data, tuple) and len(data) == 2:
        return is_matrix(data[0])
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], list | tuple | int | float)
    return is_scipy_sparse(data) or (isinstance(data, np.ndarray) and data.dtype.names is None)


def new_arrays(X: Any, names: Sequence[str]) -> Arrays:
    """From X, or from (X, y) for labelled rows."""
    X, outputs = (X[0], _outputs(X[1])) if isinstance(X, tuple) else (X, {})
    matrix = _as_matrix(X)
    if matrix.shape[1] != len(names):
        raise DataError(
            f"the array has the shape {np.shape(X)}, but the model takes {len(names):,} columns.\n"
            "Give a row for each prediction, or a table with named columns."
        )
    with Threads(1) as runner:
        beside = {name: Beside.of(name, values, runner) for name, values in outputs.items()}
    return Arrays(matrix, names, beside)


def as_readings(y: Any) -> Iterable[object] | None:
    """The readings, if they are given as one number or a sequence of them; None for a table."""
    if y is None or (isinstance(y, Real) and not math.isfinite(y)):
        raise OptionError(f"y cannot be {y!r}.\nGive a finite number, several, or a table.")
    if isinstance(y, Real):
        return [y]
    if isinstance(y, list | tuple | range):
        return None if len(y) and isinstance(y[0], str | os.PathLike | dict) else y
    if hasattr(y, "dtype") and np.ndim(y) < 2 and not getattr(y.dtype, "names", None):
        return list(np.atleast_1d(y).tolist())
    return None


def _outputs(y: Any) -> dict[str, Any]:
    y = y.toarray() if is_scipy_sparse(y) else y
    responses = y if np.ndim(y) == 1 else np.asanyarray(y)
    if np.ndim(responses) not in (1, 2) or np.shape(responses)[1:] == (0,):
        raise DataError(
            f"y has the shape {np.shape(y)}.\nGive a value for each row, or a column per output."
        )
    if np.ndim(responses) == 1:
        return {"y": responses}
    return {f"y{k}": column for k, column in enumerate(responses.T, 1)}


def _as_matrix(X: Any) -> Any:
    if is_scipy_sparse(X):
        return as_sparse_rows(X, "X")
    matrix = as_numbers(X, "X")
    if matrix.ndim not in (1, 2):
        raise DataError(f"X has the shape {matrix.shape}.\nGive rows by columns.")
    return matrix[:, None] if matrix.ndim == 1 else matrix
