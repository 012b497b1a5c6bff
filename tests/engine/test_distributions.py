import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from leastwise.assess.distributions import critical_value, f_tail, two_sided_p

DEGREES = [0.3, 1, 2.5, 19, 39.9, 41, 300, 1e4, 1e7, 1e10, None]


def law(df):
    return stats.norm() if df is None else stats.t(df)


@pytest.mark.parametrize("df", DEGREES)
def test_p_values_far_into_the_tail(df):
    t = np.concatenate([np.geomspace(1e-8, 35, 60), -np.linspace(0, 6, 60)])
    np.testing.assert_allclose(two_sided_p(t, df), 2 * law(df).sf(np.abs(t)), rtol=1e-11)
    np.testing.assert_array_equal(two_sided_p(np.array([np.nan, np.inf]), df), [np.nan, 0])


@pytest.mark.parametrize("df", DEGREES)
@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 1 - 1e-12])
def test_critical_values(df, level):
    assert 2 * law(df).sf(critical_value(level, df)) == pytest.approx(1 - level, rel=1e-11, abs=0)


@pytest.mark.parametrize("df_residual", DEGREES[:-1])
@pytest.mark.parametrize("df_model", [2, 6, 100, 2_000])
def test_f_against_the_finite_sum_for_even_degrees(df_model, df_residual):
    for f in (0.01, 0.9, 1, 1.02, 1.5, 2.2):
        with mp.workdps(40):
            a, odds = mp.mpf(df_residual) / 2, mp.mpf(f) * df_model / df_residual
            term, total = (1 + odds) ** -a, 0
            for j in range(df_model // 2):
                total, term = total + term, term * (a + j) / (j + 1) * odds / (1 + odds)
        assert f_tail(f, df_model, df_residual) == pytest.approx(float(total), rel=1e-10, abs=0)


def test_f_with_fractional_degrees():
    assert f_tail(2.1, 2.998, 76.4) == pytest.approx(stats.f(2.998, 76.4).sf(2.1), rel=1e-12)
