"""A model as its JSON document."""

from itertools import compress
from typing import Any

import msgspec
import numpy as np

from leastwise.families.family import Statistics
from leastwise.model.fitted import Fitted
from leastwise.model.smoothing import smoothing
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_values, f_tail, two_sided_p
from leastwise.penalties.terms import is_unpenalised


def document(fitted: Fitted) -> dict[str, Any]:
    """What `--json` prints, with None for whatever is not finite."""
    table, classes = listed_coefficients(fitted), fitted.design.classes
    columns = [c if isinstance(c, list) else c.tolist() for c in table.values()]
    result: dict[str, Any] = {
        "formula": fitted.formula,
        "family": fitted.family,
        "link": fitted.distribution.link.name,
        "classes": None if classes is None else classes.levels,
        "ridge": fitted.settings.ridge.strength,
        "lasso": fitted.settings.lasso,
        "se": fitted.se,
        "level": fitted.settings.level,
        "rows": fitted.rows,
        "coefficients": [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)],
        "statistics": statistics(fitted),
        "solver": fitted.solver,
        "notes": fitted.notes,
    }
    if reason := se_reason(fitted):
        result["se_reason"] = reason
    if fitted.settings.threshold is not None:
        result["threshold"] = fitted.settings.threshold
    if absorbed := absorbed_levels(fitted):
        result["absorbed"] = absorbed
    if fitted.mixed:
        result["mixed"] = fitted.mixed
    if fitted.smoothing:
        result["smoothing"] = smoothing(fitted)
    if fitted.selection is not None:
        result["selection"] = selection = plain(fitted.selection)
        for entry in (selection, *selection.setdefault("beyond", [])):
            entry.pop("spreads", None)
        for candidate in (selection["best"], *selection["candidates"]):
            candidate.setdefault("lasso", 0.0)
    return plain(result)


def se_reason(fitted: Fitted) -> str | None:
    """Why `--se auto` did not give classical errors, if the rows are why."""
    found, settings = fitted.departures, fitted.settings
    if settings.se != "auto" or settings.cluster or fitted.se in ("classical", "hc1"):
        return None
    if (near := found.neighbours) is not None and not settings.ridge.value:
        within = f" within each {near.unit}" if near.unit else ""
        return (
            f"neighbours in {near.clock}{within} have related residuals "
            f"(correlation {near.correlation:.2f})"
        )
    if found.overdispersion is not None:
        return (
            f"{fitted.response} varies {found.overdispersion:.3g} times as much as the "
            f"{fitted.family} family allows"
        )
    return "the residuals are larger in some rows than in others" if found.unequal_spread else None


def reaches(fitted: Fitted) -> Matrix:
    """Half the width of each coefficient's interval, by column and output."""
    df = fitted.freedom.of_coefficients(fitted.coef.shape[1])
    return critical_values(fitted.settings.level, df) * fitted.std_errors


def intervals(fitted: Fitted) -> Matrix:
    """By end, column and output. An open end is infinite."""
    ends = fitted.estimates + np.multiply.outer([-1, 1], reaches(fitted))
    if (test := fitted.anderson_rubin) is not None:
        ends[:, test.column, 0] = test.interval(fitted.settings.level, test.unit)
    if fitted.profile:
        own = np.array(fitted.profile, float).T[:, :, None]
        ends = np.where(np.isnan(own), ends * 0 + [[[-np.inf]], [[np.inf]]], own)
    return np.asarray(ends)


def absorbed_levels(fitted: Fitted) -> dict[str, int]:
    """How many levels each absorbed category has."""
    return {c.name: len(c.levels) for c in fitted.design.categories if c.role == "absorbed"}


def plain(value: object) -> dict[str, Any]:
    """As a JSON reader would give it back: lists and dicts, with None for NaN."""
    return msgspec.json.decode(msgspec.json.encode(value), type=dict)


def coefficient_table(fitted: Fitted) -> dict[str, list[str] | Vector]:
    """Output by output, with NaN where undefined. The `df` of a z test are infinite."""
    listed, df = fitted.listing, fitted.freedom.of_coefficients(fitted.coef.shape[1])
    names, estimates = listed.names, fitted.listed_estimates.T.ravel()
    errors = listed.take(fitted.std_errors).T.ravel()
    df = np.where(np.isnan(errors), np.nan, listed.take(df).T.ravel())
    statistic = estimates / np.where(errors > 0, errors, np.nan)
    # The columns of a penalised term get no tests of their own, and may be very many.
    tested = np.tile(is_unpenalised(fitted.design)[listed.columns], len(fitted.outputs))
    p_values = np.full(len(statistic), np.nan)
    p_values[tested] = two_sided_p(statistic[tested], df[tested])
    ends = np.sort([listed.signs * listed.take(end) for end in intervals(fitted)], axis=0)
    lower, upper = (end.T.ravel() for end in ends)
    if (test := fitted.anderson_rubin) is not None:
        own = listed.columns == test.column
        statistic[own], df[own], p_values[own] = np.nan, np.nan, test.test(0)[1]
    if fitted.profile and fitted.settings.se != "classical":
        # A t test that the profile contradicts is the one that is wrong.
        is_clear = (lower > 0) | (upper < 0)
        p_values[is_clear != (p_values < 1 - fitted.settings.level)] = np.nan
    table: dict[str, list[str] | Vector] = {
        "output": [output for output in fitted.outputs for _ in names],
        "term": list(names) * len(fitted.outputs),
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistic,
        "df": df,
        "p_value": p_values,
        "lower": lower,
        "upper": upper,
    }
    if keys := ratio_keys(fitted):
        logs = np.array([estimates, lower, upper])
        logs[:, : listed.n_thresholds] = np.nan
        table |= dict(zip(keys, np.exp(np.where(logs < 709, logs, np.nan)), strict=True))
    return table


def listed_coefficients(fitted: Fitted) -> dict[str, list[str] | Vector]:
    """As `coefficient_table`, without the columns of smooth and shrunk terms."""
    table = coefficient_table(fitted)
    if not fitted.smoothing:
        return table
    kept = np.tile(is_unpenalised(fitted.design)[fitted.listing.columns], len(fitted.outputs))
    return {
        k: list(compress(c, kept)) if isinstance(c, list) else c[kept] for k, c in table.items()
    }


def ratio_keys(fitted: Fitted) -> tuple[str, ...]:
    """The keys of exp(coefficient) and its bounds, where the link gives them a meaning."""
    ratio = fitted.distribution.link.ratio
    if ratio == "odds ratio":
        return ("odds_ratio", "odds_lower", "odds_upper")
    return ("ratio", "ratio_lower", "ratio_upper") if ratio else ()


def statistics(fitted: Fitted) -> list[Statistics]:
    found = [dict(entry) for entry in fitted.statistics]
    usual = fitted.uncertainty.df if fitted.uncertainty else None
    for entry in found:
        if fitted.uncertainty and fitted.uncertainty.lags is not None:
            entry["lags"] = fitted.uncertainty.lags
        if "f_statistic" in entry:
            f, df_model = entry["f_statistic"], entry["df_model"]
            df = entry.get("f_df_residual", usual)
            known = isinstance(f, float) and isinstance(df_model, int | float) and df
            entry["f_p_value"] = f_tail(f, df_model, df) if known else None  # type: ignore[arg-type]
    return found
