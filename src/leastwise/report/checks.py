"""The four checks of the residuals, as findings in words with a remedy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.formula.syntax import quote
from leastwise.inference.residuals import Pattern, Projection
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, counted
from leastwise.render.text import number
from leastwise.report.grid import Grid
from leastwise.report.influence import Survey, pearson, survey
from leastwise.report.sample import MOST_COLUMNS, Sample
from leastwise.summary.dataset import Dataset

TITLES = {
    "curvature": "Curvature left over",
    "unequal-spread": "Unequal spread",
    "influential-rows": "Influential rows",
    "serial-correlation": "Serial correlation",
}
# Each check's chance of a false alarm, shared among the inputs and outputs that it tries.
_ALARM_RATE = 0.01
# Smaller effects change no decision, however many rows prove them.
_LEAST_SHARE, _LEAST_RATIO, _LEAST_CORRELATION = 0.02, 1.5, 0.2
_FEWEST_DF, _MOST_INPUTS = 5, 50


@dataclass(frozen=True, slots=True)
class Check:
    code: str
    outcome: Literal["found", "clear", "skipped"]
    message: str
    columns: tuple[str, ...] = ()

    @property
    def note(self) -> Note:
        return Note(self.code, self.message, self.columns)


def run_checks(
    fitted: Fitted, dataset: Dataset, sample: Sample, outputs: range, *, standing: str
) -> tuple[Check, ...]:
    if reason := _obstacle(fitted, sample):
        return tuple(Check(code, "skipped", reason) for code in TITLES)
    n_outputs = len(outputs) or 1
    surveyed = survey(fitted, dataset, n_outputs, training=standing == "training")
    checks: list[Check] = []
    for k in range(n_outputs):
        name = fitted.outputs[k] if outputs else fitted.response
        found = [
            *_patterns(fitted, sample, k, _ALARM_RATE / n_outputs),
            _influence(surveyed, k, standing),
        ]
        curved = found[0].outcome == "found"
        found.append(_serial(fitted, surveyed, k, _ALARM_RATE / n_outputs, curved))
        prefix = f"For {name}: " if n_outputs > 1 else ""
        checks += [Check(c.code, c.outcome, prefix + c.message, c.columns) for c in found]
    return tuple(checks)


def _obstacle(fitted: Fitted, sample: Sample) -> str | None:
    classes = fitted.design.classes
    if classes is not None and (len(classes.levels) > 2 or not fitted.gives_probabilities):
        return "The checks cover numeric responses, and logistic models of two classes."
    if fitted.design.width > MOST_COLUMNS or not sample.columns:
        return f"The checks cover models of up to {MOST_COLUMNS:,} columns."
    if min(float(fitted.statistics[0]["df_residual"] or 0), len(sample)) < _FEWEST_DF:
        return "There are too few rows for the number of coefficients."
    if any(note.code in ("exact-fit", "constant-response") for note in fitted.notes):
        return "The fit is exact, so the residuals are only rounding."
    return None


def _patterns(fitted: Fitted, sample: Sample, k: int, rate: float) -> Iterator[Check]:
    grid = Grid(fitted, sample)
    residuals, root_weights = pearson(fitted, sample.scores, sample.y, sample.weights)
    x = Encoder(fitted.design).predictors(grid.rows(sample.columns))
    projection = Projection(x * root_weights[:, None], residuals[:, k])
    if projection.df < _FEWEST_DF:
        reason = "There are too few rows for the number of coefficients."
        yield from (Check(code, "skipped", reason) for code in ("curvature", "unequal-spread"))
        return
    axes = grid.axes[:_MOST_INPUTS]
    # The prediction goes by the empty name. With one input it would tell nothing new.
    numeric = {axis.name: sample.columns[axis.name] for axis in axes if not axis.levels}
    if len(axes) > 1:
        numeric[""] = sample.scores[:, k]
    scope = f" Only the first {len(axes)} inputs were tried." if len(axes) < len(grid.axes) else ""
    bends = {name: projection.curvature(v, root_weights) for name, v in numeric.items()}
    curvature = _curvature(bends, rate, scope)
    yield curvature
    if fitted.gives_probabilities:
        return
    spreads = {name: projection.spread_along(values) for name, values in numeric.items()}
    for axis in axes:
        if axis.levels:
            groups = np.unique(sample.columns[axis.name], return_inverse=True)[1]
            spreads[axis.name] = projection.spread_between(groups)
    yield _spread(fitted, spreads, rate, scope, curvature.outcome == "found")


def _clearest(patterns: dict[str, Pattern], rate: float, least: float) -> str | None:
    found = [n for n, p in patterns.items() if p.p_value * len(patterns) < rate and p.size >= least]
    return min(found, key=lambda n: (patterns[n].p_value, -patterns[n].size), default=None)


def _curvature(bends: dict[str, Pattern], rate: float, scope: str) -> Check:
    name = _clearest(bends, rate, _LEAST_SHARE)
    if not bends:
        return Check("curvature", "skipped", "There is no numeric input to bend along.")
    if name is None:
        return Check("curvature", "clear", "No clear bend is left in the residuals." + scope)
    # A bend in one input also shows along the prediction, and the input makes the better remedy.
    rival = _clearest({n: p for n, p in bends.items() if n}, rate, bends[name].size * 0.8)
    name = name or rival or ""
    remedy = (
        f"Give it a more flexible term, or let select choose one with auto({quote(name)})."
        if name
        else "Add interactions (a * b), or transform the response."
    )
    message = (
        f"The residuals still curve along {name or 'the prediction'}: following the curve would "
        f"remove about {bends[name].size:.0%} of the squared error. {remedy}"
    )
    return Check("curvature", "found", message, (name,) if name else ())


def _spread(
    fitted: Fitted, spreads: dict[str, Pattern], rate: float, scope: str, curved: bool
) -> Check:
    name, settings = _clearest(spreads, rate, _LEAST_RATIO), fitted.settings
    if not spreads:
        return Check("unequal-spread", "skipped", "There is no input to compare along.")
    if name is None:
        return Check("unequal-spread", "clear", "No clear change in the errors' size." + scope)
    positive = all((fitted.inputs[column].low or 0) > 0 for column in fitted.responses)
    loggable = positive and fitted.outputs == fitted.responses
    remedy = f"To even it out, give --weights{', or fit the log of the response' * loggable}."
    if settings.se == "classical" and settings.cluster is None:
        remedy = f"Standard errors may be off too: add --se hc3. {remedy}"
    if curved:
        remedy = f"The curvature alone can cause this: mend that first. {remedy}"
    message = (
        f"The errors' size changes with {name or 'the prediction'}, by a factor of about "
        f"{number(spreads[name].size, 2)}, so prediction intervals are too wide for some rows and "
        f"too narrow for others. {remedy}"
    )
    return Check("unequal-spread", "found", message, (name,) if name else ())


def _influence(surveyed: Survey, k: int, standing: str) -> Check:
    code, count, suspects = "influential-rows", surveyed.counts[k], surveyed.suspects[k]
    if standing == "other":
        return Check(code, "skipped", "These are not the rows that the model was fitted to.")
    if not count:
        return Check(code, "clear", "No single row sways the fit.")
    places = "; ".join(suspect.origin.locate(suspect.row) for suspect in suspects)
    more = f"; and {count - len(suspects):,} more" if count > len(suspects) else ""
    shift = suspects[0].shift
    held = " (or would, if held out for the test)" * (standing == "mixed")
    message = (
        f"{counted(count, 'row')} {'sways' if count == 1 else 'sway'} the fit{held}: "
        f"{places}{more}. Leaving {'it' if count == 1 else 'the first'} out moves an estimate by "
        f"{number(shift, 2) if shift < 100 else 'over 100'} standard errors. Check for a mistake "
        "in the data; if there is none, compare the fits with and without."
    )
    return Check(code, "found", message)


def _serial(fitted: Fitted, surveyed: Survey, k: int, rate: float, curved: bool) -> Check:
    code, succession = "serial-correlation", surveyed.successions[k]
    if fitted.settings.cluster is not None:
        return Check(code, "skipped", "Clustered errors already allow for related rows.")
    if succession.sorted_by_response:
        return Check(code, "skipped", "The rows are sorted by the response, which mimics it.")
    df = succession.n_rows - float(fitted.statistics[k]["effective_df"] or 0)
    found = succession.correlation(max(df, 1))
    if found.p_value >= rate or abs(found.size) < _LEAST_CORRELATION:
        return Check(code, "clear", "Neighbouring rows' errors are not clearly related.")
    message = (
        f"Each residual is related to the next in file order (correlation {found.size:.2f}), so "
        f"the standard errors are probably too {'small' if found.size > 0 else 'large'}. "
        + ("In a sorted table the curvature alone can cause this: mend that first. " * curved)
        + "If the rows come in groups or periods, add --cluster COLUMN, and validate with "
        "select --group or --time."
    )
    return Check(code, "found", message)
