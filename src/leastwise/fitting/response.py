"""What the left side of a formula is: numbers or classes, and of which family."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design.categorical import Category
from leastwise.design.factors import Categorical, check_numeric, interpret
from leastwise.design.rows import Rows
from leastwise.errors import FitError, FormulaError, OptionError
from leastwise.families import FAMILIES, make_family
from leastwise.families.family import Family
from leastwise.fitting.losses import choose_loss
from leastwise.formula.syntax import Call, Name, Node, unparse
from leastwise.notes import Note, listing
from leastwise.numeric import Vector
from leastwise.settings import Settings
from leastwise.summary.dataset import Dataset, chunk_rows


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
            if not asks_for_classes(settings) or _holds_shares(unparse(node), settings, dataset):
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


def in_order(classes: Category, settings: Settings) -> Category:
    """The classes with the reference first, if there are neither too few nor too many."""
    name, levels, positive = classes.name, classes.levels, settings.positive
    if len(levels) < 2:
        raise FitError(
            f'{name} has only one class, "{levels[0]}", in the rows used.\n'
            "A classifier needs rows of at least two."
        )
    if settings.family == "binomial" and len(levels) > 2:
        shares = classes.values and min(classes.values) >= 0 and max(classes.values) <= 1
        remedy = "For shares, give their trials with --weights. Otherwise use" if shares else "Use"
        raise FitError(
            f"{name} has {len(levels):,} classes, {listing(levels)}, but the binomial family "
            f"takes two.\n{remedy} --family multinomial."
        )
    limits.CLASSES.check(len(levels), f"{name}, with {len(levels):,} different values,")
    if positive is None:
        return classes
    if len(levels) > 2:
        raise FitError(
            f"--positive needs two classes, but {name} has {len(levels)}.\n"
            f'To choose the reference, write factor({classes.expression}, ref="{levels[0]}").'
        )
    return classes.starting_at(1 - classes.position(positive))


def class_notes(classes: Category, settings: Settings) -> Iterator[Note]:
    """Rare events can leave shares with just two values, which are then taken for classes."""
    values = classes.values or ()
    if settings.weights is None or settings.positive is not None or len(values) != 2:
        return
    if min(values) >= 0 and max(values) <= 1 and set(values) != {0, 1}:
        message = (
            f"{classes.name} has just two values, {listing(classes.levels)}, so they were taken "
            "for two classes. If they are shares of trials, add --link logit."
        )
        yield Note("shares-as-classes", message, (classes.name,))


def choose_family(settings: Settings, classes: Category | None, n_outputs: int) -> Family:
    """The family that was asked for, or else the one that suits the response."""
    if settings.quantile or settings.robust:
        return choose_loss(settings, classes, n_outputs)
    usual = "binomial" if asks_for_classes(settings) else "gaussian"
    if classes is not None:
        usual = "binomial" if len(classes.levels) == 2 else "multinomial"
    parameters = {} if settings.power is None else {"power": settings.power}
    name = settings.family or usual
    family = make_family(name, settings.link, classes=classes is not None, **parameters)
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


@dataclass(frozen=True, slots=True, eq=False)
class _FewValues:
    """Up to three of the distinct values."""

    values: Vector

    @classmethod
    def of(cls, expression: str, rows: Rows) -> Self:
        return cls(np.unique(rows.values(expression))[:3])

    def merge(self, other: Self) -> Self:
        return type(self)(np.union1d(self.values, other.values)[:3])


def _holds_shares(expression: str, settings: Settings, dataset: Dataset) -> bool:
    """Whether a binomial response has trials, and more than two values.

    If a link is named, a value between 0 and 1 is enough.
    """
    if settings.weights is None or settings.firth or settings.positive is not None:
        return False
    if settings.family != "binomial" and (settings.family or not settings.link):
        return False
    dataset.expect_more_passes()
    step = partial(_FewValues.of, expression)
    found, whole = dataset.glance(step, chunk_rows(1))
    if len(found.values) < 3 and not whole:
        found = dataset.reduce(step, chunk_rows(1), "Checking")
    between = ((found.values > 0) & (found.values < 1)).any()
    return len(found.values) > 2 or bool(settings.link and between)
