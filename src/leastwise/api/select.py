"""`select`, and what it gives."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack

import msgspec

from leastwise.api.arrays import training_arrays
from leastwise.api.fit import beside_arrays, settings_of
from leastwise.api.frames import check_order
from leastwise.api.model import Model
from leastwise.api.running import Running, runner_for
from leastwise.api.table import markers_of, opened, source_of
from leastwise.atomic import PathLike
from leastwise.errors import OptionError
from leastwise.fitting.table import TrainingTable
from leastwise.formula.syntax import unparse
from leastwise.inference.selection import Candidate, Diagnosis, SelectionReport
from leastwise.notes import Note, warn
from leastwise.render.selection import selection_text
from leastwise.selection import select as searching
from leastwise.selection.folds import Folds
from leastwise.selection.series.search import select_in_time
from leastwise.selection.splits import SearchOptions
from leastwise.settings import Ridge, check_choice, check_fraction

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


class Selection:
    """The winner of a search, refitted, with the evidence. Print it for the leaderboard."""

    __module__ = "leastwise"

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def _report(self) -> SelectionReport:
        assert self._model._fitted.selection is not None
        return self._model._fitted.selection

    @property
    def model(self) -> Model:
        return self._model

    @property
    def best(self) -> Candidate:
        return self._report.best

    @property
    def candidates(self) -> "pl.DataFrame":
        """Formulas in the order given, and penalties within each."""
        return _table(self._report.candidates)

    @property
    def learning_curve(self) -> "pl.DataFrame":
        return _table(self._report.learning_curve)

    @property
    def diagnosis(self) -> Diagnosis:
        """Its `verdict` is "balanced", "high-bias" or "high-variance"; `advice` says what to do."""
        return self._report.diagnosis

    @property
    def nested_loss(self) -> float | None:
        """The error to expect on new rows, allowing for the search itself."""
        return self._report.nested_loss

    @property
    def test_loss(self) -> float | None:
        return self._report.test_loss

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._model.notes

    def to_dict(self) -> dict[str, Any]:
        return self._model.to_dict()

    def save(self, path: PathLike) -> None:
        self._model.save(path)

    def plot(self, name: str = "fit", **running: Unpack[Running]) -> "Figure":
        return self._model.plot(name, **running)

    def report(
        self, path: PathLike, *, command: str | None = None, **running: Unpack[Running]
    ) -> tuple[Note, ...]:
        return self._model.report(path, command=command, **running)

    def __repr__(self) -> str:
        return f"{selection_text(self._model._fitted)}\n\n{self._model}"

    def _repr_html_(self) -> str:
        return self._model._repr_html_()


def select(
    data: Any,
    formulas: str | Sequence[str] = (),
    *,
    parameters: Mapping[str, float] | None = None,
    ridge: float | Sequence[float] | Literal["auto"] | Ridge | None = None,
    folds: int | Literal["loo"] | Folds = 5,
    test: Any = None,
    rule: Literal["best", "one-se"] = "best",
    detail: bool = True,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    weights: Any = None,
    weight_kind: str | None = None,
    lasso: float | Sequence[float] | Literal["auto"] = 0.0,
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
    level: float = 0.95,
    solver: Any = "auto",
    **running: Unpack[Running],
) -> Selection:
    """Cross-validate candidates, refit the best on all the rows but the test's, and diagnose it.

    A column's name in place of a formula asks for the automatic model of that column.
    With `Folds(time=...)`, a series is also searched for its trend, seasons and lags.
    A formula may hold sizes to try, `poly(x, 1..12)`, or `auto(x)`, which implies `ridge="auto"`.
    `test` is a fraction of the rows or another table. The rule "one-se" takes the simplest
    candidate within a standard error of the best. Without `detail`, the automatic model keeps to
    curves, levels and pairs. Each formula takes the `parameters` that it names, so curves can
    compete with linear formulas. The other options are those of `fit`.

    With `(X, y)` for `data` and no formula, it chooses the penalty for `fit_arrays(X, y)`.
    """
    check_order("select", data, formulas)
    for key, column in running.items():
        if key in ("time", "group"):
            raise TypeError(f"select takes {key} in its folds: folds=lw.Folds({key}={column!r})")
    texts = [formulas] if isinstance(formulas, str) else list(formulas)
    arrays = isinstance(data, tuple) and len(data) == 2
    others, named = beside_arrays(weights, cluster) if arrays else ({}, {})
    if arrays and (texts or parameters is not None):
        raise OptionError(
            "(X, y) takes no formula or parameters.\nLeave them out, or give a table."
        )
    if not texts and not arrays:
        raise OptionError(
            'there is no formula.\nName the column to predict, or give "y ~ auto(.)".'
        )
    check_choice("rule", rule, ("best", "one-se"))
    defaults = {"ridge": 0 if ridge is None else ridge}
    settings = settings_of(locals() | defaults | named)
    markers = markers_of(data)
    if isinstance(test, Real):
        check_fraction("test", test, 0.2)
    elif arrays and test is not None:
        raise OptionError("with (X, y), test must be a fraction.\nScore other rows afterwards.")
    elif test is not None:
        test = source_of(test, markers)
    folds = folds if isinstance(folds, Folds) else Folds(folds)
    options = SearchOptions(folds, test, rule, bool(detail), ridge_given=ridge is not None)
    formula = None
    if arrays:
        with runner_for({"threads": running.get("threads")}) as runner:
            data, formula = training_arrays(data[0], data[1], others, True, runner)
        texts = [f"{' + '.join(map(unparse, formula.outputs))} ~ ."]
    with opened(data, running, selecting=True) as (source, runner):
        table = TrainingTable(
            source, settings, runner, running.get("block_rows"), parameters=parameters
        )
        if folds.time is not None and not arrays:
            fitted = select_in_time(table, texts, options)
        else:
            fitted = searching.select(table, texts, options, formula)
    warn(fitted.notes, selecting=True)
    return Selection(Model(msgspec.structs.replace(fitted, markers=markers), source))


def _table(rows: Sequence[msgspec.Struct]) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame([msgspec.structs.asdict(row) for row in rows], infer_schema_length=None)
