"""How often default 95% intervals hold the truth, on simulated tables with and without a fault.

    python benchmarks/intervals.py [REPEATS] [WORD ...]

The words choose scenarios by name. A width is the mean over that of classical intervals.
"""

import sys
import warnings
from dataclasses import dataclass, field

import numpy as np

import leastwise as lw

SIZES = (20, 100, 1_000)
SLOPE = 0.5  # of x, the coefficient that is judged


@dataclass(frozen=True)
class Scenario:
    """`table` takes the number of rows, a generator, and whether to put the fault in."""

    fault: str
    table: object
    formula: str = "y ~ x + z"
    options: dict = field(default_factory=dict)


def inputs(n, rng):
    return {"x": rng.normal(size=n), "z": rng.normal(size=n)}


def linear(rows, errors):
    return rows | {"y": SLOPE * rows["x"] + rows["z"] + errors}


def autoregression(shape, rho, rng):
    """Along the last axis, with the variance 1."""
    values = rng.normal(size=shape)
    for t in range(1, values.shape[-1]):
        values[..., t] = rho * values[..., t - 1] + np.sqrt(1 - rho**2) * values[..., t]
    return values


def spread(draw_x, size, draw_noise=lambda n, rng: rng.normal(size=n)):
    def table(n, rng, faulty):
        rows = inputs(n, rng) | {"x": draw_x(n, rng)}
        return linear(rows, draw_noise(n, rng) * (size(rows["x"]) if faulty else 1))

    return table


def normal(n, rng):
    return rng.normal(size=n)


def wrong_weights(n, rng, faulty):
    rows = inputs(n, rng) | {"w": rng.lognormal(size=n)}
    return linear(rows, rng.normal(size=n) / (1 if faulty else np.sqrt(rows["w"])))


def counts(excess):
    def table(n, rng, faulty):
        rows = inputs(n, rng)
        mean = np.exp(1.5 + SLOPE * rows["x"] + 0.2 * rows["z"])
        shape = excess(mean)
        return rows | {"y": rng.poisson(mean * rng.gamma(shape, 1 / shape, n) if faulty else mean)}

    return table


def shares(n, rng, faulty):
    rows = inputs(n, rng) | {"trials": rng.integers(10, 60, n)}
    chance = 1 / (1 + np.exp(1 - SLOPE * rows["x"] - 0.2 * rows["z"]))
    chance = rng.beta(10 * chance, 10 * (1 - chance)) if faulty else chance
    return rows | {"y": rng.binomial(rows["trials"], chance) / rows["trials"]}


def amounts(n, rng, faulty):
    rows = inputs(n, rng)
    shape = 8 / (0.2 + rows["x"] ** 2) if faulty else 8
    return rows | {"y": np.exp(SLOPE * rows["x"]) * rng.gamma(shape, 1 / shape, n)}


def series(rho, noise=0.0, trend=False):
    def table(n, rng, faulty):
        x = np.arange(n) / n if trend else autoregression(n, 0.8, rng)
        rows = inputs(n, rng) | {"x": x, "t": np.arange(n)}
        return linear(rows, autoregression(n, rho * faulty, rng) + noise * rng.normal(size=n))

    return table


def shared_days(n, rng, faulty):
    """Four rows a day, in no order."""
    day = rng.permutation(n) // 4
    rows = inputs(n, rng) | {"x": rng.normal(size=n // 4)[day], "t": day}
    return linear(rows, rng.normal(size=n) + faulty * rng.normal(size=n // 4)[day])


def panel(n, rng, faulty):
    """Ten periods for each firm."""
    shape = (n // 10, 10)
    firm, year = np.indices(shape).reshape(2, -1)
    rows = inputs(n, rng) | {"x": autoregression(shape, 0.8, rng).ravel(), "firm": firm, "t": year}
    return linear(rows, autoregression(shape, 0.8 * faulty, rng).ravel() + np.sin(firm))


def panel_spread(n, rng, faulty):
    rows = inputs(n, rng) | {"firm": np.arange(n) // 4}
    return linear(rows, rng.normal(size=n) * (np.abs(rows["x"]) if faulty else 1))


def treated_clusters(n, rng, faulty):
    """Three of up to 50 clusters are treated. The twin treats half of up to 200."""
    count = min(n // 2, 50 if faulty else 200)
    g = np.arange(n) % count
    rows = inputs(n, rng) | {"x": 1.0 * (g < (3 if faulty else count // 2)), "g": g}
    return linear(rows, rng.normal(size=n) + faulty * rng.normal(size=count)[g])


def unequal_clusters(n, rng, faulty):
    """Ten clusters, each 1.4 times the last. The twin has clusters of two rows."""
    sizes = 1.4 ** np.arange(10)
    g = np.r_[:10, rng.choice(10, n - 10, p=sizes / sizes.sum())] if faulty else np.arange(n) // 2
    rows = inputs(n, rng) | {"g": g}
    rows["x"] += rng.normal(size=n)[g]
    return linear(rows, rng.normal(size=n) + faulty * rng.normal(size=n)[g])


TIMED, CLUSTERED = {"time": "t"}, {"cluster": "g"}
SCENARIOS = [
    Scenario("spread grows with x", spread(normal, lambda x: np.exp(x / 2))),
    Scenario("spread grows at both ends", spread(normal, np.abs)),
    Scenario("spread, skewed x", spread(lambda n, rng: rng.exponential(size=n), lambda x: x + 0.2)),
    Scenario(
        "spread, a small noisy group",
        spread(lambda n, rng: 1.0 * (np.arange(n) % 7 == 0), lambda x: 1 + 2 * x),
    ),
    Scenario(
        "spread, heavy tails",
        spread(normal, lambda x: np.exp(x / 2), lambda n, r: r.standard_t(4, n)),
    ),
    Scenario("spread, wrong weights", wrong_weights, options={"weights": "w"}),
    Scenario("spread, absorbed effects", panel_spread, "y ~ x + z | firm"),
    Scenario("spread, gamma", amounts, options={"family": "gamma"}),
    Scenario("overdispersed counts", counts(lambda mean: 2.0), options={"family": "poisson"}),
    Scenario("overdispersed mildly", counts(lambda mean: 2 * mean), options={"family": "poisson"}),
    Scenario("overdispersed shares", shares, options={"family": "binomial", "weights": "trials"}),
    Scenario("series, AR(0.7)", series(0.7), options=TIMED),
    Scenario("series, AR(0.3)", series(0.3), options=TIMED),
    Scenario("series, trend with AR(0.7)", series(0.7, trend=True), options=TIMED),
    Scenario("series, AR(0.9) and noise", series(0.9, noise=1.0), options=TIMED),
    Scenario("series, shocks by day", shared_days, options=TIMED),
    Scenario("series, panel with AR(0.8)", panel, "y ~ x + z | firm", TIMED),
    Scenario("clusters, three treated", treated_clusters, options=CLUSTERED),
    Scenario("clusters, ten unequal", unequal_clusters, options=CLUSTERED),
]


def interval(document):
    (found,) = (row for row in document["coefficients"] if row["term"] == "x")
    return found["lower"], found["upper"]


def measure(scenario, faulty, n_rows, repeats):
    """The coverage of default and classical intervals, their relative width, and the share of
    fits whose errors are not classical, and are withheld. Coverage is of the intervals given.
    """
    rng, ends, switched = np.random.default_rng([n_rows, faulty]), [], 0
    plain = {key: value for key, value in scenario.options.items() if key != "cluster"}
    for _ in range(repeats):
        rows = scenario.table(n_rows, rng, faulty)
        model = usual = lw.fit(rows, scenario.formula, threads=1, **scenario.options).to_dict()
        if model["se"] != "classical":
            switched += 1
            usual = lw.fit(rows, scenario.formula, se="classical", threads=1, **plain).to_dict()
        ends.append([interval(model), interval(usual)])
    lower, upper = np.array(ends, float).T
    given = np.isfinite(lower[0])
    covered, widths = (lower < SLOPE) & (upper > SLOPE), (upper - lower)[:, given]
    width = np.mean(widths[0]) / np.mean(widths[1])
    return covered[0, given].mean(), covered[1].mean(), width, switched / repeats, 1 - given.mean()


def run(repeats=200, *words):
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    print("| Scenario | Rows | Default | Classical | Width | Not classical | Withheld |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for scenario in SCENARIOS:
        if words and not any(word in scenario.fault for word in words):
            continue
        for faulty in (True, False):
            name = scenario.fault if faulty else f"sound twin of {scenario.fault}"
            for n_rows in SIZES:
                figures = measure(scenario, faulty, n_rows, int(repeats))
                cells = "{:.1%} | {:.1%} | {:.2f} | {:.0%} | {:.0%}".format(*figures)
                print(f"| {name} | {n_rows:,} | {cells} |", flush=True)
    print()


if __name__ == "__main__":
    run(*sys.argv[1:])
