"""What a search reports. The loss is the RMSE, or for another family its mean loss."""

from typing import Any, Literal

import msgspec

from leastwise.inference.spread import Spread
from leastwise.settings import share_defaults


class LassoPath(msgspec.Struct, frozen=True):
    """The winner's formula and ridge, at each strength of the lasso from the largest down."""

    lassos: tuple[float, ...]
    # By strength. The losses are None where a fold could not be fitted.
    cv_loss: tuple[float | None, ...]
    cv_se: tuple[float | None, ...]
    n_kept: tuple[int, ...]  # on all the rows, without the intercept
    # The first few to enter. Their coefficients are by term and strength, per standard deviation.
    terms: tuple[str, ...]
    coefficients: tuple[tuple[float, ...], ...]
    # For each term that the winner keeps: in how many of the folds it was kept.
    n_folds: int
    folds_kept: dict[str, int]


class Candidate(msgspec.Struct, frozen=True, omit_defaults=True):
    """The losses are None where it could not be fitted."""

    formula: str
    ridge: float
    train_loss: float | None
    cv_loss: float | None
    cv_se: float | None
    size: int  # columns, with the intercept
    effective_df: float | None
    lasso: float = 0.0
    link: str | None = None  # if the automatic model chose another
    detail: bool = False  # whether it is the automatic model with its detail
    description: str | None = None  # in the search of a series: what it has, in words

    def __post_init__(self) -> None:
        share_defaults(self)


class CurvePoint(msgspec.Struct, frozen=True):
    rows: int
    train_loss: float
    cv_loss: float


class Diagnosis(msgspec.Struct, frozen=True):
    verdict: Literal["balanced", "high-bias", "high-variance"]
    advice: str


class Importance(msgspec.Struct, frozen=True):
    """How much an input, or a pair beyond its inputs' own effects, moves the linear predictor."""

    inputs: tuple[str, ...]
    sd: float  # of its effect over the rows
    share: float  # of the sum of all their variances


class Beyond(msgspec.Struct, frozen=True):
    """The error on rows with a level of a column that training never saw, or later than its own."""

    column: str
    kind: Literal["new-level", "later"]
    loss: float
    spreads: tuple[Spread, ...] = ()  # by response, for the intervals of such rows


class DetailReport(msgspec.Struct, frozen=True):
    """What detail adds to the readable terms."""

    share: float  # its variance, over that plus the variance of the terms
    readable_weight: float  # of the terms beside it: 1, except for classes
    tables: int
    cells: int
    centres: int
    # The inputs that it uses together, those that matter most first.
    together: tuple[Importance, ...]


class SeriesReport(msgspec.Struct, frozen=True):
    """What the search of a series found. Its losses are on the series' own scale."""

    errors: tuple[float, ...]  # the winner's RMSE at each step ahead, on the scale of its left side
    season: int  # in periods; 1 without one


class SelectionReport(msgspec.Struct, frozen=True, omit_defaults=True):
    best: Candidate
    candidates: tuple[Candidate, ...]
    nested_loss: float | None
    test_loss: float | None
    learning_curve: tuple[CurvePoint, ...]
    diagnosis: Diagnosis
    loss: str  # `Family.loss_name`
    validation: str  # in words: "5 folds by user"
    # For a classifier: what `score` gives, on the winner's held-out predictions.
    # A default from a factory is always written to the JSON.
    scores: dict[str, Any] | None = msgspec.field(default_factory=lambda: None)
    lasso_path: LassoPath | None = None
    # After auto(): the inputs and pairs, those that matter most first.
    importance: tuple[Importance, ...] = ()
    # For the automatic model, which alone has it: the columns that it does not use, and why.
    left_out: dict[str, str] | None = None
    # By response, for validated intervals.
    spreads: tuple[Spread, ...] = ()
    # Whether the folds ran forward in time, so that prediction intervals are the validated ones.
    forward: bool = False
    # Of the automatic model: the nested error without detail.
    readable_loss: float | None = None
    detail: DetailReport | None = None
    beyond: tuple[Beyond, ...] = ()
    series: SeriesReport | None = None
