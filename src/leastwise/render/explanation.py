"""Why one row gets its prediction: a sentence, then a table with bars."""

import math
from collections.abc import Sequence

from leastwise.families.links import ProbabilityLink
from leastwise.model.prediction.explain import Account, Scale, Step
from leastwise.notes import listing
from leastwise.render.text import columns, number, screen, terminal_width

_MOST_WORDED, _LONGEST_BAR = 3, 20


def explanation_text(accounts: Sequence[Account]) -> str:
    return "\n\n".join(screen([sentence(account), "", _table(account)]) for account in accounts)


def sentence(account: Account) -> str:
    scale, (base, *steps) = account.scale, account.steps
    result = outcome(scale, account.steps[-1].reached)
    text = f"For this row, {scale.subject} is {result}."
    if not steps:
        return text
    worded = listing([_worded(scale, step) for step in steps[:_MOST_WORDED]])
    return f"{text} From a base of {outcome(scale, base.reached)}, {worded}."


def outcome(scale: Scale, value: float) -> str:
    """A chance is in per cent, and is never rounded to a certainty."""
    if not isinstance(scale.link, ProbabilityLink):
        return number(value)
    return "<0.1%" if value < 0.001 else ">99.9%" if value > 0.999 else f"{value:.1%}"


def change(scale: Scale, part: float) -> str:
    """ "+1.5", or "×1.5"."""
    if scale.rate:
        return "×" + number(math.exp(min(scale.rate * part, 700)))
    return ("+" if part > 0 else "-") + number(abs(part))


def _worded(scale: Scale, step: Step) -> str:
    size = change(scale, step.part)[1:]
    if scale.rate:
        what = "the odds" if scale.link.name == "logit" else "it"
        return f"{step.label} multiplies {what} by {size}"
    if scale.link.name != "identity":
        return f"{step.label} takes it to {outcome(scale, step.reached)}"
    return f"{step.label} {'adds' if step.part > 0 else 'takes off'} {size}"


def _table(account: Account) -> list[str]:
    scale, (base, *steps) = account.scale, account.steps
    longest = max((abs(step.part) for step in steps), default=1)
    rows = [["", scale.heading, "so far", ""], [base.label, "", outcome(scale, base.reached), ""]]
    for step in steps:
        # Under the inverse link a positive part lowers the outcome.
        sign = "+" if (step.part > 0) != (scale.link.name == "inverse") else "-"
        bar = sign * round(abs(step.part) / longest * min(_LONGEST_BAR, terminal_width() // 5))
        rows.append([step.label, change(scale, step.part), outcome(scale, step.reached), bar])
    return columns(rows, left=(0, 3))
