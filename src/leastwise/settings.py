"""What was asked of a fit. It is saved with the model."""

from collections.abc import Collection

import msgspec

from leastwise.errors import OptionError
from leastwise.families.family import FAMILIES
from leastwise.penalties.quadratic import Ridge
from leastwise.solvers.descent.options import METHODS, GradientDescent

STANDARD_ERRORS = ("classical", "hc1", "hc3")
SOLVERS = ("auto", "direct", "pinv", *METHODS)


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    family: str | None = None
    weights: str | None = None
    ridge: Ridge = Ridge()
    firth: bool = False
    positive: str | None = None
    se: str = "classical"
    cluster: str | None = None
    level: float = 0.95
    solver: str = "auto"
    descent: GradientDescent | None = None  # present if the solver is iterative

    def __post_init__(self) -> None:
        if self.family is not None:
            check_choice("family", self.family, FAMILIES)
        check_choice("se", self.se, STANDARD_ERRORS)
        check_choice("solver", self.solver, SOLVERS)
        if self.descent is None and self.solver in METHODS:
            msgspec.structs.force_setattr(self, "descent", GradientDescent(self.solver))
        if self.firth and self.descent is not None:
            raise OptionError(f"--firth needs Newton's method, not {self.solver}.\nDrop --solver.")
        check_fraction("level", self.level, 0.95)
        for option, column in (("weights", self.weights), ("cluster", self.cluster)):
            if not isinstance(column, str | None):
                raise OptionError(
                    f"{option} must be a column's name.\nAdd the values to the table."
                )
        if self.cluster is not None and self.se == "hc3":
            raise OptionError("clustered errors have no HC3 form here.\nDrop --se or --cluster.")
        if self.firth and self.ridge.strength:
            raise OptionError("--firth and --ridge are two remedies for one thing.\nChoose one.")


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{option} cannot be {value!r}.\nChoose among {', '.join(choices)}.")


def check_fraction(option: str, value: object, example: float) -> None:
    if not (isinstance(value, float) and 0 < value < 1):
        raise OptionError(
            f"{option} cannot be {value!r}.\nGive a fraction between 0 and 1, such as {example}."
        )
