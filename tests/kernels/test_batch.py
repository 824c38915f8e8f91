import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reference import dual as reference
from reference.decorrelation import ess, pair_matrix, rff
from stablefit._backend import _native
from support import TOLERANCE, assert_close, correlated, uneven_weights


def problem(batch, memory, p, k, dtype):
    rng = np.random.default_rng(0)
    spectrum = rng.uniform(0.5, 1.5, (p, k)), rng.uniform(0, 6.28, (p, k))
    X = correlated(batch + memory, p, dtype)
    z = rff(reference.standardised(X.astype(float)), *spectrum)
    return (X, uneven_weights(memory), *spectrum), z, pair_matrix(p * k, np.arange(p * k) // k)


@pytest.mark.parametrize(
    "sizes", [(30, 0, 20, 3), (21, 13, 301, 5), (60, 9, 3, 2)], ids=["wide", "wider", "tall"]
)
@pytest.mark.parametrize(("min_ess", "high"), [(0.9, np.inf), (0.9, 1.3)])
def test_it_solves_its_problem(simd, dtype, sizes, min_ess, high):
    arguments, z, pairs = problem(*sizes, dtype)
    fixed, terms = arguments[1], pairs.sum() + len(pairs)
    w, before, after = _native.weigh_batch(*arguments, min_ess, 0.2, high, 2000)
    for weights, value in [(np.ones(len(w)), before), (w, after)]:
        expected = reference.dependence(weights, z, pairs, fixed)[0] / terms
        assert_close(value, expected, TOLERANCE[dtype])
    if len(pairs) < 100:
        best = reference.best_weights(z, pairs, min_ess, 0.2, high, fixed)
        assert_close(after, reference.dependence(best, z, pairs, fixed)[0] / terms, 1e-3)


@given(
    batch=st.integers(2, 300),
    memory=st.integers(0, 20),
    p=st.integers(1, 12),
    min_ess=st.floats(0, 1),
    low=st.floats(0, 1),
    high=st.floats(1, 10) | st.just(np.inf),
    steps=st.integers(1, 40),
)
@example(batch=2, memory=1, p=2, min_ess=0.0, low=0.984375, high=1.0, steps=1)
def test_limits_hold_after_any_number_of_steps(dtype, batch, memory, p, min_ess, low, high, steps):
    arguments = problem(batch, memory, p, 3, dtype)[0]
    w, before, after = _native.weigh_batch(*arguments, min_ess, low, high, steps)
    assert w.mean() == pytest.approx(1, abs=1e-9)
    assert low <= w.min() <= w.max() <= high
    assert ess(w) >= min_ess - 1e-9
    assert after <= before
