"""On simulated truths: how often verdicts and notes are right, and ridge intervals cover."""

import numpy as np
from doubts import CORRECT, FAULTS, note_rates
from measure import table

import leastwise as lw

SEEDS = range(200)


def curve(n_rows, truth, noise):
    def draw(rng):
        x = rng.random(n_rows)
        return {"x": x, "y": truth(x) + rng.normal(0, noise, n_rows)}

    return draw


def plane(n_rows, n_columns, extra=0.0, classes=False):
    def draw(rng):
        X = rng.normal(size=(n_columns, n_rows))
        y = X[0] + extra * X[0] * X[1] + rng.logistic(size=n_rows)
        return {f"x{j}": x for j, x in enumerate(X)} | {"y": y > 0 if classes else y}

    return draw


def sine(x):
    return np.sin(2 * np.pi * x)


VERDICTS = {
    "a line through a sine, 50 rows": (curve(50, sine, 0.3), "y ~ x", "high-bias"),
    "a line through a sine, 1,000 rows": (curve(1_000, sine, 0.3), "y ~ x", "high-bias"),
    "a missed interaction, 500 rows": (plane(500, 3, 1.5), "y ~ .", "high-bias"),
    "the same, two classes": (plane(500, 3, 2.5, True), "y ~ .", "high-bias"),
    "degree 9 on 16 rows": (curve(16, sine, 0.3), "y ~ poly(x, 9)", "high-variance"),
    "25 columns on 60 rows": (plane(60, 25), "y ~ .", "high-variance"),
    "20 columns on 100 rows, two classes": (plane(100, 20, 0, True), "y ~ .", "high-variance"),
    "a true line, 30 rows": (curve(30, lambda x: x, 0.3), "y ~ x", "balanced"),
    "a true line under heavy noise, 1,000 rows": (
        curve(1_000, lambda x: x, 3),
        "y ~ x",
        "balanced",
    ),
    "degrees 1 to 12 on a sine, 200 rows": (
        curve(200, sine, 0.3),
        "y ~ poly(x, 1..12)",
        "balanced",
    ),
    "a true logistic model, 500 rows": (plane(500, 3, 0, True), "y ~ .", "balanced"),
}


def share_right(draw, formula, verdict):
    found = []
    for seed in SEEDS:
        try:
            found.append(lw.select(draw(np.random.default_rng(seed)), formula).diagnosis.verdict)
        except lw.FitError:
            found.append("separated")
    return f"{found.count(verdict) / len(found):.0%}"


def band_coverage(interval):
    hits = []
    for seed in SEEDS:
        rng, draw = np.random.default_rng(seed), curve(100, sine, 0.3)
        model, new = lw.select(draw(rng), "y ~ spline(x, 15)", ridge="auto").model, draw(rng)
        band = model.predict(new, interval=interval)
        target = new["y"] if interval == "prediction" else sine(new["x"])
        hits.append((band["lower"].to_numpy() < target) & (target < band["upper"].to_numpy()))
    return np.mean(hits)


def note_tables():
    sizes = (30, 100, 1_000)
    header = [f"{size:,} rows" for size in sizes]

    def rates(fit, code):
        return [f"{note_rates(fit, size, 2 * len(SEEDS))[code]:.1%}" for size in sizes]

    rows = ((name, *rates(fit, "any")) for name, fit in CORRECT.items())
    table(["Any warning from `fit`, on a correct model", *header], rows)
    rows = ((name, f"`{code}`", *rates(fit, code)) for name, (fit, code) in FAULTS.items())
    table(["Fault", "Note", *header], rows)


def run():
    note_tables()
    rows = ((name, case[2], share_right(*case)) for name, case in VERDICTS.items())
    table(["Truth", "Right verdict", "Given"], rows)
    shares = {
        "a spline's confidence band, λ by validation": band_coverage("confidence"),
        "its prediction band": band_coverage("prediction"),
    }
    table(["95% intervals under ridge", "Coverage"], ((k, f"{v:.1%}") for k, v in shares.items()))
