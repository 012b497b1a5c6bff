"""How to write here what R, patsy and other packages spell otherwise."""

from leastwise.errors import FormulaError
from leastwise.formula.syntax import Call, Node, children, is_call, unparse

_COMPUTE = "leastwise has no such function. Compute it as a column of the table first."
_SPLINE = "Write spline(x, 5) for a natural cubic spline, or smooth(x) to have its shape chosen."
_LOG = "Write log(x), log10(x) or log2(x), and I(log(x) / log(3)) for another base."

# By function, or by "function keyword".
_ADVICE = {
    ("C", "as.factor", "as.character", "Categorical", "category", "i"): "Write factor(x).",
    ("relevel", "Treatment"): 'Write factor(x, ref="b") to choose the reference level.',
    ("ordered", "factor ordered", "factor labels"): (
        "Levels keep their names and are coded as indicators. "
        'To order them, write factor(x, levels=["a", "b"]).'
    ),
    ("ns", "bs", "cr", "rcs", "pspline", "lo", "loess"): _SPLINE,
    ("cc",): "Write fourier(x, 3, period=12) for a curve that repeats.",
    ("te", "ti", "t2"): "Write smooth(a, b) for a surface.",
    ("scale", "center", "standardize"): (
        "Write the column itself: the fit scales it, and --ridge and --lasso standardise it. "
        "For other units, write I((x - 50) / 10)."
    ),
    ("cut", "qcut", "findInterval"): (
        "Write a condition for each band, I(x >= 10 & x < 20), or smooth(x) for a curve."
    ),
    ("shift", "L", "l", "D", "d"): "Write lag(x, 1) or diff(x), and name the clock with --time.",
    ("lead", "cumsum", "rank", "mean", "sd", "median"): _COMPUTE,
    ("cbind",): (
        "Write y1 + y2 ~ x for several responses. For successes in trials, "
        "write I(successes / trials) ~ x with --family binomial --weights trials."
    ),
    ("ifelse", "if_else", "where", "pmax", "pmin", "max", "min"): (
        "Write a condition, which counts as 1 or 0: I(x > 5), or I((x > 5) * (x - 5))."
    ),
    ("as.numeric", "as.integer"): 'Write the column itself, or I(g == "a") for one level.',
    ("is.na", "isna", "isnull"): "Write missing(x) in --where. To keep gaps, use --missing fill.",
    ("interaction",): "Write g:h.",
    ("Q",): "Put back-ticks around the name: `load (kg)`.",
    ("c",): "Write a list in square brackets: [1, 2, 5].",
    ("ln", "log base"): _LOG,
    ("pow", "power", "square"): "Write I(x^2).",
    ("poly raw",): "The powers are always raw. Write poly(x, 3).",
    ("absorb", "absorbed", "fe"): "Write y ~ x | firm + year.",
    ("SSmicmen", "SSfpl", "SSlogis", "SSasymp"): (
        "Write michaelis(x), logistic4(x) or exponential(x), or the curve itself with --parameters."
    ),
    ("Surv",): "leastwise has no survival models.",
}
_HINTS = {key: advice for keys, advice in _ADVICE.items() for key in keys}
_MODULES = ("np.", "numpy.", "math.")

BAR_NOTATIONS = (
    "Write y ~ x | firm + year to absorb effects, and y ~ x | d ~ z for an input d with the "
    "instrument z. Both: y ~ x | firm | d ~ z."
)

# By the token at which a parser stops.
SIGN_HINTS = {
    "=": 'To compare, write "==". Put back-ticks around a name that holds signs.',
    "~": BAR_NOTATIONS,
    "<>": 'Write "!=".',
    **dict.fromkeys(("%in%", "in", "IN"), 'Write g == "a" | g == "b".'),
    **dict.fromkeys(("and", "or", "AND", "OR"), 'Join conditions with "&" and "|".'),
}


def refuse_foreign(node: Node) -> None:
    """Raise an error that gives our spelling, if the tree holds another package's."""
    inner = children(node)
    if isinstance(node, Call):
        if advice := _advice(node):
            raise FormulaError(f"{unparse(node)} cannot be written so in leastwise.\n{advice}")
        if node.function == "smooth":  # the one place for rank()
            inner = tuple(c for n in inner for c in (children(n) if is_call(n, "rank") else [n]))
        inner += tuple(value for _, value in node.keywords)
    for child in inner:
        refuse_foreign(child)


def _advice(call: Call) -> str | None:
    function = call.function
    if function.startswith(_MODULES):
        bare = function.partition(".")[2]
        return _HINTS.get(bare, f"Functions need no prefix: write {bare}(x).")
    if function == "log" and len(call.args) == 2:
        return _LOG
    if function == "I" and call.keywords:
        return SIGN_HINTS["="]
    keys = [function, *(f"{function} {keyword}" for keyword, _ in call.keywords)]
    return next((_HINTS[key] for key in keys if key in _HINTS), None)
