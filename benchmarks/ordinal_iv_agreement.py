"""Compares ordered classes and instruments with R's ordinal and AER, on the tables of R.

    python benchmarks/ordinal_iv_agreement.py

It prints each example's fewest agreeing digits, and fails below five.
"""

import math
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import leastwise as lw

LEAST_DIGITS = 5
SATISFACTION = 'factor(Sat, levels=["Low", "Medium", "High"])'
POVERTY = 'factor(poverty, levels=["Too Little", "About Right", "Too Much"])'
JOB = 'factor(job, levels=["custodial", "admin", "manage"])'
HOUSING = 'factor(Infl, ref="Low") {} factor(Cont, ref="Low") + factor(Type, ref="Tower")'
COUNTED = {"weights": "Freq", "weight_kind": "frequency"}
ORDERED = {
    "wine-cloglog": ("rating ~ temp + contact", {"link": "cloglog"}),
    "wine-judges": ("rating ~ temp * contact + factor(judge)", {"link": "probit"}),
    "soup": ('SURENESS ~ factor(PRODID) + factor(DAY) + factor(GENDER, ref="Male")', {}),
    "housing": (f"{SATISFACTION} ~ {HOUSING.format('+')}", COUNTED),
    "housing-cloglog": (f"{SATISFACTION} ~ {HOUSING.format('*')}", COUNTED | {"link": "cloglog"}),
    "poverty": (f"{POVERTY} ~ religion + degree + country * age", {}),
    "jobs": (f'{JOB} ~ education + minority + factor(gender, ref="male")', {}),
    "economy": ("economy ~ age + Blair + Europe + gender", {"link": "probit"}),
    "economy-offset": ("economy ~ age + offset(Blair / 2)", {}),
    "kids": ('kids ~ education + age + I(age^2 / 100) + factor(ethnicity, ref="other")', {}),
}
EARNINGS = "log(wage) ~ experience + I(experience^2) | education ~ meducation + feducation"
DEMAND = "log(packs) ~ factor(year) | log(price) ~ tax + taxs"
INSTRUMENTED = {
    "mroz": (EARNINGS, {}),
    "mroz-hc1": (EARNINGS, {"se": "hc1"}),
    "mroz-hours": (
        "hours ~ education + age + youngkids | log(wage) ~ experience + I(experience^2)",
        {},
    ),
    "college": (
        'log(wage) ~ urban + factor(gender, ref="male") + factor(ethnicity, ref="other") + unemp'
        " | education ~ distance",
        {},
    ),
    "klein": (
        "consumption ~ lprofits | cprofits + wage"
        " ~ capital + lgnp + time + gexpenditure + taxes + gwage",
        {},
    ),
    "fertility": ("work ~ age + afam | morekids ~ gender1 * gender2", {"se": "hc1"}),
    "cigarettes-weights": (DEMAND, {"weights": "population"}),
    "cigarettes-clusters": (DEMAND, {"se": "hc1", "cluster": "state"}),
    "cigarettes-absorbed": ("log(packs) ~ 1 | state + year | log(price) ~ tax + taxs", {}),
    "macro-hac": ("consumption ~ 1 | gdp ~ government + invest", {"se": "hac", "lags": 4}),
}


def examples(folder):
    """Each one's name and model."""
    for name, (formula, options) in ORDERED.items():
        yield name, lw.fit(folder / f"{name}.csv", formula, family="ordinal", **options)
    for name, (formula, options) in INSTRUMENTED.items():
        yield name, lw.fit(folder / f"{name}.csv", formula, **{"se": "classical"} | options)
    yield "mroz-weak", lw.fit(folder / "mroz-weak.csv", EARNINGS, se="hc1")


def figures_of(model, table):
    """Under the names that the R script gives them."""
    found = dict(model.statistics[0])
    for row in model.coefficients.iter_rows(named=True):
        term = re.sub(r"[][ ]", "", row["term"].replace("[true]", "yes"))
        found |= {f"estimate{term}": row["estimate"], f"error{term}": row["std_error"]}
        found |= {f"{end}{term}": row[end] for end in ("lower", "upper")}
    if model.classes:
        first = model.predict(table, interval="confidence").row(0, named=True)
        found |= {key: first[f"{key}_{model.classes[1]}"] for key in ("p", "lower", "upper")}
    return found


def main():
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    with tempfile.TemporaryDirectory() as name:
        folder, worst = Path(name), math.inf
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        for example, model in examples(folder):
            ours, digits = figures_of(model, folder / f"{example}.csv"), {}
            for line in (folder / f"{example}.figures").read_text().splitlines():
                key, value = line.replace(" ", "").split("\t")
                # R lists the absorbed effects and their intercept.
                if not ("absorbed" in example and re.search("state|year|Intercept", key)):
                    digits[key] = -math.log10(abs(ours[key] / float(value) - 1) + 1e-16)
            key = min(digits, key=digits.get)
            print(f"{example:20} {len(digits):3} figures, {digits[key]:4.1f} digits ({key})")
            worst = min(worst, digits[key])
    sys.exit(worst < LEAST_DIGITS)


if __name__ == "__main__":
    main()
