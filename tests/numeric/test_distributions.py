import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from leastwise.numeric.distributions import critical_value, f_tail, two_sided_p

DEGREES = [0.3, 1, 2.5, 19, 39.9, 41, 300, 1e4, 1e7, 1e10, None]


def both_tails(t, df):
    """From mpmath, since some SciPy releases lose digits near t = 0."""
    with mp.workdps(60):
        t = abs(mp.mpf(float(t)))
        if df is None:
            return float(mp.erfc(t / mp.sqrt(2)))
        return float(mp.betainc(mp.mpf(df) / 2, 0.5, 0, df / (df + t**2), regularized=True))


@pytest.mark.parametrize("df", DEGREES)
def test_p_values_far_into_the_tail(df):
    t = np.concatenate([np.geomspace(1e-8, 35, 60), -np.linspace(0, 6, 60)])
    np.testing.assert_allclose(two_sided_p(t, df), [both_tails(x, df) for x in t], rtol=1e-11)
    np.testing.assert_array_equal(two_sided_p(np.array([np.nan, np.inf]), df), [np.nan, 0])


@pytest.mark.parametrize("df", DEGREES)
@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 1 - 1e-12])
def test_critical_values(df, level):
    tails = both_tails(critical_value(level, df), df)
    assert tails == pytest.approx(1 - level, rel=1e-11, abs=0)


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
