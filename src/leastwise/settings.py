"""What was asked of a fit. It is saved with the model."""

from collections.abc import Collection
from numbers import Integral
from typing import Self

import msgspec

from leastwise import limits
from leastwise.descent_options import METHODS, GradientDescent
from leastwise.errors import OptionError
from leastwise.families import FAMILIES
from leastwise.families.links import LINKS
from leastwise.strengths import Ridge as Ridge
from leastwise.strengths import Strength as Strength
from leastwise.strengths import Strengths, checked_strengths, single_strength

MISSING = ("drop", "fill")
STANDARD_ERRORS = ("auto", "classical", "hc1", "hc2", "hc3", "hac")
WEIGHT_KINDS = ("precision", "frequency", "sampling")
SOLVERS = ("auto", "direct", "pinv", *METHODS)


def share_defaults(struct: msgspec.Struct) -> None:
    """Make each field that equals its default that very object, which a saved model then omits."""
    names = struct.__struct_fields__[::-1]
    for name, default in zip(names, struct.__struct_defaults__[::-1], strict=False):
        if isinstance(default, float | str) and getattr(struct, name) == default:
            msgspec.structs.force_setattr(struct, name, default)


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The options of `fit`, checked against each other."""

    family: str | None = None
    weights: str | None = None
    ridge: Ridge = Ridge()
    firth: bool = False
    positive: str | None = None
    se: str = "auto"
    cluster: str | tuple[str, ...] | None = None
    level: float = 0.95
    solver: str = "auto"
    descent: GradientDescent | None = None  # present if the solver is iterative
    link: str | None = None
    power: float | None = None
    lasso: Strengths = 0.0
    robust: bool = False
    quantile: tuple[float, ...] = ()
    threshold: float | None = None  # from which the positive class is predicted
    missing: str = "drop"
    lags: int | None = None
    weight_kind: str | None = None  # None if it was not said
    time: str | None = None  # the clock of a series
    group: str | None = None  # the units of a panel
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.family is not None:
            check_choice("family", self.family, FAMILIES)
        if self.link is not None:
            check_choice("link", self.link, LINKS)
        check_choice("se", self.se, STANDARD_ERRORS)
        if self.weight_kind is not None:
            self._check_weight_kind()
        check_choice("missing", self.missing, MISSING)
        check_choice("solver", self.solver, SOLVERS)
        check_fraction("level", self.level, 0.95)
        if self.threshold is not None:
            check_fraction("threshold", self.threshold, 0.3)
        msgspec.structs.force_setattr(self, "lasso", checked_strengths("lasso", self.lasso))
        for quantile in self.quantile:
            check_fraction("quantile", quantile, 0.5)
        if self.descent is None and self.solver in METHODS:
            msgspec.structs.force_setattr(self, "descent", GradientDescent(self.solver))
        named = [("weights", self.weights), ("time", self.time), ("group", self.group)]
        for option, column in (*named, *(("cluster", c) for c in self.clusters)):
            if not isinstance(column, str | None):
                raise OptionError(
                    f"{option} must be a column's name.\nAdd the values to the table."
                )
        if self.power is not None and not (self.family == "tweedie" and type(self.power) is float):
            raise OptionError(
                "--power is a number between 1 and 2, for --family tweedie.\nLeave it out."
            )
        if self.firth and self.descent is not None:
            raise OptionError(f"--firth needs Newton's method, not {self.solver}.\nDrop --solver.")
        for name in (*self.increasing, *self.decreasing):
            if not isinstance(name, str):
                raise OptionError(f"--increasing and --decreasing take names, not {name!r}.")
            if name in self.increasing and name in self.decreasing:
                raise OptionError(f'"{name}" is both --increasing and --decreasing.\nDrop one.')
        self._check_errors()
        share_defaults(self)
        if self.firth and self.ridge.strength:
            raise OptionError("--firth and --ridge are two remedies for one thing.\nChoose one.")

    def _check_weight_kind(self) -> None:
        kind = self.weight_kind
        check_choice("weight_kind", kind, WEIGHT_KINDS)
        if self.weights is None:
            raise OptionError("--weight-kind needs --weights.\nAdd that, or leave it out.")
        if kind == "frequency" and (self.se == "hac" or self.time is not None):
            raise OptionError(
                "a row of a series cannot stand for several.\n"
                "If each is a mean of so many, use --weight-kind precision."
            )
        if kind != "precision" and self.robust:
            raise OptionError(
                f"--robust takes precision weights, and not {kind} weights.\n"
                "For a fit that resists outliers in the response, use --quantile 0.5."
            )

    def _check_errors(self) -> None:
        if self.clusters and self.se in ("hc3", "hac"):
            raise OptionError(
                f"clustered errors have no {self.se.upper()} form here.\nDrop --se or --cluster."
            )
        if len(self.clusters) > 2:
            raise OptionError(
                "errors can be clustered in two ways at most.\nKeep the coarsest two."
            )
        if self.lags is not None:
            if self.se != "hac":
                raise OptionError("--lags is for --se hac.\nAdd that, or leave it out.")
            if not isinstance(self.lags, Integral) or self.lags < 0:
                raise OptionError(f"lags cannot be {self.lags!r}.\nGive a whole number, 0 or more.")
            limits.LAGS.check(self.lags, f"--lags {self.lags}")
            msgspec.structs.force_setattr(self, "lags", int(self.lags))

    @property
    def clusters(self) -> tuple[str, ...]:
        """The columns that the errors are clustered by."""
        if self.cluster is None:
            return ()
        return self.cluster if isinstance(self.cluster, tuple) else (self.cluster,)

    @property
    def is_monotone(self) -> bool:
        """Whether the prediction is held to rise or fall with some input."""
        return bool(self.increasing or self.decreasing)

    @property
    def precisions(self) -> str | None:
        """The column of weights, if they divide each row's variance. Trials and exposures do."""
        return self.weights if self.weight_kind in (None, "precision") else None

    @property
    def takes_no_exposure(self) -> bool:
        """Whether an offset of minus infinity gives the mean 0, which the response can be."""
        kind = FAMILIES[self.family or "gaussian"]
        return bool(kind.separated) and (self.link or kind.links[0]) == "log"

    @property
    def groupings(self) -> tuple[str, ...]:
        """The columns of the clusters, and of a panel's units."""
        return tuple(dict.fromkeys([*self.clusters, *filter(None, [self.group])]))

    @property
    def strength(self) -> Strength:
        """The penalties' strengths, where there must be just one of each."""
        return Strength(self.ridge.value, single_strength("lasso", self.lasso))

    @property
    def classical_errors(self) -> bool:
        """Whether the standard errors are classical, at least unless the rows contradict them."""
        is_survey = self.weight_kind == "sampling"
        return self.se in ("auto", "classical") and self.cluster is None and not is_survey

    def at(self, strength: Strength) -> Self:
        """The same, with these strengths."""
        ridge = msgspec.structs.replace(self.ridge, strength=strength.ridge)
        return msgspec.structs.replace(self, ridge=ridge, lasso=strength.lasso)


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{option} cannot be {value!r}.\nChoose among {', '.join(choices)}.")


def check_fraction(option: str, value: object, example: float) -> None:
    if not (isinstance(value, float) and 0 < value < 1):
        raise OptionError(
            f"{option} cannot be {value!r}.\nGive a fraction between 0 and 1, such as {example}."
        )
