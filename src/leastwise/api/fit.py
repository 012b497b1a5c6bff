"""`fit`, `fit_arrays` and `load`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Unpack

import msgspec
import numpy as np

from leastwise.api.arrays import training_arrays
from leastwise.api.frames import check_order
from leastwise.api.grouped import GroupedModel
from leastwise.api.model import Model
from leastwise.api.running import Running, runner_for
from leastwise.api.table import markers_of, opened
from leastwise.atomic import PathLike
from leastwise.descent_options import GradientDescent
from leastwise.errors import OptionError
from leastwise.fitting import fit as fitting
from leastwise.fitting.table import TrainingTable
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Markers
from leastwise.model.groups import Groups
from leastwise.notes import warn
from leastwise.settings import Ridge, Settings


def fit(
    data: Any,
    formula: str,
    *,
    parameters: Mapping[str, float] | None = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    weights: str | None = None,
    weight_kind: str | None = None,
    ridge: float | Ridge = 0.0,
    lasso: float = 0.0,
    robust: bool = False,
    quantile: float | Sequence[float] | None = None,
    increasing: str | Sequence[str] = (),
    decreasing: str | Sequence[str] = (),
    missing: str = "drop",
    firth: bool = False,
    positive: object = None,
    threshold: float | None = None,
    se: str = "auto",
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    time: str | None = None,
    group: str | None = None,
    by: str | None = None,
    level: float = 0.95,
    solver: str | GradientDescent = "auto",
    **running: Unpack[Running],
) -> Model:
    """Fit one model to a table: a path, a glob, a frame, a dict of columns or `lw.read(...)`.

    `parameters` maps names to their starts, and makes the right side a curve: "y ~ a * x^b".

    `family` is "gaussian", "binomial", "multinomial", "ordinal", "poisson", "negative-binomial",
    "gamma" or "tweedie", with its `power`; by default it follows the response. `link` replaces its
    usual one.
    `positive` is the class whose probability a binomial model gives, and which it predicts from
    `threshold` on. `robust` resists outliers, and `quantile` fits quantiles in place of the mean.

    The prediction never falls with a column in `increasing`, nor rises with one in `decreasing`;
    "." is every number.

    `ridge` and `lasso` are the strengths of penalties. `missing` is "drop", or "fill" to keep the
    rows that lack an input. `weights` names a column, and `cluster` one or two. `se` is
    "auto", which is "classical" unless the rows contradict that; "hc1", "hc2", "hc3"; or "hac",
    with its `lags`. `time` names the clock of a series, and `group` the units of a panel. `by`
    names a column, and gives a `GroupedModel` with a model for each of its levels.

    `solver` is "auto", "direct", "pinv", a `GradientDescent` or the name of its method.
    `threads`, `block_rows`, `dask` and `progress` say how to run.
    """
    check_order("fit", data, formula)
    settings, block_rows = settings_of(locals()), running.get("block_rows")
    with opened(data, running) as (source, runner):
        table = TrainingTable(source, settings, runner, block_rows, parameters=parameters)
        if by is not None:
            return _fit_groups(table, formula, by, markers_of(data))
        fitted = fitting.fit(table, table.formula(formula), check=True)
    warn(fitted.notes)
    return Model(msgspec.structs.replace(fitted, markers=markers_of(data)), table.source)


def fit_arrays(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    weights: Any = None,
    weight_kind: str | None = None,
    ridge: float | Ridge = 0.0,
    lasso: float = 0.0,
    robust: bool = False,
    quantile: float | Sequence[float] | None = None,
    increasing: str | Sequence[str] = (),
    decreasing: str | Sequence[str] = (),
    missing: str = "drop",
    firth: bool = False,
    positive: object = None,
    threshold: float | None = None,
    se: str = "auto",
    cluster: Any = None,
    lags: int | None = None,
    by: Any = None,
    level: float = 0.95,
    solver: str | GradientDescent = "auto",
    **running: Unpack[Running],
) -> Model:
    """Fit y on the columns of X, an array or a scipy.sparse matrix, which is not copied.

    NaN is missing.

    `y` holds numbers, a column of them for each output, or class labels. `weights`, `by` and
    `cluster` hold a value for each row; `cluster` may hold two. The rest are as in `fit`.
    """
    others, named = beside_arrays(weights, cluster)
    settings = settings_of(locals() | named)
    with runner_for(running) as runner:
        source, formula = training_arrays(X, y, others | {"group": by}, intercept, runner)
        table = TrainingTable(source, settings, runner, running.get("block_rows"))
        if by is not None:
            return _fit_groups(table, formula, "group", Markers())
        fitted = fitting.fit(table, formula)
    warn(fitted.notes)
    return Model(fitted, source)


def load(path: PathLike) -> Model:
    """Open a saved model. No code in the file is ever run."""
    from leastwise.model import file

    saved = file.load(path)
    return GroupedModel(saved) if isinstance(saved, Groups) else Model(saved)


def _fit_groups(table: TrainingTable, formula: Formula | str, by: str, markers: Markers) -> Model:
    from leastwise.fitting.grouped import fit_groups

    if not isinstance(by, str):
        raise OptionError("by must be one column's name.\nJoin several into one column first.")
    groups = fit_groups(table, formula, by)
    warn(groups.grouping.notes)
    grouping = msgspec.structs.replace(groups.grouping, markers=markers)
    return GroupedModel(replace(groups, grouping=grouping), table.source)


def settings_of(arguments: Mapping[str, Any]) -> Settings:
    """From a public function's arguments: those that are named like a setting."""
    given = {name: arguments[name] for name in Settings.__struct_fields__ if name in arguments}
    if not isinstance(given["ridge"], Ridge):
        given["ridge"] = Ridge(given["ridge"])
    if isinstance(descent := given["solver"], GradientDescent):
        given |= {"solver": descent.method, "descent": descent}
    if given["positive"] is not None:
        given["positive"] = str(given["positive"])
    if isinstance(given["power"], Real):
        given["power"] = float(given["power"])
    if isinstance(given["cluster"], list | tuple):
        given["cluster"] = tuple(given["cluster"]) or None
    given["quantile"], given["robust"] = _several(given["quantile"]), bool(given["robust"])
    given |= {name: _several(given[name]) for name in ("increasing", "decreasing")}
    return Settings(**given)


def _several(given: Any) -> tuple[Any, ...]:
    if given is None or (isinstance(given, tuple) and not given):
        return ()
    return tuple(dict.fromkeys(np.atleast_1d(given).tolist()))


def beside_arrays(weights: Any, cluster: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Values that come beside arrays as named columns, and the options that then name them."""
    clusters = {} if cluster is None else {"cluster": cluster}
    if clusters and np.ndim(cluster) == 2:
        clusters = {f"cluster{k}": way for k, way in enumerate(np.asarray(cluster).T, 1)}
    columns = clusters if weights is None else {"weights": weights} | clusters
    return columns, {"weights": None if weights is None else "weights", "cluster": list(clusters)}
