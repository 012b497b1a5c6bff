"""What can go wrong. Every message says where, what, and what to do."""

import re

# The flags that are no keyword of the function that was called, by where they go in Python.
_HOMES = {
    "lw.read(data, {}=...)": "na not-na sheet names sep decimal encoding skip date-format "
    "last-year totals spellings where",
    "folds=lw.Folds({}=...)": "fold-column validation",
    "solver=lw.GradientDescent({}=...)": "rate max-iter tol batch-size start",
}
_KEYWORDS = {
    flag: home.format(flag.replace("-", "_"))
    for home, flags in _HOMES.items()
    for flag in flags.split()
}


class LeastwiseError(Exception):
    """The data, the formula or the model does not allow what was asked."""

    def __init__(self, message: str = "") -> None:
        """A traceback shows the keyword for each flag in the message."""
        super().__init__(message)
        if flags := dict.fromkeys(re.findall(r"(?<![^\s(])--([a-z][a-z-]+)", message)):
            each = (f"--{flag} is {_keyword(flag)}" for flag in flags)
            self.add_note(f"In Python, {'; '.join(each)}")


class DataError(LeastwiseError, ValueError):
    """A table cannot be read, or holds a value that cannot be used."""


class FormulaError(LeastwiseError, ValueError):
    """A formula cannot be parsed, or does not suit the table."""


class FitError(LeastwiseError, ValueError):
    """The model has no answer on these rows, or the solver did not find it."""


class ModelFileError(LeastwiseError, ValueError):
    """A saved model is damaged, too new, or not a model."""


class OptionError(LeastwiseError, ValueError):
    """An option is wrong whatever the data. The command exits with status 2."""


def _keyword(flag: str) -> str:
    if flag.startswith("no-"):
        return f"{flag.removeprefix('no-')}=False"
    return _KEYWORDS.get(flag, f"{flag.replace('-', '_')}=...")
