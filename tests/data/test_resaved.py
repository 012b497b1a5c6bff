"""The example tables, saved as other programs save them, give the same model."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from data.reading import read
from numpy.testing import assert_allclose

import leastwise as lw

FORMULAS = {
    "penguins.csv": "body_mass_g ~ sex + bill_length_mm + flipper_length_mm",
    "co2.csv": "co2 ~ date",
}


def text(above="", encoding="utf-8", **options):
    def save(frame, path):
        path.write_bytes((above + frame.to_csv(index=False, **options)).encode(encoding))

    return save


SAVINGS = {
    "German Excel": text(sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n"),
    "US Excel": text(encoding="utf-8-sig", date_format="%m/%d/%Y", na_rep="#N/A"),
    "Unicode text": text(encoding="utf-16", sep="\t", date_format="%d-%b-%Y"),
    "R": text(quoting=csv.QUOTE_NONNUMERIC, na_rep="NA"),
    "titles": text("Données, été\n\n", "cp1252", date_format="%B %d, %Y"),
    "sep line": text("sep=|\n", sep="|", float_format="%.6e"),
    "thousands": text(float_format="{:,.2f}".format),
    "capitals": lambda frame, path: frame.rename(columns=str.upper).to_csv(path),
    "aligned": lambda frame, path: path.write_text(frame.to_string(index=False, na_rep="NA")),
    "gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode())),
    "workbook": lambda frame, path: frame.to_excel(path, startrow=2, engine="openpyxl"),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FORMULAS)
def test_coefficients_and_predictions_are_those_of_statsmodels(examples, tmp_path, name, saving):
    frame = numbers = pd.read_csv(examples / name)
    if "date" in frame:
        frame = frame.assign(date=pd.to_datetime(frame["date"]))
        numbers = frame.assign(date=(frame["date"] - pd.Timestamp(0)).dt.days)
    elif saving == "US Excel":  # among words, #N/A would be a label
        frame = frame.assign(sex=frame["sex"].fillna(""))
    oracle = smf.ols(FORMULAS[name], numbers).fit()
    SAVINGS[saving](frame, path := tmp_path / "saved.xlsx")  # the content decides, not the name
    assert_allclose(lw.fit(path, FORMULAS[name]).coef, oracle.params, rtol=1e-9)
    predicted = lw.fit(examples / name, FORMULAS[name]).predict(path)["prediction"].to_numpy()
    assert_allclose(predicted, oracle.predict(numbers), rtol=1e-9)


@pytest.mark.parametrize("name", ["offset.xls", "offset.ods"])
def test_older_and_open_workbooks(name):
    """Written by xlwt and odfpy: a title in B2, the table from B4, and 1/0 in B6."""
    wanted = {"x": "infer", "code": "category", "ok": "infer", "day": "infer"}
    result = read(Path(__file__).parent / "workbooks" / name, wanted)
    assert result.columns == {
        "x": [1.5, None, 1 / 3e12],
        "code": ["007", "Malmö", "None"],
        "ok": ["true", "false", "true"],
        "day": [2, np.datetime64("2024-02-29").astype(int), None],
    }


def test_score_and_update_read_with_the_types_of_training(write):
    old = "code,x,y\n007,1.5,2\nA1,2,5\n007,3,4\nA1,4.5,9\n"
    model = lw.fit(write(old, "old.csv"), "y ~ factor(code) + x")
    new = write("Week 2\n\nY;CODE;X\n3,5;007;2,5\n6;007;4\n", "new.csv")
    rows = pd.DataFrame({"code": "007", "x": [2.5, 4], "y": [3.5, 6]})
    first = pd.read_csv(new.with_name("old.csv"))
    errors = rows["y"] - smf.ols("y ~ code + x", first).fit().predict(rows)
    assert model.score(new).to_dict()["scores"][0]["rmse"] == pytest.approx(
        (errors**2).mean() ** 0.5
    )
    both = smf.ols("y ~ code + x", pd.concat([first, rows])).fit()
    assert_allclose(model.update(new).coef, both.params, rtol=1e-9)
