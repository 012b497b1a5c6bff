"""The commands: each hands its flags to the library and prints what comes back."""

import json
import sys
import warnings
from contextlib import suppress
from typing import Any

import click

import leastwise as lw
from leastwise.cli import flags
from leastwise.cli.flags import COUNT, LEVEL, PRINTING, TABLE, Flag
from leastwise.cli.options import (
    assignments,
    call,
    model_arguments,
    running,
    search_arguments,
    table,
)
from leastwise.cli.output import protect, say_notes, show, typed_command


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


leastwise.command_class = flags.Command


@leastwise.command(params=[*flags.SAVING, *flags.MODEL, *flags.FITTING, *TABLE])
@click.argument("data")
@click.argument("formula")
def fit(data: str, formula: str, **options: Any) -> None:
    """Fit one model and print its table.

    FORMULA is in R's notation: "y ~ log(dose) * sex + poly(age, 2)".
    """
    protect([data], options["output"], options["report"])
    arguments = model_arguments(options)
    _deliver(call(options, lw.fit, table(data, options), formula, **arguments), options)


@leastwise.command(params=[*flags.SAVING, *flags.VALIDATION, *flags.MODEL, *TABLE])
@click.argument("data")
@click.argument("formulas", metavar="TARGET|FORMULA...", nargs=-1, required=True)
def select(data: str, formulas: tuple[str, ...], **options: Any) -> None:
    """Find the model that predicts best, by cross-validation.

    TARGET is the column to predict. Its automatic model may use all the others, and fills their
    gaps. A FORMULA may hold sizes to try, "y ~ poly(x, 1..12)", or leave all open, "y ~ auto(.)".
    """
    protect([data, options["test"] or ""], options["output"], options["report"])
    arguments = search_arguments(options)
    _deliver(call(options, lw.select, table(data, options), formulas, **arguments), options)


def _deliver(result: "lw.Model | lw.Selection", options: dict[str, Any]) -> None:
    """Save, print and report. A reader that has gone, as `head` does, must not cost the report."""
    closed = None
    try:
        if options["output"] is not None:
            result.save(options["output"])
        show(result, options)
    except BrokenPipeError as error:
        closed = error
    if options["report"] is not None:
        found = call(options, result.report, options["report"], command=typed_command())
        said = {note.code for note in result.notes}
        say_notes([note for note in found if note.code not in said], options)
    if closed is not None:
        raise closed


@leastwise.command(
    params=[
        Flag(
            "--interval",
            ["prediction", "confidence", "validated"],
            "Add bounds. Validated ones come from the held-out errors of select.",
        ),
        LEVEL,
        Flag("--keep", "COL", "Copy a column. Repeatable.", multiple=True),
        Flag("--residuals", None, "Add each row's residual and influence."),
        Flag("--explain", None, "Add each input's part; for one row, in words too."),
        *flags.PREDICTED,
        flags.output("In the format that its name says, or a DIR/."),
        *TABLE,
    ]
)
@click.argument("model")
@click.argument("data")
def predict(model: str, data: str, output: str | None, **options: Any) -> None:
    """Write one prediction for each row, in order."""
    protect([model, data], output)
    fitted, rows = lw.load(model), table(data, options)
    target: Any = output or sys.stdout.buffer
    progress = not options["quiet"]
    if options["json"] and output is None:
        from leastwise.model.prediction.table import JsonStream

        target = JsonStream(sys.stdout.buffer)
    else:
        progress &= output is not None or not sys.stdout.isatty()
    say_notes(call(options, fitted.write_predictions, rows, target, progress=progress), options)
    if options["explain"] and not options["quiet"]:
        sys.stdout.flush()
        with suppress(lw.DataError):  # there are several rows, or the only one has no prediction
            print(f"\n{fitted.explain(rows)}", file=sys.stderr)


@leastwise.command(
    params=[
        Flag("--ahead", "N", "How many periods.", COUNT, required=True),
        LEVEL,
        flags.output("In the format that its name says."),
        *TABLE,
    ]
)
@click.argument("model")
@click.argument("data")
def forecast(model: str, data: str, ahead: int, output: str | None, **options: Any) -> None:
    """Run a model of a series forward, with intervals.

    DATA is the series so far, and any future inputs in rows without a response.
    """
    from leastwise.model.prediction.file import write_table

    protect([model, data], output)
    rows = table(data, options)
    found = lw.load(model)._forecast(rows, ahead, options["level"], running(options))  # type: ignore[arg-type]
    write_table(found.table(), output or sys.stdout.buffer, as_json=options["json"])
    say_notes(found.notes, options)


@leastwise.command(params=[*flags.PREDICTED, *TABLE])
@click.argument("model")
@click.argument("data")
def score(model: str, data: str, **options: Any) -> None:
    """Measure a model's error on new labelled rows."""
    show(call(options, lw.load(model).score, table(data, options)), options)


@leastwise.command(name="test", params=[*PRINTING])
@click.argument("model")
@click.argument("hypotheses", metavar="[HYPOTHESIS]...", nargs=-1)
def run_tests(model: str, hypotheses: tuple[str, ...], **options: Any) -> None:
    """Test each term, or the hypotheses given.

    \b
    A HYPOTHESIS is a term, such as "region", or linear equations:
    "a - 5 * b = 0" or "a = b, c = 0".
    """
    show(lw.load(model).test(*hypotheses), options)


@leastwise.command(
    params=[
        Flag("--by", "COL", "Average within each level of this column."),
        Flag("--pairs", None, "Compare all pairs of levels."),
        Flag("--means", None, "Give each level's adjusted mean."),
        LEVEL,
        *TABLE,
    ]
)
@click.argument("model")
@click.argument("data")
@click.argument("input", required=False)
def effects(model: str, data: str, **options: Any) -> None:
    """Give an input's average slope, or its levels' differences."""
    show(call(options, lw.load(model).effects, table(data, options)), options)


@leastwise.command(
    params=[Flag("--format", ["text", "markdown", "latex"], "Of the table; text."), *PRINTING]
)
@click.argument("models", metavar="MODEL MODEL...", nargs=-1, required=True)
def compare(models: tuple[str, ...], **options: Any) -> None:
    """Put models side by side, and test those that are nested."""
    if len(models) < 2:
        raise click.UsageError("compare takes two or more models.")
    show(call(options, lw.compare, *map(lw.load, models)), options)


@leastwise.command(
    name="show",
    params=[
        Flag(
            "--equation",
            ["text", "latex", "python", "excel", "sql", "sqlite", "table"],
            "Print the whole model in this notation.",
        ),
        Flag("--workbook", "FILE.xlsx", "Write a workbook that predicts."),
        *PRINTING,
    ],
)
@click.argument("model")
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


@leastwise.command(
    params=[
        Flag("--y", "VALUE", "A reading. Repeatable.", float, multiple=True),
        Flag("--at", "COL=VALUE", "Fix another input. Repeatable.", multiple=True),
        Flag("--replicates", "N", "Each reading is the mean of N.", COUNT),
        Flag("--by", "COL", "Average the rows of DATA that name the same sample."),
        Flag("--original-scale", None, "--y is of the column, not of log(y)."),
        LEVEL,
        *flags.READING,
        *PRINTING,
    ]
)
@click.argument("model")
@click.argument("data", required=False)
def invert(model: str, data: str | None, y: tuple[float, ...], **options: Any) -> None:
    """Find the input that gives each reading: calibration.

    The readings are in DATA, under the response's name, or are given with --y.
    """
    if (data is None) == (not y):
        raise click.UsageError("give the readings either with --y or in DATA.")
    readings: Any = y[0] if len(y) == 1 else y
    given = readings if data is None else table(data, options)
    show(call(options, lw.load(model).invert, given, at=assignments(options["at"])), options)


@leastwise.command(params=[flags.output("Save the new model.", required=True), *TABLE])
@click.argument("model")
@click.argument("data")
def update(model: str, data: str, output: str, **options: Any) -> None:
    """Add rows to a least-squares or ridge model, exactly."""
    protect([data], output)
    grown = call(options, lw.load(model).update, table(data, options))
    grown.save(output)
    show(grown, options)


@leastwise.command(params=[*TABLE])
@click.argument("data")
def inspect(data: str, **options: Any) -> None:
    """Show how a table is read: its columns, types and gaps."""
    show(call(options, lw.inspect, table(data, options)), options)
