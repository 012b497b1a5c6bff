"""Conditions keep the rows that they say, however the table stores its numbers."""

import json

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

DOSES = pd.DataFrame({"x": np.tile([0.1, 0.3, 0.7, 12.34], 5), "y": np.sin(np.arange(20))})


def test_two_conditions_must_both_hold(command, tmp_path):
    DOSES.to_csv(tmp_path / "t.csv", index=False)
    conditions = ["--where", "x < 0.2 | x > 9", "--where", "y > 0"]
    fitted = json.loads(command("fit", "t.csv", "y ~ 1", *conditions, "--json").stdout)
    kept = DOSES.query("(x < 0.2 or x > 9) and y > 0")
    assert fitted["coefficients"][0]["estimate"] == pytest.approx(kept.y.mean())


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ I(x <= 0.3)"])
@pytest.mark.parametrize("kind", ["pandas", "parquet", "stata"])
def test_a_single_float_is_taken_as_it_was_written(tmp_path, kind, formula):
    singles = DOSES.astype({"x": np.float32})
    singles.to_parquet(tmp_path / "parquet")
    singles.to_stata(tmp_path / "stata", write_index=False)
    data = singles if kind == "pandas" else tmp_path / kind
    model = lw.fit(lw.read(data, where="x <= 0.3 | x == 12.34"), formula)
    assert model.coef == pytest.approx(lw.fit(DOSES[DOSES.x != 0.7], formula).coef, rel=1e-12)
    assert model.predict(data).equals(model.predict(DOSES))
