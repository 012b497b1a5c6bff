"""`update` of models that have a clock, under the default errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def panel(n_firms):
    rng, (firm, year) = np.random.default_rng(0), np.indices((n_firms, 80)).reshape(2, -1)
    rows = pd.DataFrame({"firm": firm, "year": 1940 + year, "x": rng.normal(size=len(firm))})
    rows["x1"] = rows.groupby("firm")["x"].shift()
    return rows.assign(y=rows["x"] + rng.normal(size=len(firm)))


@pytest.mark.parametrize(("n_firms", "group"), [(1, None), (8, "firm")])
@pytest.mark.parametrize(("ours", "theirs", "n_old"), [("x", "x", 0), ("lag(x)", "x1", 1)])
def test_it_equals_a_fit_of_all_the_rows(n_firms, group, ours, theirs, n_old):
    rows = panel(n_firms)
    model = lw.fit(rows[rows.year < 1980], f"y ~ {ours}", time="year", group=group)
    for start in (1980, 2000):
        model = model.update(rows[rows.year.between(start - n_old, start + 19)])
    peer = smf.ols(f"y ~ {theirs}", rows).fit()
    assert_allclose(model.coef, peer.params)
    assert_allclose(model.std_errors, peer.bse)


def test_added_rows_whose_neighbours_err_alike_cost_the_errors():
    rows = panel(8)
    model = lw.fit(rows[rows.year < 1980], "y ~ x", time="year", group="firm")
    later = rows[rows.year >= 1980]
    grown = model.update(later.assign(y=later.y + 3 * np.cos(np.pi * later.firm)))
    assert np.isfinite(model.std_errors).all()
    assert "errors-need-rows" in [note.code for note in grown.notes]


def test_more_old_periods_than_the_lags_need_are_refused():
    rows = panel(3)
    model = lw.fit(rows[rows.year < 1980], "y ~ lag(x)", time="year", group="firm")
    with pytest.raises(lw.DataError, match="year 1976 to 1979 are in the model already"):
        model.update(rows[rows.year >= 1975])
    model = model.update(rows[rows.year.between(1979, 1999)])
    with pytest.raises(lw.DataError, match="year 1999 to 1999"):
        model.update(rows[rows.year >= 1998])


def test_a_searched_series_is_refused():
    """Without the search's findings it would predict logarithms, with untested intervals."""
    noise = np.random.default_rng(1).normal(0, 0.05, 60)
    rows = pd.DataFrame({"t": range(60), "y": np.exp(5 + 0.04 * np.arange(60) + noise)})
    model = lw.select(rows[:40], "y", folds=lw.Folds(time="t")).model
    with pytest.raises(lw.FitError, match="tested on the old rows"):
        model.update(rows[37:])
