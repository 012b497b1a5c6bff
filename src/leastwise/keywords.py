"""Messages are written for the command, with flags. This rewrites one for a caller in Python."""

import json
import re
import shlex
from collections.abc import Collection

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# A cell may hold quotes itself, so its last quote is known by what follows.
_QUOTED = r"""(?:".*?"|'.*?')(?=[.,]?$|[.,] | or )"""
_LAST_WORD = r"(?!out\b)\S+?(?=\.(?: |$))"
_COLUMN = rf"{_QUOTED}|{_LAST_WORD}"

# By flag: what its value looks like in a message, or None if it takes none.
VALUES: dict[str, str | None] = {
    "family": "gaussian|binomial|multinomial|ordinal|poisson|negative-binomial|gamma|tweedie",
    "link": "identity|log|inverse|logit|probit|cloglog",
    "se": "auto|classical|hc1|hc2|hc3|hac",
    "solver": "auto|direct|pinv|gd|momentum|sgd|adam|lbfgs|cg",
    "weight-kind": "precision|frequency|sampling",
    "missing": "drop|fill",
    "interval": "prediction|confidence|validated",
    "equation": "text|latex|python|excel|sqlite|sql|table",
    "totals": "drop|keep",
    "spellings": "merge|keep",
    "rule": "best|one-se",
    "dask": "local",
    "folds": r"loo|\d+",
    "quantile": rf"{_NUMBER}(?:,{_NUMBER})*",
    "at": r"(?!fixes |gives |names )[^=\n]+=(?:VALUE|W)",
    "parameters": r"[^=\n]+=1(?:,[^=\n]+=1)*",
    "names": r"\w+(?:,[\w…]+)+|x1",
    **dict.fromkeys(["ridge", "lasso"], rf"auto|{_NUMBER}"),
    **dict.fromkeys(["na", "not-na"], rf"{_QUOTED}|{_NUMBER}|-?inf|NA|{_LAST_WORD}"),
    **dict.fromkeys(["sheet", "sep", "decimal", "date-format"], rf"{_QUOTED}|%\S*\w"),
    "encoding": r"cp1252|'.*'(?= is not known)",
    "where": _QUOTED,
    **dict.fromkeys(["weights", "cluster", "time", "group", "by", "fold-column"], _COLUMN),
    **dict.fromkeys(["increasing", "decreasing", "positive", "keep", "y"], _QUOTED),
    **dict.fromkeys(["power", "threshold", "lags", "test", "validation", "ahead"], _NUMBER),
    **dict.fromkeys(["skip", "last-year", "replicates", "block-rows", "threads", "level"], _NUMBER),
    **dict.fromkeys(["rate", "max-iter", "tol", "batch-size", "start"], _NUMBER),
    **dict.fromkeys(["robust", "firth", "no-standardize", "no-detail", "pairs", "means"]),
    **dict.fromkeys(["original-scale", "median", "residuals", "explain"]),
}
# The flags that are no keyword of the function that was called, by the call that takes them.
CALLS = {
    "lw.read(data, {})": "na not-na sheet names sep decimal encoding skip date-format last-year "
    "totals spellings where",
    "solver=lw.GradientDescent(method, {})": "rate max-iter tol batch-size",
    "folds=lw.Folds({})": "time group fold-column validation",
}
_PHRASES = {
    "`leastwise inspect`": "lw.inspect(data)",
    "leastwise inspect": "lw.inspect(data)",
    "leastwise predict": "model.predict",
    "leastwise forecast": "model.forecast(data, ahead=...)",
    "leastwise show prints": "print(model.notes) shows",
    "leastwise fit DATA FORMULA -o model.json": 'lw.fit(data, formula).save("model.json")',
    ", or in the library take": ", or take",
    "the cell, or the flag": "the cell, or the option",
}


def with_keywords(message: str, names: Collection[str] = (), *, selecting: bool = False) -> str:
    """The message with each known flag as its keyword: `--family gamma` as `family="gamma"`.

    The user's own text stays: whatever is quoted or indented, and these `names` of columns and
    files. While `selecting`, the clock and the groups are those of the folds.
    """
    if "--" not in message and "leastwise " not in message:
        return message
    spaced = [re.escape(name) for name in names if " " in name and name in message]
    kept = [r"^  .*", r"""(?<!\w)(?P<quote>["'`]).*?(?P=quote)(?!\w)""", *spaced]
    flag = r"(?P<verb>\b[Aa]dd |\bselect with )?(?<!\S)--(?P<flag>[a-z-]+)(?=[.,:;]?(?:\s|$))"
    next_word = re.compile("|".join([*map(re.escape, _PHRASES), *kept, flag]), re.MULTILINE)
    text, position, called = "", 0, set[str]()
    while found := next_word.search(message, position):
        text, position = text + message[position : found.start()], found.end()
        flag, verb = found["flag"], found["verb"] or ""
        if flag not in VALUES:
            text += _PHRASES.get(found[0], found[0])
            continue
        values, position = _values(message, position, flag)
        if not values and f"--{flag}" in names:
            text += found[0]
            continue
        call = next((call for call, flags in CALLS.items() if flag in flags.split()), "{}")
        is_of_fit = flag in ("time", "group") and not (selecting or verb == "select with ")
        # A keyword that is only named needs its call once, and not if it is itself at fault.
        is_bare = is_of_fit or (not values and (call in called or not found.start()))
        called.add(call)
        call = "{}" if is_bare else call
        if call != "{}":
            verb = verb.replace("add", "use").replace("Add", "Use")
        text += verb + call.format(_keyword(flag, values, is_in_call=call != "{}"))
        text += " and" * message.startswith(" --", position)
    return text + message[position:]


def _values(message: str, position: int, flag: str) -> tuple[list[str], int]:
    """The values of the flag that ends at this position, and where they end."""
    if (pattern := VALUES[flag]) is None:
        return [], position
    value = rf"({pattern})(?![\w-])"
    is_repeatable = flag in ("na", "not-na", "at")
    further = rf"(?:,| and)? --{flag} " if is_repeatable else " or "
    values: list[str] = []
    while found := re.compile(f"(?m){further if values else ' '}{value}").match(message, position):
        values.append(found[1])
        position = found.end()
    return values, position


def _keyword(flag: str, values: list[str], *, is_in_call: bool) -> str:
    name = flag.replace("-", "_")
    if VALUES[flag] is None:
        return f"{name.removeprefix('no_')}={not flag.startswith('no-')}"
    if values in ([], ["COLUMN"]):
        return f"{name}=..." if is_in_call else f"`{name}`"
    if flag == "equation":
        return " or ".join(f"model.equation({_literal(value)})" for value in values)
    if flag in ("at", "parameters"):
        given = values if flag == "at" else values[0].split(",")
        pairs = (pair.rpartition("=") for pair in given)
        entries = (f"{_text(key)}: {'...' if flag == 'at' else start}" for key, _, start in pairs)
        return f"{name}={{{', '.join(entries)}}}"
    if flag in ("na", "not-na"):
        return f"{name}=[{', '.join(map(_literal if flag == 'na' else _text, values))}]"
    if flag == "names" or (flag == "quantile" and "," in values[0]):
        return f"{name}=[{', '.join(map(_literal, values[0].split(',')))}]"
    spell = _text if VALUES[flag] == _COLUMN else _literal
    return f"{name}={' or '.join(map(spell, values))}"


def _literal(value: str) -> str:
    """A value of the command line in Python: a number as it is, and anything else as text."""
    if re.fullmatch(rf"(?!-?0\d){_NUMBER}", value):
        return value
    return "..." if value == "…" else _text(value)


def _text(value: str) -> str:
    if re.fullmatch(r"""(?:'[^']*'|"'")+""", value):
        value = shlex.split(value)[0]
    elif re.fullmatch('".*"', value):
        value = value[1:-1]
    return repr(value) if '"' in value else json.dumps(value, ensure_ascii=False)
