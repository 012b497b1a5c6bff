"""The automatic model's lookup tables and radial bases, on simulated tables."""

import json

import duckdb
import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.design.detail import cell_numbers
from leastwise.model.file import checksum
from leastwise.model.file.packed import Packed
from leastwise.selection import contest
from leastwise.selection.automatic import detailing

NOISE = 0.3


def corner(n, seed=0):
    """A step where three inputs are high together, which no pair can show."""
    rng = np.random.default_rng(seed)
    a, b, d = rng.random((3, n))
    g = rng.choice(["it's", "u", "v", "w"], n)
    y = 4 * ((a > 0.5) & (b > 0.5) & (g < "v")) + d + rng.normal(0, NOISE, n)
    return pl.DataFrame({"a": a, "b": b, "g": g, "d": d, "y": 1_000 * y})


def blobs(n, seed=0):
    """Three classes, each of several clouds in five dimensions."""
    rng = np.random.default_rng(seed)
    cloud = rng.integers(24, size=n)
    x = np.random.default_rng(9).normal(size=(24, 5))[cloud] + rng.normal(0, 0.35, (n, 5))
    return pl.DataFrame(x, list("abcde")).with_columns(y=np.array(list("pqr"))[cloud % 3])


@pytest.fixture(scope="module")
def stepped():
    return lw.select(corner(1_200), "y")


@pytest.fixture(scope="module")
def classed():
    return lw.select(blobs(450), "y")


def rmse(model, table):
    return float(np.sqrt(((model.predict(table)["prediction"] - table["y"]) ** 2).mean()))


def test_detail_finds_what_pairs_cannot_and_keeps_its_promise(stepped):
    new, plain = corner(4_000, 1), lw.select(corner(1_200), "y", detail=False)
    report = stepped.to_dict()["selection"]
    assert rmse(stepped.model, new) < 0.8 * rmse(plain.model, new)
    assert rmse(stepped.model, new) == pytest.approx(stepped.nested_loss, rel=0.15)
    assert report["readable_loss"] == pytest.approx(plain.nested_loss)
    assert report["detail"]["together"][0]["inputs"] == ["a", "b", "g"]
    assert "detail" not in plain.to_dict()["selection"]
    assert all(words in str(stepped) for words in ("Without the detail", "a, b and g"))
    rows = stepped.model.predict(new, interval="prediction")
    assert 0.93 < new["y"].is_between(rows["lower"], rows["upper"]).mean() < 0.98


def test_radial_bases_help_classes(classed):
    report = classed.to_dict()["selection"]
    tested = classed.model.score(blobs(3_000, 1)).to_dict()["scores"][0]["log_loss"]
    assert report["detail"]["centres"]
    plain = lw.select(blobs(450), "y", detail=False).model
    assert tested < 0.9 * plain.score(blobs(3_000, 1)).to_dict()["scores"][0]["log_loss"]
    # From one draw of 450 rows to the next, the nested error varies by about 0.04.
    assert tested == pytest.approx(classed.nested_loss, abs=0.08)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_of_the_response_changes_nothing(stepped, unit):
    found = lw.select(corner(1_200).with_columns(pl.col("y") * unit), "y")
    assert found.nested_loss / unit == pytest.approx(stepped.nested_loss, rel=0.03)


def test_an_additive_table_gets_none():
    table = corner(600).with_columns(y=pl.col("a") ** 2 + np.random.default_rng(1).random(600))
    assert not lw.select(table, "y").best.detail


def positions_of(detail, table):
    return np.array(
        [
            np.searchsorted(axis.edges, table[axis.expression], "right")
            if hasattr(axis, "edges")
            else [axis.levels.index(level) for level in table[axis.expression]]
            for axis in detail.axes
        ]
    )


def test_it_reveals_no_row(stepped, classed):
    detail = stepped.model._fitted.detail
    positions = positions_of(detail, corner(1_200))
    counts = [
        np.bincount(cell_numbers(t.cuts, positions))[t.cells.astype(int)] for t in detail.tables
    ]
    assert np.concatenate(counts).min() >= 3
    detail = classed.model._fitted.detail
    points = positions_of(detail, blobs(450))[list(detail.radial.axes)].T
    centres = detail.radial.centres / detail.radial.scales
    assert np.abs(points[:, None] - centres).max(axis=2).min() > 0.5


def test_saved_models_and_their_equations_predict_alike(stepped, classed, tmp_path):
    odd = corner(60, 2).with_columns(
        pl.col("a") * 1.5, pl.col("g").replace("w", "new"), pl.when(pl.col("b") < 0.9).then("b")
    )
    for found, table, columns in [
        (stepped, odd, ["prediction"]),
        (classed, blobs(20, 2), ["p_p", "p_q", "p_r"]),
    ]:
        expected = found.model.predict(table).select(columns).to_numpy()
        found.save(tmp_path / "model.json")
        model, namespace = lw.load(tmp_path / "model.json"), {}
        assert_allclose(model.predict(table).select(columns), expected, rtol=1e-12)
        exec(model.equation("python"), namespace)
        results = pl.DataFrame([namespace["predict"](row) for row in table.iter_rows(named=True)])
        assert_allclose(results, expected, rtol=1e-7)
        with duckdb.connect(config={"threads": 1}) as database:
            database.register("rows", table.to_arrow())
            results = database.execute(f"SELECT {model.equation('sql')} FROM rows").fetchall()
        assert_allclose(results, expected, rtol=1e-7)


def test_what_detail_cannot_do_is_refused_or_said(stepped, tmp_path):
    model, rows = stepped.model, corner(50)
    with pytest.raises(lw.LeastwiseError, match="detail=False"):
        model.predict(rows, interval="confidence")
    with pytest.raises(lw.LeastwiseError, match="detail=False"):
        model.equation("excel")
    assert "readable-only" in [note.code for note in model.effects(rows, "d").notes]
    model.save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    saved = json.loads(text)
    owner = next(
        part for part in (saved, *saved.values()) if type(part) is dict and "detail" in part
    )
    owner["detail"]["tables"][0]["cuts"][0][1] = 0
    arrays = msgspec.convert(saved["arrays"], dict[str, Packed])
    saved["checksum"] = checksum(saved["columns"], json.dumps(saved["model"]).encode(), arrays)
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(lw.LeastwiseError, match="tables"):
        lw.load(tmp_path / "model.json")


def test_it_obeys_a_direction():
    found = lw.select(corner(800), "y", increasing="d")
    along = corner(40, 1).drop("d").join(pl.DataFrame({"d": np.linspace(0, 1, 60)}), how="cross")
    predictions = found.model.predict(along)["prediction"].to_numpy().reshape(40, 60)
    assert found.best.detail
    assert np.diff(predictions).min() > -1e-6


def test_it_is_fitted_to_all_the_rows_of_a_long_file(monkeypatch, tmp_path):
    monkeypatch.setattr(contest, "SEARCHED_ROWS", 600)
    corner(6_000).write_csv(tmp_path / "rows.csv")
    whole = lw.select(tmp_path / "rows.csv", "y", block_rows=2_000)
    monkeypatch.setattr(detailing, "fitted_to_all", lambda detail, *_: detail)
    sampled, new = lw.select(tmp_path / "rows.csv", "y"), corner(4_000, 1)
    assert rmse(whole.model, new) < 0.95 * rmse(sampled.model, new)
