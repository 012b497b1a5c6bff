"""A model's table, as `fit` and `show` print it."""

import math
from collections.abc import Iterator

from leastwise.families.family import Statistics
from leastwise.inference.data_notes import UNITS
from leastwise.model.document import absorbed_levels, se_reason, statistics
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.model.groups import Groups
from leastwise.notes import counted, listing
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.render.coefficients import coefficient_rows
from leastwise.render.text import Blocks, Cells, columns, number, p_value, screen, without_empty

_MOST_GROUPS = 40
_ERRORS = {
    "classical": "",
    "overdispersed": "errors for overdispersion",
    "series": "errors for a series",
}
_USUAL_SOLVERS = {"direct", "absorb", "2sls", "simplex"}
_USUAL_SOLVERS |= {"newton", "mm", "smoothed", "lasso", "reml", "curve"}
_MIXED = {"reml": "REML", "laplace": "Laplace's approximation", "pql": "penalised quasi-likelihood"}
_PARAMETERS = {"theta": "Theta", "power": "Power"}


def summary_text(fitted: Fitted) -> str:
    return screen(_summary(fitted))


def _summary(fitted: Fitted) -> Blocks:
    yield fitted.formula if len(fitted.formula) < 400 else fitted.formula[:400] + " ..."
    yield from description(fitted)
    for output, rows, lines in output_tables(fitted, len(fitted.outputs)):
        yield ""
        if len(fitted.outputs) > 1 or fitted.settings.quantile:
            yield f"{output}:"
        shown = without_empty(rows, kept=(0, 1, 2))
        if shown == rows and rows[0][-3:-1] == ["t", "df"] and len(columns(rows)) > len(rows):
            shown = [row[:-3] + row[-2:] if row[2:] else row for row in rows]  # t would wrap it
        yield columns(shown)
        yield from ["", *lines] if lines else []


def output_tables(fitted: Fitted, count: int) -> Iterator[tuple[str, Cells, list[str]]]:
    """For each of the first outputs: its name, its coefficients, and the sentences on its fit."""
    found, outputs = statistics(fitted), fitted.outputs[:count]
    for k, output in enumerate(outputs):
        # A classifier's figures are for all its classes, and follow the last.
        has_figures = not fitted.gives_probabilities or k == len(outputs) - 1
        lines = list(_fit_lines(found[min(k, len(found) - 1)])) if has_figures else []
        yield output, coefficient_rows(fitted, k), lines


def groups_text(groups: Groups) -> str:
    """A row for each group and term, with its estimate and its standard error."""
    grouping, example, (estimates, errors) = groups.grouping, groups.example, groups.coefficients
    by, outputs = grouping.by, example.outputs
    is_chosen = example.settings.classical_errors
    method = method_text(example, with_errors=not is_chosen)
    count = counted(len(groups.fitted_levels), "group")
    said = [example.formula]
    said.append(f"{method}, for each of {count} of {by.name}, on {rows_text(grouping.rows)}.")
    rows = [[by.name, "term", "rows", "estimate", "std error", "errors"]]
    for k in groups.fitted_levels[:_MOST_GROUPS]:
        model = groups.model(k)
        first, own = [by.levels[k], f"{model.rows.used:,}", model.se], set(model.listing.names)
        for q, output in enumerate(outputs):
            for j, term in enumerate(groups.terms):
                if term in own:
                    name = f"{output}: {term}" if outputs[1:] else term
                    figures = number(estimates[k, j, q], 6), number(errors[k, j, q], 3)
                    rows.append([first[0], name, first[1], *figures, first[2]])
                    first = ["", "", ""]
    if is_chosen and {row[-1] for row in rows[1:]} - {"", "classical"}:
        text = "A group has classical errors unless its rows contradict them."
        said.append(f"{text} --se classical gives R's.")
    else:
        rows = [row[:-1] for row in rows]
    table = columns(rows, (0, 1))
    if (more := len(groups.fitted_levels) - _MOST_GROUPS) > 0:
        table.append(f"... and {counted(more, 'more group')}, which the JSON holds")
    return screen([*said, "", table])


def method_text(fitted: Fitted, *, with_errors: bool = True) -> str:
    """Such as "Least squares with ridge 1 and HC2 errors"."""
    settings, family = fitted.settings, fitted.distribution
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
    return f"{method} with {listing([d for d in details if d])}" if any(details) else method


def description(fitted: Fitted, *, with_errors: bool = True) -> Iterator[str]:
    """Sentences on what was fitted, to which rows, and how."""
    settings, family, classes = fitted.settings, fitted.distribution, fitted.design.classes
    yield f"{method_text(fitted, with_errors=with_errors)}, on {rows_text(fitted.rows)}."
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
        steps = f" in {counted(n, 'step')}" if (n := fitted.solver.iterations) else ""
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


def _fit_lines(found: Statistics) -> Iterator[str]:
    """How well one output is fitted, by the figures that its family has."""
    shown = {key: number(value) for key, value in found.items()}
    freedom = f"on {shown['df_residual']} degrees of freedom"
    criteria = f"AIC {number(found.get('aic'), 6)}, BIC {number(found.get('bic'), 6)}."
    if isinstance(share := found.get("share_below"), float):
        below = f"{number(100 * share, 3)}% of the rows lie at or below the fit."
        yield f"Mean pinball loss {shown['pinball_loss']} {freedom}. {below}"
    elif isinstance(count := found.get("set_aside"), int):
        aside = f"{counted(count, 'row')} set aside."
        yield f"Robust residual SD {shown['residual_sd']} {freedom}. {aside}"
    elif "deviance" in found:
        null = number(found.get("null_deviance"), 6)
        yield f"Deviance {number(found['deviance'], 6)} {freedom} (null {null})."
        if isinstance(p := found.get("proportional_odds_p_value"), float):
            yield f"Test of the same slopes at every threshold: p {p_value(p)}."
        own = [f"{name} {shown[key]}." for key, name in _PARAMETERS.items() if key in found]
        if found.get("dispersion") not in (None, 1):
            own.append(f"Dispersion {shown['dispersion']}.")
        yield " ".join(own if own and found["aic"] is None else [*own, criteria])
    else:
        usual, adjusted = _near_one(found.get("r_squared")), _near_one(found.get("adj_r_squared"))
        yield f"Residual SD {shown['residual_sd']} {freedom}. R² {usual}, adjusted {adjusted}."
        if "within_r_squared" in found:
            yield f"Within R² {_near_one(found['within_r_squared'])}."
        said = [
            f"First-stage F {shown['first_stage_f']}." if "first_stage_f" in found else criteria
        ]
        if isinstance(p := found.get("f_p_value"), float):
            terms = f"{shown['df_model']} term{'s' * (shown['df_model'] != '1')}"
            said.insert(0, f"F {shown['f_statistic']} on {terms}, p {p_value(p)}.")
        if isinstance(p := found.get("sargan_p_value"), float):
            said.append(f"Sargan's test that the instruments agree: p {p_value(p)}.")
        yield " ".join(said)


def _near_one(value: object) -> str:
    """With enough digits that 0.99999 does not read as 1."""
    if isinstance(value, float) and 0.99 < value < 1:
        return number(value, min(2 - int(math.log10(1 - value)), 15))
    return number(value)
