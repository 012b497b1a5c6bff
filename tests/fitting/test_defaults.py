"""Fits that would be wrong without a word: they are put right, or refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def line(n=60):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=n), "noise": rng.normal(size=n)})


def test_a_descent_that_does_not_converge_saves_nothing(command, tmp_path):
    line().to_csv(tmp_path / "rows.csv", index=False)
    slow = ["fit", "rows.csv", "y ~ x", "--solver", "gd", "--rate", "1e-9", "-o", "m.json"]
    assert "did not converge" in command(*slow, status=1).stderr
    assert not (tmp_path / "m.json").exists()
    assert "did not converge" in command(*slow, "--max-iter", "5").stderr
    assert (tmp_path / "m.json").exists()


def test_fills_owe_nothing_to_the_test_rows():
    rows = line(100).assign(day=range(100))
    rows.loc[::7, "x"] = np.nan
    rows.loc[90:, "x"] += 1_000
    model = lw.select(rows, "y ~ x", missing="fill", folds=lw.Folds(time="day"), test=0.2).model
    training = rows[: model.to_dict()["rows"]["used"]]
    filled = training.assign(gap=training["x"].isna() * 1).fillna(training["x"].mean())
    assert_allclose(model.coef, smf.ols("y ~ x + gap", filled).fit().params)


@pytest.mark.parametrize("kind", [float, bool])
def test_an_event_study_leaves_out_the_period_that_was_named(kind):
    rows = line(120).assign(unit=np.arange(120) // 6, t=np.arange(120) % 6)
    rows["treated"] = (rows["unit"] < 10).astype(kind)
    model = lw.fit(rows, "y ~ treated:factor(t, ref=3) | unit + t")
    means = rows.groupby(["treated", "t"])["y"].mean().unstack().to_numpy()
    gaps = means[1] - means[0]
    assert_allclose(model.coef, np.delete(gaps - gaps[3], 3))


def test_a_shrunk_term_of_one_level_changes_no_error():
    rows = line().assign(site="Leeds")
    model = lw.fit(rows, "y ~ x + (1 | site)", se="classical")
    assert_allclose(model.std_errors, smf.ols("y ~ x", rows).fit().bse)
    assert "one-level" in [note.code for note in model.notes]


def test_a_lasso_that_keeps_nothing_is_at_no_edge():
    rows = pd.DataFrame(np.random.default_rng(3).normal(size=(60, 6)), columns=[*"abcdey"])
    model = lw.select(rows, "y ~ .", lasso="auto").model
    assert not model.coef[1:].any()
    assert "edge-of-range" not in [note.code for note in model.notes]


def test_a_quantile_that_many_rows_tie_with_has_no_errors():
    rng = np.random.default_rng(0)
    rows = {"x": rng.integers(0, 2, 200), "y": rng.poisson(2.7, 200)}
    model = lw.fit(rows, "y ~ x", quantile=0.5)
    assert np.isnan(model.std_errors).all()
    assert [note.code for note in model.notes] == ["tied-quantile"]


def test_advice_on_a_family_says_that_it_takes_one_response():
    rows = line(400).assign(cost=lambda r: np.exp(r["noise"]), sold=lambda r: (r["y"] > 0) * 1)
    notes = {note.code: note.message for note in lw.fit(rows, "cost + sold ~ x").notes}
    assert "alone" in notes["skewed"]
    assert "alone" in notes["binary-response"]
