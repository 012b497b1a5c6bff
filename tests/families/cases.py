"""Every family with every link, simulated rows for it, and statsmodels' form of it."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

from leastwise.families import FAMILIES

CASES = [
    (name, link)
    for name, kind in FAMILIES.items()
    if name not in ("multinomial", "ordinal")
    for link in kind.links
] + [("shares", link) for link in FAMILIES["binomial"].links]
NEW = [("poisson", "log"), ("negative-binomial", "log"), ("gamma", "log"), ("tweedie", "log")]
NEW += [("shares", "logit"), ("binomial", "probit"), ("gamma", "inverse")]
_LINKS = {
    "identity": sm.families.links.Identity,
    "log": sm.families.links.Log,
    "inverse": sm.families.links.InversePower,
    "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit,
    "cloglog": sm.families.links.CLogLog,
}
THETA, SHAPE, POWER = 3.0, 4.0, 1.5


def draw(name, mean, rng, trials):
    if name == "gaussian":
        return rng.normal(mean, 0.3)
    if name == "binomial":
        return rng.binomial(1, mean)
    if name == "shares":
        return rng.binomial(trials, mean) / trials
    if name == "poisson":
        return rng.poisson(mean)
    if name == "negative-binomial":
        return rng.negative_binomial(THETA, THETA / (THETA + mean))
    if name == "gamma":
        return rng.gamma(SHAPE, mean / SHAPE)
    # A dispersion of 1 and the power 1.5.
    return rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)


def simulate(name, link, n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(-1, 1, n), rng.uniform(-1, 1, n), rng.choice(list("abc"), n)
    shape = 0.6 * x - 0.3 * z + 0.4 * (g == "b")
    eta = {"identity": 5 + 2 * shape, "log": 1 + shape, "inverse": 0.5 + shape / 5}.get(link, shape)
    mean, trials = _LINKS[link]().inverse(eta), rng.integers(5, 30, n)
    columns = {"x": x, "z": z, "g": g, "w": trials, "site": rng.integers(0, 30, n), "mean": mean}
    return pd.DataFrame(columns | {"y": draw(name, mean, rng, trials)})


def options(name, link):
    if name == "shares":
        return {"family": "binomial", "link": link, "weights": "w"}
    return {"family": name, "link": link}


def peer_family(name, link, theta=None):
    link = _LINKS[link]()
    if name == "negative-binomial":
        return sm.families.NegativeBinomial(link, alpha=1 / theta)
    if name == "tweedie":
        return sm.families.Tweedie(link, var_power=POWER, check_link=False)
    kind = {"shares": "Binomial"}.get(name, name.capitalize())
    return getattr(sm.families, kind)(link, check_link=False)
