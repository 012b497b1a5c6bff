"""What the user asks of an iterative solver."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import NoReturn

import msgspec
import numpy as np

from leastwise.errors import OptionError
from leastwise.notes import listing

STOCHASTIC = ("sgd", "adam")
WITH_RATE = ("gd", "momentum", *STOCHASTIC)
METHODS = (*WITH_RATE, "lbfgs", "cg")


class GradientDescent(msgspec.Struct, frozen=True):
    """An iterative solver: "gd", "momentum", "sgd", "adam", "lbfgs" or "cg".

    `rate` is chosen from the curvature unless given. `tol` is the relative error allowed in the
    coefficients. For sgd and adam, `max_iter` counts epochs, whose steps take `batch_size` rows
    drawn by `seed`. `start` lists coefficients as they are printed, output by output. Without
    `standardize`, the steps are taken on the columns in their own units.
    """

    __module__ = "leastwise"

    method: str = "gd"
    rate: float | None = None
    max_iter: int | None = None
    tol: float | None = None
    batch_size: int | None = None
    start: tuple[float, ...] | None = None
    standardize: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.method, str) or self.method not in METHODS:
            _refuse("method", self.method, f"Choose among {', '.join(METHODS)}")
        self._tidy_number("rate", math.inf, "Give a number above 0, or leave it to be chosen")
        self._tidy_number("tol", 1, "Give a fraction between 0 and 1, such as 1e-6")
        for option, least in (("max_iter", 1), ("batch_size", 1), ("seed", 0)):
            value = getattr(self, option)
            if value is not None or option == "seed":
                if not isinstance(value, Integral) or int(value) < least:
                    _refuse(option, value, f"Give a whole number, {least} or more")
                msgspec.structs.force_setattr(self, option, int(value))
        msgspec.structs.force_setattr(self, "standardize", bool(self.standardize))
        if self.start is not None:
            msgspec.structs.force_setattr(self, "start", _coefficients(self.start))
        for option, given, users in (
            ("--rate", self.rate is not None, WITH_RATE),
            ("standardize=False", not self.standardize, WITH_RATE),
            ("--batch-size", self.batch_size is not None, STOCHASTIC),
        ):
            if given and self.method not in users:
                raise OptionError(
                    f"the solver {self.method} has no use for {option}.\n"
                    f"Leave it out: it is for {listing(users)}."
                )

    @property
    def tolerance(self) -> float:
        return self.tol or (5e-4 if self.method in STOCHASTIC else 5e-7)

    def _tidy_number(self, option: str, above: float, remedy: str) -> None:
        value = getattr(self, option)
        if value is not None:
            if not (isinstance(value, Real) and 0 < float(value) < above):
                _refuse(option, value, remedy)
            msgspec.structs.force_setattr(self, option, float(value))


def _coefficients(given: Iterable[float]) -> tuple[float, ...]:
    try:
        # A matrix is laid out like `Model.coef`, with a column for each output.
        values = np.asarray(given, float).T.ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if not len(values) or not np.isfinite(values).all():
        _refuse("start", given, "Give a finite number for each coefficient, intercept first")
    return tuple(values.tolist())


def _refuse(option: str, value: object, remedy: str) -> NoReturn:
    raise OptionError(f"{option} cannot be {value!r}.\n{remedy}.")
