"""How often 95% intervals cover an instrumented effect, on simulated rows.

    python benchmarks/weak_instruments.py [RUNS]

The input's and the response's noise have the correlation 0.9. "F" is the instruments' expected
strength. A withheld or an empty interval counts as a miss.
"""

import sys
import warnings

import numpy as np
from measure import table

import leastwise as lw

N_ROWS, N_CLUSTERS = 200, 20
# F, instruments, and the kind of noise.
CASES = [
    (1, 1, "even"),
    (4, 1, "even"),
    (12, 1, "even"),
    (100, 1, "even"),
    (500, 1, "even"),
    (4, 5, "even"),
    (4, 1, "uneven"),
    (4, 1, "clustered"),
]


def simulate(rng, strength, count, noise):
    """Rows in which d has the effect 1."""
    groups = np.arange(N_ROWS) % N_CLUSTERS
    x, v, e, *z = rng.normal(size=(3 + count, N_ROWS))
    if noise == "clustered":
        v, e, *z = ((each + rng.normal(size=N_CLUSTERS)[groups]) / 2**0.5 for each in (v, e, *z))
    u = 0.9 * v + 0.19**0.5 * e
    if noise == "uneven":
        u *= 0.4 + 0.6 * np.abs(z[0])
    d = np.sum(z, axis=0) * ((strength - 1) / N_ROWS) ** 0.5 + x + v
    return {"y": d + x + u, "x": x, "d": d, "g": groups} | {f"z{j}": own for j, own in enumerate(z)}


def coverage(runs, strength, count, noise):
    rng, hits = np.random.default_rng([strength, count]), 0
    formula = f"y ~ x | d ~ {' + '.join(f'z{j}' for j in range(count))}"
    cluster = "g" if noise == "clustered" else None
    for _ in range(runs):
        model = lw.fit(simulate(rng, strength, count, noise), formula, cluster=cluster)
        row = model.coefficients.row(-1, named=True)
        hits += row["lower"] is not None and row["lower"] <= 1 <= row["upper"]
    return hits / runs


def main(runs):
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    header = ["F", "Instruments", "Noise", "95% intervals cover"]
    table(header, ([*map(str, case), f"{coverage(runs, *case):.1%}"] for case in CASES))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000)
