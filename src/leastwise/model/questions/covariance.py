"""A model's coefficients with their covariance, for the questions that are put to it."""

from collections.abc import Sequence

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.expansion import Expansion
from leastwise.errors import FitError
from leastwise.inference.wald import Estimates
from leastwise.model.fitted import Fitted
from leastwise.numeric import Mask, Matrix
from leastwise.numeric.sparse import stack


def joint_outputs(fitted: Fitted) -> list[tuple[int, ...]]:
    """The outputs whose covariance with each other is known: all classes, or each by itself."""
    every = tuple(range(fitted.coef.shape[1]))
    return [every] if fitted.gives_probabilities else [(output,) for output in every]


def estimates_of(fitted: Fitted, outputs: Sequence[int]) -> Estimates:
    """In the solver's columns, one output after another. Without errors the root is empty."""
    coef = fitted.coef[:, list(outputs)].T.ravel()
    root: Matrix = np.zeros((len(coef), 0))
    null, surplus, own = root, root, None
    if (uncertainty := fitted.uncertainty) is not None:
        root = np.vstack([uncertainty.root(output) for output in outputs])
        if uncertainty.level_roots is not None:
            own = stack([uncertainty.own_root(output) for output in outputs])
        if uncertainty.surplus is not None:
            negative = msgspec.structs.replace(uncertainty, roots=uncertainty.surplus)
            surplus = np.vstack([negative.root(output) for output in outputs])
    if fitted.constraints is not None:
        null = np.kron(np.eye(len(outputs)), fitted.constraints.null)
    return Estimates(coef, root, null, fitted.has_classical_errors, own, surplus).cleaned()


def absorbed_columns(fitted: Fitted) -> Mask:
    """Those that have no covariance: absorbed effects, and the intercept that goes with them."""
    absorbed = np.ones(len(fitted.design.columns), bool)
    absorbed[fitted.listed] = False
    return absorbed


def is_penalised(fitted: Fitted) -> bool:
    """Whether a penalty shrinks any coefficient, other than a mixed model's random effects."""
    kinds = {term.kind for term in fitted.design.terms} - ({"shrunk"} if fitted.mixed else set())
    return any(fitted.settings.strength) or not kinds.isdisjoint(("smooth", "shrunk"))


def require_errors(fitted: Fitted, wanted: str) -> None:
    """Raise a FitError if the model has no covariance, and so cannot give what is wanted."""
    if fitted.gives_errors:
        return
    if fitted.uncertainty is not None:
        why = next(note for note in fitted.notes if note.code == fitted.uncertainty.withheld)
        raise FitError(f"this model gives no {wanted}.\n{why.message}")
    if fitted.settings.lasso:
        raise FitError(
            f"the lasso has no standard errors, so it gives no {wanted}.\nFit without --lasso."
        )
    raise FitError(
        f"this model has no standard errors, so it gives no {wanted}.\n"
        "Its notes say why: leastwise show prints them."
    )


def covariance(fitted: Fitted) -> Matrix:
    """In the user's units, for the listed coefficients of each output. NaN where it is unknown."""
    require_errors(fitted, "covariance")
    design, listed, count = fitted.design.without_absorbed(), fitted.listed, fitted.coef.shape[1]
    size, expansion = len(design.names[listed]), Expansion(design)
    limits.DENSE_COLUMNS.check(size * count, "The covariance")
    result = np.full((size * count,) * 2, np.nan)
    for outputs in joint_outputs(fitted):
        estimates, scale = estimates_of(fitted, outputs), design.output_variables[outputs[0]].scale
        root, surplus = (
            np.vstack(
                [expansion.times(own[design.x])[listed] for own in np.split(whole, len(outputs))]
            )
            / scale
            for whole in (estimates.root, estimates.surplus)
        )
        within = slice(outputs[0] * size, (outputs[-1] + 1) * size)
        result[within, within] = root @ root.T - surplus @ surplus.T
        if estimates.own is not None:
            own = estimates.own[~np.tile(absorbed_columns(fitted), len(outputs))] / scale
            result[within, within] += (own @ own.T).toarray()
    shown = fitted.listing
    places = (shown.predictors * size + shown.columns[:, None] - listed.start).T.ravel()
    signs = np.where(np.isnan(shown.take(fitted.std_errors)), np.nan, shown.signs).T.ravel()
    return np.asarray(result[np.ix_(places, places)] * np.outer(signs, signs))
