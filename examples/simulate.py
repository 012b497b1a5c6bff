"""Write the simulated tables houses.csv, firms.csv and assay.csv into the current folder."""

import numpy as np
import polars as pl

DISTRICTS = (
    "Abbey Alder Bridge Brook Castle Church Elm Ferry Forge Glebe Green Harbour "
    "Heath Hill Lake Market Meadow Mill Oak Orchard Park Quarry Station Willow"
)


def houses(rng, n=1_200):
    """Prices rise with the area, dip for the 1960s, and fall with distance, most for flats."""
    names = np.array(DISTRICTS.split())
    district = rng.choice(len(names), n, p=rng.dirichlet(np.full(len(names), 3)))
    kind = rng.choice(3, n, p=[0.35, 0.4, 0.25])
    area = np.round(np.array([65, 100, 150])[kind] * rng.lognormal(0, 0.25, n))
    built, km = rng.integers(1900, 2021, n), np.round(rng.gamma(3, 2, n), 1)
    log_price = (
        12.9
        + 0.55 * np.log(area / 100)
        + rng.normal(0, 0.13, len(names))[district]
        - 0.2 * np.exp(-(((built - 1965) / 22) ** 2))
        - np.array([0.05, 0.015, 0.0])[kind] * km
        + rng.normal(0, 0.08, n)
    )
    return pl.DataFrame(
        {
            "id": rng.permutation(np.arange(1_000, 10_000))[:n],
            "district": names[district],
            "kind": np.array(["flat", "terraced", "detached"])[kind],
            "area": area.astype(int),
            "built": pl.Series(built).scatter(np.flatnonzero(rng.random(n) < 0.07), None),
            "km": km,
            "door": rng.choice(["black", "blue", "green", "red"], n),
            "price": np.round(np.exp(log_price), -3).astype(int),
        }
    )


def firms(rng, n_firms=80, n_years=10):
    """Output is staff^0.6 * capital^0.3, times effects of firm and year. Good firms hire more."""
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    quality, boom = rng.normal(0, 0.4, n_firms)[firm], rng.normal(0, 0.1, n_years)[year]
    staff = np.round(np.exp(4 + quality + rng.normal(0, 0.25, len(firm))))
    capital = np.round(np.exp(7.5 + quality + rng.normal(0, 0.3, len(firm))))
    output = 40 * staff**0.6 * capital**0.3 * np.exp(quality + boom + rng.normal(0, 0.1, len(firm)))
    return pl.DataFrame(
        {
            "firm": [f"F{number + 1:02}" for number in firm],
            "year": 2014 + year,
            "staff": staff.astype(int),
            "capital": capital.astype(int),
            "output": np.round(output).astype(int),
        }
    )


def assay(rng):
    """Two drugs in triplicate. The signal rises from 0.1 to 2, halfway at doses of 3 and 4."""
    dose, drug = np.tile([0, 0.3, 1, 3, 10, 30], 6), np.repeat(["a", "b"], 18)
    share = dose**1.2 / (dose**1.2 + np.where(drug == "a", 3, 4) ** 1.2)
    signal = np.round(0.1 + 1.9 * share + rng.normal(0, 0.07, len(dose)), 3)
    return pl.DataFrame({"drug": drug, "dose": dose, "signal": signal})


def pupils(rng, n_schools=12, size=40):
    """Half the schools run a scheme, worth 4 points. An hour of tutoring is worth 2 points.

    Able pupils take fewer hours, and those who won a voucher in a lottery take more.
    """
    school = np.arange(n_schools).repeat(size)
    prior, ability, noise, taste = rng.normal(size=(4, len(school)))
    level, slope = (rng.normal(size=(n_schools, 2)) @ [[4, 0.8], [0, 1.5]])[school].T
    scheme, voucher = school % 2, rng.integers(2, size=len(school))
    hours = np.round(np.maximum(4 + 1.2 * voucher - ability + taste, 0), 1)
    score = 50 + 4 * scheme + level + (5 + slope) * prior + 2 * hours + 5 * ability + 2 * noise
    mood = 0.8 * prior + 0.3 * hours + rng.logistic(size=len(school))
    return pl.DataFrame(
        {
            "school": [f"S{number + 1:02}" for number in school],
            "scheme": scheme,
            "prior": np.round(prior, 2),
            "voucher": voucher,
            "hours": hours,
            "score": np.round(score).astype(int),
            "confidence": np.array(["low", "middle", "high"])[np.digitize(mood, [0.5, 2.2])],
        }
    )


houses(np.random.default_rng(0)).write_csv("houses.csv")
firms(np.random.default_rng(0)).write_csv("firms.csv")
assay(np.random.default_rng(1)).write_csv("assay.csv")
pupils(np.random.default_rng(0)).write_csv("pupils.csv")
