"""Offsets, groupings, conditions and parts of dates, against columns computed with pandas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.api.matrices import Featurizer
from leastwise.api.table import source_of
from leastwise.formula.terms import read_formula

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")

N = 240
rng = np.random.default_rng(0)
STAMPS = pd.Timestamp("1968-11-01") + pd.to_timedelta(rng.integers(0, 9e7, N), "s")
TABLE = pd.DataFrame(
    {
        "y": rng.normal(size=N),
        "n": rng.poisson(4, N),
        "a": rng.uniform(1, 5, N),
        "t": rng.uniform(1, 9, N),
        "g": rng.choice(["u", "v", "w"], N),
        "h": rng.choice(["u", "x"], N),
        "k": rng.choice([2, 10, 1], N),
        "b": rng.random(N) < 0.5,
        "stamp": STAMPS,
        "day": STAMPS.date,
    }
)


def features(right, table=TABLE):
    featurizer = Featurizer.learn(dict(TABLE.drop(columns="y")), right, N)
    return pd.DataFrame(featurizer.matrix(source_of(table)), columns=featurizer.names)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("k >= 2", TABLE.k >= 2),
        ("k > 2", TABLE.k > 2),
        ("k <= 2", TABLE.k <= 2),
        ("a + 1 < t", TABLE.a + 1 < TABLE.t),
        ("g != 'u'", TABLE.g != "u"),
        ("g == h", TABLE.g == TABLE.h),
        ('g == "u" | a > 2 & !b', (TABLE.g == "u") | ((TABLE.a > 2) & ~TABLE.b)),
        ("!(k == 1 || k == 2) && b == TRUE", (TABLE.k == 10) & TABLE.b),
        ("!k == 1", TABLE.k != 1),
        ('day >= "1969-12-31"', STAMPS >= "1969-12-31"),
        ('stamp < "1970-03-01 12:30"', STAMPS < "1970-03-01 12:30"),
        (
            'weekday(day) == "Sat" | month(stamp) == 2',
            (STAMPS.day_of_week == 5) | (STAMPS.month == 2),
        ),
        ("(a > 3) * (a - 3)", np.maximum(TABLE.a - 3, 0)),
        ("sin(2 * pi * a)", np.sin(2 * np.pi * TABLE.a)),
        ("year(day) + hour(stamp)", STAMPS.year + STAMPS.hour),
    ],
)
def test_a_condition_is_0_or_1(condition, expected):
    assert_allclose(features(f"I({condition})").iloc[:, 0], np.asarray(expected, float))


def test_a_column_called_pi_is_a_column():
    assert_allclose(lw.fit({"y": [2, 4, 6], "pi": [1, 2, 3]}, "y ~ 0 + I(2 * pi)").coef, [1])


def test_a_condition_can_be_the_response():
    model = lw.fit(TABLE, "I(g == 'u') ~ a", family="binomial")
    oracle = sm.Logit((TABLE.g == "u") * 1.0, sm.add_constant(TABLE.a)).fit(disp=False)
    assert_allclose(model.coef, oracle.params, rtol=1e-7)


def test_parts_of_dates_are_categories_in_their_order():
    found = features("weekday(stamp) + month(day)")
    assert list(found)[:2] == ["weekday(stamp)[Tue]", "weekday(stamp)[Wed]"]
    assert_allclose(found.iloc[:, :6], pd.get_dummies(STAMPS.day_of_week, drop_first=True))
    assert_allclose(found.iloc[:, 6:], pd.get_dummies(STAMPS.month, drop_first=True))


def test_levels_can_be_put_in_order():
    right = "factor(g, levels=['w', 'unused', 'v', 'u']) + factor(k, levels=[10, 2, 1])"
    assert list(features(right)) == ["g[v]", "g[u]", "k[2]", "k[1]"]
    assert lw.select(TABLE, f"y ~ {right}").best.size == 5


def test_an_offset_has_the_coefficient_1(tmp_path):
    table = TABLE[["n", "a", "t"]]
    lw.fit(table, "n ~ . + offset(log(t))", family="poisson").save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    oracle = smf.glm("n ~ a", table, family=sm.families.Poisson(), offset=np.log(table.t)).fit()
    assert_allclose(model.coef, oracle.params, rtol=1e-7)
    assert_allclose(model.predict(table)["prediction"], oracle.fittedvalues, rtol=1e-7)
    with pytest.raises(lw.DataError, match='no column "t"'):
        model.predict(table[["a"]])


def test_an_offset_survives_a_search():
    table = TABLE.assign(y=TABLE.t + 2 * TABLE.a + TABLE.y / 100)
    selection = lw.select(table, "y ~ auto(a) + offset(t)")
    assert "offset(t)" in selection.best.formula
    assert selection.best.cv_loss < 0.02


@pytest.mark.parametrize(
    ("absorbed", "indicators"), [("g + k", "g + C(k)"), ("g:k + h", "g * C(k) + h")]
)
def test_absorbed_effects_span_their_indicators(absorbed, indicators, tmp_path):
    lw.fit(TABLE, f"y ~ a | {absorbed}").save(tmp_path / "m.json")
    oracle = smf.ols(f"y ~ a + {indicators}", TABLE).fit()
    model = lw.load(tmp_path / "m.json")
    assert len(model._fitted.design.columns) == len(oracle.params)
    assert_allclose(model.predict(TABLE)["prediction"], oracle.fittedvalues, atol=1e-9)


def test_shrunk_has_an_indicator_for_each_level_and_none_for_a_new_one():
    assert_allclose(features("(1 | k)"), pd.get_dummies(TABLE.k))
    assert_allclose(features("shrunk(g:h)"), pd.get_dummies(TABLE.g + ":" + TABLE.h))
    assert not features("shrunk(g:h)", TABLE.assign(h="new")).to_numpy().any()


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("y ~ offset(log(t)) + . | g:h + k", "y ~ a + offset(log(t)) | k + g:h"),
        ("y ~ 1 | g", "y ~ 1 | g"),
        ("y ~ (1 | g)", "y ~ shrunk(g)"),
        ("y ~ s(., by=g) - t - h - k", "y ~ smooth(a, by=g)"),
        ("y ~ I(!(a > 1 | t > 1) & (!k) == 1)", "y ~ I(!(a > 1 | t > 1) & (!k) == 1)"),
    ],
)
def test_a_formula_reads_back_as_it_prints(typed, printed):
    formula = read_formula(typed, str, list("yatghk"))
    assert str(formula) == printed
    assert read_formula(printed, str, ()) == formula


def test_the_stated_limits_are_the_real_ones():
    assert len(read_formula("y ~ (.)^2", str, [f"x{j}" for j in range(225)]).terms) == 25_425
    for opening in ("(", "abs(", "abs(1 + 2 * "):
        assert len(lw.fit(TABLE, f"y ~ {opening * 50}a{')' * 50}").coef) == 2
        with pytest.raises(lw.LeastwiseError, match="limit of 50"):
            lw.fit(TABLE, f"y ~ {opening * 51}a{')' * 51}")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ C(g, Treatment)", "factor(x)"),
        ("y ~ bs(a, df=5)", "spline("),
        ("y ~ relevel(g, ref='v')", "ref="),
        ("y ~ scale(a)", "column itself"),
        ("y ~ cut(a, c(1, 2))", "condition"),
        ("y ~ lead(a)", "no such function"),
        ("cbind(y, n) ~ a", "y1 + y2"),
        ("y ~ ifelse(a > 1, 1, 0)", "I(x > 5)"),
        ("y ~ g/a", "g + g:a"),
        ("y ~ poly(a, 2, raw=TRUE)", "always raw"),
        ("y ~ log(a, base=10)", "log10("),
        ("y ~ np.log(a)", "log(x)"),
        ("y ~ (0 | g)", "plain terms before its bar"),
        ("y ~ a > 2", "within I()"),
        ("y ~ I(1 < a < 2)", "chained"),
        ("y ~ I(g = 'u')", '"=="'),
        ("y ~ I(g %in% c('u'))", 'g == "a" |'),
        ("y ~ I(g > 'u')", "only == and !="),
        ("y ~ I(day > 2020-01-01)", '"2024-03-31"'),
        ("y ~ month(a)", "dates"),
        ("y ~ factor(g, levels=['u', 'v'])", "does not list: w"),
        ("y ~ a:offset(t)", "cannot be crossed"),
        ("y ~ a | g | h", "more than one"),
    ],
)
def test_other_spellings_are_told_ours(formula, message):
    with pytest.raises(lw.FormulaError) as caught:
        lw.fit(TABLE, formula)
    assert message in str(caught.value)


@pytest.mark.parametrize(("trained", "given"), [("f4", "f8"), ("f8", "f4")])
def test_a_level_stored_as_float32_is_the_one_that_was_written(trained, given):
    doses = np.array([0.1, 0.2, 0.3] * 2)
    model = lw.fit({"x": doses.astype(trained), "y": [1, 2, 3, 2, 3, 4]}, "y ~ factor(x)")
    found = model.predict({"x": np.array([0.1, 0.3, 0.25], given)})["prediction"].to_list()
    assert found == [pytest.approx(1.5), pytest.approx(3.5), None]
