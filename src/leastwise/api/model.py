"""The fitted model, as users hold it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Unpack, overload

import msgspec

from leastwise.api.arrays import as_readings, is_matrix, new_arrays
from leastwise.api.running import Running
from leastwise.api.table import opened
from leastwise.atomic import PathLike, protect_inputs
from leastwise.data.source import Source
from leastwise.errors import OptionError
from leastwise.model import document
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.predict import Asked, check_threshold
from leastwise.model.prediction.score import Scores, score
from leastwise.notes import Note, warn
from leastwise.numeric import Matrix
from leastwise.render.summary import summary_text

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from leastwise.api.results import Effects, Explanation, Inversion, Score, Tests
    from leastwise.api.serving import Server
    from leastwise.model.forecast.table import Forecast
    from leastwise.model.groups import Groups
    from leastwise.model.prediction.table import Predicting


class Model:
    """What `fit`, `fit_arrays`, `select` and `load` give. Print it for its table."""

    __module__ = "leastwise"

    def __init__(self, fitted: Fitted, training: Source | None = None) -> None:
        self._fitted = fitted
        # For plots. It is never saved.
        self._training = training

    @property
    def formula(self) -> str:
        return self._example.formula

    @property
    def family(self) -> str:
        return self._example.family

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._fitted.listing.names

    @property
    def classes(self) -> tuple[str, ...] | None:
        """A classifier's classes, the reference first."""
        classes = self._example.design.classes
        return None if classes is None else classes.levels

    @property
    def coef(self) -> Matrix:
        """Intercept first, NaN for a dropped term; with several outputs, a column for each."""
        return squeezed(self._fitted.listed_estimates)

    @property
    def std_errors(self) -> Matrix:
        return squeezed(self._fitted.listing.take(self._fitted.std_errors))

    @property
    def covariance(self) -> Matrix:
        """Of `coef`, in its units, one output after another. NaN where it is unknown."""
        from leastwise.model.questions.covariance import covariance

        return covariance(self._fitted)

    @property
    def coefficients(self) -> "pl.DataFrame":
        """Estimates, errors, tests and intervals, as in the JSON."""
        import polars as pl

        return pl.DataFrame(document.listed_coefficients(self._fitted), nan_to_null=True)

    @property
    def statistics(self) -> list[dict[str, Any]]:
        """R², AIC and the like, for each response."""
        return document.statistics(self._fitted)

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._fitted.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        return document.document(self._fitted)

    def save(self, path: PathLike, *, threshold: float | None = None) -> None:
        """Write the model file; with a `threshold`, for `predict` and `score` to use by default."""
        from leastwise.model import file

        whole = self._whole
        if threshold is not None:
            check_threshold(self._fitted.design, threshold)
            settings = msgspec.structs.replace(self._fitted.settings, threshold=threshold)
            whole = msgspec.structs.replace(self._fitted, settings=settings)
        protect_inputs(self._training.inputs if self._training else (), path)
        file.save(whole, path)

    @overload
    def predict(self, data: Any, *, as_pandas: Literal[True], **options: Any) -> Any: ...

    @overload
    def predict(self, data: Any, **options: Any) -> "pl.DataFrame": ...

    def predict(  # type: ignore[misc]
        self,
        data: Any,
        *,
        interval: str | None = None,
        level: float | None = None,
        keep: str | Sequence[str] = (),
        original_scale: bool = False,
        median: bool = False,
        threshold: float | None = None,
        residuals: bool = False,
        explain: bool = False,
        as_pandas: bool = False,
        **running: Unpack[Running],
    ) -> Any:
        """One row for each row of `data`, in order.

        `interval` is "prediction", "confidence" or, after `select`, "validated". `keep` names
        columns to copy. `residuals` adds them, with each row's influence. The last column, `flag`,
        says what is doubtful about a row. After a left side such as log(y), `original_scale` gives
        the mean of y or, with `median`, its median.
        `explain` adds `base` and each input's part, which add up to the linear predictor.
        The table is of Polars or, with `as_pandas`, of pandas and with the index of `data`.
        """
        asked = Asked(
            interval,
            level,
            original_scale,
            threshold,
            residuals=residuals,
            median=median,
            explain=explain,
        )
        table, notes = self._predicted(data, asked, _listed(keep), running)
        warn(notes)
        if not as_pandas:
            return table
        from leastwise.api.frames import to_pandas

        return to_pandas(table, data)

    def write_predictions(
        self,
        data: Any,
        target: PathLike | BinaryIO,
        *,
        interval: str | None = None,
        level: float | None = None,
        keep: str | Sequence[str] = (),
        original_scale: bool = False,
        median: bool = False,
        threshold: float | None = None,
        residuals: bool = False,
        explain: bool = False,
        **running: Unpack[Running],
    ) -> tuple[Note, ...]:
        """As `predict`, streamed in flat memory in the format that the name says."""
        asked = Asked(
            interval,
            level,
            original_scale,
            threshold,
            residuals=residuals,
            median=median,
            explain=explain,
        )
        with self._new_rows(data, running) as rows:
            notes = self._predicting(rows, asked, _listed(keep)).write(target)
        warn(notes)
        return tuple(notes)

    def forecast(
        self, data: Any, *, ahead: int, level: float | None = None, **running: Unpack[Running]
    ) -> "pl.DataFrame":
        """The next `ahead` periods of the series in `data`, with prediction intervals.

        Future inputs go in rows without a response. The forecasts are of the response's column
        itself, even if the model is of its logarithm or its changes. In a panel each unit has some.
        """
        found = self._forecast(data, ahead, level, running)
        warn(found.notes)
        return found.table()

    def _forecast(self, data: Any, ahead: int, level: float | None, running: Running) -> "Forecast":
        from leastwise.model.forecast.table import forecast

        with self._new_rows(data, running) as rows:
            return forecast(self._whole, rows, ahead, level)

    def explain(self, row: Any) -> "Explanation":
        """Why one row gets its prediction: the base, the largest parts and the result."""
        from leastwise.api.results import Explanation

        with self._new_rows(row, {}) as rows:
            accounts, notes = self._predicting(rows, Asked(explain=True), ()).accounts()
        warn(notes)
        return Explanation(accounts)

    def score(
        self,
        data: Any,
        *,
        threshold: float | None = None,
        original_scale: bool = False,
        median: bool = False,
        **running: Unpack[Running],
    ) -> "Score":
        """The error on labelled rows, which should be new ones."""
        from leastwise.api.results import Score

        asked = Asked(original_scale=original_scale, threshold=threshold, median=median)
        with self._new_rows(data, running) as rows:
            return Score(self._scored(rows, asked))

    def test(self, *hypotheses: str) -> "Tests":
        """A test of each hypothesis: a term such as "region", or equations such as "a = 2 * b".

        With none, the type II test of each term. They use the model's own kind of errors.
        """
        from leastwise.api.results import Tests
        from leastwise.model.questions.hypotheses import run_tests

        return Tests(run_tests(self._fitted, hypotheses))

    def effects(
        self,
        data: Any,
        input: str | None = None,
        *,
        by: str | None = None,
        pairs: bool = False,
        means: bool = False,
        level: float | None = None,
        **running: Unpack[Running],
    ) -> "Effects":
        """The effect of an input, or of each, on the prediction, averaged over the rows of `data`.

        A number gets its slope, and a category each level's difference from the reference; or all
        `pairs`, or its adjusted `means`. `by` names a column within whose levels to average.
        """
        from leastwise.api.results import Effects
        from leastwise.model.questions.effects import Question, average_effects

        question = Question(input, by, pairs, means, level)
        with self._new_rows(data, running) as rows:
            return Effects(average_effects(self._fitted, rows, question))

    def update(self, data: Any, **running: Unpack[Running]) -> "Model":
        """A new model with these rows added, exactly. For least squares and ridge."""
        from leastwise.fitting.update import update

        with self._new_rows(data, running) as rows:
            fitted = update(self._fitted, rows)
        warn(fitted.notes)
        return Model(fitted)

    def invert(
        self,
        y: Any,
        *,
        at: Mapping[str, object] | None = None,
        level: float | None = None,
        replicates: int = 1,
        by: str | None = None,
        original_scale: bool = False,
    ) -> "Inversion":
        """Every x in the fitted range that gives `y`, with its interval; `at` fixes the others.

        `y` is a reading, a list of them, or a table with the response's column. Each is the mean
        of so many `replicates`; in a table, the rows that share a value of `by` are averaged.
        With `original_scale`, numbers are of the column itself and not of, say, its logarithm.
        """
        from leastwise.api.results import Inversion
        from leastwise.model.calibration.invert import (
            Request,
            invert,
            listed_readings,
            output_name,
            table_readings,
        )

        fitted, numbers = self._fitted, as_readings(y)
        output_name(fitted)
        request = Request(
            at or {}, level, replicates, original_scale or numbers is None, not isinstance(y, Real)
        )
        if numbers is None:
            with self._new_rows(y, {}) as rows:
                readings = table_readings(fitted, rows, request.at, by)
        elif by is None:
            readings = listed_readings(fitted, numbers, original_scale)
        else:
            raise OptionError("--by names a column of a table of readings.\nUse --replicates.")
        return Inversion(invert(fitted, readings, request))

    def equation(self, format: str = "text") -> str:
        """The whole model as "text", "latex", "python", "excel", "sql", "sqlite" or "table"."""
        from leastwise.equation import equation

        return equation(self._whole, format)

    def workbook(self, path: PathLike) -> None:
        """Write an Excel workbook that predicts by formulas and lookup sheets."""
        from leastwise.equation import write_workbook

        protect_inputs(self._training.inputs if self._training else (), path)
        write_workbook(self._whole, path)

    def plot(self, name: str = "fit", data: Any = None, **running: Unpack[Running]) -> "Figure":
        """A Matplotlib figure. A loaded model needs `data` for the plots that show rows."""
        from leastwise.report.plots.catalogue import named_figure

        with self._plotted_rows(data, running) as rows:
            return named_figure(self._fitted, rows, name)

    def report(
        self,
        path: PathLike,
        data: Any = None,
        *,
        command: str | None = None,
        **running: Unpack[Running],
    ) -> tuple[Note, ...]:
        """Write one self-contained HTML page, and return what the checks of the residuals found.

        A loaded model needs `data` for those checks. `command` is shown as the page's source.
        """
        with self._plotted_rows(data, running) as rows:
            protect_inputs(rows.source.inputs if rows else (), path)
            return self._reported(rows, path, command)

    def _reported(
        self, rows: NewRows | None, path: PathLike, command: str | None
    ) -> tuple[Note, ...]:
        from leastwise.report.page import write

        notes = write(self._fitted, rows, path, command)
        warn(notes, quiet=("negative-predictions", "skewed"))
        return notes

    def _repr_html_(self) -> str:
        from leastwise.report.tables import notebook_html

        return notebook_html(self._fitted)

    def __repr__(self) -> str:
        return summary_text(self._fitted)

    def __getstate__(self) -> dict[str, Any]:
        from leastwise.model import file

        return {"file": file.dumps(self._whole)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from leastwise.model import file
        from leastwise.model.file.upgrade import with_terms

        # The first release pickled the model's parts themselves.
        content = state.get("file") or file.dumps(with_terms(state["_fitted"]))
        self.__init__(file.loads(content, "in the pickle"))  # type: ignore[misc]

    @property
    def _whole(self) -> "Fitted | Groups":
        """All that is saved."""
        return self._fitted

    @property
    def _example(self) -> Fitted:
        """The model; or, where there is one for each group, one that tells what they share."""
        return self._fitted

    def _predicting(self, rows: NewRows, asked: Asked, keep: Sequence[str]) -> "Predicting":
        from leastwise.model.prediction.table import Predicting

        return Predicting(self._fitted, rows, asked.of(self._fitted), keep)

    def _scored(self, rows: NewRows, asked: Asked) -> Scores:
        return score(self._fitted, rows, asked.of(self._fitted))

    def _predicted(
        self, data: Any, asked: Asked, keep: Sequence[str], running: Running
    ) -> tuple["pl.DataFrame", list[Note]]:
        server = None if len(keep) or running else self._server
        if server and (served := server.predict(data, asked.of(self._fitted))):
            return served
        if self._server and running.get("dask") is None and running.get("block_rows") is None:
            running = running | {"block_rows": self._server.block_rows(data, asked)}
        with self._new_rows(data, running) as rows:
            return self._predicting(rows, asked, keep).table()

    @cached_property
    def _server(self) -> "Server | None":
        from leastwise.api.serving import Server

        return Server(self._fitted)

    @contextmanager
    def _new_rows(self, data: Any, running: Running) -> Iterator[NewRows]:
        fitted = self._fitted
        data = new_arrays(data, fitted.predictors) if is_matrix(data) else data
        with opened(data, running, fitted.markers) as (source, runner):
            yield NewRows(source, runner, running.get("block_rows"))

    @contextmanager
    def _plotted_rows(self, data: Any, running: Running) -> Iterator[NewRows | None]:
        data = self._training if data is None else data
        with nullcontext() if data is None else self._new_rows(data, running) as rows:
            yield rows


def squeezed(by_output: Matrix) -> Matrix:
    """A copy, without its last axis if there is one output."""
    return (by_output[..., 0] if by_output.shape[-1] == 1 else by_output).copy()


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
