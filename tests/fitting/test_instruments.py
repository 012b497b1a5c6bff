"""Two-stage least squares, against its textbook formulas and statsmodels. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw
from leastwise.sklearn import Regressor

N, STRONG = 600, "y ~ x | d ~ z1 + z2"


def simulate():
    rng, g = np.random.default_rng(4), np.arange(N) % 30
    x, z1, z2, z3, v, e = rng.normal(size=(6, N))
    d = z1 + 0.7 * z2 + x + v + np.sin(g)
    columns = {"x": x, "z1": z1, "z2": z2, "z3": z3, "g": g, "w": 1 + g % 3, "d": d}
    inputs = {"weak": 0.13 * z1 + v, "fair": 0.3 * z1 + v, "other": z2 - z3 + e}
    return pd.DataFrame(columns | inputs | {"y": d + x + 0.8 * v + 0.6 * e + np.cos(g)})


ROWS = simulate()


def two_stages(weights=1):
    """The estimates, the projected columns, the residuals, and the inverse of their products."""
    table = ROWS.assign(one=1).mul(np.sqrt(weights), axis=0)
    x, z = table[["one", "x", "d"]].to_numpy(), table[["one", "x", "z1", "z2"]].to_numpy()
    projected = z @ np.linalg.lstsq(z, x)[0]
    coef = np.linalg.lstsq(projected, table["y"])[0]
    return coef, projected, table["y"].to_numpy() - x @ coef, np.linalg.inv(projected.T @ projected)


def codes(model):
    return [note.code for note in model.notes]


@pytest.mark.parametrize("weights", [None, "w"])
def test_classical_errors_take_one_pass_over_a_file(weights, tmp_path):
    path = tmp_path / "rows.parquet"
    pd.concat([ROWS] * 100).to_parquet(path)
    model = lw.fit(path, STRONG, se="classical", weights=weights, block_rows=5_000)
    coef, _, residuals, bread = two_stages(ROWS[weights] if weights else 1)
    errors = np.sqrt(bread.diagonal() * (residuals @ residuals) / (100 * N - 3))
    assert_allclose([model.coef, model.std_errors], [coef, errors], rtol=1e-10)
    assert model.to_dict()["solver"]["passes"] == 1


@pytest.mark.parametrize(
    "options", [{"se": "hc1"}, {"se": "hc1", "cluster": "g"}, {"se": "hac", "lags": 3}]
)
def test_sandwiches_are_of_the_projected_columns_and_the_true_residuals(options):
    _, projected, residuals, bread = two_stages()
    gaps = np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
    kernel = np.maximum(1 - gaps / (options.get("lags", 0) + 1), 0) * N
    if "cluster" in options:
        kernel = (gaps % 30 == 0) * (N - 1) * 30 / 29
    pulls = projected * residuals[:, None] @ bread
    errors = np.sqrt((pulls.T @ kernel @ pulls).diagonal() / (N - 3))
    assert_allclose(lw.fit(ROWS, STRONG, **options).std_errors, errors, rtol=1e-9)


def test_the_first_stage_and_sargans_test():
    (found,) = lw.fit(ROWS, STRONG, se="classical").statistics
    first = smf.ols("d ~ x + z1 + z2", ROWS).fit().f_test("z1 = 0, z2 = 0")
    left = smf.ols("e ~ x + z1 + z2", ROWS.assign(e=two_stages()[2])).fit()
    assert found["first_stage_f"] == pytest.approx(first.fvalue)
    assert found["sargan_p_value"] == pytest.approx(stats.chi2.sf(N * left.rsquared, 1))
    assert "instruments-disagree" in codes(lw.fit(ROWS.assign(y=ROWS.y + ROWS.z2), STRONG))


def test_absorbed_effects_equal_indicators():
    absorbed = lw.fit(ROWS, "y ~ x | g | d ~ z1 + z2", cluster="g")
    listed = lw.fit(ROWS, "y ~ x + factor(g) | d ~ z1 + z2", cluster="g")
    assert_allclose(absorbed.coef, listed.coef[[1, -1]])
    assert_allclose(absorbed.std_errors, listed.std_errors[[1, -1]], rtol=1e-6)
    assert_allclose(*(model.predict(ROWS)["prediction"] for model in (absorbed, listed)))


@pytest.mark.parametrize(("name", "se"), [("weak", "auto"), ("fair", "auto"), ("fair", "hc1")])
def test_anderson_and_rubins_interval_ends_where_the_instruments_explain_too_much(
    name, se, tmp_path
):
    rows = ROWS.assign(y=ROWS.y - ROWS.d + ROWS[name])
    lw.fit(rows, f"y ~ x | {name} ~ z1 + z2", se=se).save(tmp_path / "model.json")
    model = lw.load(tmp_path / "model.json")

    def p_value(slope):
        fit = smf.ols("e ~ x + z1 + z2", rows.assign(e=rows.y - slope * rows[name]))
        found = fit.fit(cov_type="HC1" if se == "hc1" else "nonrobust")
        return found.f_test("z1 = 0, z2 = 0").pvalue

    row, (test,) = model.to_dict()["coefficients"][-1], model.test(f"{name} = 2").to_dict()["tests"]
    (effect,) = model.effects(rows, name).to_dict()["effects"]
    assert_allclose([p_value(row["lower"]), p_value(row["upper"])], 0.05)
    assert_allclose([row["p_value"], test["p_value"]], [p_value(0), p_value(2)])
    assert_allclose([effect["lower"], effect["upper"]], [row["lower"], row["upper"]], rtol=1e-5)
    assert np.isnan(model.std_errors).all() == (name == "weak")


def test_an_idle_instrument_leaves_the_interval_open(tmp_path):
    model = lw.fit(ROWS, "y ~ x | weak ~ w")
    row = model.to_dict()["coefficients"][-1]
    assert (row["lower"], row["upper"], row["std_error"]) == (None, None, None)
    model.report(tmp_path / "report.html", ROWS)
    assert "instruments are weak" in (tmp_path / "report.html").read_text("utf-8")


def test_two_inputs_that_the_instruments_cannot_tell_apart_get_no_intervals():
    # Each by itself has a strong first stage.
    model = lw.fit(ROWS.assign(twin=ROWS.d + ROWS.z3), "y ~ x | d + twin ~ z1 + z2")
    assert model.statistics[0]["first_stage_f"] > 50
    assert "weak-instruments" in codes(model)
    assert model.coefficients["lower"].is_null().all()
    assert np.isfinite(lw.fit(ROWS, "y ~ x | d + other ~ z1 + z2 + z3").std_errors).all()


def test_predictions_need_no_instruments():
    model, new, names = lw.fit(ROWS, STRONG), {"x": [1.0], "d": [2.0]}, {}
    exec(model.equation("python"), names)
    estimator = Regressor("x | d ~ z1 + z2").fit(ROWS.drop(columns="y"), ROWS["y"])
    found = [
        model.predict(new)["prediction"][0],
        names["predict"]({"x": 1, "d": 2}),
        estimator.predict(ROWS.drop(columns="y").assign(x=1, d=2))[0],
    ]
    assert_allclose(found, two_stages()[0] @ [1, 1, 2])


def test_compare_gives_walds_test():
    small, large = lw.fit(ROWS, "y ~ 1 | d ~ z1 + z2"), lw.fit(ROWS, STRONG)
    (test,) = lw.compare(small, large).to_dict()["tests"]
    assert test["statistic"] == pytest.approx((large.coef[1] / large.std_errors[1]) ** 2)
    assert not lw.compare(lw.fit(ROWS, "y ~ d"), large).to_dict()["tests"]


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ d | z1", {}, r"holds fractions(?s:.*)y ~ x \| d ~ z"),
        ("y ~ d + w | g + w", {}, r"both sides of the bar(?s:.*)y ~ x \| d ~ z"),
        ("y ~ x | d + other ~ z1", {}, "too few instruments: 1 for 2"),
        ("y ~ x | d ~ I(2 * x)", {}, "too few instruments: 0 for 1"),
        ("y ~ x | g | w ~ z1", {}, "nothing is left of w"),
        ("y ~ x | d ~ x", {}, "two parts to play"),
        ("y ~ smooth(x) | d ~ z1", {}, r"cannot be combined with smooth\(x\)"),
        ("y + other ~ x | d ~ z1", {}, "one response"),
        (STRONG, {"lasso": 1}, "cannot be combined with .*lasso"),
        (STRONG, {"robust": True}, "cannot be combined with .*robust"),
    ],
)
def test_what_two_stages_cannot_do_is_refused(formula, options, words):
    with pytest.raises(lw.LeastwiseError, match=words):
        lw.fit(ROWS, formula, **options)


def test_select_refuses_instruments():
    with pytest.raises(lw.FormulaError, match="cannot take instruments"):
        lw.select(ROWS, STRONG)
