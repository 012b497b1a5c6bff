"""Models side by side, as text, Markdown or LaTeX."""

import re
from collections.abc import Iterator

import numpy as np

from leastwise.model.fitted import Fitted
from leastwise.model.questions.compare import Compared, NestedTest
from leastwise.model.questions.covariance import absorbed_columns
from leastwise.render.coefficients import is_summarised
from leastwise.render.summary import description
from leastwise.render.text import Cells, columns, harmless, number, p_value, screen

_FIGURES = {
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "residual_sd": "Residual SD",
    "deviance": "Deviance",
    "aic": "AIC",
    "bic": "BIC",
}
_METHODS = {"f": "", "likelihood-ratio": "likelihood-ratio ", "wald": "Wald "}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"²": "$^2$", "χ": r"$\chi$"}
)


def comparison_text(found: Compared, format: str) -> str:
    """The coefficients over their standard errors, the figures of each fit, and the tests."""
    header = ["", *(f"({k})" for k in range(1, len(found.models) + 1))]
    terms, figures = _term_rows(found), _figure_rows(found)
    legend = [
        f"({k}) {model.formula[:400]}. {next(description(model))}"
        for k, model in enumerate(found.models, 1)
    ]
    remarks = ["Standard errors are in brackets.", *_test_lines(found)]
    if format == "text":
        table = columns([header, *terms, [""] * len(header), *figures])
        return screen([*legend, "", table, "", *remarks])
    # These are pasted elsewhere, so they carry their notes along.
    remarks = [*legend, *remarks, *(note.message for note in found.notes)]
    if format == "markdown":
        lines = [f"| {' | '.join(map(_markdown, row))} |" for row in (header, *terms, *figures)]
        lines.insert(1, "|---|" + "--:|" * len(found.models))
        return "\n".join([*lines, "", *(f"- {_markdown(text)}" for text in remarks)])
    lines = [f"\\begin{{tabular}}{{l{'r' * len(found.models)}}}", r"\hline"]
    for part in ([header], terms, figures):
        lines += [*(" & ".join(map(_latex, row)) + r" \\" for row in part), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", *(f"\n{_latex(text)}" for text in remarks)])


def _term_rows(found: Compared) -> Cells:
    each = [_cells_by_name(model) for model in found.models]
    rows = []
    for name in dict.fromkeys(name for cells in each for name in cells):
        estimates, errors = zip(*(cells.get(name, ("", "")) for cells in each), strict=True)
        rows += [[name, *estimates], ["", *errors]] if any(errors) else [[name, *estimates]]
    return rows


def _cells_by_name(fitted: Fitted) -> dict[str, tuple[str, str]]:
    """Each coefficient over its error. A basis, and shrunk or absorbed levels, get a "yes"."""
    design = fitted.design
    whole = {
        term.start: term
        for term in design.terms
        if term.kind in ("smooth", "shrunk", "absorbed") or is_summarised(fitted, term)
    }
    alone, shown, cells = ~absorbed_columns(fitted), fitted.listing, {}
    for term in whole.values():
        alone[term.columns] = False
    estimates, errors = fitted.listed_estimates, shown.take(fitted.std_errors)
    for k, output in enumerate(fitted.outputs):
        prefix = f"{output}: " if len(fitted.outputs) > 1 else ""
        for j in np.flatnonzero(alone[shown.columns]).tolist():
            estimate, error = float(estimates[j, k]), float(errors[j, k])
            text = "dropped" if np.isnan(estimate) else number(estimate)
            cells[prefix + shown.names[j]] = (text, f"({number(error, 3)})" if error >= 0 else "")
    return cells | {term.name: ("yes", "") for term in whole.values()}


def _figure_rows(found: Compared) -> Cells:
    rows: dict[str, list[str]] = {"Rows": [number(model.rows.used) for model in found.models]}
    for key, title in _FIGURES.items():
        if key in ("aic", "bic") and not found.comparable:
            continue
        for k, model in enumerate(found.models):
            for entry in (entry for entry in model.statistics if entry.get(key) is not None):
                name = f"{entry['output']}: {title}" if model.statistics[1:] else title
                digits = 6 if key in ("deviance", "aic", "bic") else 4
                rows.setdefault(name, [""] * len(found.models))[k] = number(entry[key], digits)
    return [[name, *cells] for name, cells in rows.items()]


def _test_lines(found: Compared) -> Iterator[str]:
    several = len({test.output for test in found.tests}) > 1
    for test in found.tests:
        subject = f" for {test.output}" if several else ""
        yield f"({test.models[1]}) against ({test.models[0]}){subject}: {_outcome(test)}."


def _outcome(test: NestedTest) -> str:
    name, df = "χ²", number(test.df)
    if test.df_residual is not None:
        name, df = "F", f"{df} and {number(test.df_residual)}"
    statistic = f"{_METHODS[test.method]}{name} {number(test.statistic)}"
    return f"{statistic} on {df} df, p {p_value(test.p_value)}"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~$&]", r"\\\g<0>", harmless(text))


def _latex(text: str) -> str:
    return harmless(text).translate(_LATEX)
