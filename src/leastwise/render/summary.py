"""A model's table, as `fit` and `show` print it."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.families.family import Statistics
from leastwise.inference.data_notes import UNITS
from leastwise.model.document import (
    absorbed_levels,
    coefficient_table,
    ratio_keys,
    se_reason,
    statistics,
)
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.notes import counted, listing
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.render.bases import table_entries
from leastwise.render.lasso import lasso_rows
from leastwise.render.losses import loss_line
from leastwise.render.text import columns, number, p_value, wrap

MOST_ROWS = 200
_ERRORS = {
    "classical": "",
    "overdispersed": "errors for overdispersion",
    "series": "errors for a series",
}
_USUAL_SOLVERS = (
    "direct",
    "newton",
    "absorb",
    "2sls",
    "simplex",
    "mm",
    "smoothed",
    "lasso",
    "reml",
    "curve",
)
_MIXED = {"reml": "REML", "laplace": "Laplace's approximation", "pql": "penalised quasi-likelihood"}
_PARAMETERS = {"theta": "Theta", "power": "Power"}


def summary_text(fitted: Fitted, width: int) -> str:
    formula = fitted.formula if len(fitted.formula) < 400 else fitted.formula[:400] + " ..."
    lines = [line for text in (formula, *description(fitted)) for line in wrap(text, width)]
    found = statistics(fitted)
    for k, output in enumerate(fitted.outputs):
        lines.append("")
        if len(fitted.outputs) > 1 or fitted.settings.quantile:
            lines += wrap(f"{output}:", width)
        lines += _table_lines(coefficient_rows(fitted, k), width)
        if not fitted.gives_probabilities or k == len(fitted.outputs) - 1:
            lines += [
                "",
                *(
                    line
                    for text in fit_lines(found[min(k, len(found) - 1)])
                    for line in wrap(text, width)
                ),
            ]
    return "\n".join(lines)


def _table_lines(rows: list[list[str]], width: int) -> list[str]:
    """Without the columns of tests and intervals that are empty, nor t if that spares a wrap."""
    header = rows[0]
    full = [row for row in rows[1:] if len(row) == len(header)]
    omitted = {j for j in range(3, len(header)) if all(row[j] == "-" for row in full)}
    if not omitted and header[-3:-1] == ["t", "df"] and len(columns(rows, width)) > len(rows):
        omitted = {len(header) - 3}
    return columns([[c for j, c in enumerate(row) if j not in omitted] for row in rows], width)


def description(fitted: Fitted, *, with_errors: bool = True) -> Iterator[str]:
    """Sentences on what was fitted, to which rows, and how."""
    settings, classes = fitted.settings, fitted.design.classes
    family = fitted.distribution
    method = "Two-stage least squares" if fitted.instruments else family.title
    if fitted.design.curve:
        method = f"Nonlinear {method[0].lower()}{method[1:]}"
    if fitted.mixed:
        model = "Linear" if family.is_least_squares else f"{method} as a"
        method = f"{model} mixed model by {_MIXED.get(fitted.mixed, fitted.mixed)}"
    details = [
        f"the {family.link.name} link" if fitted.link or family.link.name == "log" else "",
        f"{settings.weight_kind or ''} weights {settings.weights}".lstrip()
        if settings.weights
        else "",
        f"ridge {number(settings.ridge.value)}" if settings.ridge.value else "",
        f"lasso {number(settings.strength.lasso)}" if settings.lasso else "",
        "Firth's penalty" if settings.firth else "",
        _errors_text(fitted) if with_errors else "",
    ]
    with_what = f" with {listing([d for d in details if d])}" if any(details) else ""
    yield f"{method}{with_what}, on {rows_text(fitted.rows)}."
    if with_errors and (reason := se_reason(fitted)):
        yield f"Classical errors would mislead, since {reason}. --se classical gives R's."
    held = (*settings.increasing, *settings.decreasing)
    for names, move in ((settings.decreasing, "rises"), (settings.increasing, "falls")):
        if names:
            every = "any other number" if len(held) > 1 else "any number"
            inputs = [name for name in names if name != EVERY_NUMBER]
            inputs += [every] * (EVERY_NUMBER in names)
            yield f"The prediction never {move} with {listing(inputs)}."
    if fitted.solver.name == "smoothed":
        yield "It minimises a smoothed pinball loss."
    if fitted.profile and with_errors:
        yield "The intervals are from the profile of the loss, and need not be symmetric."
    if found := fitted.instruments:
        verb = "are" if found.instrumented[1:] else "is"
        yield f"{listing(found.instrumented)} {verb} instrumented by {listing(found.instruments)}."
    if absorbed := absorbed_levels(fitted):
        each = [f"{name} ({counted(size, 'level')})" for name, size in absorbed.items()]
        yield f"The effects of {listing(each)} are absorbed, and not listed."
    if fitted.solver.name not in _USUAL_SOLVERS:
        steps = (
            f" in {counted(fitted.solver.iterations, 'step')}" if fitted.solver.iterations else ""
        )
        outcome = "Solved" if fitted.solver.converged else "Not converged"
        yield f"{outcome} by {fitted.solver.name}{steps}."
    if classes is not None:
        first, second, *others = classes.levels
        if not fitted.gives_probabilities:
            yield f"One indicator for each class of {classes.name}; the largest wins."
        elif family.orders_classes:
            order = " < ".join(
                classes.levels if len(others) < 10 else (first, second, "...", others[-1])
            )
            yield f"{classes.name} runs {order}. A positive slope means higher classes."
        elif others:
            yield f'Log-odds of each class of {classes.name} against the reference, "{first}".'
        else:
            scale = f"{fitted.link.capitalize()} of the chance" if fitted.link else "Log-odds"
            yield f'{scale} that {classes.name} is "{second}" (positive), not "{first}".'
    if settings.threshold is not None:
        yield f"The positive class is predicted from {settings.threshold:g} on."
    for name in (*fitted.predictors, *fitted.responses):
        if unit := UNITS.get(fitted.inputs[name].type.kind):
            yield f"{name} is counted in {unit}."


def _errors_text(fitted: Fitted) -> str:
    """Their kind, unless it is classical."""
    settings, uncertainty, kind = fitted.settings, fitted.uncertainty, fitted.se
    near = uncertainty and uncertainty.departures.neighbours
    if kind == "cluster":
        ways = settings.clusters or ((near.unit or near.clock,) if near else ())
        is_cr2 = len(ways) == 1 and settings.se in ("auto", "hc2")
        return f"{'CR2 ' * is_cr2}errors clustered by {listing(ways)}"
    if uncertainty and uncertainty.lags is not None:
        of_clock = f" of {settings.time}" if settings.time else ""
        return f"HAC errors over {counted(uncertainty.lags, 'lag')}{of_clock}"
    return _ERRORS.get(kind, f"{kind.upper()} errors")


def rows_text(rows: RowUsage) -> str:
    if rows.used == rows.read:
        return f"all {counted(rows.read, 'row')}"
    # A key is a column with gaps, or another reason in brackets.
    unusable = {
        k[1:-1] if k[0] + k[-1] == "()" else k: n for k, n in rows.dropped.items() if k != "(test)"
    }
    causes = listing([f"{name} {n:,}" for name, n in unusable.items()])
    parts = [f"unusable: {causes}"] if causes else []
    parts += [f"{rows.filtered:,} filtered out"] if rows.filtered else []
    parts += [f"{counted(rows.totals, 'total')} left out"] if rows.totals else []
    parts += [f"{rows.dropped['(test)']:,} kept for the test"] if "(test)" in rows.dropped else []
    return f"{rows.used:,} of {rows.read:,} rows" + (f" ({'; '.join(parts)})" if parts else "")


def coefficient_rows(fitted: Fitted, output: int) -> list[list[str]]:
    """A header, then a row for each term. That of a dropped term or a basis has two cells."""
    if fitted.settings.lasso:
        return lasso_rows(fitted, output, MOST_ROWS)
    size, percent = len(fitted.listing.names), f"{fitted.settings.level * 100:g}%"
    entries, own = table_entries(fitted, output), slice(output * size, (output + 1) * size)
    table = {key: column[own] for key, column in coefficient_table(fitted).items()}
    keys, header = ["lower", "upper", "statistic"], [f"{percent} from", "to", "t"]
    df = np.array(table["df"], float)
    if np.isinf(df).any() and not fitted.freedom.mixed:
        header[-1] = "z"
    if ratio := fitted.distribution.link.ratio:
        keys, header = list(ratio_keys(fitted)), [ratio, *header[:2]]
    if (df < fitted.freedom.most).any() or fitted.freedom.mixed:
        keys, header = [*keys, "df"], [*header, "df"]
    held = {name for note in fitted.notes if note.code == "at-bound" for name in note.columns}
    rows = [["term", "estimate", "std error", *header, "p"]]
    equations = fitted.constraints.equations if fitted.constraints else {}
    for j in entries[:MOST_ROWS]:
        if isinstance(j, list):
            rows.append(j)
            continue
        term = str(table["term"][j])
        estimate, error, p = (float(table[key][j]) for key in ("estimate", "std_error", "p_value"))
        if math.isnan(estimate):
            rows.append(
                [term, f"dropped: {term} = {equations[term]}" if term in equations else "dropped"]
            )
            continue
        if term in held:
            rows.append([term, "0, at its bound; no error"])
            continue
        # Enough digits to tell the ends of the interval from the estimate.
        digits = 4 + int(min(math.log10(1 + abs(estimate) / error / 30), 4)) if error > 0 else 4
        rest = [number(table[key][j], 3 if key in ("statistic", "df") else digits) for key in keys]
        if not ratio:
            # An open end of Anderson and Rubin's interval.
            rest[:2] = [
                str(table[k][j]) if math.isinf(float(table[k][j])) else cell
                for k, cell in zip(keys, rest[:2], strict=False)
            ]
        rows.append([term, number(estimate, max(digits, 6)), number(error, 3), *rest, p_value(p)])
    if len(entries) > MOST_ROWS:
        rows.append(["...", f"and {len(entries) - MOST_ROWS:,} more terms, which the JSON holds"])
    return rows


def fit_lines(found: Statistics) -> Iterator[str]:
    if line := loss_line(found):
        yield line
        return
    shown = {key: number(value) for key, value in found.items()}
    criteria = f"AIC {number(found.get('aic'), 6)}, BIC {number(found.get('bic'), 6)}."
    if "deviance" in found:
        yield (
            f"Deviance {number(found['deviance'], 6)} on {shown['df_residual']} degrees of freedom "
            f"(null {number(found.get('null_deviance'), 6)})."
        )
        own = [f"{name} {shown[key]}." for key, name in _PARAMETERS.items() if key in found]
        if isinstance(p := found.get("proportional_odds_p_value"), float):
            yield f"Test of the same slopes at every threshold: p {p_value(p)}."
        if found.get("dispersion") not in (None, 1):
            own.append(f"Dispersion {shown['dispersion']}.")
        yield " ".join(own if own and found["aic"] is None else [*own, criteria])
        return
    yield (
        f"Residual SD {shown['residual_sd']} on {shown['df_residual']} degrees of freedom. "
        f"R² {_near_one(found.get('r_squared'))}, adjusted {_near_one(found.get('adj_r_squared'))}."
    )
    if "within_r_squared" in found:
        yield f"Within R² {_near_one(found['within_r_squared'])}."
    p = found.get("f_p_value")
    terms = f"{shown['df_model']} term{'s' * (shown['df_model'] != '1')}"
    test = f"F {shown['f_statistic']} on {terms}, p {p_value(p)}. " if isinstance(p, float) else ""
    if "first_stage_f" not in found:
        yield test + criteria
        return
    p = found["sargan_p_value"]
    sargan = (
        f" Sargan's test that the instruments agree: p {p_value(p)}."
        if isinstance(p, float)
        else ""
    )
    yield f"{test}First-stage F {shown['first_stage_f']}.{sargan}"


def _near_one(value: object) -> str:
    """With enough digits that 0.99999 does not read as 1."""
    if isinstance(value, float) and 0.99 < value < 1:
        return number(value, min(2 - int(math.log10(1 - value)), 15))
    return number(value)
