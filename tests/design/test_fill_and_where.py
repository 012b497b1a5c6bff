"""Rows that are kept despite gaps, and rows that a condition leaves out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")

N = 300
rng = np.random.default_rng(1)
WHOLE = pd.DataFrame(
    {
        "y": rng.normal(size=N),
        "x": rng.uniform(1, 5, N),
        "z": rng.normal(size=N),
        "g": rng.choice(["u", "v", "w"], N, p=[0.5, 0.3, 0.2]),
        "h": rng.choice(["p", "q"], N),
        "k": rng.integers(1, 4, N).astype(float),
    }
)
TABLE = WHOLE.assign(**{name: WHOLE[name].mask(rng.random(N) < 0.1) for name in "yxgk"})
USED = TABLE[TABLE.y.notna()]
BY_HAND = USED.assign(
    x=USED.x.fillna(USED.x.mean()), gap=USED.x.isna(), g=USED.g.fillna("~"), k=USED.k.fillna(9)
)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("x + z", "x + gap + z"),
        ("log(x) * g + factor(k)", "np.log(x) * g + gap + C(k)"),
        ("poly(x, 2) + I(g == 'v')", "x + I(x**2) + gap + I(g == 'v') + I(g == '~')"),
    ],
)
def test_fill_is_the_mean_with_an_indicator(ours, theirs, tmp_path):
    lw.fit(TABLE, f"y ~ {ours}", missing="fill", block_rows=70).save(tmp_path / "m.json")
    model, oracle = lw.load(tmp_path / "m.json"), smf.ols(f"y ~ {theirs}", BY_HAND).fit()
    assert_allclose(model.predict(USED)["prediction"], oracle.fittedvalues, atol=1e-10)
    assert_allclose(model.coef[model.terms.index("x[missing]")], oracle.params["gap[T.True]"])
    rows = model.to_dict()["rows"]
    assert (rows["used"], rows["filled"]["x"]) == (len(USED), USED.x.isna().sum())


def test_fill_leaves_the_users_array_alone():
    x = TABLE[["x", "z"]].to_numpy(copy=True)
    model = lw.fit_arrays(x, TABLE.y.to_numpy(), missing="fill")
    assert np.isnan(x).sum() == TABLE.x.isna().sum()
    assert_allclose(
        model.predict(x)["prediction"].to_numpy()[USED.index],
        smf.ols("y ~ x + gap + z", BY_HAND).fit().fittedvalues,
    )


@pytest.mark.parametrize("extra", ["", "+ spline(z, 520)"], ids=["narrow", "wide"])
def test_a_new_level_or_a_first_gap_gets_the_average(extra):
    model = lw.fit(WHOLE, f"y ~ x * g * h {extra}", missing="fill", ridge=1.0)
    assert not [term for term in model.terms if "missing" in term]

    def at(x, g, h):
        return model.predict({"x": [x], "z": [0.1], "g": [g], "h": [h]}).row(0)

    gs, hs = (WHOLE[name].value_counts(normalize=True).items for name in "gh")
    average = sum(share * at(2.0, g, "q")[0] for g, share in gs())
    assert at(2.0, "new", "q") == (pytest.approx(average), "new-level")
    assert at(2.0, None, "q") == (pytest.approx(average), "filled")
    both = sum(a * b * at(2.0, g, h)[0] for g, a in gs() for h, b in hs())
    assert at(2.0, "new", "new")[0] == pytest.approx(both)
    assert at(np.nan, "v", "q") == (pytest.approx(at(WHOLE.x.mean(), "v", "q")[0]), "filled")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ z + x", {"weights": "x"}), ("y ~ z + x + offset(x)", {}), ("I(y * x) ~ x", {})],
)
def test_only_inputs_are_filled(formula, options):
    rows = lw.fit(TABLE, formula, missing="fill", **options).to_dict()["rows"]
    assert (rows["used"], rows.get("filled")) == (USED.x.notna().sum(), None)


def test_an_empty_column_is_named():
    with pytest.raises(lw.LeastwiseError, match='"x" is empty'):
        lw.fit(TABLE.assign(x=TABLE.z.where(TABLE.y.isna())), "y ~ log(x)", missing="fill")


def test_a_search_keeps_the_filled_rows():
    selection = lw.select(TABLE.assign(y=TABLE.y + WHOLE.x), "y ~ auto(.)", missing="fill")
    assert selection.to_dict()["rows"]["used"] == len(USED)
    assert selection.model.predict(TABLE)["prediction"].null_count() == 0


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("x > 2 & h == 'p'", (TABLE.x > 2) & (TABLE.h == "p")),
        ("!(x > 2)", TABLE.x <= 2),
        ("g != 'u'", TABLE.g.isin(["v", "w"])),
        ("x > 2 | z > 0", (TABLE.x > 2) | (TABLE.z > 0)),
        ("!missing(g)", TABLE.g.notna()),
    ],
)
@pytest.mark.parametrize("suffix", [None, "csv", "parquet"])
def test_where_keeps_the_rows_in_which_it_is_true(condition, kept, suffix, tmp_path):
    data = TABLE
    if suffix:
        getattr(TABLE, f"to_{suffix}")(data := tmp_path / f"t.{suffix}", index=False)
    table = lw.read(data, where=condition)
    model = lw.fit(table, "y ~ z", block_rows=7)
    assert_allclose(model.coef, smf.ols("y ~ z", TABLE[kept]).fit().params)
    rows = model.to_dict()["rows"]
    assert (rows["read"], rows["filtered"]) == (N, (~kept).sum())
    assert_allclose(model.predict(table, keep=["z"])["z"].cast(float), TABLE.z[kept])


def test_where_counts_in_a_search_and_an_update():
    table, filtered = lw.read(WHOLE, where="h == 'p'"), (WHOLE.h != "p").sum()
    assert lw.select(table, "y ~ poly(x, 1..2)", test=0.2).to_dict()["rows"]["filtered"] == filtered
    more = lw.read(WHOLE.assign(y=WHOLE.y + 1), where="h == 'p'")
    rows = lw.fit(table, "y ~ x").update(more).to_dict()["rows"]
    assert (rows["read"], rows["filtered"]) == (2 * N, 2 * filtered)


def test_where_keeps_the_line_numbers(tmp_path):
    (tmp_path / "t.csv").write_text("y,x,g\n1,0,a\n2,1,b\n3,0,a\n4,0,b\n5,2,b\n")
    with pytest.raises(lw.DataError, match="line 5: log"):
        lw.fit(lw.read(tmp_path / "t.csv", where="g == 'b'"), "y ~ log(x)")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("g == 'none'", "none of the 300 rows"),
        ("x + 1", "needs a condition"),
        ("g = 'u'", '"=="'),
        ("x > 1 and z > 1", '"&"'),
        ("open('f') > 1", "not a function"),
    ],
)
def test_a_bad_condition_is_explained(condition, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(lw.read(TABLE, where=condition), "y ~ z")
