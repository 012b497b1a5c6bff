"""Format version 1. These structs are frozen: they are what the first release reads."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Raw as Array

_FUNCTIONS = frozenset(
    {"I", "abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt", "factor", "poly"}
    | {"cosine", "fourier", "rbf", "spline", "wavelet"}
)
_QUOTED = r"`[^`]*`|\"(?:[^\"\\]|\\.)*\""
_LATER_NOTATION = r"[<>!&|]|==|\blevels=\["


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A field that a reader does not know could change the predictions, so it is refused."""


class Ridge(Strict, frozen=True):
    strength: float = 0.0
    standardize: bool = True
    penalize_intercept: bool = False


class Descent(Strict, frozen=True):
    method: Literal["gd", "momentum", "sgd", "adam", "lbfgs", "cg"] = "gd"
    rate: float | None = None
    max_iter: int | None = None
    tol: float | None = None
    batch_size: int | None = None
    start: tuple[float, ...] | None = None
    standardize: bool = True
    seed: int = 0


class Settings(Strict, frozen=True):
    family: str | None = None
    weights: str | None = None
    ridge: Ridge = Ridge()
    firth: bool = False
    positive: str | None = None
    se: Literal["classical", "hc1", "hc3"] = "classical"
    cluster: str | None = None
    level: float = 0.95
    solver: str = "auto"
    descent: Descent | None = None


class Rows(Strict, frozen=True):
    read: int
    used: int
    dropped: dict[str, int]


class ColumnType(Strict, frozen=True):
    kind: Literal["number", "text", "boolean", "date", "datetime", "time"]
    date_format: str | None = None
    decimal: str | None = None
    unit: str | None = None


class Input(Strict, frozen=True):
    type: ColumnType
    low: float | None = None
    high: float | None = None


class Markers(Strict, frozen=True):
    na: tuple[str | float, ...] = ()
    not_na: tuple[str, ...] = ()


class Variable(Strict, frozen=True):
    expression: str
    shift: float
    scale: float


class Piece(Strict, frozen=True, tag=str.lower, tag_field="kind"):
    """A category or a basis."""


class Category(Piece, frozen=True):
    expression: str
    levels: tuple[str, ...]
    values: tuple[float, ...] | None = None


class Cosine(Piece, frozen=True):
    inputs: tuple[str, ...]
    order: int
    ranges: tuple[tuple[float, float], ...]


class Fourier(Piece, frozen=True):
    inputs: tuple[str, ...]
    harmonics: int
    period: float


class Rbf(Piece, frozen=True):
    inputs: tuple[str, ...]
    centers: tuple[tuple[float, ...], ...]
    widths: tuple[float, ...]


class Spline(Piece, frozen=True):
    inputs: tuple[str, ...]
    knots: tuple[float, ...]


class Wavelet(Piece, frozen=True):
    inputs: tuple[str, ...]
    levels: int
    mother: str
    low: float
    high: float


class Design(Strict, frozen=True):
    variables: tuple[Variable, ...]
    pieces: tuple[Category | Cosine | Fourier | Rbf | Spline | Wavelet, ...]
    columns: Array
    names: Array
    outputs: tuple[Variable, ...] = ()
    classes: Category | None = None


class Solver(Strict, frozen=True):
    name: str
    passes: int = 0
    iterations: int = 0
    converged: bool = True
    cost: tuple[float, ...] = ()
    rate: float | None = None
    path: tuple[tuple[float, ...], ...] = ()
    path_steps: tuple[int, ...] = ()


class Note(Strict, frozen=True):
    code: str
    message: str
    columns: tuple[str, ...] = ()


class Candidate(Strict, frozen=True):
    formula: str
    ridge: float
    train_loss: float | None
    cv_loss: float | None
    cv_se: float | None
    size: int
    effective_df: float | None


class CurvePoint(Strict, frozen=True):
    rows: int
    train_loss: float
    cv_loss: float


class Diagnosis(Strict, frozen=True):
    verdict: Literal["balanced", "high-bias", "high-variance"]
    advice: str


class Selection(msgspec.Struct, frozen=True):
    """Further fields change no prediction, and the first release passes over them."""

    best: Candidate
    candidates: tuple[Candidate, ...]
    nested_loss: float | None
    test_loss: float | None
    learning_curve: tuple[CurvePoint, ...]
    diagnosis: Diagnosis
    loss: Literal["rmse", "log_loss"]
    validation: str
    scores: dict[str, Any] | None = None


class Uncertainty(Strict, frozen=True):
    roots: Array
    scales: Array
    df: float | None


class Constraints(Strict, frozen=True):
    null: Array
    tolerance: Array
    equations: dict[str, str]


class Memory(Strict, frozen=True):
    factor: Array
    log_weights: float
    zero_weights: int


class Model(Strict, frozen=True):
    formula: str
    family: Literal["gaussian", "binomial", "multinomial"]
    response: str
    settings: Settings
    rows: Rows
    inputs: dict[str, Input]
    design: Design
    estimates: Array
    std_errors: Array
    statistics: list[dict[str, str | float | None]]
    solver: Solver
    notes: tuple[Note, ...]
    coef: Array
    uncertainty: Uncertainty | None
    markers: Markers = Markers()
    selection: Selection | None = None
    constraints: Constraints | None = None
    memory: Memory | None = None


def can_hold(body: bytes) -> bool:
    """Whether the first release would understand all of this model."""
    try:
        model = msgspec.json.decode(body, type=Model)
    except msgspec.ValidationError:
        return False
    if model.family != "gaussian" and model.design.classes is None:
        return False
    if any("%q" in (column.type.date_format or "") for column in model.inputs.values()):
        return False
    formula = re.sub(_QUOTED, "", model.formula)
    if "pi" not in model.inputs and re.search(r"\bpi\b", formula):
        return False
    functions = re.findall(r"(\w+)\(", formula)
    return _FUNCTIONS.issuperset(functions) and not re.search(_LATER_NOTATION, formula)
