import contextlib

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import unparse

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": rng.normal(size=120),
        "a": rng.uniform(1, 5, 120),
        "b": rng.normal(size=120),
        "g": rng.choice(["u", "v", "w"], 120),
        "h": rng.choice(["no", "yes"], 120),
        "k": rng.choice([2, 10, 1], 120),
    }
)


@pytest.mark.parametrize(
    "right",
    [
        *("a * b", "a:b", "a + a:b", "g * h", "g * a", "a:g", "a + a:g", "g + g:a", "g + g:h"),
        *("0 + g", "g + h - 1", "0 + a + g * h", "0 + g:h", "0 + a:g", "g * h * a"),
        *("(a + b + g)^2", "(a + b + g)^2 - a:b", "(a + b):g", "log(a) * g + I(b / a)"),
    ],
)
def test_terms_are_coded_as_formulaic_codes_them(right):
    matrix = formulaic.model_matrix(right.replace("^", "**"), TABLE)

    def key(name):
        return frozenset(name.replace("[T.", "[").replace("(Intercept)", "Intercept").split(":"))

    expected = dict(zip(map(key, matrix.columns), np.linalg.lstsq(matrix, TABLE.y)[0], strict=True))
    model = lw.fit(TABLE, f"y ~ {right}")
    assert len(model.terms) == len(expected)
    assert_allclose(model.coef, [expected[key(term)] for term in model.terms], rtol=1e-9)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("b:a + g + a", "g[v] g[w] a b:a"),
        ("g * h", "g[v] g[w] h[yes] g[v]:h[yes] g[w]:h[yes]"),
        ("factor(k)", "k[2] k[10]"),
        ("factor(k, ref=10) + factor(g, ref='w')", "k[1] k[2] g[u] g[v]"),
        ("poly(a, b, 2)", "a b a^2 a:b b^2"),
        (". - g - h", "a b k"),
        ("` A ` + B", "a b"),
        ("poly(a, 0)", ""),
    ],
)
def test_names_and_order_follow_r(right, terms):
    assert lw.fit(TABLE, f"y ~ {right}").terms == ("(Intercept)", *terms.split())


def test_a_dot_leaves_out_the_weights_and_the_clusters():
    model = lw.fit(TABLE[["y", "a", "b", "g"]], "abs(y) ~ .", weights="a", cluster="g")
    assert model.terms == ("(Intercept)", "b")


def test_arithmetic_has_the_usual_precedence():
    a, b = TABLE.a, TABLE.b
    table = TABLE.assign(y=-(a**2) + 2 ** (-b) / a * 3 - (a - b) - 2**3**0.5)
    model = lw.fit(table, "y ~ I(-a^2 + 2^-b / a * 3 - (a - b) - 2^3^0.5)")
    assert_allclose(model.coef, [0, 1], atol=1e-13)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + * b", "y ~ a + * b\n          ^"),
        ("y ~ log(a", 'needs ")"'),
        ("y ~ my column", "back-ticks"),
        ("y ~ `a", "never closed"),
        ("~ a", "no response"),
        ("y ~ a^2", "I(a^2)"),
        ("y ~ a / b", "I(a / b)"),
        ("y ~ lg(a)", "Did you mean log()"),
        ("y ~ y + a", "both sides"),
        ("y ~ log(g)", "holds text"),
        ("y ~ poly(a, 1..3)", "select"),
        ("y ~ auto(a)", "select"),
        ("y ~ poly(a, 1.5)", "whole number"),
        ("y ~ factor(g, ref='z')", "u, v and w"),
        ("y ~ poly(a, 1000000000)", "limit"),
        ("y ~ " + "(" * 5_000 + "a" + ")" * 5_000, "limit"),
        ("y ~ " + "a + " * 50_000 + "a", "limit"),
        ("y ~ " + " * ".join(f"I(a + {j})" for j in range(40)), "limit"),
        ("y ~ factor(a):factor(b):factor(I(a * b)):factor(I(a + b))", "limit"),
        ("y ~ factor(a):factor(b)", "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(lw.LeastwiseError) as caught:
        lw.fit(TABLE, formula, solver="direct")
    assert message in str(caught.value)


atoms = st.sampled_from([*"abghky.012", "`a`", "1..3", "[1, 2]", "[]", "'u'", "1e308", "-1", "0.5"])
calls = [
    "I",
    "log",
    "sqrt",
    "exp",
    "poly",
    "factor",
    "spline",
    "rbf",
    "fourier",
    "cosine",
    "wavelet",
    "auto",
    "nope",
]
keywords = ["ref", "width", "centers", "period", "range", "knots", "kind", "k"]
expressions = st.recursive(
    atoms,
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from("+-*/:^"), inner)
        | st.builds("({})".format, inner)
        | st.builds(
            "{}({})".format, st.sampled_from(calls), st.lists(inner, max_size=3).map(",".join)
        )
        | st.builds(
            "{}(a, 2, {}={})".format, st.sampled_from(calls), st.sampled_from(keywords), inner
        )
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(st.builds("{} ~ {}".format, st.just("y") | expressions, expressions) | st.text(max_size=20))
def test_any_formula_gives_a_model_or_a_clear_error(formula):
    with contextlib.suppress(lw.LeastwiseError):
        model = lw.fit(TABLE[:30], formula)
        assert len(model.predict(TABLE[:30])) == 30


@given(expressions)
def test_a_tree_survives_being_written_out(text):
    with contextlib.suppress(lw.FormulaError):
        tree = parse_expression(text)
        assert parse_expression(unparse(tree)) == tree
