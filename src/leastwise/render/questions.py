"""What `test` and `effects` print."""

import math
from itertools import groupby

from leastwise.model.questions.effects import AverageEffects, Effect
from leastwise.model.questions.hypotheses import TestResult, TestResults
from leastwise.render.summary import rows_text
from leastwise.render.text import columns, number, p_value, wrap

_ADJUSTMENTS = {
    "tukey": "The p-values and intervals are Tukey's, for all pairs.",
    "holm": "The p-values are Holm's and the intervals Bonferroni's, for all pairs.",
}


def tests_text(found: TestResults, width: int) -> str:
    """A table for each output."""
    lines = wrap(found.formula[:400], width)
    several = len({test.output for test in found.tests}) > 1
    for output, group in groupby(found.tests, lambda test: test.output):
        tests = list(group)
        df, own = tests[0].df_residual, len({test.df_residual for test in tests}) > 1
        kind = "Wald tests" if df is None else "F tests"
        kind += "" if df is None or own else f" on {number(df)} residual degrees of freedom"
        heading = f"{output}: {kind}." if several else f"{kind}."
        lines += [*[""] * several, *wrap(heading, width), ""]
        header = ["term", "df", "sum sq", "estimate", "std error", "χ²" if df is None else "F", "p"]
        rows = [header, *map(_test_cells, tests)]
        if any(test.estimate is None and "=" not in test.term for test in tests):
            rows = [row[:3] + row[5:] for row in rows]  # a table of terms
        if own:
            cells = ["residual df", *(number(test.df_residual, 3) for test in tests)]
            rows = [[*row[:2], cell, *row[2:]] for row, cell in zip(rows, cells, strict=True)]
        lines += columns(_without_empty(rows, kept=2), width)
    return "\n".join(lines)


def effects_text(found: AverageEffects, width: int) -> str:
    """A table for each output."""
    is_means = all(e.level is not None and e.versus is None for e in found.effects)
    what = "Adjusted means of" if is_means else "Effects on"
    heading = f"{what} {found.scale}, averaged over {rows_text(found.rows)}."
    lines = wrap(f"{heading} {_ADJUSTMENTS.get(found.adjustment or '', '')}".strip(), width)
    outputs = list(dict.fromkeys(effect.output for effect in found.effects))
    percent = f"{found.level * 100:g}% from"
    header = ["input", found.by or "", "estimate", "std error", percent, "to", "p"]
    for output in outputs:
        lines += ["", *(wrap(f"{output}:", width) if outputs[1:] else [])]
        rows = [_effect_cells(effect) for effect in found.effects if effect.output == output]
        lines += columns(_without_empty([header, *rows]), width, (0, 1) if found.by else (0,))
    return "\n".join(lines)


def _test_cells(test: TestResult) -> list[str]:
    figures = number(test.sum_sq, 5), number(test.estimate, 6), number(test.std_error, 3)
    return [test.term, number(test.df, 3), *figures, number(test.statistic), p_value(test.p_value)]


def _effect_cells(effect: Effect) -> list[str]:
    name = f"{effect.input}: {'slope' if effect.level is None else effect.level}"
    if effect.versus is not None:
        name += f" - {effect.versus}"
    # Enough digits to tell the ends of the interval from the estimate.
    digits, error = 4, effect.std_error
    if error > 0:
        digits += int(min(math.log10(1 + abs(effect.estimate) / error / 30), 4))
    estimate, lower, upper = (
        number(v, digits) for v in (effect.estimate, effect.lower, effect.upper)
    )
    return [
        name,
        effect.by or "-",
        estimate,
        number(error, 3),
        lower,
        upper,
        p_value(effect.p_value),
    ]


def _without_empty(rows: list[list[str]], kept: int = 0) -> list[list[str]]:
    """Without the columns that hold only dashes, but for the last few."""
    size = len(rows[0])
    shown = [j for j in range(size) if j >= size - kept or any(row[j] != "-" for row in rows[1:])]
    return [[row[j] for j in shown] for row in rows]
