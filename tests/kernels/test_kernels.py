"""Each kernel, in every instruction set that this processor has, against plain NumPy."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.interpolate import BSpline

from leastwise.design.bases.smooth import polynomials
from leastwise.kernels import library
from leastwise.kernels.dense import (
    Panels,
    add_effects,
    dense_normal_times,
    look_up,
    residual_products,
)
from leastwise.kernels.sparse import (
    compressed_rows,
    sparse_gram,
    sparse_normal_times,
    sparse_quadratic_forms,
    spline_entries,
)
from leastwise.numeric.double import Double

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "spaced": lambda a: a.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "within": lambda a: np.pad(a, 1, constant_values=np.nan)[1:-1, 1:-1],
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.fixture(
    scope="module",
    autouse=True,
    params=library.VARIANTS[: library.VARIANTS.index(library.variant) + 1],
)
def variant(request):
    best, library.variant = library.variant, request.param
    yield
    library.variant = best


@st.composite
def matrices(draw, gaps=False):
    """The panels, the same in rows of float64, the raw cells, the matrix, and a generator."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = draw(st.sampled_from([0, 1, 2, 7, 9, 63, 64, 65, 131, 200]))
    panels = []
    for width in draw(
        st.lists(st.sampled_from([1, 2, 3, 5, 8, 9, 20, 33, 203]), min_size=1, max_size=3)
    ):
        cells = rng.normal(5, 2, (n_rows, width)).astype(draw(st.sampled_from(["f8", "f4"])))
        if gaps and cells.size:
            cells.flat[rng.integers(cells.size, size=3)] = np.nan, np.inf, -np.inf
        panels.append(LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](cells))
    if draw(st.integers(0, 3)) == 0:  # as the columns of a frame
        panels = [column.astype(float)[:, None] for column in np.hstack(panels).T[:21]]
    raw, ones = np.hstack(panels).astype(float), draw(st.booleans())
    shifts = rng.normal(5, 1, raw.shape[1]) if draw(st.booleans()) else None
    x = np.hstack([np.ones((n_rows, int(ones))), raw - (0 if shifts is None else shifts)])
    return Panels(panels, shifts, ones=ones), Panels([raw], shifts, ones=ones), raw, x, rng


def extremes_of(raw):
    return [raw.min(axis=0, initial=np.inf), -raw.max(axis=0, initial=-np.inf)]


@quick
@given(matrices(), st.integers(0, 3))
def test_gram(case, n_layers):
    panels, plain, _, x, rng = case
    weights = rng.normal(size=(len(x), n_layers)) if n_layers else None
    expected = [x.T * w @ x for w in (weights.T if n_layers else [1])]
    assert_allclose(panels.gram(weights), expected, rtol=1e-11, atol=1e-9)
    assert_array_equal(panels.gram(weights), plain.gram(weights))


@quick
@given(matrices(gaps=True))
def test_extremes_show_nan_and_infinity(case):
    panels, _, raw, x, _ = case
    beside = np.empty((2, raw.shape[1]))
    (gram,) = panels.gram(None, beside)
    assert_array_equal([panels.extremes(), beside], [extremes_of(raw)] * 2)
    assert_array_equal(np.isfinite(gram.diagonal()), np.isfinite(x).all(axis=0))


@quick
@given(matrices(), st.sampled_from([(), (1,), (3,), (11,)]))
def test_products(case, outputs):
    panels, plain, _, x, rng = case
    coef, values = rng.normal(size=(x.shape[1], *outputs)), rng.normal(size=(len(x), *outputs))
    assert_allclose(panels.times(coef), x @ coef, rtol=1e-12, atol=1e-11)
    assert_allclose(panels.transposed_times(values), x.T @ values, rtol=1e-12, atol=1e-10)
    assert_array_equal(panels.times(coef), plain.times(coef))
    assert_array_equal(panels.transposed_times(values), plain.transposed_times(values))


@quick
@given(matrices(gaps=True))
def test_a_checked_product_marks_the_rows_out_of_range(case):
    panels, _, raw, x, rng = case
    bounds = 5 + rng.uniform(5, 7, (2, raw.shape[1])) * [[-1], [1]]
    found, outside = panels.checked_times(np.ones(x.shape[1]), bounds)
    assert_array_equal(outside, ~((raw >= bounds[0]) & (raw <= bounds[1])).all(axis=1))
    with np.errstate(invalid="ignore"):
        assert_allclose(found, x.sum(axis=1), rtol=1e-11, atol=1e-11)


@quick
@given(matrices(), st.integers(1, 5), st.booleans())
def test_sums_by_level(case, n_levels, weighted):
    panels, _, raw, x, rng = case
    codes, weights = rng.integers(n_levels, size=len(x)), rng.random(len(x)) if weighted else None
    shares = (codes == np.arange(n_levels)[:, None]) * (weights if weighted else 1)
    assert_allclose(panels.level_sums(codes, n_levels, weights), shares @ x, atol=1e-10)
    layers, matrices = rng.normal(size=(len(x), 3)), rng.normal(size=(n_levels, x.shape[1], 11))
    expected = [layers[codes == level].T @ x[codes == level] for level in range(n_levels)]
    assert_allclose(panels.level_sums(codes, n_levels, layers), expected, atol=1e-10)
    expected = np.einsum("ij,ijk->ik", x, matrices[codes])
    assert_allclose(panels.level_times(codes, matrices), expected, atol=1e-10)
    grams, extremes = panels.level_grams(codes, n_levels, weights)
    last = np.roll(x, raw.shape[1] - x.shape[1], axis=1)
    assert_allclose(grams, [last.T * own @ last for own in shares], atol=1e-9)
    assert_array_equal(extremes, [extremes_of(raw[codes == level]) for level in range(n_levels)])
    effects = rng.normal(size=(n_levels, x.shape[1]))
    for layout in ("rows", "columns", "reversed", "spaced"):
        changed = LAYOUTS[layout](x.copy())
        add_effects(changed, effects, codes, -1.0)
        assert_array_equal(changed, x - effects[codes])


@quick
@given(matrices(), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_moments_by_level(case, n_levels, n_outputs, weighted):
    panels, _, raw, x, rng = case
    if x.shape == raw.shape:
        x = np.hstack([np.ones((len(x), 1)), x])
        panels = Panels([x])
    codes, weights = rng.integers(n_levels, size=len(x)), rng.random(len(x)) if weighted else None
    width, roots = x.shape[1], np.sqrt(weights)[:, None] if weighted else np.ones((len(x), 1))
    n_outputs = min(n_outputs, width - 1)
    matrices = rng.normal(size=(n_levels, width, 2 * width)) / (3 * width)
    ends = [width - n_outputs, 2 * (width - n_outputs), 2 * width - n_outputs]
    u, v, m, e = np.split(roots * np.einsum("ij,ijk->ik", x, matrices[codes]), ends, axis=1)
    room = 1 - np.square(u).sum(axis=1)
    t = np.abs(e) / np.sqrt(np.maximum(room, 0.01))[:, None]
    f = np.hstack([np.ones_like(roots), v, m / roots, t])
    terms = [f, *(np.sqrt(t.T)[:, :, None] * f), f**2, *(t.T[:, :, None] ** 2 * f**2), f**4]
    counted = (codes == np.arange(n_levels)[:, None]) & (room > 0.01)
    found = panels.level_moments(codes, matrices, n_outputs, 0.01, weights)
    assert_allclose(found, np.einsum("gi,sif->gsf", counted, terms), atol=1e-10)


@pytest.mark.parametrize("code", [-1, 3, 2**40, -(2**63)])
def test_a_bad_code_is_refused(code):
    x, codes = np.ones((70, 2)), np.append(np.zeros(69, int), code)
    for kernel in (Panels([x]).level_sums, Panels([x]).level_grams):
        with pytest.raises(IndexError):
            kernel(codes, 3)
    with pytest.raises(IndexError):
        Panels([x]).level_times(codes, np.ones((3, 2, 1)))
    with pytest.raises(IndexError):
        Panels([x]).level_moments(codes, np.ones((3, 2, 4)), 1, 0.01)
    with pytest.raises(IndexError):
        add_effects(x, np.ones((3, 2)), codes)
    assert (x == 1).all()


@quick
@given(st.lists(st.floats() | st.integers(-9, 9)), st.integers(-5, 5), st.integers(0, 6))
def test_look_up(keys, first, size):
    known = {first + j: 7 * j for j in range(size)}
    found = look_up(np.array(keys, float), first, 7 * np.arange(size))
    assert found.tolist() == [known.get(key, -1) for key in keys]


@quick
@given(st.integers(0, 40), st.integers(0, 5), st.integers(0, 99))
def test_compressed_rows(n_rows, n_slots, seed):
    rng, slots, expected = np.random.default_rng(seed), [], np.zeros((n_rows, 7))
    for _ in range(n_slots):
        columns, values = (rng.integers(-1, 6, rng.choice([None, n_rows])) for _ in range(2))
        slots.append((columns, values))
        expected[np.arange(n_rows), columns] += values
    found = compressed_rows(slots, (n_rows, 6))
    assert found.data.all()
    assert_array_equal(found.toarray(), expected[:, :6])


def test_a_wrong_shape_is_refused():
    x = Panels([np.ones((5, 2))])
    for work in (x.times, x.transposed_times, x.gram):
        with pytest.raises(ValueError, match="shape"):
            work(np.ones((4, 1)))
    with pytest.raises(ValueError, match="length"):
        Panels([np.ones((5, 2)), np.ones((4, 2))])


@quick
@given(*(st.integers(*ends) for ends in [(0, 40), (1, 13), (0, 4), (1, 3), (1, 11), (0, 99)]))
def test_sparse_products(n_rows, width, n_levels, size, n_layers, seed):
    rng = np.random.default_rng(seed)
    others = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < 0.6)
    chosen = rng.integers(n_levels + 1, size=(n_rows, 1)) == np.arange(n_levels).repeat(size)
    levels, first = rng.normal(size=chosen.shape) * chosen, seed % (width + 1)
    cells = np.hstack([others[:, :first], levels, others[:, first:]])
    # Taking columns leaves a row's entries out of order.
    order = rng.permutation(cells.shape[1]) if seed % 2 else np.arange(cells.shape[1])
    x = sparse.csr_array(cells[:, order])[:, np.argsort(order)]
    weights = rng.normal(size=(n_rows, n_layers if seed % 3 else 1))
    dense, cross, own = sparse_gram(x, weights, range(first, first + n_levels * size), size)
    blocks = levels.reshape(n_rows, n_levels, size)
    assert_allclose(dense, [others.T * w @ others for w in weights.T], atol=1e-12)
    assert_allclose(cross, [levels.T * w @ others for w in weights.T], atol=1e-12)
    assert_allclose(own, np.einsum("nl,nmi,nmj->lmij", weights, blocks, blocks), atol=1e-12)
    root = rng.normal(size=(cells.shape[1], 3))
    forms = sparse_quadratic_forms(x, root @ root.T)
    assert_allclose(forms, np.square(cells @ root).sum(axis=1), atol=1e-11)
    slopes = rng.normal(size=cells.shape[1])
    values = weights[:, 0] * (cells @ slopes + 2)
    for kernel, matrix in ((sparse_normal_times, x), (dense_normal_times, cells)):
        found, total = kernel(matrix, weights[:, 0], slopes, 2.0)
        assert_allclose([*found, total], [*values @ cells, values.sum()], atol=1e-11)


@pytest.mark.parametrize(("part", "value"), [("indices", -1), ("indices", 3), ("indptr", 99)])
@pytest.mark.parametrize("place", [1, -1])
def test_a_damaged_sparse_matrix_is_refused(part, value, place):
    x = sparse.csr_array(np.ones((4, 3)))
    getattr(x, part)[place] = value
    with pytest.raises(IndexError):
        sparse_gram(x, np.ones((4, 1)))
    with pytest.raises(IndexError):
        sparse_normal_times(x, None, np.ones(3), 0.0)
    with pytest.raises(IndexError):
        sparse_quadratic_forms(x, np.eye(3))


@quick
@given(st.integers(2, 40), st.sampled_from([1, 3]), st.integers(0, 99))
def test_spline_entries(n_knots, degree, seed):
    rng = np.random.default_rng(seed)
    knots = np.cumsum(rng.uniform(0.1, 2, n_knots))
    x = np.r_[knots, rng.uniform(knots[0], knots[-1], 50), np.nan]
    firsts, heights = spline_entries(x, knots, polynomials(tuple(knots), degree))
    found = np.zeros((len(x), n_knots + degree - 1))
    np.put_along_axis(found, firsts[:, None] + np.arange(degree + 1), heights.T, axis=1)
    expected = BSpline.design_matrix(x[:-1], np.pad(knots, degree, "edge"), degree).toarray()
    assert_allclose(found[:-1], expected, atol=1e-11)
    assert np.isnan(heights[:, -1]).all()


@pytest.mark.parametrize("n_rows", [0, 1, 8, 67])
@pytest.mark.parametrize(("width", "is_weighted"), [(3, True), (5, False), (6, True)])
def test_residual_products_keep_28_digits(n_rows, width, is_weighted):
    rng, exactly = np.random.default_rng(0), np.vectorize(Fraction, [object])
    matrix, coef = (
        Double.sum(rng.normal(size=shape), 1e-10 * rng.normal(size=shape))
        for shape in ((n_rows, width), (3, 2))
    )
    weights = rng.uniform(size=n_rows) if is_weighted else None
    products, squares = residual_products(matrix, coef, weights)
    cells, slopes, found = (exactly(d.hi) + exactly(d.lo) for d in (matrix, coef, products))
    residuals = (cells[:, 3:5] if width > 3 else 0) - cells[:, :3] @ slopes
    weighted = residuals * (exactly(weights)[:, None] if is_weighted else 1)
    assert np.abs(found - cells[:, :3].T @ weighted).max() <= 1e-29 * n_rows
    assert_allclose(squares, (residuals * weighted).sum(axis=0).astype(float), 1e-15)
