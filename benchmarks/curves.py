"""Curves: agreement with R's nls and confint on R's own tables, and the coverage of intervals."""

import io
import shutil
import subprocess

import numpy as np
import polars as pl
from measure import table
from scipy.stats import t as student

import leastwise as lw

# A table in R, a formula, starts that suit R, and any weights. Ours all start from 1.
CASES = [
    ('subset(Puromycin, state == "treated")', "rate ~ V * conc / (K + conc)", "V=200,K=0.1", None),
    ("transform(Puromycin, w = 1 / rate)", "rate ~ V * conc / (K + conc)", "V=200,K=0.1", "w"),
    (
        "Puromycin",
        'rate ~ (V + d * (state == "treated")) * conc / (K + conc)',
        "V=160,d=40,K=0.05",
        None,
    ),
    ("BOD", "demand ~ A * (1 - exp(-exp(r) * Time))", "A=20,r=-0.6", None),
    ("DNase[1:16, ]", "density ~ A / (1 + exp((m - log(conc)) / s))", "A=2,m=1,s=1", None),
    ("Loblolly", "height ~ A + (B - A) * exp(-exp(r) * age)", "A=100,B=-9,r=-3", None),
    ("Orange", "circumference ~ A / (1 + exp((m - age) / s))", "A=190,m=700,s=350", None),
    ("MASS::wtloss", "Weight ~ a + b * 2^(-Days / h)", "a=90,b=95,h=120", None),
    ("Indometh[1:11, ]", "conc ~ a * exp(-b * time) + c", "a=2,b=1.5,c=0.1", None),
    ("trees", "Volume ~ a * Girth^b * Height^c", "a=0.001,b=2,c=1", None),
    ("cars", "dist ~ a * speed^b", "a=0.5,b=1.5", None),
    ("ChickWeight[1:12, ]", "weight ~ a * exp(b * Time)", "a=40,b=0.1", None),
]
IN_R = """
d <- {0}
m <- nls({1}, d, list({2}), weights = {3},
         control = nls.control(tol = 1e-7, maxiter = 200, nDcentral = TRUE))
ends <- MASS:::confint.profile.nls(profile(m, delta.t = 0.25, alphamax = 0.02))
write.csv(d, row.names = FALSE); cat("--\\n")
write.csv(cbind(coef(summary(m))[, 1:2], ends), row.names = FALSE); cat("--\\n")
"""
DOSES = np.repeat([0.25, 0.5, 1, 2, 4], 2)
# A formula, its true values and means, the noise's SD in each row, and options.
SIMULATED = {
    "michaelis, doses up to half": ("michaelis(x)", [1, 4], DOSES / (4 + DOSES), 0.03, {}),
    "exponential, half decayed": ("exponential(x)", [1, 0, 0.3], np.exp(-0.3 * DOSES), 0.04, {}),
    "michaelis, unequal spread, HC2": (
        "michaelis(x)",
        [1, 2],
        np.tile(DOSES / (2 + DOSES), 3),
        np.tile(0.15 * DOSES / (2 + DOSES), 3),
        {"se": "hc2"},
    ),
}
REPEATS = 300


def agreement():
    script = "".join(IN_R.format(*case[:3], case[3] or "NULL") for case in CASES)
    output = subprocess.run(["Rscript", "-"], input=script, text=True, capture_output=True)
    parts = [
        pl.read_csv(io.StringIO(p), null_values="NA") for p in output.stdout.split("--\n")[:-1]
    ]
    for case, data, theirs in zip(CASES, parts[::2], parts[1::2], strict=True):
        name, formula, starts, weights = case
        ones = {pair.split("=")[0]: 1 for pair in starts.split(",")}
        model = lw.fit(data, formula, parameters=ones, weights=weights, se="classical")
        ours = model.coefficients.select("estimate", "std_error", "lower", "upper").to_numpy()
        theirs = theirs.to_numpy()
        off = np.abs(ours - theirs) / theirs[:, 1:2]
        gaps = [f"{part.max():.0e}" for part in (off[:, 0], off[:, 1], off[:, 2:])]
        yield f"`{name}`", f"`{formula}`", *gaps


def coverage():
    for name, (curve, truth, means, noise, options) in SIMULATED.items():
        rng, held = np.random.default_rng(0), []
        for _ in range(REPEATS):
            data = {"x": np.resize(DOSES, len(means)), "y": rng.normal(means, noise)}
            try:
                found = lw.fit(data, f"y ~ {curve}", **options).coefficients
            except lw.FitError:
                continue
            estimate, error, df, lower, upper = (
                found[key].to_numpy() for key in ("estimate", "std_error", "df", "lower", "upper")
            )
            reach = student.ppf(0.975, df) * error
            held.append(
                [
                    [lower > truth, upper < truth],
                    [estimate - reach > truth, estimate + reach < truth],
                ]
            )
        misses = np.mean(held, axis=(0, 3))
        yield name, str(len(held)), *(f"{low:.1%} / {high:.1%}" for low, high in misses)


def run():
    if shutil.which("Rscript"):
        gaps = ["Estimates", "Errors", "Ends of intervals"]
        print("The largest gap from R, in standard errors:\n")
        table(["Table", "Formula", *gaps], agreement())
    print("How often a 95% interval lies wholly above / below the truth; 2.5% each is right:\n")
    table(["Simulation", f"Fits of {REPEATS}", "Profile", "Symmetric"], coverage())
