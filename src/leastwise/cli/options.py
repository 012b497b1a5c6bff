"""The flags, in groups that commands share, and what the library calls them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

import leastwise as lw
from leastwise.cli.command import HeadedOption, Heading

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
Options = dict[str, Any]


def option(*names: str, **settings: Any) -> Callable[..., Decorator]:
    """A flag that still needs its heading, which `under` gives it."""
    return partial(click.option, *names, cls=HeadedOption, **settings)


def under(heading: Heading, *options: Callable[..., Decorator]) -> Decorator:
    """A decorator that gives a command these flags, listed under one heading of its help."""
    return _together(*(option(heading=heading) for option in options))


def _together(*decorators: Decorator) -> Decorator:
    def add(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add


def numbers(text: str) -> list[float]:
    """0.1,3,100"""
    return [float(part) for part in text.split(",")]


def starts(text: str) -> dict[str, float]:
    """a=1,b=0.1"""
    pairs = [part.partition("=")[::2] for part in text.split(",")]
    try:
        found = {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        found = {}
    if len(found) < len(pairs):
        raise click.BadParameter("give each name once, with a number: a=1,b=0.1.")
    return found


def _penalties(text: str) -> list[float] | str:
    return text if text == "auto" else numbers(text)


def _folds(text: str) -> int | str:
    return text if text == "loo" else int(text)


COUNT = click.IntRange(min=1)

reading = under(
    Heading.DATA,
    option("--na", multiple=True, metavar="TEXT", help="A value that means missing. Repeatable."),
    option(
        "--not-na",
        multiple=True,
        metavar="TEXT",
        help="A value that does not mean missing, such as NA.",
    ),
    option("--sheet", metavar="NAME", help="A workbook's sheet, if not the first."),
    option("--names", metavar="A,B,C", help="The columns of a file with no header row."),
    option("--sep", metavar="SIGN", help="The separator: a sign, tab or space."),
    option("--decimal", type=click.Choice([".", ","]), help="The decimal sign."),
    option("--encoding", metavar="NAME", help="Of a text file, such as cp1252."),
    option("--skip", type=click.IntRange(min=0), metavar="N", help="Lines above the header."),
    option("--date-format", metavar="FORMAT", help="How dates are written, such as %d/%m/%Y."),
    option("--last-year", type=int, metavar="YEAR", help="The latest that two digits can mean."),
    option(
        "--totals",
        type=click.Choice(["drop", "keep"]),
        help="What to do with rows that add up others, where no label says so.",
    ),
    option(
        "--spellings",
        type=click.Choice(["merge", "keep"]),
        help="Whether levels such as m and M, or 1.1 and 1.10, are the same.",
    ),
    option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="Keep only these rows: 'age >= 18 & g == \"a\"'. Repeatable.",
    ),
)
_model = under(
    Heading.MODEL,
    option(
        "--family",
        metavar="NAME",
        help="gaussian, binomial, multinomial, ordinal, poisson, negative-binomial, gamma or "
        "tweedie. "
        "By default it follows the response.",
    ),
    option("--link", metavar="NAME", help="identity, log, inverse, logit, probit or cloglog."),
    option("--power", type=float, metavar="P", help="Of the Tweedie family; 1.5."),
    option("--weights", metavar="COL", help="A column of weights."),
    option(
        "--weight-kind",
        type=click.Choice(["precision", "frequency", "sampling"]),
        help="What they are: inverse variances (the default), counts of like rows, or a survey's.",
    ),
    option(
        "--ridge",
        type=_penalties,
        metavar="L",
        help="A penalty that shrinks coefficients. select also takes a list, 0.1,1,10, or auto.",
    ),
    option(
        "--lasso",
        type=_penalties,
        metavar="L",
        help="A penalty that sets coefficients to 0. select also takes a list, or auto.",
    ),
    option("--robust", is_flag=True, help="An MM fit, which outliers do not sway."),
    option("--quantile", type=numbers, metavar="Q,...", help="Fit quantiles, such as 0.1,0.5,0.9."),
    option(
        "--increasing",
        multiple=True,
        metavar="COL",
        help="The prediction never falls as this input rises. Repeatable; . is every number.",
    ),
    option("--decreasing", multiple=True, metavar="COL", help="It never rises with this one."),
    option(
        "--missing",
        type=click.Choice(["drop", "fill"]),
        default="drop",
        help="Drop the rows that lack an input (the default), or fill their gaps.",
    ),
    option("--no-standardize", is_flag=True, help="Work on the columns in their own units."),
    option("--penalize-intercept", is_flag=True, help="Let ridge shrink the intercept too."),
    option("--firth", is_flag=True, help="Firth's penalty, for two separated classes."),
    option("--positive", metavar="CLASS", help="The class whose probability is modelled."),
    option(
        "--threshold",
        type=float,
        metavar="P",
        help="The least probability that predicts that class; 0.5.",
    ),
)
_errors = under(
    Heading.ERRORS,
    option(
        "--se",
        type=click.Choice(["auto", "classical", "hc1", "hc2", "hc3", "hac"], case_sensitive=False),
        default="auto",
        help="The kind of standard errors. auto is classical unless the rows contradict that. "
        "hc1, hc2 and hc3 allow for unequal spread, and hac for a series in time.",
    ),
    option("--lags", type=int, metavar="N", help="Of hac errors. By default they are chosen."),
    option(
        "--cluster", multiple=True, metavar="COL", help="Cluster the errors. Twice for two ways."
    ),
    option("--level", type=float, default=0.95, metavar="P", help="Of the intervals; 0.95."),
)
_solving = under(
    Heading.SOLVER,
    option(
        "--solver",
        default="auto",
        metavar="NAME",
        help="auto, direct, pinv, gd, momentum, sgd, adam, lbfgs or cg.",
    ),
    option("--rate", type=float, metavar="R", help="Of the descent. By default it is chosen."),
    option(
        "--max-iter", type=COUNT, metavar="N", help="The most steps, or epochs of sgd and adam."
    ),
    option("--tol", type=float, metavar="T", help="The relative error at which descent stops."),
    option("--batch-size", type=COUNT, metavar="N", help="Rows in a step of sgd or adam."),
    option("--start", type=numbers, metavar="A,B,...", help="Coefficients to descend from."),
)
_seed = under(
    Heading.RUNNING,
    option(
        "--seed",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="For all that is random; 0.",
    ),
)
model = _together(_model, _errors, _solving, _seed)
running = under(
    Heading.RUNNING,
    option("--threads", type=COUNT, metavar="N", help="One for each core unless given."),
    option("--block-rows", type=COUNT, metavar="N", help="How many rows are read at a time."),
    option("--dask", metavar="local|ADDRESS", help="Run the passes on Dask workers."),
)
_printing = (
    option("--json", is_flag=True, help="Print one JSON document."),
    option("--quiet", "-q", is_flag=True, help="No notes and no progress bar."),
)
output = under(Heading.OUTPUT, *_printing)
results = under(
    Heading.OUTPUT,
    option("-o", "--output", metavar="FILE", help="Save the model."),
    option("--report", metavar="FILE.html", help="Write a page with plots and checks."),
    *_printing,
)
validation = under(
    Heading.VALIDATION,
    option(
        "--folds", type=_folds, metavar="K|loo", help="How many folds; 5. loo: one for each row."
    ),
    option("--group", metavar="COL", help="Keep rows with the same value in one fold."),
    option("--time", metavar="COL", help="Validate each period on those before it."),
    option("--fold-column", metavar="COL", help="A column that names each row's fold."),
    option("--validation", type=float, metavar="FRACTION", help="One split in place of folds."),
    option("--test", metavar="FRACTION|FILE", help="Rows kept for the final score alone."),
    option(
        "--rule",
        type=click.Choice(["best", "one-se"]),
        default="best",
        help="one-se: the simplest candidate within a standard error of the best.",
    ),
    option(
        "--no-detail", is_flag=True, help="The automatic model keeps to curves, levels and pairs."
    ),
)
threshold = click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The least probability that predicts the positive class; the model's by default.",
)


def pick(options: Options, *names: str) -> Options:
    return {name: options[name] for name in names}


def table(data: str, options: Options) -> "lw.Table":
    names = ("na", "not_na", "sheet", "names", "sep", "decimal", "encoding", "skip", "date_format")
    given = pick(options, "where", "last_year", "totals", "spellings")
    if len(given["where"]) == 1:
        given["where"] = given["where"][0]
    return lw.read(data, **pick(options, *names), **{k: v for k, v in given.items() if v})


def model_arguments(options: Options) -> Options:
    ridge = lw.Ridge(
        options["ridge"] or 0, not options["no_standardize"], options["penalize_intercept"]
    )
    names = ("family", "link", "power", "weights", "firth", "positive", "se", "lags", "level")
    given = {"ridge": ridge, "lasso": options["lasso"] or 0, "solver": _solver(options)}
    given["cluster"] = list(options["cluster"])
    return given | pick(
        options,
        "increasing",
        "decreasing",
        "weight_kind",
        "robust",
        "quantile",
        "missing",
        "threshold",
        *names,
    )


def _solver(options: Options) -> "str | lw.GradientDescent":
    from leastwise.descent_options import METHODS, WITH_RATE

    name: str = options["solver"]
    tuning = pick(options, "rate", "max_iter", "tol", "batch_size", "start")
    if name in METHODS:
        # For the others, --no-standardize speaks only of the penalty.
        standardize = not (options["no_standardize"] and name in WITH_RATE)
        return lw.GradientDescent(name, **tuning, standardize=standardize, seed=options["seed"])
    for flag, value in tuning.items():
        if value is not None:
            raise lw.OptionError(
                f"the solver {name} has no use for --{flag.replace('_', '-')}.\n"
                f"Leave it out, or give --solver one of {', '.join(METHODS)}."
            )
    return name


def validation_arguments(options: Options) -> Options:
    test = options["test"]
    if test is not None:
        try:
            test = float(test)
        except ValueError:
            test = table(test, options)
    plan = pick(options, "group", "time", "fold_column", "validation", "seed")
    arguments = {"folds": lw.Folds(options["folds"], **plan), "test": test, "rule": options["rule"]}
    arguments["detail"] = not options["no_detail"]
    # With no penalty given, auto() terms imply a search for one.
    if (
        options["ridge"] is None
        and not options["no_standardize"]
        and not options["penalize_intercept"]
    ):
        arguments["ridge"] = None
    return arguments


def assignments(given: tuple[str, ...]) -> dict[str, object]:
    if any("=" not in pair for pair in given):
        raise click.BadParameter("write it as COL=VALUE.", param_hint="--at")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given)}


def running_arguments(options: Options) -> Options:
    return {"progress": not options["quiet"], **pick(options, "threads", "block_rows", "dask")}
