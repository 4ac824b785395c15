import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import ortho_group

from boxnorm import Box, InputError, KSupport, Ordered

# Small whole numbers make ties and zeros common.
entries = st.one_of(st.integers(-3, 3).map(float), st.floats(-100, 100).map(lambda x: round(x, 6)))
sizes = st.shared(st.integers(1, 9))
vectors = arrays(float, sizes, elements=entries)
ks, lams = st.floats(1, 12), st.floats(1e-3, 1e3)
boxes = st.builds(
    lambda k, share, b: Box(k, share * b, b),
    ks,
    st.floats(0, 0.95).map(lambda x: round(x, 3)),
    st.floats(0.1, 5),
)
norms = st.one_of(boxes, st.builds(KSupport, ks), st.just(Ordered()))


def close(value):
    return pytest.approx(value, rel=1e-8, abs=1e-8)


@given(norms, vectors, vectors, st.floats(-50, 50))
def test_norm_axioms(norm, x, y, scale):
    for measure in (norm.norm, norm.dual):
        assert (measure(x) > 0) == x.any()
        assert measure(scale * x) == close(abs(scale) * measure(x))
        assert measure(x + y) <= (measure(x) + measure(y)) * (1 + 1e-10)


@given(norms, vectors, vectors)
def test_hoelder_inequality(norm, x, u):
    assert abs(x @ u) <= norm.norm(x) * norm.dual(u) * (1 + 1e-10)


@given(norms, vectors, lams)
def test_prox_leaves_a_subgradient(norm, w, lam):
    x = norm.prox(w, lam)
    u = (w - x) / lam
    assert norm.dual(u) == pytest.approx(norm.norm(x), rel=1e-6, abs=1e-8)
    assert x @ u == pytest.approx(norm.norm(x) ** 2, rel=1e-6, abs=1e-8)


@given(norms, vectors, vectors, lams)
def test_prox_never_expands(norm, x, y, lam):
    assert np.linalg.norm(norm.prox(x, lam) - norm.prox(y, lam)) <= np.linalg.norm(x - y) + 1e-8


@given(boxes, arrays(float, (4, 3), elements=entries), lams, st.integers(0, 99))
def test_orthogonal_invariance(norm, matrix, lam, seed):
    left, right = (ortho_group.rvs(size, random_state=seed) for size in matrix.shape)
    turned = left @ matrix @ right
    assert norm.norm(turned) == close(norm.norm(matrix))
    assert norm.dual(turned) == close(norm.dual(matrix))
    assert norm.prox(turned, lam) == close(left @ norm.prox(matrix, lam) @ right)


@given(vectors, ks, lams)
def test_special_cases(w, k, lam):
    assert KSupport(1).norm(w) == close(np.abs(w).sum())
    assert KSupport(1).dual(w) == close(np.abs(w).max())
    assert KSupport(len(w)).norm(w) == close(np.linalg.norm(w))
    assert KSupport(len(w)).prox(w, lam) == close(w / (1 + lam))
    assert Box(k, a=0, b=4).norm(w) == close(KSupport(k).norm(w) / 2)
    assert Box(k, a=1e-12).prox(w, lam) == pytest.approx(KSupport(k).prox(w, lam), abs=1e-6)
    assert Ordered().norm(np.sort(np.abs(w))[::-1]) == close(np.abs(w).sum())


@given(norms, vectors, st.sampled_from([1e-200, 1e200]))
def test_extreme_scales(norm, w, scale):
    assert norm.norm(scale * w) / scale == close(norm.norm(w))
    assert norm.prox(scale * w, 0.5) / scale == close(norm.prox(w, 0.5))


@pytest.mark.parametrize("norm", [Box(1.5, 0.1), KSupport(2), Ordered()], ids=str)
@pytest.mark.parametrize("lam", [0, 0.5, np.float64(0.5), np.float32(0.5)])
def test_float32_is_kept_and_loses_only_its_own_rounding(norm, lam):
    matrix = np.random.default_rng(0).standard_normal((5, 4)).astype(np.float32)
    for w in [matrix[0], 1e30 * matrix[0], *([matrix] if norm.spectral else [])]:
        assert norm.norm(w) == norm.norm(w.astype(float))
        for method in (norm.prox, norm.theta):
            single, double = method(w, lam), method(w.astype(float), lam)
            assert (single.dtype, double.dtype) == (np.float32, np.float64)
            assert single == pytest.approx(double, rel=1e-6, abs=1e-12)
    assert norm.prox([1, 2], lam).dtype == np.float64


def test_squares_and_weights_take_signs_lists_and_matrices():
    assert KSupport(1).squared([3, -1, 0.2]) == pytest.approx(17.64)
    assert KSupport(1).squared(np.diag([3, -1, 0.2])) == pytest.approx(17.64)
    assert KSupport(2).squared_dual([1, -3, 2]) == 13
    assert KSupport(1).theta([3, -1]) == pytest.approx([0.75, 0.25])
    assert Ordered().squared([3, -1]) == pytest.approx(16)


@pytest.mark.parametrize("method", ["norm", "dual", "squared", "squared_dual", "theta", "prox"])
@pytest.mark.parametrize(
    "w", [np.array([3j, 4j]), [1, 2j], np.array([np.complex128(1j)], object), ["a"], [np.nan]]
)
def test_only_real_numbers_have_a_norm(method, w):
    arguments = (w, 1.0) if method == "prox" else (w,)
    with pytest.raises(InputError, match="KSupport takes"):
        getattr(KSupport(1), method)(*arguments)
