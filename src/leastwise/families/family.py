"""What a family must provide. Everything else sees a family only through these members.

`eta` holds the linear predictors, a column for each. For classes, Y holds an indicator of every
class, and there is a linear predictor for each class but the first.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.errors import DataError, OptionError
from leastwise.families.links import Link
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import label, number_text
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector

# Where the loss is not convex, a step takes at least this share of the expected curvature.
_LEAST_SHARE = 1e-3
_TINY = 1e-300

Statistics: TypeAlias = dict[str, str | int | float | None]
# One pass: adds up what a function gives for (eta, y, weights) of each chunk of rows.
OverRows: TypeAlias = Callable[[Callable[[Matrix, Matrix, Vector], Vector]], Vector]


@dataclass(frozen=True, slots=True, eq=False)
class Derivatives:
    """A loss at some linear predictors, row by row.

    Where q of them are joint, a subclass gives each row's q × q curvature C through the methods.
    """

    losses: Vector  # half the deviance: 0 for a perfect prediction
    residuals: Matrix  # minus the loss's derivative by each linear predictor
    # One column: the expected second derivative. Of joint predictors, as they all move together.
    curvature: Matrix

    def pair_weights(self) -> Iterator[Matrix]:
        """Weights w ≥ 0 such that a row's curvature is Σ w·ccᵀ, over the pairs j < k of outcomes.

        c is outcome k's linear predictor less outcome j's. There is a matrix for each j.
        """
        yield self.curvature

    def times(self, change: Matrix) -> Matrix:
        """Each row's C, times a change of its linear predictors."""
        return self.curvature * change

    def root_times(self, changes: Matrix) -> Matrix:
        """R times some changes, which are by row, joint predictor and direction. RᵀR is C."""
        return np.asarray(np.sqrt(self.curvature)[:, :, None] * changes)

    def matrices(self, n_joint: int) -> Matrix:
        """Each row's C."""
        units = (np.broadcast_to(unit, (len(self.losses), n_joint)) for unit in np.eye(n_joint))
        return np.stack([self.times(unit) for unit in units], axis=1)


@dataclass(frozen=True, slots=True, eq=False)
class FitTotals:
    """What a fit's statistics are made from. Deviances are by response, in the solver's units."""

    design: Design
    response: str
    n_rows: int
    weight: float
    log_weights: float
    deviance: Vector
    null_deviance: Vector
    rank: int
    effective_df: float  # for one linear predictor
    over_rows: OverRows
    has_precisions: bool  # whether any weights divide the variance, and do not count rows

    def freedom(self, n_predictors: int = 1) -> Statistics:
        """The residual and effective degrees of freedom, and the rank."""
        size = self.effective_df * n_predictors
        return {"df_residual": self.n_rows - size, "rank": self.rank, "effective_df": size}

    def of_likelihood(
        self, log_likelihood: float | None, n_predictors: int = 1, n_extra: int = 0
    ) -> Statistics:
        """The figures that every likelihood has. `n_extra` counts the family's own parameters."""
        size = self.effective_df * n_predictors
        return {
            "output": self.response,
            "deviance": float(self.deviance[0]),
            "null_deviance": float(self.null_deviance[0]),
            "df_model": size - self.design.intercept * n_predictors,
            **criteria(log_likelihood, size + n_extra, self.n_rows),
            **self.freedom(n_predictors),
        }


@dataclass(frozen=True, slots=True, eq=False)
class Assessment:
    """A family's account of a fit."""

    statistics: list[Statistics]  # by response
    # By linear predictor, if it is estimated: then tests are t tests. None if it is 1.
    dispersion: Vector | None = None
    notes: tuple[Note, ...] = ()
    # Pearson's dispersion, if it is plainly more than the 1 that the family takes.
    overdispersion: float | None = None


@dataclass(frozen=True)
class Family(ABC):
    """A loss, its link, and the distribution behind them. Further fields are its parameters."""

    link: Link

    name: ClassVar[str]
    title: ClassVar[str]  # "Poisson regression"
    links: ClassVar[tuple[str, ...]]  # the default first
    # What `select` and `score` call the mean loss, and that as a multiple of `Derivatives.losses`.
    loss_name: ClassVar[str] = "deviance"
    loss_factor: ClassVar[float] = 2.0
    # What else `score` gives for each output.
    score_names: ClassVar[tuple[str, ...]] = ()
    # A bound on the loss's second derivative.
    greatest_curvature: ClassVar[float] = math.inf
    # Whether the loss is the squared error of eta, so that a summary can stand for the rows.
    is_least_squares: ClassVar[bool] = False
    # Whether Y is indicators of classes, whose probabilities are the mean.
    models_classes: ClassVar[bool] = False
    # Whether they have an order, and their linear predictors differ only in the intercept.
    orders_classes: ClassVar[bool] = False
    # Whether Y holds whole numbers, so that its quantiles rise in steps.
    models_counts: ClassVar[bool] = False
    # Whether the prediction is a reading that could be repeated: no probability and no quantile.
    predicts_readings: ClassVar[bool] = True
    # Whether the loss is minus a log-likelihood, whose curvature is the expected one and positive.
    is_likelihood: ClassVar[bool] = True
    # What it means that no finite fit exists. It takes the names of the inputs at fault.
    separated: ClassVar[str] = ""

    @abstractmethod
    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        """The loss and its first two derivatives. The loss is NaN where eta gives no valid mean."""

    @abstractmethod
    def assess(self, fit: FitTotals) -> Assessment:
        """The statistics of a fit, as R defines them."""

    def losses(self, eta: Matrix, y: Matrix) -> Vector:
        """Those of `derivatives`, where nothing else is wanted."""
        return self.derivatives(eta, y).losses

    def observed_curvature(self, eta: Matrix, y: Matrix) -> Matrix | None:
        """The loss's own second derivative, where it differs from the expected one."""
        return None

    def step_curvature(self, eta: Matrix, y: Matrix, found: Derivatives) -> Matrix | None:
        """A positive curvature that Newton's steps should take in place of the one `found`."""
        observed = self.observed_curvature(eta, y)
        return None if observed is None else np.maximum(observed, _LEAST_SHARE * found.curvature)

    def pearson(self, found: Derivatives) -> Matrix:
        """By row and response: a term whose mean estimates the dispersion."""
        return np.square(found.residuals) / np.maximum(found.curvature[:, :1], _TINY)

    def of_output(self, output: int | None) -> Self:
        """The family of one of several outputs that are fitted apart; of all, for None."""
        return self

    def for_weights(self, weights: Vector | None) -> Self:
        """The family for rows of these weights, where a weight does more than multiply the loss."""
        return self

    def row_scores(self, eta: Matrix, y: Matrix) -> Matrix:
        """What `score` averages: the loss and then each of `score_names`, by row and output."""
        return self.loss_factor * self.derivatives(eta, y).losses[None, :, None]

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the size of the noise is a parameter, and not fixed by the mean."""
        return False

    @property
    def output_suffixes(self) -> tuple[str, ...]:
        """A response gives an output for each of these, with that at the end of its name."""
        return ("",)

    def complaint(self, value: float) -> str | None:
        """Why the response cannot take this value, and on a second line what to do; or None."""
        return None

    def n_predictors(self, n_outputs: int) -> int:
        """How many linear predictors go with so many columns of Y."""
        return n_outputs - self.models_classes

    def n_slopes(self, n_outputs: int) -> int:
        """How many coefficients of each column are solved for together."""
        is_joint = self.models_classes and not self.orders_classes
        return self.n_predictors(n_outputs) if is_joint else 1

    def mean(self, eta: Matrix) -> Matrix:
        """The expected Y."""
        return self.link.mean(eta)

    def mean_slopes(self, eta: Matrix, means: Matrix) -> Matrix:
        """Of joint predictors: the derivatives of `mean`, by row, class and linear predictor."""
        raise NotImplementedError

    def start(self, means: Vector) -> Vector:
        """The linear predictors whose expected Y is `means`; not finite if there are none."""
        return self.link.eta(means)

    @np.errstate(all="ignore")  # a mean that the link cannot reach is refused at the start
    def typical_curvature(self, means: Vector) -> float:
        """About the second derivative of a model without inputs."""
        return float(self.derivatives(self.start(means)[None], means[None]).curvature[0, 0])

    def coupling(self, n_predictors: int) -> Matrix:
        """K, such that a penalty P on the coefficients W is the trace of Wᵀ P W K."""
        return np.eye(n_predictors)

    def outcomes(self, y: Matrix) -> Matrix | None:
        """Which outcomes each row holds, as 0 or 1; None if every fit is finite.

        Outcome 0 has the linear predictor 0, and the others one each. A row's loss stays bounded
        for as long as no outcome overtakes one that the row holds.
        """
        return None

    def refitted(self, over_rows: OverRows) -> Self:
        """The family with the parameters that suit the current coefficients; itself if they do."""
        return self

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        """A quantile of a new response, whose mean has this standard error.

        `dispersion` is the fit's over the row's weight.
        """
        raise OptionError(
            f"the {self.name} family has no prediction interval.\nUse --interval confidence."
        )

    @property
    def parameters(self) -> dict[str, Any]:
        """Its fields but the link, as they are saved."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}


def criteria(log_likelihood: float | None, n_parameters: float, n_rows: int) -> Statistics:
    """The log-likelihood, AIC and BIC."""
    if log_likelihood is None:
        return {"log_likelihood": None, "aic": None, "bic": None}
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * n_parameters - 2 * log_likelihood,
        "bic": math.log(n_rows) * n_parameters - 2 * log_likelihood,
    }


def check_response(family: Family, expression: str, rows: Rows) -> None:
    """Raise a DataError at the first row whose response is outside the family's range."""
    values = rows.values(expression)
    if not (rows.size and (family.complaint(values.min()) or family.complaint(values.max()))):
        return
    row = next(row for row, value in enumerate(values.tolist()) if family.complaint(value))
    raise DataError(
        f"{rows.locate(row)}: {label(parse_expression(expression))} is {number_text(values[row])}, "
        f"{family.complaint(values[row])}"
    )
