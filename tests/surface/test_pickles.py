"""Pickles that a release made open whole. Beside them is what that release said of each.

To keep a release's pickles: PYTHONPATH=RELEASE/src:tests python tests/surface/test_pickles.py v2
"""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from surface import make_models
from surface.simulated import dense, scattered, table
from surface.test_promises import assert_holds

import leastwise as lw
from leastwise.sklearn import Classifier, Features, Regressor

FOLDER = Path(__file__).parent / "pickles"
PICKLES = sorted(FOLDER.glob("*/*.pickle"))
BASES = {
    "poly": "poly(x, 3) + log(u) * kind",
    "spline": "spline(x, 4) + day",
    "rbf": "rbf(x, 3) + rbf(z, u, 3)",
    "fourier": 'fourier(x, 2, period=6) + fourier(day, 1, period="1y")',
    "cosine": "cosine(x, 3)",
    "wavelet": 'wavelet(x, 2) + wavelet(z, 1, kind="ricker") + wavelet(u, 2, kind="db2")',
}
INPUTS = ["x", "z", "u", "kind", "day"]
WIDE = 510
SHOWN_TERMS = 12


def fitted():
    rows = table(120)
    for basis, terms in BASES.items():
        yield f"model-{basis}", lw.fit(rows, f"y ~ {terms}")
        yield f"regressor-{basis}", Regressor(terms).fit(rows[INPUTS], rows["y"])
        yield f"classifier-{basis}", Classifier(terms).fit(rows[INPUTS], rows["sick"])
        yield f"features-{basis}", Features(terms).fit(rows[INPUTS])
    yield "model-aliased", lw.fit(rows, "y ~ x + z + I(x + z)", weights="w", se="hc3")
    yield "model-outputs", lw.fit(rows, "y + y2 ~ x + kind", ridge=lw.Ridge(2, standardize=False))
    yield "model-clustered", lw.fit(lw.read(rows, na=[-999]), "log(u) ~ x", cluster="site")
    yield "model-firth", lw.fit(rows, "sick ~ x + z", firth=True, positive="no")
    yield "model-multinomial", lw.fit(rows, "grade ~ x + z")
    yield "model-descent", lw.fit(rows, "y ~ z", solver=lw.GradientDescent(rate=0.9))
    yield "model-updated", lw.fit(rows[:60], "y ~ x + kind").update(rows[60:])
    yield "model-selected", lw.select(rows, "y ~ poly(x, 1..4)", ridge=[0, 1], test=0.2).model
    yield "model-selected-classes", lw.select(rows, "sick ~ poly(x, 1..2)").model
    X, y = dense(120, 3)
    yield "model-arrays", lw.fit_arrays(X, y)
    yield "model-arrays-wide", lw.fit_arrays(*scattered(200, WIDE, 20), ridge=50, solver="cg")
    yield "regressor-arrays", Regressor(ridge=0.5).fit(X, np.c_[y, y**2])
    solver = lw.GradientDescent("lbfgs")
    yield "classifier-arrays", Classifier(solver=solver).fit(*dense(120, 3, classes=3))
    yield "features-arrays", Features("poly(x1, 2) + x3").fit(X)
    for name, _, model in make_models.fitted():
        if name not in ("packed", "shrunk-many", "typed"):  # large, or for other rows
            yield f"kind-{name}", model
    X, y = rows[INPUTS], rows["y"]
    yield "regressor-smooth", Regressor("smooth(x) + shrunk(kind)").fit(X, y)
    yield "regressor-lasso", Regressor("x + z + u", lasso=5.0).fit(X, y)
    yield "regressor-robust", Regressor("x + z", robust=True).fit(X, y)
    yield "regressor-quantile", Regressor("x + z", quantile=[0.2, 0.8]).fit(X, y)
    yield "regressor-gamma", Regressor("x + z", family="gamma").fit(X, rows["w"])
    yield "classifier-smooth", Classifier("smooth(x) + z", link="probit").fit(X, rows["sick"])


def new_rows(name):
    if name.startswith("kind"):
        return make_models.simulated(4, seed=1)
    if "arrays" not in name:
        return table(4, seed=1)[INPUTS]
    return dense(4, WIDE if "wide" in name else 3)[0]


def answers(thing, rows):
    """All that a user can ask of it, as JSON holds it."""
    if isinstance(thing, Features):
        names = thing.get_feature_names_out().tolist()
        return {"names": names, "columns": thing.transform(rows).tolist()}
    if not isinstance(thing, lw.Model):
        found = {"predictions": thing.predict(rows).tolist(), "coef": thing.coef_.tolist()}
        if isinstance(thing, Classifier):
            found["probabilities"] = thing.predict_proba(rows).tolist()
        return found | {"repr": repr(thing), "model": answers(thing.model_, rows)}
    document = thing.to_dict()
    interval = None
    if not isinstance(thing, lw.GroupedModel):
        document["coefficients"] = document["coefficients"][:SHOWN_TERMS]
        if not np.isnan(thing.std_errors).all() and "|" not in thing.formula:
            interval = "confidence"
    predictions = thing.predict(rows, interval=interval).to_dict(as_series=False)
    return {"document": document, "predictions": predictions}


def test_there_are_pickles_of_every_class():
    kinds = {type(pickle.loads(path.read_bytes())) for path in PICKLES}
    assert kinds == {lw.Model, lw.GroupedModel, Regressor, Classifier, Features}


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pickle_opens_whole(path, tmp_path):
    then = json.loads(path.with_name("answers.json").read_text("utf-8"))[path.stem]
    thing, rows = pickle.loads(path.read_bytes()), new_rows(path.stem)
    assert_holds(answers(thing, rows), then)
    assert_holds(answers(pickle.loads(pickle.dumps(thing)), rows), then)
    if isinstance(thing, Features):
        return
    model = getattr(thing, "model_", thing)
    basis = path.stem.partition("-")[2]
    if basis in BASES.keys() - {"poly"}:  # the table has one row for all its columns
        assert "\n" + BASES[basis].partition(" + ")[0] in str(model).partition("(Intercept)")[2]
    elif path.stem.startswith("kind") or basis in ("smooth", "lasso"):
        assert model.formula.split()[0] in str(model)
    else:
        assert model.terms[1] in str(model)
    model.save(tmp_path / "model.json")
    saved = lw.load(tmp_path / "model.json")
    assert saved.to_dict() == model.to_dict()
    assert_frame_equal(saved.predict(rows), model.predict(rows))


@pytest.mark.parametrize("name", ["model-selected", "classifier-arrays", "features-spline"])
def test_a_new_pickle_names_no_internal_module(name):
    again = pickle.dumps(pickle.loads((FOLDER / "v1" / f"{name}.pickle").read_bytes()))
    assert set(re.findall(rb"leastwise\.[a-z.]+", again)) <= {b"leastwise.sklearn"}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/model-poly.pickle")))
def test_a_pickled_model_takes_more_rows(path):
    more = table(50, seed=2)
    updated = pickle.loads(path.read_bytes()).update(more)
    whole = lw.fit(pl.concat([table(120), more]), updated.formula)
    np.testing.assert_allclose(updated.coef, whole.coef, rtol=1e-8)


if __name__ == "__main__":
    folder, said = FOLDER / sys.argv[1], {}
    folder.mkdir(exist_ok=True)
    for name, thing in fitted():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing))
        said[name] = answers(thing, new_rows(name))
    (folder / "answers.json").write_text(json.dumps(said, separators=(",", ":")) + "\n", "utf-8")
