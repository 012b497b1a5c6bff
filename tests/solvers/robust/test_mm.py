"""MM fits, against R's robustbase and against the truth. The data is simulated."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import leastwise as lw

# lmrob(y ~ x + g, simulate(120), weights = w) in robustbase: estimates, then standard errors.
LMROB = [[1.128617, 1.801335, 0.8641912, -0.2761473], [0.1053271, 0.07264124, 0.1561438, 0.1465411]]


def simulate(n_rows):
    """A fifth of the rows are outliers in x too."""
    rng = np.random.default_rng(0)
    x, g, w = rng.normal(size=n_rows), rng.choice(list("abc"), n_rows), rng.uniform(1, 3, n_rows)
    y = 1 + 2 * x + (g == "b") + rng.normal(size=n_rows) / np.sqrt(w)
    x[: n_rows // 5] += 20
    return pd.DataFrame({"x": x, "g": g, "w": w, "y": y})


def test_it_agrees_with_lmrob():
    model = lw.fit(simulate(120), "y ~ x + g", weights="w", robust=True)
    assert_allclose([model.coef, model.std_errors], LMROB, rtol=1e-3, atol=1e-5)


def test_a_long_table_keeps_its_rare_levels():
    rows = simulate(20_000)
    rows.loc[19_997:, ["g", "y"]] = "rare", 500.0
    model = lw.fit(rows, "y ~ x + g", weights="w", robust=True)
    assert_allclose(model.coef[:4], [1, 2, 1, 0], atol=0.06)
    assert abs(model.coef[4] - 499) < 6


def test_the_worst_row_is_named_by_its_line(tmp_path):
    rows = simulate(120)
    rows.loc[70, "y"] = 1e6
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model = lw.fit(tmp_path / "rows.csv", "y ~ x + g", robust=True)
    (note,) = (note for note in model.notes if note.code == "set-aside")
    assert "25 of 120" in note.message
    assert "line 72 (+1e+06)" in note.message


def test_outliers_do_not_sway_select():
    found = lw.select(simulate(120), ["y ~ g", "y ~ x + g"], robust=True, folds=3)
    assert found.best.formula == "y ~ x + g"
    assert abs(found.model.coef[1] - 2) < 0.3


def test_the_scale_settles_under_ridge():
    for ridge in (0.3, 1, 10):
        model = lw.fit(simulate(120), "y ~ x + g", robust=True, ridge=ridge)
        assert 0 < model.coef[1] < 2
