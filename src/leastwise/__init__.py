"""Regression from a real table to a model that people can trust.

The names below and `leastwise.sklearn` are public; every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from leastwise import old_pickles

if TYPE_CHECKING:
    from leastwise.api.fit import fit as fit
    from leastwise.api.fit import fit_arrays as fit_arrays
    from leastwise.api.fit import load as load
    from leastwise.api.grouped import GroupedModel as GroupedModel
    from leastwise.api.model import Model as Model
    from leastwise.api.results import Comparison as Comparison
    from leastwise.api.results import Effects as Effects
    from leastwise.api.results import Explanation as Explanation
    from leastwise.api.results import Inversion as Inversion
    from leastwise.api.results import Score as Score
    from leastwise.api.results import Tests as Tests
    from leastwise.api.results import compare as compare
    from leastwise.api.select import Selection as Selection
    from leastwise.api.select import select as select
    from leastwise.api.table import Inspection as Inspection
    from leastwise.api.table import Table as Table
    from leastwise.api.table import inspect as inspect
    from leastwise.api.table import read as read
    from leastwise.descent_options import GradientDescent as GradientDescent
    from leastwise.errors import DataError as DataError
    from leastwise.errors import FitError as FitError
    from leastwise.errors import FormulaError as FormulaError
    from leastwise.errors import LeastwiseError as LeastwiseError
    from leastwise.errors import ModelFileError as ModelFileError
    from leastwise.errors import OptionError as OptionError
    from leastwise.notes import LeastwiseWarning as LeastwiseWarning
    from leastwise.notes import Note as Note
    from leastwise.selection.folds import Folds as Folds
    from leastwise.settings import Ridge as Ridge

__version__ = "0.1.0"

old_pickles.register()

# Each loads when it is first used, so that `leastwise --help` needs no NumPy.
_EXPORTS = {
    "api.fit": ("fit", "fit_arrays", "load"),
    "api.grouped": ("GroupedModel",),
    "api.results": (
        "Comparison",
        "Effects",
        "Explanation",
        "Inversion",
        "Score",
        "Tests",
        "compare",
    ),
    "api.select": ("Selection", "select"),
    "selection.folds": ("Folds",),
    "api.model": ("Model",),
    "api.table": ("Inspection", "Table", "inspect", "read"),
    "errors": (
        "DataError",
        "FitError",
        "FormulaError",
        "LeastwiseError",
        "ModelFileError",
        "OptionError",
    ),
    "notes": ("LeastwiseWarning", "Note"),
    "descent_options": ("GradientDescent",),
    "settings": ("Ridge",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"leastwise.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(_HOMES)
