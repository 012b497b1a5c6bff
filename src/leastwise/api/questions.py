"""The answers to questions about a model, as users hold them."""

import shutil
from typing import TYPE_CHECKING, Any

import msgspec

from leastwise.api.model import Model
from leastwise.errors import OptionError
from leastwise.model.document import document, plain
from leastwise.model.questions import compare as comparing
from leastwise.model.questions.effects import AverageEffects, Effect
from leastwise.model.questions.hypotheses import TestResult, TestResults
from leastwise.notes import Note, warn
from leastwise.render.comparison import FORMATS, comparison_text
from leastwise.render.questions import effects_text, tests_text
from leastwise.settings import check_choice

if TYPE_CHECKING:
    import polars as pl

_TEXT_FIELDS = ("output", "term", "input", "level", "versus", "by")


class Tests:
    """What `Model.test` gives. Print it for its table."""

    __test__ = False  # pytest would collect it by its name

    def __init__(self, found: TestResults) -> None:
        self._found = found

    @property
    def table(self) -> "pl.DataFrame":
        """A row for each test, as in the JSON."""
        return _frame(self.to_dict()["tests"], TestResult)

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._found.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        return plain(self._found)

    def __repr__(self) -> str:
        return tests_text(self._found, shutil.get_terminal_size().columns)


class Effects:
    """What `Model.effects` gives. Print it for its table."""

    def __init__(self, found: AverageEffects) -> None:
        self._found = found

    @property
    def table(self) -> "pl.DataFrame":
        """A row for each effect, as in the JSON."""
        return _frame(self.to_dict()["effects"], Effect)

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._found.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        return plain(self._found)

    def __repr__(self) -> str:
        return effects_text(self._found, shutil.get_terminal_size().columns)


class Comparison:
    """What `compare` gives. Print it for its table."""

    def __init__(self, found: comparing.Compared, format: str) -> None:
        self._found, self._format = found, format

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._found.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints: `models`, `tests` and `notes`."""
        found = self._found
        models = [document(fitted) for fitted in found.models]
        for entry in () if found.comparable else (e for m in models for e in m["statistics"]):
            entry.update(dict.fromkeys(entry.keys() & {"log_likelihood", "aic", "bic"}))
        return plain({"models": models, "tests": found.tests, "notes": found.notes})

    def __repr__(self) -> str:
        return comparison_text(self._found, self._format, shutil.get_terminal_size().columns)


def compare(*models: Model, format: str = "text") -> Comparison:
    """Models side by side, each tested against the one before it where they are nested.

    It prints in the `format` "text", "markdown" or "latex".
    """
    check_choice("format", format, FORMATS)
    if len(models) < 2 or not all(isinstance(model, Model) for model in models):
        raise OptionError(
            "compare takes two or more fitted models.\nWrite compare(small, large); for a list, "
            "compare(*models). Open a saved one with load."
        )
    found = comparing.compare([model._fitted for model in models])
    warn(found.notes)
    return Comparison(found, format)


def _frame(rows: list[dict[str, Any]], kind: type[msgspec.Struct]) -> "pl.DataFrame":
    import polars as pl

    names = kind.__struct_fields__
    return pl.DataFrame(rows, {n: pl.String if n in _TEXT_FIELDS else pl.Float64 for n in names})
