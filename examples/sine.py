"""Underfitting, overfitting and their cures, on simulated points around a sine."""

import warnings

import numpy as np
from matplotlib.figure import Figure

import leastwise as lw

# Degree 9 through ten points draws warnings, which are the point here.
warnings.simplefilter("ignore", lw.LeastwiseWarning)
rng = np.random.default_rng(3)


def noisy_sine(n_rows):
    x = np.linspace(0, 1, n_rows)
    return {"x": x, "y": np.sin(2 * np.pi * x) + rng.normal(0, 0.3, n_rows)}


few, many, fresh = noisy_sine(10), noisy_sine(100), noisy_sine(1_000)
cases = {f"degree {degree}": (few, degree, 0) for degree in (0, 1, 3, 9)}
cases |= {"degree 9, 100 rows": (many, 9, 0), "degree 9, ridge 0.3": (few, 9, 0.3)}

figure = Figure(figsize=(10, 5.5), layout="constrained")
panels = figure.subplots(2, 3, sharex=True, sharey=True).flat
for panel, (title, (table, degree, ridge)) in zip(panels, cases.items(), strict=True):
    model = lw.fit(table, f"y ~ poly(x, {degree})", ridge=ridge)
    errors = f"RMSE {model.score(table)['rmse']:.2f}, on new rows {model.score(fresh)['rmse']:.2f}"
    print(f"{title:20} {errors}")
    panel.plot(fresh["x"], np.sin(2 * np.pi * fresh["x"]), color="0.6", linestyle="--")
    panel.plot(table["x"], table["y"], ".", color="#0072b2")
    panel.plot(fresh["x"], model.predict(fresh)["prediction"], color="#d55e00")
    panel.set(title=f"{title}\n{errors}", ylim=(-2, 2))
figure.savefig("sine.png")
