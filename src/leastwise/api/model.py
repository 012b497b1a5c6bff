"""The fitted model, as users hold it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack

from leastwise.api.arrays import is_matrix, new_arrays
from leastwise.api.running import Running, runner_for
from leastwise.api.table import source_of
from leastwise.atomic import PathLike, protect_inputs
from leastwise.data.source import Source
from leastwise.model import document
from leastwise.model.fitted import Fitted
from leastwise.model.new_rows import NewRows
from leastwise.model.predict import Asked
from leastwise.model.score import Scores, score
from leastwise.notes import Note, warn
from leastwise.numeric import Matrix
from leastwise.render.scores import scores_text
from leastwise.render.summary import summary_text

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from leastwise.api.inversion import Inversion
    from leastwise.model.prediction_table import Predicting


class Model:
    """What `fit`, `fit_arrays`, `select` and `load` give. Print it for its table."""

    __module__ = "leastwise"

    def __init__(self, fitted: Fitted, training: Source | None = None) -> None:
        self._fitted = fitted
        # For plots. It is never saved.
        self._training = training

    @property
    def formula(self) -> str:
        return self._fitted.formula

    @property
    def family(self) -> str:
        return self._fitted.family

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._fitted.design.names[self._fitted.listed]

    @property
    def classes(self) -> tuple[str, ...] | None:
        """A classifier's classes, the reference first."""
        classes = self._fitted.design.classes
        return None if classes is None else classes.levels

    @property
    def coef(self) -> Matrix:
        """Intercept first, NaN for a dropped term; with several outputs, a column for each."""
        return squeezed(self._fitted.estimates[self._fitted.listed])

    @property
    def std_errors(self) -> Matrix:
        return squeezed(self._fitted.std_errors[self._fitted.listed])

    @property
    def coefficients(self) -> "pl.DataFrame":
        """Estimates, errors, tests and intervals, as in the JSON."""
        import polars as pl

        return pl.DataFrame(document.coefficient_table(self._fitted), nan_to_null=True)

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

    def save(self, path: PathLike) -> None:
        from leastwise.model import file

        protect_inputs(self._training.inputs if self._training else (), path)
        file.save(self._fitted, path)

    def predict(
        self,
        data: Any,
        *,
        interval: str | None = None,
        level: float | None = None,
        keep: str | Sequence[str] = (),
        original_scale: bool = False,
        threshold: float | None = None,
        **running: Unpack[Running],
    ) -> "pl.DataFrame":
        """One row for each row of `data`, in order.

        `interval` is "prediction" or "confidence". `keep` names columns to copy. The last column,
        `flag`, is empty, "extrapolation", or "missing" or "new-level" where there is no prediction.
        """
        asked = Asked(interval, level, original_scale, threshold)
        with self._new_rows(data, running) as rows:
            table, notes = self._predicting(rows, asked, _listed(keep)).table()
        warn(notes)
        return table

    def write_predictions(
        self,
        data: Any,
        target: PathLike | BinaryIO,
        *,
        interval: str | None = None,
        level: float | None = None,
        keep: str | Sequence[str] = (),
        original_scale: bool = False,
        threshold: float | None = None,
        **running: Unpack[Running],
    ) -> tuple[Note, ...]:
        """As `predict`, streamed in flat memory to CSV, "x.parquet" or a "folder/" of Parquet."""
        asked = Asked(interval, level, original_scale, threshold)
        with self._new_rows(data, running) as rows:
            notes = self._predicting(rows, asked, _listed(keep)).write(target)
        warn(notes)
        return tuple(notes)

    def score(
        self, data: Any, *, threshold: float | None = None, **running: Unpack[Running]
    ) -> "Score":
        """The error on labelled rows, which should be new ones."""
        with self._new_rows(data, running) as rows:
            scores = self._scored(rows, threshold)
        warn(scores.notes)
        return Score(scores)

    def update(self, data: Any, **running: Unpack[Running]) -> "Model":
        """A new model with these rows added, exactly. For least squares and ridge."""
        from leastwise.fitting.update import update

        with self._new_rows(data, running) as rows:
            fitted = update(self._fitted, rows)
        warn(fitted.notes)
        return Model(fitted)

    def invert(
        self, y: float, *, at: Mapping[str, object] | None = None, level: float | None = None
    ) -> "Inversion":
        """Every x in the fitted range that gives `y`, with its interval; `at` fixes the others."""
        from leastwise.api.inversion import Inversion

        inversion = Inversion(self._fitted, y, at or {}, level)
        warn(inversion.notes)
        return inversion

    def equation(self, format: str = "text") -> str:
        """The whole model as "text", "latex", "python", "excel" or "sql"."""
        from leastwise.equation import equation

        return equation(self._fitted, format)

    def plot(self, name: str = "fit", data: Any = None, **running: Unpack[Running]) -> "Figure":
        """A Matplotlib figure. A loaded model needs `data` for the plots that show rows."""
        from leastwise.report import plot

        with self._plotted_rows(data, running) as rows:
            return plot(self._fitted, rows, name)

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
        from leastwise.report import write_report

        with self._plotted_rows(data, running) as rows:
            protect_inputs(rows.source.inputs if rows else (), path)
            notes = write_report(self._fitted, rows, path, command)
        warn(notes)
        return notes

    def _repr_html_(self) -> str:
        from leastwise.report import notebook_html

        return notebook_html(self._fitted)

    def __repr__(self) -> str:
        return summary_text(self._fitted, shutil.get_terminal_size().columns)

    def __getstate__(self) -> dict[str, Any]:
        from leastwise.model import file

        return {"file": file.dumps(self._fitted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from leastwise.model import file

        # The first release pickled the model's parts themselves.
        content = state.get("file") or file.dumps(state["_fitted"])
        self.__init__(file.loads(content, "in the pickle"))  # type: ignore[misc]

    def _predicting(self, rows: NewRows, asked: Asked, keep: Sequence[str]) -> "Predicting":
        from leastwise.model.prediction_table import Predicting

        return Predicting(self._fitted, rows, asked, keep)

    def _scored(self, rows: NewRows, *asked: Any) -> Scores:
        return score(self._fitted, rows, *asked)

    @contextmanager
    def _new_rows(self, data: Any, running: Running) -> Iterator[NewRows]:
        fitted = self._fitted
        with runner_for(running) as runner:
            source = (
                new_arrays(data, fitted.predictors)
                if is_matrix(data)
                else source_of(data, fitted.markers)
            )
            yield NewRows(source, runner, running.get("block_rows"))

    @contextmanager
    def _plotted_rows(self, data: Any, running: Running) -> Iterator[NewRows | None]:
        data = self._training if data is None else data
        with nullcontext() if data is None else self._new_rows(data, running) as rows:
            yield rows


class Score:
    """A model's error on labelled rows: `score["rmse"]`, `score["accuracy"]`, or print it."""

    def __init__(self, scores: Scores) -> None:
        self._scores = scores

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._scores.notes

    def __getitem__(self, key: str) -> Any:
        """One figure; a list of them if the model has several responses."""
        values = [entry[key] for entry in self._scores.scores]
        return values[0] if len(values) == 1 else values

    def to_dict(self) -> dict[str, Any]:
        return document.plain(self._scores)

    def __repr__(self) -> str:
        return scores_text(self._scores, shutil.get_terminal_size().columns)


def squeezed(by_output: Matrix) -> Matrix:
    """A copy, without its last axis if there is one output."""
    return (by_output[..., 0] if by_output.shape[-1] == 1 else by_output).copy()


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
