"""A table whose levels are spelled in several ways gives the result of the clean table."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from leastwise.errors import DataError

_rng = np.random.default_rng(0)
N = 120
CLEAN = pd.DataFrame(
    {
        "sex": np.tile(["Male", "Female"], N // 2),
        "town": np.repeat(["Zürich", "New York", "Oslo", "Lima"], N // 4),
        "x": _rng.normal(size=N).round(3),
    }
)
CLEAN["y"] = (CLEAN.x + (CLEAN.sex == "Male") + CLEAN.town.str.len() + _rng.normal(size=N)).round(3)
DIRTY = CLEAN.copy()
DIRTY.loc[[0, 2, 4, 118], "sex"] = ["male", "Male.", "MALE", "Ｍａｌｅ"]
DIRTY.loc[[1, 3, 31, 33], "town"] = [
    unicodedata.normalize("NFD", "zürich"),
    "ZÜRICH",
    "new  york",
    "NewYork",
]
GENES = pd.DataFrame({"g": ["AA", "AA", "Aa", "aa", "aa", "AA"], "y": [1.0, 2, 4, 7, 8, 3]})


def numbers(model):
    return model.terms, pytest.approx(model.coef), pytest.approx(model.std_errors, nan_ok=True)


def assert_same(model, clean):
    assert (model.terms, model.coef, model.std_errors) == numbers(clean)


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "categorical", "polars", "arrow"])
def test_every_kind_of_source(tmp_path, kind):
    DIRTY.to_csv(tmp_path / "csv", index=False)
    DIRTY.to_parquet(tmp_path / "parquet")
    data = {
        "pandas": DIRTY,
        "categorical": DIRTY.astype({"sex": "category"}),
        "polars": pl.from_pandas(DIRTY),
        "arrow": pa.Table.from_pandas(DIRTY),
    }.get(kind, tmp_path / kind)
    model = lw.fit(data, "y ~ sex", block_rows=7)
    means = CLEAN.groupby("sex").y.mean()
    assert model.terms[1:] == ("sex[Male]",)
    assert model.coef == pytest.approx([means.Female, means.Male - means.Female])
    assert any('"male" as "Male"' in note.message for note in model.notes)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("sex ~ x", {}),
        ("sex ~ x", {"positive": "female."}),
        ("y ~ x | town", {}),
        ("y ~ x + shrunk(town:sex)", {}),
        ("y ~ x", {"cluster": "town"}),
        ('y ~ I(sex == "male")', {}),
        ('y ~ factor(sex, ref="male")', {"missing": "fill"}),
    ],
)
def test_every_part_that_a_column_plays(formula, options):
    model, clean = lw.fit(DIRTY, formula, **options), lw.fit(CLEAN, formula, **options)
    assert_same(model, clean)
    assert model.predict(DIRTY).equals(model.predict(CLEAN))


def test_groups_share_their_spellings():
    rows = DIRTY.assign(sex=DIRTY.sex.where(CLEAN.town != "Oslo", DIRTY.sex.str.lower()))
    model, clean = (lw.fit(data, "y ~ sex", by="town") for data in (rows, CLEAN))
    assert model.coefficients.equals(clean.coefficients)
    assert model.predict(rows).equals(clean.predict(CLEAN))


def test_folds_hold_out_whole_groups():
    found = [
        lw.select(data, "y ~ x + sex", folds=lw.Folds(4, group="town")) for data in (DIRTY, CLEAN)
    ]
    assert found[0].candidates.equals(found[1].candidates)


def test_where_matches_every_spelling():
    for condition in 'sex == "male"', 'sex != "FEMALE"':
        model = lw.fit(lw.read(DIRTY, where=condition), "y ~ 1")
        assert model.coef == pytest.approx([CLEAN.y[::2].mean()])


def test_new_rows_of_a_saved_model(tmp_path):
    lw.fit(CLEAN, "y ~ sex + town").save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    assert model.predict(DIRTY).equals(model.predict(CLEAN))
    assert model.predict({"sex": "male", "town": "LIMA"})["flag"].to_list() == [""]


def test_added_rows():
    grown = lw.fit(CLEAN[60:], "y ~ sex + town").update(DIRTY[:60])
    assert_same(grown, lw.fit(CLEAN, "y ~ sex + town"))


def test_keep_gives_each_spelling_its_level():
    model = lw.fit(lw.read(DIRTY, spellings="keep"), "y ~ sex")
    assert len(model.terms) == 6
    assert model.predict({"sex": ["mALE"]})["flag"].to_list() == ["new-level"]
    with pytest.raises(DataError, match="the model keeps"):
        model.update(lw.read(CLEAN[:9], spellings="merge"))


def test_a_released_model_keeps_spellings_apart():
    model = lw.load(Path(__file__).parents[1] / "surface/models/v2/absorbed.model.json")
    rows = {"x": [5, 5], "z": [0, 0], "site": ["s1", "S1"], "year": [2018] * 2}
    assert model.predict(rows)["flag"].to_list() == ["", "new-level"]
    assert model._fitted.inputs["site"].type.spellings == "keep"


@pytest.mark.parametrize("pair", [("AA", "Aa"), ("m", "M"), ("No", "No."), ("AABB", "AaBb")])
def test_short_ones_are_refused_at_their_cell(tmp_path, pair):
    (path := tmp_path / "t.csv").write_text("g,y\n{0},1\n{0},2\nb,3\n{1},4\n".format(*pair))
    message = f'line 5: column "g" holds "{pair[1]}".*\n.*spellings="merge".*spellings="keep"'
    with pytest.raises(DataError, match=message):
        lw.fit(path, "y ~ g")
    assert "--spellings" in lw.inspect(path).to_dict()["columns"][0]["problem"]
    with pytest.raises(DataError, match=message):
        lw.fit(lw.read(path, where=f'g == "{pair[0]}"'), "y ~ 1")


def test_the_option_settles_short_ones():
    assert lw.fit(lw.read(GENES, spellings="keep"), "y ~ g").coef == pytest.approx([2, 2, 5.5])
    merged = lw.fit(lw.read(GENES, spellings="merge"), "y ~ 0 + g")
    assert (merged.terms, merged.coef) == (("g[AA]",), pytest.approx([25 / 6]))


def test_a_short_spelling_in_new_rows_is_not_guessed():
    model, rows = lw.fit({"g": list("mmff"), "y": [1, 3, 5, 7]}, "y ~ g"), {"g": ["M"], "y": [2]}
    assert model.predict(rows)["flag"].to_list() == ["new-level"]
    assert model.predict(lw.read(rows, spellings="merge"))["prediction"][0] == pytest.approx(2)
    with pytest.raises(DataError, match='row 1: column "g" holds "M"'):
        model.update(rows)


def test_labels_that_only_look_alike_stay_apart():
    levels = ["lot 1 12", "lot 11 2", "dose 1.5", "dose 15", "resume", "résumé", ".", ".."]
    model = lw.fit({"g": levels[:-1] * 2, "y": range(14)}, "y ~ 0 + g")
    assert len(model.terms) == 7


def test_classes_beside_arrays():
    x = CLEAN[["x"]].to_numpy()
    assert lw.fit_arrays(x, DIRTY.sex.to_numpy()).classes == ("Female", "Male")
    assert lw.fit_arrays(x, ["a", "A"] * (N // 2)).classes == ("A", "a")
