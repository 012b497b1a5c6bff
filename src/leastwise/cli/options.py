"""From the values of the flags to the arguments of the library."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import click

import leastwise as lw

Options = dict[str, Any]
Result = TypeVar("Result")


def call(options: Options, function: Callable[..., Result], *arguments: Any, **own: Any) -> Result:
    """What the function returns for the given flags that are its keywords, and for its `own`."""
    keywords = inspect.signature(function).parameters
    given = {name: options[name] for name in keywords if options.get(name) is not None}
    if "running" in keywords:
        given |= running(options)
    return function(*arguments, **given | own)


def running(options: Options) -> Options:
    given = {name: options[name] for name in ("threads", "block_rows", "dask")}
    return given | {"progress": not options["quiet"]}


def table(data: str, options: Options) -> "lw.Table":
    return call(options, lw.read, data, where=list(filter(None, options["where"])))


def model_arguments(options: Options) -> Options:
    """The keywords of a fit that several flags make up."""
    standardize, with_intercept = not options["no_standardize"], options["penalize_intercept"]
    ridge = lw.Ridge(options["ridge"] or 0, standardize, with_intercept)
    return {"ridge": ridge, "solver": _solver(options)}


def _solver(options: Options) -> "str | lw.GradientDescent":
    from leastwise.descent_options import METHODS, WITH_RATE

    name: str = options["solver"]
    if name in METHODS:
        # For the others, --no-standardize speaks only of the penalty.
        standardize = not (options["no_standardize"] and name in WITH_RATE)
        return call(options, lw.GradientDescent, name, standardize=standardize)
    for flag in ("rate", "max_iter", "tol", "batch_size", "start"):
        if options[flag] is not None:
            raise lw.OptionError(
                f"the solver {name} has no use for --{flag.replace('_', '-')}.\n"
                f"Leave it out, or give --solver one of {', '.join(METHODS)}."
            )
    return name


def search_arguments(options: Options) -> Options:
    """As `model_arguments`, for `select`."""
    arguments = model_arguments(options)
    # With no penalty given, auto() terms imply a search for one.
    if options["ridge"] is None and arguments["ridge"] == lw.Ridge():
        arguments["ridge"] = None
    if options["test"] is not None:
        try:
            arguments["test"] = float(options["test"])
        except ValueError:
            arguments["test"] = table(options["test"], options)
    folds = call(options, lw.Folds, options["folds"])
    return arguments | {"folds": folds, "detail": not options["no_detail"]}


def assignments(given: tuple[str, ...]) -> dict[str, object]:
    if any("=" not in pair for pair in given):
        raise click.BadParameter("write it as COL=VALUE.", param_hint="--at")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given)}
