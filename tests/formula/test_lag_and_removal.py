"""Factors that are spelled in two ways, or removed in a bracket."""

import pytest

import leastwise as lw
from leastwise.formula.terms import read_formula


@pytest.mark.parametrize("formula", ["diff(y, 1) ~ diff(y)", "lag(y) ~ lags(y, 2)"])
def test_a_response_is_known_on_the_right_in_another_spelling(formula):
    with pytest.raises(lw.FormulaError, match="both sides"):
        read_formula(formula, str, ())


@pytest.mark.parametrize("removed", ["a - b", "(a + b)"])
def test_a_removed_column_leaves_its_wrapper_too(removed):
    assert str(read_formula(f"y ~ smooth(.) - {removed}", str, "abc")) == "y ~ smooth(c)"
