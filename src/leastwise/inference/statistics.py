"""The figures that sum up a fit, as R defines them."""

import math
from typing import TypeAlias

import numpy as np

from leastwise.design.design import Design
from leastwise.notes import Note
from leastwise.numeric import Matrix
from leastwise.solvers.solution import Solution

Statistics: TypeAlias = dict[str, str | int | float | None]


def least_squares_statistics(
    design: Design, solution: Solution, n: int, log_weights: float
) -> tuple[list[Statistics], list[Note]]:
    df_model = solution.effective_df - design.intercept
    df = n - solution.effective_df
    found: list[Statistics] = []
    notes = []
    for k, (name, output) in enumerate(
        zip(design.output_names, design.output_variables, strict=True)
    ):
        error, total = float(solution.deviance[k]), float(solution.null_deviance[k])
        unexplained = error / total if total else None
        if df_model == 0 and total:
            unexplained = 1.0
        log_likelihood = None
        if error and df > 0:
            log_variance = math.log(error / n) - 2 * math.log(output.scale)
            log_likelihood = (log_weights - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
        adjusted, f_statistic = None, None
        if unexplained is not None and df > 0:
            adjusted = 1 - unexplained * (n - design.intercept) / df
            if unexplained and df_model > 0:
                f_statistic = max(total - error, 0) / df_model / (error / df)
        found.append(
            {
                "output": name,
                "residual_sd": math.sqrt(error / df) / output.scale if df > 0 else None,
                "r_squared": None if unexplained is None else 1 - unexplained,
                "adj_r_squared": adjusted,
                "f_statistic": f_statistic,
                "df_model": df_model,
                # The variance is a parameter too.
                **_criteria(log_likelihood, solution.effective_df + 1, n),
                "df_residual": df,
                "rank": solution.rank,
                "effective_df": solution.effective_df,
            }
        )
        # The response's own rounding, which shifting hid.
        rounding = 1e-30 * (total + n * (output.shift * output.scale) ** 2)
        if not total:
            message = f"{name} is constant, so there is nothing to explain and R² is undefined."
            notes.append(Note("constant-response", message, (name,)))
        elif df > 0 and error <= rounding:
            message = f"The fit of {name} is exact, so its errors and p-values measure rounding."
            notes.append(Note("exact-fit", message, (name,)))
    if df <= 0:
        message = (
            f"There are as many coefficients as rows ({n:,}), so the fit passes through every "
            "row and its uncertainty is undefined. Use fewer terms, more rows or --ridge."
        )
        notes.append(Note("no-residual-df", message))
    if not design.intercept:
        message = "Without an intercept R² is uncentred: it compares with 0, not with the mean."
        notes.append(Note("uncentred-r-squared", message))
    return found, notes


def likelihood_statistics(name: str, design: Design, solution: Solution, n: int) -> Statistics:
    deviance, n_scores = float(solution.deviance[0]), solution.coef.hi.shape[1]
    parameters = solution.effective_df * n_scores
    return {
        "output": name,
        "deviance": deviance,
        "null_deviance": float(solution.null_deviance[0]),
        "df_model": parameters - design.intercept * n_scores,
        **_criteria(-deviance / 2, parameters, n),
        "df_residual": n - parameters,
        "rank": solution.rank,
        "effective_df": parameters,
    }


def wald_f(coef: Matrix, root: Matrix) -> float | None:
    """The F statistic for all of `coef` being 0, given a root of its covariance."""
    norms = np.linalg.norm(root, axis=1)
    if not len(coef) or not norms.all():
        return None
    left, values, _ = np.linalg.svd(root / norms[:, None], full_matrices=False)
    # With fewer clusters than coefficients the covariance is singular.
    if values[-1] < 1e-7 * values[0]:
        return None
    return float(np.square(left.T @ (coef / norms) / values).mean())


def _criteria(log_likelihood: float | None, parameters: float, n: int) -> Statistics:
    if log_likelihood is None:
        return {"log_likelihood": None, "aic": None, "bic": None}
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": math.log(n) * parameters - 2 * log_likelihood,
    }
