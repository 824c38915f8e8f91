"""Matching a few means by Newton's method, beside the general search."""

import numpy as np
import pytest

import stablefit as sf
from stablefit._solvers import newton
from stablefit._utils.validation import label_codes
from support import assert_close, correlated, uneven_weights

X = correlated(120_000, 4)
TREATED = X[:, 0] + 4 * np.random.default_rng(1).standard_normal(len(X)) > 1


@pytest.mark.parametrize("objective", ["quadratic", "entropy"])
@pytest.mark.parametrize("base", [None, uneven_weights(len(X))], ids=["equal", "uneven"])
@pytest.mark.parametrize("kind", ["target", "att"])
def test_it_gives_the_general_searchs_weights_in_fewer_passes(kind, base, objective, monkeypatch):
    def fit():
        if kind == "att":
            return sf.ConfounderBalancer(estimand="att", objective=objective).fit(X, TREATED, base)
        return sf.TargetBalancer(objective=objective).fit(X, None, base, target=X[TREATED])

    found = fit()
    monkeypatch.setattr(newton, "MOST_TERMS", 0)
    general = fit()
    assert_close(found.weights_, general.weights_, 1e-5)
    assert found.n_iter_ <= 3 and found.n_iter_ < general.n_iter_


def test_a_treatment_beside_the_rows_gives_the_weights_of_a_copy(monkeypatch):
    beside = sf.ConfounderBalancer().fit(X, TREATED).weights_
    monkeypatch.setattr("stablefit._backend.side_by_side._FEW_ROWS", len(X))
    assert_close(beside, sf.ConfounderBalancer().fit(X, TREATED).weights_, 1e-9)


@pytest.mark.parametrize("rare", [False, True], ids=["all in the sample", "one outside it"])
@pytest.mark.parametrize("kind", [bool, int, float, str])
def test_the_codes_of_many_labels(kind, rare):
    labels = np.arange(10_000) % 3 * 1
    labels[1] = 7 if rare else 1
    labels = labels.astype(kind)
    levels, codes = label_codes(labels, "y")
    assert levels.tolist() == sorted(set(labels.tolist())) and (levels[codes] == labels).all()
