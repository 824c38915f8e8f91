import numpy as np
import pytest
from sklearn.kernel_approximation import RBFSampler
from threadpoolctl import threadpool_limits

from layouts import LAYOUTS
from stablefit._backend import _native
from stablefit.kernels import rff_projection
from support import TOLERANCE, assert_close, correlated, finite_differences


def arguments(n, p, k, dtype=np.float64):
    rng = np.random.default_rng(3)
    spectrum = rng.standard_normal((p, k)) / np.sqrt(p), rng.uniform(0, 2 * np.pi, k)
    return correlated(n, p, dtype), *(part.astype(dtype) for part in spectrum)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 3, 21), (2500, 16, 70), (50, 300, 531)], ids=str)
def test_values_and_gradients_match_the_formula(simd, dtype, shape):
    given = arguments(*shape, dtype)
    X, frequencies, phases = (array.astype(float) for array in given)
    upstream = correlated(shape[0], shape[2], dtype, seed=5)
    angles, amplitude = X @ frequencies + phases, np.sqrt(2 / shape[2])
    in_angles = -amplitude * np.sin(angles) * upstream
    actual = rff_projection(*given), *_native.project_grad(*given, upstream, [True] * 3)
    gradients = in_angles @ frequencies.T, X.T @ in_angles, in_angles.sum(axis=0)
    for found, expected in zip(actual, [amplitude * np.cos(angles), *gradients], strict=True):
        assert found.dtype == dtype
        assert_close(found, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("which", range(3))
def test_gradients_match_finite_differences(simd, which):
    given, upstream = arguments(5, 3, 9), correlated(5, 9, seed=5)

    def total(value):
        return (rff_projection(*given[:which], value, *given[which + 1 :]) * upstream).sum()

    found = _native.project_grad(*given, upstream, [i == which for i in range(3)])
    assert [gradient is not None for gradient in found] == [i == which for i in range(3)]
    assert_close(found[which], finite_differences(total, given[which]), 1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_is_rbf_sampler_in_any_layout(layout):
    X = LAYOUTS[layout](correlated(70, 6))
    sampler = RBFSampler(n_components=40, random_state=0).fit(X)
    spectrum = np.asfortranarray(sampler.random_weights_), sampler.random_offset_
    out = np.empty((70, 40))
    assert rff_projection(X, *spectrum, out=out) is out
    assert_close(out, sampler.transform(X), 1e-12)


def test_large_angles(simd, dtype):
    X, frequencies = np.array([[2.0**30], [3]], dtype), np.arange(37, dtype=dtype)[None]
    expected = np.sqrt(2 / 37) * np.cos(X.astype(float) @ frequencies)
    assert_close(rff_projection(X, frequencies, np.zeros(37)), expected, TOLERANCE[dtype])


def test_results_do_not_depend_on_threads(dtype):
    given, upstream = arguments(3000, 40, 300, dtype), correlated(3000, 300, dtype)

    def everything(threads):
        with threadpool_limits(threads, "openmp"):
            results = rff_projection(*given), *_native.project_grad(*given, upstream, [True] * 3)
            return [result.tobytes() for result in results]

    assert everything(1) == everything(2) == everything(5)


@pytest.mark.parametrize(
    ("X", "frequencies", "phases", "message"),
    [
        ([[1, np.nan]], np.eye(2), [0, 0], "X contains NaN in column 1"),
        ([[1, 2]], np.eye(3), [0, 0, 0], r"frequencies must have shape \(2, k\)"),
        ([[1, 2]], np.eye(2), np.eye(2), r"phases must have shape \(2,\)"),
        ([[1, 2]], np.eye(2), [0, np.inf], "phases contains infinity"),
        ([[1e308, 1e308]], np.ones((2, 1)), [0], "overflows float64"),
    ],
)
def test_bad_input_names_its_cause(X, frequencies, phases, message):
    with pytest.raises(ValueError, match=message):
        rff_projection(X, frequencies, phases)
