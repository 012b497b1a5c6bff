"""What the left side of a formula is: numbers or classes, and of which family or loss."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design.categorical import Category
from leastwise.design.factors import Categorical, check_numeric, interpret
from leastwise.design.rows import Rows
from leastwise.errors import FitError, FormulaError, OptionError
from leastwise.families import FAMILIES, make_family
from leastwise.families.binomial import Fractions
from leastwise.families.family import Family
from leastwise.families.negative_binomial import NegativeBinomial, NegativeBinomialRates
from leastwise.formula.syntax import Call, Name, Node, Text, quote, unparse
from leastwise.notes import listing
from leastwise.numeric import Matrix
from leastwise.settings import Settings
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.sums import Sums

_ROUNDING = 1e-6


class HoldsShares(Exception):
    """A response whose first rows were all 0 or 1 is no set of classes. The work starts again."""


def asks_for_classes(settings: Settings) -> bool:
    """Whether the options say that even a numeric response holds classes."""
    if settings.family is not None:
        return FAMILIES[settings.family].models_classes
    binomial_link = settings.link in FAMILIES["binomial"].links
    return settings.firth or settings.positive is not None or binomial_link


def find_classes(
    outputs: Sequence[Node], types: Mapping[str, ColumnType], settings: Settings, dataset: Dataset
) -> Categorical | None:
    """The response as a category, if it is one."""
    for node in outputs:
        if isinstance(node, Call) and node.function == "factor":
            found = interpret(node, types)
        elif isinstance(node, Name) and types[node.name].is_labels:
            found = Categorical(unparse(node))
        else:
            check_numeric(node, types)
            if not asks_for_classes(settings) or _begins_with_shares(
                unparse(node), settings, dataset
            ):
                continue
            found = Categorical(unparse(node))
        if len(outputs) > 1:
            raise FormulaError(
                f"{unparse(node)} holds classes, so it must be the only response.\n"
                "Fit one model for each."
            )
        assert isinstance(found, Categorical)
        return found
    return None


def in_order(classes: Category, settings: Settings, node: Node) -> Category:
    """The classes with the reference first, if there are neither too few nor too many."""
    name, levels, positive = classes.name, classes.levels, settings.positive
    declared = isinstance(node, Call) and node.function == "factor"
    if _takes_shares(settings) and not declared and _are_shares(np.array(classes.values or ())):
        raise HoldsShares
    if len(levels) < 2:
        raise FitError(
            f'{name} has only one class, "{levels[0]}", in the rows used.\n'
            "A classifier needs rows of at least two."
        )
    if settings.family == "binomial" and len(levels) > 2:
        shares = "For successes out of trials, fit I(successes / trials) with --weights trials. "
        raise FitError(
            f"{name} has {len(levels):,} classes, {listing(levels)}, but the binomial family takes "
            f"two.\n{shares if classes.values else ''}For more classes, use --family multinomial."
        )
    limits.CLASSES.check(len(levels), f"{name}, with {len(levels):,} different values,")
    if settings.weights and not settings.weight_kind and settings.family != "gaussian":
        raise FitError(
            f"{name} holds classes, so the errors depend greatly on what the weights mean.\n"
            "Add --weight-kind frequency if a row stands for so many cases, or --weight-kind "
            "sampling for the weights of a survey. --weight-kind precision gives R's glm."
        )
    if positive is None:
        return classes
    if len(levels) > 2:
        raise FitError(
            f"--positive needs two classes, but {name} has {len(levels)}.\n"
            f'To choose the reference, write factor({classes.expression}, ref="{levels[0]}").'
        )
    return classes.in_order([1 - classes.position(positive)])


def check_order(classes: Category, factor: Categorical, column: ColumnType) -> None:
    """Raise an error unless the classes have an order, and are enough to need one."""
    name, levels = classes.name, classes.levels
    if len(levels) == 2:
        raise FitError(
            f"{name} has two classes, {listing(levels)}, and the ordinal family takes three or "
            "more.\nUse --family binomial, which is the same model."
        )
    if factor.reference is not None:
        raise FormulaError(
            f"ordered classes have no reference, and ref= would change the order of {name}.\n"
            "Leave it out, or give the whole order with levels=."
        )
    if classes.values is None and not factor.order and not {*column.levels} >= {*levels}:
        example = ", ".join(unparse(Text(level)) for level in levels[:8])
        raise FormulaError(
            f"{name} holds words, which have no order of their own.\nList them from the lowest to "
            f"the highest, by putting these in order: factor({classes.expression}, "
            f"levels=[{example}{', ...' * (len(levels) > 8)}])."
        )


def choose_family(settings: Settings, classes: Category | None, n_outputs: int) -> Family:
    """The family that was asked for, or else the one that suits the response."""
    if settings.quantile or settings.robust:
        return _choose_loss(settings, classes, n_outputs)
    usual = "binomial" if asks_for_classes(settings) else "gaussian"
    if classes is not None:
        usual = "binomial" if len(classes.levels) == 2 else "multinomial"
    parameters: dict[str, Any] = {} if settings.power is None else {"power": settings.power}
    name = settings.family or usual
    has_classes, trials = classes is not None, settings.precisions is not None
    family = make_family(name, settings.link, classes=has_classes, trials=trials, **parameters)
    if family.is_least_squares:
        return family
    if classes is not None and not family.models_classes:
        raise OptionError(
            f"{classes.name} holds classes, and the {name} family with the {family.link.name} link "
            "needs numbers.\nLeave out --family and --link, or check it with leastwise inspect."
        )
    if n_outputs > 1:
        raise FitError(f"the {name} family takes one response.\nFit one model for each.")
    return family


def for_rates(family: Family, settings: Settings, response: str, dataset: Dataset) -> Family:
    """The family for a response that is a count over its weight, where that makes a difference.

    A response of whole numbers is taken for the counts themselves, as in R.
    """
    if isinstance(family, NegativeBinomial) and settings.precisions:
        are_rates = _has_fractions(dataset, response)
        return NegativeBinomialRates(family.link) if are_rates else family
    if isinstance(family, Fractions) and settings.weight_kind == "frequency":
        successes = f"({response}) * {quote(str(settings.weights))}"
        if not _has_fractions(dataset, successes):
            raise FitError(
                f"every share is a whole number over {settings.weights}, so those weights are its "
                "trials, and not how often the row occurred.\nLeave out --weight-kind."
            )
    return family


def _has_fractions(dataset: Dataset, expression: str) -> bool:
    step = partial(_count_fractions, expression)
    return bool(dataset.reduce(step, chunk_rows(1), "Checking").parts[0])


def _count_fractions(expression: str, rows: Rows) -> Sums:
    values = rows.values(expression)
    return Sums((np.count_nonzero(np.abs(values - values.round()) > _ROUNDING),))


def _begins_with_shares(expression: str, settings: Settings, dataset: Dataset) -> bool:
    """Whether the first rows tell. If only later ones do, `in_order` raises `HoldsShares`."""
    if not _takes_shares(settings):
        return False
    dataset.expect_more_passes()
    return _are_shares(first_values(dataset, [expression], chunk_rows(1)))


def first_values(dataset: Dataset, expressions: Sequence[str], n_rows: int) -> Matrix:
    """By expression: its values in about so many of the table's first rows."""
    return np.asarray(dataset.glance(partial(_values, expressions), n_rows)[0].parts[0])


def _values(expressions: Sequence[str], rows: Rows) -> Sums:
    return Sums((np.array([rows.values(text) for text in expressions]),))


def _takes_shares(settings: Settings) -> bool:
    binomial = settings.family == "binomial" or (settings.link and not settings.family)
    return bool(binomial) and not settings.firth and settings.positive is None


def _are_shares(values: Matrix) -> bool:
    return bool(((values > 0) & (values < 1)).any())


def _choose_loss(settings: Settings, classes: Category | None, n_outputs: int) -> Family:
    """The loss of --quantile or --robust, if the response and the other options allow it."""
    option = "--quantile" if settings.quantile else "--robust"
    rivals = {
        f"--family {settings.family}": settings.family not in (None, "gaussian"),
        f"--link {settings.link}": settings.link not in (None, "identity"),
        "--positive": settings.positive is not None,
        "--robust": settings.robust and bool(settings.quantile),
        "--firth": settings.firth,
    }
    for rival in (name for name, given in rivals.items() if given):
        raise OptionError(f"{option} cannot be combined with {rival}.\nLeave one of them out.")
    if classes is not None:
        raise OptionError(
            f"{classes.name} holds classes, and {option} needs numbers.\n"
            f"Leave out {option}, or check the column with leastwise inspect."
        )
    if n_outputs > 1:
        raise OptionError(f"{option} takes one response.\nFit one model for each.")
    if settings.quantile:
        return make_family("quantile", quantiles=settings.quantile)
    return make_family("robust")
