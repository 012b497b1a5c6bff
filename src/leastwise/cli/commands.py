"""The commands: each hands its flags to the library and prints what comes back."""

import json
import sys
import warnings
from contextlib import suppress
from typing import Any

import click

import leastwise as lw
from leastwise.cli import options as flags
from leastwise.cli.command import Command, Heading
from leastwise.cli.options import model_arguments, pick, running_arguments, table
from leastwise.cli.output import protect, say_notes, show, typed_command

_original_scale = click.option(
    "--original-scale", is_flag=True, help="After log(y) or the like, give the mean of y."
)
_median = click.option("--median", is_flag=True, help="With --original-scale: the median instead.")
_level = click.option(
    "--level", type=float, metavar="P", help="Of the intervals; the model's by default."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(lw.__version__, message="leastwise %(version)s")
def leastwise() -> None:
    """Regression from a real table to a model that people can trust.

    \b
    leastwise select people.csv height -o height.json
    leastwise fit people.csv "height ~ knee + sex" -o height.json
    leastwise predict height.json patients.csv --interval prediction

    DATA is a text table, a workbook or Parquet; a folder or a quoted glob of them; a URL; or -
    for standard input. MODEL is a file that -o saved.
    """


leastwise.command_class = Command


@leastwise.command()
@click.argument("data")
@click.argument("formula")
@flags.results
@flags.model
@flags.under(
    Heading.MODEL,
    flags.option(
        "--parameters",
        type=flags.starts,
        metavar="A=1,...",
        help="Fit a curve, y ~ a * exp(-b * x), from these starts of its parameters.",
    ),
    flags.option("--by", metavar="COL", help="Fit one model for each level of this column."),
)
@flags.under(
    Heading.ERRORS,
    flags.option("--time", metavar="COL", help="The clock of a series."),
    flags.option("--group", metavar="COL", help="The units of a panel, each with its own series."),
)
@flags.reading
@flags.running
def fit(data: str, formula: str, **options: Any) -> None:
    """Fit one model and print its table.

    FORMULA is in R's notation: "y ~ log(dose) * sex + poly(age, 2)".
    """
    protect([data], options["output"], options["report"])
    arguments = model_arguments(options) | running_arguments(options)
    arguments |= pick(options, "parameters", "by", "time", "group")
    _deliver(lw.fit(table(data, options), formula, **arguments), options)


@leastwise.command()
@click.argument("data")
@click.argument("formulas", metavar="TARGET|FORMULA...", nargs=-1, required=True)
@flags.results
@flags.validation
@flags.model
@flags.reading
@flags.running
def select(data: str, formulas: tuple[str, ...], **options: Any) -> None:
    """Find the model that predicts best, by cross-validation.

    TARGET is the column to predict. Its automatic model may use all the others, and fills their
    gaps. A FORMULA may hold sizes to try, "y ~ poly(x, 1..12)", or leave all open, "y ~ auto(.)".
    """
    protect([data, options["test"] or ""], options["output"], options["report"])
    arguments = model_arguments(options) | flags.validation_arguments(options)
    _deliver(
        lw.select(table(data, options), formulas, **arguments, **running_arguments(options)),
        options,
    )


def _deliver(result: "lw.Model | lw.Selection", options: dict[str, Any]) -> None:
    if options["output"] is not None:
        result.save(options["output"])
    show(result, options)
    if options["report"] is not None:
        command = typed_command()
        found = result.report(options["report"], command=command, **running_arguments(options))
        said = {note.code for note in result.notes}
        say_notes([note for note in found if note.code not in said], options)


@leastwise.command()
@click.argument("model")
@click.argument("data")
@flags.under(
    Heading.OUTPUT,
    flags.option(
        "-o", "--output", metavar="FILE", help="In the format that its name says, or a DIR/."
    ),
)
@click.option(
    "--interval",
    type=click.Choice(["prediction", "confidence", "validated"]),
    help="Add bounds. Validated ones come from the held-out errors of select.",
)
@_level
@click.option("--keep", multiple=True, metavar="COL", help="Copy a column. Repeatable.")
@click.option("--residuals", is_flag=True, help="Add each row's residual and influence.")
@click.option("--explain", is_flag=True, help="Add each input's part; for one row, in words too.")
@_original_scale
@_median
@flags.threshold
@flags.output
@flags.reading
@flags.running
def predict(model: str, data: str, output: str | None, **options: Any) -> None:
    """Write one prediction for each row, in order."""
    protect([model, data], output)
    asked = pick(options, "interval", "level", "keep", "original_scale", "threshold", "residuals")
    asked |= pick(options, "median", "explain") | running_arguments(options)
    fitted, rows = lw.load(model), table(data, options)
    target: Any = output or sys.stdout.buffer
    if options["json"] and output is None:
        from leastwise.model.prediction.table import JsonStream

        target = JsonStream(sys.stdout.buffer)
    else:
        asked["progress"] &= output is not None or not sys.stdout.isatty()
    say_notes(fitted.write_predictions(rows, target, **asked), options)
    if options["explain"] and not options["quiet"]:
        sys.stdout.flush()
        with suppress(lw.DataError):  # there are several rows, or the only one has no prediction
            print(f"\n{fitted.explain(rows)}", file=sys.stderr)


@leastwise.command()
@click.argument("model")
@click.argument("data")
@click.option("--ahead", type=flags.COUNT, required=True, metavar="N", help="How many periods.")
@_level
@flags.under(
    Heading.OUTPUT,
    flags.option("-o", "--output", metavar="FILE", help="In the format that its name says."),
)
@flags.output
@flags.reading
@flags.running
def forecast(model: str, data: str, ahead: int, output: str | None, **options: Any) -> None:
    """Run a model of a series forward, with intervals.

    DATA is the series so far, and any future inputs in rows without a response.
    """
    from leastwise.model.prediction.file import write_table

    protect([model, data], output)
    rows, running = table(data, options), running_arguments(options)
    found = lw.load(model)._forecast(rows, ahead, options["level"], running)  # type: ignore[arg-type]
    write_table(found.table(), output or sys.stdout.buffer, as_json=options["json"])
    say_notes(found.notes, options)


@leastwise.command()
@click.argument("model")
@click.argument("data")
@_original_scale
@_median
@flags.threshold
@flags.output
@flags.reading
@flags.running
def score(model: str, data: str, **options: Any) -> None:
    """Measure a model's error on new labelled rows."""
    asked = pick(options, "threshold", "original_scale", "median") | running_arguments(options)
    show(lw.load(model).score(table(data, options), **asked), options)


@leastwise.command(name="test")
@click.argument("model")
@click.argument("hypotheses", metavar="[HYPOTHESIS]...", nargs=-1)
@flags.output
def run_tests(model: str, hypotheses: tuple[str, ...], **options: Any) -> None:
    """Test each term, or the hypotheses given.

    \b
    A HYPOTHESIS is a term, such as "region", or linear equations:
    "a - 5 * b = 0" or "a = b, c = 0".
    """
    show(lw.load(model).test(*hypotheses), options)


@leastwise.command()
@click.argument("model")
@click.argument("data")
@click.argument("input", required=False)
@click.option("--by", metavar="COL", help="Average within each level of this column.")
@click.option("--pairs", is_flag=True, help="Compare all pairs of levels.")
@click.option("--means", is_flag=True, help="Give each level's adjusted mean.")
@_level
@flags.output
@flags.reading
@flags.running
def effects(model: str, data: str, input: str | None, **options: Any) -> None:
    """Give an input's average slope, or its levels' differences."""
    asked = pick(options, "by", "pairs", "means", "level") | running_arguments(options)
    show(lw.load(model).effects(table(data, options), input, **asked), options)


@leastwise.command()
@click.argument("models", metavar="MODEL MODEL...", nargs=-1, required=True)
@click.option(
    "--format",
    type=click.Choice(["text", "markdown", "latex"]),
    default="text",
    help="Of the table; text.",
)
@flags.output
def compare(models: tuple[str, ...], format: str, **options: Any) -> None:
    """Put models side by side, and test those that are nested."""
    if len(models) < 2:
        raise click.UsageError("compare takes two or more models.")
    show(lw.compare(*map(lw.load, models), format=format), options)


@leastwise.command(name="show")
@click.argument("model")
@click.option(
    "--equation",
    type=click.Choice(["text", "latex", "python", "excel", "sql", "sqlite", "table"]),
    help="Print the whole model in this notation.",
)
@click.option("--workbook", metavar="FILE.xlsx", help="Write a workbook that predicts.")
@flags.output
def show_model(model: str, equation: str | None, workbook: str | None, **options: Any) -> None:
    """Print a saved model's table, or its equation."""
    protect([model], workbook)
    fitted = lw.load(model)
    if workbook is not None:
        fitted.workbook(workbook)
    if equation is None:
        if workbook is None:
            show(fitted, options)
        return
    with warnings.catch_warnings(
        record=True, action="always", category=lw.LeastwiseWarning
    ) as said:
        text = fitted.equation(equation)
    say_notes([w.message.note for w in said if isinstance(w.message, lw.LeastwiseWarning)], options)
    print(json.dumps({"equation": text}) if options["json"] else text)


@leastwise.command()
@click.argument("model")
@click.argument("data", required=False)
@click.option("--y", type=float, multiple=True, metavar="VALUE", help="A reading. Repeatable.")
@click.option("--at", multiple=True, metavar="COL=VALUE", help="Fix another input. Repeatable.")
@click.option(
    "--replicates", type=flags.COUNT, default=1, metavar="N", help="Each reading is the mean of N."
)
@click.option("--by", metavar="COL", help="Average the rows of DATA that name the same sample.")
@click.option("--original-scale", is_flag=True, help="--y is of the column, not of log(y).")
@_level
@flags.output
@flags.reading
def invert(
    model: str, data: str | None, y: tuple[float, ...], at: tuple[str, ...], **options: Any
) -> None:
    """Find the input that gives each reading: calibration.

    The readings are in DATA, under the response's name, or are given with --y.
    """
    if (data is None) == (not y):
        raise click.UsageError("give the readings either with --y or in DATA.")
    readings: Any = y[0] if len(y) == 1 else y
    asked = pick(options, "level", "replicates", "by", "original_scale")
    given = readings if data is None else table(data, options)
    show(lw.load(model).invert(given, at=flags.assignments(at), **asked), options)


@leastwise.command()
@click.argument("model")
@click.argument("data")
@flags.under(
    Heading.OUTPUT,
    flags.option("-o", "--output", required=True, metavar="FILE", help="Save the new model."),
)
@flags.output
@flags.reading
@flags.running
def update(model: str, data: str, output: str, **options: Any) -> None:
    """Add rows to a least-squares or ridge model, exactly."""
    protect([data], output)
    grown = lw.load(model).update(table(data, options), **running_arguments(options))
    grown.save(output)
    show(grown, options)


@leastwise.command()
@click.argument("data")
@flags.output
@flags.reading
@flags.running
def inspect(data: str, **options: Any) -> None:
    """Show how a table is read: its columns, types and gaps."""
    show(lw.inspect(table(data, options), **running_arguments(options)), options)
