"""`fit`, `fit_arrays` and `load`."""

from collections.abc import Iterable
from typing import Any, Unpack

import msgspec

from leastwise.api.arrays import training_arrays
from leastwise.api.model import Model
from leastwise.api.running import Running, runner_for
from leastwise.api.table import markers_of, source_of
from leastwise.atomic import PathLike
from leastwise.fitting import fit as fitting
from leastwise.fitting.prepare import Job
from leastwise.notes import warn
from leastwise.penalties.quadratic import Ridge
from leastwise.settings import Settings
from leastwise.solvers.descent.options import GradientDescent


def fit(
    data: Any,
    formula: str,
    *,
    family: str | None = None,
    weights: str | None = None,
    ridge: float | Ridge = 0.0,
    firth: bool = False,
    positive: object = None,
    se: str = "classical",
    cluster: str | None = None,
    level: float = 0.95,
    solver: str | GradientDescent = "auto",
    **running: Unpack[Running],
) -> Model:
    """Fit one model to a table: a path, a glob, a frame, a dict of columns or `lw.read(...)`.

    `family` is "gaussian", "binomial" or "multinomial"; by default it follows the response.
    `weights` and `cluster` name columns. `se` is "classical", "hc1" or "hc3". `positive` is the
    class whose probability a binomial model gives. `solver` is "auto", "direct", "pinv", a
    `GradientDescent` or the name of its method. `threads`, `block_rows` and `progress` say how
    to run.
    """
    settings = settings_of(
        ridge,
        positive,
        family=family,
        weights=weights,
        firth=firth,
        se=se,
        cluster=cluster,
        level=level,
        solver=solver,
    )
    with runner_for(running) as runner:
        job = Job(source_of(data), settings, runner, running.get("block_rows"))
        model = job.read(formula)
        fitted = job.run([model], lambda study: fitting.fit(study, model))
    warn(fitted.notes)
    return Model(msgspec.structs.replace(fitted, markers=markers_of(data)), job.source)


def fit_arrays(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    family: str | None = None,
    weights: Any = None,
    ridge: float | Ridge = 0.0,
    firth: bool = False,
    positive: object = None,
    se: str = "classical",
    cluster: Any = None,
    level: float = 0.95,
    solver: str | GradientDescent = "auto",
    **running: Unpack[Running],
) -> Model:
    """Fit y on the columns of X, an array or a scipy.sparse matrix, which is not copied.

    NaN is missing.

    `y` holds numbers, a column of them for each output, or class labels. `weights` and `cluster`
    hold a value for each row. The other options are those of `fit`.
    """
    others = {"weights": weights, "cluster": cluster}
    named = {name: name for name, values in others.items() if values is not None}
    settings = settings_of(
        ridge, positive, family=family, firth=firth, se=se, level=level, solver=solver, **named
    )
    with runner_for(running) as runner:
        source, model = training_arrays(X, y, others, intercept, runner)
        job = Job(source, settings, runner, running.get("block_rows"))
        fitted = job.run([model], lambda study: fitting.fit(study, model))
    warn(fitted.notes)
    return Model(fitted, source)


def load(path: PathLike) -> Model:
    """Open a saved model. No code in the file is ever run."""
    from leastwise.model import file

    return Model(file.load(path))


def settings_of(
    ridge: float | Iterable[float] | str | Ridge, positive: object, **others: Any
) -> Settings:
    penalty = ridge if isinstance(ridge, Ridge) else Ridge(ridge)  # type: ignore[arg-type]
    if isinstance(descent := others.get("solver"), GradientDescent):
        others |= {"solver": descent.method, "descent": descent}
    return Settings(ridge=penalty, positive=None if positive is None else str(positive), **others)
