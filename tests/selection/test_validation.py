"""Validation errors against refitting by brute force."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import class_probabilities, logistic_ridge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(120, 3)) * [1, 50, 0.01], columns=list("abc"))
TABLE["y"] = 1e6 + TABLE.a + TABLE.b / 100 + rng.normal(size=120)
TABLE["fold"], TABLE["t"] = rng.integers(0, 4, 120), rng.permutation(120)
TABLE["w"] = rng.uniform(0.5, 2, 120)
TABLE["label"] = np.array(list("pqr"))[np.digitize(TABLE.y - 1e6, [-0.7, 0.7])]
X, Y, FOLDS = TABLE[list("abc")], TABLE.y, PredefinedSplit(TABLE.fold)
BY_COLUMN = lw.Folds(fold_column="fold")


def rmse(predicted, actual=Y):
    return np.sqrt(np.mean((predicted - actual) ** 2))


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_path_with_scaling_from_the_training_folds(standardize):
    found = lw.select(
        TABLE,
        "y ~ a + b + c",
        ridge=lw.Ridge([0, 3, 200], standardize),
        folds=BY_COLUMN,
        block_rows=17,
    )
    peers = [scaled(Ridge(alpha)) if standardize else Ridge(alpha) for alpha in (0, 3, 200)]
    assert_allclose(
        found.candidates["cv_loss"],
        [rmse(cross_val_predict(p, X, Y, cv=FOLDS)) for p in peers],
        rtol=1e-8,
    )


def test_weights_and_several_outputs():
    table = TABLE.assign(z=TABLE.c * 300 + TABLE.a**2)
    found = lw.select(table, "y + z ~ a + b + c", weights="w", folds=BY_COLUMN)
    outputs = table[["y", "z"]]
    predicted = cross_val_predict(
        LinearRegression(), X, outputs, cv=FOLDS, params={"sample_weight": table.w}
    )
    assert_allclose(
        found.best.cv_loss**2,
        np.average(((predicted - outputs) ** 2).mean(axis=1), weights=table.w),
    )


def test_the_nested_error_repeats_the_search_in_each_fold():
    strengths, predicted = [0.01, 3, 30, 100], np.empty(120)
    for train, held in FOLDS.split():
        inner = PredefinedSplit(TABLE.fold[train])
        losses = [
            rmse(cross_val_predict(scaled(Ridge(s)), X.iloc[train], Y[train], cv=inner), Y[train])
            for s in strengths
        ]
        chosen = scaled(Ridge(strengths[np.argmin(losses)])).fit(X.iloc[train], Y[train])
        predicted[held] = chosen.predict(X.iloc[held])
    found = lw.select(TABLE, "y ~ a + b + c", ridge=strengths, folds=BY_COLUMN)
    assert_allclose(found.nested_loss, rmse(predicted), rtol=1e-8)


def test_leave_one_out_in_closed_form():
    found = lw.select(
        TABLE, ["y ~ a + b + c", "y ~ 0 + a"], ridge=lw.Ridge([0, 5], False), folds="loo"
    )
    peers = [
        (Ridge(alpha, fit_intercept=free), X if free else X[["a"]])
        for free in (True, False)
        for alpha in (0, 5)
    ]
    expected = [rmse(cross_val_predict(peer, x, Y, cv=LeaveOneOut())) for peer, x in peers]
    assert_allclose(found.candidates["cv_loss"], expected, rtol=1e-8)


def test_leaving_out_each_group():
    found = lw.select(TABLE, "y ~ a + b + c", folds=lw.Folds("loo", group="fold"))
    assert_allclose(found.best.cv_loss, rmse(cross_val_predict(LinearRegression(), X, Y, cv=FOLDS)))


def test_forward_in_time_trains_only_on_the_past():
    errors = []
    for start in range(30, 120, 30):
        past, period = TABLE.t < start, TABLE.t.between(start, start + 29)
        errors += list(LinearRegression().fit(X[past], Y[past]).predict(X[period]) - Y[period])
    found = lw.select(TABLE, "y ~ a + b + c", ridge=[0, 1e9], folds=lw.Folds(3, time="t"))
    assert_allclose(found.best.cv_loss, rmse(np.array(errors), 0))
    assert found.nested_loss is not None


@pytest.mark.parametrize("formula", ["y ~ poly(a, 1..3)", "label ~ a + b"])
@pytest.mark.parametrize(
    "folds",
    [
        lw.Folds(2),
        lw.Folds(7),
        lw.Folds(group="t"),
        lw.Folds(validation=0.3),
        lw.Folds(group="t", validation=0.3),
        lw.Folds(time="t", validation=0.3),
    ],
    ids=str,
)
def test_folds_do_not_depend_on_blocks_or_threads(formula, folds):
    one = lw.select(TABLE, formula, folds=folds, test=0.2, threads=1)
    other = lw.select(TABLE, formula, folds=folds, test=0.2, threads=3, block_rows=50)
    assert_allclose(other.candidates["cv_loss"], one.candidates["cv_loss"], rtol=1e-7)
    assert_allclose(
        [other.test_loss, other.nested_loss], [one.test_loss, one.nested_loss], rtol=1e-7
    )
    assert one.to_dict()["rows"]["used"] == pytest.approx(96, abs=1)


def test_the_seed_changes_the_folds():
    losses = {
        lw.select(TABLE, "y ~ a", folds=lw.Folds(seed=seed)).best.cv_loss for seed in (0, 1, 1)
    }
    assert len(losses) == 2


def test_folds_are_balanced_and_stratified():
    table = {"y": ["rare"] * 10 + ["usual"] * 90}
    # Only if every fold holds a tenth of rare rows does each predict exactly that.
    assert_allclose(
        lw.select(table, "y ~ 1").best.cv_loss, -(0.1 * np.log(0.1) + 0.9 * np.log(0.9))
    )


def test_the_test_rows_touch_nothing_but_their_score():
    late = TABLE.t >= 90
    spoiled = TABLE.assign(y=Y.where(~late, 5.0), a=TABLE.a.where(~late, 1e3))
    results = [
        lw.select(t, "y ~ auto(a) + auto(b)", folds=lw.Folds(3, time="t"), test=0.25)
        for t in (TABLE, spoiled)
    ]
    clean, dirty = (result.to_dict() for result in results)
    assert clean["selection"].pop("test_loss") < dirty["selection"].pop("test_loss")
    assert dirty["notes"].pop(-2)["code"] == "test-worse"
    assert clean == dirty
    expected = rmse(results[0].model.predict(TABLE[late])["prediction"].to_numpy(), Y[late])
    assert_allclose(results[0].test_loss, expected)


def test_a_test_table():
    found = lw.select(TABLE[:80], "y ~ a + b + c", test=TABLE[80:])
    assert_allclose(
        found.test_loss, rmse(LinearRegression().fit(X[:80], Y[:80]).predict(X[80:]), Y[80:])
    )


def test_all_candidates_are_scored_on_the_same_rows():
    found = lw.select(
        TABLE.assign(b=TABLE.b.where(TABLE.t > 19)), ["y ~ a", "y ~ b"], folds=BY_COLUMN
    )
    kept = TABLE[TABLE.t > 19]
    expected = cross_val_predict(
        LinearRegression(), kept[["a"]], kept.y, cv=PredefinedSplit(kept.fold)
    )
    assert_allclose(found.candidates["cv_loss"][0], rmse(expected, kept.y))


def test_one_fold_far_larger_than_the_rest_cancels_nothing():
    table = TABLE.assign(a=TABLE.a.where(TABLE.fold > 0, TABLE.a * 1e9))
    errors = []
    for train, held in FOLDS.split():
        slope, intercept = np.polyfit(table.a[train], Y[train] - 1e6, 1)
        errors += list(intercept + slope * table.a[held] - (Y[held] - 1e6))
    assert_allclose(
        lw.select(table, "y ~ a", folds=BY_COLUMN).best.cv_loss,
        rmse(np.array(errors), 0),
        rtol=1e-6,
    )


@pytest.mark.parametrize("noise", [1, 1e-8])
def test_a_large_table_is_as_accurate_on_the_fast_summaries(noise):
    draw = np.random.default_rng(1)
    x, fold = draw.normal(size=(60_000, 190)), np.arange(60_000) % 2
    y = x.sum(axis=1) + noise * draw.normal(size=len(x))
    table = {f"x{j}": x[:, j] for j in range(190)} | {"y": y, "fold": fold}
    expected = rmse(cross_val_predict(LinearRegression(), x, y, cv=PredefinedSplit(fold)), y)
    assert_allclose(lw.select(table, "y ~ .", folds=BY_COLUMN).best.cv_loss, expected, rtol=1e-6)


def test_a_multinomial_path_and_its_held_out_scores():
    found = lw.select(TABLE, "label ~ a + b + c", ridge=[0.5, 20], folds=BY_COLUMN)
    x, labels, held = np.asarray(X), TABLE.label.to_numpy(), np.empty((2, len(X), 3))
    for train, test in FOLDS.split():
        z = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
        for k, ridge in enumerate((0.5, 20)):
            held[k, test] = class_probabilities(
                z[test], logistic_ridge(z[train], labels[train], ridge)
            )
    losses = [log_loss(TABLE.label, p) for p in held]
    assert_allclose(found.candidates["cv_loss"], losses, rtol=1e-7)
    accuracy = accuracy_score(
        TABLE.label, np.array(list("pqr"))[held[np.argmin(losses)].argmax(axis=1)]
    )
    assert found.to_dict()["selection"]["scores"]["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize(
    "arguments",
    [
        {"k": 1},
        {"k": "many"},
        {"validation": 1.5},
        {"fold_column": "a", "time": "t"},
        {"k": 3, "fold_column": "fold"},
    ],
)
def test_contradictory_plans_are_refused(arguments):
    with pytest.raises(lw.OptionError):
        lw.Folds(**arguments)


@pytest.mark.parametrize("folds", [5, "loo"])
def test_the_error_of_a_weighted_loss_matches_its_spread_over_tables(folds):
    x, found = np.geomspace(1, 500, 80), []
    for seed in range(40):
        y = x + x * np.random.default_rng(seed).normal(0, 0.05, len(x))
        best = lw.select({"x": x, "y": y, "w": x**-2}, "y ~ x", weights="w", folds=folds).best
        found.append((best.cv_loss, best.cv_se))
    losses, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(losses.std(), rel=0.35)


def test_notes_on_a_bad_test_score_and_on_grouped_rows():
    def codes(**options):
        return {note.code for note in lw.select(TABLE, "y ~ a + b", **options).notes}

    assert "test-worse" in codes(test=TABLE.assign(y=TABLE.y + 3))
    assert not {"test-worse", "grouped-rows"} & codes(test=TABLE)
    assert "grouped-rows" in codes(folds=lw.Folds(4, group="fold"))
    assert "grouped-rows" not in codes(folds=lw.Folds(4, group="fold"), cluster="fold")
