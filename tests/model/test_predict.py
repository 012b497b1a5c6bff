import csv
import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

TRAINING = {"x": [1.0, 2, 3, 4, 5, 6], "g": ["007", "A1", "A1"] * 2}
TRAINING["y"] = [1 + 2 * x + 10 * (g == "A1") for x, g in zip(*TRAINING.values(), strict=True)]


@pytest.fixture(scope="module")
def model():
    return lw.fit(TRAINING, "y ~ x + g")


def test_every_row_is_kept_in_order_with_its_flag(model, tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("G;id;X\n007;1;2,5\n007;2;\n7;3;3\n007;04;9\n")
    found = model.predict(path, keep="id", block_rows=1)
    assert found["id"].to_list() == ["1", "2", "3", "04"]
    assert found["flag"].to_list() == ["", "missing", "new-level", "extrapolation"]
    assert found["prediction"].to_list() == pytest.approx([6, None, None, 19])


def test_copied_text_never_opens_as_a_formula(model):
    cells = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "-2.5", "plain", " =x"]
    stream = io.BytesIO()
    model.write_predictions({"x": [1] * 7, "g": ["A1"] * 7, "=id": cells}, stream, keep=["=id"])
    first = [row[0] for row in csv.reader(io.StringIO(stream.getvalue().decode()))]
    assert first == ["'=id", "'=1+1", "'@SUM(A1)", "'+cmd", "'-2+3", "-2.5", "plain", "' =x"]


def test_parquet_output(model, tmp_path):
    model.write_predictions(TRAINING, tmp_path / "out.parquet", block_rows=2)
    assert_allclose(pl.read_parquet(tmp_path / "out.parquet")["prediction"], TRAINING["y"])


def test_a_failure_leaves_the_old_output_whole(model, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(lw.DataError, match="infinite"):
        model.write_predictions(
            {"x": [1, 2, np.inf], "g": ["A1"] * 3}, tmp_path / "out.csv", block_rows=1
        )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_the_original_scale_undoes_a_transform():
    x = np.arange(1.0, 9)
    model = lw.fit({"x": x, "y": np.exp(x / 3 + np.sin(x) / 9) - 1}, "log(y + 1) ~ x")
    logs, raw = (
        model.predict({"x": x}, interval="prediction", original_scale=o, median=o).drop("flag")
        for o in (False, True)
    )
    assert_allclose(raw.to_numpy(), np.exp(logs.to_numpy()) - 1)


def test_missing_markers_of_training_apply_to_new_rows():
    model = lw.fit(lw.read({"x": [1, 2, 3, -200], "y": [2, 4, 7, 1]}, na=[-200]), "y ~ x")
    assert model.predict({"x": [-200, 2]})["flag"].to_list() == ["missing", ""]


def test_an_array_of_the_wrong_width_is_refused():
    model = lw.fit_arrays(np.random.default_rng(0).normal(size=(9, 2)), np.arange(9))
    with pytest.raises(lw.DataError, match="takes 2 columns"):
        model.predict(np.ones((4, 3)))


def test_a_group_without_a_score_is_named_with_its_fault():
    rng, g = np.random.default_rng(0), np.resize(["a", "b"], 40)
    x, y = rng.normal(size=(2, 40))
    model = lw.fit({"g": g, "x": x, "y": y}, "y ~ x", by="g")
    y[5] = np.inf
    with pytest.warns(lw.LeastwiseWarning, match="g b has no score: row 6: .* infinite"):
        assert model.score({"g": g, "x": x, "y": y})["group"] == "a"
