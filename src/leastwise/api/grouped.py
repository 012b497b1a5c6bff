"""A model for each group, as users hold it."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from leastwise.api.model import Model, squeezed
from leastwise.api.running import Running
from leastwise.api.table import opened
from leastwise.atomic import PathLike
from leastwise.data.source import Source
from leastwise.errors import FitError, OptionError
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups, score_groups
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.predict import Asked
from leastwise.model.prediction.score import Scores
from leastwise.notes import Note
from leastwise.numeric import Matrix
from leastwise.render.summary import groups_text

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from leastwise.model.prediction.table import Predicting


class GroupedModel(Model):
    """What `fit(..., by=)` gives. `predict` routes each row to its group's model."""

    __module__ = "leastwise"
    _server = None

    def __init__(self, groups: Groups, training: Source | None = None) -> None:
        self._groups, self._training = groups, training

    @property
    def groups(self) -> tuple[str, ...]:
        """The levels in their order, also those that could not be fitted."""
        return self._groups.grouping.by.levels

    def group(self, level: object) -> Model:
        """One group's own model."""
        grouping = self._groups.grouping
        position = grouping.by.position(str(level))
        if reason := grouping.failed.get(grouping.by.levels[position]):
            raise FitError(f"{grouping.by.name} {level} has no model: {reason}")
        fitted = self._groups.model(position)
        return Model(msgspec.structs.replace(fitted, markers=grouping.markers))

    @property
    def terms(self) -> tuple[str, ...]:
        return self._groups.terms

    @property
    def coef(self) -> Matrix:
        """A row for each of `groups`; NaN where a group has no model, or lacks a term."""
        return squeezed(self._groups.coefficients[0])

    @property
    def std_errors(self) -> Matrix:
        return squeezed(self._groups.coefficients[1])

    @property
    def coefficients(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(self.to_dict()["coefficients"], infer_schema_length=None)

    @property
    def statistics(self) -> list[dict[str, Any]]:
        return list(self.to_dict()["statistics"])

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._groups.grouping.notes

    def to_dict(self) -> dict[str, Any]:
        return self._groups.document()

    def save(self, path: PathLike, *, threshold: float | None = None) -> None:
        if threshold is not None:
            raise OptionError("the groups get their threshold when fitted.\nGive it to fit.")
        super().save(path)

    def plot(self, name: str = "fit", data: Any = None, **running: Unpack[Running]) -> "Figure":
        from leastwise.report.groups import named_figure

        return named_figure(self._groups, name)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def __repr__(self) -> str:
        return groups_text(self._groups)

    @property
    def _whole(self) -> Groups:
        return self._groups

    @property
    def _example(self) -> Fitted:
        return self._groups.example

    @property
    def _fitted(self) -> Fitted:  # type: ignore[override]
        """Whatever is not defined here needs one model, and so is refused."""
        raise OptionError(
            f"this needs one model, and there is one for each {self._groups.grouping.by.name}.\n"
            "Fit one group with --where, or in the library take model.group(name)."
        )

    def _predicting(self, rows: NewRows, asked: Asked, keep: Sequence[str]) -> "Predicting":
        from leastwise.model.prediction.table import Predicting

        return Predicting(self._groups.example, rows, asked, keep, groups=self._groups)

    def _scored(self, rows: NewRows, asked: Asked) -> Scores:
        return score_groups(self._groups, rows, asked)

    def _reported(
        self, rows: NewRows | None, path: PathLike, command: str | None
    ) -> tuple[Note, ...]:
        """The page compares the groups. It reads no rows, and so checks no residuals."""
        from leastwise.report.groups import write

        write(self._groups, path, command)
        return ()

    @contextmanager
    def _new_rows(self, data: Any, running: Running) -> Iterator[NewRows]:
        with opened(data, running, self._groups.grouping.markers) as (source, runner):
            yield NewRows(source, runner, running.get("block_rows"))
