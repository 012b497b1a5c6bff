from pathlib import Path

import numpy as np
import pytest

import leastwise as lw

V1 = Path(__file__).parents[1] / "surface" / "models" / "v1"

rng = np.random.default_rng(0)
TABLE = {
    "y": rng.normal(size=90),
    "a": rng.uniform(1, 5, 90),
    "b (kg)": rng.normal(size=90),
    "g": rng.choice(["u", "v", "w"], 90),
}


def terms_of(model):
    design = model._fitted.design
    return [(term.name, term.kind, design.names[term.columns]) for term in design.terms]


def test_each_term_has_its_columns():
    model = lw.fit(TABLE, "y ~ g:log(a) + a + poly(a, 2) + spline(`b (kg)`, 2) + g")
    assert terms_of(model) == [
        ("a", "plain", ("a",)),
        ("poly(a, 2)", "basis", ("a^2",)),
        ("spline(b (kg), 2)", "basis", ("spline(b (kg))[1]", "spline(b (kg))[2]")),
        ("g", "plain", ("g[v]", "g[w]")),
        ("g:log(a)", "plain", ("g[u]:log(a)", "g[v]:log(a)", "g[w]:log(a)")),
    ]


@pytest.mark.parametrize("start", ["", "0 +"])
def test_plain_columns_are_a_term_each(start):
    model = lw.fit(TABLE, f"y ~ {start} a + `b (kg)`")
    assert terms_of(model) == [("a", "plain", ("a",)), ("b (kg)", "plain", ("b (kg)",))]
    assert model._fitted.design.terms[1].factors == ("`b (kg)`",)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("path", sorted(V1.glob("*.model.json")), ids=lambda path: path.name)
def test_a_version_1_model_has_the_terms_of_a_fresh_fit(path):
    old = lw.load(path)._fitted
    fresh = lw.fit(V1 / "rows.csv", old.formula, ridge=1.0)._fitted
    assert old.design.terms == fresh.design.terms
    assert sum(term.size for term in old.design.terms) == len(old.coef) - old.design.intercept
