"""Pickles of the first release name its internal modules. These lead to where their classes are.

Later pickles hold the model file, and name only public classes.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "assess.selection": "inference.selection",
    "model.settings": "settings",
    "search.folds": "selection.folds",
    "solve.method": "descent_options",
    "solve.penalty": "settings",
    "solve.solution": "solvers.solution",
}


class _Moved(ModuleType):
    """Imports nothing until a class is asked of it."""

    def __getattr__(self, name: str) -> Any:
        home = _MOVED.get(self.__name__.removeprefix("leastwise."))
        if home is None or not name[0].isupper():
            raise AttributeError(name)
        return getattr(import_module(f"leastwise.{home}"), name)


def register() -> None:
    """Let `pickle` find the old modules."""
    for name in ("assess", "search", "solve", *_MOVED):
        sys.modules[f"leastwise.{name}"] = _Moved(f"leastwise.{name}")
