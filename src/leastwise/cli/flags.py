"""The flags, in groups that commands share, and the layout of a command's help."""

from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import click

# A longer flag has its help on the next line.
_NAMES_WIDTH = 22


class Heading(StrEnum):
    """The parts of a command's help, in their order."""

    OWN = "Options"
    MODEL = "The model"
    DATA = "The data"
    ERRORS = "Errors and intervals"
    VALIDATION = "Validation"
    SOLVER = "The solver"
    RUNNING = "Running"
    OUTPUT = "Output"


class Flag(click.Option):
    """An option that `takes` a named value, one of a list of words, or nothing."""

    heading = Heading.OWN

    def __init__(
        self,
        names: str,
        takes: str | list[str] | None,
        help: str,
        type: Callable[..., object] | None = None,
        **settings: Any,
    ) -> None:
        if takes is None:
            settings["is_flag"] = True
        elif isinstance(takes, str):
            settings["metavar"] = takes
        else:
            type = click.Choice(takes, case_sensitive=False)
        super().__init__(names.split(), help=help, type=type, **settings)


class Command(click.Command):
    """A command of leastwise."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the flags by heading."""
        sections: dict[Heading, list[tuple[str, str]]] = {heading: [] for heading in Heading}
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                sections[getattr(flag, "heading", Heading.OWN)].append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=_NAMES_WIDTH)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value, and is given several times."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for flag, times in Counter(given).items():
            if times > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                name = max(flag.opts, key=len)
                raise click.UsageError(f"{name} is given {times} times. Give it once.", ctx)
        return super().parse_args(ctx, args)


def under(heading: Heading, *flags: Flag) -> list[click.Parameter]:
    """The flags, which the help then lists under this heading."""
    for flag in flags:
        flag.heading = heading
    return list(flags)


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


COUNT, WHOLE = click.IntRange(min=1), click.IntRange(min=0)

READING = under(
    Heading.DATA,
    Flag("--na", "TEXT", "A value that means missing. Repeatable.", multiple=True),
    Flag("--not-na", "TEXT", "A value that does not mean missing, such as NA.", multiple=True),
    Flag("--sheet", "NAME", "A workbook's sheet, if not the first."),
    Flag("--names", "A,B,C", "The columns of a file with no header row."),
    Flag("--sep", "SIGN", "The separator: a sign, tab or space."),
    Flag("--decimal", [".", ","], "The decimal sign."),
    Flag("--encoding", "NAME", "Of a text file, such as cp1252."),
    Flag("--skip", "N", "Lines above the header.", WHOLE),
    Flag("--date-format", "FORMAT", "How dates are written, such as %d/%m/%Y."),
    Flag("--last-year", "YEAR", "The latest that two digits can mean.", int),
    Flag(
        "--totals",
        ["drop", "keep"],
        "What to do with rows that add up others, where no label says so.",
    ),
    Flag(
        "--spellings",
        ["merge", "keep"],
        "Whether levels such as m and M, or 1.1 and 1.10, are the same.",
    ),
    Flag(
        "--where",
        "CONDITION",
        "Keep only these rows: 'age >= 18 & g == \"a\"'. Repeatable.",
        multiple=True,
    ),
)
MODEL = under(
    Heading.MODEL,
    Flag(
        "--family",
        "NAME",
        "gaussian, binomial, multinomial, ordinal, poisson, negative-binomial, gamma or tweedie. "
        "By default it follows the response.",
    ),
    Flag("--link", "NAME", "identity, log, inverse, logit, probit or cloglog."),
    Flag("--power", "P", "Of the Tweedie family; 1.5.", float),
    Flag("--weights", "COL", "A column of weights."),
    Flag(
        "--weight-kind",
        ["precision", "frequency", "sampling"],
        "What they are: inverse variances (the default), counts of like rows, or a survey's.",
    ),
    Flag(
        "--ridge",
        "L",
        "A penalty that shrinks coefficients. select also takes a list, 0.1,1,10, or auto.",
        _penalties,
    ),
    Flag(
        "--lasso",
        "L",
        "A penalty that sets coefficients to 0. select also takes a list, or auto.",
        _penalties,
    ),
    Flag("--robust", None, "An MM fit, which outliers do not sway."),
    Flag("--quantile", "Q,...", "Fit quantiles, such as 0.1,0.5,0.9.", numbers),
    Flag(
        "--increasing",
        "COL",
        "The prediction never falls as this input rises. Repeatable; . is every number.",
        multiple=True,
    ),
    Flag("--decreasing", "COL", "It never rises with this one.", multiple=True),
    Flag(
        "--missing",
        ["drop", "fill"],
        "Drop the rows that lack an input (the default), or fill their gaps.",
    ),
    Flag("--no-standardize", None, "Work on the columns in their own units."),
    Flag("--penalize-intercept", None, "Let ridge shrink the intercept too."),
    Flag("--firth", None, "Firth's penalty, for two separated classes."),
    Flag("--positive", "CLASS", "The class whose probability is modelled."),
    Flag("--threshold", "P", "The least probability that predicts that class; 0.5.", float),
)
MODEL += under(
    Heading.ERRORS,
    Flag(
        "--se",
        ["auto", "classical", "hc1", "hc2", "hc3", "hac"],
        "The kind of standard errors. auto is classical unless the rows contradict that. "
        "hc1, hc2 and hc3 allow for unequal spread, and hac for a series in time.",
    ),
    Flag("--lags", "N", "Of hac errors. By default they are chosen.", int),
    Flag("--cluster", "COL", "Cluster the errors. Twice for two ways.", multiple=True),
    Flag("--level", "P", "Of the intervals; 0.95.", float),
)
MODEL += under(
    Heading.SOLVER,
    Flag(
        "--solver",
        "NAME",
        "auto, direct, pinv, gd, momentum, sgd, adam, lbfgs or cg.",
        default="auto",
    ),
    Flag("--rate", "R", "Of the descent. By default it is chosen.", float),
    Flag("--max-iter", "N", "The most steps, or epochs of sgd and adam.", COUNT),
    Flag("--tol", "T", "The relative error at which descent stops.", float),
    Flag("--batch-size", "N", "Rows in a step of sgd or adam.", COUNT),
    Flag("--start", "A,B,...", "Coefficients to descend from.", numbers),
)
MODEL += under(Heading.RUNNING, Flag("--seed", "N", "For all that is random; 0.", WHOLE))
MODEL += under(
    Heading.MODEL,
    Flag(
        "--parameters",
        "A=1,...",
        "Fit a curve, y ~ a * exp(-b * x), from these starts of its parameters.",
        starts,
    ),
)
FITTING = under(Heading.MODEL, Flag("--by", "COL", "Fit one model for each level of this column."))
FITTING += under(
    Heading.ERRORS,
    Flag("--time", "COL", "The clock of a series."),
    Flag("--group", "COL", "The units of a panel, each with its own series."),
)
VALIDATION = under(
    Heading.VALIDATION,
    Flag("--folds", "K|loo", "How many folds; 5. loo: one for each row.", _folds),
    Flag("--group", "COL", "Keep rows with the same value in one fold."),
    Flag("--time", "COL", "Validate each period on those before it."),
    Flag("--fold-column", "COL", "A column that names each row's fold."),
    Flag("--validation", "FRACTION", "One split in place of folds.", float),
    Flag("--test", "FRACTION|FILE", "Rows kept for the final score alone."),
    Flag(
        "--rule",
        ["best", "one-se"],
        "one-se: the simplest candidate within a standard error of the best.",
    ),
    Flag("--no-detail", None, "The automatic model keeps to curves, levels and pairs."),
)
RUNNING = under(
    Heading.RUNNING,
    Flag("--threads", "N", "One for each core unless given.", COUNT),
    Flag("--block-rows", "N", "How many rows are read at a time.", COUNT),
    Flag("--dask", "local|ADDRESS", "Run the passes on Dask workers."),
)
PRINTING = under(
    Heading.OUTPUT,
    Flag("--json", None, "Print one JSON document."),
    Flag("--quiet -q", None, "No notes and no progress bar."),
)
# Those of every command that passes over a table.
TABLE = [*READING, *RUNNING, *PRINTING]
SAVING = under(
    Heading.OUTPUT,
    Flag("-o --output", "FILE", "Save the model."),
    Flag("--report", "FILE.html", "Write a page with plots and checks."),
)
PREDICTED = [
    Flag("--original-scale", None, "After log(y) or the like, give the mean of y."),
    Flag("--median", None, "With --original-scale: the median instead."),
    Flag(
        "--threshold",
        "P",
        "The least probability that predicts the positive class; the model's by default.",
        float,
    ),
]
LEVEL = Flag("--level", "P", "Of the intervals; the model's by default.", float)


def output(help: str, *, required: bool = False) -> click.Parameter:
    """The flag that names the file to write."""
    return under(Heading.OUTPUT, Flag("-o --output", "FILE", help, required=required))[0]
