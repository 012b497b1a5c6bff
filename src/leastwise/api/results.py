"""The answers to questions about a model, as users hold them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from leastwise.api.model import Model
from leastwise.errors import OptionError
from leastwise.model.calibration.invert import Inverted
from leastwise.model.document import document, plain
from leastwise.model.prediction.explain import Account
from leastwise.model.prediction.score import Scores
from leastwise.model.questions.effects import AverageEffects, Effect
from leastwise.model.questions.hypotheses import TestResult, TestResults
from leastwise.notes import Note, warn
from leastwise.render.explanation import explanation_text
from leastwise.render.inversion import inversion_text
from leastwise.render.questions import effects_text, tests_text
from leastwise.render.scores import scores_text
from leastwise.settings import check_choice

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from leastwise.model.questions.compare import Compared

_TEXT_FIELDS = ("output", "term", "input", "level", "versus", "by")
Found = TypeVar("Found", Scores, TestResults, AverageEffects, Inverted, "Compared")


class _Result(Generic[Found]):
    """What was found. Its doubtful notes are raised as warnings when it is made."""

    def __init__(self, found: Found) -> None:
        self._found: Found = found
        warn(found.notes)

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._found.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        return plain(self._found)


class Score(_Result[Scores]):
    """A model's error on labelled rows: `score["rmse"]`, `score["accuracy"]`, or print it."""

    def __getitem__(self, key: str) -> Any:
        """One figure; a list of them if the model has several responses."""
        values = [entry[key] for entry in self._found.scores]
        return values[0] if len(values) == 1 else values

    def __repr__(self) -> str:
        return scores_text(self._found)


class Tests(_Result[TestResults]):
    """What `Model.test` gives. Print it for its table."""

    __test__ = False  # pytest would collect it by its name

    @property
    def table(self) -> "pl.DataFrame":
        """A row for each test, as in the JSON."""
        return _frame(self.to_dict()["tests"], TestResult)

    def __repr__(self) -> str:
        return tests_text(self._found)


class Effects(_Result[AverageEffects]):
    """What `Model.effects` gives. Print it for its table."""

    @property
    def table(self) -> "pl.DataFrame":
        """A row for each effect, as in the JSON."""
        return _frame(self.to_dict()["effects"], Effect)

    def __repr__(self) -> str:
        return effects_text(self._found)


class Inversion(_Result[Inverted]):
    """What `Model.invert` gives. Print it for its table."""

    @property
    def solutions(self) -> list[dict[str, Any]]:
        """`x`, `lower` and `upper` of each, in order, as in the JSON: an unbounded end is None."""
        return [plain(solution) for solution in self._found.solutions]

    @property
    def table(self) -> "pl.DataFrame":
        """The same as a Polars table, in which an unbounded end is infinite."""
        import polars as pl

        rows = msgspec.to_builtins(self._found.solutions)
        if not rows:
            return pl.DataFrame(schema=dict.fromkeys(("x", "lower", "upper"), pl.Float64))
        return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)

    def __repr__(self) -> str:
        return inversion_text(self._found)


class Comparison(_Result["Compared"]):
    """What `compare` gives. Print it for its table."""

    def __init__(self, found: "Compared", format: str) -> None:
        super().__init__(found)
        self._format = format

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints: `models`, `tests` and `notes`."""
        found = self._found
        models = [document(fitted) for fitted in found.models]
        for entry in () if found.comparable else (e for m in models for e in m["statistics"]):
            entry.update(dict.fromkeys(entry.keys() & {"log_likelihood", "aic", "bic"}))
        return plain({"models": models, "tests": found.tests, "notes": found.notes})

    def __repr__(self) -> str:
        from leastwise.render.comparison import comparison_text

        return comparison_text(self._found, self._format)


class Explanation:
    """What `Model.explain` gives. Print it for its words."""

    def __init__(self, accounts: Sequence[Account]) -> None:
        self._accounts = accounts

    def plot(self) -> "Figure":
        """The base, the largest parts and the result, as a Matplotlib figure."""
        from leastwise.report.plots.waterfall import waterfall

        return waterfall(self._accounts)

    def __repr__(self) -> str:
        return explanation_text(self._accounts)


def compare(*models: Model, format: str = "text") -> Comparison:
    """Models side by side, each tested against the one before it where they are nested.

    It prints in the `format` "text", "markdown" or "latex".
    """
    from leastwise.model.questions import compare as comparing

    check_choice("format", format, ("text", "markdown", "latex"))
    if len(models) < 2 or not all(isinstance(model, Model) for model in models):
        raise OptionError(
            "compare takes two or more fitted models.\nWrite compare(small, large); for a list, "
            "compare(*models). Open a saved one with load."
        )
    return Comparison(comparing.compare([model._fitted for model in models]), format)


def _frame(rows: list[dict[str, Any]], kind: type[msgspec.Struct]) -> "pl.DataFrame":
    import polars as pl

    names = kind.__struct_fields__
    return pl.DataFrame(rows, {n: pl.String if n in _TEXT_FIELDS else pl.Float64 for n in names})
