"""Penalised terms and the automatic model give the same answers on workers as on threads."""

import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.selection import contest


def test_a_penalised_fit(client, csv):
    formula = "yes ~ smooth(x) + z + shrunk(site)"
    here, there = (lw.fit(csv, formula, block_rows=400, dask=dask) for dask in (None, client))
    assert_allclose(there.coef, here.coef, atol=1e-9)


@pytest.mark.parametrize("options", [{"quantile": [0.2, 0.8]}, {"robust": True, "lasso": 5.0}])
def test_other_losses_with_a_monotone_curve_and_absorbed_effects(client, csv, options):
    here, there = (
        lw.fit(csv, "y ~ smooth(x) + z | g", increasing="x", block_rows=800, dask=dask, **options)
        for dask in (None, client)
    )
    assert_allclose(there.coef, here.coef, atol=1e-6)


def test_the_automatic_model(client, csv, monkeypatch):
    monkeypatch.setattr(contest, "SEARCHED_ROWS", 500)
    here, there = (lw.select(csv, "y", block_rows=400, dask=dask) for dask in (None, client))
    assert there.best.formula == here.best.formula
    assert there.nested_loss == pytest.approx(here.nested_loss, rel=1e-9)
