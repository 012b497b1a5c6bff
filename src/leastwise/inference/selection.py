"""What a search reports. The loss is the RMSE, or for another family its mean loss."""

from typing import Any, Literal

import msgspec

from leastwise.inference.lasso_path import LassoPath
from leastwise.settings import share_defaults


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

    def __post_init__(self) -> None:
        share_defaults(self)


class CurvePoint(msgspec.Struct, frozen=True):
    rows: int
    train_loss: float
    cv_loss: float


class Diagnosis(msgspec.Struct, frozen=True):
    verdict: Literal["balanced", "high-bias", "high-variance"]
    advice: str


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
