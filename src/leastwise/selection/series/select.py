"""`select` with a clock: it gives lags their clock, and a series its own search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from leastwise.errors import DataError
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import candidates
from leastwise.formula.syntax import Call, Name, quote
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing
from leastwise.selection.folds import Folds
from leastwise.selection.select import automatic_formula, names_a_column, select
from leastwise.selection.series.search import search_series
from leastwise.selection.splits import Validation
from leastwise.settings import Settings


def select_in_time(
    table: TrainingTable, texts: Sequence[str], validation: Validation, ridge_given: bool
) -> Fitted:
    """As `select`, where the folds go forward in time."""
    folds = validation.folds
    time = table.source.resolve(str(folds.time))
    # Beside a clock, a group keeps no rows in one fold: it names the units of a panel.
    series = table.as_series(time, folds.group and table.source.resolve(folds.group))
    forward = replace(validation, folds=msgspec.structs.replace(folds, group=None))
    usual = partial(select, texts=texts, validation=forward, ridge_given=ridge_given)
    is_plain = not ridge_given and _is_plain(table.settings, forward)
    if len(texts) == 1 and names_a_column(table, texts[0]):
        formula = automatic_formula(series, texts[0], None)
        return _series_or(partial(usual, table), series, formula) if is_plain else usual(table)
    read = [series.formula(text) for text in texts]
    response, clock = read[0].outputs[0], Call("auto", (Name(time),))
    if (
        is_plain
        and isinstance(response, Name)
        and read == [Formula((response,), ((clock,),), True)]
    ):
        return search_series(series, response.name)
    has_lags = table.has_lags([each for formula in read for each in candidates(formula)])
    return usual(series if has_lags or folds.group else table)


def _is_plain(settings: Settings, validation: Validation) -> bool:
    """Whether there is no option that the series search would have to ignore."""
    folds, usual = validation.folds, Settings(level=settings.level)
    if settings.se == "classical":
        usual = msgspec.structs.replace(usual, se=settings.se)
    only_clock = folds == Folds(time=folds.time, seed=folds.seed)
    return only_clock and settings == usual and (validation.test, validation.rule) == (None, "best")


def _series_or(automatic: Callable[[], Fitted], table: TrainingTable, formula: Formula) -> Fitted:
    """The model of the series alone, unless the table is none, or its other columns do better."""
    (response,), time, inputs = formula.outputs, str(table.settings.time), list(formula.inputs())
    assert isinstance(response, Name)
    try:
        series = search_series(table, response.name)
    except DataError as error:
        if inputs and not table.settings.group:
            return automatic()
        reason = " ".join(error.message.splitlines())
        return _noted(automatic(), "no-series", f"The rows were not searched as a series: {reason}")
    if not inputs:
        return series
    rival = automatic()
    used = [name for name in inputs if name in rival.predictors]
    if not used or _loss(series) <= _loss(rival):
        message = f"Left out {listing(inputs, 12)}: the series' own past forecasts it better."
        return _noted(series, "left-out", message, inputs)
    message = (
        f"With {listing(used)} known, the expected RMSE is {_loss(rival):.4g}, and from its "
        f"own past {_loss(series):.4g}. To forecast without their future values, select "
        f'"{quote(response.name)} ~ auto({quote(time)})".'
    )
    return _noted(rival, "no-series", message, used)


def _loss(fitted: Fitted) -> float:
    assert fitted.selection is not None
    return fitted.selection.nested_loss or fitted.selection.best.cv_loss or 0.0


def _noted(fitted: Fitted, code: str, message: str, columns: Sequence[str] = ()) -> Fitted:
    return msgspec.structs.replace(
        fitted, notes=(*fitted.notes, Note(code, message, tuple(columns)))
    )
