"""The parts of predictions: as columns for any number of rows, and as an account of one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.data.block import Block
from leastwise.design.categorical import MISSING_LEVEL, spell
from leastwise.families.links import LINKS, Link
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Call, Name
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups
from leastwise.model.prediction.original_scale import LOG_RATES
from leastwise.model.prediction.parts import BASE, DETAIL, HELD, Parts
from leastwise.notes import counted
from leastwise.numeric import Indices, Matrix, Vector

MOST_STEPS = 8
LABELS = {DETAIL: "the mix of several inputs", HELD: "held within its limit"}
_CHUNK_ROWS = 16_384


class Explainer:
    """For one model, or for that of each row's group."""

    def __init__(self, model: Fitted | Groups) -> None:
        self._router = model.router if isinstance(model, Groups) else None
        models = model.models if isinstance(model, Groups) else {"": model}
        self._each = {level: Parts.of(own) for level, own in models.items()}
        self.outputs = next(iter(models.values())).outputs
        self.names = list(dict.fromkeys(n for own in self._each.values() for n in own.names))

    def block(self, block: Block) -> Matrix:
        """By name, output and row. NaN where a row lacks an input."""
        found = np.full((len(self.names), len(self.outputs), block.n_rows), np.nan)
        places = {name: j for j, name in enumerate(self.names)}
        for level, own, indices in self._routed(block):
            parts = self._each[level]
            screen = parts.fitted.row_filter(parts.inputs)
            named = np.array([places[name] for name in parts.names])[:, None]
            # By name, since the parts may read only some of an array's columns.
            for chunk in screen.cut(replace(own, matrix=None), _CHUNK_ROWS):
                rows = screen.usable(chunk)[0]
                found[:, :, indices[rows.positions]] = 0
                found[named, :, indices[rows.positions]] = parts.values(rows)
        return found

    def accounts(self, block: Block, chosen: int) -> list["Account"]:
        """Of a block's only row, whose predicted class has the position `chosen`."""
        (parts,) = (self._each[level] for level, _, _ in self._routed(block))
        values = self.block(block)[[self.names.index(name) for name in parts.names], :, 0]
        if np.isnan(values[0, 0]):
            return []  # it has no exposure
        labels = [
            " with ".join(f"{name} = {_cell(parts.fitted, block, name)}" for name in part.inputs)
            for part in parts.parts
        ]
        labels = [label or LABELS[DETAIL] for label in labels] + [LABELS[HELD]]
        return [
            Account.of(scale, labels, own) for scale, own in _outcomes(parts.fitted, values, chosen)
        ]

    def _routed(self, block: Block) -> Iterable[tuple[str, Block, Indices]]:
        return self._router.split(block) if self._router else [("", block, np.arange(block.n_rows))]


@dataclass(frozen=True, slots=True)
class Scale:
    """How a linear predictor is read."""

    subject: str  # "price", "the chance of yes"
    link: Link
    log_rate: float = 0.0  # after a left side such as log10(y): y is exp(this · eta)

    @property
    def rate(self) -> float:
        """A part is the factor exp(this · part). 0 where parts are no factors."""
        return self.log_rate or float(self.link.name in ("log", "logit"))

    @property
    def heading(self) -> str:
        """What a part is."""
        if self.rate:
            return "factor on the odds" if self.link.name == "logit" else "factor"
        return "part" if self.link.name == "identity" else f"part, {self.link.name} scale"

    @np.errstate(all="ignore")
    def value(self, eta: Vector) -> Vector:
        return np.exp(self.log_rate * eta) if self.log_rate else self.link.mean(eta)


def scales_of(fitted: Fitted) -> list[Scale]:
    """By response. By class it is that of the class against what it is compared with."""
    design, link = fitted.design, fitted.distribution.link
    if design.classes is None:
        return [_of_response(fitted, k) for k in range(len(design.outputs))]
    names = [f"{design.classes.name} = {level}" for level in design.classes.levels]
    if not fitted.gives_probabilities:
        return [Scale(f"the score of {name}", link) for name in names]
    if fitted.distribution.orders_classes:
        return [Scale(f"the chance of {name} or higher", link) for name in names]
    return [Scale(f"the chance of {n}", link if len(names) == 2 else LINKS["logit"]) for n in names]


def _of_response(fitted: Fitted, k: int) -> Scale:
    output, link = fitted.design.outputs[k], fitted.distribution.link
    match parse_expression(output.expression):
        case Call(function, (Name(name),)) if function in LOG_RATES and link.name == "identity":
            subject = name + output.suffix if output.suffix else f"the median of {name}"
            return Scale(subject, link, LOG_RATES[function])
    return Scale(fitted.outputs[k], link)


def _outcomes(fitted: Fitted, values: Matrix, chosen: int) -> list[tuple[Scale, Vector]]:
    """What a row's account is of, with the base and the parts. `values` are by name and output."""
    scales, classes = scales_of(fitted), fitted.design.classes
    if classes is None:
        return list(zip(scales, values.T, strict=True))
    if not fitted.gives_probabilities:
        return [(scales[chosen], values[:, chosen])]
    if fitted.distribution.orders_classes:
        own, step = values[:, 0].copy(), max(chosen, 1)
        own[0] += fitted.estimates[0, step - 1]
        return [(scales[step], own)]
    if len(scales) == 2:
        return [(scales[1], values[:, 0])]
    every = np.pad(values, ((0, 0), (1, 0)))
    rival = max((k for k in range(len(scales)) if k != chosen), key=every.sum(axis=0).__getitem__)
    subject = f"{scales[chosen].subject} rather than {classes.levels[rival]}"
    return [(replace(scales[chosen], subject=subject), every[:, chosen] - every[:, rival])]


class Step(NamedTuple):
    label: str  # "area = 120"
    part: float
    reached: float  # the outcome, with this part and those before it


@dataclass(frozen=True, slots=True)
class Account:
    """One outcome of one row: from the base, by its largest parts, to the result."""

    scale: Scale
    steps: list[Step]  # the first is the base

    @classmethod
    def of(cls, scale: Scale, labels: list[str], values: Vector) -> "Account":
        """`values` are the base and the parts."""
        base, *parts = values.tolist()
        found = [each for each in zip(labels, parts, strict=False) if each[1]]
        found.sort(key=lambda each: -abs(each[1]))
        if len(found) > MOST_STEPS:
            rest = [part for _, part in found[MOST_STEPS - 1 :]]
            found[MOST_STEPS - 1 :] = [(counted(len(rest), "smaller part"), math.fsum(rest))]
        names, shown = zip((BASE, base), *found, strict=True)
        return cls(scale, list(map(Step, names, shown, scale.value(np.cumsum(shown)).tolist())))


def _cell(fitted: Fitted, block: Block, name: str) -> str:
    """An input of the first row, as its column shows it."""
    if name in block.labels:
        labels = block.labels[name]
        return MISSING_LEVEL if labels.codes[0] < 0 else labels.levels[labels.codes[0]]
    value, kind = float(block.numbers[name][0]), fitted.inputs[name].type.kind
    if math.isnan(value):
        return MISSING_LEVEL
    return f"{value:.7g}" if kind == "number" else spell(value, kind)
