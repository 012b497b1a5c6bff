"""How the user wants rows held out."""

from numbers import Integral
from typing import Literal

import msgspec

from leastwise import limits
from leastwise.errors import OptionError
from leastwise.settings import check_fraction


class Folds(msgspec.Struct, frozen=True):
    """`k` folds (5 unless given), or "loo" for one per row or per group.

    Rows are shuffled by `seed`, and stratified for a classifier, unless a column is named:
    `group` keeps equal values together, `time` validates each period on the earlier ones, and
    `fold_column` gives each row's fold. `validation` holds out one fraction in place of folds.
    Beside `time`, `group` names the units of a panel, each with its own lags.
    """

    __module__ = "leastwise"

    k: int | Literal["loo"] | None = None
    group: str | None = None
    time: str | None = None
    fold_column: str | None = None
    validation: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.k not in (None, "loo") and not (isinstance(self.k, Integral) and int(self.k) >= 2):
            raise OptionError(f'folds cannot be {self.k!r}.\nGive 2 or more, or "loo".')
        if isinstance(self.k, int):
            limits.FOLDS.check(self.k, f"--folds {self.k}")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise OptionError(f"seed cannot be {self.seed!r}.\nGive a whole number, 0 or more.")
        if self.validation is not None:
            check_fraction("validation", self.validation, 0.2)
        given = {
            "--folds": self.k,
            "--folds loo": self.k == "loo" or None,
            "--group": self.group,
            "--time": self.time,
            "--fold-column": self.fold_column,
            "--validation": self.validation,
        }
        for first, others in _EXCLUSIVE.items():
            for second in others:
                if given[first] is not None and given[second] is not None:
                    raise OptionError(f"{first} and {second} do not go together.\nChoose one.")

    @property
    def column(self) -> str | None:
        return self.group or self.time or self.fold_column


_EXCLUSIVE = {
    "--fold-column": ("--folds", "--group", "--time", "--validation"),
    "--time": ("--folds loo",),
    "--validation": ("--folds",),
}
