"""The table of a model for each group."""

from leastwise.model.groups import Groups
from leastwise.notes import counted
from leastwise.render.summary import description, rows_text
from leastwise.render.text import columns, number, wrap

_MOST_GROUPS = 40


def groups_text(groups: Groups, width: int) -> str:
    """A row for each group and term, with its estimate and its standard error."""
    grouping, example, (estimates, errors) = groups.grouping, groups.example, groups.coefficients
    by, outputs = grouping.by, example.outputs
    is_chosen = example.settings.classical_errors
    method = next(description(example, with_errors=not is_chosen)).rpartition(", on ")[0]
    count = counted(len(groups.fitted_levels), "group")
    lines = wrap(example.formula, width)
    lines += wrap(
        f"{method}, for each of {count} of {by.name}, on {rows_text(grouping.rows)}.", width
    )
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
        lines += wrap(f"{text} --se classical gives R's.", width)
    else:
        rows = [row[:-1] for row in rows]
    lines += ["", *columns(rows, width, (0, 1))]
    if (more := len(groups.fitted_levels) - _MOST_GROUPS) > 0:
        lines.append(f"... and {counted(more, 'more group')}, which the JSON holds")
    return "\n".join(lines)
