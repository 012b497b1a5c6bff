"""The flags, in groups that commands share, and what the library calls them."""

from collections.abc import Callable
from typing import Any

import click

import leastwise as lw

Command = Callable[..., None]
Options = dict[str, Any]


def _group(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def numbers(text: str) -> list[float]:
    """0.1,3,100"""
    return [float(part) for part in text.split(",")]


def _penalties(text: str) -> list[float] | str:
    return text if text == "auto" else numbers(text)


option, COUNT = click.option, click.IntRange(min=1)

reading = _group(
    option("--na", multiple=True, metavar="TEXT", help="A value that means missing. Repeatable."),
    option("--not-na", multiple=True, metavar="TEXT", help="One that does not, such as NA."),
    option("--sheet", metavar="NAME", help="A workbook's sheet, if not the first."),
    option("--names", metavar="A,B,C", help="The columns of a file with no header row."),
    option("--sep", metavar="SIGN", help="The separator: a sign, tab or space."),
    option("--decimal", type=click.Choice([".", ","]), help="The decimal sign."),
    option("--encoding", metavar="NAME", help="Such as cp1252."),
    option("--skip", type=click.IntRange(min=0), metavar="N", help="Lines above the header."),
    option("--date-format", metavar="FORMAT", help="Such as %d/%m/%Y."),
)
model = _group(
    option(
        "--family",
        metavar="NAME",
        help="gaussian, binomial or multinomial. By default it follows the response.",
    ),
    option("--weights", metavar="COL", help="A column of precision weights."),
    option(
        "--ridge",
        type=_penalties,
        metavar="L",
        help="A penalty. select also takes L1,L2,... or auto.",
    ),
    option("--no-standardize", is_flag=True, help="Work on the columns in their own units."),
    option("--penalize-intercept", is_flag=True, help="Let ridge shrink the intercept too."),
    option("--firth", is_flag=True, help="Firth's penalty, for two separated classes."),
    option("--positive", metavar="CLASS", help="The class whose probability is modelled."),
    option(
        "--se",
        type=click.Choice(["classical", "hc1", "hc3"], case_sensitive=False),
        default="classical",
        help="The kind of standard errors.",
    ),
    option("--cluster", metavar="COL", help="Cluster the standard errors by this column."),
    option("--level", type=float, default=0.95, metavar="P", help="Of the intervals; 0.95."),
    option("--solver", default="auto", metavar="NAME", help="auto, direct or pinv."),
)
running = _group(
    option("--threads", type=COUNT, metavar="N", help="One for each core unless given."),
    option("--block-rows", type=COUNT, metavar="N", help="How many rows are read at a time."),
)
quiet = option("--quiet", "-q", is_flag=True, help="No notes and no progress bar.")
output = _group(option("--json", is_flag=True, help="Print one JSON document."), quiet)
threshold = option("--threshold", type=float, metavar="P", help="For the positive class; 0.5.")


def pick(options: Options, *names: str) -> Options:
    return {name: options[name] for name in names}


def table(data: str, options: Options) -> "lw.Table":
    names = ("na", "not_na", "sheet", "names", "sep", "decimal", "encoding", "skip", "date_format")
    return lw.read(data, **pick(options, *names))


def model_arguments(options: Options) -> Options:
    ridge = lw.Ridge(
        options["ridge"] or 0, not options["no_standardize"], options["penalize_intercept"]
    )
    names = ("family", "weights", "firth", "positive", "se", "cluster", "level", "solver")
    return {"ridge": ridge, **pick(options, *names)}


def running_arguments(options: Options) -> Options:
    return {"progress": not options["quiet"], **pick(options, "threads", "block_rows")}
