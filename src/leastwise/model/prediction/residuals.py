"""Each row's residual, leverage and influence, as R's rstudent, hatvalues and cooks.distance."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import Scan
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.families.family import Derivatives, check_response
from leastwise.formula.lags import lag_call
from leastwise.inference.leverage import Leverage, Whitened
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.predict import Predictor
from leastwise.notes import Note, counted
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import squared_lengths
from leastwise.penalties.ridge import ridge_penalty
from leastwise.summary.dataset import Dataset, Reader, chunk_rows
from leastwise.summary.moments import summary_moments
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums, Together

COLUMNS = ("residual", "studentized", "leverage", "cooks_distance")
# The most coefficients for which the Hessian is worked out again from the rows.
_MOST_REFACTORED = 2_000
_LEAST_ROOM = 1e-10  # below a leverage of 1
_SAME_DEVIANCE = 1e-6
# Triangular factors of the Hessian; and of the weighted rows, by which ridge is scaled.
Factors = Together[QRSummary, QRSummary]


@dataclass(frozen=True, slots=True, eq=False)
class Residuals:
    """Works out `COLUMNS` for each row that has its inputs and its response."""

    predictor: Predictor
    row_filter: RowFilter
    # By linear predictor of a joint model: a root of the inverse Hessian. None if it is unknown.
    roots: Matrix | None

    def block(self, block: Block) -> Matrix:
        """By column, response and row; NaN where there is none."""
        fitted = self.predictor.fitted
        found = np.full((len(COLUMNS), len(fitted.statistics), block.n_rows), np.nan)
        width = 0 if self.roots is None else self.roots[:, 0].size * len(fitted.statistics)
        for chunk in self.row_filter.cut(block, chunk_rows(fitted.design.row_entries + width)):
            rows = self.predictor.labelled(self.row_filter.usable(chunk)[0])
            x = self.predictor.predictors(rows)
            eta, y = self.predictor.eta(rows, x), self.predictor.encoder.responses(rows)
            found[0][:, rows.positions] = self._plain(rows, eta, y).T
            if self.roots is not None:
                derivatives = fitted.distribution.derivatives(eta, y)
                # Under frequency weights, these are of any one of a row's copies.
                weights = np.ones(rows.size) if rows.precisions is None else rows.precisions
                white = np.array([x @ root for root in self.roots])
                influence = _influence(fitted, Whitened(eta, white, derivatives, weights))
                found[1:, :, rows.positions] = influence
        return found

    def _plain(self, rows: Rows, eta: Matrix, y: Matrix) -> Matrix:
        """Observed less predicted. Of several classes: 1 less the chance of the true one."""
        fitted = self.predictor.fitted
        mean = fitted.distribution.mean(eta)
        if fitted.gives_probabilities:
            missed: Matrix = (y * (1 - mean)).sum(axis=1, keepdims=True)
            return (y - mean)[:, 1:] if y.shape[1] == 2 else missed
        if self.predictor.asked.original_scale:
            observed, predicted = self.predictor.on_original_scale(rows, y, eta)
            return observed - predicted
        scales: Vector = np.array([output.scale for output in fitted.design.output_variables])
        return (y - mean) / scales


@np.errstate(all="ignore")
def _influence(fitted: Fitted, white: Whitened) -> Matrix:
    """The last three columns, from one Newton step towards the fit without each row."""
    family, gradients = fitted.distribution, white.gradients
    leverage = Leverage.of(white.factors, _LEAST_ROOM)
    leverages, steps = leverage.values.sum(axis=1), leverage.corrected(gradients, 1)
    deviances = white.weights * _deviances(fitted, white.derivatives).T
    result = np.empty((3, *deviances.shape))
    for k, deviance in enumerate(deviances):
        without = 1.0
        if family.estimates_dispersion:
            df = fitted.figure("df_residual", k) - 1
            left = _deviance(fitted, k) - deviance / (1 - leverages)
            without = left / df if df > 0 else math.nan
        signs = np.sign(white.slopes[:, k]) if len(white.white) == 1 else 1
        if family.link.name == "inverse":  # eta falls as the mean rises
            signs = -signs
        studentized = signs * np.sqrt((deviance + (gradients[k] * steps[k]).sum(axis=1)) / without)
        scale = _dispersion(fitted, k) * fitted.figure("effective_df", k)
        result[:, k] = studentized, leverages, squared_lengths(steps[k]) / scale
    # The fit passes through a row of leverage 1, whatever its value.
    result[::2, :, np.isinf(leverage.room).any(axis=1)] = np.nan
    return np.where(np.isfinite(result), result, np.nan)


def prepare_residuals(predictor: Predictor, rows: NewRows) -> tuple[Residuals, list[Note]]:
    """A first pass checks that the rows are the training rows. Robust errors need a second."""
    fitted, weights = predictor.fitted, rows.weights(predictor.fitted)
    for name in fitted.responses:
        if not (rows.source.find(name) or lag_call(name)):
            raise DataError(
                f'--residuals needs the response, but {rows.source.name} has no column "{name}".\n'
                "Predict without --residuals."
            )
    needed = dict.fromkeys([*fitted.predictors, *fitted.responses, *filter(None, [weights])])
    # Training also dropped the rows that lack a cluster, or a column of another candidate.
    columns = [name for name in fitted.inputs if name in needed or rows.source.find(name)]

    own, roots = fitted.row_filter(needed, weights), _saved_roots(fitted)
    if obstacle := _obstacle(fitted, roots is not None):
        note = Note("no-leverage", f"Only the plain residuals are given: {obstacle}.")
        return Residuals(predictor, own, None), [note]

    def work(scan: Scan) -> tuple[Residuals, list[Note]]:
        row_filter = fitted.row_filter(columns, weights)
        dataset = Dataset(rows.runner, scan.parts, Reader(row_filter), scan.costly)
        if fitted.listed.start:
            # Training left out the levels that their effects fit exactly.
            dataset = dataset.recounted_subset(partial(map, predictor.labelled))
        step = partial(_total_deviance, predictor)
        (deviances,) = dataset.reduce(step, predictor.chunk_rows, "Checking").parts
        if not (difference := _difference(fitted, row_filter, dataset.counts, deviances)):
            found = refactored_roots(predictor, dataset) if roots is None else roots
            return Residuals(predictor, own, found), []
        message = (
            f"This is not the training table: {difference}. The residuals hold, but the "
            "studentized ones, leverage and Cook's distance belong to the training rows, and are "
            "left empty."
        )
        return Residuals(predictor, own, None), [Note("other-rows", message)]

    return rows.run(fitted, columns, work)


def _obstacle(fitted: Fitted, saved: bool) -> str | None:
    """Why the model has no leverage."""
    settings, kinds = fitted.settings, {term.kind for term in fitted.design.terms}
    if settings.robust or settings.quantile or settings.lasso:
        kind = "the lasso" if settings.lasso else "a robust or quantile fit"
        return f"leverage and Cook's distance are not defined for {kind}"
    if fitted.instruments:
        return "leverage and Cook's distance are not worked out for a fit with instruments"
    if settings.weight_kind == "sampling":
        return "leverage and Cook's distance are not defined under sampling weights"
    if fitted.uncertainty and fitted.uncertainty.level_roots is not None:
        return "a shrunk term has too many levels for leverage to be kept"
    if saved:
        return None
    if kinds & {"smooth", "shrunk"}:
        return "with smooth or shrunk terms, leverage needs --se classical or hc2"
    if fitted.distribution.orders_classes:
        return "for ordered classes, leverage needs classical errors and no absorbed effects"
    if fitted.coef.size > _MOST_REFACTORED:
        return f"leverage is worked out for up to {_MOST_REFACTORED:,} coefficients"
    return None


def _saved_roots(fitted: Fitted) -> Matrix | None:
    if (roots := fitted.hessian_roots) is None or fitted.listed.start:
        return None
    return roots if fitted.gives_probabilities else roots[:1]


def _deviances(fitted: Fitted, found: Derivatives) -> Matrix:
    """By row and response."""
    if fitted.distribution.is_least_squares:
        return np.square(found.residuals)
    return np.maximum(2 * found.losses[:, None], 0)


def _deviance(fitted: Fitted, response: int) -> float:
    """Of the fit, in the solver's units."""
    if fitted.distribution.is_least_squares:
        return _dispersion(fitted, response) * (fitted.figure("df_residual", response) or math.nan)
    return fitted.figure("deviance", response) or math.nan


def _dispersion(fitted: Fitted, response: int) -> float:
    if not fitted.distribution.is_least_squares:
        return float(fitted.statistics[response].get("dispersion") or 1)
    sd = fitted.figure("residual_sd", response) or math.nan
    return (sd * fitted.design.output_variables[response].scale) ** 2


def _total_deviance(predictor: Predictor, rows: Rows) -> Sums:
    fitted, rows = predictor.fitted, predictor.labelled(rows)
    if fitted.design.outputs:
        check_response(fitted.distribution, fitted.design.outputs[0].expression, rows)
    found = fitted.distribution.derivatives(predictor.eta(rows), predictor.encoder.responses(rows))
    return Sums((rows.weights_or_ones @ _deviances(fitted, found),))


def _difference(fitted: Fitted, row_filter: RowFilter, counts: RowCounts, deviances: Vector) -> str:
    """The first sign that these are other rows than the model was fitted to; or nothing."""
    if counts.used != fitted.rows.used:
        return (
            f"it has {counted(counts.used, 'usable row')}, and the model had {fitted.rows.used:,}"
        )
    if fitted.settings.weights != row_filter.weights:
        return f'it lacks the weights, "{fitted.settings.weights}"'
    for name, ends in row_filter.ranges(counts).items():
        trained = np.array([fitted.inputs[name].low, fitted.inputs[name].high], float)
        if not np.allclose(ends, trained, rtol=1e-12, atol=0):
            return f"{name} has another range"
    if any(note.code == "exact-fit" for note in fitted.notes):
        return ""  # its error is only rounding
    for k, deviance in enumerate(deviances.tolist()):
        if abs(deviance - _deviance(fitted, k)) > _SAME_DEVIANCE * deviance:
            return "the model's error on it is not its training error"
    return ""


def refactored_roots(predictor: Predictor, dataset: Dataset) -> Matrix:
    """As `inverse_roots`, for a model that does not keep them. One pass."""
    fitted = predictor.fitted
    size = chunk_rows(fitted.design.width * _n_joint(fitted) ** 2)
    return inverse_roots(fitted, dataset.reduce(partial(_of_rows, predictor), size, "Leverage"))


def factors_of(fitted: Fitted, x: Matrix, y: Matrix, eta: Matrix, weights: Vector) -> Factors:
    """Those of some rows."""
    design, count = fitted.design, _n_joint(fitted)
    ones = np.ones((len(x), design.width - design.y.stop))
    matrix = np.hstack([x, y, ones]) * np.sqrt(weights)[:, None]
    # Each linear predictor has columns of its own.
    columns = np.kron(np.eye(count)[:, None], x)
    factors = Whitened(eta, columns, fitted.distribution.derivatives(eta, y), weights).factors
    hessian = QRSummary.of(factors.reshape(-1, columns.shape[2]))
    return Together(hessian, QRSummary.of(matrix if fitted.settings.ridge.value else matrix[:1]))


def inverse_roots(fitted: Fitted, factors: Factors) -> Matrix:
    """By linear predictor of a joint model: a root of the inverse Hessian, with any ridge."""
    design, count, r = fitted.design, _n_joint(fitted), factors.first.r
    if fitted.settings.ridge.value:
        moments = summary_moments(design, factors.second)
        penalty = ridge_penalty(fitted.settings.ridge, design, moments)
        coupling = np.linalg.cholesky(fitted.distribution.coupling(count)).T
        r = np.vstack([r, np.kron(coupling, penalty.root)])
    norms = np.linalg.norm(r, axis=0)
    norms[norms == 0] = 1
    root: Matrix = np.linalg.pinv(r / norms, rcond=1e-11) / norms[:, None]
    return root.reshape(count, len(design.columns), -1)


def _n_joint(fitted: Fitted) -> int:
    return fitted.coef.shape[1] if fitted.gives_probabilities else 1


def _of_rows(predictor: Predictor, rows: Rows) -> Factors:
    rows = predictor.labelled(rows)
    x, y = predictor.predictors(rows), predictor.encoder.responses(rows)
    return factors_of(predictor.fitted, x.dense(), y, predictor.eta(rows, x), rows.weights_or_ones)
