"""Errors and intervals for later rows and for new levels, on simulated tables."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import leastwise as lw


def visits(first, n_patients, seed):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), 5)
    dose, own = rng.random(len(patient)), rng.normal(0, 15, n_patients)[patient]
    return pl.DataFrame(
        {
            "patient": [f"p{first + k}" for k in patient],
            "dose": dose,
            "bp": 120 - 10 * dose + own + rng.normal(0, 2, len(patient)),
        }
    )


def airline():
    months = np.arange(144)
    noise = np.random.default_rng(0).normal(0, 0.03, 144)
    dates = pl.date_range(date(1949, 1, 1), date(1960, 12, 1), "1mo", eager=True)
    y = 120 * np.exp(0.01 * months + 0.15 * np.sin(np.pi * months / 6) + noise)
    return pl.DataFrame({"date": dates, "y": y})


def judged(model, table, target):
    """The RMSE, the share of rows within their intervals, and the mean width of those."""
    rows = model.predict(table, interval="prediction")
    error = float(np.sqrt(((rows["prediction"] - table[target]) ** 2).mean()))
    inside = table[target].is_between(rows["lower"], rows["upper"]).mean()
    return error, inside, (rows["upper"] - rows["lower"]).mean()


@pytest.mark.parametrize(
    ("formula", "options"), [("bp", {}), ("bp ~ dose + shrunk(patient)", {"test": 0.1})]
)
def test_new_patients_get_an_error_and_intervals_of_their_own(formula, options):
    found = lw.select(visits(0, 80, 0), formula, **options)
    (beyond,) = found.to_dict()["selection"]["beyond"]
    error, inside, width = judged(found.model, visits(100, 400, 1), "bp")
    assert beyond == {
        "column": "patient",
        "kind": "new-level",
        "loss": pytest.approx(error, rel=0.2),
    }
    assert found.nested_loss < 4
    assert 0.9 < inside < 0.99
    assert judged(found.model, visits(0, 80, 0), "bp")[2] < width / 4
    assert "never seen of patient" in str(found)


@pytest.mark.parametrize("formula", ["y", 'y ~ poly(date, 1..2) + fourier(date, 1, period="1y")'])
def test_later_rows_get_an_error_and_intervals_of_their_own(formula, tmp_path):
    found = lw.select(airline()[:120], formula)
    found.save(tmp_path / "model.json")
    (beyond,) = found.to_dict()["selection"]["beyond"]
    error, inside, _ = judged(lw.load(tmp_path / "model.json"), airline()[120:], "y")
    assert (beyond["column"], beyond["kind"]) == ("date", "later")
    assert error / 2 < beyond["loss"] < 3 * error
    assert inside >= 22 / 24


def test_numbered_patients_are_levels():
    table = visits(0, 40, 0).with_columns(pl.col("patient").str.slice(1).cast(int))
    (beyond,) = lw.select(table, "bp").to_dict()["selection"]["beyond"]
    assert (beyond["column"], beyond["loss"]) == ("patient", pytest.approx(15, rel=0.3))


def test_a_row_has_all_its_flags():
    model = lw.select(visits(0, 30, 0), "bp").model
    rows = {"patient": ["p0", "new", "new", "new"], "dose": [0.5, 0.5, 7, None]}
    with pytest.warns(lw.LeastwiseWarning, match="3 rows as new-level"):
        flags = model.predict(rows)["flag"].to_list()
    assert flags == ["", "new-level", "extrapolation+new-level", "new-level+filled"]


def test_an_early_period_without_a_fit_costs_only_that_error():
    rng, year = np.random.default_rng(0), np.arange(1900, 2100)
    x = rng.normal(size=200)
    won = np.where(year < 1960, x > 0, x + rng.logistic(size=200) > 0)
    found = lw.select({"year": year, "x": x, "won": won}, "won ~ x + year")
    assert found.to_dict()["selection"]["beyond"] == []
    assert found.nested_loss < np.log(2)
