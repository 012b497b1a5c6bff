"""Every way of solving gives what release 0.1.0 gave, on simulated data.

The record comes from that release, never from the code under test. There, leave out the keyword
`weight_kind`, which it lacks:
PYTHONPATH=RELEASE/src:tests python tests/surface/test_recorded.py
"""

import json
import math
import tempfile
from functools import cache, partial
from pathlib import Path

import polars as pl
import pytest
from surface.simulated import RESIDUAL_NOTES, dense, scattered, table

import leastwise as lw

RECORD = Path(__file__).with_name("recorded.json")
MOST_LISTED = 16  # of a longer list, this many are kept, evenly spaced
MOST_CHARACTERS = 80  # of a formula
# Relative tolerances. An iterative solver stops a step sooner or later on another processor.
DIRECT, NEWTON, DESCENT, STOCHASTIC, WIDE_SEARCH = 1e-8, 1e-6, 2e-5, 5e-3, 5e-3

ROWS = table()
LINE = "y ~ x + z + u + kind"
CURVE = "y ~ poly(x, 3) + spline(z, 3) + u + kind"
SICK = "sick ~ x + z + kind"
GRADE = "grade ~ x + z + kind"
SIZES = "y ~ poly(x, 1..5) + z + kind"
SICK_SIZES = "sick ~ poly(x, 1..3) + z"
FORMS = {
    "standardized": lw.Ridge(5),
    "raw": lw.Ridge(5, standardize=False),
    "intercept": lw.Ridge(5, penalize_intercept=True),
    "textbook": lw.Ridge(5, standardize=False, penalize_intercept=True),
}


def as_released(options):
    """With the options that CHANGELOG.md gives for the release's result."""
    return {"se": "hc1" if "cluster" in options else "classical"} | options


def fit(formula, rows=ROWS, **options):
    return lambda: lw.fit(rows() if callable(rows) else rows, formula, **as_released(options))


def fit_arrays(make, *shape, **options):
    return lambda: lw.fit_arrays(*make(*shape), **as_released(options))


def fit_file(formula, make, name="long.csv", **options):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            path, rows = Path(folder, name), make().select("x", "z", "u", "y")
            write = rows.write_csv if path.suffix == ".csv" else rows.write_parquet
            write(path)
            return lw.fit(path, formula, **as_released(options))

    return run


def update(formula, **options):
    return lambda: lw.fit(ROWS[:250], formula, **as_released(options)).update(ROWS[250:])


def select(formulas, rows=ROWS, **options):
    return lambda: lw.select(rows() if callable(rows) else rows, formulas, **as_released(options))


@cache
def long():
    return table(60_000)


def drifting():
    """The first block is far from the rest."""
    return long().with_columns(pl.col("x") + 1e6 * (pl.int_range(pl.len()) >= 7_000))


def separated():
    return ROWS.with_columns(sick=pl.col("x") > 5)


def with_far_row():
    """The row is not in the sample, and is of the unlikely class."""
    far = pl.DataFrame({"x": [5.0], "z": [3e4], "sick": ["yes"]})
    rows = long().select(far.columns)
    return pl.concat([rows[:3], far, rows[3:]])


def with_gaps():
    return ROWS.with_columns(pl.when(pl.col("z") < 1.5).then("x"), w=(pl.col("w") - 0.6).clip(0))


def with_users():
    return table(2_000).with_columns(user=pl.format("u{}", pl.int_range(pl.len()) * 7 % 600))


LEAST_SQUARES = {
    "small": fit(LINE),
    "small/plain": fit("y ~ x + z"),
    "small/no intercept": fit("y ~ 0 + kind + x"),
    "small/intercept only": fit("y ~ 1"),
    "small/gaps": fit(LINE, with_gaps, weights="w"),
    "small/bases": fit("y ~ rbf(x, 4) + fourier(u, 2) + cosine(z, 2) + wavelet(w, 2) + day"),
    "small/transforms": fit("log(u) ~ sqrt(x) * kind + I(z^2)"),
    "gram": fit(CURVE, long),
    "gram/weights": fit(LINE, long, weights="w"),
    "gram/arrays": fit_arrays(dense, 20_000, 12),
    "gram/sparse": fit_arrays(scattered, 5_000, 40, 4),
    "qr": fit("y ~ x + I(x + z / 1000)", long),
    "qr/aliased": fit("y ~ x + z + I(x + z)", long),
    "refined": fit("y ~ poly(x, 10)"),
    "refined/long": fit("y ~ poly(x, 14)", long),
    "refined/near collinear": fit("y ~ x + I(x + z / 1e7)"),
    "first rows/csv": fit_file("y ~ x + z + u", long),
    "first rows/parquet": fit_file("y ~ x + z + u", long, "long.parquet"),
    "first rows/blocks": fit_file("y ~ x + z + u", long, block_rows=7_000),
    "first rows/ridge": fit_file("y ~ x + z + u", long, ridge=100),
    "first rows/hc1": fit_file("y ~ x + z + u", long, se="hc1"),
    "first rows/drifting": fit_file("y ~ x + z + u", drifting, block_rows=7_000),
    "aliased": fit("y ~ x + z + I(x + z) + kind"),
    "aliased/few rows": fit_arrays(dense, 6, 9),
    "pinv/long": fit("y ~ x + z + I(x + z)", long, solver="pinv"),
    "pinv": fit("y ~ x + z + I(x + z) + kind", solver="pinv"),
    "pinv/few rows": fit_arrays(dense, 6, 9, solver="pinv"),
    **{f"ridge/{name}": fit(CURVE, ridge=form) for name, form in FORMS.items()},
    **{f"ridge/long/{name}": fit(LINE, long, ridge=form) for name, form in FORMS.items()},
    "ridge/weights": fit(LINE, ridge=5, weights="w"),
    "ridge/no intercept": fit("y ~ 0 + x + z", ridge=5),
    "ridge/dependent": fit("y ~ x + z + I(x + z)", ridge=5),
    "ridge/hc3": fit(LINE, ridge=5, se="hc3"),
    "outputs": fit("y + y2 ~ x + z + kind"),
    "outputs/long": fit("y + y2 ~ x + z", long),
    "outputs/ridge": fit("y + y2 ~ x + z", ridge=5),
    "outputs/hc1": fit("y + y2 ~ x + z", se="hc1"),
    "weights": fit(LINE, weights="w", level=0.9),
    "hc1": fit(LINE, se="hc1"),
    "hc3": fit(LINE, se="hc3"),
    "hc3/weights": fit(LINE, se="hc3", weights="w"),
    "cluster": fit(LINE, cluster="site"),
    "cluster/few": fit("y ~ x", cluster="kind", weights="w"),
    "update": update(LINE),
    "update/weights": update("y + y2 ~ poly(x, 2)", weights="w"),
    "update/ridge": update(CURVE, ridge=5),
    "update/aliased": update("y ~ x + z + I(x + z)"),
    "update/refused": update(SICK),
}

LIKELIHOOD = {
    "binomial": fit(SICK),
    "binomial/positive": fit(SICK, positive="no"),
    "binomial/no intercept": fit("sick ~ 0 + x + z"),
    "binomial/weights": fit(SICK, weights="w", weight_kind="precision"),
    "binomial/aliased": fit("sick ~ x + z + I(x + z)"),
    "binomial/ill conditioned": fit("sick ~ poly(x, 6) + z"),
    "binomial/hc1": fit(SICK, se="hc1"),
    "binomial/hc3": fit(SICK, se="hc3"),
    "binomial/cluster": fit(SICK, cluster="site"),
    **{f"binomial/ridge/{name}": fit(SICK, ridge=form) for name, form in FORMS.items()},
    "multinomial": fit(GRADE),
    "multinomial/weights": fit(GRADE, weights="w", weight_kind="precision"),
    "multinomial/ridge": fit(GRADE, ridge=5),
    "multinomial/hc1": fit(GRADE, se="hc1"),
    "multinomial/cluster": fit(GRADE, cluster="site"),
    "firth": fit(SICK, firth=True),
    "firth/weights": fit(SICK, firth=True, weights="w", weight_kind="precision"),
    "separated": fit(SICK, separated),
    "separated/firth": fit(SICK, separated, firth=True),
    "separated/ridge": fit(SICK, separated, ridge=1),
    "sampled": fit(SICK, long),
    "sampled/ridge": fit(SICK, long, ridge=5, weights="w", weight_kind="precision"),
    "sampled/multinomial": fit(GRADE, long),
    "sampled/arrays": fit_arrays(dense, 70_000, 8, 2),
    "sampled/far row": fit("sick ~ x + z", with_far_row),
}

DESCENTS = {
    **{f"{m}/squares": fit(LINE, solver=m) for m in ("gd", "momentum", "lbfgs", "cg")},
    **{f"{m}/binomial": fit(SICK, solver=m) for m in ("gd", "momentum", "lbfgs")},
    **{f"{m}/multinomial": fit(GRADE, solver=m) for m in ("gd", "momentum", "lbfgs")},
    "gd/ridge": fit("y + y2 ~ x + z", solver="gd", ridge=5, weights="w"),
    "gd/own units": fit("y ~ z", solver=lw.GradientDescent(rate=0.5, standardize=False)),
    "gd/unfinished": fit(LINE, solver=lw.GradientDescent(max_iter=3, start=[1, 0, 0, 0, 0, 0])),
    "gd/diverging": fit(LINE, solver=lw.GradientDescent(rate=5)),
    "lbfgs/ridge": fit(SICK, solver="lbfgs", ridge=5, se="hc1"),
    "lbfgs/separated": fit(SICK, separated, solver="lbfgs"),
    "cg/refused": fit(SICK, solver="cg"),
    "wide/sparse": fit_arrays(scattered, 6_000, 5_000, 10, ridge=500),
    "wide/sparse/no ridge": fit_arrays(scattered, 4_000, 520, 10, solver="cg"),
    "wide/sparse/textbook": fit_arrays(scattered, 300, 700, 20, ridge=FORMS["textbook"]),
    "wide/sparse/dual": fit_arrays(scattered, 300, 700, 20, ridge=50),
    "wide/sparse/binomial": fit_arrays(scattered, 400, 700, 20, 2, ridge=50),
    "wide/sparse/multinomial": fit_arrays(scattered, 400, 700, 20, 3, ridge=50),
    "wide/sparse/undetermined": fit_arrays(scattered, 300, 700, 20, solver="cg"),
    "wide/dense/dual": fit_arrays(dense, 80, 600, ridge=50),
    "wide/dense/binomial": fit_arrays(dense, 80, 600, 2, ridge=50),
    "wide/dense/direct": fit_arrays(dense, 700, 510, ridge=50),
    "wide/levels": fit("y ~ x + user", with_users, ridge=5, solver="cg", weights="w"),
}

STOCHASTIC_DESCENTS = {
    f"{method}/{name}": fit(formula, solver=method)
    for method in ("sgd", "adam")
    for name, formula in (("squares", LINE), ("binomial", SICK), ("multinomial", GRADE))
}

SEARCHES = {
    "squares": select(SIZES),
    "squares/ridge": select([SIZES, "y ~ spline(x, [3, 6]) + z"], ridge=[0, 1, 30]),
    "squares/textbook": select(SIZES, ridge=lw.Ridge([1, 30], False, True)),
    "squares/one-se": select(SIZES, rule="one-se", folds=lw.Folds(12, seed=3)),
    "squares/weights": select(SIZES, weights="w", se="hc1"),
    "squares/outputs": select("y + y2 ~ x + poly(z, 1..3)"),
    "squares/long": select(SIZES, long),
    "squares/high bias": select("y2 ~ x + z"),
    "squares/high variance": select("y ~ poly(x, z, u, 3)", ROWS[:50]),
    "squares/arrays": select((), partial(dense, 100, 20), ridge="auto"),
    "loo": select(SIZES, folds="loo", ridge=[0, 3]),
    "loo/group": select(SIZES, folds=lw.Folds("loo", group="site")),
    "group": select(SIZES, folds=lw.Folds(group="site")),
    "time": select(SIZES, folds=lw.Folds(time="day")),
    "fold column": select("y ~ poly(x, 1..5)", folds=lw.Folds(fold_column="kind")),
    "validation": select(SIZES, folds=lw.Folds(validation=0.25)),
    "test/share": select(SIZES, test=0.2),
    "test/table": select(SIZES, test=table(100, seed=1)),
    "auto": select("y ~ auto(x) + z"),
    "auto/several": select("y ~ auto(x) + auto(z) + auto(w) + auto(kind)"),
}

CLASS_SEARCHES = {
    "binomial": select(SICK_SIZES, ridge=[0, 3], test=0.2),
    "binomial/group": select(
        SICK_SIZES, folds=lw.Folds(group="site"), weights="w", weight_kind="precision"
    ),
    "binomial/loo": select("sick ~ poly(x, 1..2)", ROWS[:40], folds="loo", ridge=1),
    "binomial/firth": select(SICK_SIZES, firth=True, folds=3),
    "binomial/auto": select("sick ~ auto(x) + auto(z)", folds=3),
    "multinomial": select("grade ~ poly(x, 1..2) + z", folds=lw.Folds(time="day")),
}

WIDE_SEARCHES = {
    "sparse": select((), partial(scattered, 500, 700, 20), ridge=[30, 300, 3_000], folds=3),
    "dense": select((), partial(dense, 100, 600), ridge="auto", folds=3),
    "binomial": select((), partial(scattered, 500, 600, 20, 2), ridge=[30, 300], folds=3),
}

# What has changed on purpose, and no option gives back. See CHANGELOG.md.
# Under ridge or after a search, sandwich errors would mislead as classical ones do.
WITHHELD = {"squares/ridge/hc3", "descent/lbfgs/ridge", "select/squares/weights"}
# `auto` has more candidates than the release had. It must still choose the same.
WIDER_SEARCHES = {"select/auto/several", "select classes/binomial/auto"}

CASES = {
    f"{group}/{name}": (run, tolerance)
    for group, cases, tolerance in (
        ("squares", LEAST_SQUARES, DIRECT),
        ("likelihood", LIKELIHOOD, NEWTON),
        ("descent", DESCENTS, DESCENT),
        ("stochastic", STOCHASTIC_DESCENTS, STOCHASTIC),
        ("select", SEARCHES, NEWTON),
        ("select classes", CLASS_SEARCHES, 1e-3),
        ("select wide", WIDE_SEARCHES, WIDE_SEARCH),
    )
    for name, run in cases.items()
}


def outcome(run):
    try:
        document = run().to_dict()
    except lw.LeastwiseError as error:
        return {"error": type(error).__name__}
    solver = document["solver"]
    for statistics in document["statistics"]:
        # A far tail magnifies the rounding of its statistic.
        statistics.pop("f_p_value", None)
    found = {
        "formula": document["formula"][:MOST_CHARACTERS],
        **{key: document[key] for key in ("family", "ridge", "rows", "statistics")},
        "coefficients": by_column(document["coefficients"], "term estimate std_error"),
        # The release gave advice only in a report.
        "notes": sorted(n["code"] for n in document["notes"] if n["code"] not in RESIDUAL_NOTES),
        "solver": {key: solver[key] for key in ("name", "converged")},
    }
    if search := document.get("selection"):
        losses = "train_loss cv_loss"
        for candidate in (search["best"], *search["candidates"]):
            candidate["formula"] = candidate["formula"][:MOST_CHARACTERS]
        found["selection"] = {
            **{key: search[key] for key in ("best", "nested_loss", "test_loss")},
            "candidates": by_column(search["candidates"], f"formula ridge {losses} effective_df"),
            "learning_curve": by_column(search["learning_curve"], f"rows {losses}"),
            "verdict": search["diagnosis"]["verdict"],
        }
    return found


def by_column(rows, keys):
    kept = rows[:: math.ceil(len(rows) / MOST_LISTED) or 1]
    return {"count": len(rows)} | {key: [row[key] for row in kept] for key in keys.split()}


def differences(now, then, tolerance, path="", floor=1e-15):
    """Keys may have been added."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key == "estimate" and tolerance > DIRECT:
                # The error of an iteration is relative to all the coefficients together.
                floor = tolerance * max(abs(number or 0) for number in value[1:] or value)
            else:
                floor = 1e-15
            yield from differences(now.get(key, "absent"), value, tolerance, f"{path}/{key}", floor)
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            yield from differences(*pair, tolerance, f"{path}[{index}]", floor)
    elif isinstance(then, float) and isinstance(now, int | float):
        if not math.isclose(now, then, rel_tol=tolerance, abs_tol=floor):
            yield f"{path} is {now}, was {then}"
    elif now != then:
        yield f"{path} is {now}, was {then}"


@pytest.fixture(scope="module")
def record():
    return json.loads(RECORD.read_text("utf-8"))


def test_every_recorded_case_is_replayed(record):
    assert record.keys() == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_that_of_the_release(name, record):
    run, tolerance = CASES[name]
    now, then = outcome(run), dict(record[name])
    if name == "squares/qr":  # the release overlooked its variance inflation of 10⁷
        then["notes"] = ["near-collinear"]
    if "post-selection" in then.get("notes", ()):  # which says that there are no errors
        then["notes"] = [code for code in then["notes"] if code != "grouped-rows"]
    if name in WITHHELD:
        errors = [None] * len(then["coefficients"]["std_error"])
        then["coefficients"] = then["coefficients"] | {"std_error": errors}
        then["statistics"] = [s | dict.fromkeys({"f_statistic"} & {*s}) for s in then["statistics"]]
    if name in WIDER_SEARCHES:
        kept = ("best", "learning_curve", "verdict")
        then["selection"] = {key: then["selection"][key] for key in kept}
    found = list(differences(now, then, tolerance))
    assert not found, "; ".join(found)


if __name__ == "__main__":

    def shortened(value):
        digits = json.loads(
            json.dumps(value), parse_float=lambda text: float(f"{float(text):.10g}")
        )
        return json.dumps(digits, separators=(",", ":"))

    lines = [f'"{name}":{shortened(outcome(run))}' for name, (run, _) in CASES.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
