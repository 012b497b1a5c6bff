"""Predictions in pandas and for serving, their notes, and decisions."""

import io
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import special, stats
from sklearn import metrics

import leastwise as lw


def notes(model, rows, **asked):
    return {note.code: note for note in model.write_predictions(rows, io.BytesIO(), **asked)}


def test_pandas_keeps_its_index(penguins):
    model = lw.fit(penguins, "body_mass_g ~ flipper_length_mm + sex")
    shuffled = penguins.sample(frac=1, random_state=0)
    found = model.predict(shuffled, as_pandas=True, keep="island")
    assert_allclose(found.prediction.sort_index(), model.predict(penguins)["prediction"])
    assert found.island.to_dict() == shuffled.island.to_dict()
    assert model.predict(penguins.loc[5], as_pandas=True).prediction[5] == pytest.approx(
        found.prediction[5]
    )
    with pytest.raises(lw.OptionError, match="where="):
        model.predict(lw.read(penguins, where="year > 2007"), as_pandas=True)


@pytest.mark.parametrize("function", [lw.fit, lw.select])
def test_swapped_arguments_are_told(function, penguins, examples):
    for data in (penguins, examples / "penguins.csv", str(examples / "penguins.csv")):
        with pytest.raises(lw.OptionError, match="swapped"):
            function("body_mass_g ~ sex", data)


def test_notes_name_the_column_and_a_near_spelling(complete):
    model = lw.fit(complete, "body_mass_g ~ species + flipper_length_mm + factor(year)")
    rows = {
        "species": ["gento", "Adelie", "Adelie", "Emperor"],
        "flipper_length_mm": [190, None, 999, 190],
        "year": [2007, 2007, 2007, 2020],
    }
    found = notes(model, rows, block_rows=2)
    assert '"gento" (did you mean "Gentoo"?)' in found["new-level"].message
    assert '"Emperor".' in found["new-level"].message
    assert "year is new in 1 row: 2020" in found["new-level"].message
    assert found["missing"].columns == found["extrapolation"].columns == ("flipper_length_mm",)
    assert "outside 172 to 231" in found["extrapolation"].message


def test_the_original_scale_is_scored_and_needs_no_note(complete):
    model = lw.fit(complete, "log(body_mass_g) ~ sex")
    assert not notes(model, complete, original_scale=True)
    assert not notes(lw.fit(complete, "I(body_mass_g / 1000) ~ sex"), complete, original_scale=True)
    predicted = model.predict(complete, original_scale=True)["prediction"]
    score = model.score(complete, original_scale=True)
    assert score["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(complete.body_mass_g, predicted)
    )
    assert score["output"] == "body_mass_g"


def test_precision_and_recall_by_threshold(complete):
    model = lw.fit(complete, "sex ~ body_mass_g")
    chances, actual = model.predict(complete)["p_male"].to_numpy(), complete.sex == "male"
    score = model.score(complete, block_rows=50)
    assert score["threshold"] == 0.5
    for row in score["thresholds"][4:16]:
        called = chances >= row["threshold"]
        assert row["precision"] == pytest.approx(metrics.precision_score(actual, called))
        assert row["recall"] == pytest.approx(metrics.recall_score(actual, called))
        assert row["specificity"] == pytest.approx(metrics.recall_score(~actual, ~called))


def test_a_threshold_is_saved(complete, tmp_path):
    model = lw.fit(complete, "sex ~ body_mass_g")
    model.save(tmp_path / "m.json", threshold=0.3)
    expected = model.predict(complete, threshold=0.3)
    for saved in (
        lw.load(tmp_path / "m.json"),
        lw.fit(complete, "sex ~ body_mass_g", threshold=0.3),
    ):
        assert_frame_equal(saved.predict(complete), expected)
        assert_frame_equal(saved.predict(complete, threshold=0.5), model.predict(complete))
        assert saved.score(complete)["threshold"] == saved.to_dict()["threshold"] == 0.3
    with pytest.raises(lw.OptionError, match="two classes"):
        lw.fit(complete, "species ~ body_mass_g", threshold=0.3)


@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::2], np.float32]
)
def test_the_sweep_over_an_array_flags_what_a_table_would(layout):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 7)) * np.arange(1, 8)
    model, rows = lw.fit_arrays(X[:900], X[:900].sum(axis=1) + rng.normal(size=900)), layout(X)
    outside = ((rows < X[:900].min(axis=0)) | (rows > X[:900].max(axis=0))).any(axis=1)
    found = model.predict(rows)
    assert_allclose(found["prediction"], model.coef[0] + rows @ model.coef[1:], atol=1e-12)
    assert ((found["flag"] == "extrapolation").to_numpy() == outside).all()
    rows[3, 2] = np.nan
    assert model.predict(rows).row(3) == model.predict(rows[:5]).row(3) == (None, "missing")
    rows[3, 2] = np.inf
    with pytest.raises(lw.DataError, match="row index 3"):
        model.predict(rows[:5])


@pytest.mark.parametrize(
    "formula", ["body_mass_g ~ year + bill_depth_mm", "sex ~ island * log(body_mass_g)"]
)
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"island": " Dream"},
        {"island": "Mars"},
        {"year": 1990},
        {"year": None},
        {"year": "2008"},
        {"body_mass_g": float("nan")},
    ],
)
def test_one_row_as_a_dict_is_a_table_of_one_row(complete, formula, change):
    model, row = lw.fit(complete, formula), complete.iloc[0].to_dict() | change
    for interval in (None, "confidence"):
        assert_frame_equal(
            model.predict(row, interval=interval), model.predict([row], interval=interval)
        )


def test_intervals_of_many_classes_take_little_memory():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3_000, 2)), rng.integers(0, 60, 3_000)
    model = lw.fit_arrays(X, y, family="multinomial")
    tracemalloc.start()
    found = model.predict(X, interval="confidence")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # a vector for each row and class would take 255 MB
    row = np.r_[1, X[7]]
    eta = np.r_[0, row @ model.coef]
    for k in (0, 5, eta.argmax()):
        rivals = np.where(np.arange(60) == k, -np.inf, eta)
        gradient = np.outer((np.eye(60)[k] - special.softmax(rivals))[1:], row).ravel()
        reach = stats.norm.ppf(0.975) * np.sqrt(gradient @ model.covariance @ gradient)
        expected = special.expit(eta[k] - special.logsumexp(rivals) + reach)
        assert found[f"upper_{k}"][7] == pytest.approx(expected, rel=1e-9)
