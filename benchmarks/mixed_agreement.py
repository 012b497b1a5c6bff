"""Mixed models against R's lme4, lmerTest and ordinal, and their coverage with six groups.

python benchmarks/mixed_agreement.py [examples] [coverage]

The examples are the public tables that come with R's lme4, nlme, MASS and ordinal.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from measure import table

import leastwise as lw

WIDEST_GAP = 0.005
# The package, the table, the formula, and any family and link.
EXAMPLES = [
    ("lme4", "Dyestuff", "Yield ~ 1 + (1 | Batch)"),
    ("lme4", "Dyestuff2", "Yield ~ 1 + (1 | Batch)"),
    ("lme4", "Pastes", "strength ~ 1 + (1 | batch/cask)"),
    ("lme4", "Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    ("lme4", "cake", "angle ~ recipe * temp + (1 | recipe:replicate)"),
    ("nlme", "Orthodont", "distance ~ age * Sex + (age | Subject)"),
    ("nlme", "Machines", "score ~ Machine + (0 + Machine | Worker)"),
    ("nlme", "ergoStool", "effort ~ Type + (1 | Subject)"),
    ("nlme", "Pixel", "pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side)"),
    ("nlme", "Oxboys", "height ~ age + I(age^2) + (age + I(age^2) | Subject)"),
    ("nlme", "BodyWeight", "weight ~ Time * Diet + (Time || Rat)"),
    ("nlme", "RatPupWeight", "weight ~ Treatment + sex + Lsize + (1 | Litter)"),
    ("nlme", "MathAchieve", "MathAch ~ SES + MEANSES + (SES | School)"),
    ("nlme", "Oats", "yield ~ nitro + (nitro | Block) + (1 | Block:Variety)"),
    ("nlme", "IGF", "conc ~ age + (age | Lot)"),
    ("nlme", "Oxide", "Thickness ~ Source + (1 | Lot/Wafer)"),
    ("datasets", "ChickWeight", "weight ~ Time + Diet + (Time | Chick)"),
    ("MASS", "petrol", "Y ~ SG + VP + V10 + EP + (1 | No)"),
    ("MASS", "epil", "y ~ lbase + trt + V4 + (1 | subject)", "poisson"),
    ("MASS", "epil", "y ~ lbase + trt + period + (period | subject)", "poisson"),
    ("MASS", "epil", "y ~ lbase + trt + V4 + (1 | subject)", "negative-binomial"),
    ("lme4", "grouseticks", "TICKS ~ YEAR + (1 | LOCATION) + (1 | BROOD) + (1 | INDEX)", "poisson"),
    ("lme4", "VerbAgg", "r2 ~ Gender + btype + (1 | id) + (1 | item)", "binomial"),
    ("lme4", "VerbAgg", "r2 ~ Gender + situ + (1 | item)", "binomial", "probit"),
    ("ordinal", "wine", "rating ~ temp + contact + (1 | judge)", "ordinal"),
]

# The optimisers' tolerances are tightened, so that differences are not theirs.
SCRIPT = """
suppressMessages({library(lmerTest); library(jsonlite)})
folder <- commandArgs(TRUE)
examples <- fromJSON(file.path(folder, "examples.json"), simplifyVector = FALSE)
tight <- list(rhoend = 1e-10)
results <- lapply(seq_along(examples), function(i) {
  e <- c(examples[[i]], NA, NA)
  d <- as.data.frame(get(data(list = e[[2]], package = e[[1]])))
  f <- as.formula(e[[3]])
  d <- d[all.vars(f)]
  for (j in which(sapply(d, is.factor))) {
    text <- as.character(d[[j]])
    if (!(j == 1 && identical(e[[4]], "ordinal"))) text <- paste0("L", toupper(text))
    d[[j]] <- factor(text, sort(unique(text), method = "radix"))
  }
  write.csv(d, file.path(folder, paste0(i, ".csv")), row.names = FALSE)
  control <- glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-12)
  # With another link, these make its Hessian by differences noisy.
  if (!is.na(e[[5]])) control <- glmerControl()
  m <- if (is.na(e[[4]])) lmer(f, d, control = lmerControl("bobyqa", optCtrl = tight))
    else if (e[[4]] == "ordinal") ordinal::clmm(f, data = d)
    else if (e[[4]] == "negative-binomial") glmer.nb(f, d, control = control)
    else glmer(f, d, control = control,
               family = if (is.na(e[[5]])) get(e[[4]])() else get(e[[4]])(e[[5]]))
  found <- coef(summary(m))
  list(estimates = I(found[, 1]), errors = I(found[, 2]),
       df = if (is.na(e[[4]])) I(found[, "df"]) else NULL,
       sds = I(unlist(lapply(nlme::VarCorr(m), function(v) sqrt(diag(v))))),
       aic = AIC(if (is.na(e[[4]])) refitML(m, optimizer = "bobyqa") else m))
})
write(toJSON(results, digits = NA, null = "null"), file.path(folder, "results.json"))
"""


def gap(ours, theirs, unit):
    largest = np.max(np.abs(np.subtract(ours, theirs)) / unit)
    if not largest < WIDEST_GAP:
        sys.exit(f"leastwise has {ours}, and R has {theirs}")
    return f"{largest:.0e}"


def compared(path, example, theirs):
    _, name, formula, family, link = (*example, None, None)[:5]
    classical = lw.fit(path, formula, family=family, link=link, se="classical").to_dict()
    default = lw.fit(path, formula, family=family, link=link).to_dict()
    rows, errors = classical["coefficients"], np.array(theirs["errors"])
    sds = sorted(sd for each in classical["smoothing"] for sd in each.get("sds") or [each["sd"]])
    their_sds = np.sort(theirs["sds"])
    return (
        f"{name}: `{formula}`".replace("|", r"\|") + (f", {link or family}" if family else ""),
        gap([row["estimate"] for row in rows], theirs["estimates"], errors),
        gap([row["std_error"] for row in rows], errors, errors),
        gap([row["df"] for row in rows], theirs["df"], theirs["df"]) if theirs["df"] else "",
        gap(sds, their_sds, their_sds + 1e-3 * errors[0]),
        gap(classical["statistics"][0]["aic"], theirs["aic"], 1),
        default["se"],
    )


def examples(folder):
    if not (folder / "results.json").exists():
        (folder / "examples.json").write_text(json.dumps(EXAMPLES))
        (folder / "fit.R").write_text(SCRIPT)
        subprocess.run(["Rscript", folder / "fit.R", folder], check=True)
    results = json.loads((folder / "results.json").read_text())
    header = ["Example", "Estimates, in errors", "Errors", "df", "SDs", "AIC", "Default errors"]
    each = enumerate(zip(EXAMPLES, results, strict=True), 1)
    table(header, (compared(folder / f"{i}.csv", *pair) for i, pair in each))


def simulated(kind, rng):
    """Six groups, three of them treated. Every true coefficient is 0."""
    sizes = [3, 5, 8, 10, 14, 20] if kind == "unequal" else [40 if kind == "binary" else 10] * 6
    g = np.repeat(rng.permutation(6), sizes)
    x, noise = rng.normal(size=(2, len(g)))
    eta = rng.normal(size=6)[g] * {"small": 0.3, "counts": 0.5}.get(kind, 1)
    eta += rng.normal(size=6)[g] * x * 0.7 * (kind == "slopes")
    y = eta + noise
    if kind == "counts":
        y = rng.poisson(np.exp(1 + eta))
    if kind == "binary":
        y = eta + rng.logistic(size=len(g)) > 0
    return pl.DataFrame({"g": g, "treated": g % 2, "x": x, "y": y})


def covered(name, kind, term, count, **options):
    rng, hits = np.random.default_rng(0), []
    formula = f"y ~ treated + x + ({'x' if kind == 'slopes' else 1} | g)"
    for _ in range(count):
        rows = lw.fit(simulated(kind, rng), formula, **options).coefficients
        low, high = rows.filter(pl.col("term") == term).select("lower", "upper").row(0)
        hits.append(low < 0 < high)
    return name, f"{count:,}", f"{np.mean(hits):.1%}"


def coverage(count=500):
    cases = [
        ("A treatment of whole groups, which vary as much as the rows", "equal", "treated", {}),
        ("The same, with groups that vary 0.3 times as much", "small", "treated", {}),
        ("The same, with groups of 3 to 20 rows", "unequal", "treated", {}),
        ("A slope that varies by group", "slopes", "x", {}),
        ("A treatment of whole groups, for counts", "counts", "treated", {"family": "poisson"}),
        ("The same, for two classes", "binary", "treated", {"family": "binomial"}),
    ]
    rows = (covered(name, kind, term, count, **options) for name, kind, term, options in cases)
    table(["Six simulated groups", "Fits", "95% intervals cover"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    parts = sys.argv[1:] or ["examples", "coverage"]
    if "examples" in parts:
        with tempfile.TemporaryDirectory() as temporary:
            examples(Path(temporary))
    if "coverage" in parts:
        coverage()
