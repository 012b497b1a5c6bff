"""From what the user asked for to a solver's problem, which knows nothing of the settings."""

from leastwise.errors import OptionError
from leastwise.families.family import Family
from leastwise.settings import Settings
from leastwise.solvers.problem import Problem, TrainingRows


def problem_of(
    rows: TrainingRows, family: Family, settings: Settings, *, for_validation: bool = False
) -> Problem:
    """The problem of these rows. One that is `for_validation` is only to give held-out losses."""
    method, descent = settings.solver, settings.descent
    if for_validation:
        # Held-out losses need no descent that was asked for by name.
        method, descent = (
            "direct" if method in ("direct", "pinv") or settings.firth else "auto",
            None,
        )
    return Problem(
        rows,
        family,
        settings.ridge,
        settings.lasso,
        settings.firth,
        directions_of(settings, family),
        method,
        descent,
        needs_root=not (for_validation or settings.classical_errors),
        for_validation=for_validation,
    )


def directions_of(settings: Settings, family: Family) -> dict[str, int]:
    """By input: 1 if the linear predictor must not fall with it, and -1 if it must not rise."""
    sign = -1 if family.link.name == "inverse" else 1
    return dict.fromkeys(settings.increasing, sign) | dict.fromkeys(settings.decreasing, -sign)


def check_errors(problem: Problem, settings: Settings) -> None:
    """Refuse a kind of standard error that this model cannot have."""
    if settings.lasso and not settings.classical_errors:
        option = "--cluster" if settings.cluster else f"--se {settings.se}"
        raise OptionError(
            f"--lasso gives no standard errors, so it cannot take {option}.\nLeave it out."
        )
    if settings.se != "hc3":
        return
    from leastwise.solvers.core.results import MOST_JOINED_LEVELS

    if settings.quantile:
        raise OptionError(
            "--quantile cannot be combined with --se hc3.\n"
            "Leave out --se: the usual errors of a quantile allow for unequal spread."
        )
    if problem.design.absorbed:
        raise OptionError(
            "HC3 needs the leverage of the absorbed effects.\nUse --se hc1, or --cluster."
        )
    sizes = [term.size for term in problem.design.listed_terms if term.kind == "shrunk"]
    if max(sizes, default=0) * problem.n_slopes > MOST_JOINED_LEVELS:
        raise OptionError(
            f"HC3 errors take at most {MOST_JOINED_LEVELS} shrunk levels in one term.\n"
            "Use --se hc1, or --cluster."
        )
