"""Calls from several Python threads at once give what they give alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import stablefit as sf
from support import correlated, uneven_weights


def test_kernels_fits_and_a_shared_weigher(dtype):
    X, w = correlated(40_000, 12, dtype), uneven_weights(40_000, dtype)
    waves, shared = (X[:12, :3], X[12:24, :3]), sf.Decorrelator().fit(X)
    calls = [
        partial(sf.kernels.weighted_cov, X, w),
        partial(sf.kernels.decorrelation_grad_x, X, w),
        partial(sf.kernels.rff, X, *waves),
        partial(shared.weigh, X),
        lambda: sf.kernels.decorrelation_loss_and_grad(X, w)[1],
        lambda: sf.kernels.decorrelation_loss_and_grad(X[:600].T, w[:12])[1],
        lambda: sf.kernels.rff_grad(X, *waves, np.tile(X, 3))[1],
        lambda: sf.Decorrelator().fit(X).weights_,
        lambda: sf.GlobalBalancer().fit(X[:3000]).weights_,
        lambda: sf.SRDO().fit(X[:3000, :4]).weights_,
        lambda: sf.ess_path(sf.Decorrelator(), X[:3000], min_ess=[0.9, 0.7]).estimators[2].weights_,
    ]
    expected = [call() for call in calls]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda call: call(), calls * 3))
    for result, alone in zip(results, expected * 3, strict=True):
        assert np.array_equal(result, alone)
