"""What the search finds and says, on simulated tables whose truth is known."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import codes

import leastwise as lw
from leastwise.runners.threads import Threads


def sine(n, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return {"x": x, "y": np.sin(2 * np.pi * x) + rng.normal(0, noise, n)}


def test_candidates_come_in_the_order_given():
    found = lw.select(
        sine(50), ["y ~ rbf(x, [3, 5], width=0.2)", "y ~ poly(x, 0..1)"], ridge=[1, 0]
    )
    formulas = ["rbf(x, 3, width=0.2)", "rbf(x, 5, width=0.2)", "poly(x, 0)", "poly(x, 1)"]
    assert found.candidates["formula", "ridge"].rows() == [
        (f"y ~ {f}", s) for f in formulas for s in (1, 0)
    ]


def test_the_winner_is_the_fit_of_its_formula():
    found = lw.select(sine(200), "y ~ auto(x)")
    again = lw.fit(sine(200), found.best.formula, ridge=found.best.ridge)
    assert_allclose(found.model.coef, again.coef, rtol=1e-9)


def test_the_one_standard_error_rule_takes_a_simpler_model():
    found = lw.select(sine(300), "y ~ poly(x, 1..10)", rule="one-se")
    table = found.candidates
    best = table.sort("cv_loss").row(0, named=True)
    within = table.filter(table["cv_loss"] <= best["cv_loss"] + best["cv_se"])
    assert found.best.formula == within["formula"][0] != best["formula"]


def test_of_exact_fits_the_simplest_wins():
    x = np.linspace(0, 1, 40)
    assert lw.select({"x": x, "y": 1 + x**2}, "y ~ poly(x, 1..6)").best.formula == "y ~ poly(x, 2)"


@pytest.mark.parametrize("classes", [False, True])
def test_auto_finds_curves_and_leaves_noise_out(classes):
    rng = np.random.default_rng(1)
    table = {name: rng.uniform(-2, 2, 1_500) for name in ("curved", "straight", "n1", "n2", "n3")}
    table |= {
        "g": rng.choice(["a", "b"], 1_500),
        "id": [f"r{i}" for i in range(1_500)],
        "one": np.ones(1_500),
    }
    y = (
        2 * np.sin(3 * table["curved"])
        + table["straight"]
        + (table["g"] == "b")
        + rng.logistic(size=1_500)
    )
    found = lw.select(table | {"y": y > 0 if classes else y}, "y ~ auto(.)")
    assert re.search(r"(spline|smooth\(rank)\(curved", found.best.formula)
    ranked = found.to_dict()["selection"]["importance"]
    assert [entry["inputs"] for entry in ranked[:3]] == [["curved"], ["straight"], ["g"]]
    assert sum(entry["share"] for entry in ranked[3:]) < 0.01


def test_auto_within_an_interaction():
    table = sine(600, noise=0.1) | {
        "g": np.resize(["up", "down"], 600),
        "z": np.linspace(0, 1, 600) % 0.1,
    }
    table["y"] = np.where(table["g"] == "up", 1, -1) * table["y"]
    assert lw.select(table, "y ~ auto(x) * g + auto(z)").nested_loss < 0.115


def test_the_passes_do_not_grow_with_the_candidates(monkeypatch):
    passes, reduce = [], Threads.reduce
    monkeypatch.setattr(Threads, "reduce", lambda *given: passes.append(1) or reduce(*given))
    counts = []
    for formula, ridge in [("y ~ poly(x, 3..4)", 0), ("y ~ poly(x, 1..12)", "auto")]:
        lw.select(sine(500), formula, ridge=ridge)
        counts.append(len(passes) - sum(counts))
    assert counts[0] == counts[1] < 10


@pytest.mark.parametrize(
    ("n", "formula", "verdict"),
    [
        (50, "y ~ x", "high-bias"),
        (300, "y ~ x", "high-bias"),
        (20, "y ~ poly(x, 9)", "high-variance"),
        (300, "y ~ poly(x, 5)", "balanced"),
    ],
)
def test_the_verdict_is_nearly_always_right(n, formula, verdict):
    verdicts = [lw.select(sine(n, seed), formula).diagnosis.verdict for seed in range(20)]
    assert verdicts.count(verdict) >= 19


def test_a_missed_interaction_is_bias():
    a, b, noise = np.random.default_rng(2).normal(size=(3, 400))
    diagnosis = lw.select({"a": a, "b": b, "y": a + a * b + noise}, "y ~ a + b").diagnosis
    assert (diagnosis.verdict, "a * b" in diagnosis.advice) == ("high-bias", True)


def test_the_learning_curve_closes_on_the_noise():
    curve = lw.select(sine(5_000), "y ~ poly(x, 7)").learning_curve
    assert curve["rows"].is_sorted()
    assert curve["rows"][-1] == 4_000
    assert curve["train_loss"][0] < 0.3 < curve["cv_loss"][0]
    assert_allclose(curve.row(-1)[1:], 0.3, rtol=0.03)


def test_notes_on_the_search():
    assert "edge-of-range" in codes(lw.select(sine(500), "y ~ poly(x, 1..3)"))
    assert codes(lw.select(sine(500), "y ~ poly(x, 1..12)")) == ["post-selection"]
    few = lw.select(sine(10), "y ~ poly(x, [2, 9])")
    assert ("candidate-failed" in codes(few), few.candidates["cv_loss"][1]) == (True, None)


def test_notes_on_leaks():
    table = sine(200) | {"PatientID": np.arange(200) // 10, "paid": np.arange(200) // 10}
    table["in_feet"] = table["y"] * 3.28 + np.random.default_rng(3).normal(0, 0.01, 200)
    notes = {note.code: note.columns for note in lw.select(table, "y ~ x + in_feet").notes}
    assert notes == {"repeated-id": ("PatientID",), "target-leak": ("in_feet",)}
    grouped = lw.select(table, "y ~ x", folds=lw.Folds(group="PatientID"))
    assert codes(grouped) == ["grouped-rows"]
    assert np.isnan(grouped.model.std_errors).all()


def test_a_candidate_that_separates_is_passed_over():
    x = np.linspace(-1, 1, 60)
    table = {"x": x, "y": (x > 0) ^ (np.arange(60) == 40)}
    found = lw.select(table, "y ~ x", ridge=[0, 1])
    assert (found.best.ridge, "candidate-failed" in codes(found)) == (1, True)
    with pytest.raises(lw.FitError, match="ridge="):
        lw.select(table, "y ~ x")


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (["y ~ x", "abs(y) ~ x"], {}, "different left sides"),
        ("y ~ poly(x, 1..1000000000)", {}, "limit"),
        ("y ~ x", {"folds": 50}, "50 folds"),
        ("y ~ spline(x, knots=[7])", {}, "knots"),
    ],
)
def test_what_cannot_be_searched(formulas, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.select(sine(20), formulas, **options)
