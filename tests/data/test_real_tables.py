"""Published files read as pandas reads them when it is told each one's quirks."""

import pandas as pd
import pytest
from data.reading import read

MPG = ["mpg", "cyl", "displacement", "power", "weight", "acceleration", "year", "origin", "name"]
QUIRKS = {
    "ansur2_female.csv": {},
    "ansur2_male.csv": {"encoding": "latin-1"},
    "winequality-red.csv": {"sep": ";"},
    "auto-mpg.data": {"sep": r"\s+", "names": MPG},
    "AirQualityUCI.csv": {"sep": ";", "decimal": ",", "usecols": range(15)},
    "bike_day.csv": {},
    "co2_mm_mlo.csv": {"comment": "#"},
    "mcycle.csv": {},
    "penguins_raw.csv": {},
    "wisdm_transformed.csv": {},
    "SAheart.csv": {},
    "prostate.csv": {},
    "student-mat.csv": {"sep": ";"},
    "ENB2012_data.xlsx": None,
}


@pytest.mark.parametrize("name", QUIRKS)
def test_agrees_with_pandas(shared_data, name):
    if (quirks := QUIRKS[name]) is None:
        frame = pd.read_excel(shared_data / "real" / name, engine="openpyxl").dropna(
            how="all", axis=1
        )
    else:
        missing = {"na_values": ["", "NA", "?"], "keep_default_na": False}
        frame = pd.read_csv(shared_data / "real" / name, **missing, **quirks)
    frame = frame.dropna(how="all")
    result = read(shared_data / "real" / name, names=(quirks or {}).get("names"))
    assert list(result.columns) == list(frame.columns)
    for column, kind in result.kinds.items():
        expected = frame[column]
        if kind == "date":
            moments = pd.to_datetime(expected, format="mixed", dayfirst="Air" in name)
            expected = (moments - pd.Timestamp(0)).dt.days
        elif kind == "time":
            expected = pd.to_timedelta(expected.str.replace(".", ":")).dt.total_seconds()
        elif kind == "text":
            expected = expected.str.strip()
        assert result.columns[column] == [None if pd.isna(v) else v for v in expected], column


@pytest.mark.parametrize(
    ("name", "shape"), [("Concrete_Data.xls", (1030, 9)), ("Folds5x2_pp.xlsx", (9568, 5))]
)
def test_workbooks_have_their_published_size(shared_data, name, shape):
    frame = pd.DataFrame(read(shared_data / "real" / name).columns, dtype=float)
    assert frame.dropna().shape == shape
