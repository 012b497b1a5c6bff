"""Models that have only levels and curves, and not even an intercept. The data is simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")

_rng = np.random.default_rng(0)
X, G, H = _rng.normal(size=150), np.arange(150) % 5, _rng.integers(8, size=150)
TRUTH = np.tanh(X) + 0.3 * _rng.normal(size=5)[G] + 0.6 * _rng.normal(size=8)[H]
ROWS = {
    "x": X,
    "g": [f"g{level}" for level in G],
    "h": [f"h{level}" for level in H],
    "y": TRUTH + 0.4 * _rng.normal(size=150),
    "count": _rng.poisson(np.exp(TRUTH)),
    "grade": np.array(list("abc"))[np.digitize(TRUTH + _rng.logistic(size=150), [-0.7, 0.7])],
}
LOSSES = [
    ("y", {}),
    ("count", {"family": "poisson"}),
    ("y", {"robust": True}),
    ("y", {"quantile": [0.2, 0.8]}),
]


def numbers(model, **options):
    predicted = model.predict(ROWS, **options)
    return np.array([column for column in predicted if column.dtype.is_float()])


@pytest.mark.parametrize("terms", ["0 + shrunk(h)", "0 + smooth(x)", "1 | g", "smooth(x) | g"])
@pytest.mark.parametrize(("response", "options"), LOSSES)
def test_a_penalty_with_no_column_to_act_on_changes_nothing(terms, response, options):
    plain = lw.fit(ROWS, f"{response} ~ {terms}", **options)
    penalised = lw.fit(ROWS, f"{response} ~ {terms}", lasso=30, ridge=30, **options)
    assert_allclose(numbers(penalised), numbers(plain), rtol=0.01, atol=0.01)


def test_select_takes_the_lasso_where_it_has_no_column():
    model = lw.select(ROWS, "y ~ 1 | g", lasso="auto").model
    assert_allclose(numbers(model)[0], (np.bincount(G, ROWS["y"]) / 30)[G])


@pytest.mark.parametrize("terms", ["0 + shrunk(h)", "0 + (0 + x | h)", "shrunk(h) | g"])
@pytest.mark.parametrize(("response", "options"), LOSSES[:3])
def test_a_saved_model_of_random_effects_alone_opens(terms, response, options, tmp_path):
    model = lw.fit(ROWS, f"{response} ~ {terms}", **options)
    model.save(tmp_path / "model.json")
    assert_allclose(numbers(lw.load(tmp_path / "model.json")), numbers(model))


def test_random_effects_alone_have_the_intervals_of_their_posterior():
    model = lw.fit(ROWS, "y ~ 0 + shrunk(h)")
    effects, lower, upper = numbers(model, interval="confidence")
    sizes = np.bincount(H)[H]
    shrinkage = effects / (np.bincount(H, ROWS["y"])[H] / sizes)
    errors = np.std(ROWS["y"] - effects, ddof=7) * np.sqrt(shrinkage / sizes)
    assert_allclose(upper - lower, 2 * 1.977 * errors, rtol=0.01)


def test_classes_take_random_effects_alone():
    chances = numbers(lw.fit(ROWS, "grade ~ 0 + shrunk(h)", family="multinomial"))
    best = np.argmax(np.bincount(H, TRUTH) / np.bincount(H)) == H
    assert (chances[-1, best] > 0.4).all()
