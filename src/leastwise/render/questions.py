"""What `test` and `effects` print."""

from itertools import groupby

from leastwise.model.questions.effects import AverageEffects, Effect
from leastwise.model.questions.hypotheses import TestResult, TestResults
from leastwise.render.summary import rows_text
from leastwise.render.text import (
    Blocks,
    columns,
    interval_digits,
    number,
    p_value,
    screen,
    without_empty,
)

_ADJUSTMENTS = {
    "tukey": " The p-values and intervals are Tukey's, for all pairs.",
    "holm": " The p-values are Holm's and the intervals Bonferroni's, for all pairs.",
}


def tests_text(found: TestResults) -> str:
    """A table for each output."""
    return screen([found.formula[:400], *_test_tables(found)])


def _test_tables(found: TestResults) -> Blocks:
    several = len({test.output for test in found.tests}) > 1
    for output, group in groupby(found.tests, lambda test: test.output):
        tests = list(group)
        df, own = tests[0].df_residual, len({test.df_residual for test in tests}) > 1
        kind = "Wald tests" if df is None else "F tests"
        kind += "" if df is None or own else f" on {number(df)} residual degrees of freedom"
        yield from ["", f"{output}: {kind}.", ""] if several else [f"{kind}.", ""]
        header = ["term", "df", "sum sq", "estimate", "std error", "χ²" if df is None else "F", "p"]
        rows = [header, *map(_test_cells, tests)]
        if any(test.estimate is None and "=" not in test.term for test in tests):
            rows = [row[:3] + row[5:] for row in rows]  # a table of terms
        if own:
            cells = ["residual df", *(number(test.df_residual, 3) for test in tests)]
            rows = [[*row[:2], cell, *row[2:]] for row, cell in zip(rows, cells, strict=True)]
        yield columns(without_empty(rows, kept=range(len(rows[0]))[-2:]))


def effects_text(found: AverageEffects) -> str:
    """A table for each output."""
    is_means = all(e.level is not None and e.versus is None for e in found.effects)
    what = "Adjusted means of" if is_means else "Effects on"
    heading = f"{what} {found.scale}, averaged over {rows_text(found.rows)}."
    blocks: list[str | list[str]] = [heading + _ADJUSTMENTS.get(found.adjustment or "", "")]
    outputs = list(dict.fromkeys(effect.output for effect in found.effects))
    percent = f"{found.level * 100:g}% from"
    header = ["input", found.by or "", "estimate", "std error", percent, "to", "p"]
    for output in outputs:
        blocks += ["", f"{output}:"] if outputs[1:] else [""]
        rows = [_effect_cells(effect) for effect in found.effects if effect.output == output]
        blocks.append(columns(without_empty([header, *rows]), (0, 1) if found.by else (0,)))
    return screen(blocks)


def _test_cells(test: TestResult) -> list[str]:
    figures = number(test.sum_sq, 5), number(test.estimate, 6), number(test.std_error, 3)
    return [test.term, number(test.df, 3), *figures, number(test.statistic), p_value(test.p_value)]


def _effect_cells(effect: Effect) -> list[str]:
    name = f"{effect.input}: {'slope' if effect.level is None else effect.level}"
    if effect.versus is not None:
        name += f" - {effect.versus}"
    digits = interval_digits(effect.estimate, effect.std_error)
    estimate, *ends = (number(v, digits) for v in (effect.estimate, effect.lower, effect.upper))
    error = number(effect.std_error, 3)
    return [name, effect.by or "-", estimate, error, *ends, p_value(effect.p_value)]
